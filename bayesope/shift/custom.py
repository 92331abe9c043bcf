"""A user's own model: load it, check its sites, and sample it."""

import os
import runpy
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_median
from numpyro.infer.util import constrain_fn, potential_energy

from bayesope.arrays import Array, summing
from bayesope.options.model import SamplerSettings
from bayesope.problems import InputError
from bayesope.sampling.convergence import sample_until_converged
from bayesope.sampling.nuts import OrdinaryChains
from bayesope.shift.draws import CONFUSION_DRAWS_UP_TO, ShiftDraws
from bayesope.shift.em import Estimate
from bayesope.statistics import NOT_AUDITED, NOT_RUN, CellStatistics

_MOST_RETRIES = 2  # each compiles the model again
_FOR_ONE_CALL = {"xla_backend_optimization_level": 0}
_BLOCK = 2_000_000  # numbers in one block of replayed draws

Model = Callable[[CellStatistics], Any]


def sample_custom(
    model: Model,
    cells: CellStatistics,
    mode: Estimate,
    settings: SamplerSettings,
    seed: int,
    progress: Callable[[str], None],
) -> ShiftDraws:
    """NUTS on a user's model. Sites named as in the independent model start at its mode."""
    file = getattr(getattr(model, "__code__", None), "co_filename", None)
    name = f"The model in {file}" if file else "The model"
    bound = partial(model, cells)
    try:
        with jax.enable_x64(True):
            start, optional = _first_position(bound, cells, mode, name)
        progress("Compiling and sampling your model")
        chains = OrdinaryChains(bound, start, settings, np.random.default_rng(seed))
        sites = jax.jit(jax.vmap(partial(constrain_fn, bound, (), {}, return_deterministic=True)))
        replay = partial(_Replay, sites, cells)
        settings = replace(settings, retries=min(settings.retries, _MOST_RETRIES))
        run = sample_until_converged(chains, settings, lambda at: replay(at).shares(), progress)
        return _shift_draws(replay(run.parameters), optional, run.statistics)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed: {_described(error, file)}") from error


def load_model(path: str | os.PathLike[str]) -> Model:
    """Run a Python file and return its function `model`."""
    if not (path := Path(path)).exists():
        raise InputError(f"The model file {path} does not exist. Check the path.")
    try:
        with jax.enable_x64(True):
            names = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The model file {path} failed to load: {_described(error, str(path))}"
        ) from error
    if not callable(names.get("model")):
        raise InputError(f"The model file {path} has no function `model`. Define `model(cells)`.")
    return names["model"]


def _described(error: BaseException, file: str | None) -> str:
    """One line: the error, and the line of the user's file that led to it."""
    lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == file]
    where = f" (line {lines[-1]})" if lines else ""
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}{where}"


def _first_position(
    model: Callable[[], Any], cells: CellStatistics, mode: Estimate, name: str
) -> tuple[dict[str, Array], set[str]]:
    """Unconstrained values of the latent sites, and the optional sites that the model has."""

    def starting_value(site: dict[str, Any]) -> Array:
        if site["type"] != "sample" or site["is_observed"]:
            return None
        if site["fn"].support.is_discrete:
            raise InputError(
                f"{name} samples the discrete site {site['name']!r}, which NUTS cannot. Sum it out."
            )
        if site["name"] in ("source_share", "target_share", "confusion"):
            value = getattr(mode, site["name"]) + 1e-9
            if value.shape == site["fn"].shape():
                return value / value.sum(-1, keepdims=True)
        return init_to_median(site)

    def probe() -> tuple[dict[str, Array], dict[str, Array], Array]:
        started = handlers.substitute(handlers.seed(model, 0), substitute_fn=starting_value)
        trace = handlers.trace(started).get_trace()
        position = {
            key: biject_to(site["fn"].support).inv(site["value"])
            for key, site in trace.items()
            if site["type"] == "sample" and not site["is_observed"]
        }
        values = {key: site["value"] for key, site in trace.items() if site["type"] != "plate"}
        return position, values, potential_energy(model, (), {}, position)

    # One compilation is several times quicker than running the model operation by operation.
    position, values, energy = jax.device_get(jax.jit(probe, compiler_options=_FOR_ONE_CALL)())
    if not np.isfinite(energy):
        raise InputError(
            f"{name} has no finite density at its starting point. Look for a log of zero, or a "
            "concentration that is not positive."
        )
    optional = _check_sites(values, cells, name)
    if not position:
        raise InputError(f"{name} has nothing to sample. Give its unknowns `numpyro.sample` sites.")
    return position, optional


