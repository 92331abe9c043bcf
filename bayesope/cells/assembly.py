"""Put the tables on one axis of cells: match their mappers, and count what their rows are worth."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesope.cells.facts import Facts
from bayesope.cells.statistics import ABSTAINED, NOT_AUDITED, NOT_RUN, CellStatistics
from bayesope.cells.sums import NEVER_RUN, TableSums, combine, group_codes, rounded
from bayesope.cells.taxonomy import choose_taxonomy, label_caveats, label_facts
from bayesope.cells.vocabulary import LabelMap, build_vocabulary, stated_intents
from bayesope.columns.options import ReadOptions
from bayesope.limits import MAX_CELLS, too_many_cells
from bayesope.problems import Caveat, InputError
from bayesope.tables.names import column_key, listing


@dataclass(frozen=True)
class Evidence:
    rows: int
    effective_rows: float
    units: int | None = None  # an estimate, within about 6%
    effective_units: float | None = None  # equal buckets that would be worth as much


def weigh(sums: TableSums, labels: np.ndarray, label_count: int) -> Evidence:
    """`labels` is (group, column): what the mappers and the audit said of each group."""
    rows = int(sums.rows.sum())
    weight = sums.total()
    kish = weight.sum() ** 2 / sums.product().sum() if sums.weighted else float(rows)
    if sums.bucket is None:
        return Evidence(rows, _steady(kish))
    size = np.bincount(sums.bucket, weight, sums.buckets)
    buckets = size.sum() ** 2 / (size**2).sum()
    effective = kish
    if label_count > 1:
        effective = min(kish, max(buckets, _clustered_rows(sums, labels, label_count, size)))
    return Evidence(rows, _steady(effective), _units(sums), _steady(buckets))


def effective_counts(
    sums: TableSums, evidence: Evidence, cell: np.ndarray, size: int
) -> np.ndarray:
    counts = np.bincount(cell, sums.total(), size)
    if not sums.weighted and evidence.effective_rows == evidence.rows:
        return counts
    # Coarser than other sums: a change in a count's last digit would change every draw.
    return rounded(counts * (evidence.effective_rows / counts.sum()), 32)


def _steady(number: float) -> float:
    return float(rounded(np.array(number), 32))


def _clustered_rows(sums: TableSums, labels: np.ndarray, count: int, size: np.ndarray) -> float:
    """Independent rows that would give the label shares the variance seen between buckets.

    A row scores each label by the share of its columns that gave it. This is Rao and Scott's
    (1981) first-order correction, with labels weighted by their variance.
    """
    assert sums.bucket is not None
    weight, total = sums.total(), size.sum()
    ran = labels != NOT_RUN
    scored = ran.any(axis=1)
    vote = ran / np.maximum(ran.sum(axis=1, keepdims=True), 1)
    entry = sums.bucket[:, None] * count + labels.clip(0)
    score = np.bincount(entry.ravel(), (weight[:, None] * vote).ravel(), sums.buckets * count)
    score = score.reshape(sums.buckets, count)
    share = score.sum(axis=0) / max(weight @ scored, np.finfo(float).tiny)
    residual = score - score.sum(axis=1, keepdims=True) * share
    alike = sum((vote * (labels == labels[:, [n]])).sum(axis=1) * vote[:, n] for n in _each(labels))
    row_variance = (weight @ alike - (weight @ scored) * (share @ share)) / total
    between = (residual**2).sum() / total**2
    if between < 1e-24 or row_variance < 1e-12:
        return 0.0
    return float(row_variance / between * (1 - (size**2).sum() / total**2))


def _each(labels: np.ndarray) -> range:
    return range(labels.shape[1])


def _units(sums: TableSums) -> int:
    """A bucket's least hash is exponential at the rate of units per bucket, cut off at 1."""
    assert sums.bucket is not None
    hashes = sums.columns["min_unit_hash"]
    least = combine("min_unit_hash", hashes, sums.bucket, sums.buckets)
    estimate = sums.buckets * np.isfinite(least).sum() / np.nan_to_num(least, nan=1.0).sum()
    return round(min(max(estimate, len(np.unique(hashes))), sums.rows.sum()))


ONLY_INTENT = "all"


@dataclass(frozen=True)
class Assembly:
    cells: CellStatistics
    cell: dict[str, np.ndarray]  # by table: each group's cell
    evidence: dict[str, Evidence]
    facts: Facts
    caveats: tuple[Caveat, ...]


def assemble(tables: dict[str, TableSums], options: ReadOptions, label_map: LabelMap) -> Assembly:
    sizes = [len(sums.rows) for sums in tables.values()]
    intents = labels = mappers = tuple[str, ...]()
    facts = Facts()
    caveats: tuple[Caveat, ...] = ()
    if any(sums.labels or sums.audited is not None for sums in tables.values()):
        stated = stated_intents(options.intents)
        vocabulary = build_vocabulary(list(tables.values()), stated, label_map, options.not_run)
        taxonomy = choose_taxonomy(vocabulary, stated)
        intents, labels, mappers = taxonomy.intents, taxonomy.labels, vocabulary.mappers
        codes = taxonomy.label_of_word[vocabulary.codes]
        facts = label_facts(vocabulary, taxonomy)
        caveats = tuple(label_caveats(vocabulary, taxonomy, bool(stated)))
    else:
        intents = labels = (ONLY_INTENT,)
        codes = np.full((sum(sizes), 1), NOT_AUDITED)
    first, stacked = group_codes(list(codes.T), len(codes))
    if len(first) > MAX_CELLS:
        raise too_many_cells("the tables together")
    cell = dict(zip(tables, np.split(stacked, np.cumsum(sizes)[:-1]), strict=True))
    distinct = codes[first]
    evidence = {part: weigh(tables[part], distinct[cell[part]], len(labels)) for part in tables}
    source, target, labelled = (
        effective_counts(tables[part], evidence[part], cell[part], len(first))
        if part in tables
        else np.zeros(len(first))
        for part in ("log", "target", "labelled")
    )
    cells = CellStatistics(
        intents, mappers, labels, distinct[:, :-1], distinct[:, -1], source, target, labelled
    )
    return Assembly(cells, cell, evidence, facts, caveats)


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
