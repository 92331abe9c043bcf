"""Numeric actions, by a box kernel (Kallus and Zhou, 2018; Krishnamurthy and others, 2020).

A choice c is valued as the uniform policy on the part of c - h to c + h that the log's range holds:

    w = 1{|action - c| <= h} / (that window's length x density)

Smoothing biases the value. Estimates at a ladder of bandwidths show by how much: their differences
are independent, and fit a Gaussian process that shrinks as h or as h^2. The bandwidth with the
least expected squared error is taken, with the bias counted several times, as an interval needs
less smoothing than an estimate (Hall, 1992). The interval allows for the bias that is left.
"""

import narwhals as nw
import numpy as np
from scipy import special

from bayesope.columns.header import Header, named_sources
from bayesope.columns.plan import LARGEST, SMALLEST_PROPENSITY, Plan
from bayesope.columns.policies import picked
from bayesope.designs.design import Design, DesignFacts, nothing
from bayesope.designs.passes import COPIES, MASS, overall, residuals, where
from bayesope.limits import MAX_POLICIES, check_limit
from bayesope.names import after_prefix, listing
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.table import Frame

_LADDER = 0.4 * 0.65 ** np.arange(12)  # bandwidths, over the range
_FEW_ROWS = 30  # effective ones, for a bandwidth to be tried
_POWERS = {1: 0.7, 2: 0.3}  # of h in the bias, with their prior chances: kinks and ends give 1
_SIZES = np.geomspace(0.3, 30, 12)  # of the bias at h = the range, over the reward's spread
_UNDERSMOOTHING = 4.0
_MEMORY = 1.5  # in log h, of the bias's shape
_SPACINGS = 10  # between logged actions, by which the true range may pass the observed one
_NOTABLE = 0.001  # of the traffic


def _read_density(plan: Plan, header: Header, options: ReadOptions) -> None:
    column = header.require("propensity", options.propensity)
    plan.read_number("propensity", column, SMALLEST_PROPENSITY, LARGEST, "a density above 0")
    plan.untestable = "they are densities"


def _read_policies(plan: Plan, header: Header, options: ReadOptions) -> None:
    """`choice_<name>` is a number, and `policy_<name>` a density of the logged action."""
    if options.policy_table is not None:
        raise InputError(
            "--continuous takes no --policy-table. Give each choice_<name> in the log."
        )
    action = header.require("action", options.action)
    plan.read_number("dose", action, -LARGEST, LARGEST, "a number, under --continuous")
    offered = {name: (at, True) for name, at in header.prefixed("choice").items()}
    offered |= {name: (at, False) for name, at in header.prefixed("policy").items()}
    wanted = None if options.policies is None else named_sources(options.policies, "policy")
    wanted = wanted and {
        n: after_prefix(x, "choice") or after_prefix(x, "policy") or x for n, x in wanted.items()
    }
    chosen = picked(offered, wanted)
    for name, source in (wanted or {}).items():
        if name not in chosen and (column := header.find(source)) is not None:
            chosen[name] = column, True
    if plan.part == "log" and (not chosen or len(chosen) < len(wanted or ())):
        raise header.lacks("choice_<name> column for each candidate", "policies")
    check_limit(len(chosen), MAX_POLICIES, "policies", "Choose among them with --policies.")
    plan.policies = tuple(sorted(chosen))
    for n, (column, is_choice) in enumerate(map(chosen.__getitem__, plan.policies), 1):
        if is_choice:
            header.give(column, "chosen action")
            plan.read_number(
                f"choice{n}", column, -LARGEST, LARGEST, "a number, under --continuous"
            )
            plan.derived[f"p{n}"] = nw.lit(0.0)  # until the bandwidth is known
        else:
            plan.read_number(f"p{n}", header.give(column, "policy"), 0, LARGEST, "a density")


