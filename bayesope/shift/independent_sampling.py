"""Sample the independent model: from cell statistics to draws of the shift."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesope.arrays import summing
from bayesope.options.model import SamplerSettings
from bayesope.options.priors import Priors
from bayesope.sampling.convergence import Run, sample_until_converged
from bayesope.sampling.nuts import Chains
from bayesope.shift.draws import CONFUSION_DRAWS_UP_TO, PRIOR_DRAWS, ShiftDraws
from bayesope.shift.em import Start, refine
from bayesope.shift.independent_model import IndependentDensity, laplace_coordinates, model_input
from bayesope.shift.latent_class import SOURCE, TARGET, Entries
from bayesope.shift.lumping import FreeModel, free_model, is_exact
from bayesope.statistics import CellStatistics

_DRAWS_FOR_MEAN = 256
_PRIOR_CONFUSION_NUMBERS = 1_000_000
_BLOCK = 200_000  # numbers in one (pair, draw) block
_DISPERSION = 2.0  # of the first positions, in posterior standard deviations
# A quarter turn of a standard normal gives an independent draw. A full U-turn costs twice as
# much and lands on the mirror image, which does nothing for the tails.
_REACH = 2.2


def sample_independent(
    cells: CellStatistics,
    spectral: Start | None,
    *,
    priors: Priors = Priors(),  # noqa: B008
    settings: SamplerSettings = SamplerSettings(),  # noqa: B008
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
) -> ShiftDraws:
    """Sample the independent model, starting near `spectral`."""
    report = progress or (lambda message: None)
    exact = is_exact(cells, settings.exact)
    mode = refine(cells, spectral, priors)
    free = free_model(cells, Entries.of(cells, priors), mode, exact)
    rng = np.random.default_rng(seed)
    if len(free.doubtful.rows):
        log_mass, statistics = _run_chains(cells, free, settings, rng, report)
        mass = np.exp(log_mass, out=log_mass)
    else:  # every intent is known, so the posterior is Dirichlet
        shape = (settings.num_chains, settings.num_samples)
        mass = rng.standard_gamma(free.mass, (*shape, len(free.mass)))
        statistics = {"diverging": np.zeros(shape, bool)}
    return _shift_draws(cells, free, mass, statistics)


def _run_chains(
    cells: CellStatistics,
    model: FreeModel,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> Run:
    """Its parameters are the log masses of the free entries."""
    data = model_input(cells, model)
    coordinates = laplace_coordinates(model, len(data.concentration))
    progress("Compiling the sampler")
    posterior, moving = IndependentDensity(data, coordinates), coordinates.scale > 0
    chains = Chains(posterior, moving, _DISPERSION, _REACH, settings, rng)
    progress(f"Sampling {settings.num_chains} chains")
    chains.warm_up(settings.target_accept_prob, settings.num_warmup)
    watched = partial(_shares, intents=len(cells.intents))
    return sample_until_converged(chains, settings, watched, progress)


def _shares(log_mass: np.ndarray, intents: int) -> list[np.ndarray]:
    masses = np.split(np.exp(log_mass[..., : 2 * intents]), 2, axis=-1)
    source, target = (mass / mass.sum(-1, keepdims=True) for mass in masses)
    return [source, target, target / source]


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
    of_cells = _Cells(cells.outputs, model, probability.reshape(-1, len(simplex)))
    return ShiftDraws(
        model="independent",
        source_share=source,
        target_share=target if cells.target_count.any() else source,
        intent_given_cell=of_cells.intent_given_cell,
        mean_intent_given_cell=of_cells.mean_intent_given_cell(),
        mean_confusion=model.entries.split(probability.mean((0, 1))[model.owner] * model.part)[2],
        confusion=confusion,
        sample_stats=statistics,
        cell_probability=of_cells.cell_probability,
        prior=partial(_draw_prior, model.entries),
    )


def _draw_prior(entries: Entries, rng: np.random.Generator) -> dict[str, np.ndarray]:
    def dirichlet(concentration: np.ndarray) -> np.ndarray:
        mass = rng.standard_gamma(concentration, (PRIOR_DRAWS, *concentration.shape))
        mass += 1e-300 * (concentration > 0)
        return mass / np.maximum(mass.sum(-1, keepdims=True), 1e-300)

    source, target, confusion = entries.split(entries.concentration)
    drawn = {"source_share": dirichlet(source), "target_share": dirichlet(target)}
    small = 0 < confusion.size * PRIOR_DRAWS <= _PRIOR_CONFUSION_NUMBERS
    if small and len(source) <= CONFUSION_DRAWS_UP_TO:
        drawn["confusion"] = dirichlet(confusion).astype(np.float32)
    return drawn


@dataclass(frozen=True)
class _Cells:
    """What the model says of cells, worked out on demand from the draws of the free entries."""

    outputs: np.ndarray  # (cell, mapper)
    model: FreeModel
    probability: np.ndarray  # (draw, free entry)

    def intent_given_cell(
        self, draws: np.ndarray, cell: np.ndarray, intent: np.ndarray
    ) -> np.ndarray:
        asked, place = np.unique(cell, return_inverse=True)
        allowed = self.model.allowed[asked]
        wanted = (allowed.cumsum().reshape(allowed.shape) - 1)[place, intent]
        blocks = [
            (joint[wanted] / total[place]).T for joint, total in self._joint(draws, asked, SOURCE)
        ]
        return np.concatenate(blocks) * allowed[place, intent]

    def cell_probability(self, draws: np.ndarray, cell: np.ndarray) -> np.ndarray:
        return np.stack(
            [
                np.concatenate([total.T for _, total in self._joint(draws, cell, table)])
                for table in (SOURCE, TARGET)
            ]
        )

    def mean_intent_given_cell(self) -> np.ndarray:
        """(cell, intent), over evenly spaced draws."""
        allowed, kept = self.model.allowed, len(self.probability)
        draws = np.arange(0, kept, max(kept // _DRAWS_FOR_MEAN, 1))
        cell = np.nonzero(allowed)[0]
        blocks = self._joint(draws, np.arange(len(allowed)), SOURCE)
        mean = np.zeros(allowed.shape)
        mean[allowed] = sum((joint / total[cell]).sum(1) for joint, total in blocks) / len(draws)
        return mean

    def _joint(
        self, draws: np.ndarray, cell: np.ndarray, table: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """By blocks of draws: P(cell, intent) of the allowed pairs (pair, draw), and P(cell)."""
        model = self.model
        place, intent = np.nonzero(model.allowed[cell])
        factors = model.entries.of_outputs(self.outputs[cell[place]], intent)
        fixed = np.append(model.part, 1)[factors].prod(1, keepdims=True)
        owners = np.append(model.owner, model.free.size)[factors]
        by_cell = summing(place, len(cell))
        for block in np.array_split(
            draws, 1 + min(len(draws) * len(place) // _BLOCK, len(draws) // 8)
        ):
            by_entry = np.ones((model.free.size + 1, len(block)))
            by_entry[:-1] = self.probability[block].T
            joint = fixed * by_entry[table * model.allowed.shape[1] + intent]
            for owner in owners.T:
                joint *= by_entry[owner]
            joint += 1e-300
            yield joint, by_cell @ joint
