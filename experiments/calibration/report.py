"""Tables and the coverage plot of the calibration study. Standard errors are over logs."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.calibration.design import DATA_SETS, SIZES, Case
from experiments.calibration.drift import FAMILIES, UNSEEN_FAMILIES
from experiments.markdown import markdown

_MISSES = 0.1  # the share of misses that a 90% interval allows
_NOTABLE_SHARE = 0.02
_KEYS = [field.name for field in fields(Case)]
_MODELS = ("default", "release", "independent")
_WARNINGS = ("mappers_drifted", "audit_needed", "not_converged")
_OF_RARE_INTENTS = {"intent_outgrew_log", "intent_unsupported", "audit_needed"}
_RIVALS = {
    "No shift": "no_shift",
    "Vote": "vote",
    "Cell, each": "cell",
    "Cell, together": "cell_together",
    "Independent": "independent_value_squared",
    "0af8c2b": "release_value_squared",
}

Row = dict[str, str]


def interval_scores(limits: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Means over quantities, from (quantity, 3) limits. The score is Gneiting and Raftery's."""
    lower, median, upper = limits.T
    outside = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    return {
        "covers": float(np.mean(outside == 0)),
        "too_high": float(np.mean(lower > truth)),
        "width": float(np.mean(upper - lower)),
        "score": float(np.mean(upper - lower + 2 / _MISSES * outside)),
        "squared": float(np.mean((median - truth) ** 2)),
    }


def _scored(result: dict[str, Any]) -> dict[str, Any]:
    row: dict[str, Any] = {key: result[key] for key in _KEYS} | result["sampler"]
    row["in_full"] = Case(**{key: result[key] for key in _KEYS}).sampled_in_full
    row["kind"] = DATA_SETS.get(result["data_set"], ("real", True))[0]
    for quantity, values in result["truth"].items():
        truth = np.array(values)
        kept = truth > (_NOTABLE_SHARE if quantity == "share" else -np.inf)
        for model in result.keys() & set(_MODELS):
            scores = interval_scores(np.array(result[model][quantity])[kept], truth[kept])
            row |= {f"{model}_{quantity}_{name}": score for name, score in scores.items()}
    for name, estimates in result.get("estimates", {}).items():
        row[name] = np.mean((np.array(estimates, float) - result["truth"]["value"]) ** 2)
    row |= {code: float(code in result["warnings"]) for code in _WARNINGS}
    return row | {"rare_intent_warned": bool(_OF_RARE_INTENTS & set(result["warnings"]))}


def _percent(column: pd.Series) -> str:
    return f"{100 * column.mean():.0f} ± {100 * column.sem():.0f}"


def _ratio(logs: pd.DataFrame, figure: str) -> str:
    return f"{logs[f'default_{figure}'].mean() / logs[f'release_{figure}'].mean():.2f}"


def _table(rows: dict[str, Row], first: str) -> str:
    return markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis(first))


def _coverage(logs: pd.DataFrame) -> Row:
    return {
        "Logs": str(len(logs)),
        **{x.title(): _percent(logs[f"default_{x}_covers"]) for x in ("value", "lift", "share")},
        "Value, 0af8c2b": f"{100 * logs['release_value_covers'].mean():.0f}",
        "Value, independent": f"{100 * logs['independent_value_covers'].mean():.0f}",
        "Width": f"{logs['default_value_width'].mean():.3f}",
        **{f"Score, {x}": _ratio(logs, f"{x}_score") for x in ("value", "lift", "share")},
    }


def _errors(logs: pd.DataFrame) -> Row:
    """The default's error over each rival's: geometric means over data sets and sizes."""
    squared = logs.groupby(["data_set", "rows"]).mean(numeric_only=True)
    row = {"Error": f"{np.sqrt(logs['default_value_squared'].mean()):.3f}"}
    for name, column in _RIVALS.items():
        ratio = squared["default_value_squared"] / squared[column]
        row[name] = f"{np.exp(np.log(ratio).mean() / 2):.2f}"
    return row


