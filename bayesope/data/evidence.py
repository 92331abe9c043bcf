"""How many independent rows a table is worth, given sample weights and repeat units."""

from dataclasses import dataclass

import numpy as np

from bayesope.data.cells import NOT_RUN
from bayesope.data.sums import TableSums, combine, rounded


@dataclass(frozen=True)
class Evidence:
    rows: int
    effective_rows: float
    units: int | None = None  # an estimate, within about 6%
    effective_units: float | None = None  # equal buckets that would be worth as much


def weigh(sums: TableSums, labels: np.ndarray, label_count: int) -> Evidence:
    """`labels` is (group, column): what the mappers and the audit said of each group."""
    rows = int(sums.rows.sum())
    weight = sums.total()
    kish = weight.sum() ** 2 / sums.product().sum() if sums.weighted else float(rows)
    if sums.bucket is None:
        return Evidence(rows, _steady(kish))
    size = np.bincount(sums.bucket, weight, sums.buckets)
    buckets = size.sum() ** 2 / (size**2).sum()
    effective = kish
    if label_count > 1:
        effective = min(kish, max(buckets, _clustered_rows(sums, labels, label_count, size)))
    return Evidence(rows, _steady(effective), _units(sums), _steady(buckets))


def effective_counts(
    sums: TableSums, evidence: Evidence, cell: np.ndarray, size: int
) -> np.ndarray:
    counts = np.bincount(cell, sums.total(), size)
    if not sums.weighted and evidence.effective_rows == evidence.rows:
        return counts
    # Coarser than other sums: a change in a count's last digit would change every draw.
    return rounded(counts * (evidence.effective_rows / counts.sum()), 32)


def _steady(number: float) -> float:
    return float(rounded(np.array(number), 32))


def _clustered_rows(sums: TableSums, labels: np.ndarray, count: int, size: np.ndarray) -> float:
    """Independent rows that would give the label shares the variance seen between buckets.

    A row scores each label by the share of its columns that gave it. This is Rao and Scott's
    (1981) first-order correction, with labels weighted by their variance.
    """
    assert sums.bucket is not None
    weight, total = sums.total(), size.sum()
    ran = labels != NOT_RUN
    scored = ran.any(axis=1)
    vote = ran / np.maximum(ran.sum(axis=1, keepdims=True), 1)
    entry = sums.bucket[:, None] * count + labels.clip(0)
    score = np.bincount(entry.ravel(), (weight[:, None] * vote).ravel(), sums.buckets * count)
    score = score.reshape(sums.buckets, count)
    share = score.sum(axis=0) / max(weight @ scored, np.finfo(float).tiny)
    residual = score - score.sum(axis=1, keepdims=True) * share
    alike = sum((vote * (labels == labels[:, [n]])).sum(axis=1) * vote[:, n] for n in _each(labels))
    row_variance = (weight @ alike - (weight @ scored) * (share @ share)) / total
    between = (residual**2).sum() / total**2
    if between < 1e-24 or row_variance < 1e-12:
        return 0.0
    return float(row_variance / between * (1 - (size**2).sum() / total**2))


def _each(labels: np.ndarray) -> range:
    return range(labels.shape[1])


def _units(sums: TableSums) -> int:
    """A bucket's least hash is exponential at the rate of units per bucket, cut off at 1."""
    assert sums.bucket is not None
    hashes = sums.columns["min_unit_hash"]
    least = combine("min_unit_hash", hashes, sums.bucket, sums.buckets)
    estimate = sums.buckets * np.isfinite(least).sum() / np.nan_to_num(least, nan=1.0).sum()
    return round(min(max(estimate, len(np.unique(hashes))), sums.rows.sum()))
