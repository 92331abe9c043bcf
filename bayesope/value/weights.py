"""How much each entry of the log counts. No reward bears on it, so every metric shares it.

Blocks count by their precision, and the joint strata are then raked to the target's mix.
"""

from dataclasses import dataclass

import numpy as np

from bayesope.cells.statistics import WEIGHT, CellStatistics
from bayesope.cells.strata import Strata
from bayesope.cells.sums import group_codes
from bayesope.columns.roles import LOGGER
from bayesope.columns.times import PERIOD
from bayesope.sampling.arrays import TINY, summing
from bayesope.shift.draws import ShiftDraws, mean_psi
from bayesope.value.attribution import cell_growth
from bayesope.value.draws import Aim
from bayesope.value.pooling import pooled
from bayesope.value.resampling import Score

_BY_CHANCE = 2.0  # standard errors
_ROUNDS = 30
_THIN = 5.0  # rows by which a joint stratum may miss its share, for each e-fold of its weight


@dataclass(frozen=True)
class Weights:
    """A stratum is a likeliest intent and a level of each segment that the target has too."""

    of_policy: np.ndarray  # (entry, policy), about 1 for a row
    unraked: np.ndarray  # (entry,) the baseline's, by its blocks alone
    growth: np.ndarray  # (entry,) takes either to today's mix of intents, with a total of 1
    traffic: np.ndarray  # (entry,) takes the rows of any one block to today's mix
    block: np.ndarray  # (entry,)
    intent: np.ndarray  # (entry,) the likeliest
    factors: list[np.ndarray]  # of the log's entries and then the target's: the strata's margins
    target_share: np.ndarray  # (entry of the target,) on today's mix of likeliest intents
    given: np.ndarray  # as a factor: the intent within which the tables are compared
    unmatched: float  # the sum of the squared shares by which the strata miss, beyond chance

    @property
    def today(self) -> np.ndarray:
        return self.of_policy * self.growth[:, None]


def calibrate(strata: Strata, cells: CellStatistics, shift: ShiftDraws, aim: Aim) -> Weights:
    rows, likeliest = strata.rows, shift.mean_intent_given_cell.argmax(1)
    block, intent = strata.joint([PERIOD, LOGGER]), likeliest[strata.cell]
    precision = block_weights(strata, aim)
    used = precision[:, aim.baseline] > 0
    plain = _scaled(
        precision[:, aim.baseline], used * strata.rewards.rows.sum() / rows.sum(), rows, intent
    )
    psi = mean_psi(shift) if aim.mix is None else aim.mix / shift.source_share.mean((0, 1))
    shifted = shift.mean_intent_given_cell @ psi * cell_growth(cells, shift).clip(0)
    shifted = shifted[strata.cell] + 1e-12
    growth = _scaled(plain * shifted, shifted, rows, intent) / (plain + TINY)
    growth /= growth * plain @ rows

    raking, factors, share, given, unmatched = np.ones(len(rows)), [], np.zeros(0), intent, 0.0
    if target := strata.target:
        given = np.r_[intent, likeliest[target.cell]] * target.is_labelled
        mass = np.bincount(given[: len(rows)], growth * plain * rows, given.max() + 1)
        share = _scaled(
            target.rows,
            mass[given[len(rows) :]] / np.bincount(given[len(rows) :])[given[len(rows) :]],
            1.0,
            given[len(rows) :],
        )
        columns = [np.r_[strata.levels[role].code, code] for role, code in target.segments.items()]
        if columns:
            joint = [group_codes(each, len(given))[1] for each in ([given, *columns], columns)]
            factors = [*columns, *joint[1:] * (len(columns) > 1), *joint[:1] * bool(np.ptp(given))]
            worth = 1 / (
                1 / strata.rewards.rows[used].sum()
                + target.squared_rows.sum() / target.rows.sum() ** 2
            )
            raking, unmatched = _raked(
                growth * plain * rows, share, given, factors, len(columns), worth
            )
    stratum = group_codes([intent, *(each[: len(rows)] for each in factors)], len(rows))[1]
    alike = precision / (precision[:, [aim.baseline]] + TINY)
    of_policy = [_scaled(plain * raking * x, plain * raking, rows, stratum) for x in alike.T]
    return Weights(
        np.column_stack(of_policy),
        plain,
        growth,
        shifted * np.where(used, raking, 1),
        block,
        intent,
        factors,
        share,
        given,
        unmatched,
    )


