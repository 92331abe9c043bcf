"""What the default model's draws imply for ArviZ: confusions, cells' probabilities and a prior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesope.cells.statistics import NOT_AUDITED, NOT_RUN, CellStatistics
from bayesope.sampling.arrays import TINY, distinct_rows, summing
from bayesope.shift.allocation import CellSplit
from bayesope.shift.dependent_model import PRIOR_ROWS, Prior, Sites
from bayesope.shift.draws import CONFUSION_DRAWS_UP_TO
from bayesope.shift.patterns import Patterns, Pooling


def implied_confusion(
    cells: CellStatistics, split: CellSplit, shape: tuple[int, ...]
) -> np.ndarray | None:
    """(chain, draw, mapper, intent, label): the log's rows by their drawn intents and labels."""
    intents, labels = len(cells.intents), len(cells.labels)
    if intents > CONFUSION_DRAWS_UP_TO:
        return None
    cell, intent = np.nonzero(split.typical * cells.source_count[:, None] > 1e-6)
    rows = (split.typical[cell, intent] * cells.source_count[cell]).astype(np.float32)
    change = np.vstack([split.change, np.ones_like(split.change[:1])])  # audited rows stay
    source = np.where(cells.audited[cell] == NOT_AUDITED, split.row(cell, intent), len(change) - 1)
    matrices = []
    for given in cells.outputs[cell].T:
        ran = given != NOT_RUN
        places = (intent * labels + given)[ran], source[ran]
        counts = sparse.csr_array((rows[ran], places), (intents * labels, len(change))) @ change
        counts = counts.T.reshape(*shape, intents, labels) + 1e-20
        matrices.append(counts / counts.sum(-1, keepdims=True))
    return np.stack(matrices, 2)


@dataclass(frozen=True)
class CellProbability:
    """A pattern's drawn share, times the part of its rows that have the cell's outputs.

    The model takes those parts as they are seen. An audited cell also has its intent's chance.
    """

    cells: CellStatistics
    pooling: Pooling
    drawn: dict[str, np.ndarray]
    seed: int

    def __call__(self, draws: np.ndarray, cell: np.ndarray) -> np.ndarray:
        pattern, audited = self.pooling.pattern[cell], self.cells.audited[cell]
        slot = (self.pooling.patterns.intent[pattern] == audited[:, None]).argmax(1)
        tables = []
        for share, inside, name in zip(*self._parts, ("in_log", "in_target"), strict=True):
            split = self.drawn[name].reshape(-1, *self.drawn[name].shape[2:])
            chance = np.where(audited == NOT_AUDITED, 1, split[draws[:, None], pattern, slot])
            tables.append(share[draws[:, None], pattern] * inside[cell] * chance)
        return np.stack(tables) + 1e-300

    @cached_property
    def _parts(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """For each table: the patterns' shares (draw, pattern), and the parts (cell,)."""
        cells, patterns = self.cells, self.pooling.patterns
        in_target = np.concatenate(self.drawn["pattern_share"])
        logged = patterns.real * (patterns.source_rows + PRIOR_ROWS)
        in_log = np.random.default_rng(self.seed).standard_gamma(logged, in_target.shape)
        design = np.column_stack([self.pooling.pattern, cells.outputs == NOT_RUN])
        same, alike = (distinct_rows(each)[1] for each in (cells.outputs, design))
        inside = [
            np.bincount(same, rows)[same] / (np.bincount(alike, rows)[alike] + TINY)
            for rows in (cells.source_count, cells.target_count)
        ]
        return [in_log / in_log.sum(1, keepdims=True), in_target], inside


def prior_shares(
    patterns: Patterns, prior: Prior, sites: Sites, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Each table's shares (draw, intent), from `sites` that the prior drew."""
    split, intents = sites["shifted"].split, sites["leak"].shape[1]
    drawn = rng.standard_gamma(split.shape) + TINY
    rows = drawn * (patterns.source_rows / drawn.sum(-1))[..., None]
    dealt = (summing(patterns.intent.ravel(), intents) @ rows.reshape(len(rows), -1).T).T
    evenness = prior.target_share + sites["evenness"][:, None] + 0 * dealt
    masses = rng.standard_gamma([dealt + PRIOR_ROWS, evenness]) + TINY
    source, target = masses / masses.sum(-1, keepdims=True)
    return {"source_share": source, "target_share": target}
