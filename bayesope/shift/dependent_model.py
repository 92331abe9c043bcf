"""The default model, as NUTS sees it. docs/method.md explains it.

models/drifting_traffic.py states the same model with every latent variable explicit, and a test
holds the two to one density. Here each pattern's split over the intents and its share of the target
are integrated out, which leaves NUTS seven scalars and two numbers for each intent.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesope.sampling.arrays import TINY, Array, add_up, take
from bayesope.shift.patterns import Labels, Patterns

PRIOR_ROWS = 0.5  # Jeffreys'
_HARDNESS_FREEDOM = 3

Sites = dict[str, Array]  # by NumPyro's site names


class Prior(NamedTuple):
    """`Priors` as they apply to one pair of tables."""

    log_normal: dict[str, tuple[float, float]]  # by site: the median and the spread
    shared_base: float  # the median odds of shared error are base + gain x dependence
    shared_gain: float
    shared_floor: float
    leak_spread: float
    hardness: float
    least_noise: float
    impure_drift: float
    target_share: float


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
    tilt: Array  # the same, as far as it moves the split
    ratio: Array  # (pattern,) share of the target over share of the log, under a pure shift
    doubt: Array  # and its squared relative error, from the split
    expected: Array  # (pattern,) share of the target
    noise: Array  # and its squared relative error, from all sources


def default_model(patterns: Patterns, prior: Prior, intents: int) -> None:
    drawn = {
        name: numpyro.sample(name, dist.LogNormal(jnp.log(median), spread))
        for name, (median, spread) in prior.log_normal.items()
    }
    hardness = numpyro.sample("hardness", dist.StudentT(_HARDNESS_FREEDOM, 0, prior.hardness))
    leak = numpyro.sample("leak", dist.Normal(0, prior.leak_spread).expand([intents]))
    evenness = prior.target_share + drawn["evenness"]
    mass = numpyro.sample("target_mass", dist.Gamma(evenness, intents * evenness).expand([intents]))

    # The log: which intents a pattern's rows really have.
    split = _split(patterns, prior, drawn, leak)
    conjectured = split.shape.sum(1)
    logged = patterns.real * (patterns.source_rows + PRIOR_ROWS)
    part = logged / logged.sum()
    source = add_up(part[:, None] * split.mean, patterns.intent, intents) + 1e-12
    if labels := patterns.labels.get("source"):
        split = _observe("source_labels", labels, split, 1.0)
    if labels := patterns.labels.get("labelled"):
        tilt = take(labels.by_intent / source + 1e-9, patterns.intent)
        split = _observe("table_labels", labels, split, tilt)

    # The target: a pure shift of the log, and how far its patterns' shares may lie from that.
    psi = take(mass / source, patterns.intent)
    ratio, doubt = _ratio(split, psi)
    harder = hardness * patterns.dissent
    expected = jnp.where(patterns.real, part * ratio * jnp.exp(harder), 1.0)
    noise = doubt + drawn["drift"] ** 2 / expected + prior.least_noise**2
    noise += 1 / (patterns.source_rows + PRIOR_ROWS)
    concentration = jnp.where(patterns.apart, 1.0, 1 / noise)
    rows = jnp.where(patterns.apart, 1.0, expected) * patterns.target_rows.sum() + TINY
    counts = NegativeBinomial(concentration, concentration / rows, validate_args=False)
    numpyro.sample("target_rows", counts.mask(patterns.real), obs=patterns.target_rows)

    # The drift that shows predicts the drift that hides.
    weight = (patterns.real & ~patterns.apart) * expected**2
    scale = jnp.sqrt(drawn["drift"] ** 2 + weight @ harder**2)
    # Misfit that is put down to hidden error may be drift as well, until labels confirm the error.
    unconfirmed = doubt * conjectured / split.shape.sum(1)
    misfit = jnp.sqrt(scale**2 + weight @ unconfirmed)
    hidden_scale = drawn["hidden_drift"] * misfit
    # Labels in the target measure how the splits drifted, but say nothing of the rewards.
    split_scale = drawn.get("split_drift", drawn["hidden_drift"]) * misfit
    # An intent that grew takes rows from a pattern's leader only as far as a pure shift fits.
    purity = numpyro.deterministic("purity", 1 / (1 + (hidden_scale / prior.impure_drift) ** 4))
    tilt = psi * jnp.maximum(psi / psi[:, :1], 1) ** (purity - 1)
    if labels := patterns.labels.get("target"):
        looseness = 1 / steadiness(patterns, split_scale)
        split = _observe("target_labels", labels, split, tilt, looseness[:, None])
    numpyro.deterministic("drift_scale", scale)
    numpyro.deterministic("hidden_scale", hidden_scale)
    numpyro.deterministic("split_scale", split_scale)
    numpyro.deterministic("shifted", Shifted(split, psi, tilt, ratio, doubt, expected, noise))


def steadiness(patterns: Patterns, scale: Array) -> Array:
    """(..., pattern) the Dirichlet concentration of a target's split, around a pure shift's."""
    share = (patterns.target_rows + PRIOR_ROWS) / (patterns.target_rows.sum() + 1)
    return 1 + share / scale**2


def _split(patterns: Patterns, prior: Prior, drawn: Sites, leak: Array) -> Split:
    """The believed probabilities plus hidden error. An intent that leaks also attracts less."""
    dependence, factor = drawn["dependence"], drawn["shared_factor"]
    shared = factor * (prior.shared_base + prior.shared_gain * dependence)
    floor = factor * prior.shared_floor
    numpyro.deterministic("shared_error", shared + floor)
    hidden = dependence * patterns.dependent + shared * patterns.shared + floor * patterns.anywhere
    leaving, arriving = (jnp.exp(x * leak - (x * prior.leak_spread) ** 2 / 2) for x in (1, -0.5))
    hidden *= take(leaving, patterns.intent) * take(arriving, patterns.intent[:, :1])
    misplaced = hidden.sum(1, keepdims=True)
    scale = 1 / (1 + misplaced)
    unseen = 1 / (patterns.source_rows + patterns.target_rows + 1)
    rate = 1 / (misplaced * scale / drawn["firmness"] + unseen[:, None])
    return Split((patterns.believed + hidden) * scale, rate)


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
