"""Stored statistics apply the options that they were made with, unless others are given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesope.cells import stored
from bayesope.cells.making import Making
from bayesope.columns.guardrails import parse_guardrail
from bayesope.columns.plan import Request
from bayesope.columns.read_options import ReadOptions
from bayesope.tables.names import column_key
from bayesope.tables.table import Table


def recalled(
    saved: Sequence[Table], making: Making | None, request: Request, has_rows: bool
) -> dict[str, Any]:
    """What to change in the options. `has_rows` says that other parts of the table are raw."""
    options, found = request.options, stored.made_with(saved[0], request)
    if making:
        # Raw parts may be of a later logger than the one that was running.
        found["baseline"] = making.baseline or (None if has_rows else making.running)
        if cut := making.maturity:
            hours = (np.datetime64(cut.latest) - np.datetime64(cut.until)) / np.timedelta64(1, "h")
            found["matures"] = f"{hours:f}h"
    changes = {n: x for n, x in found.items() if x is not None and getattr(options, n) is None}
    for name in found.keys() & {"segment", "scores"} - changes.keys():
        given = getattr(options, name)
        if further := [x for x in found[name] if column_key(x) not in map(column_key, given)]:
            changes[name] = (*given, *further)
    if (
        making
        and making.baseline == changes.get("baseline", "")
        and type(options.policies) is tuple
    ):
        changes["policies"] = tuple(dict.fromkeys([*options.policies, making.baseline]))
    return changes | guardrails(making, options)


def guardrails(making: Making | None, options: ReadOptions) -> dict[str, Any]:
    """Those given, and the stored ones on other columns; nothing if those add none."""
    given, held = tuple(options.guardrail or ()), making.guardrails if making else ()
    named = {column_key(parse_guardrail(each).column) for each in given}
    kept = [each for each in held if column_key(parse_guardrail(each).column) not in named]
    return {"guardrail": (*given, *kept)} if kept else {}
