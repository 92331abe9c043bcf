"""The dependent model, as NUTS samples it. docs/method.md gives it as formulas.

It is the second stage: agreement.py centres its priors, and dependent_draws.py draws what it
integrates out, which is each pattern's split over the intents and its share of the target.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesope.arrays import TINY, Array, add_up, take
from bayesope.shift.patterns import Labels, Patterns

PRIOR_ROWS = 0.5  # Jeffreys'
HARDNESS_FREEDOM = 3
_LEAST_MOVE = 0.05  # of the mix: a smaller one is no sign of drift by itself

Sites = dict[str, Array]  # by NumPyro's site names


class Prior(NamedTuple):
    """`Priors` as they apply to one pair of tables."""

    log_normal: dict[str, tuple[float, float]]  # by site: the median and the spread
    shared_base: float  # the median odds of shared error are base + gain x dependence
    shared_gain: float
    error_spread: float
    hardness: float
    least_noise: float
    fallback: float
    impure_misfit: float
    sharpness: float
    split_drift: float
    hidden_drift: float
    target_share: float
    drift_spread: float


class Split(NamedTuple):
    """Gamma variables (pattern, slot) in proportion to which a pattern's logged rows split."""

    mean: Array
    rate: Array  # (pattern, 1) until labels are seen, and so long the means add up to 1

    @property
    def shape(self) -> Array:
        return self.mean * self.rate


class Shifted(NamedTuple):
    """What a draw says of the patterns."""

    split: Split
    psi: Array  # (pattern, slot) of the slot's intent
    tilt: Array  # (pattern, slot) from the log's split to the target's
    ratio: Array  # (pattern,) share of the target over share of the log, under a pure shift
    doubt: Array  # and its squared relative error, from the split
    expected: Array  # (pattern,) share of the target
    noise: Array  # and its squared relative error, from all sources
    apart: Array  # (pattern,) the chance that it is traffic of its own, of any size
    steadiness: Array  # (pattern,) the concentration of the target's split around the tilted one


def dependent_model(patterns: Patterns, prior: Prior, intents: int) -> None:
    drawn = {
        name: numpyro.sample(name, dist.LogNormal(jnp.log(median), spread))
        for name, (median, spread) in prior.log_normal.items()
    }
    hardness = numpyro.sample("hardness", dist.StudentT(HARDNESS_FREEDOM, 0, prior.hardness))
    leak = numpyro.sample("leak", dist.Normal(0, prior.error_spread).expand([intents]))
    evenness = prior.target_share + drawn["evenness"]
    mass = numpyro.sample("target_mass", dist.Gamma(evenness, intents * evenness).expand([intents]))

    # The log: which intents a pattern's rows really have.
    split = _split(patterns, prior, drawn, leak)
    worth = split.shape.sum(1)  # in labelled rows
    logged = patterns.real * (patterns.source_rows + PRIOR_ROWS)
    part = logged / logged.sum()
    source = add_up(part[:, None] * split.mean, patterns.intent, intents) + 1e-12
    if labels := patterns.labels.get("source"):
        split = _observe("source_labels", labels, split, 1.0)
    if labels := patterns.labels.get("labelled"):
        tilt = take(labels.by_intent / source + 1e-9, patterns.intent)
        split = _observe("table_labels", labels, split, tilt)

    # The target's patterns: a pure shift of the log's, and how far their shares may lie from that.
    psi = take(mass / source, patterns.intent)
    ratio, doubt = _ratio(split, psi)
    harder = hardness * patterns.dissent
    expected = jnp.where(patterns.real, part * ratio * jnp.exp(harder), 1.0)
    noise = doubt + drawn["drift"] ** 2 / expected + prior.least_noise**2
    noise += 1 / (patterns.source_rows + PRIOR_ROWS)
    apart = _observe_counts(patterns, expected, noise, prior.fallback / intents)

    # Inside the patterns it is a pure shift too, as far as one fits between them.
    weight = patterns.real * (1 - apart) * expected**2
    scale = numpyro.deterministic("drift_scale", jnp.sqrt(drawn["drift"] ** 2 + weight @ harder**2))
    # Misfit that is put down to hidden error may be drift as well, until labels confirm the error.
    unconfirmed = worth / (worth + sum(each.rows.sum(1) for each in patterns.labels.values()))
    misfit = jnp.sqrt(scale**2 + weight @ (doubt * unconfirmed))
    bearable = prior.impure_misfit * jnp.sqrt(jnp.hypot(patterns.moved, _LEAST_MOVE))
    purity = numpyro.deterministic("purity", 1 / (1 + (misfit / bearable) ** prior.sharpness))
    # For the rest, both tables' shares follow the count of the votes.
    before, now = (1 - purity) * patterns.counted
    odds = split.mean * jnp.exp(unconfirmed[:, None] * take(before, patterns.intent))
    split = split._replace(mean=odds * (split.mean.sum(1) / odds.sum(1))[:, None])
    # What fits badly has also moved unseen: by a scale, in the mappers' errors, and in each intent.
    unseen = numpyro.sample("unseen", dist.Normal().expand([2 + intents]))
    reach = jnp.tanh(prior.split_drift * misfit * jnp.exp(prior.drift_spread * unseen[0]))
    lean = purity * jnp.log(mass / source) + now - before + reach * unseen[2:]
    tilt = jnp.exp(take(lean, patterns.intent) + reach * unseen[1] * patterns.against)
    seen = (patterns.target_rows + PRIOR_ROWS) / (patterns.target_rows.sum() + 1)
    steadiness = 1 + (1 - apart) * seen * (prior.split_drift / reach) ** 2
    if labels := patterns.labels.get("target"):
        split = _observe("target_labels", labels, split, tilt, 1 / steadiness[:, None])
    numpyro.deterministic("hidden_scale", prior.hidden_drift * misfit)
    shifted = Shifted(split, psi, tilt, ratio, doubt, expected, noise, apart, steadiness)
    numpyro.deterministic("shifted", shifted)


