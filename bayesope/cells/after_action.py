"""Segments that were set after the action, as a payment method is. They cannot split a lift."""

from dataclasses import replace

import numpy as np

from bayesope.cells.assembly import Tables
from bayesope.cells.statistics import WEIGHT
from bayesope.cells.sums import TableSums, combine, text_codes
from bayesope.columns.roles import SEGMENT
from bayesope.problems import Finding

_SURPRISING = 10  # rows of a level that would have had another reward, were it like the rest
_STANDARD_ERRORS = 4.0


def without_outcomes(tables: Tables) -> tuple[Tables, list[Finding]]:
    """A column of a target that has no rewards yet is known before the action."""
    log, target = tables["log"], tables.get("target")
    known = target.levels if target and not target.contents.pairs else {}
    roles = [role for role in log.levels if role.startswith(SEGMENT) and role not in known]
    late = [role for role in roles if log.contents.policies and _follows_reward(log, role)]
    kept = {
        part: replace(table, levels={r: x for r, x in table.levels.items() if r not in late})
        for part, table in tables.items()
    }
    return kept, [_finding(role.removeprefix(SEGMENT)) for role in late]


def _follows_reward(log: TableSums, role: str) -> bool:
    """Some levels always have one reward; and no other row has it, or the action bears on them."""
    names, code = text_codes(log.levels[role])
    sums = log.sums
    least = combine("min", sums.least_reward, code, len(names))
    greatest = combine("max", sums.greatest_reward, code, len(names))
    rows = np.bincount(code, sums.rows)
    (ones, mean), (_, square) = sums.products[:, 0, :2, :2].sum(0)
    for reward in np.unique(least[least == greatest]):
        fixed = (least == reward) & (greatest == reward)
        furthest = max(greatest.max() - reward, reward - least.min())
        differing = (square - 2 * reward * mean) / ones + reward**2  # at least, times furthest^2
        if rows[fixed].sum() * differing <= _SURPRISING * furthest**2:
            continue
        if (fixed | (least > reward) | (greatest < reward)).all() or _uneven(log, fixed[code]):
            return True
    return False


def _uneven(log: TableSums, within: np.ndarray) -> bool:
    """Whether some candidate's weights average differently on those entries and on the others."""
    own = [at for at, (p, q) in enumerate(log.contents.pairs) if p == q]
    means, variances = [], []
    for side in (within, ~within):
        weight = log.sums.totals[side, :, WEIGHT].sum(0)
        squares = log.sums.products[side][:, own, WEIGHT, WEIGHT].sum(0)
        means.append(weight / weight[0])
        variances.append(squares / weight[0] ** 2)
    return bool(((means[0] - means[1]) ** 2 > _STANDARD_ERRORS**2 * sum(variances)).any())


def _finding(column: str) -> Finding:
    return Finding(
        "segment_after_action",
        f"The segment {column!r} follows from the reward, so it was set after the action and is "
        "left out. Give a column that is fixed before the decision.",
        details={"column": column},
    )
