"""See that the tables go together, and drop what is no data: blank rows, and late segments."""

from dataclasses import replace

import numpy as np

from bayesope.cells.assembly import Tables
from bayesope.cells.sums import TableSums, combine, text_codes
from bayesope.columns.roles import SEGMENT
from bayesope.names import column_key, listing
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.statistics import ABSTAINED, WEIGHT

_SURPRISING = 10  # rows of a level that would have had another reward, were it like the rest
_STANDARD_ERRORS = 4.0


def reconcile(tables: Tables, options: ReadOptions) -> Tables:
    for table in tables.values():
        _refuse_total_row(table)
    tables = _without_blank_rows(_without_empty_mappers(tables))
    _check_identified(tables, options.to_audit)
    return tables


def _refuse_total_row(table: TableSums) -> None:
    """Under a table of counts, a total would pass for a row that holds half of them."""
    rows, columns = table.sums.rows, table.labels.values()
    if len(columns) < 2 or rows.sum() < 20:
        return
    given = [labels[rows.argmax()] for labels in columns if labels[rows.argmax()] != ABSTAINED]
    uses = sum((labels == label).sum() for labels in columns for label in given)
    if 2 * rows.max() == rows.sum() and len(given) == uses == 1:
        raise InputError(
            f"In {table.name}, the row {listing(given)} counts as many rows as all the others "
            "together, so it is a total. Remove it."
        )


def _without_empty_mappers(tables: Tables) -> Tables:
    """A mapper that answers in one table and never in another was not run on that one."""
    answers = {
        part: {name: (labels != ABSTAINED).any() for name, labels in table.labels.items()}
        for part, table in tables.items()
    }
    answering = {column_key(name) for each in answers.values() for name in each if each[name]}
    kept = {}
    for part, table in tables.items():
        ran = [n for n in table.labels if answers[part][n] or column_key(n) not in answering]
        kept[part] = replace(table, labels={name: table.labels[name] for name in ran})
    return kept


def _without_blank_rows(tables: Tables) -> Tables:
    """A few rows of `,,` are blank, not abstentions, if no mapper abstains anywhere else."""
    target = tables.get("target")
    if target is None or not target.labels or target.contents.pairs or target.contents.has_units:
        return tables
    blank = np.all([column == ABSTAINED for column in target.texts], axis=0)
    rows = target.sums.rows
    if blank.all() or not 0 < rows[blank].sum() <= max(10, 0.01 * rows.sum()):
        return tables
    kept = tables | {"target": target.take(~blank)}
    abstains = any((each == ABSTAINED).any() for t in kept.values() for each in t.labels.values())
    return tables if abstains else kept


def _check_identified(tables: Tables, to_audit: bool) -> None:
    mappers = {part: set(map(column_key, table.labels)) for part, table in tables.items()}
    audited = {part for part, table in tables.items() if (table.labels_of(None) != ABSTAINED).any()}
    every = set().union(*mappers.values())
    if len(every) == 1 and not audited and not to_audit:
        raise InputError(
            f"There is only one mapper, {listing(every)}, and nothing to measure its errors by. "
            "Label some rows, which `bayesope audit` picks, or add a second mapper; or, if it is "
            "always right, name it with --intent."
        )
    if "target" not in tables or not any(table.texts for table in tables.values()):
        return
    sides = ("log", "target")
    known = all(side in audited or len(mappers[side]) >= 2 for side in sides)
    if not mappers["log"] & mappers["target"] and not (known and audited & set(sides)):
        log, target = tables["log"], tables["target"]
        raise InputError(
            f"No mapper has labels in both tables: {log.name} has {listing(log.labels)} and "
            f"{target.name} has {listing(target.labels)}. Give both the same mapper_<name> "
            "columns, or an intent column."
        )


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