def _check_sites(values: dict[str, Any], cells: CellStatistics, name: str) -> set[str]:
    intents, size = len(cells.intents), len(cells.outputs)
    required = {
        "source_share": (intents,),
        "target_share": (intents,),
        "intent_given_cell": (size, intents),
    }
    for site, shape in required.items():
        if site not in values:
            raise InputError(
                f"{name} lacks the site {site!r}. Record it with numpyro.sample or "
                f"numpyro.deterministic. Its sites are: {', '.join(values) or 'none'}."
            )
        value = np.asarray(values[site])
        if value.shape != shape:
            raise InputError(f"{name} gives {site!r} the shape {value.shape}. It must be {shape}.")
        if not (np.all(value >= 0) and np.allclose(value.sum(-1), 1)):
            raise InputError(
                f"{name} gives {site!r} values that are not probabilities. They must be at least 0 "
                "and add up to 1 over the intents."
            )
    optional = {
        "cell_probability": (2, size),
        "confusion": (len(cells.mappers), intents, len(cells.labels)),
    }
    return {s for s, shape in optional.items() if np.shape(values.get(s, 0)) == shape}


class _Replay:
    """The model's sites, recomputed when asked for: (draw, cell, intent) is too big to keep."""

    def __init__(
        self, sites: Callable[..., Any], cells: CellStatistics, positions: dict[str, np.ndarray]
    ) -> None:
        self._sites, self.cells = sites, cells
        self.shape = next(iter(positions.values())).shape[:2]
        self.draws = np.arange(self.shape[0] * self.shape[1])
        self._positions = {k: x.reshape(-1, *x.shape[2:]) for k, x in positions.items()}
        self._block = int(np.clip(_BLOCK // (len(cells.outputs) * len(cells.intents)), 1, 64))

    def site(self, name: str, draws: np.ndarray, *index: Any) -> np.ndarray:
        """(draw, ...) values of a site, indexed by `index`."""
        blocks = []
        for at in range(0, max(len(draws), 1), self._block):
            block = draws[at : at + self._block]
            padded = np.resize(block, self._block)
            with jax.enable_x64(True):
                sites = self._sites({key: x[padded] for key, x in self._positions.items()})
                blocks.append(np.asarray(sites[name])[(slice(len(block)), *index)])
        return np.concatenate(blocks)

    def everywhere(self, name: str) -> np.ndarray:
        values = self.site(name, self.draws)
        return values.reshape(*self.shape, *values.shape[1:])

    def shares(self) -> list[np.ndarray]:
        source, shifted = self.everywhere("source_share"), self.cells.target_count.any()
        return [source, self.everywhere("target_share") if shifted else source]

    def intent_given_cell(
        self, draws: np.ndarray, cell: np.ndarray, intent: np.ndarray
    ) -> np.ndarray:
        audited = self.cells.audited[cell]
        modelled = self.site("intent_given_cell", draws, cell, intent)
        return np.where(audited == NOT_AUDITED, modelled, audited == intent)

    def cell_probability(self, draws: np.ndarray, cell: np.ndarray) -> np.ndarray:
        return self.site("cell_probability", draws, slice(None), cell).swapaxes(0, 1) + 1e-300


def _shift_draws(
    replay: _Replay, optional: set[str], statistics: dict[str, np.ndarray]
) -> ShiftDraws:
    cells, (source, target) = replay.cells, replay.shares()
    cell, intent = np.indices((len(cells.outputs), len(cells.intents))).reshape(2, -1)
    some = replay.draws[:: max(len(replay.draws) // 256, 1)]
    blocks = np.array_split(some, 1 + min(len(some) * len(cell) // _BLOCK, len(some) - 1))
    total = sum(replay.intent_given_cell(block, cell, intent).sum(0) for block in blocks)
    mean = np.reshape(total, (len(cells.outputs), -1)) / len(some)
    confusion = None
    if "confusion" in optional and len(cells.intents) <= CONFUSION_DRAWS_UP_TO:
        confusion = replay.everywhere("confusion")
    return ShiftDraws(
        model="custom",
        source_share=source,
        target_share=target,
        intent_given_cell=replay.intent_given_cell,
        mean_intent_given_cell=mean,
        mean_confusion=_implied(cells, mean) if confusion is None else confusion.mean((0, 1)),
        confusion=confusion,
        sample_stats=statistics,
        cell_probability=replay.cell_probability if "cell_probability" in optional else None,
    )


def _implied(cells: CellStatistics, intent_given_cell: np.ndarray) -> np.ndarray:
    """The confusion matrices of the logged and labelled rows, split over their intents."""
    rows = (cells.source_count + cells.labelled_count + 1e-9)[:, None] * intent_given_cell
    counts = np.zeros((len(cells.mappers), len(cells.intents), len(cells.labels))) + 1e-300
    for matrix, given in zip(counts, cells.outputs.T, strict=True):
        matrix += (summing(given, len(cells.labels), given != NOT_RUN) @ rows).T
    return counts / counts.sum(-1, keepdims=True)
