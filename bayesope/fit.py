"""From cell statistics to the posterior of shares and values, with its checks."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bayesope.cells.reduction import Reduction
from bayesope.cells.statistics import NOT_AUDITED, CellStatistics
from bayesope.checks.audits import audit_needed, audit_next
from bayesope.checks.mappers import run_checks
from bayesope.checks.reward_drift import corrected_by, reward_drift
from bayesope.checks.sensitivity import sensitivity
from bayesope.checks.support import policy_caveats, unsupported_intents
from bayesope.checks.traffic import describe_drift, interval, outgrown_intents, unsupported_traffic
from bayesope.problems import Caveat
from bayesope.sampling.convergence import MAX_R_HAT, MIN_ESS, Convergence, diagnose
from bayesope.sampling.settings import SamplerSettings
from bayesope.shift.agreement import always_run, read_cells
from bayesope.shift.draws import ShiftDraws
from bayesope.shift.independent import sample_shift
from bayesope.shift.priors import Priors
from bayesope.shift.start import Start, refine
from bayesope.value.valuation import ValueDraws, policy_values

Model = str | Callable[..., Any]
# Intents times policies. Past it the two models are valued in turn, to save memory.
_MOST_VALUED_AT_ONCE = 3_000


@dataclass(frozen=True)
class PosteriorFit:
    draws: ValueDraws  # of the model asked for; no policies without rewards
    independent: ValueDraws | None  # when it is not the one above
    sampled: ShiftDraws  # the model whose likelihood ArviZ gets
    convergence: Convergence  # of the model asked for
    independent_convergence: Convergence | None = None
    drift: dict[str, Any] | None = None
    checks: dict[str, Any] = field(default_factory=dict)
    shared_error: dict[str, Any] | None = None
    sensitivity: dict[str, dict[str, Any]] = field(default_factory=dict)
    audit_next: list[dict[str, Any]] = field(default_factory=list)
    unexplored: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # (policy, intent)
    drifted: ValueDraws | None = None
    reward_drift: dict[str, Any] | None = None
    caveats: tuple[Caveat, ...] = ()


def fit_posterior(
    reduction: Reduction,
    spectral: Start | None,
    *,
    model: Model = "auto",
    shared_error: float | None = None,
    priors: Priors | None = None,
    settings: SamplerSettings | None = None,
    comparison: SamplerSettings | None = None,
    seed: int = 0,
    level: float = 0.9,
    baseline: int = 0,
    progress: Callable[[str], None] | None = None,
) -> PosteriorFit:
    """`baseline` is the policy that lifts are measured against; 0 is the logging policy.

    Beside the default, the independent model is only for comparison. It is sampled with the
    `comparison` settings, or else with `settings` and no retries.
    """
    cells, report = reduction.cells, progress or (lambda message: None)
    settings, priors = settings or SamplerSettings(), priors or Priors()
    rng = np.random.default_rng([seed, 1])
    reading = read_cells(cells, spectral, priors, rng) if _in_doubt(cells) else None
    caveats = audit_needed(cells, reading.agreement) if reading else []
    default = reading if model == "auto" and len(always_run(cells)) else None
    once = (comparison or replace(settings, retries=0)) if default else settings
    shown = independent = sampled = sample_shift(
        cells, spectral, priors=priors, settings=once, seed=seed, progress=report
    )
    hidden = None
    if callable(model):
        from bayesope.shift.custom import sample_custom

        mode = refine(cells, spectral, priors)
        shown = sampled = sample_custom(model, cells, mode, settings, seed, report)
    elif default:
        from bayesope.shift.dependent import sample_dependent

        shown = sample_dependent(cells, default, priors, shared_error, settings, rng, report)
        hidden = _shared_error(shown, default.shared_odds(priors, shared_error), level)
        if reduction.rewards:
            caveats += [*unsupported_traffic(cells, shown), *outgrown_intents(cells, shown)]
    elif reading and model == "auto":
        caveats.append(_NO_COMMON_MAPPER)

    report("Valuing the policies")
    fit = _valued(reduction, shown, independent, priors, model == "auto", baseline, seed)
    report("Checking the fit")
    fit = _checked(cells, fit, independent, seed)
    caveats += [*unsupported_intents(cells, shown), *fit.caveats]
    if not fit.convergence.ok:
        caveats.insert(0, _not_converged(fit.convergence))
    drift = describe_drift(cells, shown, fit.draws.reward_scale, level)
    return replace(fit, sampled=sampled, shared_error=hidden, drift=drift, caveats=tuple(caveats))


def _in_doubt(cells: CellStatistics) -> bool:
    """Whether any row's intent rests on the mappers."""
    unaudited = (cells.source_count + cells.target_count) @ (cells.audited == NOT_AUDITED)
    return bool(unaudited > 0 and len(cells.mappers) and len(cells.intents) > 1)


