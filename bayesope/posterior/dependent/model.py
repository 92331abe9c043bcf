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
_LEAVING, _ARRIVING, _PAIR = 0.7, 0.45, 0.55
_ROUGHNESS = 0.8  # log standard deviation of the factor on disputed patterns' variances
_LUMPINESS = 0.15  # of a pattern's hidden error, the part that may sit on any one intent
LEAST_NOISE = 0.03  # relative error of a pattern's ratio, however many rows it has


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
    """Gamma variables (..., pattern, slot) in proportion to which a pattern's rows split."""

    mean: Array
    variance: Array
    psi: Array  # of each slot's intent


def dependent_model(patterns: Patterns, rates: Rates, evenness: float, labelled: bool) -> None:
    """`evenness` is the concentration of the target shares' Dirichlet prior."""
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
        "target_mass", dist.Gamma(evenness, intents * evenness).expand([intents])
    )
    split, label_evidence = split_rows(patterns, rates, sites, labelled)
    numpyro.factor("labels", label_evidence)
    numpyro.factor("table", _table_evidence(patterns, split))


def split_rows(
    patterns: Patterns, rates: Rates, sites: dict[str, Array], labelled: bool
) -> tuple[Split, Array]:
    """How patterns split over intents at one draw of the sites, and the labels' log likelihood."""
    mean, variance = _prior_moments(patterns, rates, sites)
    part = ((patterns.source_rows + 0.01) / (patterns.source_rows + 0.01).sum())[:, None]
    source = add_up(part * mean, patterns.intent, len(patterns.table_rows)) + 1e-12
    psi = take(sites["target_mass"] / source, patterns.intent)
    if not labelled:
        return Split(mean, variance, psi), 0.0

    # A slot's exposure is the labels expected if all the pattern's rows had the slot's intent.
    rate = mean / variance
    shape = mean * rate
    in_table = part * take(patterns.table_rows / source, patterns.intent)
    for _ in range(2):  # audits of the target depend on the split that they update
        ratio = (mean * psi).sum(1, keepdims=True) / mean.sum(1, keepdims=True)
        audits = patterns.source_audits[:, None] + patterns.target_audits[:, None] / ratio * psi
        exposure = audits + in_table
        mean = (shape + patterns.labels) / (rate + exposure)
    evidence = _label_evidence(patterns, shape, exposure / rate)
    return Split(mean, mean / (rate + exposure), psi), evidence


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
    total = hidden.sum(1, keepdims=True)
    lumps = _LUMPINESS * total
    variance = patterns.believed_variance + hidden * (patterns.hidden_noise * hidden + lumps)
    # Erratic disputed patterns must not be read as a sign of more error, so they get their own say.
    rough = jnp.where(patterns.disputed[:, None], jnp.exp(_ROUGHNESS * sites["roughness"]), 1)
    scale = 1 / (patterns.believed.sum(1, keepdims=True) + total)
    return (patterns.believed + hidden) * scale, variance * (rough * scale**2)


def ratio_moments(split: Split) -> tuple[Array, Array]:
    """(pattern,) the mean of target share over source share, and its squared relative error."""
    in_target = (split.mean * split.psi).sum(-1)
    ratio = in_target / split.mean.sum(-1)
    noise = (split.variance * (split.psi - ratio[..., None]) ** 2).sum(-1)
    return ratio, noise / in_target**2


def _label_evidence(patterns: Patterns, shape: Array, odds: Array) -> Array:
    """Negative binomial: Poisson counts of labels with the gamma variables integrated out."""
    counts = patterns.slot_labels
    seen_shape, seen_odds = (take(each.ravel(), patterns.labelled_slot) for each in (shape, odds))
    seen = _log_rising(seen_shape + 1e-10, counts) + counts * jnp.log(seen_odds + 1e-100)
    return seen.sum() - ((shape + patterns.labels) * jnp.log1p(odds)).sum()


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
