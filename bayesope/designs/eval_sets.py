"""An eval set: each row has every model's reward, so each policy has its own, with the weight 1.

A model that some rows lack is compared with the baseline on the rows that have both: grading.py
completes their difference. Policy 0 is the models' mean.
"""

from collections.abc import Sequence

import narwhals as nw
import numpy as np

from bayesope.columns.header import Header, named_sources
from bayesope.columns.plan import Plan, Rule, is_given, read_or_blank
from bayesope.columns.policies import picked
from bayesope.columns.roles import within_range
from bayesope.designs.design import Design, DesignFacts, nothing, with_baseline
from bayesope.designs.grading import Reach, Slot, allow_for_unseen, band, completion, grading_keys
from bayesope.designs.judges import no_grades, read_proxy, slopes, weighted_sum
from bayesope.designs.passes import COPIES, overall, where
from bayesope.limits import MAX_POLICIES, check_limit
from bayesope.names import after_prefix, column_key, listing, lowered, quoted
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.table import Frame


def by_model(header: Header, prefix: str) -> dict[str, int]:
    """The columns `<prefix>_<name>` or `<prefix>:<name>`, by name."""
    found: dict[str, int] = {}
    for at, column in enumerate(header.table.columns):
        if name := after_prefix(column, prefix) or after_prefix(
            column.replace(":", "_", 1), prefix
        ):
            if column_key(name) in map(column_key, found):
                raise InputError(
                    f"{header.table.name} has two columns like {quoted(column)}. Keep one."
                )
            found[name] = at
    return dict(sorted(found.items()))


def _models(header: Header, options: ReadOptions) -> dict[str, int]:
    return by_model(header, options.reward or "reward")


def _is_eval_set(header: Header, options: ReadOptions) -> bool:
    logged = header.find_any(options.reward or "reward", options.propensity or "propensity")
    return logged is None and len(_models(header, options)) > 1


def _of_each_model(header: Header, name: str, role: str, models: Sequence[str]) -> list[int]:
    """`<name>_<model>` for each; or, of a denominator, the one column `name`."""
    offered = {column_key(model): at for model, at in by_model(header, name).items()}
    shared = header.find(name) if role == "per" else None
    found = [offered.get(column_key(model), shared) for model in models]
    if lacking := [f"{name}_{x}" for x, at in zip(models, found, strict=True) if at is None]:
        raise header.lacks(f"{role} column {listing(lacking)}", role)
    return [header.give(at, role) for at in found if at is not None]


def _read(plan: Plan, header: Header, options: ReadOptions) -> None:
    """Model j has r_j, k1_j... and proxy0_j...; policy n is a model, or has the key choice{n}."""
    models = _models(header, options)
    check_limit(len(models), MAX_POLICIES, "models", "Drop some of their columns.")
    for at, column in enumerate(models.values()):
        read_or_blank(plan, f"r_{at}", header.give(column, "reward"))
        plan.rules += within_range(plan, f"r_{at}", options, blank=~is_given(f"r_{at}"))
    plan.fields["reward"] = plan.fields["r_0"]
    plan.metrics = tuple(sorted(options.metrics, key=column_key))
    for number, name in enumerate(plan.metrics, 1):
        is_per = column_key(name) == column_key(options.per)
        plan.per = name if is_per else plan.per
        for at, column in enumerate(_of_each_model(header, name, options.metrics[name], [*models])):
            read_or_blank(plan, alias := f"k{number}_{at}", column)
            if is_per:
                holds = ~is_given(alias) | (nw.col(alias) >= 0)
                plan.rules.append(Rule(holds, (column,), "a denominator of 0 or more"))
    for number, name in enumerate(options.proxy or ()):
        for at, column in enumerate(_of_each_model(header, name, "proxy", [*models])):
            read_proxy(plan, f"proxy{number}_{at}", column)
    _read_policies(plan, header, options, [*models])


