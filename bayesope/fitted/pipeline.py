"""The steps that add fitted columns to a table: which the options ask for, and their run."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Protocol

from bayesope.columns.plan import Request
from bayesope.names import Recogniser
from bayesope.options.declaration import changed, no_effect
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.table import Table
from bayesope.tables.temporary import Copy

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


def plan_steps(request: Request) -> tuple[list[Step], list[Finding]]:
    """The steps, and warnings of their options that have no effect."""
    options, given = request.options, changed(request.options)
    steps: list[Step] = []
    idle = []
    if of_text := [name for name in ("text", "examples", "encoder") if name in given]:
        if options.text is None or options.examples is None:
            raise InputError(
                "Mappers from text need both --text, the column, and --examples, a table of that "
                "column and `intent`. Give both."
            )
        if request.with_labels:
            need("sklearn", "scikit-learn", "fitted", "--text")
            from bayesope.fitted.text import TextStep

            steps.append(TextStep(options))
        else:
            idle.append(no_effect(of_text, "labels are read only with a target or --target-shares"))
    if options.estimate_propensity and request.with_rewards:
        need("sklearn", "scikit-learn", "fitted", "--estimate-propensity")
        from bayesope.fitted.propensities import PropensityStep

        steps.append(PropensityStep(options))
    elif options.features is not None:
        idle.append(no_effect(["features"], "they are read only with --estimate-propensity"))
    return steps, idle


def run_steps(
    steps: Sequence[Step], parts: Sequence[Table], request: Request, recognise: Recogniser
) -> Fitted | None:
    """Empty partitions are left out."""
    if not steps:
        return None
    copies = [copy for part in parts if (copy := Copy(part, recognise)).size]
    total = Fitted(copies, request.options)
    for step in steps if copies else ():
        found = step.add_columns(total.parts, replace(request, options=total.options))
        total = replace(
            found,
            roles={**total.roles, **found.roles},
            findings=(*total.findings, *found.findings),
            propensity_errors=found.propensity_errors or total.propensity_errors,
        )
    return total
