"""The options that made a table's sums. Parts must agree on them, and reviews apply them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesope.cells.input_summary import Maturity
from bayesope.columns.header import named_sources
from bayesope.columns.plan import Plan, Request
from bayesope.columns.policies import POLICY_KEYS, policy_sources
from bayesope.columns.roles import ROLES, Role
from bayesope.designs.design import DesignFacts
from bayesope.names import column_key, listing, quoted
from bayesope.options.declaration import flag_of
from bayesope.options.reading import ReadOptions
from bayesope.options.verdict import parse_guardrail
from bayesope.problems import Finding, InputError

OF_CANDIDATES = (*POLICY_KEYS, "predicted_reward")


@dataclass(frozen=True)
class StoredOptions:
    sources: dict[str, str]  # from a role, `mapper_<name>` or `policy_<name>`, to what gave it
    ignored: list[str]  # the table's other columns
    reward_range: tuple[float, float] | None = None  # if it was given
    guardrails: list[str] = field(default_factory=list)  # as typed
    baseline: str | None = None  # a candidate
    running: str | None = None  # the logger that --baseline named, if it did so in every part
    maturity: Maturity | None = None
    # By metric and candidate: how far one standard error of fitted propensities moves its value.
    propensity_errors: dict[str, dict[str, float]] = field(default_factory=dict)
    warnings: list[Finding] = field(default_factory=list)  # that only the rows could give
    design: DesignFacts | None = None

    def passed_over(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.ignored)


def asked_sources(request: Request) -> dict[str, str]:
    """Those that the options name, among the roles that the request reads."""
    options, roles = request.options, [role.name for role in _single_roles(request)]
    asked: dict[str, str] = {}
    if request.with_labels:
        asked |= {f"mapper_{n}": c for n, c in named_sources(options.mappers, "mapper").items()}
    if request.with_rewards and request.part in ("log", None):
        asked |= {f"policy_{name}": source for name, source in policy_sources(options).items()}
        roles += OF_CANDIDATES
    return asked | {role: column for role in roles if (column := getattr(options, role, None))}


def options_to_store(
    plan: Plan, roles: Mapping[str, str], asked: Mapping[str, str]
) -> StoredOptions:
    """`roles` gives each column's."""
    single = {*OF_CANDIDATES, *(role.name for role in ROLES if isinstance(role, Role))}
    sources = {role: column for column, role in roles.items() if role in single}
    for name in (*(f"mapper_{n}" for n in plan.mappers), *(f"policy_{n}" for n in plan.policies)):
        sources[name] = asked.get(name, name)
    ignored = sorted(column for column, role in roles.items() if role == "ignored")
    return StoredOptions(dict(sorted(sources.items())), ignored)


def merged_options(
    first: StoredOptions | None, second: StoredOptions | None, request: Request, where: str
) -> StoredOptions | None:
    """None is a part that does not say how it was made."""
    if first is None or second is None:
        return first or second
    for option, one, other in _differences(first, second, request):
        raise InputError(
            f"{where} do not merge: they differ in {option} ({one} against {other}). Reduce every "
            "part with the same columns and options."
        )
    errors = {
        metric: {
            name: max(error, first.propensity_errors.get(metric, {}).get(name, 0.0), key=abs)
            for name, error in by_candidate.items()
        }
        for metric, by_candidate in second.propensity_errors.items()
    }
    maturities = filter(None, (first.maturity, second.maturity))
    return StoredOptions(
        second.sources | first.sources,
        sorted({*first.ignored, *second.ignored}),
        request.options.reward_range or first.reward_range or second.reward_range,
        sorted({*first.guardrails, *second.guardrails}),
        first.baseline or second.baseline,
        first.running if first.running == second.running else None,
        max(maturities, key=lambda each: each.latest, default=None),
        first.propensity_errors | errors,
        list({(x.code, x.policy): x for x in (*second.warnings, *first.warnings)}.values()),
        first.design.merged(second.design) if first.design and second.design else None,
    )


def _differences(
    first: StoredOptions, second: StoredOptions, request: Request
) -> Iterator[tuple[str, str, str]]:
    for role in first.sources.keys() & second.sources.keys():
        if not _same(role, first.sources[role], second.sources[role]):
            yield _option(role), quoted(first.sources[role]), quoted(second.sources[role])
    for role in (role.name for role in _single_roles(request)):
        for one, other in ((first, second), (second, first)):
            column = one.sources.get(role)
            if column and role not in other.sources and other.passed_over(column):
                yield _option(role), quoted(column), "none"
    designs = [_described(each.design) for each in (first, second)]
    if designs[0] != designs[1]:
        yield "their design", designs[0], designs[1]
    if len({first.baseline, second.baseline} - {None}) > 1 and not request.options.baseline:
        yield "--baseline", quoted(first.baseline), quoted(second.baseline)
    ranges = {first.reward_range, second.reward_range} - {None}
    if len(ranges) > 1 and not request.options.reward_range:
        yield "--reward-range", str(first.reward_range), str(second.reward_range)


