"""Replay the log: predict each period from the earlier ones and its own traffic alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from bayesope.api.analysis import analyse
from bayesope.api.question import Question, aim_of
from bayesope.api.result import Result
from bayesope.cells.reduction import Reduction
from bayesope.cells.strata import Strata
from bayesope.columns.times import PERIOD
from bayesope.frequentist.spectral import estimate_spectral
from bayesope.inference import sample_shifts, value_policies
from bayesope.options.model import SamplerSettings
from bayesope.options.reading import REWARD
from bayesope.problems import Finding, InputError
from bayesope.records import Interval, interval, normal_interval
from bayesope.results import backtest as records
from bayesope.value.ratios import own_values
from bayesope.value.residuals import LevelValues
from bayesope.wording import listing

FEWEST_ROWS = 30  # in a period, and before it
# A tally of hits needs fewer draws than a verdict does.
_SETTINGS = SamplerSettings(num_chains=2, num_samples=250, retries=0)
_WORST_R_HAT = 1.1
_UNLUCKY = 0.025  # the chance of so few hits, below which the review is doubted


def backtested(reduction: Reduction, question: Question) -> Result:
    whole = reduction if question.mixes else reduction.without_labels()
    strata, level = whole.strata, question.model.level
    assert strata is not None
    periods, baseline = strata.levels[PERIOD], aim_of(whole, question).baseline
    rows = np.bincount(periods.code, strata.rewards.rows)
    tried = np.flatnonzero(np.minimum(rows, rows.cumsum() - rows) >= FEWEST_ROWS).tolist()
    if not tried:
        raise InputError(
            f"No {strata.period} has {FEWEST_ROWS} rows of its own and as many before it: "
            f"the log has {rows.sum():,.0f} rows in {len(rows)}. Give a longer log or another "
            "--period."
        )
    quiet = replace(question, model=replace(question.model, progress=None))
    columns = list(dict.fromkeys(limit.column for limit in question.criteria.guardrails))
    seen = {
        x: own_values(strata.with_reward(x), 1.0, periods.code, baseline)
        for x in (REWARD, *columns)
    }
    trials, stuck = [], []
    of_guardrails: dict[str, list[records.Rivalled]] = {column: [] for column in columns}
    for number, at in enumerate(tried, 1):
        name = periods.names[at]
        question.model.report(f"Predicting {name} ({number} of {len(tried)})")
        if not np.isfinite(seen[REWARD].value[at]).all():
            continue
        earlier = reduction.before(name)
        draws, converged = _predicted(earlier, quiet, columns)
        stuck += [name] * (not converged)
        past = earlier.strata
        assert past is not None
        same = _same_logger(strata, past, at)
        found, *others = (
            _trials(past.with_reward(x), quiet, draws[x], seen[x], at, same) for x in seen
        )
        for lifts, of_column in zip(of_guardrails.values(), others, strict=True):
            lifts += [each.lift for each in of_column.values() if each.lift]
        candidates = {policy: each for policy, each in found.items() if policy is not None}
        trials.append(records.PeriodTrial(name, rows[at], found.get(None), candidates))
    of_values = [x for each in trials for x in (each.logging_policy, *each.policies.values()) if x]
    of_lifts, values = [each.lift for each in of_values if each.lift], _compared(of_values, level)
    backtest = records.Backtest(
        periods=trials,
        coverage=values.review.hits / values.review.trials,
        values=values,
        lifts=_compared(of_lifts, level) if of_lifts else None,
        skipped=sorted(set(periods.names[1:]) - {each.period for each in trials}),
        uses_mappers=len(reduction.cells.intents) > 1,
        guardrails={name: _compared(each, level) for name, each in of_guardrails.items() if each},
    )
    findings = (*whole.findings, *_findings(backtest, stuck, level))
    return analyse(replace(whole, findings=findings), question, backtest)


def _predicted(
    earlier: Reduction, question: Question, guarded: Sequence[str]
) -> tuple[dict[str, np.ndarray], bool]:
    """Each metric's draws (draw, policy), and whether the chains agree."""
    options = replace(question.model, settings=question.model.settings or _SETTINGS)
    if not earlier.has_target:  # no NUTS, so the usual draws cost nothing
        options = question.model
    start = estimate_spectral(earlier.cells) if earlier.has_target else None
    shifts = sample_shifts(earlier.cells, start, options, alone=True)
    aim = aim_of(earlier, replace(question, logger=None))
    posterior = value_policies(earlier, shifts, options, aim, guarded)
    converged = not (earlier.has_target and posterior.convergence.r_hat > _WORST_R_HAT)
    return {name: np.concatenate(x.draws.value) for name, x in posterior.metrics.items()}, converged


