"""Put the tables on one axis of cells, with their counts, what those are worth, and rewards."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from bayesope.cells.input_summary import Carried, Facts, Input, LargestRows, RewardCap
from bayesope.cells.row_sums import LogPart, largest_weighted_rewards
from bayesope.cells.sums import NEVER_RUN, TableSums, combine, group_codes
from bayesope.cells.taxonomy import Labelling
from bayesope.columns.roles import LOGGER
from bayesope.columns.times import CLOSING, PERIOD
from bayesope.limits import MAX_CELLS, too_many_cells
from bayesope.names import column_key, listing
from bayesope.problems import Finding, InputError
from bayesope.records import encode
from bayesope.statistics import (
    NOT_AUDITED,
    NOT_RUN,
    WEIGHT,
    WEIGHTED_REWARD,
    CellStatistics,
    RewardSums,
    UnitSums,
    rounded,
)

Tables = dict[
    str, TableSums
]  # keyed "log", "target", "labelled" and, for its matured rows, "decisions"
Range = tuple[float, float]

_FEW = 10  # "the largest rows"
_NEGLIGIBLE = 0.001  # if the largest row carries less, the largest few are not worth a pass
_HEAVY = 0.25
_FEW_UNITS = 40


@dataclass(frozen=True)
class Assembly:
    tables: Tables
    labelling: Labelling
    cells: CellStatistics
    cell: dict[str, np.ndarray]  # by table: each entry's cell
    inputs: dict[str, Input]
    findings: tuple[Finding, ...]

    def open_cells(self, part: str) -> np.ndarray:
        """Each entry's cell; -1 if it was labelled NO_INTENT, which its cell does not show."""
        if self.labelling.strange is None:
            return self.cell[part]
        ends = np.cumsum([len(table) for table in self.tables.values()])
        marked = dict(zip(self.tables, np.split(self.labelling.strange, ends[:-1]), strict=True))
        return np.where(marked[part], -1, self.cell[part])

    def period_as_target(self, period: str) -> "Assembly":
        """The log before that period, and a target that is the period's traffic alone."""
        log, codes = self.tables["log"], np.column_stack([self.cells.outputs, self.cells.audited])
        earlier, within = log.levels[PERIOD] < period, log.levels[PERIOD] == period
        target = log.take(within).narrowed(log.contents.of_traffic)
        levels = {role: x for role, x in target.levels.items() if role not in (LOGGER, CLOSING)}
        target = replace(target, levels=levels)
        tables = self.tables | {"log": log.take(earlier), "target": target}
        cell = self.cell | {"log": self.cell["log"][earlier], "target": self.cell["log"][within]}
        found = {part: codes[cell[part]] for part in tables}
        if self.cells.mappers:
            found["target"][:, -1] = NOT_AUDITED
        codes = np.concatenate([*found.values()])
        return assemble(tables, self.labelling._replace(codes=codes, strange=None))


def assemble(tables: Tables, labelling: Labelling) -> Assembly:
    first, stacked = group_codes(list(labelling.codes.T), len(labelling.codes))
    if len(first) > MAX_CELLS:
        raise too_many_cells("the tables together")
    ends = np.cumsum([len(table) for table in tables.values()])
    cell = dict(zip(tables, np.split(stacked, ends[:-1]), strict=True))
    codes = labelling.codes[first]
    counts = {part: np.zeros(len(first)) for part in ("log", "target", "labelled")}
    inputs, findings = {}, [*labelling.findings, *_absent_mappers(tables)]
    for part, table in ((part, tables[part]) for part in counts if part in tables):
        inputs[part], effective_units = _weigh(table, codes[cell[part]], len(labelling.labels))
        counts[part] = _effective_counts(table, inputs[part], cell[part], len(first))
        if part != "labelled" and effective_units < _FEW_UNITS:
            findings.append(_few_units(part, inputs[part], effective_units))
    names = labelling.intents, labelling.mappers, labelling.labels
    source, target, labelled = counts.values()
    cells = CellStatistics(*names, codes[:, :-1], codes[:, -1], source, target, labelled)
    found = Assembly(tables, labelling, cells, cell, inputs, tuple(findings))
    if labelling.strange is None:
        return found
    strange = np.zeros((2, len(first)))
    for side, part in enumerate(each for each in ("log", "target") if each in tables):
        rows = tables[part].sums.weight * counts[part].sum() / tables[part].sums.weight.sum()
        strange[side] = np.bincount(cell[part], rows * (found.open_cells(part) < 0), len(first))
    return replace(found, cells=replace(cells, strange_count=rounded(strange, 32)))


