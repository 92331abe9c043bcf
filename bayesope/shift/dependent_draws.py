"""From draws of the dependent model's sites to draws of shares, confusions and P(intent | cell).

NUTS integrates out how each pattern splits over intents. Here those splits are drawn again, for the
log and for the target, and the rows are dealt out accordingly.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesope.arrays import TINY, distinct_rows, summing
from bayesope.shift.dependent_model import PRIOR_ROWS, Prior, Shifted, Sites
from bayesope.shift.draws import CONFUSION_DRAWS_UP_TO
from bayesope.shift.patterns import Patterns, Pooling
from bayesope.statistics import NOT_AUDITED, NOT_RUN, CellStatistics

_NEWTON_STEPS = 4


def draw_splits(
    patterns: Patterns, sites: Sites, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """P(slot | pattern) in each table as (draw, pattern, slot), and the rest as (draw, pattern)."""
    shifted, rows = sites["shifted"], patterns.target_rows
    apart = (rng.random(shifted.apart.shape) < shifted.apart) & rows.any()
    in_log = _split_in_log(patterns, shifted, sites["purity"][:, None] * ~apart, rng)
    tilted, seen = _shares(in_log * shifted.tilt), rows / (rows.sum() + TINY)
    surplus = (apart & patterns.unanimous) * np.maximum(seen - shifted.expected, 0)
    # At even odds, a default label's surplus is of any intent, and not of its own.
    draw, fell = np.nonzero(surplus * rng.integers(2, size=(len(surplus), 1)))
    anything = _shares(sites["target_mass"][draw[:, None], patterns.intent[fell]])
    part = (surplus[draw, fell] / seen[fell])[:, None]
    tilted[draw, fell] += part * (anything - tilted[draw, fell])
    firm = shifted.steadiness[..., None]
    concentration = firm * tilted
    if labels := patterns.labels.get("target"):
        audits = labels.rows.sum(1, keepdims=True)
        concentration += labels.rows * audits / (audits + firm)  # the rest of them shaped `tilted`
    # A pattern's share of the target is gamma again, after its count.
    shape = np.where(apart, 1, 1 / shifted.noise)
    mass = _gamma(shape + rows, rng) / (shape / np.where(apart, 1, shifted.expected) + rows.sum())
    return {
        "in_log": in_log.astype(np.float32),
        "in_target": _shares(_gamma(concentration, rng)).astype(np.float32),
        "pattern_share": _shares(mass * patterns.real).astype(np.float32),
        "fallen_back": surplus.astype(np.float32),
    }


def _split_in_log(
    patterns: Patterns, shifted: Shifted, purity: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A draw that ignores the target's counts is tilted towards them, as far as their errors say.

    That is Matheron's rule, on the log scale.
    """
    split, psi, doubt = shifted.split, shifted.psi, shifted.doubt
    drawn = _shares(_gamma(split.shape, rng) / split.rate)
    if not patterns.target_rows.any():
        return drawn
    expected = shifted.expected * patterns.target_rows.sum()
    other_noise = shifted.noise - doubt + 1 / expected
    # What the pattern's count says of its ratio, with that count's own error drawn afresh.
    seen = _gamma(patterns.target_rows / (expected * other_noise) + PRIOR_ROWS, rng) * other_noise
    trust = patterns.real * purity * doubt / (doubt + other_noise)
    ratio = (drawn * psi).sum(-1)
    wanted = ratio * (seen * shifted.ratio / ratio) ** trust
    return _shares(_tilt(drawn, psi - wanted[..., None], 1 / split.rate))


