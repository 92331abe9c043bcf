"""How long the sampler runs."""

from dataclasses import dataclass
from numbers import Integral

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
