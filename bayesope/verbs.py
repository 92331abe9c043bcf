"""What each verb takes: its tables, and the groups of options that it inherits.

Nothing heavy is imported here, so that the command's help is quick.
"""

from dataclasses import KW_ONLY, MISSING, dataclass
from os import PathLike
from typing import Any

from bayesope.columns.fitted_options import PropensityOptions, TextOptions
from bayesope.columns.read_options import (
    AuditOptions,
    HistoryOptions,
    LabelOptions,
    LaunchOptions,
    MapperOptions,
    Names,
    PolicyOptions,
    RatioOptions,
    RewardOptions,
    RowOptions,
    ScoreOptions,
    TableLike,
)
from bayesope.options import names, number, option
from bayesope.review.verdict_options import VerdictOptions
from bayesope.shift.model_options import ModelOptions

_TARGET = "A sample of today's traffic: mapper_<name>."
_KINDS = "A path, a data frame, cell statistics, or a list or folder of partitions."


def _lambda(given: Any, flag: str) -> Any:
    if not isinstance(given, str):
        return number("a number from 0 to 1", lambda x: 0 <= x <= 1)(given, flag)
    from bayesope.frequentist.arguments import check_rule

    return check_rule(given)


def _number_or_rule(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _columns(given: Any, flag: str) -> list[str]:
    return [name for each in names(given, flag) if (name := str(each).strip())]


@dataclass(frozen=True, eq=False)
class _Reading(RowOptions, AuditOptions, LabelOptions, MapperOptions, PolicyOptions, RewardOptions):
    pass


@dataclass(frozen=True, eq=False)
class _Summing(
    _Reading, PropensityOptions, ScoreOptions, HistoryOptions, RatioOptions, LaunchOptions
):
    pass


@dataclass(frozen=True, eq=False, kw_only=True)
class _Reviewing(ModelOptions, _Summing, TextOptions, VerdictOptions):
    """Review"""

    lambda_: float | str | None = option(
        None,
        "Lambda in IS-lambda and DR-lambda: a number, or the rule `optimal` (the default), "
        "`tight` or `empirical`.",
        _lambda,
        metavar="X",
        type=_number_or_rule,
    )


@dataclass(frozen=True, eq=False)
class Evaluate(_Reviewing):
    log: TableLike = option(
        MISSING,
        "Logged decisions: reward, propensity, policy_<name>, mapper_<name>.",
        python=_KINDS,
        metavar="LOG",
    )
    target: TableLike = option(
        None,
        f"{_TARGET} Without it, this is ordinary off-policy evaluation.",
        metavar="TARGET",
        nargs="?",
    )


@dataclass(frozen=True, eq=False)
class Backtest(_Reviewing):
    log: TableLike = option(
        MISSING, "Logged decisions with their times, and any mappers.", python=_KINDS, metavar="LOG"
    )


@dataclass(frozen=True, eq=False)
class EstimateShift(ModelOptions, _Reading, TextOptions):
    source: TableLike = option(
        MISSING, "Earlier traffic: mapper_<name>.", python=_KINDS, metavar="SOURCE"
    )
    target: TableLike = option(MISSING, _TARGET, metavar="TARGET")


@dataclass(frozen=True, eq=False)
class Reduce(_Summing):
    table: TableLike = option(
        MISSING,
        "Partitions of one table, raw or already reduced.",
        python=_KINDS,
        metavar="TABLE",
        nargs="+",
    )
    out: str | PathLike[str] = option(MISSING, "The .parquet or .csv file to write.")


@dataclass(frozen=True, eq=False)
class Learn(ModelOptions, RowOptions, LabelOptions, MapperOptions, RewardOptions, VerdictOptions):
    """Learning"""

    log: TableLike = option(
        MISSING, "Logged decisions: action, reward, propensity, feature_<name>.", metavar="LOG"
    )
    target: TableLike = option(
        None, "The traffic to learn for: mapper_<name>.", metavar="TARGET", nargs="?"
    )
    _: KW_ONLY
    features: Names | None = option(
        None, "The context's columns. By default, every `feature_<name>`.", _columns, metavar="A,B"
    )
    categorical: Names | None = option(
        None,
        "Features whose numbers are labels. Text columns and mappers' are categorical anyway.",
        _columns,
        metavar="A,B",
    )
    holdout: float = option(
        0.3,
        "The share of rows, or of units, kept for the review.",
        number("a share between 0 and 1, such as 0.3", lambda x: 0 < x < 1),
        metavar="SHARE",
        type=float,
    )
    penalty: float | None = option(
        None,
        "The weight of I_2 in the objective. By default it is chosen within the training rows.",
        metavar="X",
        type=float,
    )
    lambda_: float | None = option(
        None, "Lambda in the objective. By default, lambda* at each step.", metavar="X", type=float
    )
    steps: int = option(300, "Those of gradient ascent.", metavar="N", type=int)
    learning_rate: float = option(0.05, "That of RMSProp.", metavar="X", type=float)
