"""Put the tables' groups on one axis of cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesope.data.cells import NOT_AUDITED, CellStatistics
from bayesope.data.evidence import Evidence, effective_counts, weigh
from bayesope.data.labels.label_map import LabelMap
from bayesope.data.labels.notes import label_caveats, label_facts
from bayesope.data.labels.taxonomy import choose_taxonomy
from bayesope.data.labels.vocabulary import build_vocabulary, stated_intents
from bayesope.data.limits import MAX_CELLS, too_many_cells
from bayesope.data.options import ReadOptions
from bayesope.data.sums import TableSums, group_codes
from bayesope.problems import Caveat

ONLY_INTENT = "all"


@dataclass(frozen=True)
class Assembly:
    cells: CellStatistics
    cell: dict[str, np.ndarray]  # by table: each group's cell
    evidence: dict[str, Evidence]
    facts: dict[str, Any]
    caveats: tuple[Caveat, ...]


def assemble(tables: dict[str, TableSums], options: ReadOptions, label_map: LabelMap) -> Assembly:
    sizes = [len(sums.rows) for sums in tables.values()]
    intents = labels = mappers = tuple[str, ...]()
    facts: dict[str, Any] = {}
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
