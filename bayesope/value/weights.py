"""How much each entry of the log counts. No reward bears on it, so every metric shares it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesope.arrays import TINY
from bayesope.cells.strata import Strata
from bayesope.cells.sums import group_codes
from bayesope.columns.roles import LOGGER
from bayesope.columns.times import PERIOD
from bayesope.options.priors import Priors
from bayesope.shift.attribution import Attribution, attribute, cell_factor
from bayesope.shift.draws import ShiftDraws, from_target
from bayesope.statistics import CellStatistics
from bayesope.value.draws import Aim
from bayesope.value.pooling import pooled
from bayesope.value.support import coverage

_ROUNDS = 30
_THIN = 5.0  # rows by which a joint stratum may miss its share, for each e-fold of its weight


@dataclass(frozen=True)
class Weights:
    """A stratum is a likeliest intent and a level of each segment that the target has too."""

    of_policy: np.ndarray  # (entry, policy), about 1 for a row
    today: np.ndarray  # the same on today's mix of intents, with a total of 1 over the rows
    raking: np.ndarray  # (entry,) the factor in both that matches the target's strata
    traffic: np.ndarray  # (entry, 1) takes the rows of any one block to today's mix
    # Of the log's entries and then the target's:
    intent: np.ndarray  # within which the tables are compared
    margins: list[np.ndarray]  # each segment, and then their combinations
    share: np.ndarray  # of its table, on today's mix of intents and before raking
    unmatched: float  # the sum of the squared shares by which the strata miss, beyond chance


def calibrate(strata: Strata, likeliest: np.ndarray, factor: np.ndarray, aim: Aim) -> Weights:
    """Each cell has its `likeliest` intent, and is commoner today by a `factor`."""
    rows, target, precision = strata.rows, strata.target, block_weights(strata, aim)
    intent, factor = likeliest[strata.cell], factor[strata.cell] + 1e-12
    own = precision[:, aim.baseline]
    counted = _scaled(own * rows, intent, (own > 0) * rows * strata.rewards.rows.sum() / rows.sum())
    share = _scaled(counted * factor, intent, rows * factor)
    share /= share.sum()
    given, margins, shares, raking, unmatched = intent, [], share, np.ones(len(rows)), 0.0
    if target:
        given = np.r_[intent, likeliest[target.cell]] * target.is_labelled
        shares = _scaled(np.r_[0 * rows, target.rows], given, np.r_[share, 0 * target.rows])
        shares[: len(rows)] = share
        margins = [np.r_[strata.levels[role].code, code] for role, code in target.segments.items()]
    if target and (exact := len(margins)):
        joint = [margins] * (exact > 1) + [[given, *margins]] * bool(np.ptp(given))
        margins = [*margins, *(group_codes(each, len(given))[1] for each in joint)]
        worth = 1 / (1 / counted.sum() + target.squared_rows.sum() / target.rows.sum() ** 2)
        raking, unmatched = _raked(shares * worth, len(rows), given, margins, exact)
        unmatched /= worth**2
    # Each policy gives a stratum the baseline's weight, and shares it among blocks in its own way.
    stratum = group_codes([intent, *(each[: len(rows)] for each in margins)], len(rows))[1]
    mass = counted * raking
    masses = [_scaled(mass * each / (own + TINY), stratum, mass) for each in precision.T]
    of_policy = np.column_stack(masses) / rows[:, None]
    today = of_policy * (share / (counted + TINY))[:, None]
    traffic = (factor * np.where(own > 0, raking, 1))[:, None]
    return Weights(of_policy, today, raking, traffic, given, margins, shares, unmatched)


def block_weights(strata: Strata, aim: Aim) -> np.ndarray:
    """(entry, policy): 1 / (E w^2 + the baseline's E w^2), in the entry's period and logger.

    That is the precision of a lift when rewards are equally noisy (Agarwal, Basu, Schnabel and
    Joachims, 2017). Only the running logger's rows say anything of that logger.
    """
    block = strata.joint([PERIOD, LOGGER])
    worth, spread, unseen = coverage(strata.rewards, 1.0, block)
    moment = np.log(1 + spread + worth * unseen**2)  # a shortfall is heavy rows that were missed
    # A moment is itself estimated, so blocks differ only as far as its noise cannot explain.
    mean = np.average(moment, 0, worth)
    apart, noise = (moment - mean) ** 2, 4 * np.exp(np.maximum(moment, mean)) / worth
    between = np.maximum(np.average(apart - noise, 0, 1 / noise).clip(0), apart - 4 * noise)
    moment = np.exp(pooled(moment, mean, between, noise))
    found = (1 / (moment + moment[:, [aim.baseline]]))[block]
    if (running := strata.made_by(aim.running)).any():
        found[~running, : 1 if aim.baseline else None] = 0
    return np.asarray(found)


def _scaled(mass: np.ndarray, group: np.ndarray, to: np.ndarray) -> np.ndarray:
    """So that each group has the total that it has in `to`."""
    total = np.bincount(group, mass)
    return np.asarray(mass * (np.bincount(group, to) / np.where(total > 0, total, 1))[group])


def _raked(
    rows: np.ndarray, logged: int, intent: np.ndarray, margins: list[np.ndarray], exact: int
) -> tuple[np.ndarray, float]:
    """The factors of the first `logged` entries, and the squared rows that are left unmatched.

    The intents and the first margins are matched exactly, and the joint ones as far as their rows
    allow: multilevel calibration (Ben-Michael, Feller and Hartman, 2024).
    """
    first, stratum = group_codes([intent, margins[-1]], len(intent))
    in_log, intent = np.arange(len(rows)) < logged, intent[first]
    start, wanted = np.bincount(stratum, rows * in_log), np.bincount(stratum, rows * ~in_log)
    wanted = np.where(np.bincount(intent, wanted)[intent] > 0, wanted, start)
    slacks = [0.0] * exact + [_THIN] * (len(margins) - exact)
    steps = [(x[first], y, np.zeros(x.max() + 1)) for x, y in zip(margins, slacks, strict=True)]
    mass = start
    for code, slack, so_far in steps[::-1] * _ROUNDS:
        aim = (np.bincount(code, wanted) + slack * (1 - so_far)).clip(1e-9 * start.sum())
        step = aim / (np.bincount(code, mass) + slack + TINY)
        so_far += np.log(step)
        mass = _scaled(mass * step[code], intent, start)
    unmatched = max(((wanted - mass) ** 2 - wanted - mass).sum(), 0)
    return (mass / (start + TINY))[stratum[:logged]], unmatched


@dataclass(frozen=True)
class WeightedLog:
    strata: Strata
    cells: CellStatistics
    shift: ShiftDraws
    aim: Aim
    priors: Priors
    seed: list[int]  # of its units' resampling
    errors: Mapping[str, Mapping[str, float]]  # of any fitted propensities, by metric and candidate
    allowances: Mapping[str, Mapping[str, float]]  # likewise, of a bias that a design may have

    @cached_property
    def weights(self) -> Weights:
        factor = cell_factor(self.cells, self.shift, self.aim.mix)
        return calibrate(self.strata, self.shift.mean_intent_given_cell.argmax(1), factor, self.aim)

    @cached_property
    def attribution(self) -> Attribution:
        return attribute(self.cells, self.shift)

    def of_target(self, strata: Strata) -> "WeightedLog":
        """The target's own decisions as a log, on the same draws of the shift."""
        names, rows = (None, *strata.rewards.policies), self.cells.target_count
        baseline = (None, *self.strata.rewards.policies)[self.aim.baseline]
        aim = Aim(names.index(baseline) if baseline in names else 0, running=self.aim.running)
        cells = replace(self.cells, source_count=rows, target_count=0 * rows)
        shift = from_target(self.shift)
        return replace(self, strata=strata, cells=cells, shift=shift, aim=aim, seed=[*self.seed, 2])
