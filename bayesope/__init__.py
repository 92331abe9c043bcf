"""Bayesian off-policy evaluation under intent shift.

Start with `evaluate(log, target)`. Names load on first use, so that importing takes no time.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesope.api import backtest, estimate_shift, evaluate, reduce
    from bayesope.auditing import audit
    from bayesope.frequentist.learning.policy import load_policy
    from bayesope.learning import learn
    from bayesope.problems import InputError
    from bayesope.review.result import Result, load
    from bayesope.sampling.settings import SamplerSettings
    from bayesope.shift.priors import Priors

    __version__: str

__all__ = [
    "InputError",
    "Priors",
    "Result",
    "SamplerSettings",
    "audit",
    "backtest",
    "estimate_shift",
    "evaluate",
    "learn",
    "load",
    "load_policy",
    "reduce",
]

_HOMES = {
    "InputError": "problems",
    "Priors": "shift.priors",
    "Result": "review.result",
    "SamplerSettings": "sampling.settings",
    "audit": "auditing",
    "backtest": "api",
    "estimate_shift": "api",
    "evaluate": "api",
    "learn": "learning",
    "load": "review.result",
    "load_policy": "frequentist.learning.policy",
    "reduce": "api",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
