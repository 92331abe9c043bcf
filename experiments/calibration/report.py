"""Tables and the coverage plot of the calibration study. Standard errors are over logs."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.calibration.design import DATA_SETS, SIZES
from experiments.markdown import markdown

_MISSES = 0.1  # the share of misses that a 90% interval allows
_NOTABLE_SHARE = 0.02
_KEYS = ["data_set", "rows", "number", "audited", "labelled"]
_RIVALS = {
    "Independent model": ["independent_value_squared"],
    "The paper's": ["paper"],
    "Vote, each": ["vote"],
    "Vote, together": ["vote_together"],
    "Cell, each": ["cell"],
    "Cell, together": ["cell_together"],
    "Cell, the better": ["cell", "cell_together"],
}


def interval_scores(limits: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Means over quantities, from (quantity, 3) limits. The score is Gneiting and Raftery's."""
    lower, median, upper = limits.T
    outside = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    return {
        "covers": float(np.mean(outside == 0)),
        "width": float(np.mean(upper - lower)),
        "score": float(np.mean(upper - lower + 2 / _MISSES * outside)),
        "squared": float(np.mean((median - truth) ** 2)),
    }


def _row(result: dict[str, Any]) -> dict[str, Any]:
    kind, tuned = DATA_SETS.get(result["data_set"], ("many intents", True))
    row: dict[str, Any] = {key: result[key] for key in _KEYS} | {"kind": kind, "tuned": tuned}
    for quantity, values in result["truth"].items():
        truth = np.array(values)
        kept = truth > (_NOTABLE_SHARE if quantity == "share" else -np.inf)
        for model in {"default", "independent"} & result.keys():
            scores = interval_scores(np.array(result[model][quantity])[kept], truth[kept])
            row |= {f"{model}_{quantity}_{name}": score for name, score in scores.items()}
    for name, estimates in result["baselines"].items():
        row[name] = np.mean((np.array(estimates, float) - result["truth"]["value"]) ** 2)
    for code in ("audit_needed", "mappers_dependent", "not_converged"):
        row[code] = float(code in result["warnings"])
    row["safe"] = max(row["audit_needed"], row["default_value_covers"])
    return row


def _percent(column: pd.Series) -> str:
    return f"{100 * column.mean():.0f} ± {100 * column.sem():.0f}"


def _number(column: pd.Series) -> str:
    return f"{column.mean():.3f} ± {column.sem():.3f}"


def _error(squared: pd.Series) -> str:
    root = np.sqrt(squared.mean())
    return f"{root:.3f} ± {squared.sem() / (2 * root):.3f}"


def _table(rows: dict[str, dict[str, str]], first: str) -> str:
    return markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis(first))