def _shared_error(shift: ShiftDraws, prior_odds: float, level: float) -> dict[str, Any]:
    """As shares of rows, not odds."""
    rate, dependence = (shift.parameters[name] for name in ("shared_error", "dependence"))
    return {
        "rate": interval(rate / (1 + rate), level),
        "dependence": interval(dependence / (1 + dependence), level),
        "prior_median": prior_odds / (1 + prior_odds),
    }


def _valued(
    reduction: Reduction,
    shown: ShiftDraws,
    independent: ShiftDraws,
    priors: Priors,
    correcting: bool,
    baseline: int,
    seed: int,
) -> PosteriorFit:
    cells, sums = reduction.cells, reduction.rewards
    shifts = [shown] if shown is independent else [shown, independent]
    if sums is None:
        empty = [
            ValueDraws(shift, np.zeros((*shift.target_share.shape[:2], 0, len(cells.intents))))
            for shift in shifts
        ]
        return _fit_of(empty)
    # One stream for each, so that the independent model's answer is the same whichever is shown.
    streams = [np.random.default_rng([seed, 2]) for _ in shifts]
    large = len(cells.intents) * len(sums.policies) > _MOST_VALUED_AT_ONCE
    with ThreadPoolExecutor(1 if large else len(shifts)) as pool:
        valued = list(pool.map(partial(policy_values, cells, sums, priors=priors), shifts, streams))
    drift = None
    if reduction.target_rewards is not None:
        rng = np.random.default_rng([seed, 3])
        drift = reward_drift(
            cells, reduction.target_rewards, valued[0].draws, sums.reward_range, rng
        )
        if correcting:
            valued[0] = corrected_by(drift, valued[0], priors, rng)
    return replace(
        _fit_of([valuation.draws for valuation in valued]),
        sensitivity=sensitivity(cells, sums.policies, valued[0], valued[-1], baseline),
        unexplored=valued[0].unexplored,
        drifted=drift.drifted if drift else None,
        reward_drift=drift.findings if drift else None,
        caveats=(*policy_caveats(cells, sums, valued[0]), *(drift.caveats if drift else ())),
    )


def _fit_of(models: list[ValueDraws]) -> PosteriorFit:
    """The shown model's draws come first, and then perhaps the independent one's."""
    shown, *other = models
    if not other:
        return PosteriorFit(shown, None, shown.shift, convergence_of(shown))
    compared = convergence_of(other[0])
    return PosteriorFit(shown, other[0], shown.shift, convergence_of(shown), compared)


def convergence_of(draws: ValueDraws) -> Convergence:
    shift = draws.shift
    watched = [shift.source_share, shift.target_share, draws.value, *shift.parameters.values()]
    return diagnose(watched, shift.sample_stats)


def _checked(
    cells: CellStatistics, fit: PosteriorFit, independent: ShiftDraws, seed: int
) -> PosteriorFit:
    if not len(cells.mappers):
        return fit
    shown, values = fit.draws.shift, fit.draws.intent_value.mean((0, 1))
    checks = run_checks(
        cells, independent, seed=seed, intent_value=values if values.size else None, shown=shown
    )
    return replace(
        fit,
        checks=checks.findings,
        audit_next=audit_next(cells, shown),
        caveats=(*checks.caveats, *fit.caveats),
    )


_NO_COMMON_MAPPER = Caveat(
    "audit_needed",
    "No mapper ran on every row of both tables, so shared error cannot be modelled and these are "
    "the independent model's intervals, which are too narrow for real mappers. Run one mapper on "
    "every row.",
)


def _not_converged(convergence: Convergence) -> Caveat:
    message = (
        f"The sampler did not converge: R-hat {convergence.r_hat:.3f} "
        f"(at most {MAX_R_HAT}), effective draws "
        f"{min(convergence.ess_bulk, convergence.ess_tail):.0f} (at least {MIN_ESS}), "
        f"{convergence.divergences} divergences (none allowed). Do not trust the intervals. "
        "Sample longer, merge intents that the mappers cannot tell apart, or add labels."
    )
    return Caveat("not_converged", message)
