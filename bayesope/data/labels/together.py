"""Checks that need all the tables: do their mappers match, and which empty fields mean what."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesope.data.cells import ABSTAINED
from bayesope.data.names import column_key, listing
from bayesope.data.sums import NEVER_RUN, TableSums
from bayesope.problems import Caveat, InputError

Tables = dict[str, TableSums]


def reconcile(tables: Tables) -> Tables:
    for sums in tables.values():
        _refuse_total_row(sums)
    tables = _without_blank_rows(_without_empty_mappers(tables))
    _check_identified(tables)
    return tables


def _refuse_total_row(sums: TableSums) -> None:
    """Under a table of counts, a total would pass for a row that holds half of them."""
    if len(sums.labels) < 2 or sums.rows.sum() < 20:
        return
    largest = sums.rows.argmax()
    given = [labels[largest] for labels in sums.labels.values() if labels[largest] != ABSTAINED]
    elsewhere = (
        sum((labels == label).sum() for labels in sums.labels.values() for label in given) > 1
    )
    if 2 * sums.rows[largest] == sums.rows.sum() and len(given) == 1 and not elsewhere:
        raise InputError(
            f"In {sums.name}, the row {listing(given)} counts as many rows as all the others "
            "together, so it is a total. Remove it."
        )


def _without_empty_mappers(tables: Tables) -> Tables:
    """A mapper that answers in one table and never in another was not run on that one."""
    silent = {
        part: {name for name, labels in sums.labels.items() if (labels == ABSTAINED).all()}
        for part, sums in tables.items()
    }
    answering = {
        column_key(n) for part in tables for n in tables[part].labels if n not in silent[part]
    }
    return {
        part: replace(
            sums,
            labels={
                name: labels
                for name, labels in sums.labels.items()
                if name not in silent[part] or column_key(name) not in answering
            },
        )
        for part, sums in tables.items()
    }


def _without_blank_rows(tables: Tables) -> Tables:
    """A few rows of `,,` are blank, not abstentions, if no mapper abstains anywhere else."""
    target = tables.get("target")
    if target is None or not target.labels or target.has_rewards or target.bucket is not None:
        return tables
    columns = [*target.labels.values(), *([] if target.audited is None else [target.audited])]
    blank = np.all([column == ABSTAINED for column in columns], axis=0)
    if blank.all() or not 0 < target.rows[blank].sum() <= max(10, 0.01 * target.rows.sum()):
        return tables
    kept = tables | {"target": target.take(~blank)}
    abstains = any((each == ABSTAINED).any() for t in kept.values() for each in t.labels.values())
    return tables if abstains else kept


def _check_identified(tables: Tables) -> None:
    mappers = {part: set(map(column_key, sums.labels)) for part, sums in tables.items()}
    audited = {
        part
        for part, sums in tables.items()
        if sums.audited is not None and (sums.audited != ABSTAINED).any()
    }
    every = set().union(*mappers.values())
    if len(every) == 1 and not audited:
        raise InputError(
            f"There is only one mapper, {listing(every)}, and nothing to measure its errors by. "
            "Add a second mapper or audited rows; or, if it is always right, name it with --intent."
        )
    if "target" not in tables:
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


def absent_mappers(tables: Tables) -> Iterator[Caveat]:
    names = {column_key(name): name for sums in tables.values() for name in sums.labels}
    for sums in tables.values():
        absent = sorted(set(names) - set(map(column_key, sums.labels)))
        partial = [name for name, labels in sums.labels.items() if (labels == NEVER_RUN).any()]
        if mappers := [names[key] for key in absent] + partial:
            yield Caveat(
                "mapper_absent",
                f"There are no labels from the mappers {listing(mappers)} in "
                f"{'parts of ' if partial else ''}{sums.name}, so they count as not run there.",
                details={"mappers": mappers},
            )
