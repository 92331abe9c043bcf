"""From cell statistics to the posterior of shares and values, with its checks."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bayesope.data.cells import NOT_AUDITED, CellStatistics
from bayesope.data.reduction import Reduction
from bayesope.posterior.checks.audits import audit_needed, audit_next
from bayesope.posterior.checks.mappers import run_checks
from bayesope.posterior.checks.reward_drift import reward_drift
from bayesope.posterior.checks.sensitivity import sensitivity
from bayesope.posterior.checks.support import policy_caveats, unsupported_intents
from bayesope.posterior.dependent.agreement import always_run, measure_agreement
from bayesope.posterior.independent.priors import Priors
from bayesope.posterior.independent.sampler import sample_shift
from bayesope.posterior.independent.start import Start, refine
from bayesope.posterior.sampling.convergence import MAX_R_HAT, MIN_ESS, Convergence, diagnose
from bayesope.posterior.sampling.draws import ShiftDraws, ValueDraws
from bayesope.posterior.sampling.settings import SamplerSettings
from bayesope.posterior.value.valuation import policy_values
from bayesope.problems import Caveat

Model = str | Callable[..., Any]
# Intents times policies. Past it the two models are valued in turn, to save memory.
_MOST_VALUED_AT_ONCE = 3_000


@dataclass(frozen=True)
class PosteriorFit:
    draws: ValueDraws  # of the model asked for; no policies without rewards
    independent: ValueDraws | None  # when it is not the one above
    sampled: ShiftDraws  # the model whose likelihood ArviZ gets
    convergence: Convergence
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
    seed: int = 0,
    level: float = 0.9,
    baseline: int = 0,
    progress: Callable[[str], None] | None = None,
) -> PosteriorFit:
    """`baseline` is the policy that lifts are measured against; 0 is the logging policy."""
    cells, report = reduction.cells, progress or (lambda message: None)
    settings, priors = settings or SamplerSettings(), priors or Priors()
    shown = independent = sampled = sample_shift(
        cells, spectral, priors=priors, settings=settings, seed=seed, progress=report
    )
    rng = np.random.default_rng([seed, 1])
    caveats, hidden = [], None
    if callable(model):
        from bayesope.posterior.custom.sampler import sample_custom

        mode = refine(cells, spectral, priors)
        shown = sampled = sample_custom(model, cells, mode, settings, seed, report)
    if _in_doubt(cells):
        agreement = measure_agreement(cells, independent, rng)
        caveats += audit_needed(cells, agreement)
        if model == "auto" and len(always_run(cells)):
            from bayesope.posterior.dependent.sampler import sample_dependent

            dependent = sample_dependent(
                cells, independent, agreement, shared_error, settings, rng, report
            )
            shown, hidden = dependent.shift, dependent.summary(level)
        elif model == "auto":
            caveats.append(_NO_COMMON_MAPPER)

    report("Valuing the policies")
    fit = _valued(reduction, shown, independent, baseline, seed)
    report("Checking the fit")
    fit = _checked(cells, fit, independent, seed)
    caveats += [*unsupported_intents(cells, shown), *fit.caveats]
    if not fit.convergence.ok:
        caveats.insert(0, _not_converged(fit.convergence))
    return replace(fit, sampled=sampled, shared_error=hidden, caveats=tuple(caveats))


def _in_doubt(cells: CellStatistics) -> bool:
    """Whether any row's intent rests on the mappers."""
    unaudited = (cells.source_count + cells.target_count) @ (cells.audited == NOT_AUDITED)
    return bool(unaudited > 0 and len(cells.mappers) and len(cells.intents) > 1)


def _valued(
    reduction: Reduction, shown: ShiftDraws, independent: ShiftDraws, baseline: int, seed: int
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
        valued = list(pool.map(partial(policy_values, cells, sums), shifts, streams))
    fit = replace(
        _fit_of([valuation.draws for valuation in valued]),
        sensitivity=sensitivity(cells, sums.policies, valued[0], valued[-1], baseline),
        unexplored=valued[0].unexplored,
        caveats=tuple(policy_caveats(cells, sums, valued[0])),
    )
    if reduction.target_rewards is None:
        return fit
    rng = np.random.default_rng([seed, 3])
    drift = reward_drift(cells, reduction.target_rewards, fit.draws, sums.reward_range, rng)
    caveats = (*fit.caveats, *drift.caveats)
    return replace(fit, drifted=drift.drifted, reward_drift=drift.findings, caveats=caveats)


def _fit_of(models: list[ValueDraws]) -> PosteriorFit:
    """The shown model's draws come first. Diagnostics are the worst over all."""
    each = [
        diagnose(
            [draws.shift.source_share, draws.shift.target_share, draws.value],
            draws.shift.sample_stats,
        )
        for draws in models
    ]
    worst = Convergence(
        r_hat=max(one.r_hat for one in each),
        ess_bulk=min(one.ess_bulk for one in each),
        ess_tail=min(one.ess_tail for one in each),
        divergences=sum(one.divergences for one in each),
    )
    return PosteriorFit(models[0], models[1] if len(models) > 1 else None, models[0].shift, worst)


def _checked(
    cells: CellStatistics, fit: PosteriorFit, independent: ShiftDraws, seed: int
) -> PosteriorFit:
    if not len(cells.mappers):
        return fit
    values = fit.draws.intent_value.mean((0, 1))
    checks = run_checks(cells, independent, seed=seed, intent_value=values if values.size else None)
    return replace(
        fit,
        checks=checks.findings,
        audit_next=audit_next(cells, fit.draws.shift),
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
