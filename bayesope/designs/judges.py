"""Judges: proxies on every row, and the true reward on a few. grading.py joins the two."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import narwhals as nw
import numpy as np

from bayesope.columns.header import Header
from bayesope.columns.plan import LARGEST, Plan, is_given, read_or_blank
from bayesope.columns.roles import within_range
from bayesope.columns.survey import Survey
from bayesope.designs.design import Design, DesignFacts
from bayesope.designs.grading import Reach, Slot, allow_for_unseen, band, completion, grading_keys
from bayesope.designs.passes import COPIES, overall, totals, where
from bayesope.limits import MAX_LEVELS
from bayesope.names import quoted
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.table import Field, Frame


def read_proxy(plan: Plan, alias: str, column: int) -> None:
    wanted = "a judge's score on every row, with no gaps (fill them, or drop it from --proxy)"
    plan.read_number(alias, column, -(LARGEST**0.5), LARGEST**0.5, wanted)


def _read_reward(plan: Plan, header: Header, options: ReadOptions) -> None:
    for at, name in enumerate(options.proxy or ()):
        if (column := header.find(name)) is None:
            raise header.lacks(f"proxy column {quoted(name)}", "proxy")
        read_proxy(plan, f"proxy{at}", header.give(column, "proxy"))
    column = header.take("reward", options.reward)
    if column is None and options.to_audit:
        plan.read("reward", plan.fields["proxy0"].column, "number")
        plan.derived["reward"] = nw.lit(None, nw.Float64)
        return
    read_or_blank(
        plan, "reward", header.require("reward", options.reward) if column is None else column
    )
    if not (options.episode or options.slate):
        plan.rules += within_range(plan, "reward", options, blank=~is_given("reward"))


def read_keys(plan: Plan, options: ReadOptions) -> None:
    """Any action that is one of a few. Before the rows are gathered."""
    if plan.action is None or options.arm or options.episode or options.slate:
        return
    if len(plan.survey.once(Survey.keys, plan.table.columns[plan.action])) <= MAX_LEVELS:
        plan.fields["taken"] = Field(plan.action, "key")


def stake(plan: Plan) -> nw.Expr:
    """The power of 2 that is nearest to a row's largest weight, and at least 0."""
    largest = nw.max_horizontal(nw.lit(1.0), *(nw.col(f"w{n}").abs() for n in plan.numbers))
    return (largest.log() / float(np.log(2)) + 0.5).floor()


def no_grades(plan: Plan) -> InputError:
    return InputError(
        f"No row of {plan.table.name} has a grade, so nothing shows how the judge errs. Grade "
        "some, which `bayesope audit --grades` picks; or, to trust the judge, make it the --reward."
    )


def slopes(
    plan: Plan, slots: Sequence[Slot], proxies: Sequence[Sequence[str]], arm: str | None
) -> np.ndarray:
    """Of the reward on each slot's proxies, within arms and common to all.

    Least squares, times 1 - 1 / F where that is positive, so that a useless judge costs nothing
    (James and Stein, 1961).
    """
    size = len(proxies[0]) + 2
    sums: dict[str, nw.Expr] = {}
    pairs = list(combinations_with_replacement(range(size), 2))
    for slot, own in zip(slots, proxies, strict=True):
        terms = [nw.lit(1.0), *map(nw.col, own), slot.reward]
        sums |= {
            f"{slot.name}_{i}_{j}": where(slot.graded, COPIES * terms[i] * terms[j])
            for i, j in pairs
        }
    table = totals(plan, plan.decided(), [arm] if arm else [], sums)
    flat = table[list(sums)].to_numpy().reshape(-1, len(pairs))
    flat = flat[flat[:, 0] > 0]
    products, (first, second) = np.zeros((len(flat), size, size)), np.transpose(pairs)
    products[:, first, second] = products[:, second, first] = flat
    within = (products - products[:, :, :1] * products[:, :1] / products[:, :1, :1]).sum(0)[1:, 1:]
    varies = within.diagonal()[:-1] > 1e-9 * products.sum(0).diagonal()[1:-1]
    scale = np.where(varies, within.diagonal()[:-1], np.inf) ** -0.5
    inverse = np.linalg.pinv(within[:-1, :-1] * np.outer(scale, scale), 1e-9, hermitian=True)
    found = scale * (inverse @ (scale * within[:-1, -1]))
    explained, freedom = found @ within[:-1, -1], flat[:, 0].sum() - len(flat) - varies.sum()
    if explained <= 0 or freedom < 1:
        return 0 * found
    return np.asarray(
        found * max(1 - varies.sum() * (within[-1, -1] - explained) / freedom / explained, 0)
    )


