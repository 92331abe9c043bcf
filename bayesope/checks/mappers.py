"""Checks of the mappers, made on every run. docs/method.md describes them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import xlogy

from bayesope.checks import impact
from bayesope.checks.doubts import Doubt, NextStep, Stakes, coded
from bayesope.checks.mapper_records import (
    Dependence,
    LabelChange,
    MapperChange,
    MapperChecks,
    MapperUse,
    Naming,
    Pair,
    Steadiness,
    Usefulness,
)
from bayesope.checks.predictive import (
    Completed,
    DriftTest,
    PairTest,
    complete,
    drift_tests,
    pair_tests,
)
from bayesope.options.priors import audit_counts, label_counts
from bayesope.problems import Finding
from bayesope.records import encode
from bayesope.shift.draws import ShiftDraws
from bayesope.shift.em import unnamed_classes
from bayesope.statistics import ABSTAINED, NOT_AUDITED, NOT_RUN, CellStatistics

_DEPENDENCE_LEVEL = 0.05  # for all pairs and both statistics together
_DRIFT_LEVEL = 0.02
_COPY_DISAGREEMENT = 0.001  # two mappers that differ on no more of their rows are one mapper
_LEAST_ROWS = 30  # to call a mapper a copy, constant or inverted
_LEAST_INFORMATION = 0.02  # of the entropy of the intents
_NAMING_AUDITS = 5  # audited rows that fix a class's name
_LISTED = 5  # names in a message

_SURE, _LIKELY = 0.99, 0.5
_OWN_CHANGE = 0.08  # in a mapper's rate of usual labels, beyond that of any other mapper
# Real mappers' hidden errors pass for less than this under a pure shift, at any size.
_LEAST_HARDNESS, _LEAST_DRIFT = 0.05, 0.02
_FAULTS = {
    "mapper_uninformative": "says next to nothing about the intent",
    "mapper_inverted": "mostly gives one intent's label to another, as if its labels were swapped",
}
_DOUBTS = {
    "mappers_drifted": (
        "a mapper behaves differently in the two tables",
        NextStep("mappers", None, "Label both tables with the same version of each mapper."),
    ),
    "classes_unnamed": (
        "some classes may not be the intents that they are named after",
        NextStep("audit", None, "Audit rows of those intents, or merge them with --label-map."),
    ),
}


@dataclass(frozen=True)
class MapperReport:
    checks: MapperChecks
    findings: list[Finding]


@dataclass(frozen=True)
class _Case:
    cells: CellStatistics
    fit: impact.MeanFit
    completed: Completed
    intent_value: np.ndarray | None
    findings: list[Finding] = field(default_factory=list)

    def reach(self, moves: np.ndarray) -> impact.Reach:
        return impact.reach(moves, self.intent_value)

    def warn(self, code: str, message: str, **details: Any) -> None:
        self.findings.append(Finding(code, message, details=details))


def run_checks(
    cells: CellStatistics,
    shift: ShiftDraws,
    *,
    seed: int,
    intent_value: np.ndarray | None = None,
    shown: ShiftDraws | None = None,
) -> MapperReport:
    """Check the independent fit. `intent_value` (policy, intent) gives the effects on the value.

    If the `shown` model is the dependent one, what it allows for is reported, and is no warning.
    """
    if not cells.mappers or len(cells.intents) < 2:
        return MapperReport(MapperChecks(), [])
    rng = np.random.default_rng(seed)
    case = _Case(cells, impact.MeanFit.of(shift), complete(cells, shift, rng), intent_value)
    allowed = shown is not None and shown.model == "dependent"
    dependence, drift = _dependence(case, allowed, rng) if len(cells.mappers) > 1 else None, None
    # A single mapper's change passes for a new mix, unless the target has labels.
    if (cells.target_count * (dependence is not None or cells.audited != NOT_AUDITED)).any():
        dependent = dependence is not None and dependence.fired
        drift = _drift(case, shown if shown and shown.drift else None, dependent, rng)
    return MapperReport(MapperChecks(dependence, drift, _names(case), _uses(case)), case.findings)


def faulty_mapper_doubts(stakes: Stakes) -> Iterator[Doubt]:
    """Faulty mappers misstate the mix, which matters as far as the lift differs by intent."""
    for code, (clause, step) in _DOUBTS.items():
        for found in coded(stakes.warnings, code):
            swing = min(found.details["share_move"] * np.ptp(stakes.gain), stakes.on_any_mix)
            yield Doubt(code, clause, swing, step)


def _dependence(case: _Case, allowed: bool, rng: np.random.Generator) -> Dependence:
    cells = case.cells
    tests = sorted(pair_tests(case.completed, rng), key=lambda test: -abs(test.score))
    worst_by_pair: dict[tuple[int, int], PairTest] = {}
    for test in tests:
        worst_by_pair.setdefault(test.mappers, test)
    pairs = [_pair(cells, test, len(tests)) for test in worst_by_pair.values()]
    copies = _copies(cells)
    failed = [pair for pair in pairs if pair.fired]
    reach = case.reach(impact.hidden_error_move(case.fit))
    check = Dependence(fired=bool(failed or copies), pairs=pairs, copies=copies, **reach)
    if not (copies or (failed and not allowed)):
        return check

    if copies:
        seen = (
            f"Mappers {'; '.join(_list(pair) for pair in copies[:_LISTED])} give the same outputs, "
            "so the model takes them for faultless. Drop one of each pair."
        )
    else:
        worst = failed[0]
        what = "are both wrong" if worst.statistic == "both_wrong" else "make the same mistake"
        where = f", most clearly on {_list(worst.intents)}" if worst.intents else ""
        others = f" {len(failed)} of {len(pairs)} pairs fail this check." * (len(failed) > 1)
        seen = (
            f"Mappers {_list(worst.mappers)} are not independent: they {what} on about "
            f"{np.mean(worst.observed):,.0f} rows where independence predicts "
            f"{np.mean(worst.replicated):,.0f}{where}.{others}"
        )
    hidden = case.fit.source_share @ case.fit.hidden_errors().sum(1)
    message = (
        f"{seen} Errors that all mappers share cannot be seen. Were they on {hidden:.0%} of rows, "
        f"they would move {_moves(reach)}. Audited rows measure them."
    )
    named, intents = copies + [pair.mappers for pair in failed], failed[0].intents if failed else []
    case.warn("mappers_dependent", message, pairs=named, **reach, intents=intents)
    return check


def _pair(cells: CellStatistics, test: PairTest, tests: int) -> Pair:
    aligned = test.intent_score * np.sign(test.score)
    p_value = min(test.p_value * tests, 1.0)
    return Pair(
        mappers=[cells.mappers[mapper] for mapper in test.mappers],
        statistic=test.statistic,
        fired=p_value < _DEPENDENCE_LEVEL,
        score=float(test.score),
        p_value=p_value,
        intents=[cells.intents[at] for at in np.argsort(-aligned)[:3] if aligned[at] > 2],
        observed=_for_a_plot(test.observed),
        replicated=_for_a_plot(test.replicated),
    )


def _for_a_plot(draws: np.ndarray) -> list[float]:
    return list(draws[:: max(len(draws) // 40, 1)].round(2).tolist())


def _copies(cells: CellStatistics) -> list[list[str]]:
    """Pairs of mappers whose outputs determine each other. They fit the model perfectly."""
    rows, labels = cells.source_count + cells.target_count, len(cells.labels)
    found = []
    for pair in combinations(range(len(cells.mappers)), 2):
        first, second = cells.outputs[:, pair].T
        ran = (first != NOT_RUN) & (second != NOT_RUN)
        table = np.bincount((first * labels + second)[ran], rows[ran], labels**2).reshape(
            labels, -1
        )
        matched = min(table.max(0).sum(), table.max(1).sum())
        varied = table.sum() - table.max() >= _LEAST_ROWS / 2
        if varied and table.sum() - matched <= _COPY_DISAGREEMENT * (table.sum() - table.max()):
            found.append([cells.mappers[mapper] for mapper in pair])
    return found


def _drift(
    case: _Case, modelled: ShiftDraws | None, dependent: bool, rng: np.random.Generator
) -> Steadiness:
    """The test of each mapper assumes that they are independent, unlike the dependent model."""
    cells = case.cells
    tests = drift_tests(case.completed, impact.stranger_changes(case.fit), rng)
    limit = np.quantile(np.max([test.replicated for test in tests], axis=0), 1 - _DRIFT_LEVEL)
    failed = sorted((t for t in tests if t.score > max(limit, 2)), key=lambda test: -test.score)
    evident = modelled is not None and _evident_drift(modelled)
    if modelled and dependent and not evident:
        failed = []
    changes = [_change(cells, test, any(test is t for t in failed)) for test in tests]
    check = Steadiness(fired=bool(failed or evident), limit=float(max(limit, 2)), mappers=changes)
    if modelled and len(tests) > 1:  # new traffic changes every mapper, and a new version only one
        moves = [np.diff(test.usual_rate)[0] for test in tests]
        alone = [np.abs(np.delete(moves, at) - x).min() > _OWN_CHANGE for at, x in enumerate(moves)]
        failed = [test for test in failed if alone[test.mapper]]
    if not failed:
        return check

    worst = changes[failed[0].mapper]
    reach = case.reach(impact.move_without(cells, case.fit, [failed[0].mapper], in_log=False))
    seen = "gives an intent its usual label on {:.0%} of rows in the log and {:.0%} in the target"
    seen = seen.format(*failed[0].usual_rate)
    for change in worst.changes[:1]:
        verb = "abstains on" if change.label == ABSTAINED else f"says {change.label!r} for"
        seen += (
            f"; it {verb} {change.source_rate:.0%} of {change.intent!r} rows in the log and "
            f"{change.target_rate:.0%} in the target"
        )
    names = [cells.mappers[test.mapper] for test in failed]
    others = f" The check also fails for {_list(names[1:])}." if names[1:] else ""
    message = (
        f"Mapper {names[0]!r} behaves differently in the two tables: it {seen}.{others} Leaving "
        f"out its outputs in the target moves {_moves(reach)}. Check that the same version "
        "labelled both tables."
    )
    case.warn("mappers_drifted", message, mappers=names, changes=encode(worst.changes), **reach)
    return replace(check, **reach)


def _evident_drift(shift: ShiftDraws) -> bool:
    """Whether the mappers surely behave otherwise than a pure shift would have them."""
    hardness = shift.parameters["hardness"]
    return bool(
        (shift.drift and np.mean(shift.drift.fallen_back > 0) > _LIKELY)
        or np.mean(hardness * np.sign(hardness.mean()) > _LEAST_HARDNESS) > _SURE
        or np.mean(shift.parameters["drift"] > _LEAST_DRIFT) > _SURE
    )


def _change(cells: CellStatistics, test: DriftTest, fired: bool) -> MapperChange:
    return MapperChange(
        mapper=cells.mappers[test.mapper],
        fired=fired,
        score=test.score,
        source_rate=test.usual_rate[0],
        target_rate=test.usual_rate[1],
        changes=[
            LabelChange(cells.intents[intent], cells.labels[label], float(before), float(after))
            for intent, label, before, after in test.changes
        ],
        observed=_for_a_plot(test.observed),
        replicated=_for_a_plot(test.replicated),
    )


def _names(case: _Case) -> Naming:
    """Classes that the mappers mostly call something else, and that no audited rows pin down."""
    cells, confusion = case.cells, case.fit.confusion
    classes = unnamed_classes(confusion)
    classes = classes[audit_counts(cells)[classes] < _NAMING_AUDITS]
    if not len(classes):
        return Naming(fired=False, resembles={})
    rivals = confusion[:, classes, : len(cells.intents)].sum(0).argmax(1)
    resembles = {cells.intents[k]: cells.intents[j] for k, j in zip(classes, rivals, strict=True)}
    moves = impact.renaming_moves(case.fit, classes, rivals)
    reach = case.reach(np.vstack([moves, moves.sum(0)]))
    seen = "; ".join(
        f"{name!r} (mostly {rival!r})" for name, rival in list(resembles.items())[:_LISTED]
    )
    message = (
        f"The mappers mostly give other labels to the rows fitted as {seen}, so these classes may "
        f"not be the intents that they are named after. That could move {_moves(reach)}. "
        "Audit some rows, or merge intents that the mappers cannot tell apart."
    )
    case.warn("classes_unnamed", message, resembles=resembles, **reach)
    return Naming(fired=True, resembles=resembles, **reach)


def _uses(case: _Case) -> Usefulness:
    cells = case.cells
    constant = np.count_nonzero(label_counts(cells), axis=1) == 1
    uses = []
    for mapper, (name, rows) in enumerate(
        zip(cells.mappers, case.completed.confusion, strict=True)
    ):
        information = 0.0 if constant[mapper] else _information(rows)
        code = None
        if rows.sum() >= _LEAST_ROWS and information < _LEAST_INFORMATION:
            code = "mapper_uninformative"
        elif rows.sum() >= _LEAST_ROWS and _is_inverted(rows):
            code = "mapper_inverted"
        uses.append(MapperUse(name, information, code))
        if code is not None:
            reach = case.reach(impact.move_without(cells, case.fit, [mapper], in_log=True))
            message = (
                f"Mapper {name!r} {_FAULTS[code]}. Leaving it out moves {_moves(reach)}. "
                "Check its column and its labels."
            )
            case.warn(code, message, mapper=name, **reach)
    return Usefulness(fired=any(use.fault for use in uses), mappers=uses)


def _information(rows: np.ndarray) -> float:
    """The share of the intents' entropy that the labels remove, in a table (intent, label)."""

    def entropy(counts: np.ndarray) -> float:
        return float(xlogy(counts.sum(), counts.sum()) - xlogy(counts, counts).sum())

    uncertainty = entropy(rows.sum(1))
    if uncertainty < _LEAST_ROWS:  # all but a few rows have one intent: nothing to tell apart
        return 1.0
    return max((uncertainty + entropy(rows.sum(0)) - entropy(rows)) / uncertainty, 0.0)


def _is_inverted(rows: np.ndarray) -> bool:
    """Whether renaming its labels would make a mapper right on a further third of each intent."""
    seen = np.flatnonzero(rows.sum(1) >= _LEAST_ROWS / 3)
    rates = rows[seen, : len(rows)] / rows[seen].sum(1, keepdims=True)
    rates = rates[:, seen]
    return bool(len(seen) and rates.max(0).sum() - rates.trace() > len(seen) / 3)


def _moves(reach: impact.Reach) -> str:
    value = reach["value_move"]
    shares = f"a target share by up to {100 * reach['share_move']:.1f} points"
    return shares if value is None else f"{shares} and a policy's value by up to {value:.2g}"


def _list(names: Iterable[str]) -> str:
    *most, last = map(repr, names)
    return f"{', '.join(most)} and {last}" if most else last