def block_weights(strata: Strata, aim: Aim) -> np.ndarray:
    """(entry, policy): 1 / (E w^2 + the baseline's E w^2), in the entry's period and logger.

    That is the precision of a lift when rewards are equally noisy (Agarwal, Basu, Schnabel and
    Joachims, 2017). Only the running logger's rows say anything of that logger.
    """
    sums, block = strata.rewards, strata.joint([PERIOD, LOGGER])
    by_block, counted = summing(block, block.max() + 1), Score.of(sums, {WEIGHT: 1.0}, 0)
    shortfall = counted - Score.of(sums, {WEIGHT: 1.0})
    rows, scale = by_block @ counted.total(), by_block @ counted.squares()
    spread, worth = by_block @ shortfall.squares() / scale, rows**2 / scale
    # Weights that fall short have heavy rows that did not turn up, or actions never taken.
    unseen = by_block @ shortfall.total() / rows - _BY_CHANCE * np.sqrt(spread / worth)
    moment = np.log(1 + spread + worth * unseen.clip(0) ** 2)
    # A moment is itself estimated, so blocks differ only as far as its noise cannot explain.
    mean = np.average(moment, 0, worth)
    noise = _BY_CHANCE**2 * np.exp(np.maximum(moment, mean)) / worth
    between = np.average((moment - mean) ** 2 - noise, 0, 1 / noise).clip(0)
    moment = np.exp(
        pooled(moment, mean, np.maximum(between, (moment - mean) ** 2 - 4 * noise), noise)
    )
    found = (1 / (moment + moment[:, [aim.baseline]]))[block]
    if (running := strata.made_by(aim.running)).any():
        found[~running, : 1 if aim.baseline else None] = 0
    return np.asarray(found)


def _scaled(
    values: np.ndarray, to: np.ndarray, rows: np.ndarray | float, group: np.ndarray
) -> np.ndarray:
    """So that each group's rows total what they would with `to`."""
    total = np.bincount(group, values * rows)
    return values * (np.bincount(group, to * rows) / np.where(total > 0, total, 1))[group]


def _raked(
    in_log: np.ndarray,
    in_target: np.ndarray,
    given: np.ndarray,
    factors: list[np.ndarray],
    exact: int,
    rows: float,
) -> tuple[np.ndarray, float]:
    """Each of the log's entries' multiplier, and what is left unmatched.

    The first factors are matched `exact`ly, and so is `given`. The joint ones are matched as far as
    their rows allow: multilevel calibration (Ben-Michael, Feller and Hartman, 2024).
    """
    first, stratum = group_codes([given, factors[-1]], len(given))
    ours, theirs = np.split(stratum, [len(in_log)])
    start, wanted = (
        rows * np.bincount(*x, len(first)) for x in ((ours, in_log), (theirs, in_target))
    )
    wanted = np.where(np.bincount(given[first], wanted)[given[first]] > 0, wanted, start)
    margins = [(x[first], _THIN * (at >= exact)) for at, x in enumerate(factors)][::-1]
    mass, logs = start, [np.zeros(code.max() + 1) for code, _ in margins]
    for _ in range(_ROUNDS):
        for (code, slack), so_far in zip(margins, logs, strict=True):
            aim = (np.bincount(code, wanted) + slack * (1 - so_far)).clip(1e-9 * rows)
            step = aim / (np.bincount(code, mass) + slack + TINY)
            so_far += np.log(step)
            mass = _scaled(mass * step[code], start, 1.0, given[first])
    unmatched = max(((wanted - mass) ** 2 - wanted - mass).sum(), 0) / rows**2
    return (mass / (start + TINY))[ours], unmatched