def _groups(logs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    real = logs[logs["kind"].isin(["easy", "hard"])]
    groups = {}
    for name, (kind, tuned) in DATA_SETS.items():
        title = name if name == kind else f"{name} ({kind}{'' if tuned else ', unseen'})"
        groups[title] = logs[logs["data_set"] == name]
    groups |= {"**Easy and hard**": real, "Of those, unseen": real[~real["tuned"]]}
    groups |= {f"Of those, {size:,} rows": real[real["rows"] == size] for size in SIZES}
    groups[f"{MANY_INTENTS}, all its intents"] = logs[logs["data_set"] == MANY_INTENTS]
    return {name: group for name, group in groups.items() if len(group)}


def _coverage(logs: pd.DataFrame) -> dict[str, str]:
    large = logs[logs["rows"] > SIZES[0]]
    ratio = large["default_value_score"].mean() / large["independent_value_score"].mean()
    return {
        "Logs": str(len(logs)),
        **{
            name.title(): _percent(logs[f"default_{name}_covers"])
            for name in ("value", "lift", "share")
        },
        "Value, independent model": _percent(logs["independent_value_covers"]),
        "Width": _number(logs["default_value_width"]),
        "Score": _number(logs["default_value_score"]),
        "Score ratio from 20,000 rows": f"{ratio:.2f}" if len(large) else "",
        "`audit_needed`": f"{100 * logs['audit_needed'].mean():.0f}",
    }


def _errors(logs: pd.DataFrame) -> dict[str, str]:
    """The default's error over each rival's: geometric means over data sets and sizes."""
    squared = logs.groupby(["data_set", "rows"]).mean(numeric_only=True)
    row = {"Error": _error(logs["default_value_squared"])}
    for name, columns in _RIVALS.items():
        ratio = squared["default_value_squared"] / squared[columns].min(axis=1)
        row[name] = f"{np.exp(np.log(ratio).mean() / 2):.2f}" if ratio.notna().all() else ""
    return row


def _quantities(real: pd.DataFrame) -> dict[str, dict[str, str]]:
    return {
        f"{quantity.title()}, {model}": {
            "Covers": _percent(real[f"{model}_{quantity}_covers"]),
            "Width": _number(real[f"{model}_{quantity}_width"]),
            "Score": _number(real[f"{model}_{quantity}_score"]),
            "Error": _error(real[f"{model}_{quantity}_squared"]),
        }
        for quantity in ("value", "lift", "share")
        for model in ("default", "independent")
    }


def _with_labels(logs: pd.DataFrame, plain: pd.DataFrame) -> dict[str, dict[str, str]]:
    rows = {}
    for name, chosen in {
        "1,000 of 200,000 rows audited": logs["audited"] == 1_000,
        "200,000 rows and a table of 1,000": logs["labelled"] > 0,
        "Weak mappers, 5,000 of 20,000 rows audited": logs["audited"] == 5_000,
    }.items():
        both = logs[chosen].merge(plain, on=_KEYS[:3], suffixes=("", "_plain"))
        ratio = both["default_value_score"].mean() / both["independent_value_score_plain"].mean()
        worst = both.groupby("data_set")["default_value_covers"].mean().min()
        rows[name] = {
            "Logs": str(len(both)),
            "Value": _percent(both["default_value_covers"]),
            "Worst data set": f"{100 * worst:.0f}",
            "Width": _number(both["default_value_width"]),
            "Score ratio": f"{ratio:.2f}",
        }
    return rows


def _facts(plain: pd.DataFrame) -> list[str]:
    middle = plain[plain["rows"] == SIZES[1]]
    free = middle[middle["kind"] == "independent"]
    facts = [
        f"Weak mappers cover or warn: {_percent(plain[plain['kind'] == 'weak']['safe'])}%.",
        "Width over the independent model's, on independent mappers at 20,000 rows: "
        f"{free['default_value_width'].mean() / free['independent_value_width'].mean():.2f}.",
    ]
    for name in CHECKED:
        fired = plain[plain["data_set"] == name].groupby("rows")["mappers_dependent"].mean()
        facts.append(f"`mappers_dependent` on {name}, by rows: {fired.round(2).to_dict()}.")
    return facts


def _match(stand_in: list[dict[str, Any]], shipped: list[dict[str, Any]]) -> str:
    by_key = {tuple(result[key] for key in _KEYS): result for result in stand_in}
    pairs = [(by_key.get(tuple(result[key] for key in _KEYS)), result) for result in shipped]
    found = [(quick, full) for quick, full in pairs if quick]
    if not found:
        return "The stand-in has not been compared with the shipped default."
    quick, full = (np.array([pair[side]["default"]["value"] for pair in found]) for side in (0, 1))
    width = np.ptp(full, axis=-1)
    rows = [pd.DataFrame([_row(pair[side]) for pair in found]) for side in (0, 1)]
    return (
        f"On {len(found)} logs, the stand-in's value is a median of "
        f"{np.median(np.abs(quick - full)[..., 1] / width):.1%} of the interval's width from the "
        f"shipped default's, and its width {np.median(np.ptp(quick, axis=-1) / width):.2f} times "
        f"as large. They cover {_percent(rows[0]['default_value_covers'])}% and "
        f"{_percent(rows[1]['default_value_covers'])}%. The shipped default warned `not_converged` "
        f"on {rows[1]['not_converged'].sum():.0f}; its largest R-hat was "
        f"{max(pair[1]['sampler']['r_hat'] for pair in found):.3f}."
    )


def _plot(plain: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    names = list(DATA_SETS)[::-1]
    for axes, size in zip(figure.subplots(1, len(SIZES), sharey=True), SIZES, strict=True):
        groups = plain[plain["rows"] == size].groupby("data_set")
        for model, style in (("independent", "C1s"), ("default", "C0o")):
            covers = groups[f"{model}_value_covers"].agg(["mean", "sem"]).reindex(names) * 100
            axes.errorbar(covers["mean"], names, xerr=covers["sem"], fmt=style, ms=4, label=model)
        axes.axvline(90, color="grey", linestyle=":")
        axes.set(title=f"{size:,} rows", xlim=(0, 103), xlabel="Coverage of the value (%)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def report(results: pd.DataFrame, plot: Path) -> str:
    stand_in, shipped = (
        [result.dropna().to_dict() for _, result in results[chosen].iterrows()]
        for chosen in (~results["shipped"], results["shipped"])
    )
    logs = pd.DataFrame(map(_row, stand_in))
    plain = logs[logs["audited"] + logs["labelled"] == 0]
    groups = _groups(plain)
    _plot(plain, plot)
    return "\n\n".join(
        [
            _table({name: _coverage(group) for name, group in groups.items()}, "Mappers"),
            _table(_quantities(groups["**Easy and hard**"]), "Easy and hard"),
            _table({name: _errors(group) for name, group in groups.items()}, "Mappers"),
            _table(_with_labels(logs, plain), "Labels"),
            *_facts(plain),
            _match(stand_in, shipped),
        ]
    )
