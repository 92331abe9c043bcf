"""The posterior of the shift: from cell statistics to draws."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesope.data.cells import CellStatistics
from bayesope.posterior.draws import ShiftDraws
from bayesope.posterior.explanations import Entries
from bayesope.posterior.lumping import FreeModel, free_model, is_small
from bayesope.posterior.priors import Priors
from bayesope.posterior.settings import SamplerSettings
from bayesope.posterior.start import Start, refine

CONFUSION_DRAWS_UP_TO = 30  # intents
_DRAWS_FOR_MEAN = 256
_BLOCK = 500_000  # numbers in one (pair, draw) block


def sample_shift(
    cells: CellStatistics,
    spectral: Start | None,
    *,
    priors: Priors = Priors(),  # noqa: B008, RUF100
    settings: SamplerSettings = SamplerSettings(),  # noqa: B008, RUF100
    seed: int = 0,
    model: Callable[..., Any] | None = None,
    progress: Callable[[str], None] | None = None,
) -> ShiftDraws:
    """Sample the independent model, or a user's own `model`, starting near `spectral`."""
    report = progress or (lambda message: None)
    mode = refine(cells, spectral, priors)
    if model is not None:
        from bayesope.posterior.custom import sample_custom

        return sample_custom(model, cells, mode, settings, seed, report)

    exact = is_small(cells) if settings.exact is None else settings.exact
    free = free_model(cells, Entries.of(cells, priors), mode, exact)
    rng = np.random.default_rng(seed)
    if len(free.doubtful.rows):
        from bayesope.posterior.chains import run_chains

        log_mass, statistics = run_chains(cells, free, settings, rng, report)
        mass = np.exp(log_mass, out=log_mass)
    else:  # every intent is known, so the posterior is Dirichlet
        shape = (settings.num_chains, settings.num_samples)
        mass = rng.standard_gamma(free.mass, (*shape, len(free.mass)))
        statistics = {"diverging": np.zeros(shape, bool)}
    return _shift_draws(cells, free, mass, statistics)


def _shift_draws(
    cells: CellStatistics, model: FreeModel, mass: np.ndarray, statistics: dict[str, np.ndarray]
) -> ShiftDraws:
    intents, simplex = len(cells.intents), model.free.simplex
    probability = np.maximum(mass, 1e-300, out=mass)
    for chain in probability:
        chain /= np.add.reduceat(chain, np.unique(simplex, return_index=True)[1], 1)[:, simplex]
    source, target = (probability[..., at : at + intents].copy() for at in (0, intents))
    confusion = None
    if intents <= CONFUSION_DRAWS_UP_TO:
        confusion = model.entries.split(probability[..., model.owner] * model.part)[2]
    given_cell = _IntentGivenCell(cells.outputs, model, probability.reshape(-1, len(simplex)))
    return ShiftDraws(
        model="independent",
        source_share=source,
        target_share=target if cells.target_count.any() else source,
        intent_given_cell=given_cell,
        mean_intent_given_cell=given_cell.mean(),
        mean_confusion=model.entries.split(probability.mean((0, 1))[model.owner] * model.part)[2],
        confusion=confusion,
        sample_stats=statistics,
    )


@dataclass(frozen=True)
class _IntentGivenCell:
    """P(intent | cell) in the log, worked out on demand from the draws of the free entries."""

    outputs: np.ndarray  # (cell, mapper)
    model: FreeModel
    probability: np.ndarray  # (draw, free entry)

    def __call__(self, draws: np.ndarray, cell: np.ndarray, intent: np.ndarray) -> np.ndarray:
        model = self.model
        asked, place = np.unique(cell, return_inverse=True)
        pair_cell, pair_intent = np.nonzero(model.allowed[asked])
        pair = np.full((len(asked), model.allowed.shape[1]), -1, np.int32)
        pair[pair_cell, pair_intent] = np.arange(len(pair_cell))
        wanted, starts = pair[place, intent], np.unique(pair_cell, return_index=True)[1]
        factors = model.entries.of_outputs(self.outputs[asked[pair_cell]], pair_intent)
        fixed = np.append(model.part, 1)[factors].prod(1, keepdims=True)
        owners = np.append(model.owner, model.free.size)[factors]

        result = np.empty((len(draws), len(cell)))
        step = max(_BLOCK // max(len(pair_cell), 1), 8)
        for at in range(0, len(draws) if len(cell) else 0, step):
            block = self.probability[draws[at : at + step]]
            by_entry = np.vstack([block.T, np.ones(len(block))])
            weight = fixed * by_entry[pair_intent]
            for owner in owners.T:
                weight *= by_entry[owner]
            weight += 1e-300
            total = np.add.reduceat(weight, starts)
            result[at : at + step] = (weight[wanted] / total[place]).T
        result[:, wanted < 0] = 0
        return result

    def mean(self) -> np.ndarray:
        """(cell, intent), over evenly spaced draws."""
        cell, intent = np.nonzero(self.model.allowed)
        draws = np.arange(
            0, len(self.probability), max(len(self.probability) // _DRAWS_FOR_MEAN, 1)
        )
        mean = np.zeros(self.model.allowed.shape)
        for block in np.array_split(
            draws, min(1 + len(draws) * len(cell) // (20 * _BLOCK), len(draws))
        ):
            mean[cell, intent] += self(block, cell, intent).sum(0) / len(draws)
        return mean
