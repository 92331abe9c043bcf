"""The verbs. Each checks its options, reads the tables, and only then loads the heavy layers."""

from typing import TYPE_CHECKING, Any

from bayesope import verbs
from bayesope.columns.read_options import LabelOptions, ReadOptions
from bayesope.limits import check_valuation_size
from bayesope.options import takes
from bayesope.problems import InputError
from bayesope.records import joined
from bayesope.review.result import Result
from bayesope.shift.model_options import ModelOptions
from bayesope.shift.priors import Priors  # noqa: F401 (for the verbs' annotations)
from bayesope.tables.names import listing

if TYPE_CHECKING:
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

    The file stands in for the table in `evaluate`, where estimates that need rows are then None.
    `labelled`, `intents`, `label_map` and `not_run` are refused here: give them to `evaluate`.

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
    return save_cell_statistics(options.table, options.out, options=joined(ReadOptions, options))


def _review(verb: str, options: ModelOptions, reduction: "Reduction") -> Result:
    asked = question(verb, options, reduction)

    from bayesope.review.analysis import analyse

    return analyse(reduction, asked)[0]


def question(verb: str, options: ModelOptions, reduction: "Reduction") -> "Question":
    """The options, checked against what the tables hold."""
    from bayesope.columns.mixes import read_target_shares

    asked = joined(verbs.Evaluate, options, log=None, target=None)  # a shift takes the defaults
    intents, rewards = reduction.cells.intents, reduction.rewards
    baseline = _baseline(asked.baseline, rewards.policies) if rewards else None
    check_valuation_size(len(intents), len(rewards.policies) if rewards else 0)
    mixes = {}
    if asked.target_shares is not None:
        mixes = read_target_shares(asked.target_shares, intents, encoding=asked.encoding)

    from bayesope.review.analysis import Question
    from bayesope.review.provenance import describe_run
    from bayesope.review.summary import Criteria

    criteria = Criteria(baseline, float(asked.min_lift), asked.lower_is_better)
    model = joined(ModelOptions, options, model=options.loaded_model)
    return Question(model, criteria, mixes, asked.lambda_, describe_run(verb, options))


def _baseline(given: str | None, candidates: tuple[str, ...]) -> str | None:
    if given is None:
        return None
    for name in (str(given), str(given).removeprefix("policy_")):
        if name in candidates:
            return name
    raise InputError(
        f"--baseline is {given!r}, which is not a candidate. Choose from {listing(candidates)}, "
        "or leave it out to compare with the logging policy."
    )