def _weigh(table: TableSums, labels: np.ndarray, label_count: int) -> tuple[Input, float]:
    """What a table is worth, and the equal buckets of units that would be worth as much.

    `labels` is (entry, column): what the mappers and the audit said of each entry.
    """
    sums, rows = table.sums, int(table.sums.rows.sum())
    weighted, units, buckets = table.contents.weighted, None, np.inf
    effective = sums.weight.sum() ** 2 / sums.squared_weight.sum() if weighted else rows  # Kish's
    if table.bucket is not None:
        size = np.bincount(table.bucket, sums.weight, table.buckets)
        units, buckets = _units(table), size.sum() ** 2 / (size**2).sum()
        if label_count > 1:
            clustered = _clustered_rows(table, labels, label_count, size)
            effective = min(effective, max(buckets, clustered))
    return Input(table.name, table.fingerprint, rows, _steady(effective), units), _steady(buckets)


def _effective_counts(table: TableSums, worth: Input, cell: np.ndarray, size: int) -> np.ndarray:
    counts = np.bincount(cell, table.sums.weight, size)
    if not table.contents.weighted and worth.effective_rows == worth.rows:
        return counts
    # Coarser than other sums: a change in a count's last digit would change every draw.
    return rounded(counts * (worth.effective_rows / counts.sum()), 32)


def _steady(number: float) -> float:
    return float(rounded(np.array(number, dtype=float), 32))


def _clustered_rows(table: TableSums, labels: np.ndarray, count: int, size: np.ndarray) -> float:
    """Independent rows that would give the label shares the variance seen between buckets.

    A row scores each label by the share of its columns that gave it. This is Rao and Scott's
    (1981) first-order correction, with labels weighted by their variance.
    """
    assert table.bucket is not None
    weight, total = table.sums.weight, size.sum()
    ran = labels != NOT_RUN
    scored = ran.any(axis=1)
    vote = ran / np.maximum(ran.sum(axis=1, keepdims=True), 1)
    entry = table.bucket[:, None] * count + labels.clip(0)
    score = np.bincount(entry.ravel(), (weight[:, None] * vote).ravel(), table.buckets * count)
    score = score.reshape(table.buckets, count)
    share = score.sum(axis=0) / max(weight @ scored, np.finfo(float).tiny)
    residual = score - score.sum(axis=1, keepdims=True) * share
    columns = range(labels.shape[1])
    alike = sum((vote * (labels == labels[:, [n]])).sum(axis=1) * vote[:, n] for n in columns)
    row_variance = (weight @ alike - (weight @ scored) * (share @ share)) / total
    between = (residual**2).sum() / total**2
    if between < 1e-24 or row_variance < 1e-12:
        return 0.0
    return float(row_variance / between * (1 - (size**2).sum() / total**2))


def _units(table: TableSums) -> int:
    """A bucket's least hash is exponential at the rate of units per bucket, cut off at 1."""
    assert table.bucket is not None
    hashes = table.sums.least_unit_hash
    least = combine("min", hashes, table.bucket, table.buckets)
    estimate = table.buckets * np.isfinite(least).sum() / np.nan_to_num(least, nan=1.0).sum()
    return round(min(max(estimate, len(np.unique(hashes))), table.sums.rows.sum()))


