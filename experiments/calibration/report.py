"""The calibration study's tables. Ratios over several data sets are geometric means."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from experiments.calibration.drift import FAMILIES, UNSEEN
from experiments.runner import markdown

_MISSES = 0.1  # the share of misses that a 90% interval allows
_NOTABLE_SHARE = 0.02
_MULTIPLES = np.arange(0.5, 2.5, 0.05)  # of the counting rule's reach
_KEYS = ["data_set", "rows", "number"]


def scored(quantity: str, limits: Any, truths: Any) -> dict[str, float]:
    """Means, from (quantity, 3) limits. The interval score is Gneiting and Raftery's."""
    kept = np.array(truths) > (_NOTABLE_SHARE if quantity == "share" else -np.inf)
    (lower, median, upper), truth = np.array(limits)[kept].T, np.array(truths)[kept]
    outside = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    return {
        "covers": float(np.mean(outside == 0)),
        "width": float(np.mean(upper - lower)),
        "score": float(np.mean(upper - lower + 2 / _MISSES * outside)),
        "squared": float(np.mean((median - truth) ** 2)),
    }


def _scores(done: pd.DataFrame) -> pd.DataFrame:
    """A row for each log."""

    def row(log: Any) -> dict[str, float]:
        found = {"decided": log.decided, "quiet": float(not log.warnings)}
        for quantity, limits in log.intervals.items():
            own = scored(quantity, limits, log.truth[quantity])
            found |= {f"{quantity}_{name}": x for name, x in own.items()}
        for name in ("cell", "cell_together", "no_shift"):
            found[name] = np.mean((np.array(log.rivals[name], float) - log.truth["value"]) ** 2)
        return found

    return pd.DataFrame(map(row, done.itertuples()), pd.MultiIndex.from_frame(done[_KEYS]))


def counting(done: pd.DataFrame) -> pd.DataFrame:
    """The counting rule by data set, with the multiple that suits the other folds best."""

    def at(multiple: float) -> pd.DataFrame:
        rows = []
        for log in done.itertuples():
            count, reach = np.array(log.rivals["count"]), multiple * np.array(log.rivals["reach"])
            limits = np.clip([count - reach, count, count + reach], 0, 1).T
            rows.append(scored("share", limits, log.truth["share"]) | {"multiple": multiple})
        return pd.DataFrame(rows).groupby(done["data_set"].to_numpy()).mean()

    tables, chosen = list(map(at, _MULTIPLES)), []
    for name in tables[0].index:
        others = [FAMILIES[x].fold != FAMILIES[name].fold for x in tables[0].index]
        chosen.append(min(tables, key=lambda table: table["score"][others].mean()).loc[name])
    return pd.DataFrame(chosen)


def _table(covers: dict[str, pd.Series], ratios: dict[str, pd.Series], order: list[str]) -> str:
    table = pd.DataFrame({**covers, **ratios}).loc[order]
    groups = {
        "all": order,
        UNSEEN: [x for x in order if x in FAMILIES and FAMILIES[x].fold == UNSEEN],
    }
    for name, members in groups.items():
        if members:
            means = np.exp(np.log(table.loc[members, [*ratios]]).mean())
            table.loc[name] = pd.concat([table.loc[members, [*covers]].mean(), means])
    table[[*covers]] *= 100
    return markdown(table.round(2).round(dict.fromkeys(covers, 0)).rename_axis("data set"))


def shifts(done: pd.DataFrame, release: pd.DataFrame) -> Iterator[str]:
    for is_pure in (False, True):
        own, other = (x[(x["rows"] > 0) == is_pure] for x in (done, release))
        ours, theirs = (_scores(x).groupby("data_set").mean() for x in (own, other))
        order = list(own["data_set"].unique())
        covers = {name: ours[f"{name}_covers"] for name in ("share", "value", "lift")}
        covers |= {f"release's {name}": theirs[f"{name}_covers"] for name in ("share", "value")}
        scores = {
            f"{x} score": ours[f"{x}_score"] / theirs[f"{x}_score"]
            for x in ("share", "value", "lift")
        }
        yield f"{len(own)} {'pure' if is_pure else 'real'} shifts, beside the release"
        yield _table(covers, scores, order)
        if not is_pure:
            rule = counting(own)
            ratios = {"share score": ours["share_score"] / rule["score"]}
            ratios["share error"] = (ours["share_squared"] / rule["squared"]) ** 0.5
            for name in ("cell", "cell_together", "no_shift"):
                ratios[f"value error, {name}"] = (ours["value_squared"] / ours[name]) ** 0.5
            yield f"Beside the simple rivals. The rule's multiples: {rule['multiple'].unique()}"
            yield _table({"rule covers": rule["covers"]}, ratios, order)
        logs = pd.DataFrame({"ours": _scores(own).mean(), "release": _scores(other).mean()})
        logs.loc[["value_squared", "cell", "cell_together"]] **= 0.5
        yield markdown(logs.loc[["decided", "quiet", "value_squared", "cell", "cell_together"]])
        warned = Counter(code for codes in own["warnings"] for code in set(codes))
        yield f"Sampled in full: {own['in_full'].sum()}. Logs by warning: {dict(warned)}"


def labels(labelled: pd.DataFrame, done: pd.DataFrame) -> Iterator[str]:
    """Over the same logs without labels."""
    after = _scores(labelled)
    both = [x.groupby(["rows", "data_set"]).mean() for x in (after, _scores(done).loc[after.index])]
    columns = ["value_width", "value_score", "lift_score", "share_score", "value_squared"]
    ratios = np.exp(np.log(both[0][columns] / both[1][columns]).groupby("rows").mean())
    covers = after.filter(like="covers").groupby("rows").mean()
    yield markdown(pd.concat([after.groupby("rows").size().rename("logs"), covers, ratios], axis=1))