def _prepare(plan: Plan, options: ReadOptions, facts: DesignFacts) -> list[Finding]:
    if not plan.policies:
        return []
    rows, dose = plan.weighed(), nw.col("dose")
    seen = overall(plan, rows, least={"low": dose}, most={"high": dose})
    low, high = seen["low"], seen["high"]
    if low == high:
        raise InputError(f"Every action of {plan.table.name} is {low:g}. Log actions from a range.")
    slack = (high - low) * min(_SPACINGS / seen["copies"], 0.05)

    def is_outside(n: int) -> nw.Expr:
        return (nw.col(f"choice{n}") < low - slack) | (nw.col(f"choice{n}") > high + slack)

    def weight(n: int, bandwidth: float) -> nw.Expr:
        choice = nw.col(f"choice{n}").clip(low, high)
        window = (choice + bandwidth).clip(None, high) - (choice - bandwidth).clip(low, None)
        is_near = ((dose - choice).abs() <= bandwidth) & ~is_outside(n)
        return where(is_near, 1 / (window * nw.col("propensity")))

    ladder, given = (high - low) * _LADDER, options.bandwidth
    if given:
        ladder = np.sort([given, *ladder[np.abs(np.log(ladder / given)) > 0.2]])[::-1]
    by_metric, findings, chosen = residuals(plan, rows), [], {}
    for n, name in enumerate(plan.policies, 1):
        if f"choice{n}" not in plan.fields:
            continue
        weights = [weight(n, each) for each in ladder.tolist()]
        value, noise, worth = _estimates(plan, rows, weights, [*by_metric.values()])
        tried = (worth >= _FEW_ROWS) | (ladder == ladder[0])
        bias = np.array(
            [
                _squared_bias(x, y, worth, ladder / (high - low), tried)
                for x, y in zip(value, noise, strict=True)
            ]
        )
        error = _UNDERSMOOTHING * bias[0] + noise[0]
        best = np.where(ladder == given if given else tried, error, np.inf).argmin()
        facts.bandwidths[name] = chosen[n] = float(ladder[best])
        for metric, each in zip(by_metric, bias[:, best].tolist(), strict=True):
            facts.allowances.setdefault(metric, {})[name] = each**0.5
        share = overall(plan, rows, {"out": where(is_outside(n), MASS)})["out"] / seen["mass"]
        findings += [_unlogged(name, share, low, high)] * (share > _NOTABLE)

    def weighed(rows: Frame) -> Frame:
        found = {
            f"d{n}": where(is_outside(n)) if n in chosen else nw.lit(0.0) for n in plan.numbers
        }
        found |= {f"w{n}": weight(n, bandwidth) for n, bandwidth in chosen.items()}
        window = 2 * min(chosen.values(), default=(high - low) * _LADDER[0])
        return rows.with_columns(
            **found, propensity=(nw.col("propensity") * window).clip(None, 0.5)
        )

    plan.weighing.append(weighed)
    return findings


def _estimates(
    plan: Plan, rows: Frame, weights: list[nw.Expr], metrics: list[nw.Expr]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Self-normalised means and their variances (metric, bandwidth), and the effective rows."""
    square = MASS * MASS / COPIES
    sums: dict[str, nw.Expr] = {}
    rows = rows.with_columns(**{f"kernel{at}": each for at, each in enumerate(weights)})
    for at in range(len(weights)):
        w = nw.col(f"kernel{at}")
        sums |= {f"w{at}": MASS * w, f"ww{at}": square * w * w}
        for m, e in enumerate(metrics):
            sums |= {f"e{m}_{at}": MASS * w * e, f"we{m}_{at}": square * w * w * e}
            sums[f"ee{m}_{at}"] = square * w * w * e * e
    seen = overall(plan, rows, sums)

    def of(*names: str) -> np.ndarray:
        return np.array([[seen[f"{name}{at}"] for at in range(len(weights))] for name in names])

    total, squares = of("w", "ww") + 1e-100
    first, across, second = (
        of(*(f"{x}{m}_" for m in range(len(metrics)))) for x in ("e", "we", "ee")
    )
    mean = first / total
    return (
        mean,
        (second - 2 * mean * across + mean**2 * squares).clip(0) / total**2,
        total**2 / squares,
    )


def _squared_bias(
    value: np.ndarray, noise: np.ndarray, worth: np.ndarray, ladder: np.ndarray, tried: np.ndarray
) -> np.ndarray:
    """(bandwidth,) its posterior mean. The ladder falls, and is over the range.

    A narrower window's estimate is a wider one's plus noise, so the steps are independent.
    """
    spread = (noise * worth)[tried].max()  # a row's variance
    if spread <= 0:
        return np.zeros(len(ladder))
    steps = np.diff(np.eye(len(ladder))[tried], axis=0)
    variance = np.maximum(
        steps @ np.maximum(noise, 0.25 * spread / worth), 0.1 * spread / worth[tried][1:]
    )
    shape = np.exp(-((np.log(ladder[:, None] / ladder) / _MEMORY) ** 2) / 2)
    evidence, squares = [], []
    for (power, chance), size in ((x, y) for x in _POWERS.items() for y in _SIZES):
        prior = spread * size**2 * np.outer(ladder, ladder) ** power * shape
        covariance = steps @ prior @ steps.T + np.diag(variance)
        gain, pull = (
            np.linalg.solve(covariance, steps @ prior).T,
            np.linalg.solve(covariance, steps @ value),
        )
        evidence.append(
            np.log(chance) - (steps @ value @ pull + np.linalg.slogdet(covariance)[1]) / 2
        )
        squares.append((gain @ steps @ value) ** 2 + (prior - gain @ steps @ prior).diagonal())
    return np.asarray((special.softmax(evidence) @ squares).clip(0))


def _unlogged(name: str, share: float, low: float, high: float) -> Finding:
    message = (
        f"On {share:.1%} of the rows, {listing([name])} chooses outside the logged range of "
        f"{low:.4g} to {high:.4g}. Keep it inside, or log a wider range."
    )
    return Finding("choice_unlogged", message, name, {"share": share})


CONTINUOUS = Design(
    kind="continuous",
    name="--continuous",
    asked=lambda header, options: options.continuous,
    columns=lambda options: [],
    readers={"propensity": _read_density, "policies": _read_policies, "predictions": nothing},
    prepare=_prepare,
)
