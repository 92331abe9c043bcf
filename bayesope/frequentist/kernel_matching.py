"""Kernel mean matching (Gretton and others, 2009): a shift factor per row, without intents."""

import numpy as np
from scipy import linalg, optimize
from scipy.spatial import distance

from bayesope.frequentist.arguments import Array, checked, documented, numbers, within
from bayesope.problems import InputError

MOST_ROWS = 10_000  # of the source: the kernel matrix is dense
_MOST_ROUNDS = 1000
_GAP = 1e-5  # the duality gap allowed in the squared discrepancy, whose noise is about 1 / rows


def principal_axes(features: np.ndarray, components: int) -> np.ndarray:
    """(feature, component)."""
    centred = features - features.mean(0)
    return np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :components]


def gaussian_kernel(first: np.ndarray, second: np.ndarray, width: float) -> np.ndarray:
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
    return np.exp(-np.maximum(squares, 0) / (2 * width**2))


def median_distance(points: np.ndarray) -> float:
    distances = distance.pdist(points[:: 1 + len(points) // 1000])
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _project(points: np.ndarray, max_weight: float, slack: float) -> np.ndarray:
    """Each column's nearest point with 0 <= weight <= max_weight and |mean - 1| <= slack."""
    clipped = points.clip(0, max_weight)
    means = clipped.mean(0)
    for column in np.flatnonzero(np.abs(means - 1) > slack):
        point, goal = points[:, column], np.clip(means[column], 1 - slack, 1 + slack)
        step = optimize.brentq(
            lambda step, point=point, goal=goal: (point + step).clip(0, max_weight).mean() - goal,
            -point.max(),
            max_weight - point.min(),
        )
        clipped[:, column] = (point + step).clip(0, max_weight)
    return clipped


def _duality_gap(
    gradient: np.ndarray, weights: np.ndarray, max_weight: float, slack: float
) -> np.ndarray:
    """How far each column's objective can be above the optimum, by its linear bound."""
    rows, ordered = len(weights), np.sort(gradient, axis=0)
    total = np.clip(max_weight * (ordered < 0).sum(0), rows * (1 - slack), rows * (1 + slack))
    best = np.clip(total - max_weight * np.arange(rows)[:, None], 0, max_weight)
    return (gradient * weights).sum(0) - (ordered * best).sum(0)


def solve_matching(
    kernel: np.ndarray, pull: np.ndarray, max_weight: float, slack: float
) -> np.ndarray:
    """Minimise b^T K b / 2 - pull^T b for each column of `pull`, by ADMM, to a certified gap."""
    rows = len(kernel)
    inverse = linalg.inv(kernel + np.eye(rows))  # a step size of 1 suits the unit diagonal
    solved, unsolved = np.empty_like(pull), np.arange(pull.shape[1])
    weights, dual = np.ones_like(pull), np.zeros_like(pull)
    for _ in range(_MOST_ROUNDS):
        for _ in range(20):
            moved = 1.7 * (inverse @ (pull + weights - dual)) - 0.7 * weights + dual  # over-relaxed
            weights = _project(moved, max_weight, slack)
            dual = moved - weights
        solved[:, unsolved] = weights
        gap = _duality_gap(kernel @ weights - pull, weights, max_weight, slack)
        left = 2 * gap > _GAP * rows**2
        if not left.any():
            return solved
        unsolved, pull, weights, dual = (x[..., left] for x in (unsolved, pull, weights, dual))
    raise InputError("Kernel mean matching did not converge; lower bandwidth or max_weight.")


@documented("(source row,) weights, for `shift`.")
def kernel_mean_matching(
    source_features: Array,
    target_features: Array,
    *,
    components: int = 30,
    bandwidth: float = 0.5,
    max_weight: float = 20.0,
    slack: float = 0.1,
) -> np.ndarray:
    """Weights whose Gaussian-kernel mean is nearest to the target's (Gretton and others, 2009).

    source_features: (row, feature) of the log, at most 10,000 rows.
    target_features: (row, feature) of the target.
    components: How many of the source's leading principal components to project on.
    bandwidth: The kernel's width, as a multiple of the median distance between source rows.
    max_weight: Weights lie in [0, max_weight].
    slack: How far the mean weight may be from 1.
    """
    source = numbers("source_features", source_features)
    target = numbers("target_features", target_features)
    if source.ndim != 2 or source.shape[1:] != target.shape[1:] or 0 in (source.size, target.size):
        raise InputError(
            f"source_features has shape {source.shape} and target_features {target.shape}; "
            "both must be (row, feature), with the same features."
        )
    if len(source) > MOST_ROWS:
        raise InputError(f"source_features has {len(source):,} rows; sample at most {MOST_ROWS:,}.")
    max_weight = within("max_weight", max_weight, 1, np.inf, "()")
    slack = within("slack", slack, 0, 1, "[)")
    axes = principal_axes(source, int(within("components", components, 1, np.inf, "[)")))
    centre = source.mean(0)
    source, target = (source - centre) @ axes, (target - centre) @ axes
    width = checked("bandwidth", bandwidth) * median_distance(source)
    parts = np.array_split(target, 1 + len(target) // 2000)
    pull = np.sum([gaussian_kernel(source, part, width).sum(1) for part in parts], 0)[:, None]
    kernel = gaussian_kernel(source, source, width)
    return solve_matching(kernel, pull * len(source) / len(target), max_weight, slack)[:, 0]
