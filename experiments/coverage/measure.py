"""One short fit of one simulated log: its intervals beside the truth."""

from typing import Any

import numpy as np

from bayesope.cells.reduction import Reduction, reduce_tables
from bayesope.frequentist.spectral import estimate_spectral
from bayesope.options.model import SamplerSettings
from bayesope.options.reading import ReadOptions
from bayesope.shift.independent_sampling import sample_independent
from bayesope.summaries.drift import compare_rewards
from bayesope.value.draws import ValueDraws
from experiments.coverage.scenarios import INTENTS, SCENARIOS, draw_scenario
from experiments.fitting import valuation_on
from experiments.simulation import Simulation

SETTINGS = SamplerSettings(num_chains=1, num_warmup=60, num_samples=200, retries=0)
CANDIDATES = ("own", "follower")
LEAST_SHARE = 0.02


def measure(scenario: str, seed: int) -> dict[str, Any]:
    """Intervals are lists of [truth, lower, upper], at 90%."""
    simulation = draw_scenario(scenario, seed)
    options = ReadOptions(**SCENARIOS[scenario].options)
    reduction = reduce_tables(simulation.log, simulation.target, options=options)
    cells = reduction.cells
    assert list(cells.intents) == INTENTS
    shift = sample_independent(cells, estimate_spectral(cells), settings=SETTINGS, seed=seed)
    valuation = valuation_on(reduction, shift, model="independent", seed=seed)
    found = {"rows": len(simulation.log), **_intervals(simulation, reduction, valuation.draws)}
    if (still := valuation.target) is None:
        return found
    column, factor = ("higher", 1.2) if seed % 2 else ("lower", 0.8)
    target = simulation.target.assign(reward=simulation.target[column])
    changed = reduce_tables(simulation.log, target, options=options)
    assert np.array_equal(changed.cells.outputs, cells.outputs)  # so that one fit serves both
    moved = valuation_on(changed, shift, model="independent", seed=seed).target
    assert moved is not None
    allowed = _intervals(simulation, reduction, moved.drifted, factor)
    return found | {
        "false_alarm": compare_rewards(still, cells.intents).drifted,
        "detected": compare_rewards(moved, cells.intents).drifted,
        "value_with_drift": allowed["value"],
        "lift_with_drift": allowed["lift"],
    }


def _intervals(
    simulation: Simulation, reduction: Reduction, values: ValueDraws, factor: float = 1.0
) -> dict[str, Any]:
    assert reduction.rewards is not None
    value = dict(zip(reduction.rewards.policies, values.value[0, :, 1:].T, strict=True))
    logging = values.value[0, :, 0]
    psi = (values.shift.target_share / values.shift.source_share)[0]
    return {
        "value": [_interval(factor * simulation.value(name), value[name]) for name in CANDIDATES],
        "lift": [
            _interval(factor * simulation.lift(name), value[name] - logging) for name in CANDIDATES
        ],
        "psi": [
            _interval(share / simulation.source_share[intent], psi[:, intent])
            for intent, share in enumerate(simulation.target_share)
            if share > LEAST_SHARE
        ],
    }


def _interval(truth: float, draws: np.ndarray) -> list[float]:
    # With few draws, only these plotting positions hold a further draw 90% of the time.
    return [truth, *np.quantile(draws, [0.05, 0.95], method="weibull")]