def _same_logger(whole: Strata, earlier: Strata, period: int) -> bool:
    """Whether the logger that was running made nearly all of the period's rows."""
    rows = whole.rewards.rows * (whole.levels[PERIOD].code == period)
    return bool(rows @ whole.made_by(earlier.latest_logger) > 0.99 * rows.sum())


def _trials(
    earlier: Strata,
    question: Question,
    draws: np.ndarray,
    observed: LevelValues,
    period: int,
    same_logger: bool,
) -> dict[str | None, records.PolicyTrial]:
    """By policy, with None for the running one."""
    level, baseline = question.model.level, observed.baseline
    counted = np.ones(earlier.rewards.totals.shape[:2])
    counted[:, : 1 if baseline else None] = earlier.made_by(earlier.latest_logger)[:, None]
    plain = own_values(earlier, counted, 0 * earlier.cell, baseline)
    names, rng = (None, *earlier.rewards.policies), np.random.default_rng([question.model.seed, 6])

    def figures(of: LevelValues, at: int, policy: int, of_lift: bool) -> tuple[float, float]:
        mean, variance = (of.lift, of.lift_noise) if of_lift else (of.value, of.noise)
        return mean[at, policy], variance[at, policy]

    def rivalled(policy: int, of_lift: bool = False) -> records.Rivalled:
        seen, noise = figures(observed, period, policy, of_lift)
        mean, variance = figures(plain, 0, policy, of_lift)
        drawn = draws[:, policy] - of_lift * draws[:, baseline]
        found = normal_interval(seen, noise, level)
        noisy = drawn + np.sqrt(noise) * rng.standard_normal((10, len(drawn)))
        rival = [normal_interval(mean, variance + more, level) for more in (0, noise)]
        ours = _trial(interval(drawn, level), found, interval(noisy, level))
        return records.Rivalled(**vars(ours), ignoring_shift=_trial(rival[0], found, rival[1]))

    has_lift = same_logger or baseline > 0
    return {
        name: records.PolicyTrial(
            **vars(rivalled(at)),
            lift=rivalled(at, of_lift=True) if has_lift and at not in (0, baseline) else None,
        )
        for at, name in enumerate(names)
        if at or same_logger
    }


def _trial(predicted: Interval, observed: Interval, expected: Interval) -> records.Trial:
    slack = 1e-9 * abs(observed.estimate) + 1e-12  # for a lift that is 0 but for rounding
    hit = expected.lower - slack <= observed.estimate <= expected.upper + slack
    return records.Trial(predicted, observed, expected, hit)


def _compared(trials: Sequence[records.Rivalled], level: float) -> records.Comparison:
    def tally(each: Sequence[records.Trial]) -> records.Tally:
        errors = [x.predicted.estimate - x.observed.estimate for x in each]
        reach = [x.observed.upper - x.observed.estimate for x in each]
        return records.Tally(
            trials=len(each),
            hits=sum(x.hit for x in each),
            error=float(np.sqrt(np.mean(np.square(errors)))),
            noise=float(np.sqrt(np.mean(np.square(reach))) / normal_interval(0, 1, level).upper),
            width=float(np.mean([x.predicted.upper - x.predicted.lower for x in each])),
        )

    return records.Comparison(tally(trials), tally([each.ignoring_shift for each in trials]))


def _findings(backtest: records.Backtest, stuck: list[str], level: float) -> Iterator[Finding]:
    if stuck:
        message = (
            f"The sampler's chains disagreed for {listing(stuck, 4)}, so those predictions are "
            "rough. Sample longer with --num-samples, or use a longer --period."
        )
        yield Finding("backtest_rough", message, details={"periods": stuck})
    of_guardrails = {f"lifts in {name}": each for name, each in backtest.guardrails.items()}
    for what, found in {
        "values": backtest.values,
        "lifts": backtest.lifts,
        **of_guardrails,
    }.items():
        # One period's trials share its luck, so only the periods count as independent.
        share, periods = (
            found.review.hits / found.review.trials if found else 1,
            len(backtest.periods),
        )
        if (
            share < level
            and special.betainc(periods * (1 - share), periods * share + 1, 1 - level) < _UNLUCKY
        ):
            message = (
                f"The intervals of the {what} held {share:.0%} of the time in this log's past, and "
                f"should hold {level:.0%}. Take this review's as too narrow, or test live."
            )
            yield Finding("backtest_short", message, details={"of": what, "coverage": share})
