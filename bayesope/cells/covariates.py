"""Numbers that both tables hold for each row, summed by cell: scores, and predicted values.

They show how traffic changed inside a cell. Each table takes one further pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import narwhals as nw
import numpy as np

from bayesope.cells.passes import LogPart, with_cell_factor
from bayesope.cells.sums import rounded
from bayesope.columns.header import Header
from bayesope.columns.plan import LARGEST, Plan, check_values
from bayesope.limits import MAX_COVARIATES
from bayesope.tables.names import NULL_SPELLINGS
from bayesope.tables.table import Field


@dataclass(frozen=True)
class CovariateSums:
    """With x a covariate and s the sample weight. An empty score counts as 0: no confidence."""

    names: tuple[str, ...]
    log_rows: np.ndarray  # (cell,) sum of s
    target_rows: np.ndarray
    target_worth: float  # effective rows
    in_log: np.ndarray  # (cell, covariate) sum of s x
    in_target: np.ndarray
    gram: np.ndarray  # (covariate, covariate) sum of s x x over the log
    weighted: np.ndarray  # (cell, policy, covariate) sum of s w x
    earned: np.ndarray  # (policy, covariate) sum of s w r x over the log


def covariate_sums(
    parts: Mapping[str, Sequence[LogPart]],
    scores: Sequence[str],
    target_count: np.ndarray,
    is_fitted: bool = False,
) -> CovariateSums | None:
    """`is_fitted` says that the log's predicted values are ours, and so unlike the target's."""
    log, target = parts.get("log"), parts.get("target")
    if not (log and target):
        return None
    predicted = [] if is_fitted else _predicted_in_both(log[0].plan, target)
    names = (*scores, *predicted)[:MAX_COVARIATES]
    if not names:
        return None
    cells = len(target_count)
    size, policies = len(names), len(log[0].plan.policies) + 1
    x = [nw.col(f"x{n}") for n in range(size)]
    w = [nw.lit(1.0), *(nw.col(f"w{p}") for p in range(1, policies))]
    pairs = list(combinations_with_replacement(range(size), 2))
    terms = [nw.lit(1.0), *(weight * each for weight in w for each in x)]
    terms += [weight * nw.col("r") * each for weight in w for each in x]
    terms += [x[j] * x[k] for j, k in pairs]
    logged, today = (
        _summed(log, names, terms, cells),
        _summed(target, names, terms[: size + 1], cells),
    )
    rows, weighted, earned, squares = np.split(logged, 1 + policies * size * np.arange(3), axis=1)
    gram, (first, second) = np.zeros((size, size)), np.transpose(pairs)
    gram[first, second] = gram[second, first] = squares.sum(0)
    weighted = weighted.reshape(cells, policies, size)
    return CovariateSums(
        names=names,
        log_rows=rows[:, 0],
        target_rows=today[:, 0],
        target_worth=float(target_count.sum()),
        in_log=weighted[:, 0],
        in_target=today[:, 1:],
        gram=gram,
        weighted=weighted,
        earned=earned.sum(0).reshape(policies, size),
    )


def _predicted_in_both(log: Plan, target: Sequence[LogPart]) -> list[str]:
    """Those that every row of the target fills in."""
    names = [log.table.columns[log.fields[f"v{policy}"].column] for policy in sorted(log.modelled)]
    names = [n for n in names if all(Header(p.plan.table).find(n) is not None for p in target)]
    survey, unfilled = target[0].plan.survey, ~nw.col("x0").is_finite().fill_null(False)
    return [name for name in names if not survey.any([name], unfilled)]


def _summed(
    parts: Sequence[LogPart], names: Sequence[str], terms: Sequence[nw.Expr], cells: int
) -> np.ndarray:
    """(cell, term)"""
    total = np.zeros((cells + 1, len(terms)))  # the last is for dropped rows
    for part in parts:
        plan, header = part.plan, Header(part.plan.table)
        fields = {
            f"x{n}": Field(header.require("scores", x), "number") for n, x in enumerate(names)
        }
        _check_numbers(plan, fields)
        filled = {x: nw.when(nw.col(x).is_finite()).then(nw.col(x)).otherwise(0.0) for x in fields}
        rows = with_cell_factor(part, part.cell, fields).with_columns(**filled, **plan.factors())
        count, weight = (nw.col(each) if each in plan.fields else nw.lit(1.0) for each in "ns")
        named = {f"term{n}": count * weight * term for n, term in enumerate(terms)}
        summed = rows.with_columns(**named).group_by("cell_factor").agg(nw.col(*named).sum())
        found = plan.table.fetch(summed)
        total[found["cell_factor"].astype(int)] += np.column_stack([found[n] for n in named])
    return rounded(total[:-1])


def _check_numbers(plan: Plan, fields: Mapping[str, Field]) -> None:
    checked = replace(plan, fields=dict(plan.fields), rules=[])
    for alias, (column, _) in fields.items():
        checked.read_number(alias, column, -(LARGEST**0.5), LARGEST**0.5, "a number, or nothing")
        empty = checked.read(f"{alias}_key", column, "key").is_in(["", *NULL_SPELLINGS])
        checked.rules[-1] = replace(checked.rules[-1], holds=checked.rules[-1].holds | empty)
    check_values(checked)
