"""Slates. A row is a slot, with the weight w_j, and a page's reward is the sum of its rows'.

For a page's one reward the weight is the pseudo-inverse's, 1 + sum of (w_j - 1), which needs slots
that are drawn independently and a reward that adds up (Swaminathan and others, 2017). With rewards
by slot, the outcome is the sum of w_j r_j, and the weight the mean of w_j. What interactions.py
finds against either is allowed for.
"""

from typing import NamedTuple

import narwhals as nw
import numpy as np

from bayesope.columns.header import Header
from bayesope.columns.plan import Plan
from bayesope.columns.times import PERIOD
from bayesope.designs.design import Design, DesignFacts
from bayesope.designs.gathering import (
    FEWEST_SHOWING,
    FIRST_LOOK,
    ID,
    READERS,
    add_up_allowances,
    gather,
    look_at_rewards,
    read_id,
)
from bayesope.designs.interactions import interactions
from bayesope.designs.passes import Terms, grouped, overall, residuals
from bayesope.names import listing
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.table import Field, Frame

_REPEATS_EXPECTED = 7.0  # so that none is no chance
_SHOWN, _ALARM = 2.3, 3.3  # standard errors, of an interaction and of dependent slots


class _Form(NamedTuple):
    by_slot: bool
    is_ranking: bool  # no page repeats an action


def _read_slate(plan: Plan, header: Header, options: ReadOptions) -> None:
    read_id(plan, header.require("slate", options.slate), "page")


def _prepare(plan: Plan, options: ReadOptions, facts: DesignFacts) -> list[Finding]:
    add_up_allowances(plan, facts)
    findings, is_drawn = [], bool(plan.policies) and not options.arm  # slot by slot
    form = _form(plan, options) if plan.outcomes else _Form(False, False)
    plan.own_rewards = facts.rewards_by_slot = is_drawn and form.by_slot and not options.proxy
    if is_drawn and form.is_ranking and not plan.own_rewards:
        raise InputError(
            f"The pages of {plan.table.name} are rankings without repeats, so their slots were not "
            "drawn independently, and a page's one reward cannot be shared among them. Give each "
            "slot's own reward; or give a row for each page, with the whole ranking's propensity."
        )
    if is_drawn:
        findings = _allow_for_interactions(
            plan, facts, _slot_fields(plan, options) if form.is_ranking else {}
        )

    def terms(rows: Frame) -> tuple[Frame, Terms]:
        found = {"slots": nw.lit(1.0)}
        for n in plan.numbers:
            weight = nw.col(f"w{n}")
            found |= {
                f"w{n}": weight,
                f"d{n}": nw.col(f"d{n}"),
                "log_propensity": nw.col("propensity").log(),
            }
            for outcome in plan.outcomes if plan.own_rewards else ():
                found[f"y{n}{outcome.removeprefix('r')}"] = weight * nw.col(outcome)
        return rows, found

    def weighed(rows: Frame) -> Frame:
        slots = nw.col("slots")
        found = {"propensity": (nw.col("log_propensity") / slots).exp()}
        for n in plan.numbers:
            weight, departed = nw.col(f"w{n}"), nw.col(f"d{n}")
            is_mean = plan.own_rewards or not is_drawn
            found[f"w{n}"] = weight / slots if is_mean else 1 + weight - slots
            found[f"d{n}"] = departed / slots if is_mean else departed
        return rows.with_columns(**found)

    alike = [alias for role, alias in plan.groups.items() if role != PERIOD]
    gather(plan, options, "page", terms, alike=alike)
    plan.deciding += [weighed] * bool(plan.policies)
    return findings


def _slot_fields(plan: Plan, options: ReadOptions) -> dict[str, Field]:
    """`slot` and `shown`, where the table has them."""
    position = Header(plan.table).find_any(options.position or "position", "slot", "rank")
    found = {} if position is None else {"slot": Field(position, "number")}
    return found | ({} if plan.action is None else {"shown": Field(plan.action, "label")})


