"""Kernel mean matching on the digit bandit, tuned against the truth on logs of its own."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from tqdm import tqdm

from bayesope.frequentist import kernel_matching as matching
from experiments.papers.digits import DIGITS, PAYOFF, Bandit

COMPONENTS, SLACK = 30, 0.1
BANDWIDTHS, MAX_WEIGHTS = (0.125, 0.25, 0.5, 1.0), (5.0, 10.0, 20.0)


@dataclass(frozen=True)
class Tuning:
    bandwidth: float
    max_weight: float
    self_normalised: bool

    def estimates(self, factor: np.ndarray, weight: np.ndarray, reward: np.ndarray) -> np.ndarray:
        """One for each column of the (row, target) factors."""
        total = weight @ factor if self.self_normalised else len(factor)
        return (weight * reward) @ factor / total


def factors(
    source: np.ndarray, targets: list[np.ndarray], bandwidth: float, max_weight: float
) -> np.ndarray:
    """(row, target): `kernel_mean_matching` for many targets, which share the source's kernel."""
    axes = matching.principal_axes(source.astype(float), COMPONENTS)
    points = source @ axes
    width = bandwidth * matching.median_distance(points)
    pull = [matching.gaussian_kernel(points, target @ axes, width).mean(1) for target in targets]
    kernel = matching.gaussian_kernel(points, points, width)
    return matching.solve_matching(kernel, len(points) * np.transpose(pull), max_weight, SLACK)


def tune(
    bandit: Bandit, pixels: np.ndarray, mixes: list[np.ndarray], rows: int, rng: np.random.Generator
) -> Tuning:
    """The setting with the least absolute error, over 200 redraws of one log's actions."""
    items, action = bandit.draw_log(rows, rng).items, rng.integers(DIGITS, size=(200, rows))
    weight = DIGITS * bandit.pool.policy[items, action].astype(float)
    reward = PAYOFF[action] * (action == bandit.pool.truth[items])
    targets = [pixels[bandit.draw_items(mix, rows, rng)] for mix in mixes]
    truth, errors = [bandit.value(mix) for mix in mixes], {}
    for bandwidth, max_weight in tqdm(list(product(BANDWIDTHS, MAX_WEIGHTS)), "Tuning KMM"):
        factor = factors(pixels[items], targets, bandwidth, max_weight)
        for tuning in (Tuning(bandwidth, max_weight, flag) for flag in (False, True)):
            errors[tuning] = np.abs(tuning.estimates(factor, weight, reward) - truth).mean()
    return min(errors, key=errors.__getitem__)
