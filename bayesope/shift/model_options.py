"""Which model of the shift to fit, and how."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesope.options import Options, number, option
from bayesope.problems import InputError
from bayesope.sampling.settings import SamplerSettings

if TYPE_CHECKING:
    from bayesope.shift.priors import Priors

BUILT_IN_MODELS = ("auto", "independent")
check_level = number("a number between 0 and 1, such as 0.9", lambda x: 0 < x < 1)
check_seed = number(
    "a whole number from 0 to 2147483647", lambda x: isinstance(x, Integral) and 0 <= int(x) < 2**31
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
    from bayesope.shift.priors import Priors  # late, so that the command's help needs no NumPy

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
    priors: "Priors | None" = option(None, "The built-in models' constants.", _record)
    settings: SamplerSettings | None = option(None, "Those of NUTS.", _record)
    progress: Callable[[str], None] | None = option(
        None, "Called with a line of text at each stage. By default nothing is shown."
    )

    @cached_property
    def loaded_model(self) -> Any:
        """A built-in model's name, or a function."""
        if callable(self.model) or self.model in BUILT_IN_MODELS:
            return self.model
        from bayesope.shift.custom import load_model

        return load_model(self.model)

    def report(self, stage: str) -> None:
        if self.progress:
            self.progress(stage)
