"""The NumPyro model for dependent mappers. docs/dependent-mappers.md explains it.

A pattern's rows split over intents in proportion to gamma variables, whose means are the believed
probabilities plus hidden error. Labels update those variables in closed form. They are then
integrated out, by matching moments, of the chance that a row of the pattern comes from the target
and not the log. So NUTS sees two rates, and a leak and a target share for each intent, and does
not have to walk the ridge that unlabelled rows leave.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesope.posterior.patterns import Patterns

Array = Any  # NumPy or JAX

LEAK_SPREAD = 0.5  # log standard deviation of hidden error between intents
_LUMPINESS = 0.08  # of a pattern's hidden error, the part that may sit on any one intent
_LEAST_CONCENTRATION = 0.08


class Rates(NamedTuple):
    """Log-normal priors, as shares of logged rows."""

    dependence: float  # median
    dependence_spread: float  # log standard deviation
    shared: float
    shared_spread: float


class Split(NamedTuple):
    """Gamma distributions (..., pattern, slot) in proportion to which a pattern's rows split."""

    shape: Array
    rate: Array
    psi: Array  # of each slot's intent
    exposure: Array = None  # labels expected if all the pattern's rows had the slot's intent


def dependent_model(patterns: Patterns, rates: Rates, labelled: bool) -> None:
    intents = len(patterns.table_rows)
    dependence = numpyro.sample("dependence", dist.Normal())
    shared = numpyro.sample("shared", dist.Normal())
    leak = numpyro.sample("leak", dist.Normal().expand([intents]))
    # A target that lacks most intents shows their hidden error directly, so evenness is learnt.
    evenness = numpyro.sample("evenness", dist.Normal())
    concentration = concentration_of(evenness)
    target = numpyro.sample(
        "target_mass", dist.Gamma(concentration, intents * concentration).expand([intents])
    )
    split = split_rows(patterns, rates, dependence, shared, leak, target, labelled)
    if labelled:
        numpyro.factor("labels", _label_evidence(patterns.labels, split))
    numpyro.factor("table", _table_evidence(patterns, split))


def concentration_of(evenness: Array) -> Array:
    return _LEAST_CONCENTRATION + 0.7 * jnp.exp(evenness)


def split_rows(
    patterns: Patterns,
    rates: Rates,
    dependence: Array,
    shared: Array,
    leak: Array,
    target: Array,
    labelled: bool,
) -> Split:
    """How patterns split over intents, for one draw."""
    hidden = jnp.exp(LEAK_SPREAD * leak - LEAK_SPREAD**2 / 2)[patterns.intent] * (
        patterns.dependent * jnp.exp(patterns.exponent * rates.dependence_spread * dependence)
        + patterns.shared * rates.shared * jnp.exp(rates.shared_spread * shared)
    )
    total = (patterns.believed + hidden).sum(1, keepdims=True)
    mean = (patterns.believed + hidden) / total
    lumps = _LUMPINESS * hidden.sum(1, keepdims=True)
    variance = patterns.believed_variance + hidden * (patterns.hidden_noise * hidden + lumps)
    prior_rate = mean * total**2 / variance
    prior_shape = mean * prior_rate

    part = (patterns.source_rows + 0.01) / (patterns.source_rows + 0.01).sum()
    source = jnp.zeros_like(leak).at[patterns.intent].add(part[:, None] * mean) + 1e-12
    psi = (target / source)[patterns.intent]
    if not labelled:
        return Split(prior_shape, prior_rate, psi)

    shape = prior_shape + patterns.labels
    in_table = part[:, None] * (patterns.table_rows / source)[patterns.intent]
    for _ in range(2):
        ratio = (mean * psi).sum(1, keepdims=True) / mean.sum(1, keepdims=True)
        exposure = patterns.source_audits[:, None] + patterns.target_audits[:, None] * psi / ratio
        mean = shape / (prior_rate + exposure + in_table)
    return Split(shape, prior_rate + exposure + in_table, psi, exposure + in_table)


def ratio_moments(split: Split) -> tuple[Array, Array]:
    """(pattern,) the mean of target share over source share, and its squared relative error."""
    mean = split.shape / split.rate
    total = mean.sum(-1, keepdims=True)
    ratio = (mean * split.psi).sum(-1, keepdims=True) / total
    noise = (mean / split.rate * ((split.psi / ratio - 1) / total) ** 2).sum(-1)
    return ratio[..., 0], noise


def _label_evidence(labels: Array, split: Split) -> Array:
    """Negative binomial: Poisson counts of labels with the gamma variables integrated out."""
    prior_shape = jnp.maximum(split.shape - labels, 1e-10)
    return (
        _log_rising(prior_shape, labels)
        + prior_shape * jnp.log1p(-split.exposure / split.rate)
        + labels * jnp.log((split.exposure + 1e-100) / split.rate)
    ).sum()


def _table_evidence(patterns: Patterns, split: Split) -> Array:
    """Beta-binomial: how many of each pattern's rows are the target's."""
    ratio, noise = ratio_moments(split)
    odds = ratio * (patterns.target_rows.sum() + 1e-9) / patterns.source_rows.sum()
    target = (1 + odds) / (noise + 1e-12)
    source = target / odds
    return (
        _log_rising(target, patterns.target_rows)
        + _log_rising(source, patterns.source_rows)
        - _log_rising(target + source, patterns.target_rows + patterns.source_rows)
    ).sum()


def _log_rising(start: Array, steps: Array) -> Array:
    """log Gamma(start + steps) - log Gamma(start), within 1e-4, by Stirling's series one step up.

    Unlike a difference of two `gammaln`, it is cheap and stays exact for a huge start.
    """
    low, high = start + 1, start + 1 + steps

    def series(value: Array) -> Array:
        inverse = 1 / value
        return inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 2000))

    stirling = (low - 0.5) * jnp.log1p(steps / low) + steps * (jnp.log(high) - 1)
    return stirling + series(high) - series(low) - jnp.log1p(steps / start)
