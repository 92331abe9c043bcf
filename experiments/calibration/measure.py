"""Fit one log of the study, and keep its intervals beside the truth."""

from dataclasses import asdict
from typing import Any

import numpy as np

from bayesope.data.cells import WEIGHT, WEIGHTED_REWARD, CellStatistics, RewardSums
from bayesope.data.options import ReadOptions
from bayesope.data.reduction import Reduction, reduce_tables
from bayesope.frequentist.shift.factors import plug_in_factor, vote
from bayesope.frequentist.shift.spectral import estimate_spectral
from bayesope.posterior.arrays import distinct_rows
from bayesope.posterior.checks.audits import audit_needed
from bayesope.posterior.checks.mappers import run_checks
from bayesope.posterior.dependent.agreement import measure_agreement
from bayesope.posterior.dependent.sampler import sample_dependent
from bayesope.posterior.fit import fit_posterior
from bayesope.posterior.sampling.draws import ValueDraws
from bayesope.posterior.sampling.settings import SamplerSettings
from bayesope.posterior.value.valuation import policy_values
from experiments.calibration import stand_in
from experiments.calibration.design import MANY_INTENTS, POLICIES, Case
from experiments.mappers.pool import Pool

CHECKED = ("independent", "mnist_whole")  # data sets whose dependence warnings are counted


def measure(case: Case, pool: Pool, shipped: bool) -> dict[str, Any]:
    """With the package's own fit if `shipped`, else with the stand-in."""
    simulation, table = case.draw(pool)
    intents = [str(intent) for intent in pool.intents]
    truth = {
        "value": [simulation.value(policy) for policy in POLICIES],
        "lift": [simulation.lift(policy) for policy in POLICIES],
        "share": simulation.target_share[np.argsort(pool.intents.astype(str))].tolist(),
    }
    if shipped or case.data_set == MANY_INTENTS:  # where Gibbs mixes badly, NUTS runs short
        options = ReadOptions(intents=intents, reward_range=(0, len(intents)), labelled=table)
        reduction = reduce_tables(simulation.log, simulation.target, options=options)
        fitted = _package(reduction, None if shipped else stand_in.SETTINGS)
    else:
        tables = [simulation.log, simulation.target, *([] if table is None else [table])]
        fitted = _stand_in(case, *stand_in.reduce(tables, intents))
    return {"truth": truth, "baselines": {}, **fitted}


def _package(reduction: Reduction, settings: SamplerSettings | None) -> dict[str, Any]:
    fit = fit_posterior(reduction, estimate_spectral(reduction.cells), settings=settings)
    return {
        "independent": _intervals(fit.independent or fit.draws),
        "default": _intervals(fit.draws),
        "warnings": [caveat.code for caveat in fit.caveats],
        "sampler": asdict(fit.convergence),
    }


def _stand_in(case: Case, cells: CellStatistics, sums: RewardSums) -> dict[str, Any]:
    rng = np.random.default_rng(case.number)
    independent = stand_in.gibbs(cells, rng)
    agreement = measure_agreement(cells, independent, rng)
    default = sample_dependent(
        cells, independent, agreement, None, stand_in.SETTINGS, rng, lambda message: None
    )
    caveats = audit_needed(cells, agreement)
    found: dict[str, Any] = {
        "default": _intervals(policy_values(cells, sums, default.shift, rng).draws)
    }
    if not case.audited + case.labelled:
        found["independent"] = _intervals(policy_values(cells, sums, independent, rng).draws)
        found["baselines"] = _baselines(cells, sums)
        if case.data_set in CHECKED:
            caveats += run_checks(cells, independent, seed=0).caveats
    return found | {"warnings": [caveat.code for caveat in caveats]}


def _intervals(draws: ValueDraws) -> dict[str, list[list[float]]]:
    """Lower limit, median and upper limit of each quantity."""
    value = draws.value
    quantities = {
        "value": value[..., 1:],
        "lift": value[..., 1:] - value[..., :1],
        "share": draws.shift.target_share,
    }
    # Weibull's positions give few draws the same expected coverage as many.
    return {
        name: np.quantile(drawn, [0.05, 0.5, 0.95], axis=(0, 1), method="weibull").T.tolist()
        for name, drawn in quantities.items()
    }


def _baselines(cells: CellStatistics, sums: RewardSums) -> dict[str, list[float]]:
    """Point estimates of the values. Strata are self-normalised one by one, and all together."""
    factor = plug_in_factor(cells, estimate_spectral(cells, "paper"))
    estimates = {"paper": factor @ sums.totals[:, 1:, WEIGHTED_REWARD] / sums.rows.sum()}
    for name, stratum in (("vote", vote(cells)), ("cell", distinct_rows(cells.outputs)[1])):
        members = np.equal.outer(np.unique(stratum[cells.source_count > 0]), stratum)
        target, source = members @ cells.target_count, members @ cells.source_count
        weight, reward = (members @ sums.totals[:, 1:, term] for term in (WEIGHT, WEIGHTED_REWARD))
        estimates[name] = target @ (reward / (weight + 1e-12)) / target.sum()
        estimates[f"{name}_together"] = (target / source) @ reward / ((target / source) @ weight)
    return {name: values.tolist() for name, values in estimates.items()}