def _described(design: DesignFacts | None) -> str:
    return listing([*design.kinds, *map(column_key, design.proxies)] if design else [])


def check_asked(
    made_with: StoredOptions, asked: Mapping[str, str], request: Request, name: str
) -> None:
    """Refuse options under which the rows would have given other sums."""
    _check_design(made_with.design or DesignFacts([]), request, name)
    required = {role.name for role in _single_roles(request) if request.part in role.required}
    for role, wanted in asked.items():
        if (used := made_with.sources.get(role)) is not None:
            differs = not _same(role, used, wanted)
        else:
            differs = role in (*required, *OF_CANDIDATES) or made_with.passed_over(wanted)
        if differs:
            made = f"with {quoted(used)} as" if used else "without"
            raise InputError(
                f"{name} was reduced {made} {_option(role)}, not with {quoted(wanted)}. Reduce the "
                "rows again with that option, or leave it out."
            )


def _check_design(design: DesignFacts, request: Request, name: str) -> None:
    options, proxies = request.options, list(map(column_key, design.proxies))
    differs = {
        "proxy": options.proxy and list(map(column_key, options.proxy)) != proxies,
        "continuous": options.continuous and "continuous" not in design.kinds,
        "bandwidth": options.bandwidth and {options.bandwidth} != set(design.bandwidths.values()),
    }
    for option in filter(differs.get, differs) if request.part == "log" else ():
        raise InputError(
            f"{name} was not reduced with this {flag_of(option)}. Reduce the rows again with that "
            "option, or leave it out."
        )


def _single_roles(request: Request) -> list[Role]:
    read = (role for role in ROLES if isinstance(role, Role) and role.purpose in request.purposes)
    return [role for role in read if request.part in (None, *role.parts)]


def _same(role: str, first: str, second: str) -> bool:
    """`--policies new` and `--policies policy_new` name one column."""
    prefix = role.partition("_")[0] + "_"
    keys = (column_key(each).removeprefix("choice_") for each in (first, second))
    return len({key.removeprefix(prefix) if _is_member(role) else key for key in keys}) == 1


def _is_member(role: str) -> bool:
    return role.startswith(("mapper_", "policy_"))


def _option(role: str) -> str:
    return f"the source of {role}" if _is_member(role) else flag_of(role)


def recalled(
    found: dict[str, Any], made_with: StoredOptions | None, request: Request, has_rows: bool
) -> dict[str, Any]:
    """What to change in the options, given those `found` in the statistics' own columns.

    `has_rows` says that other parts of the table are raw.
    """
    options = request.options
    if made_with:
        # Raw parts may be of a later logger than the one that was running.
        found["baseline"] = made_with.baseline or (None if has_rows else made_with.running)
        if design := made_with.design:
            found |= {"proxy": tuple(design.proxies) or None, "split": design.split or None}
        if cut := made_with.maturity:
            hours = (np.datetime64(cut.latest) - np.datetime64(cut.until)) / np.timedelta64(1, "h")
            found["matures"] = f"{hours:f}h"
    changes = {n: x for n, x in found.items() if x is not None and getattr(options, n) is None}
    if made_with and made_with.design and "continuous" in made_with.design.kinds:
        changes["continuous"] = True
    for name in found.keys() & {"segment", "scores"} - changes.keys():
        given = getattr(options, name)
        if further := [x for x in found[name] if column_key(x) not in map(column_key, given)]:
            changes[name] = (*given, *further)
    if (
        made_with
        and made_with.baseline == changes.get("baseline", "")
        and type(options.policies) is tuple
    ):
        changes["policies"] = tuple(dict.fromkeys([*options.policies, made_with.baseline]))
    return changes | guardrails(made_with, options)


def guardrails(made_with: StoredOptions | None, options: ReadOptions) -> dict[str, Any]:
    """Those given, and the stored ones on other columns; nothing if those add none."""
    given, held = tuple(options.guardrail or ()), made_with.guardrails if made_with else ()
    named = {column_key(parse_guardrail(each).column) for each in given}
    kept = [each for each in held if column_key(parse_guardrail(each).column) not in named]
    return {"guardrail": (*given, *kept)} if kept else {}
