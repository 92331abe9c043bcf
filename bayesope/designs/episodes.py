"""Episodes, by per-decision importance sampling (Precup, Sutton and Singh, 2000).

With c_t the product of the weights up to step t, a candidate's outcome and its weight are

    y = sum of c_t r_t,        w = 1 + sum of b_t (c_t - c_(t-1))

where b_t is the size of the reward still to come at step t, over that at the first. w has mean 1,
so the valuation's y - w x guess subtracts the baseline b_t x guess from each step.
"""

import narwhals as nw
import numpy as np
import pandas as pd

from bayesope.columns.header import Header
from bayesope.columns.plan import Plan, Rule
from bayesope.designs.design import Design, DesignFacts
from bayesope.designs.gathering import (
    FIRST_LOOK,
    ID,
    READERS,
    add_up_allowances,
    gather,
    look_at_rewards,
    read_id,
)
from bayesope.designs.passes import MASS, Terms, joined, totals, where
from bayesope.limits import MAX_STEPS
from bayesope.names import listing, quoted
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.table import Frame

_LEAST_WEIGHT, _LARGEST_LOG = 1e-300, 100.0
# Steps x factors. Up to this, an episode's steps become columns, which spares sorting the rows.
_MOST_SIDE_BY_SIDE = 48
_FEW_EPISODES = 30
_HEAVY = 10.0  # the weights' second moment, below which few episodes are not their fault
_NOTABLE = 0.02  # of the reward


def _read_episode(plan: Plan, header: Header, options: ReadOptions) -> None:
    read_id(plan, header.require("episode", options.episode), "episode")


def _read_step(plan: Plan, header: Header, options: ReadOptions) -> None:
    column = header.require("step", options.step)
    step = plan.read("step", column, "number")
    holds = (step >= 0) & (step <= MAX_STEPS) & (step == step.floor())
    wanted = f"the step's number in its episode: a whole number up to the limit of {MAX_STEPS:,}"
    plan.rules.append(Rule(holds, (column,), wanted))


def _prepare(plan: Plan, options: ReadOptions, facts: DesignFacts) -> list[Finding]:
    add_up_allowances(plan, facts)
    sums = {f"w{n}": MASS * nw.col(f"w{n}") * nw.col(f"w{n}") for n in plan.numbers}
    sums |= {f"d{n}": nw.col(f"d{n}") for n in plan.numbers}
    sums |= {"size": MASS * nw.col("r").abs()} if plan.outcomes else {}
    steps = totals(plan, plan.weighed(), ["step"], sums)
    first = float(steps["step"].iloc[0])
    if first > 1:
        raise InputError(
            f"In {plan.table.name}, no episode has a step before {first:g}. Give whole episodes, "
            "and number their steps from 0 or from 1."
        )
    # An arm is drawn once, and a grade is of the whole: then only the last product counts.
    plan.own_rewards = bool(plan.policies) and not (options.arm or options.proxy)
    if plan.outcomes and len(steps) > 1:
        plan.own_rewards &= bool(steps["size"][1:].any())  # the outcome may be on the first row
        rows = plan.weighed() if options.proxy else plan.weighed().head(FIRST_LOOK)
        look_at_rewards(plan, rows, options, "episode", nw.col("step"))
    baselines = np.ones(len(steps))
    if plan.own_rewards and steps["size"].any():
        to_come = (steps["size"][::-1].cumsum()[::-1] / steps["mass"]).to_numpy()
        baselines = np.minimum.accumulate(to_come / to_come[0])
    by_step = pd.DataFrame({"step": steps["step"], "baseline": baselines})
    departing = [f"d{n}" for n in plan.numbers if steps[f"d{n}"].any()]
    factors = [*(f"log{n}" for n in plan.numbers), *departing, *plan.outcomes * plan.own_rewards]
    is_short = len(steps) * max(len(factors), 4) <= _MOST_SIDE_BY_SIDE

    def in_order(rows: Frame, **more: nw.Expr) -> Frame:
        """With `bad` where a step is not the next one."""
        running = {x: y.over(ID, order_by="step") for x, y in more.items()}
        place = nw.col("step").cum_count().over(ID, order_by="step")
        rows = rows.with_columns(**running, place=place)
        return rows.with_columns(
            bad=nw.col("bad") + where(nw.col("place") != nw.col("step") - first + 1)
        )

    def terms(rows: Frame) -> tuple[Frame, Terms]:
        logs = {f"log{n}": nw.col(f"w{n}").clip(_LEAST_WEIGHT, None).log() for n in plan.numbers}
        rows = rows.with_columns(**logs) if logs else rows
        found = {"log_propensity": nw.col("propensity").log()} if plan.policies else {}
        if is_short:
            place = nw.col("step") - first
            found |= {"steps": nw.lit(1.0), "seen": 2.0 ** place.clip(None, len(steps))}
            for at in range(len(steps)):
                found |= {f"{x}_{at}": where(place == at, nw.col(x)) for x in factors}
            return rows, found
        rows = in_order(rows, **{f"{x}_so_far": nw.col(x).cum_sum() for x in logs})
        so_far, own = ({x: nw.col(x + y) for x in z} for y, z in (("_so_far", logs), ("", factors)))
        found |= _of_a_step(plan, own, so_far, nw.col("baseline"))
        return joined(plan, rows, by_step, ["step"]), found

    def multiplied(rows: Frame) -> Frame:
        """n powers of 2 add up to 2^n - 1 only if they are the first n."""
        each = []
        for at, baseline in enumerate(baselines.tolist()):
            own = {x: nw.col(f"{x}_{at}") for x in factors}
            logs = (f"log{n}" for n in plan.numbers)
            so_far = {x: nw.sum_horizontal(f"{x}_{t}" for t in range(at + 1)) for x in logs}
            each.append(_of_a_step(plan, own, so_far, nw.lit(baseline)))
        faulty = where(nw.col("seen") != 2.0 ** nw.col("steps").clip(None, 99) - 1)
        sums = {name: nw.sum_horizontal(step[name] for step in each) for name in each[0]}
        return rows.with_columns(**sums, bad=nw.col("bad") + faulty)

    def refuse() -> None:
        faulty = in_order(plan.weighed()).filter(nw.col("bad") > 0).select(ID).sort(ID).head(1)
        for name in plan.table.fetch(faulty)[ID].tolist():
            own = plan.rows().filter(nw.col(ID) == name).select("step").head(2 * MAX_STEPS)
            raise _out_of_order(plan, name, plan.table.fetch(own)["step"].astype(int), int(first))

    plan.faults.append(refuse)
    gather(plan, options, "episode", terms, nw.col("step") == first)
    plan.deciding += [multiplied] * is_short
    if not plan.policies:
        return []
    weights = {
        f"w{n}": where(nw.col(f"w{n}") > 1e-9 - 1, 1 + nw.col(f"w{n}")) for n in plan.numbers
    }
    plan.deciding.append(lambda rows: rows.with_columns(**weights))
    return [] if options.arm else _too_long(plan, steps, is_whole=not plan.own_rewards)


