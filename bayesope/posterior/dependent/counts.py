"""Two distributions of counts, with densities that are cheap and take fractions of a row."""

import jax.numpy as jnp
import numpyro.distributions as dist

from bayesope.posterior.arrays import Array
from bayesope.posterior.dependent.patterns import Labels
from bayesope.posterior.sampling.indexing import take


class NegativeBinomial(dist.GammaPoisson):
    """Poisson counts whose mean is Gamma(concentration, rate)."""

    def log_prob(self, value: Array) -> Array:
        ways = log_rising(self.concentration, value) - log_rising(1.0, value)
        return ways - self.concentration * jnp.log1p(1 / self.rate) - value * jnp.log1p(self.rate)


def labels_log_probability(labels: Labels, concentration: Array) -> Array:
    """Dirichlet-multinomial in each pattern, less the multinomial coefficient."""
    seen = log_rising(take(concentration.ravel(), labels.slot) + 1e-10, labels.seen)
    return seen.sum() - log_rising(concentration.sum(1), labels.rows.sum(1)).sum()


def log_rising(start: Array, steps: Array) -> Array:
    """log Gamma(start + steps) - log Gamma(start), within 1e-4, by Stirling's series one step up.

    Unlike a difference of two `gammaln`, it is cheap and stays exact for a huge start.
    """
    low, high = start + 1, start + 1 + steps

    def series(value: Array) -> Array:
        inverse = 1 / value
        return inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 2000))

    stirling = (low - 0.5) * jnp.log1p(steps / low) + steps * (jnp.log(high) - 1)
    return stirling + series(high) - series(low) - jnp.log1p(steps / start)