def weighted_sum(columns: Sequence[str], factors: np.ndarray) -> nw.Expr:
    return nw.sum_horizontal(nw.col(x) * y for x, y in zip(columns, factors.tolist(), strict=True))


def _prepare(plan: Plan, options: ReadOptions, facts: DesignFacts) -> list[Finding]:
    facts.proxies = list(options.proxy or ())
    if options.to_audit:
        return []
    graded, proxies = is_given("reward"), [f"proxy{at}" for at in range(len(facts.proxies))]
    counts = {
        f"g{n}": where(graded, COPIES * nw.col(f"w{n}").abs().clip(None, 1.0)) for n in plan.numbers
    }
    grade = nw.when(graded).then(nw.col("r"))
    seen = overall(
        plan,
        plan.decided(),
        counts | {"all": where(graded, COPIES)},
        {"least": grade},
        {"most": grade},
    )
    if not seen["all"]:
        raise no_grades(plan)
    facts.graded_rows = seen["all"]
    facts.grades = {name: seen[f"g{n}"] for n, name in enumerate(plan.policies, 1)}
    plan.ranges["r"], plan.graded = (seen["least"], seen["most"]), True

    arm = next((each for each in ("arm", "taken") if each in plan.fields), None)
    if facts.paired:  # its other arms' scores show how hard a request is
        peers = {f"{x}_peers": nw.col(x).mean().over("unit") for x in proxies}
        plan.deciding.append(lambda rows: rows.with_columns(**peers))
        proxies = [*proxies, *peers]
    slot = Slot("judged", graded, nw.col("r"), nw.col("guess"))
    guess = weighted_sum(proxies, slopes(plan, [slot], [proxies], arm))
    # A slope cannot be learnt from grades of one score, so the bands are of a raw one.
    bands = {"band": band(plan, nw.col(proxies[0]))}
    bands |= {"guessed_band": band(plan, guess)} if len(facts.proxies) > 1 else {}
    plan.deciding.append(lambda rows: rows.with_columns(guess=guess, **bands, stake=stake(plan)))
    keys = [*bands, *["stake"] * (arm != "arm"), *grading_keys(plan)]
    reach = Reach.of(*plan.ranges["r"], options.reward_range)
    completed, _, unseen = completion(plan, [slot], keys, reach, arm)

    def judged(rows: Frame) -> Frame:
        found = {"r": nw.col("judged"), "excess": where(graded, nw.col("excess"))}
        for n in (0, *plan.numbers):
            weight = nw.col(f"w{n}") if n else nw.lit(1.0)
            found[f"g{n}"] = nw.col("judged_g") * weight.abs().clip(None, 1.0)
            found |= {f"{x}{n}": nw.col(f"judged_{x}") * weight * weight for x in "ue"}
        return completed(rows).with_columns(**found)

    plan.deciding.append(judged)
    return allow_for_unseen(facts, dict.fromkeys(plan.policies, unseen[0]), reach.width / 2)


JUDGES = Design(
    kind="judges",
    name="--proxy",
    asked=lambda header, options: options.proxy,
    columns=lambda options: list(options.proxy or ()),
    readers={"reward": _read_reward},
    prepare=_prepare,
)
