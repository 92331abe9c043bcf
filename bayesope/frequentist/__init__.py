"""The spectral estimator, weight corrections, estimators, bounds, baselines and learning.

These are the functions on arrays; docs/estimators.md and docs/learning.md describe them. Each is
imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# ruff: noqa: F403
if TYPE_CHECKING:
    from bayesope.frequentist.baselines import *
    from bayesope.frequentist.bounds import *
    from bayesope.frequentist.estimators import *
    from bayesope.frequentist.guarantees import *
    from bayesope.frequentist.kernel_matching import *
    from bayesope.frequentist.learning.ascent import *
    from bayesope.frequentist.learning.policy import *
    from bayesope.frequentist.spectral import *
    from bayesope.frequentist.weights import *

_MODULES = {
    "weights": """plain_weights power_mean_weights self_normalised_weights shrunk_weights
        truncated_weights Divergence estimated_divergence exact_divergence
        empirical_lambda optimal_lambda tight_lambda shrinkage_tau""",
    "estimators": """ips snips is_tr is_os is_lambda dm dr sndr switch_dr dr_os dr_lambda
        RewardPredictions cross_fit_rewards""",
    "bounds": """Interval polynomial_bound subgaussian_bound
        polynomial_interval is_lambda_interval bernstein_interval cressie_read_interval""",
    "spectral": "SpectralFit estimate_spectral",
    "guarantees": """bootstrap_psi
        Bound bias_bound moment_error mse_bound psi_error_bound rows_needed""",
    "baselines": "tabulate black_box_factor black_box_psi cell_factor plug_in_factor vote_factor",
    "kernel_matching": "kernel_mean_matching",
    "learning.ascent": "BoltzmannPolicy train_policy",
    "learning.policy": "LearnedPolicy load_policy",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
