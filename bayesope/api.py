"""The verbs. Each checks its options, reads the tables, and only then loads the heavy layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from functools import partial
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesope.columns.options import ReadOptions
from bayesope.limits import check_valuation_size
from bayesope.problems import Caveat, InputError
from bayesope.review.provenance import describe_run
from bayesope.review.result import Result
from bayesope.review.summary import Findings, summarise
from bayesope.review.verdict import Criteria
from bayesope.sampling.settings import SamplerSettings
from bayesope.shift.priors import Priors
from bayesope.tables.names import listing

if TYPE_CHECKING:
    import xarray as xr

    from bayesope.cells.reduction import Reduction
    from bayesope.review.draws import NamedDraws

Model = str | PathLike[str] | Callable[..., Any]
Progress = Callable[[str], None]
BUILT_IN_MODELS = ("auto", "independent")
_SHARED_ERROR_IGNORED = Caveat(
    "option_ignored",
    "--shared-error had no effect, so the intervals do not allow for it. It applies under --model "
    "auto, when intents rest on the mappers and one of those ran on every row.",
)


def evaluate(
    log: Any,
    target: Any = None,
    *,
    level: float = 0.9,
    seed: int = 0,
    model: Model = "auto",
    shared_error: float | None = None,
    baseline: str | None = None,
    min_lift: float = 0.0,
    lower_is_better: bool = False,
    target_shares: Any = None,
    lambda_: float | str | None = None,
    priors: Priors | None = None,
    settings: SamplerSettings | None = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Result:
    """Judge the log's candidate policies on the target's mix of intents.

    Parameters
    ----------
    log, target
        Paths or data frames. Without a target, this is ordinary off-policy evaluation.
    level
        The probability inside each interval.
    seed
        One seed gives one answer, whatever the order of rows and columns.
    model
        "auto" allows for drift and for mappers that fail together; "independent" is the paper's
        model. Or a NumPyro function of the cell statistics, or a .py file that defines one.
    shared_error
        The prior's median for the share of rows that the mappers get wrong together.
    baseline
        The candidate that lifts are measured against, in place of the logging policy.
    min_lift
        The improvement, in the reward's units, that a candidate must show in order to ship.
    lower_is_better
        The reward is a cost. Lifts keep their sign; verdicts and probabilities turn round.
    target_shares
        Stated mixes to review: {intent: share}, {name: {intent: share}}, a file or a frame.
    lambda_
        Fixes lambda in IS-lambda and DR-lambda, or names the rule that chooses it from the data:
        "optimal" (the default), "tight" or "empirical".
    priors, settings
        Of the built-in models and of NUTS.
    progress
        Called with a line of text at each stage. By default nothing is shown.
    **reading
        How to read the tables, under the command's names: `reward`, `mappers`, `policies`,
        `unit` and the other fields of `bayesope.columns.options.ReadOptions`.

    Raises
    ------
    InputError
        For bad input, with the cause and the remedy.
    """
    job = _Job(
        level=level,
        seed=seed,
        model=model,
        shared_error=shared_error,
        min_lift=min_lift,
        lower_is_better=lower_is_better,
        target_shares=target_shares,
        lambda_=lambda_,
        priors=priors or Priors(),
        settings=settings or SamplerSettings(),
        reading=_read_options({**reading, "baseline": baseline}, target_shares is not None),
    )
    return _run("evaluate", log, target, job, progress)


def estimate_shift(
    source: Any,
    target: Any,
    *,
    level: float = 0.9,
    seed: int = 0,
    model: Model = "auto",
    shared_error: float | None = None,
    priors: Priors | None = None,
    settings: SamplerSettings | None = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Result:
    """Estimate psi = target share / source share for each intent. No rewards are needed.

    The keywords are those of `evaluate`.
    """
    if target is None:
        raise InputError("A shift needs two tables, but the target is None. Give a target.")
    job = _Job(
        level=level,
        seed=seed,
        model=model,
        shared_error=shared_error,
        priors=priors or Priors(),
        settings=settings or SamplerSettings(),
        reading=_read_options(reading),
    )
    return _run("shift", source, target, job, progress)


def reduce(table: Any, out: str | PathLike[str], **reading: Any) -> dict[str, Any]:
    """Write a log's or a target's cell statistics to `out`, a .parquet or .csv file.

    `table` is a path or a data frame, or a list or folder of partitions, which are merged. The
    file stands in for the table in `evaluate`, where estimates that need rows are then None.
    `reading` is as for `evaluate`. Returns what was written, and the role of each column.
    """
    from bayesope.cells.reduction import save_cell_statistics

    for name in ("labelled", "intents", "label_map", "not_run"):
        if reading.get(name) is not None:
            raise InputError(f"{name} applies when statistics are reviewed. Give it to evaluate.")
    return save_cell_statistics(table, out, options=_read_options(reading))


@dataclass(frozen=True, eq=False)
class _Job:
    """The options of one run, checked before any table is read."""

    level: float = 0.9
    seed: int = 0
    model: Model = "auto"
    shared_error: float | None = None
    min_lift: float = 0.0
    lower_is_better: bool = False
    target_shares: Any = None
    lambda_: float | str | None = None
    priors: Priors = field(default_factory=Priors)
    settings: SamplerSettings = field(default_factory=SamplerSettings)
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        check_number(
            "--level", self.level, lambda x: 0 < x < 1, "a number between 0 and 1, such as 0.9"
        )
        check_seed(self.seed)
        check_number("--min-lift", self.min_lift, math.isfinite, "a number in the reward's units")
        if isinstance(self.lambda_, str):
            from bayesope.frequentist.arguments import check_rule

            check_rule(self.lambda_)
        elif self.lambda_ is not None:
            check_number("--lambda", self.lambda_, lambda x: 0 <= x <= 1, "a number from 0 to 1")
        if self.shared_error is not None:
            rate = "a share of rows from 0 to 0.5, such as 0.05"
            check_number("--shared-error", self.shared_error, lambda x: 0 <= x <= 0.5, rate)
        for name, kind in (("priors", Priors), ("settings", SamplerSettings)):
            if not isinstance(getattr(self, name), kind):
                raise InputError(
                    f"{name} is {getattr(self, name)!r}. Give bayesope.{kind.__name__}()."
                )
        is_file = isinstance(self.model, str | PathLike) and Path(self.model).is_file()
        if not (is_file or callable(self.model) or self.model in BUILT_IN_MODELS):
            raise InputError(
                f"--model is {str(self.model)!r}, and there is no such file. "
                "Give auto, independent, or the path of a .py file that defines a model."
            )


def check_number(flag: str, value: Any, allowed: Callable[[Any], bool], wanted: str) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not allowed(value):
        raise InputError(f"{flag} is {value!r}. Give {wanted}.")


def check_seed(seed: Any) -> None:
    whole = "a whole number from 0 to 2147483647"
    check_number("--seed", seed, lambda x: isinstance(x, Integral) and 0 <= int(x) < 2**31, whole)


def _read_options(given: Mapping[str, Any], by_intent: bool = False) -> ReadOptions:
    known = [option.name for option in fields(ReadOptions) if option.name != "by_intent"]
    for name in sorted(given.keys() - known):
        close = get_close_matches(name, [*known, *(option.name for option in fields(_Job))], 1)
        hint = f"Did you mean {close[0]}?" if close and close[0] != name else ""
        raise InputError(f"There is no option {name} here. {hint or 'See docs/reference.md.'}")
    return ReadOptions(**given, by_intent=by_intent)


def _run(verb: str, log: Any, target: Any, job: _Job, progress: Progress | None) -> Result:
    from bayesope.cells.reduction import reduce_tables

    reduction = reduce_tables(log, target, options=job.reading, with_rewards=verb == "evaluate")
    baseline = _baseline(job.reading.baseline, reduction)
    criteria = Criteria(float(job.level), baseline, float(job.min_lift), bool(job.lower_is_better))
    findings = _analyse(reduction, job, baseline, progress or (lambda stage: None))
    draws = findings.named(findings.fit.draws, findings.fit.drifted)
    provenance = describe_run(verb, [log] if target is None else [log, target], job)
    summary = summarise(findings, draws, criteria, provenance)
    # The result must not keep the user's tables alive, nor an engine's connection.
    findings = replace(findings, reduction=replace(reduction, rows=None))
    return Result(summary, draws, partial(_tree, findings, draws, baseline, job.priors, job.seed))


def _baseline(given: str | None, reduction: Reduction) -> str | None:
    if given is None or reduction.rewards is None:
        return None
    candidates = reduction.rewards.policies
    for name in (str(given), str(given).removeprefix("policy_")):
        if name in candidates:
            return name
    raise InputError(
        f"--baseline is {given!r}, which is not a candidate. Choose from {listing(candidates)}, "
        "or leave it out to compare with the logging policy."
    )


def _analyse(reduction: Reduction, job: _Job, baseline: str | None, progress: Progress) -> Findings:
    cells, rewards = reduction.cells, reduction.rewards
    check_valuation_size(len(cells.intents), len(rewards.policies) if rewards else 0)
    mixes = _stated_mixes(job, reduction)
    model = job.model
    if not callable(model) and model not in BUILT_IN_MODELS:
        from bayesope.shift.custom import load_model

        model = load_model(Path(model))

    from bayesope.fit import fit_posterior
    from bayesope.frequentist.panel import frequentist_panel
    from bayesope.frequentist.spectral import estimate_spectral, forecast

    progress("Computing the spectral and frequentist estimates")
    spectral = estimate_spectral(cells) if reduction.has_target or mixes else None
    shifted = spectral
    if spectral and not reduction.has_target:
        shifted = forecast(cells, spectral, next(iter(mixes.values())))
    panel = frequentist_panel(
        reduction, shifted, level=job.level, seed=job.seed, lambda_=job.lambda_
    )
    fit = fit_posterior(
        reduction,
        spectral,
        model=model,
        shared_error=job.shared_error,
        priors=job.priors,
        settings=job.settings,
        seed=job.seed,
        level=job.level,
        baseline=1 + rewards.policies.index(baseline) if rewards and baseline else 0,
        progress=progress,
    )
    if job.shared_error and fit.shared_error is None:
        fit = replace(fit, caveats=(*fit.caveats, _SHARED_ERROR_IGNORED))
    return Findings(reduction, shifted, panel, fit, mixes)


def _stated_mixes(job: _Job, reduction: Reduction) -> dict[str, Any]:
    if job.target_shares is None:
        return {}
    from bayesope.columns.mixes import read_target_shares

    intents = reduction.cells.intents
    return read_target_shares(job.target_shares, intents, encoding=job.reading.encoding)


def _tree(
    findings: Findings, draws: NamedDraws, baseline: str | None, priors: Priors, seed: int
) -> xr.DataTree:
    from bayesope.review.groups import arviz_groups
    from bayesope.review.inference_data import build_tree

    others = arviz_groups(findings.reduction.cells, findings.fit.sampled, priors=priors, seed=seed)
    return build_tree(findings, draws, baseline, others)