def _real_groups(logs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    unseen = logs["data_set"].isin(UNSEEN_FAMILIES)
    groups = {
        name + " (unseen)" * (name in UNSEEN_FAMILIES): logs[logs["data_set"] == name]
        for name in FAMILIES
    }
    return groups | {"**All**": logs, "Of those, unseen": logs[unseen]}


def _pure_groups(logs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    fit = logs[logs["kind"] != "weak"]
    names = [name for name, (kind, _) in DATA_SETS.items() if kind != "weak"]
    unseen = [name for name in names if not DATA_SETS[name][1]]
    groups = {name + " (unseen)" * (name in unseen): fit[fit["data_set"] == name] for name in names}
    groups |= {"**All**": fit, "Of those, unseen": fit[fit["data_set"].isin(unseen)]}
    groups |= {f"Of those, {size:,} rows": fit[fit["rows"] == size] for size in SIZES}
    return groups | {"Weak mappers": logs[logs["kind"] == "weak"]}


def _with_labels(pure: pd.DataFrame) -> dict[str, Row]:
    chosen = {
        "1,000 of 200,000 rows audited": pure[pure["audited"] == 1_000],
        "200,000 rows and a table of 1,000": pure[pure["labelled"] > 0],
        "Weak mappers, 5,000 of 20,000 rows audited": pure[pure["audited"] == 5_000],
    }
    return {
        name: {
            "Logs": str(len(logs)),
            "Value": _percent(logs["default_value_covers"]),
            "Value, 0af8c2b": _percent(logs["release_value_covers"]),
            **{x.title(): _ratio(logs, f"value_{x}") for x in ("width", "score")},
        }
        for name, logs in chosen.items()
    }


def _with_more_of_the_target(real: pd.DataFrame, plain: pd.DataFrame) -> dict[str, Row]:
    """Against the same logs without it."""
    rows = {}
    for name, column in (("300 labels", "audited"), ("The logger's rewards", "earned")):
        both = real[real[column] > 0].merge(plain, on=_KEYS[:3], suffixes=("", "_plain"))
        ratio = both.filter(regex="^default_value").mean()
        ratio = {
            x: ratio[f"default_value_{x}"] / ratio[f"default_value_{x}_plain"]
            for x in ("width", "score", "squared")
        }
        rows[name] = {
            "Logs": str(len(both)),
            **{x.title(): _percent(both[f"default_{x}_covers"]) for x in ("value", "lift")},
            "Width": f"{ratio['width']:.2f}",
            "Score": f"{ratio['score']:.2f}",
            "Error": f"{ratio['squared'] ** 0.5:.2f}",
        }
    return rows


def _rates(plain: pd.DataFrame) -> dict[str, Row]:
    pure = plain[plain["kind"] != "real"]
    groups = {f"Pure, {size:,} rows": pure[pure["rows"] == size] for size in SIZES}
    groups |= {"All pure": pure, "Real": plain[plain["kind"] == "real"]}
    return {
        name: {
            "Logs": str(len(logs)),
            "Ships at a lift of 0": _percent(logs["default_lift_too_high"]),
            "`mappers_drifted`": _percent(logs["mappers_drifted"]),
            "Sampled in full": str(len(full := logs[logs["in_full"]])),
            "R-hat at most 1.01 at once": _percent(full["first_r_hat"] <= 1.01),
            "Samples longer": _percent(full["retries"] > 0),
            "`not_converged`": _percent(full["not_converged"]),
        }
        for name, logs in groups.items()
    }


def _facts(plain: pd.DataFrame) -> list[str]:
    weak, fit = plain[plain["kind"] == "weak"], plain[plain["kind"].isin(["easy", "hard"])]
    far = fit[fit["default_value_squared"] > fit["default_value_width"] ** 2]
    return [
        "Weak mappers cover or warn `audit_needed`: "
        f"{_percent(weak[['audit_needed', 'default_value_covers']].max(axis=1))}%.",
        f"`audit_needed` on other real mappers: {_percent(fit['audit_needed'])}%. A warning of a "
        f"rare intent: {_percent(fit['rare_intent_warned'])}%, and "
        f"{far['rare_intent_warned'].sum()} of the {len(far)} logs with an error above the width.",
    ]


def _plot(plain: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    kinds = {"Real shifts": list(FAMILIES), "Pure shifts": list(DATA_SETS)}
    for axes, (title, names) in zip(figure.subplots(1, 2), kinds.items(), strict=True):
        place = -np.arange(len(names))
        for model, style, offset in zip(
            _MODELS, ("C0o", "C2^", "C1s"), (0.2, 0, -0.2), strict=True
        ):
            groups = plain.groupby("data_set")[f"{model}_value_covers"]
            covers = groups.agg(["mean", "sem"]).reindex(names) * 100
            label = model.replace("release", "0af8c2b")
            axes.errorbar(
                covers["mean"], place + offset, xerr=covers["sem"], fmt=style, ms=4, label=label
            )
        axes.axvline(90, color="grey", linestyle=":")
        axes.set_yticks(place, names)
        axes.set(title=title, xlim=(0, 103), xlabel="Coverage of the value (%)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def report(default: pd.DataFrame, rivals: pd.DataFrame, plot: Path) -> str:
    results = default.merge(rivals, on=_KEYS, how="left")
    logs = pd.DataFrame([_scored(result.dropna().to_dict()) for _, result in results.iterrows()])
    plain = logs[logs["audited"] + logs["labelled"] + logs["earned"] == 0]
    real = logs["kind"] == "real"
    _plot(plain, plot)
    tables = [
        _table({name: figures(group) for name, group in groups.items()}, first)
        for first, groups in (
            ("Family", _real_groups(plain[plain["kind"] == "real"])),
            ("Mappers", _pure_groups(plain[plain["kind"] != "real"])),
        )
        for figures in (_coverage, _errors)
    ]
    return "\n\n".join(
        [
            *tables,
            _table(_with_labels(logs[~real]), "Labels"),
            _table(_with_more_of_the_target(logs[real], plain), "The target also has"),
            _table(_rates(plain), "Shifts"),
            *_facts(plain),
        ]
    )
