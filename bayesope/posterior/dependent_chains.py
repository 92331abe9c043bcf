"""Run NUTS on the model for dependent mappers, in coordinates where it is nearly round."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.util import log_density

from bayesope.posterior.dependent import (
    Array,
    Rates,
    Split,
    concentration_of,
    dependent_model,
    split_rows,
)
from bayesope.posterior.patterns import Patterns
from bayesope.posterior.settings import SamplerSettings

_STRETCH = 0.6  # of the tail towards a target share of 0
_DRAWS_AT_ONCE = 100
_SCALARS = ("dependence", "shared", "evenness")


class Problem(NamedTuple):
    patterns: Patterns
    rates: Rates
    target: Array  # (intent,) a guess at the target shares
    error: Array  # (intent,) and at their standard errors
    labelled: tuple  # (None,) or (): part of the compiled function's type

    def sites(self, position: Array) -> dict[str, Array]:
        leak, target = jnp.split(position[len(_SCALARS) :], 2)
        mass = jnp.exp(self._log_mass(target))
        return {**dict(zip(_SCALARS, position, strict=False)), "leak": leak, "target_mass": mass}

    def _log_mass(self, position: Array) -> Array:
        """Linear in the share where rows pin it down, and a squeezed logarithm near 0."""
        distance = jnp.maximum(self.target / self.error + position, -12)
        return (
            jnp.log(self.error * jax.nn.softplus(distance))
            - _STRETCH * jax.nn.softplus(-distance) ** 2
        )

    def potential(self, position: Array) -> Array:
        target = position[-len(self.target) :]
        log_mass, slope = jax.jvp(self._log_mass, (target,), (jnp.ones_like(target),))
        arguments = (self.patterns, self.rates, bool(self.labelled))
        density = log_density(dependent_model, arguments, {}, self.sites(position))[0]
        return -density - (log_mass + jnp.log(slope)).sum()


def pose(patterns: Patterns, rates: Rates, target: np.ndarray, source: np.ndarray) -> Problem:
    """`target` and `source` are the independent model's shares."""
    hidden = patterns.dependent + rates.shared * patterns.shared
    hidden = hidden / (1 + hidden.sum(1, keepdims=True))
    psi = target / source
    ratio = (patterns.believed * psi[patterns.intent]).sum(1, keepdims=True)
    part = patterns.source_rows[:, None] / patterns.source_rows.sum()
    moved = (part * hidden * (psi[patterns.intent] - ratio)).sum(1)
    spread = ((part * hidden * (psi[patterns.intent] - ratio)) ** 2).sum(1)
    leader = patterns.intent[:, 0]
    bias, variance = (np.bincount(leader, values, len(target)) for values in (moved, spread))
    variance += (0.5 * bias) ** 2 + (target + 1 / (patterns.target_rows.sum() + 1)) / (
        patterns.target_rows.sum() + 1
    )
    variance += target * psi / (patterns.source_rows.sum() + 1 / source)
    labelled = (None,) if patterns.labels.any() else ()
    return Problem(patterns, rates, np.maximum(target - bias, 0), np.sqrt(variance), labelled)


@partial(jax.jit, static_argnums=(2, 3))
def _chain(problem: Problem, key: Array, warmup: int, samples: int) -> tuple:
    begin, step = hmc(potential_fn=problem.potential, algo="NUTS")
    start = jax.random.normal(key, (len(_SCALARS) + 2 * len(problem.target),))
    state = begin(
        start, warmup, step_size=0.3, rng_key=key, max_tree_depth=7, target_accept_prob=0.85
    )

    def iterate(state: Array, _: None) -> tuple:
        state = step(state)
        return state, (
            problem.sites(state.z),
            {"diverging": state.diverging, "n_steps": state.num_steps},
        )

    return jax.tree.map(
        lambda x: x[warmup:], jax.lax.scan(iterate, state, length=warmup + samples)[1]
    )


def run_dependent(
    problem: Problem,
    settings: SamplerSettings,
    rng: np.random.Generator,
    progress: Callable[[str], None],
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    def run(seed: int) -> tuple:
        with jax.enable_x64(True):
            return jax.device_get(
                _chain(problem, jax.random.key(seed), settings.num_warmup, settings.num_samples)
            )

    results = list(map(run, rng.integers(2**31, size=settings.num_chains).tolist()))
    return jax.tree.map(lambda *x: np.stack(x), *results)


@jax.jit
def _splits(problem: Problem, sites: dict[str, Array]) -> tuple[Split, Array]:
    def one(site: dict[str, Array]) -> tuple[Split, Array]:
        drawn = (site[name] for name in ("dependence", "shared", "leak", "target_mass"))
        split = split_rows(problem.patterns, problem.rates, *drawn, bool(problem.labelled))
        return Split(split.shape, split.rate, split.psi), concentration_of(site["evenness"])

    return jax.vmap(one)(sites)


def splits(problem: Problem, sites: dict[str, np.ndarray]) -> Iterator[tuple[Split, np.ndarray]]:
    """Each block of draws' splits and the concentration of its prior on the target shares."""
    flat = {name: value.reshape(-1, *value.shape[2:]) for name, value in sites.items()}
    draws = len(flat["shared"])
    for start in range(0, draws, _DRAWS_AT_ONCE):
        index = np.arange(start, start + _DRAWS_AT_ONCE)
        block = {name: value[index % draws] for name, value in flat.items()}
        with jax.enable_x64(True):
            result = jax.device_get(_splits(problem, block))
        yield jax.tree.map(lambda value, kept=draws - start: value[:kept], result)
