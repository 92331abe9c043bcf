"""What the user asks of the tables: the options, checked against what the tables hold."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayesope.cells.reduction import Reduction
from bayesope.columns.mixes import read_target_shares
from bayesope.inference import loaded
from bayesope.limits import check_valuation_size
from bayesope.names import column_key, label_key, listing
from bayesope.options.model import ModelOptions
from bayesope.options.verbs import EvaluateOptions
from bayesope.options.verdict import Limit, margin_of, parse_guardrail
from bayesope.problems import InputError
from bayesope.records import joined
from bayesope.results import summary
from bayesope.results.provenance import describe_run
from bayesope.value.draws import Aim


@dataclass(frozen=True)
class Question:
    """What the user asks of the tables."""

    model: ModelOptions
    criteria: summary.Criteria
    mixes: Mapping[str, np.ndarray]  # stated mixes, by name
    lambda_: float | str | None
    provenance: summary.Provenance
    logger: str | None = None  # the one that --baseline names


def ask(verb: str, options: ModelOptions, reduction: Reduction) -> Question:
    """The options, checked against what the tables hold."""
    asked = joined(EvaluateOptions, options, log=None, target=None)  # a shift takes the defaults
    intents, rewards = reduction.cells.intents, reduction.rewards
    baseline, logger, strata = None, None, reduction.strata
    if strata and (named := reduction.options.baseline) is not None:
        maturity = reduction.facts.maturity
        loggers = dict.fromkeys(
            filter(None, [*strata.loggers, maturity.logger if maturity else None])
        )
        is_optional = reduction.facts.design is None or reduction.facts.design.has_logging_policy
        baseline, logger = _baseline(
            str(named), strata.rewards.policies, tuple(loggers), is_optional
        )
    check_valuation_size(len(intents), len(rewards.policies) if rewards else 0)
    mixes = {}
    if asked.target_shares is not None:
        mixes = read_target_shares(asked.target_shares, intents, encoding=asked.encoding)

    margin, guardrails = margin_of(asked.min_lift), _guardrails(reduction)
    together = {
        "simultaneous": asked.simultaneous is not False,
        "own_intervals": asked.simultaneous is None,
    }
    criteria = joined(
        summary.Criteria, asked, baseline=baseline, guardrails=guardrails, **margin, **together
    )
    model = joined(ModelOptions, options, model=loaded(options.model))
    return Question(model, criteria, mixes, asked.lambda_, describe_run(verb, options), logger)


def _guardrails(reduction: Reduction) -> list[Limit]:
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
    given: str, candidates: tuple[str, ...], loggers: tuple[str, ...], is_optional: bool
) -> tuple[str | None, str | None]:
    """The candidate and the logger of that name. A candidate serves better: all rows bear on it."""
    names = given, given.removeprefix("policy_")
    spelt = {label_key(name): name for name in candidates} | {name: name for name in candidates}
    candidate = next((spelt[x] for x in (*names, *map(label_key, names)) if x in spelt), None)
    logger = next((name for name in loggers if label_key(name) in map(label_key, names)), None)
    if candidate is None and logger is None:
        raise InputError(
            f"--baseline is {given!r}, which is not a candidate{' or a logger' * bool(loggers)}. "
            f"Choose from {listing(candidates + loggers)}"
            + ", or leave it out to compare with the logging policy" * is_optional
            + "."
        )
    return candidate, logger


def aim_of(reduction: Reduction, ask: Question, mix: np.ndarray | None = None) -> Aim:
    criteria, strata, maturity = ask.criteria, reduction.strata, reduction.facts.maturity
    if strata is None:
        return Aim(mix=mix)
    baseline = (None, *strata.rewards.policies).index(criteria.baseline)
    today = reduction.target_strata
    latest = (
        (today and today.latest_logger) or (maturity and maturity.logger) or strata.latest_logger
    )
    spelt = {label_key(name): name for name in strata.loggers}
    running = ask.logger or (latest and spelt.get(label_key(latest), latest))
    return Aim(
        baseline,
        criteria.direction,
        running,
        strata.steps_ahead(maturity),
        mix,
        not ask.logger,
    )