def _few_units(part: str, table: Input, effective: float) -> Finding:
    return Finding(
        "few_units",
        f"There are about {table.units:,} units in {table.name}, worth {effective:.0f} of equal "
        f"size. With fewer than {_FEW_UNITS}, intervals may be too narrow. Add more units, not "
        "more rows of the same ones.",
        details={"table": part, "units": table.units, "effective_units": effective},
    )


def _absent_mappers(tables: Tables) -> Iterator[Finding]:
    names = {column_key(name): name for table in tables.values() for name in table.labels}
    for table in tables.values():
        absent = sorted(set(names) - set(map(column_key, table.labels)))
        partial = [name for name, labels in table.labels.items() if (labels == NEVER_RUN).any()]
        if mappers := [names[key] for key in absent] + partial:
            yield Finding(
                "mapper_absent",
                f"There are no labels from the mappers {listing(mappers)} in "
                f"{'parts of ' if partial else ''}{table.name}, so they count as not run there.",
                details={"mappers": mappers},
            )


def range_of(tables: Sequence[TableSums], given: Range | None) -> tuple[Range, str]:
    low = min(float(table.sums.least_reward.min()) for table in tables)
    high = max(float(table.sums.greatest_reward.max()) for table in tables)
    if given is not None:
        if low < given[0] or high > given[1]:  # only saved statistics get this far
            raise InputError(
                f"Rewards in {listing(table.name for table in tables)} run from {low:g} to "
                f"{high:g}, outside --reward-range {given[0]:g} {given[1]:g}. Widen the range."
            )
        return given, "given"
    if low == high:  # only 0 has no scale of its own
        low, high = (min(low, 0.0), max(high, 0.0)) if low else (0.0, 1.0)
    return (low, high), "unit" if (low, high) == (0, 1) else "observed"


def reward_sums(assembly: Assembly, given: Range | None) -> RewardSums | None:
    """The log's, by cell; None if it has no rewards."""
    log, cells = assembly.tables["log"], len(assembly.cells.audited)
    if not log.contents.pairs:
        return None
    sums = summed_rewards(log, assembly.cell["log"], cells, range_of([log], given))
    return replace(sums, scored=None)  # scores serve the strata


def summed_rewards(
    table: TableSums, cell: np.ndarray, size: int, limits: tuple[Range, str]
) -> RewardSums:
    """Entry i goes into place `cell[i]`, of `size`."""
    (reward_range, range_source), contents = limits, table.contents
    sums = table.combined(cell, size)
    if not contents.weighted:
        furthest = np.maximum(-sums.least_reward, sums.greatest_reward)
        sums.largest[:, 0] = np.column_stack([sums.rows > 0, furthest])
    largest_weight, largest_weighted_reward = np.moveaxis(np.nan_to_num(sums.largest), 2, 0).copy()
    modelled = [policy in contents.modelled for policy in range(len(contents.policies) + 1)]
    predicted = np.where(modelled, sums.predicted_value, np.nan)
    return RewardSums(
        policies=contents.policies,
        reward_range=reward_range,
        range_source=range_source,
        rows=_rounded_rows(sums.rows),
        totals=_rounded_rows(sums.totals),
        pairs=np.array(contents.pairs),
        products=_rounded_rows(sums.products),
        largest_weight=largest_weight,
        largest_weighted_reward=largest_weighted_reward,
        smallest_propensity=float(table.sums.least_propensity.min()) if contents.policies else 1.0,
        predicted_value=_rounded_rows(predicted) if contents.modelled else None,
        units=None if table.bucket is None else _unit_sums(table.sums.totals, table.bucket, cell),
        departed=_rounded_rows(sums.departed) if sums.departed.any() else None,
        scored=_rounded_rows(sums.scored[:, :, :2]) if contents.scores else None,
        own_rewards=contents.own_rewards,
        graded=_rounded_rows(sums.graded) if contents.graded else None,
    )


