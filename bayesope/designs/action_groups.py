"""Weights by an action's group, for catalogues (Saito and Joachims, 2022).

A candidate is valued as if it chose its own groups g, and the items inside them as the logger does:

    w = policy(g) x m / mean(1{g} m)

m is 1 if each item has one propensity. Otherwise the logger looked at the context, and m is
1 / propensity, which spreads each group evenly over its items.

That is biased as far as items differ within a group. With b the likely size of the bias, and v the
variance of the gap to the items' own weights, those get the share b^2 / (b^2 + v) of the weight,
and the interval allows for the rest. Where no difference shows, it still allows for one too small
to show, as far as the candidate rests on a few items.
"""

from dataclasses import replace

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import special

from bayesope.columns.header import Header
from bayesope.columns.plan import Plan, Stage
from bayesope.columns.policies import plan_policies, read_policy_table
from bayesope.designs.design import Design, DesignFacts, nothing
from bayesope.designs.passes import COPIES, MASS, joined, overall, residuals, totals, where
from bayesope.names import listing, quoted
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.table import Frame

GROUP = "action_group"
_SHOWN = 2.0  # standard errors, at which items are taken to differ
_PICKED = 1.5  # standard deviations, by which a candidate's items may differ from their groups
_FEW_ROWS = 30  # effective ones, of the items' own weights
# Equally likely standard deviations of a group's items, over the reward's: half-normal, scale 0.1.
_SPREADS = 0.1 * special.ndtri(np.linspace(0.5, 1, 200, endpoint=False))


def _read_group(plan: Plan, header: Header, options: ReadOptions) -> None:
    plan.read_filled(GROUP, header.require(GROUP, options.action_group), "the action's group")


def _read_policies(plan: Plan, header: Header, options: ReadOptions) -> None:
    """A policy table may list groups in place of items."""
    table, item = read_policy_table(options), header.find(options.action or "action")
    if item is not None:
        plan.read_filled("item", item, "the logged action")
    by_group = item is None or (table is not None and table.keys["action"] == table.group)
    plan_policies(
        plan, header, replace(options, action=options.action_group) if by_group else options
    )
    if item is not None:
        header.give(item, "action")
    if by_group:
        plan.action, plan.derived["item"] = item, nw.col(GROUP if item is None else "item")
    elif "action" in plan.fields:
        plan.fields["item"] = plan.fields["action"]  # with numbers spelt as the policies' are


def _prepare(plan: Plan, options: ReadOptions, facts: DesignFacts) -> list[Finding]:
    if not plan.policies:
        return []
    rows, chance = plan.weighed(), nw.col("propensity")
    by_metric = residuals(plan, rows)
    sums = {"inverse": MASS / chance, "squares": MASS * MASS / COPIES}
    for m, each in enumerate(by_metric.values()):
        sums |= {f"e{m}": MASS * each, f"ee{m}": MASS * each * each}
    items = totals(plan, rows, [GROUP, "item"], sums, {"least": chance}, {"most": chance})
    is_blind = (items["most"] <= items["least"] * 1.001).all() and items["least"].sum() < 1.02
    spread = nw.lit(1.0) if is_blind else 1 / chance
    groups = items.groupby(GROUP)["mass" if is_blind else "inverse"].sum() / items["mass"].sum()
    with_groups, knows_items, shares = _group_probabilities(plan, items)

    def weighed(rows: Frame) -> Frame:
        rows = joined(plan, with_groups(rows), groups.reset_index(name="reach"), [GROUP])
        weights = {
            f"coarse{n}": nw.col(f"coarse{n}") * spread / nw.col("reach") for n in plan.numbers
        }
        return rows.with_columns(**weights)

    between, likely = np.transpose([_item_variance(items, m) for m in range(len(by_metric))])
    bias, noise = _bias(plan, weighed(rows), by_metric, between, knows_items)
    unseen = np.zeros_like(bias)
    for at, chosen in shares.items():
        excess = _excess_shares(items, chosen)
        unlogged = chosen[~chosen.index.isin(items["item"])].to_numpy()
        unseen[:, at] = _PICKED * np.sqrt(likely * (excess @ excess + unlogged @ unlogged))
        if is_blind:
            gaps = [_favourites_gap(items, excess, m) for m in range(len(by_metric))]
            bias[:, at] = np.maximum(bias[:, at], gaps)
    exact = bias[0] ** 2 / (bias[0] ** 2 + noise[0] + 1e-300)  # (candidate,) the items' share
    for metric, each in zip(by_metric, np.sqrt(1 - exact) * np.maximum(bias, unseen), strict=True):
        facts.allowances[metric] = dict(zip(plan.policies, each.tolist(), strict=True))

    def blended(rows: Frame) -> Frame:
        found = {} if exact.any() else {"propensity": nw.col("reach") / spread}
        for n, share in enumerate(exact.tolist(), 1):
            found[f"w{n}"] = share * nw.col(f"w{n}") + (1 - share) * nw.col(f"coarse{n}")
            found[f"d{n}"] = nw.lit(0.0)
        return weighed(rows).with_columns(**found)

    plan.weighing.append(blended)
    plan.untestable = "the weights are those of groups"
    if not bias[0].any():
        return []
    message = (
        f"Actions differ within a {quoted(options.action_group)}. The intervals allow for that; "
        "finer groups would narrow them."
    )
    return [Finding("items_differ", message, details={"spread": float(np.sqrt(between[0]))})]