def _form(plan: Plan, options: ReadOptions) -> _Form:
    extra = _slot_fields(plan, options)
    rows, slot = (
        plan.weighed(extra).head(FIRST_LOOK),
        nw.col("slot") if "slot" in extra else nw.lit(0.0),
    )
    paid = look_at_rewards(
        plan, plan.weighed(extra) if options.proxy else rows, options, "page", slot
    )
    by_slot = max(paid["paid_twice"], min(paid["paid_late"], paid["paid_early"])) >= FEWEST_SHOWING
    chance, slots = nw.col("propensity") if plan.policies else nw.lit(1.0), nw.col("slots")
    sums = {"slots": nw.lit(1.0), "chance": chance, "inverse": 1 / chance}
    most = {name: nw.col(name) for name in ("bad", "mass", "copies")}
    counts = {"inverse": nw.col("inverse"), "slots": slots}
    counts["repeats"] = nw.col("chance") * (slots - 1) / 2  # expected, if slots were drawn alike
    seen = overall(plan, grouped(rows, [ID], sums, most=most), counts, most={"longest": slots})
    if plan.action is None or not plan.policies or seen["repeats"] < _REPEATS_EXPECTED:
        return _Form(by_slot, False)
    pairs, actions = (_distinct(plan, rows, *keys) for keys in ((ID, "shown"), ("shown",)))
    if "slot" not in extra:  # E 1 / propensity is the number of a slot's actions
        overlap = seen["inverse"] / seen["slots"] * seen["longest"] / actions
    else:
        overlap = _distinct(plan, rows, "slot", "shown") / actions
    return _Form(by_slot, pairs == seen["slots"] and overlap > 1.2)


def _distinct(plan: Plan, rows: Frame, *keys: str) -> int:
    return int(plan.table.fetch(rows.select(keys).unique().select(size=nw.len()))["size"][0])


def _allow_for_interactions(
    plan: Plan, facts: DesignFacts, of_ranking: dict[str, Field]
) -> list[Finding]:
    """A ranking's items depend on one another, so what each earns in its slot is taken off."""
    rows = plan.weighed(of_ranking)
    by_metric = residuals(plan, rows)
    if of_ranking:
        raw = {f"residual{at}": each for at, each in enumerate(by_metric.values())}
        left = {x: nw.col(x) - nw.col(x).mean().over(*of_ranking) for x in raw}
        rows = rows.with_columns(**raw).with_columns(**left)
        by_metric = dict(zip(by_metric, map(nw.col, raw), strict=True))
    found, findings = interactions(plan, rows, ID, by_metric), []
    is_dependent = found.dependence.beyond(_ALARM)[0]
    missed = [found.pairing, *[found.crossing] * plan.own_rewards]
    allowed = np.sqrt(sum(np.where(x.beyond(_SHOWN), x.mean**2 + x.error**2, 0) for x in missed))
    if is_dependent.any() and not plan.own_rewards:
        message = (
            "The slots of a page were not drawn independently, so its one reward cannot be shared "
            "among them. Give each slot's own reward, or a row and a propensity for each page."
        )
        return [Finding("slots_dependent", message)]
    for metric, own in zip(by_metric, allowed.tolist(), strict=True):
        earlier = facts.allowances.get(metric, {})
        facts.allowances[metric] = {
            name: float(np.hypot(earlier.get(name, 0.0), each))
            for name, each in zip(plan.policies, own, strict=True)
        }
    if names := [name for name, each in zip(plan.policies, allowed[0], strict=True) if each]:
        message = (
            f"One slot's action seems to bear on what the others earn. The intervals of "
            f"{listing(names)} allow for that."
        )
        findings.append(Finding("slots_interact", message, details={"policies": names}))
    return findings


SLATES = Design(
    kind="pages",
    name="--slate",
    asked=lambda header, options: options.slate,
    columns=lambda options: [options.slate],
    readers={"slate": _read_slate, **READERS},
    prepare=_prepare,
    gathers=True,
)
