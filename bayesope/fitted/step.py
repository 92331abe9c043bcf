"""What the fitted steps share: how each joins the reading of a table, and its learners' manners."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Protocol

from bayesope.columns.plan import Request
from bayesope.columns.read_options import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.copies import Copy
from bayesope.tables.names import Recogniser

# For the reward (REWARD) and each guardrail's column key, by candidate: how far one standard normal
# error of the fitted propensities moves its value.
Errors = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Fitted:
    """A table's partitions with their new columns, and how to read them."""

    parts: Sequence[Copy]
    options: ReadOptions
    roles: Mapping[str, str] = field(default_factory=dict)  # by column
    findings: Sequence[Finding] = ()
    propensity_errors: Errors | None = None

    def named(self, roles: Mapping[str, str]) -> dict[str, str]:
        """The scan's roles, with those of the columns that the steps read and added."""
        return {column: self.roles.get(column, role) for column, role in roles.items()}


class Step(Protocol):
    flag: str  # that asked for it
    tables: tuple[str, ...]  # to which it adds columns
    reads: Recogniser  # the columns that it needs

    def add_columns(self, parts: Sequence[Copy], request: Request) -> Fitted: ...


def need(module: str, package: str, extra: str, flag: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{flag} needs {package}. Install it with `pip install 'bayesope[{extra}]'`."
        ) from None


def trained(learner: Any, *data: Any, **keywords: Any) -> Any:
    """A learner is judged on rows that it never saw, so its own warnings add nothing."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return learner.fit(*data, **keywords)
