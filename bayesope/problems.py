"""The two ways that bayesope reports trouble: it refuses, or it answers with a caveat."""

from dataclasses import dataclass, field
from typing import Any


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; the command exits with status 2."""


@dataclass(frozen=True)
class Caveat:
    """A reason to doubt a result: one entry of its `warnings`."""

    code: str
    message: str
    policy: str | None = None  # the candidate that it concerns, or None for the whole review
    details: dict[str, Any] = field(default_factory=dict)  # plain JSON values