def _split(patterns: Patterns, prior: Prior, drawn: Sites, leak: Array) -> Split:
    """The believed probabilities plus hidden error. An intent that leaks also attracts less."""
    dependence = drawn["dependence"]
    shared = drawn["shared_factor"] * (prior.shared_base + prior.shared_gain * dependence)
    numpyro.deterministic("shared_error", shared)
    hidden = dependence * patterns.dependent + shared * patterns.shared
    leaving, arriving = (jnp.exp(x * leak - (x * prior.error_spread) ** 2 / 2) for x in (1, -0.5))
    hidden *= take(leaving, patterns.intent) * take(arriving, patterns.intent[:, :1])
    misplaced = hidden.sum(1, keepdims=True)
    scale = 1 / (1 + misplaced)
    unseen = 1 / (patterns.source_rows + patterns.target_rows + 1)
    rate = 1 / (misplaced * scale / drawn["firmness"] + unseen[:, None])
    return Split((patterns.believed + hidden) * scale, rate)


def _observe_counts(patterns: Patterns, expected: Array, noise: Array, fallback: float) -> Array:
    """Gives each pattern's chance of being traffic of its own, which may have any size.

    Silent rows are. So is a familiar, unanimous label, with the prior chance `fallback`.
    """
    rows, total = patterns.target_rows, patterns.target_rows.sum() + TINY
    shifted = log_negative_binomial(rows, 1 / noise, expected * total) - patterns.log_orders
    any_size = -jnp.log1p(total) - rows * jnp.log1p(1 / total)  # geometric, with the mean `total`
    chance = jnp.where(patterns.silent, 1.0, fallback * patterns.familiar)
    own = jnp.log(chance) + any_size
    either = jnp.logaddexp(own, jnp.log1p(-chance) + shifted)
    numpyro.factor("target_rows", jnp.where(patterns.real, either, 0))
    return jnp.exp(own - either)


def _ratio(split: Split, psi: Array) -> tuple[Array, Array]:
    """(pattern,) the mean of `psi` over a split, and its squared relative error."""
    mean, rate = split
    tilted = (mean * psi).sum(1)
    if rate.shape[1] == 1:  # the same, with half the sums over slots in its gradient
        # Stacked, or XLA would work out a pattern's part of the gradient again in every slot.
        ratio, square = jnp.stack([tilted, (mean * psi * psi).sum(1)], 1).T
        return ratio, jnp.maximum(square / ratio**2 - 1, 0) / rate[:, 0]
    ratio = tilted / mean.sum(1)
    return ratio, (mean / rate * (psi - ratio[:, None]) ** 2).sum(1) / tilted**2


def _observe(name: str, labels: Labels, split: Split, tilt: Array, looseness: Array = 0.0) -> Split:
    """The split after labels from a table where intents are `tilt` times as common as in the log.

    `looseness` is one over the concentration of that table's own split.
    """

    def reach(split: Split) -> Array:
        return tilt / (split.mean * tilt).sum(1, keepdims=True)

    chance = split.mean * reach(split)
    looseness_in_all = looseness + (chance * reach(split) / split.rate).sum(1, keepdims=True)
    numpyro.factor(name, labels_log_probability(labels, chance / looseness_in_all))
    rows = labels.rows.sum(1, keepdims=True)
    worth = 1 / (1 + rows * looseness)
    after = split
    for _ in range(2):  # the labels' reach depends on the split that they update
        rate = jnp.broadcast_to(split.rate + worth * rows * reach(after), labels.rows.shape)
        after = Split((split.shape + worth * labels.rows) / rate, rate)
    return after


def log_negative_binomial(rows: Array, shape: Array, mean: Array) -> Array:
    """Of Poisson counts whose mean is gamma, less the term -log(rows!)."""
    return (
        log_rising(shape, rows) - shape * jnp.log1p(mean / shape) - rows * jnp.log1p(shape / mean)
    )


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