def _read_policies(plan: Plan, header: Header, options: ReadOptions, models: list[str]) -> None:
    routers = header.prefixed("choice")
    if twice := [name for name in routers if column_key(name) in map(column_key, models)]:
        raise InputError(
            f"{listing(twice)} is both a model and a router. Rename its choice_ column."
        )
    wanted = None if options.policies is None else named_sources(options.policies, "policy")
    wanted = wanted and {name: after_prefix(x, "choice") or x for name, x in wanted.items()}
    wanted = with_baseline(wanted, [*models, *routers], options)
    chosen = picked({name: name for name in (*models, *routers)}, wanted)
    if missing := [name for name in wanted or () if name not in chosen]:
        raise header.lacks(f"model or router {listing(missing)}", "policies")
    check_limit(len(chosen), MAX_POLICIES, "policies", "Choose among them with --policies.")
    plan.policies, plan.own_rewards = tuple(sorted(chosen)), True
    plan.derived["propensity"], plan.untestable = nw.lit(1.0), "an eval set has no propensities"
    for number, name in enumerate(map(chosen.__getitem__, plan.policies), 1):
        plan.derived[f"p{number}"] = nw.lit(1.0)
        if name not in routers:
            plan.derived[f"model{number}"] = nw.lit(models.index(name))
            continue
        column = header.give(routers[name], "chosen action")
        choice = plan.read(f"choice{number}", column, "key").str.replace_all(r"[ _-]+", "_")
        model = nw.lit(-1)
        for at, each in enumerate(models):
            spelt = list({column_key(each), lowered(each).replace(" ", "_").replace("-", "_")})
            model = nw.when(choice.is_in(spelt)).then(at).otherwise(model)
        plan.derived[f"model{number}"] = model
        wanted_model = f"a model that has a column of rewards ({listing(models)})"
        plan.rules.append(
            Rule(nw.col(f"model{number}") >= 0, (column,), wanted_model, list_all=True)
        )


def _prepare(plan: Plan, options: ReadOptions, facts: DesignFacts) -> list[Finding]:
    models = [*_models(Header(plan.table), options)]
    facts.proxies, size = list(options.proxy or ()), len(models)
    if options.to_audit:
        plan.own_rewards = False
        return []
    capped = {
        f"r_{at}": nw.when(is_given(f"r_{at}")).then(plan.capped(nw.col(f"r_{at}")))
        for at in range(size)
    }
    excess = nw.mean_horizontal(where(is_given(x), nw.col(x) - y) for x, y in capped.items())
    plan.weighing.append(lambda rows: rows.with_columns(**capped, excess=excess))
    findings = []
    for outcome in plan.outcomes:
        filled, unseen = _complete(plan, outcome, models, options)
        if outcome == "r" and plan.graded:
            facts.graded_rows, by_name = (
                float(filled.min()),
                dict(zip(models, filled.tolist(), strict=True)),
            )
            facts.grades = {name: by_name.get(name, facts.graded_rows) for name in plan.policies}
            own = dict(zip(models, unseen.tolist(), strict=True))
            shares = {name: own.get(name, max(own.values())) for name in plan.policies}
            reach = Reach.of(*plan.ranges["r"], options.reward_range)
            findings = allow_for_unseen(facts, shares, reach.width / 2)

    def of_policy(column: str, number: int) -> nw.Expr:
        model = nw.col(f"model{number}")
        if f"choice{number}" not in plan.fields:
            return nw.col(column.format(_model_of(plan, number, models, options)))
        return nw.sum_horizontal(
            where(model == at, nw.col(column.format(at))) for at in range(size)
        )

    def outcomes(rows: Frame) -> Frame:
        found = {}
        for outcome in plan.outcomes:
            own = f"{outcome}_{{}}"
            found[outcome] = nw.mean_horizontal(own.format(at) for at in range(size))
            found |= {f"y{n}{outcome.removeprefix('r')}": of_policy(own, n) for n in plan.numbers}
        for part in "gue" if plan.graded else ():
            own, share = f"r_{{}}_{part}", 1 if part == "g" else size
            found[f"{part}0"] = nw.mean_horizontal(own.format(at) for at in range(size)) / share
            found |= {f"{part}{n}": of_policy(own, n) for n in plan.numbers}
        return rows.with_columns(**found)

    plan.deciding.append(outcomes)
    return findings


