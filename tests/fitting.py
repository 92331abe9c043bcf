"""The posterior of `bayesope.evaluate` and its warnings, without the frequentist panel."""

from typing import Any

from bayesope.cells.reduction import Reduction
from bayesope.checks.evidence import Evidence
from bayesope.checks.registry import find_all
from bayesope.inference import sample_shifts, value_policies
from bayesope.options.model import ModelOptions, SamplerSettings
from bayesope.problems import Finding
from bayesope.shift.draws import ShiftDraws
from bayesope.shift.em import Start
from bayesope.value.draws import Valuation
from bayesope.value.posterior import Posterior, Shifts


def fit_posterior(
    reduction: Reduction,
    spectral: Start | None,
    comparison: SamplerSettings | None = None,
    **given: Any,
) -> Posterior:
    options = ModelOptions(**given)
    shifts = sample_shifts(reduction.cells, spectral, options, comparison)
    return value_policies(reduction, shifts, options)


def valuation_on(reduction: Reduction, shift: ShiftDraws, **given: Any) -> Valuation:
    """The reward's, on draws of the shift that are at hand."""
    shifts = Shifts(shift, shift, None)
    return value_policies(reduction, shifts, ModelOptions(**given)).valuations[0]


def warnings_of(posterior: Posterior) -> dict[str, Finding]:
    return {finding.code: finding for finding in find_all(Evidence.of(posterior))}
