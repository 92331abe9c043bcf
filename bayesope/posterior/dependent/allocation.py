"""From draws of the dependent model's rates to draws of the shares and of P(intent | cell).

NUTS integrates out how each pattern splits over intents. Here that split is drawn again, given the
pattern's rows in both tables, and the rows are dealt out accordingly.
"""

from dataclasses import dataclass

import numpy as np

from bayesope.data.cells import NOT_AUDITED, CellStatistics
from bayesope.posterior.arrays import TINY, summing
from bayesope.posterior.dependent.model import LEAST_NOISE, Split, ratio_moments
from bayesope.posterior.dependent.patterns import Patterns, Pooling

_NEWTON_STEPS = 4
_PRIOR_ROWS = 0.5


def draw_split(patterns: Patterns, split: Split, rng: np.random.Generator) -> np.ndarray:
    """P(slot | pattern) in the log, as (draw, pattern, slot).

    A draw that ignores the target is tilted until its ratio of target to log rows agrees with the
    observed one as closely as their errors say (Matheron's rule, on the log scale).
    """
    scale = split.variance / split.mean
    odds = rng.standard_gamma(split.mean / scale) * scale + TINY
    if patterns.target_rows.any():
        drawn = (odds * split.psi).sum(-1) / odds.sum(-1)
        source, target = (
            rng.standard_gamma(rows + _PRIOR_ROWS, drawn.shape) / rows.sum()
            for rows in (patterns.source_rows, patterns.target_rows)
        )
        target *= np.exp(LEAST_NOISE * rng.standard_normal(drawn.shape))
        mean, noise = ratio_moments(split)
        expected = mean * patterns.target_rows.sum() / patterns.source_rows.sum()
        information = (patterns.source_rows + patterns.target_rows) * expected / (1 + expected) ** 2
        information /= 1 + information * LEAST_NOISE**2
        trust = noise * information / (1 + noise * information)
        wanted = drawn * (target / source / drawn) ** trust
        odds = _tilt(odds, split.psi - wanted[..., None], scale)
    return np.asarray(odds / odds.sum(-1, keepdims=True))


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


def draw_shares(
    cells: CellStatistics,
    patterns: Patterns,
    probability: np.ndarray,
    psi: np.ndarray,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Source and target shares (draw, intent): audited rows as labelled, the rest as split."""
    intents = len(cells.intents)
    by_intent = summing(patterns.intent.ravel(), intents)
    audited = cells.audited != NOT_AUDITED
    in_target = probability * psi
    in_target /= in_target.sum(-1, keepdims=True)
    shares = []
    for count, unaudited, split in (
        (cells.source_count, patterns.source_rows - patterns.source_audits, probability),
        (cells.target_count, patterns.target_rows - patterns.target_audits, in_target),
    ):
        known = np.bincount(cells.audited[audited], count[audited], intents)
        dealt = by_intent @ (split * unaudited.clip(0)[:, None]).reshape(len(split), -1).T
        mass = rng.standard_gamma(known + dealt.T + _PRIOR_ROWS) + TINY
        shares.append(mass / mass.sum(1, keepdims=True))
    return shares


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
        odds = self.change[:, draws][self._row(cell, intent)]
        odds *= self.typical[cell, intent, None].astype(np.float32)
        by_cell = summing(cell, len(self.pattern))
        return np.asarray((odds / (by_cell @ odds + 1e-35)[cell]).T)

    def mean(self) -> np.ndarray:
        cell, intent = np.arange(len(self.typical))[:, None], np.arange(self.typical.shape[1])
        odds = self.typical * self.change.mean(1)[self._row(cell, intent)]
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def _row(self, cell: np.ndarray, intent: np.ndarray) -> np.ndarray:
        pattern = self.pattern[cell]
        width = len(self.change) // len(self.slot)
        return np.asarray(pattern * width + self.slot[pattern, intent])