def _of_a_step(plan: Plan, own: Terms, so_far: Terms, baseline: nw.Expr) -> dict[str, nw.Expr]:
    """Its terms of w, d and y, from its own factors and the sums of the log weights up to it."""
    found = {}
    for n in plan.numbers:
        total, last = so_far[f"log{n}"], own[f"log{n}"]
        now, before = (x.clip(None, _LARGEST_LOG).exp() for x in (total, total - last))
        found[f"w{n}"] = baseline * (now - before)
        found[f"d{n}"] = baseline * before * own[f"d{n}"] if f"d{n}" in own else nw.lit(0.0)
        for outcome in plan.outcomes if plan.own_rewards else ():
            found[f"y{n}{outcome.removeprefix('r')}"] = now * own[outcome]
    return found


def _out_of_order(plan: Plan, name: object, steps: np.ndarray, first: int) -> InputError:
    uses = np.bincount(steps)[first:]
    repeated, missing = (first + np.flatnonzero(each) for each in (uses > 1, uses == 0))
    fault = f"repeats step {repeated[0]}" if len(repeated) else f"lacks step {missing[0]}"
    return InputError(
        f"In {plan.table.name}, the episode {quoted(name)} {fault}. Give each episode a name of "
        f"its own, and one row for every step from {first} on."
    )


def _too_long(plan: Plan, steps: pd.DataFrame, is_whole: bool) -> list[Finding]:
    """By the episodes that each step is expected to be worth, n_t / the product of E w_s^2.

    Unlike the weights' own effective size, that counts the heavy episodes that the log missed.
    """
    size = steps["mass" if is_whole or not steps["size"].any() else "size"].to_numpy()
    to_come = size / size[0] if is_whole else size[::-1].cumsum()[::-1] / size.sum()
    found = []
    for n, name in enumerate(plan.policies, 1):
        moment = np.log((steps[f"w{n}"] / steps["mass"]).to_numpy().clip(1)).cumsum()
        worth = steps["copies"].to_numpy() * np.exp(-moment)
        thin = (worth < _FEW_EPISODES) & (moment > np.log(_HEAVY)) & (to_come > _NOTABLE)
        for at in np.flatnonzero(thin)[:1]:
            step = int(steps["step"].iloc[at])
            message = (
                f"The episodes are too long for this log from step {step}: for {listing([name])} "
                f"they are worth {worth[at]:.1f} episodes there, with {to_come[at]:.0%} of the "
                "reward still to come. Log more episodes, or under a policy closer to it."
            )
            details = {"step": step, "share": float(to_come[at])}
            found.append(Finding("episodes_long", message, name, details))
    return found


EPISODES = Design(
    kind="episodes",
    name="--episode",
    asked=lambda header, options: options.episode,
    columns=lambda options: [options.episode, options.step],
    readers={"episode": _read_episode, "step": _read_step, **READERS},
    prepare=_prepare,
    gathers=True,
)