def _group_probabilities(
    plan: Plan, items: pd.DataFrame
) -> tuple[Stage, np.ndarray, dict[int, pd.Series]]:
    """A stage that adds each candidate's probability of the logged group, as coarse1, coarse2...

    Also (candidate,) whether it names items, so that its own weights mean something; and
    each item's share of its choices, by the candidate's position, where that is known.
    """
    listed = pd.DataFrame(plan.listed)
    known = items[["item", GROUP]]
    if GROUP in listed and "action" in listed and not listed["action"].equals(listed[GROUP]):
        known = pd.concat([known, listed[["action", GROUP]].set_axis(["item", GROUP], axis=1)])
    known = known.drop_duplicates()
    by_group = "action" in plan.fields and plan.fields["action"].column == plan.fields[GROUP].column
    if not by_group and len(twice := known["item"][known["item"].duplicated()]):
        raise InputError(
            f"The actions {listing(twice.unique())} are in several groups. Keep one for each."
        )
    group_of = dict(zip(known["item"], known[GROUP], strict=True))
    lookups, found, knows_items, shares = [], {}, [], {}
    for n, name in enumerate(plan.policies, 1):
        alias, coarse = f"p{n}", f"coarse{n}"
        knows_items.append(not by_group)
        if by_group:
            found[coarse] = nw.col(alias)
        elif alias in listed:
            chosen = listed[listed[alias] > 0]
            keys = [GROUP, *["position"] * ("position" in listed)]
            chosen = chosen.assign(**{GROUP: _groups(chosen["action"].tolist(), group_of, name)})
            lookups.append((chosen.groupby(keys)[alias].sum().reset_index(name=coarse), keys))
            found[coarse] = nw.col(coarse).fill_null(0.0)
            shares[n - 1] = chosen.groupby("action")[alias].sum()
        elif (choice := f"{alias}_choice") in plan.fields:
            chosen = totals(plan, plan.weighed(), [choice])
            knows_items[-1] = not set(chosen[choice]) <= set(known[GROUP]) - group_of.keys()
            named = chosen[choice].tolist()
            chosen[coarse] = _groups(named, group_of, name) if knows_items[-1] else named
            lookups.append((chosen[[choice, coarse]], [choice]))
            if knows_items[-1]:
                shares[n - 1] = chosen.set_index(choice)["mass"]
            found[coarse] = where(nw.col(coarse) == nw.col(GROUP))
        elif parts := plan.by_action.get(alias):
            spelt = {item.replace(" ", "_").replace("-", "_"): x for item, x in group_of.items()}
            pairs = zip(_groups([*parts], spelt, name), parts.values(), strict=True)
            found[coarse] = nw.sum_horizontal(
                where(nw.col(GROUP) == x, nw.col(y)) for x, y in pairs
            )
        else:
            raise InputError(
                f"{quoted(name)} gives only its probability of the logged action, and "
                "--action-group needs that of the whole group. Give it as choice_<name>, or in a "
                "--policy-table."
            )

    def stage(rows: Frame) -> Frame:
        for table, keys in lookups:
            rows = joined(plan, rows, table, keys)
        return rows.with_columns(**found)

    return stage, np.array(knows_items), {at: x / x.sum() for at, x in shares.items()}


def _groups(actions: list[str], group_of: dict[str, str], policy: str) -> list[str]:
    if unknown := [action for action in actions if action not in group_of]:
        raise InputError(
            f"{quoted(policy)} chooses {listing(unknown, 5)}, which the log never took, so their "
            "groups are unknown. List them in a --policy-table with the column of groups, or let "
            "it choose the group itself."
        )
    return [group_of[action] for action in actions]


