"""Which form a candidate's columns are in, judged on all of their rows."""

import re
from collections.abc import Sequence

import narwhals as nw
import numpy as np

from bayesope.columns.header import Header
from bayesope.columns.plan import ALMOST_ONE, SUM_TOLERANCE
from bayesope.columns.survey import Survey
from bayesope.names import NULL_SPELLINGS, as_a_double, listing, quoted
from bayesope.problems import Finding, InputError
from bayesope.tables.spellings import first_value

GAPS = r"[ _-]+"
_ENOUGH_ROWS = 100  # with fewer, a policy may never match the log by chance
_MANY_NUMBERS = 50  # of distinct actions
_CLEAR = 3.0  # standard errors
_NO_ACTION = sorted({*NULL_SPELLINGS} - {"none", "nil"})  # those two often name doing nothing


def gapless(action: str) -> str:
    return re.sub(GAPS, "_", action)


def are_numbers(survey: Survey, action: str) -> bool:
    """Unlike the versions 1.1 and 1.10, which are two spellings of one number."""
    places = [(x, at) for x in survey.tables if (at := Header(x).find(action)) is not None]
    if all(table.holds_numbers(at) for table, at in places):
        return True
    if not all(re.fullmatch(r"-?[\d.,]*", first_value(*place)) for place in places):
        return False
    keys = survey.once(Survey.keys, action)
    return len(set(map(as_a_double, keys))) == len(keys)


def holds_actions(survey: Survey, column: str, action: str, named: bool) -> bool:
    """Rather than probabilities. `named` says that the user named the action's column."""
    key, number = nw.col("k0"), nw.col("x0")
    if survey.any([column], (number > 0) & (number < 1)):
        return False
    if not survey.any([column], (key != "") & ~_is_probability(number)):
        return False
    keys, actions = survey.once(Survey.keys, column), survey.once(Survey.keys, action)
    others = {key: rows for key, rows in keys.items() if key not in ("0", "1", "true", "false")}
    logged = sum(rows for key, rows in others.items() if key in actions)
    return 2 * logged >= sum(others.values()) if named else keys.keys() <= actions.keys()


def could_be_either(survey: Survey, column: str, action: str) -> bool:
    """It holds only 0 and 1, and those are logged actions."""
    if survey.any([column], ~nw.col("k0").is_in(["0", "1"])):
        return False
    return survey.once(Survey.keys, column).keys() <= survey.once(Survey.keys, action).keys()


def check_choices(survey: Survey, column: str, action: str, place: str) -> None:
    if survey.any(
        [column, action], (nw.col("k0") == nw.col("k1")) | (nw.col("x0") == nw.col("x1"))
    ):
        return
    keys, actions = survey.once(Survey.keys, column), survey.once(Survey.keys, action)
    if keys.total() < _ENOUGH_ROWS or keys.keys() & actions.keys():
        return
    remedy = (
        "The log never took those, so it cannot value them. Run them on an eval set, with a column "
        "reward_<name> for each, or give like actions an --action-group. If they are the logged "
        "actions under other names, write them alike."
    )
    if len(actions) > _MANY_NUMBERS and survey.mostly_numbers(action):
        remedy = "Those are drawn from a range, so no two are equal. Give --continuous."
    raise InputError(
        f"In {place}, column {quoted(column)} chooses {listing(sorted(keys), 6)}, but the logged "
        f"actions are {listing(sorted(actions), 6)}. {remedy}"
    )


def gap_like_actions(survey: Survey, *columns: str) -> list[Finding]:
    gaps = (nw.col(f"k{n}").is_in(_NO_ACTION) for n in range(len(columns)))
    if not survey.any(columns, nw.any_horizontal(gaps, ignore_nulls=True)):
        return []
    found = {name: survey.once(Survey.keys, name).keys() & _NO_ACTION for name in columns}
    labels = sorted(set().union(*found.values()))
    message = (
        f"The actions {listing(labels)} in {listing(filter(found.get, found))} count as actions, "
        "but may stand for an empty field. Fill in or remove those rows, or rename a real action."
    )
    return [Finding("label_like_gap", message, details={"labels": labels})]


def one_policy(
    survey: Survey,
    group: tuple[tuple[str, str], ...],
    action: str,
    named: bool,
    weighting: tuple[str, ...],
) -> list[str]:
    """Of (action, column) pairs, the actions whose columns are one policy's probabilities.

    `weighting` is the propensity's column, then those of any count and sample weight.
    """
    columns, logged = dict(group), set(map(gapless, survey.once(Survey.keys, action)))
    if not logged & set(columns):
        return []
    # Versions are numbered as actions are, but words that match every action are no accident.
    deliberate = (named or not any(map(str.isdigit, logged))) and logged <= set(columns)
    tried = dict.fromkeys([tuple(columns), tuple(name for name in columns if name in logged)])
    whole = (names for names in tried if _sum_to_one(survey, [columns[name] for name in names]))
    names = next(whole, tuple(columns) if deliberate else ())
    if names and _are_separate(survey, {name: columns[name] for name in names}, action, weighting):
        return []
    return list(names)


def _is_probability(number: nw.Expr) -> nw.Expr:
    return ((number >= 0) & (number <= ALMOST_ONE)).fill_null(False)


def _sum_to_one(survey: Survey, columns: Sequence[str]) -> bool:
    if len(columns) < 2:
        return False
    total = nw.sum_horizontal(f"x{n}" for n in range(len(columns)))
    near, rows = survey.totals(columns, [(total - 1).abs() <= SUM_TOLERANCE, nw.lit(1.0)])
    return bool(near > rows / 2)


def _are_separate(
    survey: Survey, columns: dict[str, str], action: str, weighting: Sequence[str]
) -> bool:
    """Such as "always a" and "always b", whose probabilities of the logged action also sum to 1.

    A policy's weights average at most 1. Read as one policy, these would average clearly more.
    """
    size = len(columns)
    logged, propensity = nw.col(f"k{size}").str.replace_all(GAPS, "_"), nw.col(f"x{size + 1}")
    mass = nw.lit(1.0)
    for number in range(2, len(weighting) + 1):
        mass = mass * nw.col(f"x{size + number}")
    weights = [nw.col(f"x{n}") / propensity for n in range(size)]
    joint = nw.sum_horizontal(
        nw.when(logged == name).then(weight).otherwise(0.0)
        for name, weight in zip(columns, weights, strict=True)
    )
    guarded = (nw.when(propensity > 0).then(mass * each) for each in [joint, joint**2, *weights])
    rows, *totals = survey.totals([*columns.values(), action, *weighting], [mass, *guarded])
    mean, square, *apart = np.array(totals) / (rows or 1)
    error = np.sqrt(max(square - mean**2, 0) / max(rows, 1))
    excess = mean - 1
    return bool(excess > _CLEAR * error + 1e-3 and np.abs(np.array(apart) - 1).max() < excess / 2)