def _tilt(odds: np.ndarray, excess: np.ndarray, looseness: np.ndarray) -> np.ndarray:
    """Odds under which `excess` averages 0, with loose slots moving most."""
    direction = excess * looseness
    direction /= np.abs(direction).max(-1, keepdims=True) + 1e-300
    odds, direction = odds.astype(np.float32), direction.astype(np.float32)
    sides = np.stack([np.maximum(excess, 0), np.maximum(-excess, 0)]).astype(np.float32)
    for _ in range(_NEWTON_STEPS):
        total = np.einsum("sdpj,dpj->sdp", sides, odds) + TINY
        slope = np.einsum("sdpj,dpj->sdp", sides, odds * direction) / total
        step = np.diff(np.log(total), axis=0)[0] / (slope[0] - slope[1] + 1e-6)
        odds = odds * np.exp(np.clip(step, -3, 3)[..., None] * direction)
    return odds


def _gamma(shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(rng.standard_gamma(shape) + 1e-15 * shape)


def _shares(mass: np.ndarray) -> np.ndarray:
    return np.asarray(mass / mass.sum(-1, keepdims=True))


def draw_shares(
    cells: CellStatistics,
    pooling: Pooling,
    count: np.ndarray,
    split: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """One table's shares (draw, intent): audited rows as labelled, the rest as split."""
    intents, audited = len(cells.intents), cells.audited != NOT_AUDITED
    known = np.bincount(cells.audited[audited], count[audited], intents)
    unaudited = np.bincount(pooling.pattern, count * ~audited, split.shape[1])
    by_intent = summing(pooling.patterns.intent.ravel(), intents)
    dealt = by_intent @ (split * unaudited[:, None]).reshape(len(split), -1).T
    return _shares(rng.standard_gamma(known + dealt.T + PRIOR_ROWS) + TINY)


@dataclass(frozen=True)
class CellSplit:
    """P(intent | cell): a cell's own typical split, moved as far as its pattern's has moved."""

    typical: np.ndarray  # (cell, intent)
    pattern: np.ndarray  # (cell,)
    slot: np.ndarray  # (pattern, intent) place on the last axis of `change`, or the one past it
    change: np.ndarray  # (pattern x (slot + 1), draw) factors on the typical split

    @classmethod
    def of(
        cls, cells: CellStatistics, pooling: Pooling, typical: np.ndarray, probability: np.ndarray
    ) -> "CellSplit":
        intent = pooling.patterns.intent
        typical = typical / typical.sum(1, keepdims=True)
        pooled = np.take_along_axis(pooling.mean @ typical, intent, 1) + 1e-12
        slot = np.full((len(intent), typical.shape[1]), intent.shape[1])
        np.put_along_axis(slot, intent, np.arange(intent.shape[1]), 1)
        change = np.zeros((len(intent), intent.shape[1] + 1, len(probability)), np.float32)
        change[:, :-1] = np.moveaxis(probability, 0, -1) / pooled[..., None].astype(np.float32)
        # An audited cell has its one intent, whatever its pattern does.
        audited = np.flatnonzero(cells.audited != NOT_AUDITED)
        typical[audited] = np.eye(typical.shape[1])[cells.audited[audited]]
        change = np.maximum(change, 1e-12, out=change).reshape(-1, len(probability))
        return cls(typical, pooling.pattern, slot, change)

    def __call__(self, draws: np.ndarray, cell: np.ndarray, intent: np.ndarray) -> np.ndarray:
        odds = self.change[:, draws][self.row(cell, intent)]
        odds *= self.typical[cell, intent, None].astype(np.float32)
        by_cell = summing(cell, len(self.pattern))
        return np.asarray((odds / (by_cell @ odds + 1e-35)[cell]).T)

    def mean(self) -> np.ndarray:
        cell, intent = np.arange(len(self.typical))[:, None], np.arange(self.typical.shape[1])
        odds = self.typical * self.change.mean(1)[self.row(cell, intent)]
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def row(self, cell: np.ndarray, intent: np.ndarray) -> np.ndarray:
        """Of `change`."""
        pattern = self.pattern[cell]
        width = len(self.change) // len(self.slot)
        return np.asarray(pattern * width + self.slot[pattern, intent])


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
