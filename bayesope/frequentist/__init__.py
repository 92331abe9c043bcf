"""The spectral estimator, weight corrections, estimators, bounds, baselines and learning.

These are the functions on arrays; docs/estimators.md and docs/learning.md describe them. Each is
imported on first use.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "corrections": (
        "plain_weights",
        "power_mean_weights",
        "self_normalised_weights",
        "shrunk_weights",
        "truncated_weights",
    ),
    "tuning": (
        "Divergence",
        "empirical_lambda",
        "estimated_divergence",
        "exact_divergence",
        "optimal_lambda",
        "shrinkage_tau",
        "tight_lambda",
    ),
    "estimators": (
        "dm",
        "dr",
        "dr_lambda",
        "dr_os",
        "ips",
        "is_lambda",
        "is_os",
        "is_tr",
        "sndr",
        "snips",
        "switch_dr",
    ),
    "cross_fitting": ("RewardPredictions", "cross_fit_rewards"),
    "bounds": ("Interval", "polynomial_bound", "subgaussian_bound"),
    "intervals": (
        "bernstein_interval",
        "cressie_read_interval",
        "is_lambda_interval",
        "polynomial_interval",
    ),
    "guarantees": (
        "Bound",
        "bias_bound",
        "moment_error",
        "mse_bound",
        "psi_error_bound",
        "rows_needed",
    ),
    "tabulation": ("tabulate",),
    "spectral": ("SpectralFit", "estimate_spectral"),
    "bootstrap": ("bootstrap_psi",),
    "factors": (
        "black_box_factor",
        "black_box_psi",
        "cell_factor",
        "plug_in_factor",
        "vote_factor",
    ),
    "kernel_matching": ("kernel_mean_matching",),
    "learning.ascent": ("BoltzmannPolicy", "train_policy"),
    "learning.policy": ("LearnedPolicy", "load_policy"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
