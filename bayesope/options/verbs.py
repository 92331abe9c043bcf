"""What each verb takes: its tables, and the groups of options that it inherits."""

from dataclasses import KW_ONLY, MISSING, dataclass
from numbers import Integral
from os import PathLike
from typing import Any

from bayesope.limits import MAX_AUDITS
from bayesope.options.config import ConfigOptions
from bayesope.options.declaration import number, option, switch
from bayesope.options.designs import DesignOptions
from bayesope.options.model import ModelOptions, check_seed
from bayesope.options.reading import (
    AuditOptions,
    HistoryOptions,
    LabelOptions,
    LaunchOptions,
    MapperOptions,
    Names,
    PolicyOptions,
    PropensityOptions,
    RatioOptions,
    RewardOptions,
    RowOptions,
    ScoreOptions,
    TableLike,
    TextOptions,
    feature_names,
)
from bayesope.options.verdict import VerdictOptions

LAMBDA_RULES = ("optimal", "tight", "empirical")
_TARGET = "A sample of today's traffic: mapper_<name>."
_KINDS = "A path, a data frame, cell statistics, or a list or folder of partitions."


def _lambda(given: Any, flag: str) -> Any:
    check = number(
        f"a number from 0 to 1, or one of {', '.join(LAMBDA_RULES)}", lambda x: 0 <= x <= 1
    )
    return given if isinstance(given, str) and given in LAMBDA_RULES else check(given, flag)


def _number_or_rule(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


@dataclass(frozen=True, eq=False)
class _Summing(
    RowOptions,
    AuditOptions,
    MapperOptions,
    PolicyOptions,
    RewardOptions,
    PropensityOptions,
    ScoreOptions,
    HistoryOptions,
    RatioOptions,
    LaunchOptions,
    DesignOptions,
):
    pass


@dataclass(frozen=True, eq=False, kw_only=True)
class _Reviewing(ConfigOptions, ModelOptions, _Summing, LabelOptions, TextOptions, VerdictOptions):
    """Frequentist bounds"""

    lambda_: float | str | None = option(
        None,
        "Lambda in IS-lambda and DR-lambda: a number, or the rule `optimal` (the default), "
        "`tight` or `empirical`.",
        _lambda,
        metavar="X",
        type=_number_or_rule,
    )


@dataclass(frozen=True, eq=False)
class EvaluateOptions(_Reviewing):
    log: TableLike = option(
        None,
        "Logged decisions, an A/B test or an eval set.",
        python=_KINDS,
        metavar="LOG",
        nargs="?",
    )
    target: TableLike = option(
        None,
        f"{_TARGET} Without it, this is ordinary off-policy evaluation.",
        metavar="TARGET",
        nargs="?",
    )


@dataclass(frozen=True, eq=False)
class BacktestOptions(_Reviewing):
    log: TableLike = option(
        None,
        "Logged decisions with their times, and any mappers.",
        python=_KINDS,
        metavar="LOG",
        nargs="?",
    )


@dataclass(frozen=True, eq=False)
class EstimateShiftOptions(
    ConfigOptions, ModelOptions, RowOptions, AuditOptions, LabelOptions, MapperOptions, TextOptions
):
    source: TableLike = option(
        None, "Earlier traffic: mapper_<name>.", python=_KINDS, metavar="SOURCE", nargs="?"
    )
    target: TableLike = option(None, _TARGET, metavar="TARGET", nargs="?")
    _: KW_ONLY
    contexts: Any = option(None, "What callable mappers are applied to: columns, or an array.")
    target_contexts: Any = option(None, "The target's array, where `contexts` is an array.")


@dataclass(frozen=True, eq=False)
class ReduceOptions(_Summing):
    table: TableLike = option(
        MISSING,
        "Partitions of one table, raw or already reduced.",
        python=_KINDS,
        metavar="TABLE",
        nargs="+",
    )
    out: str | PathLike[str] = option(MISSING, "The .parquet or .csv file to write.")


@dataclass(frozen=True, eq=False)
class LearnOptions(
    ModelOptions, RowOptions, LabelOptions, MapperOptions, RewardOptions, VerdictOptions
):
    """Learning"""

    log: TableLike = option(
        MISSING, "Logged decisions: action, reward, propensity, feature_<name>.", metavar="LOG"
    )
    target: TableLike = option(
        None, "The traffic to learn for: mapper_<name>.", metavar="TARGET", nargs="?"
    )
    _: KW_ONLY
    features: Names | None = option(
        None,
        "The context's columns. By default, every `feature_<name>`.",
        feature_names,
        metavar="A,B",
    )
    categorical: Names | None = option(
        None,
        "Features whose numbers are labels. Text columns and mappers' are categorical anyway.",
        feature_names,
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


@dataclass(frozen=True, eq=False)
class SheetOptions(_Summing, LabelOptions):
    """The sheet"""

    log: TableLike = option(
        MISSING, "The rows to pick from: an id, and mapper_<name>.", metavar="LOG"
    )
    target: TableLike = option(
        None,
        "A sample of today's traffic. Without it, the rows serve any mix of intents. "
        "If each has an id, it gives half of the rows.",
        metavar="TARGET",
        nargs="?",
    )
    _: KW_ONLY
    grades: bool = option(
        False,
        "Pick rows whose reward is to be graded, in place of their intent.",
        switch,
        action="store_true",
    )
    rows: int = option(
        MISSING,
        "How many rows to pick.",
        number(
            f"a whole number from 1 to {MAX_AUDITS:,}",
            lambda x: isinstance(x, Integral) and 1 <= int(x) <= MAX_AUDITS,
        ),
        metavar="N",
        type=int,
        required=True,
    )
    out: str | PathLike[str] | None = option(
        None, "The .xlsx or .csv file to write.", metavar="FILE", required=True
    )
    seed: int = option(
        0,
        "One seed gives one sheet, whatever the order of rows.",
        check_seed,
        metavar="N",
        type=int,
    )
