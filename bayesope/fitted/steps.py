"""The fitted steps that the options ask for, and their run over a table's partitions."""

from collections.abc import Sequence
from dataclasses import replace

from bayesope.columns.plan import Request
from bayesope.fitted.step import Fitted, Step, need
from bayesope.options import changed, no_effect
from bayesope.problems import Finding, InputError
from bayesope.tables.copies import Copy
from bayesope.tables.names import Recogniser
from bayesope.tables.table import Table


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
