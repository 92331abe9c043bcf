"""How to read the user's tables. Column names match whatever their case and spacing."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from os import PathLike
from typing import Any, TypeAlias

from bayesope.limits import MAX_COVARIATES, MAX_METRICS, MAX_SEGMENT_COLUMNS, check_limit
from bayesope.names import column_key
from bayesope.options.declaration import Options, names, option, switch
from bayesope.options.designs import DesignOptions
from bayesope.options.verdict import parse_guardrail
from bayesope.problems import InputError

TableLike: TypeAlias = Any  # a path, a frame of any engine, or a list or folder of partitions
Names: TypeAlias = str | Iterable[str]  # a list, or "a,b"
Sources: TypeAlias = Any  # names, or {name: a column, a callable, a classifier or an array}

REWARD = ""  # its name among the metrics, which otherwise have their columns' names
PERIODS = ("day", "week", "month", "quarter")
DAY = 86_400  # seconds
_DURATION = re.compile(r"\s*(\d+\.?\d*)\s*(h|hours?|d|days?|w|weeks?)\s*", re.IGNORECASE)


def feature_names(given: Any, flag: str) -> tuple[str, ...]:
    return tuple(name for each in names(given, flag) if (name := str(each).strip()))


@dataclass(frozen=True, eq=False, kw_only=True)
class PropensityOptions(Options):
    """If you have a log without propensities"""

    estimate_propensity: bool = option(
        False,
        "Fit the propensities and a reward model. This assumes no hidden confounder.",
        switch,
        action="store_true",
    )
    features: str | Iterable[str] | None = option(
        None,
        "The columns that the logger chose by. By default, every `feature_<name>`.",
        feature_names,
        metavar="A,B",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class TextOptions(Options):
    """If you have raw text, and no classifiers"""

    text: str | None = option(
        None, "The text to build mappers for, in every table.", metavar="COLUMN"
    )
    examples: Any = option(
        None, "A small table of that column and the true intent.", metavar="FILE"
    )
    encoder: str | PathLike[str] | None = option(
        None,
        "A sentence encoder for one more mapper: its name on Hugging Face, or its folder.",
        metavar="NAME",
    )


def _column(meaning: str) -> Any:
    return option(None, meaning, metavar="COLUMN")


def _sources(given: Any, flag: str) -> tuple[str, ...] | dict[str, Any]:
    """Column names, or a dictionary from names to what gives their values."""
    if isinstance(given, Mapping):
        return {str(name): source for name, source in given.items()}
    listed = names(given, flag)
    if all(isinstance(name, str) for name in listed):
        return listed
    return {
        source if isinstance(source, str) else str(number): source
        for number, source in enumerate(listed, start=1)
    }


def _policies(given: Any, flag: str) -> tuple[str, ...] | dict[str, Any]:
    numeric = getattr(getattr(given, "dtype", None), "kind", "O") in "biuf"
    records = isinstance(given, list) and bool(given) and isinstance(given[0], Mapping)
    alone = numeric or records or callable(given) or hasattr(given, "predict")
    return {"candidate": given} if alone else _sources(given, flag)


def _range(given: Any, flag: str) -> tuple[float, float]:
    try:
        low, high = (float(limit) for limit in given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(f"{flag} is {given!r}. Give two finite numbers, the lower first.")
    return low, high


def _cap(given: Any, flag: str) -> float:
    try:
        cap = float(given)
    except (TypeError, ValueError):
        cap = math.nan
    if not math.isfinite(cap):
        raise InputError(f"{flag} is {given!r}. Give a finite number.")
    return cap


def _encoding(given: str | None, flag: str) -> str:
    try:
        "".encode(given := given or "utf-8")
    except LookupError:
        raise InputError(
            f"{flag} {given!r} is not known. Common ones are utf-8, cp1252 and utf-16."
        ) from None
    return given


def _period(given: Any, flag: str) -> str:
    if (period := str(given).strip().lower()) not in PERIODS:
        raise InputError(f"{flag} is {given!r}. Choose from {', '.join(PERIODS)}.")
    return period


def duration(text: str) -> float:
    """In seconds."""
    if not (found := _DURATION.fullmatch(text)):
        raise InputError(f"--matures is {text!r}. Give a number and h, d or w, as in 36h or 7d.")
    return float(found[1]) * {"h": 3_600, "d": DAY, "w": 7 * DAY}[found[2][0].lower()]


def _duration(given: Any, flag: str) -> str:
    text = f"{given.total_seconds() / 3_600:f}h" if isinstance(given, timedelta) else str(given)
    duration(text)
    return text


def _guardrails(given: Any, flag: str) -> tuple[str, ...]:
    listed = (given,) if isinstance(given, str) else names(given, flag)
    columns = {column_key(parse_guardrail(each).column) for each in listed}
    check_limit(len(columns), MAX_METRICS, "columns of guardrails", "Review fewer at a time.")
    return listed


def _columns(limit: int, what: str) -> Any:
    def check(given: Any, flag: str) -> tuple[str, ...]:
        distinct = {column_key(name): str(name) for name in names(given, flag)}
        check_limit(len(distinct), limit, what, f"Name fewer with {flag}.")
        return tuple(distinct.values())

    return check


@dataclass(frozen=True, eq=False, kw_only=True)
class RowOptions(Options):
    """If rows are totals, a sample, or of repeat users"""

    count: str | None = _column("How many identical rows a row stands for. By default, `count`.")
    unit: str | None = _column("The user or session, whose rows are not independent.")
    sample_weight: str | None = _column("1 / the chance that a row was exported.")
    encoding: str = option("utf-8", "The encoding of text files.", _encoding, metavar="NAME")


@dataclass(frozen=True, eq=False, kw_only=True)
class MapperOptions(Options):
    """If you have today's traffic, and intent classifiers (mappers)"""

    mappers: Sources = option(
        None,
        "The mappers' columns. By default, every `mapper_<name>`.",
        _sources,
        python="A dictionary maps names to columns, callables or scikit-learn classifiers.",
        metavar="A,B",
    )
    intent: str | None = _column("The true intent, on audited rows. By default, `intent`.")


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditOptions(Options):
    """If you have a filled sheet from `bayesope audit`"""

    row_id: str | None = _column("What names each row of a table, in a sheet of audits too.")
    audits: TableLike = option(
        None, "A filled sheet of intents or of grades, or a folder of them.", metavar="FILE"
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelOptions(Options):
    """If you have labelled rows, or mappers with unlike labels"""

    labelled: TableLike = option(
        None, "A table of the mappers' labels and the true intent, in any mix.", metavar="FILE"
    )
    intents: Any = option(
        None,
        "The labels that are intents. By default, those that the mappers share.",
        names,
        metavar="A,B",
    )
    label_map: Any = option(
        None,
        "A table that renames labels.",
        python="Or {old: new}, or {mapper: {old: new}}.",
        metavar="FILE",
    )
    not_run: str = option(
        "not_run",
        'The label that says a mapper never saw the row; "" gives empty fields that meaning.',
        lambda given, flag: "not_run" if given is None else given,
        metavar="LABEL",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class RewardOptions(Options):
    """If you have a log with propensities"""

    reward: str | None = _column("The reward seen. By default, `reward`.")
    propensity: str | None = _column("The logged action's probability. By default, `propensity`.")
    action: str | None = _column("The logged action. By default, `action`.")
    reward_range: tuple[float, float] | None = option(
        None,
        "The least and greatest possible reward. By default, as observed.",
        _range,
        metavar=("LOW", "HIGH"),
        nargs=2,
        type=float,
    )
    reward_cap: float | None = option(
        None, "Larger rewards are cut to this.", _cap, metavar="X", type=float
    )
    reward_floor: float | None = option(
        None, "Smaller rewards are raised to this.", _cap, metavar="X", type=float
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        floor, cap = self.reward_floor, self.reward_cap
        if floor is not None and cap is not None and floor >= cap:
            raise InputError(f"--reward-floor is {floor:g}. Give less than --reward-cap {cap:g}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class PolicyOptions(Options):
    """Candidates, and the baseline"""

    policies: Sources = option(
        None,
        "The candidates' columns. By default, every `policy_<name>`.",
        _policies,
        python="A dictionary maps names to columns, arrays, callables or scikit-learn classifiers. "
        'One of the last three alone is the policy "candidate".',
        metavar="A,B",
    )
    baseline: str | None = option(
        None,
        "The candidate to compare with, in place of the logging policy; or the running --logger.",
        metavar="NAME",
    )
    policy_table: TableLike = option(
        None, "A table of the action (and position), then `policy_<name>`.", metavar="FILE"
    )
    position: str | None = _column("The slot, for policies by position. By default, `position`.")
    predicted_reward: str | None = _column(
        "A reward model's value at the logged action. By default, `predicted_reward`."
    )
    contexts: Any = option(
        None, "What callables and classifiers are applied to: column names, or the log's array."
    )
    target_contexts: Any = option(None, "The target's array, where `contexts` is an array.")


@dataclass(frozen=True, eq=False, kw_only=True)
class HistoryOptions(Options):
    """If you have times, or several loggers"""

    time: str | None = _column(
        "When each decision was made. The answer is then for what comes next."
    )
    period: str | None = option(
        None,
        "What --time is cut into. By default, the shortest that leaves at most 60.",
        _period,
        metavar="|".join(PERIODS),
    )
    matures: str | timedelta | None = option(
        None,
        "How long a reward can take to arrive. Decisions younger than that are left out.",
        _duration,
        metavar="7d",
    )
    logger: str | None = _column("The version of the policy that made each row.")


@dataclass(frozen=True, eq=False, kw_only=True)
class RatioOptions(Options):
    """Ratios"""

    per: str | None = _column("A denominator: the value is then mean reward over mean of this.")


@dataclass(frozen=True, eq=False, kw_only=True)
class LaunchOptions(Options):
    """Guardrails and segments"""

    guardrail: str | Iterable[str] | None = option(
        None,
        "A limit on another column: on its change against the baseline (+2%, -0.5, 0), or on its "
        "level (4). May be repeated.",
        _guardrails,
        metavar="'COLUMN<=+2%'",
        action="append",
    )
    segment: Names | None = option(
        None,
        "Give values and lifts by this column, such as a country. May be repeated.",
        _columns(MAX_SEGMENT_COLUMNS, "columns of segments"),
        metavar="COLUMN",
        action="append",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreOptions(Options):
    """If you have the mappers' confidences"""

    scores: Names | None = option(
        None,
        "Columns of the mappers' confidences, in the log and in the target.",
        _columns(MAX_COVARIATES, "scores"),
        metavar="A,B",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ReadOptions(
    RowOptions,
    AuditOptions,
    LabelOptions,
    MapperOptions,
    PolicyOptions,
    RewardOptions,
    HistoryOptions,
    RatioOptions,
    LaunchOptions,
    ScoreOptions,
    PropensityOptions,
    TextOptions,
    DesignOptions,
):
    """All that reading a table takes."""

    target_shares: Any = option(None, "Any stated mixes, which are read in the same encoding.")
    by_intent: bool = option(False, "Keep the labels with no target, as a forecast needs.")
    eval_set: bool = option(False, "The log is one, so no policy is running.")
    to_audit: bool = option(False, "Rows are being picked for labels, so one mapper is enough.")
    seed: int = option(0, "That of the folds, where columns are fitted.")

    @property
    def metrics(self) -> dict[str, str]:
        """{column: role} of the further numbers that are summed as the reward is."""
        named = [(parse_guardrail(each).column, "guardrail") for each in self.guardrail or ()]
        named += [(self.per, "per")] if self.per else []
        return dict({column_key(name): (name, role) for name, role in reversed(named)}.values())
