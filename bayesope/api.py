"""The verbs. Each checks its options, reads the tables, and only then loads the heavy layers."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bayesope import verbs
from bayesope.columns.guardrails import Limit, parse_guardrail
from bayesope.columns.read_options import LabelOptions, ReadOptions
from bayesope.limits import check_valuation_size
from bayesope.options import takes
from bayesope.problems import Finding, InputError
from bayesope.records import joined
from bayesope.review.result import Result
from bayesope.review.verdict_options import margin_of
from bayesope.shift.model_options import ModelOptions
from bayesope.shift.priors import Priors  # noqa: F401 (for the verbs' annotations)
from bayesope.tables.names import column_key, label_key, listing

if TYPE_CHECKING:
    from bayesope.cells.actions import ActionSums
    from bayesope.cells.reduction import Reduction
    from bayesope.review.analysis import Question


@takes(verbs.Evaluate)
def evaluate(options: verbs.Evaluate) -> Result:
    """Judge the log's candidate policies on the target's mix of intents.

    Returns
    -------
    Result
        Verdicts in `policies`, with `shift`, `warnings`, tables, plots and draws.

    Raises
    ------
    InputError
        For bad input, with the cause and the remedy.
    """
    from bayesope.cells.reduction import reduce_tables

    reading = joined(ReadOptions, options, by_intent=options.target_shares is not None)
    return _review("evaluate", options, reduce_tables(options.log, options.target, options=reading))


@takes(verbs.Backtest)
def backtest(options: verbs.Backtest) -> Result:
    """Predict each period of the log from the earlier ones, and compare with what happened.

    Returns
    -------
    Result
        The whole log's review for the coming period, with the trials in `backtest`.
    """
    from bayesope.cells.reduction import reduce_tables

    reduction = reduce_tables(options.log, options=joined(ReadOptions, options, by_intent=True))
    if reduction.options.time is None:
        raise InputError("A backtest needs the rows' times. Name their column with --time.")
    asked = question("backtest", options, reduction)

    from bayesope.backtesting import backtested

    return backtested(reduction, asked)


@takes(verbs.EstimateShift)
def estimate_shift(options: verbs.EstimateShift) -> Result:
    """Estimate psi = target share / source share for each intent.

    No rewards are read, so an option for rewards or candidates only brings a warning.

    Returns
    -------
    Result
        With `shift`, and no policies.
    """
    from bayesope.cells.reduction import reduce_tables

    if options.target is None:
        raise InputError("A shift needs two tables, but the target is None. Give a target.")
    tables, reading = (options.source, options.target), joined(ReadOptions, options)
    return _review("shift", options, reduce_tables(*tables, options=reading, with_rewards=False))


@takes(verbs.Reduce)
def reduce(options: verbs.Reduce) -> dict[str, Any]:
    """Write a log's or a target's cell statistics, merged if the table has partitions.

    The file stands in for the table in `evaluate`, which applies the options given here. Estimates
    that need rows are then None. Give `labelled`, `intents`, `label_map` and `not_run` there.

    Returns
    -------
    dict
        What was written (`path`, `kind`, `rows`, `groups`), each column's role in `roles`, and
        `warnings` of options that had no effect.
    """
    from bayesope.cells.reduction import save_cell_statistics

    for name, default in vars(LabelOptions()).items():
        if not (isinstance(given := getattr(options, name), type(default)) and given == default):
            raise InputError(f"{name} applies when statistics are reviewed. Give it to evaluate.")
    reading = joined(ReadOptions, options)
    return save_cell_statistics(
        options.table, options.out, options=reading, test=_test_propensities
    )


def _test_propensities(actions: "ActionSums") -> list[Finding]:
    from bayesope.checks.propensities import check_propensities, wrong_propensities

    return [*wrong_propensities(check_propensities(actions))]


def _review(verb: str, options: ModelOptions, reduction: "Reduction") -> Result:
    asked = question(verb, options, reduction)

    from bayesope.review.analysis import analyse

    return analyse(reduction, asked)


def question(verb: str, options: ModelOptions, reduction: "Reduction") -> "Question":
    """The options, checked against what the tables hold."""
    from bayesope.columns.mixes import read_target_shares

    asked = joined(verbs.Evaluate, options, log=None, target=None)  # a shift takes the defaults
    intents, rewards = reduction.cells.intents, reduction.rewards
    baseline, logger, strata = None, None, reduction.strata
    if strata and (named := reduction.options.baseline) is not None:
        maturity = reduction.facts.maturity
        loggers = dict.fromkeys(
            filter(None, [*strata.loggers, maturity.logger if maturity else None])
        )
        baseline, logger = _baseline(str(named), strata.rewards.policies, tuple(loggers))
    check_valuation_size(len(intents), len(rewards.policies) if rewards else 0)
    mixes = {}
    if asked.target_shares is not None:
        mixes = read_target_shares(asked.target_shares, intents, encoding=asked.encoding)

    from bayesope.review.analysis import Question
    from bayesope.review.provenance import describe_run
    from bayesope.review.summary import Criteria

    margin, guardrails = margin_of(asked.min_lift), _guardrails(reduction)
    together = {
        "simultaneous": asked.simultaneous is not False,
        "own_intervals": asked.simultaneous is None,
    }
    criteria = joined(
        Criteria, asked, baseline=baseline, guardrails=guardrails, **margin, **together
    )
    model = joined(ModelOptions, options, model=options.loaded_model)
    return Question(model, criteria, mixes, asked.lambda_, describe_run(verb, options), logger)


def _guardrails(reduction: "Reduction") -> list[Limit]:
    """With one spelling for each column."""
    spelt: dict[str, str] = {}
    limits, strata = [], reduction.strata
    for limit in map(parse_guardrail, reduction.options.guardrail or ()):
        column = spelt.setdefault(column_key(limit.column), limit.column)
        if (
            limit.relative
            and limit.change
            and strata
            and not strata.metric(column).totals[..., 1].any()
        ):
            raise InputError(
                f"{column!r} is 0 throughout the log, so a percentage of it means nothing. Give "
                f"its guardrail a limit in the column's units, as in '{column}<=+0.001'."
            )
        limits.append(replace(limit, column=column))
    return limits


def _baseline(
    given: str, candidates: tuple[str, ...], loggers: tuple[str, ...]
) -> tuple[str | None, str | None]:
    """The candidate and the logger of that name. A candidate serves better: all rows bear on it."""
    names = given, given.removeprefix("policy_")
    candidate = next((name for name in names if name in candidates), None)
    logger = next((name for name in loggers if label_key(name) in map(label_key, names)), None)
    if candidate is None and logger is None:
        raise InputError(
            f"--baseline is {given!r}, which is not a candidate{' or a logger' * bool(loggers)}. "
            f"Choose from {listing(candidates + loggers)}, or leave it out to compare with the "
            "logging policy."
        )
    return candidate, logger