def _item_variance(items: pd.DataFrame, metric: int) -> tuple[float, float]:
    """Of their true means within a group, by one-way analysis of variance.

    First the estimate, which is 0 unless it shows; then the posterior mean.
    """
    group = pd.factorize(items[GROUP])[0]
    mass, total, squares = (items[x].to_numpy() for x in ("mass", f"e{metric}", f"ee{metric}"))
    rows = mass**2 / items["squares"].to_numpy()
    count, size, weight = np.bincount(group), np.bincount(group, rows), np.bincount(group, mass)
    mean, freedom = np.bincount(group, total) / weight, (size - 1).clip(1e-9)
    variance = (np.bincount(group, squares) / weight - mean**2).clip(0) * size / freedom
    means = total / mass
    means -= (np.bincount(group, rows * means) / size)[group]
    excess = rows @ means**2 - (count - 1) @ variance
    repeats = ((size - count) / freedom).clip(0)
    noise = 2 * (count - 1) * repeats @ variance**2 + 1e-300
    slope = (size - np.bincount(group, rows**2) / size) @ repeats  # of the excess, in the variance
    grid, has_repeats = _SPREADS**2 * (size @ variance) / size.sum(), repeats.sum() >= 1e-6
    if not has_repeats:
        return 0.0, float(grid.mean())
    likely = special.softmax(-((excess - slope * grid) ** 2) / (2 * noise)) @ grid
    return float(excess / slope * (excess > _SHOWN * np.sqrt(noise))), float(likely)


def _excess_shares(items: pd.DataFrame, chosen: pd.Series) -> np.ndarray:
    """(item,) its share of a candidate's choices, less what the logger gives it in those groups."""
    share, mass = items["item"].map(chosen).fillna(0.0).to_numpy(), items["mass"].to_numpy()
    group = pd.factorize(items[GROUP])[0]
    return np.asarray(share - mass * (np.bincount(group, share) / np.bincount(group, mass))[group])


def _favourites_gap(items: pd.DataFrame, excess: np.ndarray, metric: int) -> float:
    """How far the items that a candidate chooses earn from their groups; 0 unless it shows.

    Every row of such an item counts, whatever was chosen there, so this sees more than its weights.
    A logger that looked at the context would confound it.
    """
    group = pd.factorize(items[GROUP])[0]
    mass, total, squares = (items[x].to_numpy() for x in ("mass", f"e{metric}", f"ee{metric}"))
    weight = np.bincount(group, mass)
    mean = np.bincount(group, total) / weight
    variance = (np.bincount(group, squares) / weight - mean**2).clip(0)[group]
    contrast, squared_mass = excess / mass, items["squares"].to_numpy()
    gap, noise = contrast @ total, contrast**2 @ (variance * squared_mass)
    favoured = contrast.clip(0)
    is_usable = (favoured @ mass) ** 2 > _FEW_ROWS * favoured**2 @ squared_mass
    return float(abs(gap)) if is_usable and gap**2 > _SHOWN**2 * noise else 0.0


def _bias(
    plan: Plan,
    rows: Frame,
    by_metric: dict[str, nw.Expr],
    between: np.ndarray,
    knows_items: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """b and v, each (metric, candidate). v is infinite where the items' weights say nothing."""
    square = MASS * MASS / COPIES
    sums: dict[str, nw.Expr] = {}
    for n in plan.numbers:
        fine, coarse = nw.col(f"w{n}"), nw.col(f"coarse{n}")
        sums |= {
            f"a{n}": MASS * fine,
            f"b{n}": square * fine * fine,
            f"c{n}": square * coarse * coarse,
        }
        for m, each in enumerate(by_metric.values()):
            gap = (fine - coarse) * each
            sums |= {f"g{m}_{n}": MASS * gap, f"v{m}_{n}": square * gap * gap}
    seen = overall(plan, rows, sums)

    def of(*names: str) -> np.ndarray:
        return np.array([[seen[f"{name}{n}"] for n in plan.numbers] for name in names])

    total, fine_squares, coarse_squares = of("a", "b", "c")
    is_usable = knows_items & (total**2 > _FEW_ROWS * fine_squares) & (total > 0.8 * seen["mass"])
    gap = of(*(f"g{m}_" for m in range(len(by_metric)))) / seen["mass"]
    noise = of(*(f"v{m}_" for m in range(len(by_metric)))) / seen["mass"] ** 2
    unlike = np.sqrt((fine_squares / (coarse_squares + 1e-300) - 1).clip(0))  # bounds the bias
    reach = np.where(is_usable, np.minimum(unlike, _PICKED), _PICKED)
    seen_gap = np.where(is_usable & (gap**2 > _SHOWN**2 * noise), np.abs(gap), 0)
    return np.maximum(np.outer(np.sqrt(between), reach), seen_gap), np.where(
        is_usable, noise, np.inf
    )


ACTION_GROUPS = Design(
    kind="action_groups",
    name="--action-group",
    asked=lambda header, options: options.action_group,
    columns=lambda options: [options.action_group],
    readers={GROUP: _read_group, "policies": _read_policies, "predictions": nothing},
    prepare=_prepare,
)
