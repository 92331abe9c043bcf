"""The NumPyro model for dependent mappers. docs/dependent-mappers.md explains it.

A pattern's rows split over intents in proportion to gamma variables, whose means are the believed
probabilities plus hidden error. Labels update those variables in closed form. They are then
integrated out, by matching moments, of the chance that a row of the pattern comes from the target
and not the log. So NUTS sees a few rates, a target share for each intent and effects for intents
and their most confused pairs, and does not have to walk the ridge that unlabelled rows leave.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesope.posterior.arrays import Array
from bayesope.posterior.dependent.patterns import Patterns, num_pairs
from bayesope.posterior.sampling.indexing import add_up, take

# Log standard deviations of hidden error: between the intents that rows leave, between those that
# they reach (an intent that leaks also attracts less), and between pairs of intents.
_LEAVING, _ARRIVING, _PAIR = 0.7, 0.35, 0.55
_ROUGHNESS = 0.8  # log standard deviation of the factor on disputed patterns' variances
_LUMPINESS = 0.15  # of a pattern's hidden error, the part that may sit on any one intent
LEAST_NOISE = 0.03  # relative error of a pattern's ratio, however many rows it has
_TARGET_PRIOR = 0.5  # Jeffreys; a sparser prior lets one intent's leaks explain the whole target


class Rates(NamedTuple):
    """Log-normal priors on the two kinds of hidden error, as odds."""

    dependence: float  # median, on rows where the mappers disagree
    dependence_spread: float  # log standard deviation
    floor: float  # the median of shared error is floor + gain x (share that dependence moves)^2.5
    gain: float
    shared_spread: float

    def at(self, numpy: Any, dependence: Array, shared: Array) -> tuple[Array, Array]:
        """Both odds at two standard normal scores."""
        odds = self.dependence * numpy.exp(self.dependence_spread * dependence)
        median = self.floor + self.gain * (odds / (1 + odds)) ** 2.5
        return odds, median * numpy.exp(self.shared_spread * shared)


class Split(NamedTuple):
    """Gamma distributions (..., pattern, slot) in proportion to which a pattern's rows split."""

    shape: Array
    rate: Array
    psi: Array  # of each slot's intent
    exposure: Array = None  # labels expected if all the pattern's rows had the slot's intent


def dependent_model(patterns: Patterns, rates: Rates, labelled: bool) -> None:
    intents = len(patterns.table_rows)
    shapes = {
        "dependence": [],
        "shared": [],
        "roughness": [],
        "leak": [intents],
        "pair": [num_pairs(intents)],
    }
    sites = {name: numpyro.sample(name, dist.Normal().expand(at)) for name, at in shapes.items()}
    sites["target_mass"] = numpyro.sample(
        "target_mass", dist.Gamma(_TARGET_PRIOR, intents * _TARGET_PRIOR).expand([intents])
    )
    split = split_rows(patterns, rates, sites, labelled)
    if labelled:
        numpyro.factor("labels", _label_evidence(patterns.labels, split))
    numpyro.factor("table", _table_evidence(patterns, split))


def split_rows(patterns: Patterns, rates: Rates, sites: dict[str, Array], labelled: bool) -> Split:
    """How patterns split over intents, at one draw of the model's sites."""
    mean, variance = _prior_moments(patterns, rates, sites)
    prior_rate = mean / variance
    part = ((patterns.source_rows + 0.01) / (patterns.source_rows + 0.01).sum())[:, None]
    source = add_up(part * mean, patterns.intent, len(patterns.table_rows)) + 1e-12
    psi = take(sites["target_mass"] / source, patterns.intent)
    if not labelled:
        return Split(mean * prior_rate, prior_rate, psi)

    shape = mean * prior_rate + patterns.labels
    in_table = part * take(patterns.table_rows / source, patterns.intent)
    elsewhere = patterns.source_audits[:, None] + in_table
    for _ in range(2):  # audits of the target depend on the split that they update
        ratio = (mean * psi).sum(1, keepdims=True) / mean.sum(1, keepdims=True)
        exposure = elsewhere + patterns.target_audits[:, None] * psi / ratio
        mean = shape / (prior_rate + exposure)
    return Split(shape, prior_rate + exposure, psi, exposure)


def _prior_moments(
    patterns: Patterns, rates: Rates, sites: dict[str, Array]
) -> tuple[Array, Array]:
    """(pattern, slot) mean and variance of the gamma variables before labels; means sum to 1."""

    def effect(normal: Array, spread: float) -> Array:
        return jnp.exp(spread * normal - spread**2 / 2)

    dependence, shared = rates.at(jnp, sites["dependence"], sites["shared"])
    hidden = (
        (patterns.dependent * dependence + patterns.shared * shared)
        * take(effect(sites["leak"], _LEAVING), patterns.intent)
        * take(effect(-sites["leak"], _ARRIVING), patterns.intent[:, :1])
        * take(jnp.append(effect(sites["pair"], _PAIR), 1), patterns.pair)
    )
    lumps = _LUMPINESS * hidden.sum(1, keepdims=True)
    variance = patterns.believed_variance + hidden * (patterns.hidden_noise * hidden + lumps)
    # Erratic disputed patterns must not be read as a sign of more error, so they get their own say.
    disputed = patterns.dependent.any(1, keepdims=True)
    variance *= jnp.where(disputed, jnp.exp(_ROUGHNESS * sites["roughness"]), 1)
    scale = 1 / (patterns.believed + hidden).sum(1, keepdims=True)
    return (patterns.believed + hidden) * scale, variance * scale**2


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
    noise += LEAST_NOISE**2
    odds = ratio * (patterns.target_rows.sum() + 1e-9) / patterns.source_rows.sum()
    target = (1 + odds) / noise
    source = target / odds
    rows = [patterns.target_rows, patterns.source_rows, patterns.target_rows + patterns.source_rows]
    terms = _log_rising(jnp.stack([target, source, target + source]), jnp.stack(rows))
    return (terms[0] + terms[1] - terms[2]).sum()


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
