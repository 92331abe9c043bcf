"""Effects of keys such as the day or the arm, fitted to a table of totals and joined to the rows.

A key has effects only if its levels differ by more than chance. They are then pooled by empirical
Bayes, with the variance between levels from the method of moments (DerSimonian and Laird, 1986).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import special

from bayesope.columns.plan import Plan
from bayesope.designs.passes import joined
from bayesope.tables.table import Frame

Keys = tuple[str, ...]
_OF_RATES, _OF_MEANS = 0.01, 0.1  # the chances at which levels are taken to differ
_UNSEEN = 0.5  # rows that a level with none is taken to have


@dataclass
class Effects:
    """For each of some columns, a constant plus a number for each key's level."""

    constants: np.ndarray  # (column,)
    tables: list[tuple[pd.DataFrame, np.ndarray]] = field(default_factory=list)  # levels, effects


def with_effects(plan: Plan, rows: Frame, named: Mapping[Keys, Effects]) -> Frame:
    """Each one's columns, under those names. They were fitted to one table."""
    terms: dict[str, list[nw.Expr]] = {}
    tables: dict[Keys, pd.DataFrame] = {}
    for names, effects in named.items():
        terms |= {x: [nw.lit(y)] for x, y in zip(names, effects.constants.tolist(), strict=True)}
        for levels, values in effects.tables:
            table = tables.setdefault(keys := tuple(levels), levels.copy())
            for name, column in zip(names, values.T, strict=True):
                table[own := "_".join([name, *keys])] = column
                terms[name].append(nw.col(own).fill_null(0.0))
    for keys, table in tables.items():
        rows = joined(plan, rows, table, keys)
    return rows.with_columns(**{name: reduce(add, each) for name, each in terms.items()})


def levels_of(table: pd.DataFrame, keys: Keys) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct levels, and each row's."""
    code = table.groupby(list(keys)).ngroup().to_numpy()
    return table[list(keys)].iloc[np.unique(code, return_index=True)[1]], code


def by_level(values: np.ndarray, code: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(code, column) for column in values.T])


def log_rates(
    table: pd.DataFrame,
    seen: np.ndarray,
    factors: Sequence[Keys],
    exact: Keys = (),
    unpooled: Keys = (),
) -> Effects:
    """Of `seen` (row, column) among the table's mass: a log-linear model, with gamma effects.

    The factor `exact` always has effects. Neither it nor `unpooled` is pooled.
    """
    scale = table["copies"].sum() / table["mass"].sum()
    seen, rows = scale * seen, scale * table[["mass"]].to_numpy()
    rate = seen.sum(0).clip(_UNSEEN) / rows.sum()
    found, expected = Effects(np.log(rate)), rows * rate
    for keys in factors:
        levels, code = levels_of(table, keys)
        counts, means, sizes = (by_level(each, code) for each in (seen, expected, rows))
        pearson = ((counts - means) ** 2 / (means * (1 - means / sizes).clip(0.1))).sum(0)
        differs = (_chance(pearson, len(levels) - 1) < _OF_RATES) | (keys == exact)
        ratio = np.where(counts > 0, counts, np.minimum(_UNSEEN, means)) / means
        if keys not in (exact, unpooled):
            prior = means.sum(0) / (pearson - len(levels) + 1).clip(1e-9)
            ratio = (counts + prior.clip(_UNSEEN)) / (means + prior.clip(_UNSEEN))
        if len(levels) > 1 and differs.any():
            ratio = np.where(differs, ratio, 1.0)
            found.tables.append((levels, np.log(ratio)))
            expected = expected * ratio[code]
    return found


def mean_effects(
    table: pd.DataFrame, moments: np.ndarray, factors: Sequence[Keys], exact: Keys = ()
) -> tuple[Effects, np.ndarray, np.ndarray]:
    """From (3, row, column): the number, sum and sum of squares of some residuals.

    Also gives the squares that are left (row, column), and the effects' degrees of freedom.
    """
    count, total, squares = moments
    mean = total.sum(0) / count.sum(0).clip(1e-9)
    found, fitted, used = Effects(mean), np.zeros_like(total) + mean, 1.0 * count.any(0)

    def left() -> np.ndarray:
        return np.asarray((squares - 2 * fitted * total + fitted**2 * count).clip(0))

    for keys in factors:
        levels, code = levels_of(table, keys)
        sizes, sums = by_level(count, code), by_level(total - fitted * count, code)
        own, freedom = sums / sizes.clip(1e-9), (sizes > 0).sum(0) - 1
        noise = left().sum(0) / (count.sum(0) - used).clip(1) + 1e-300
        excess = (own * sums).sum(0) / noise
        between = (excess - freedom).clip(0) / count.sum(0).clip(1e-9)
        between *= _chance(excess, freedom) < _OF_MEANS
        kept = 1.0 * (sizes > 0) if keys == exact else between * sizes / (between * sizes + 1)
        if len(levels) > 1 and kept.any():
            found.tables.append((levels, kept * own))
            fitted, used = fitted + (kept * own)[code], used + (kept.sum(0) - 1).clip(0)
    return found, left(), used


def _chance(chi_squared: np.ndarray, freedom: np.ndarray | int) -> np.ndarray:
    return np.asarray(special.chdtrc(np.maximum(freedom, 1), chi_squared))
