"""Which designs a table has, and its plan under them. A new one is a line in `DESIGNS`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from bayesope.columns.header import Header, recognising
from bayesope.columns.plan import Part, Plan, Request
from bayesope.columns.roles import Reader, decisions_unused, is_filled, make_plan
from bayesope.columns.survey import Survey
from bayesope.designs import judges
from bayesope.designs.action_groups import ACTION_GROUPS
from bayesope.designs.arms import ARMS, is_named_as_time
from bayesope.designs.bucket import BUCKET
from bayesope.designs.continuous import CONTINUOUS
from bayesope.designs.design import Design, DesignFacts
from bayesope.designs.episodes import EPISODES
from bayesope.designs.eval_sets import EVAL_SET
from bayesope.designs.gathering import count_blanks_as_zero
from bayesope.designs.hints import HINTING, unnamed_gathering
from bayesope.designs.judges import JUDGES
from bayesope.designs.shares import read_labels
from bayesope.designs.slates import SLATES
from bayesope.names import Recogniser, listing
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError

# In the order of their stages: those of rows, those that gather rows, and those of decisions.
DESIGNS = [EVAL_SET, BUCKET, ACTION_GROUPS, CONTINUOUS, EPISODES, SLATES, ARMS, JUDGES]
_EXCLUSIVE = [EVAL_SET, BUCKET, ACTION_GROUPS, CONTINUOUS, ARMS], [EVAL_SET, EPISODES, SLATES]


class Planned(NamedTuple):
    plan: Plan
    facts: DesignFacts | None
    findings: Sequence[Finding]  # that only the rows could give


def design_columns(options: ReadOptions) -> Recogniser:
    """Those of an eval set, and those that hint at a design."""
    prefixes = [options.reward or "reward", *options.metrics, *(options.proxy or ())]
    named = recognising(HINTING, prefixes)
    return lambda column: (
        named(column)
        or named(column.replace(":", "_", 1))
        or bool(options.arm and is_named_as_time(column))
    )


def designs_of(header: Header, options: ReadOptions) -> list[Design]:
    asked = [design for design in DESIGNS if design.asked(header, options)]
    if EVAL_SET in asked and not options.arm:
        asked = [design for design in asked if design is not JUDGES]  # it reads its own proxies
    for group in _EXCLUSIVE:
        for first, second in combinations([each for each in group if each in asked], 2):
            raise InputError(
                f"{header.table.name} cannot be read both as {first.name} and with {second.name}: "
                "each gives the weights in its own way. Keep one."
            )
    if options.estimate_propensity and asked:
        raise InputError(
            f"--estimate-propensity fits the chances of single, fully rewarded decisions, so it "
            f"does not go with {asked[0].name}. Keep one."
        )
    return asked


def has_design_of_a_log(header: Header, options: ReadOptions) -> bool:
    """One that needs no propensities."""
    rewarded = header.find_any(options.reward or "reward", *(options.proxy or ())) is not None
    marked = any(header.find(name) is not None for name in (options.arm, options.explored) if name)
    return bool((rewarded and marked) or EVAL_SET.asked(header, options))


def plan_table(header: Header, part: Part, request: Request, survey: Survey) -> Planned:
    options = request.options
    unused: list[Finding] = []
    designs = [] if part == "labelled" else designs_of(header, options)
    if part == "target":
        designs, request, unused = _of_a_target(header, designs, request, survey)
    designs = [each for each in designs if each.gathers or request.with_rewards]
    readers: dict[str, Reader] = {x: y for each in designs for x, y in each.readers.items()}
    plan = make_plan(header, part, request, survey, readers)
    plan.findings += unused
    if any(each in (EVAL_SET, BUCKET, ARMS, JUDGES) for each in designs):
        read_labels(plan, options)
    if JUDGES in designs:
        judges.read_keys(plan, options)
    if plan.is_gathered:
        count_blanks_as_zero(plan)
    if designs and not len(plan.table.fetch(plan.weighed().select("bad").head(1))["bad"]):
        return Planned(plan, None, ())  # the scan then says that there are no rows
    facts = DesignFacts([each.kind for each in designs])
    findings = [finding for each in designs for finding in each.prepare(plan, options, facts)]
    is_by_row = (
        part == "log" and plan.policies and not plan.is_gathered and facts.has_logging_policy
    )
    if is_by_row and not (plan.graded or options.to_audit) and header.table is survey.tables[0]:
        findings += unnamed_gathering(plan, options)
    return Planned(plan, facts if designs else None, findings)


def _of_a_target(
    header: Header, asked: Sequence[Design], request: Request, survey: Survey
) -> tuple[list[Design], Request, list[Finding]]:
    """Its rewards mean what the log's do only if it has the columns of every design."""
    options = request.options
    lacking = [x for each in asked for x in each.columns(options) if x and header.find(x) is None]
    held = [x for x in asked if x is not EVAL_SET and not set(x.columns(options)) & set(lacking)]
    reward = options.reward or "reward"
    if not (asked or options.eval_set) or not request.with_rewards:
        return held, request, []
    has_rewards = header.find(reward) is not None and survey.once(is_filled, reward)
    if has_rewards and not (lacking or options.eval_set):
        return held, request, []
    why = (
        f"It has no {listing(lacking)}, as the log has." if lacking else "Add them to the eval set."
    )
    unused = [decisions_unused(why)] * bool(has_rewards or EVAL_SET in asked)
    return held, replace(request, with_rewards=False, with_decisions=False), unused
