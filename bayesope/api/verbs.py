"""The verbs that review or reduce tables. JAX loads only once the tables have been read."""

from typing import Any

from bayesope.api.result import Result
from bayesope.cells.actions import ActionSums
from bayesope.cells.reduction import Reduction, reduce_tables, save_cell_statistics
from bayesope.checks.propensities import check_propensities, wrong_propensities
from bayesope.options.config import configurable
from bayesope.options.declaration import takes
from bayesope.options.model import ModelOptions
from bayesope.options.reading import ReadOptions
from bayesope.options.verbs import (
    BacktestOptions,
    EstimateShiftOptions,
    EvaluateOptions,
    ReduceOptions,
)
from bayesope.problems import Finding, InputError
from bayesope.records import joined


@configurable(EvaluateOptions)
@takes(
    EvaluateOptions, "Verdicts in `policies`, with `shift`, `warnings`, tables, plots and draws."
)
def evaluate(options: EvaluateOptions) -> Result:
    """Judge the log's candidate policies on the target's mix of intents.

    Bad input raises `InputError`, with the cause and the remedy.
    """
    reading = joined(ReadOptions, options, by_intent=options.target_shares is not None)
    return _review("evaluate", options, reduce_tables(options.log, options.target, options=reading))


@configurable(BacktestOptions)
@takes(BacktestOptions, "The whole log's review for the coming period; `backtest` has the trials.")
def backtest(options: BacktestOptions) -> Result:
    """Predict each period of the log from the earlier ones, and compare with what happened."""
    reduction = reduce_tables(options.log, options=joined(ReadOptions, options, by_intent=True))
    if reduction.options.time is None:
        raise InputError("A backtest needs the rows' times. Name their column with --time.")
    return _review("backtest", options, reduction)


@configurable(EstimateShiftOptions)
@takes(EstimateShiftOptions, "With `shift`, and no policies.")
def estimate_shift(options: EstimateShiftOptions) -> Result:
    """Estimate psi = target share / source share for each intent. No rewards are read."""
    if options.target is None:
        raise InputError("A shift needs two tables, but has no target. Give SOURCE and TARGET.")
    tables, reading = (options.source, options.target), joined(ReadOptions, options)
    return _review("shift", options, reduce_tables(*tables, options=reading, with_rewards=False))


@takes(
    ReduceOptions, "What was written (`path`, `kind`, `rows`, `groups`), `roles` and `warnings`."
)
def reduce(options: ReduceOptions) -> dict[str, Any]:
    """Write a log's or a target's cell statistics, merged if the table has partitions.

    The file stands in for the table in `evaluate`, which applies the options given here. Estimates
    that need rows are then None. Give `labelled`, `intents`, `label_map` and `not_run` there.
    """

    def test(actions: ActionSums) -> list[Finding]:
        return [*wrong_propensities(check_propensities(actions))]

    reading = joined(ReadOptions, options)
    return save_cell_statistics(options.table, options.out, options=reading, test=test)


def _review(verb: str, options: ModelOptions, reduction: Reduction) -> Result:
    from bayesope.api import analysis, backtesting, question

    review = backtesting.backtested if verb == "backtest" else analysis.analyse
    return review(reduction, question.ask(verb, options, reduction))
