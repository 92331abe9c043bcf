"""Each candidate's probability of the logged action."""

from bayesope.data.header import Header, named_sources
from bayesope.data.options import ReadOptions
from bayesope.data.plan import ALMOST_ONE, Plan


def plan_policies(plan: Plan, header: Header, options: ReadOptions) -> None:
    found = header.prefixed("policy")
    if options.policies is not None:
        found = {}
        for name, source in named_sources(options.policies, "policy").items():
            column = header.find(source)
            column = header.find(f"policy_{source}") if column is None else column
            if column is None:
                raise header.lacks(f"policy column {source!r}", "policies")
            found[name] = column
    if not found:
        raise header.lacks("policy_<name> column", "policies")
    plan.policies = tuple(sorted(found))
    for number, name in enumerate(plan.policies, start=1):
        column = header.give(found[name], "policy")
        plan.read_number(f"p{number}", column, 0, ALMOST_ONE, "a probability from 0 to 1")
