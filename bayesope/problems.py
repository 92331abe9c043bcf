"""The two ways that bayesope reports trouble: it refuses, or it answers with a warning."""

from dataclasses import dataclass
from typing import Any

from bayesope.records import always


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; the command exits with status 2."""


@dataclass(frozen=True)
class Finding:
    """A reason to doubt a result: one entry of its `warnings`."""

    code: str
    message: str  # what was seen, and what to do
    policy: str | None = always()  # the candidate that it concerns, or None for the whole review
    details: dict[str, Any] = always(dict)  # the numbers behind it, which differ by code