def _rounded_rows(values: np.ndarray) -> np.ndarray:
    """Rounded, and in rows: the order in memory decides the order in which NumPy adds."""
    return np.ascontiguousarray(rounded(values))


def _unit_sums(totals: np.ndarray, bucket: np.ndarray, cell: np.ndarray) -> UnitSums:
    first, entry = group_codes([bucket, cell], len(cell))
    _, numbered = np.unique(bucket[first], return_inverse=True)
    merged = np.apply_along_axis(lambda column: np.bincount(entry, column), 0, totals)
    return UnitSums(numbered, cell[first], _rounded_rows(merged))


def _cap_facts(table: TableSums) -> RewardCap | None:
    sums, cap, floor = table.sums, table.contents.reward_cap, table.contents.reward_floor
    if cap is None and floor is None:
        return None
    cut, weight = sums.capped_amount.sum(), sums.weight.sum()
    uncapped = sums.totals[:, 0, WEIGHTED_REWARD].sum() + cut
    return RewardCap(
        cap=cap,
        rows=int(sums.capped_rows.sum()),
        total_cut=float(f"{cut:.10g}"),
        mean_cut=float(f"{cut / weight:.10g}"),
        share_cut=float(f"{cut / abs(uncapped):.10g}") if uncapped else None,
        floor=floor,
    )


def describe(
    assembly: Assembly, rewards: RewardSums | None, parts: Sequence[LogPart]
) -> tuple[Facts, tuple[Finding, ...]]:
    """All that a reduction says of its tables. Only with `parts` are the largest rows sought."""
    if rewards is None:
        return assembly.labelling.facts, assembly.findings
    totals = np.abs(rewards.totals[:, :, WEIGHTED_REWARD].sum(axis=0))
    shares = []
    for policy, total in enumerate(totals):
        one = float(rewards.largest_weighted_reward[:, policy].max() / total) if total else None
        few = None
        is_open = rewards.reward_range != (0.0, 1.0) and rewards.graded is None
        if parts and one and one >= _NEGLIGIBLE and is_open:
            few = float(largest_weighted_rewards(parts, policy, _FEW).sum() / total)
        shares.append(Carried(one, few))
    largest = LargestRows(shares[0], dict(zip(rewards.policies, shares[1:], strict=True)))
    cap = _cap_facts(assembly.tables["log"])
    facts = replace(assembly.labelling.facts, largest_rows=largest, reward_cap=cap)
    seen = range_of([assembly.tables["log"]], None)[0]
    return facts, (*assembly.findings, *_findings(rewards, seen, largest.logging, cap))


def _findings(
    rewards: RewardSums, seen: Range, shares: Carried, cap: RewardCap | None
) -> Iterator[Finding]:
    few = shares.largest_ten_rows
    if few is not None and few > max(_HEAVY, 10 * _FEW / rewards.rows.sum()):
        mean = rewards.totals[:, 0, WEIGHTED_REWARD].sum() / rewards.totals[:, 0, WEIGHT].sum()
        reach = np.abs(np.array(seen) - mean)
        ends = zip(("--reward-floor", "--reward-cap"), reach, strict=True)
        remedy = " and ".join(flag for flag, far in ends if far > reach.max() / 2)
        yield Finding(
            "heavy_rewards",
            f"The ten largest rewards carry {few:.0%} of the log's total, and the largest "
            f"{shares.largest_row:.0%}. Larger ones may be unseen; compare with {remedy}.",
            details=asdict(shares),
        )
    if cap and cap.rows:
        ends_at = " and ".join(f"{end:g}" for end in (cap.floor, cap.cap) if end is not None)
        yield Finding(
            "rewards_capped",
            f"{cap.rows:,} rewards were capped at {ends_at}, which "
            f"{'cut' if cap.mean_cut > 0 else 'raised'} the log's mean reward by "
            f"{abs(cap.mean_cut):.4g}. Values and lifts are those of the capped reward.",
            details=encode(cap),
        )