def _model_of(plan: Plan, number: int, models: Sequence[str], options: ReadOptions) -> int:
    name = plan.policies[number - 1]
    source = named_sources(options.policies, "policy").get(name, name)
    return list(map(column_key, models)).index(column_key(source))


def _complete(
    plan: Plan, outcome: str, models: Sequence[str], options: ReadOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in each model's blanks of one outcome. Gives (model,) `grades` and `unseen`."""
    columns = [f"{outcome}_{at}" for at in range(len(models))]
    given = [nw.when(is_given(x)).then(nw.col(x)) for x in columns]
    counts = {x: where(is_given(x), COPIES) for x in columns}
    ends = {"least": nw.min_horizontal(given)}, {"most": nw.max_horizontal(given)}
    seen = overall(plan, plan.decided(), counts, *ends)
    filled = np.array([seen[x] for x in columns])
    if not filled.any():
        raise no_grades(plan) if outcome == "r" else _no_values(plan, outcome)
    plan.ranges[outcome] = seen["least"], seen["most"]
    if (filled == seen["copies"]).all():
        return filled, 0 * filled
    plan.graded |= outcome == "r"
    if outcome != "r" and not filled.all():
        raise _no_values(plan, columns[filled.argmin()])
    slots = [Slot(x, is_given(x), nw.col(x), nw.lit(0.0)) for x in columns]
    keys, stated = grading_keys(plan), options.reward_range if outcome == "r" else None
    reach = Reach.of(seen["least"], seen["most"], stated)
    if outcome == "r" and options.proxy:
        proxies = [
            [f"proxy{n}_{at}" for n in range(len([*options.proxy]))] for at in range(len(slots))
        ]
        by_proxy = enumerate(zip(*proxies, strict=True))
        peers = {f"peers{n}": nw.mean_horizontal(*each) for n, each in by_proxy}
        plan.deciding.append(lambda rows: rows.with_columns(**peers))  # how hard the row is
        proxies = [[*own, *peers] for own in proxies]
        common = slopes(plan, slots, proxies, None)
        slots = [
            x._replace(guess=weighted_sum(y, common)) for x, y in zip(slots, proxies, strict=True)
        ]
        banded = band(plan, nw.col("peers0"))
        plan.deciding.append(lambda rows: rows.with_columns(band=banded))
        found = completion(plan, slots, ["band", *keys], reach)
        plan.deciding.append(found.stage)
        return filled, found.unseen
    is_baseline = [column_key(name) == column_key(options.baseline) for name in models]
    first = int((filled * (1 + np.array(is_baseline))).argmax())  # unless it has under half
    anchor = slots.pop(first)
    gaps = {
        f"{x.name}_gap": nw.when(x.graded & anchor.graded).then(x.reward - anchor.reward)
        for x in slots
    }
    plan.deciding.append(lambda rows: rows.with_columns(**gaps))
    alone = completion(plan, [anchor], keys, reach)
    paired = [
        Slot(x.name, is_given(y), nw.col(y), x.guess) for x, y in zip(slots, gaps, strict=True)
    ]
    apart = completion(plan, paired, keys, reach)
    sums = {x.name: nw.col(x.name) + nw.col(anchor.name) for x in slots}
    plan.deciding.append(lambda rows: apart.stage(alone.stage(rows)).with_columns(**sums))
    grades = np.insert(apart.grades, first, filled[first])
    return grades, np.insert(apart.unseen, first, alone.unseen[0])


def _no_values(plan: Plan, alias: str) -> InputError:
    field = plan.fields.get(alias) or plan.fields[f"{alias}_0"]
    name = quoted(plan.table.columns[field.column])
    return InputError(f"In {plan.table.name}, column {name} is empty. Fill it in on some rows.")


EVAL_SET = Design(
    kind="eval_set",
    name="an eval set",
    asked=_is_eval_set,
    columns=lambda options: [],
    readers={"reward": _read}
    | dict.fromkeys(["metrics", "propensity", "policies", "predictions"], nothing),
    prepare=_prepare,
)
