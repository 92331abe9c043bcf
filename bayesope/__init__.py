"""Bayesian off-policy evaluation under intent shift.

Start with `evaluate(log, target)`. Names load on first use, so that importing takes no time.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesope.api.audit import audit
    from bayesope.api.learn import learn
    from bayesope.api.result import Result, compare, load
    from bayesope.api.verbs import backtest, estimate_shift, evaluate, reduce
    from bayesope.frequentist.learning.policy import load_policy
    from bayesope.options.model import SamplerSettings
    from bayesope.options.priors import Priors
    from bayesope.problems import InputError

    __version__: str

__all__ = [
    "InputError",
    "Priors",
    "Result",
    "SamplerSettings",
    "audit",
    "backtest",
    "compare",
    "estimate_shift",
    "evaluate",
    "learn",
    "load",
    "load_policy",
    "reduce",
]

_HOMES = {
    "InputError": "problems",
    "Priors": "options.priors",
    "Result": "api.result",
    "SamplerSettings": "options.model",
    "audit": "api.audit",
    "backtest": "api.verbs",
    "compare": "api.result",
    "estimate_shift": "api.verbs",
    "evaluate": "api.verbs",
    "learn": "api.learn",
    "load": "api.result",
    "load_policy": "frequentist.learning.policy",
    "reduce": "api.verbs",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
