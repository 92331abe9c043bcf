"""Which model of the shift to fit, and how long its sampler runs."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from bayesope.options.declaration import Options, number, option
from bayesope.options.priors import Priors
from bayesope.problems import InputError

MAX_TREE_DEPTH = 10
_LEAST = {
    "num_chains": 1,
    "num_warmup": 10,
    "num_samples": 10,
    "thinning": 1,
    "max_tree_depth": 1,
    "retries": 0,
}
BUILT_IN_MODELS = ("auto", "independent")
check_level = number("a number between 0 and 1, such as 0.9", lambda x: 0 < x < 1)
check_seed = number(
    "a whole number from 0 to 2147483647", lambda x: isinstance(x, Integral) and 0 <= int(x) < 2**31
)


@dataclass(frozen=True)
class SamplerSettings:
    """Settings of NUTS, under NumPyro's names where it has them.

    Parameters
    ----------
    num_chains : int
        Chains, which run in threads.
    num_warmup : int
        Iterations that tune each chain. Few do, for the start and scales are worked out beforehand.
    num_samples : int
        Draws kept from each chain.
    thinning : int
        Iterations for each kept draw. Each retry may double it.
    target_accept_prob : float
        The acceptance rate that the step size aims for. A retry after divergences raises it.
    max_tree_depth : int
        How often a trajectory may double, at most 10.
    retries : int
        How often a poor run may sample longer.
    exact : bool or None
        True never lumps the mappers' rare errors, False always does, and None decides by size.
    """

    num_chains: int = 4
    num_warmup: int = 120
    num_samples: int = 500
    thinning: int = 2
    target_accept_prob: float = 0.8
    max_tree_depth: int = 8
    retries: int = 3
    exact: bool | None = None

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < least:
                raise InputError(f"{name} is {value!r}. Give a whole number of at least {least}.")
        if self.max_tree_depth > MAX_TREE_DEPTH:
            raise InputError(
                f"max_tree_depth is {self.max_tree_depth}. Give at most {MAX_TREE_DEPTH}."
            )
        if not 0 < self.target_accept_prob < 1:
            raise InputError(
                f"target_accept_prob is {self.target_accept_prob!r}. Give a number between 0 and 1."
            )


def _model(given: Any, flag: str) -> Any:
    is_file = isinstance(given, str | PathLike) and Path(given).is_file()
    if not (is_file or callable(given) or given in BUILT_IN_MODELS):
        raise InputError(
            f"{flag} is {str(given)!r}, and there is no such file. "
            "Give auto, independent, or the path of a .py file that defines a model."
        )
    return given


def _record(given: Any, flag: str) -> Any:
    kind = Priors if flag == "--priors" else SamplerSettings
    if not isinstance(given, kind):
        raise InputError(f"{flag[2:]} is {given!r}. Give bayesope.{kind.__name__}().")
    return given


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelOptions(Options):
    """Model"""

    level: float = option(
        0.9, "The probability inside each interval.", check_level, metavar="P", type=float
    )
    seed: int = option(
        0,
        "One seed gives one answer, whatever the order of rows and columns.",
        check_seed,
        metavar="N",
        type=int,
    )
    model: str | PathLike[str] | Callable[..., Any] = option(
        "auto",
        "`auto` allows for drift and for mappers that fail together, and `independent` is the "
        "paper's model. A .py file may define your own.",
        _model,
        python="So may a NumPyro function of the cell statistics.",
        metavar="auto|independent|FILE.py",
    )
    shared_error: float | None = option(
        None,
        "The prior's median for the share of rows that all mappers get wrong together.",
        number("a share of rows from 0 to 0.5, such as 0.05", lambda x: 0 <= x <= 0.5),
        metavar="RATE",
        type=float,
    )
    priors: Priors | None = option(None, "The built-in models' constants.", _record)
    settings: SamplerSettings | None = option(None, "Those of NUTS.", _record)
    progress: Callable[[str], None] | None = option(
        None, "Called with a line of text at each stage. By default nothing is shown."
    )

    def report(self, stage: str) -> None:
        if self.progress:
            self.progress(stage)
