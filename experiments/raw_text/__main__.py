"""Review logs of raw text with 30 examples of each intent, and count the intervals that hold."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesope.cells.reduction import Reduction, reduce_tables
from bayesope.frequentist.spectral import estimate_spectral
from bayesope.options.model import SamplerSettings
from bayesope.options.reading import ReadOptions
from bayesope.statistics import WEIGHT, WEIGHTED_REWARD
from experiments.calibration.measure import ONE_CHAIN
from experiments.datasets import CACHE, add_data_option
from experiments.fitting import fit_posterior, warnings_of
from experiments.journal import recorded, resume
from experiments.markdown import markdown
from experiments.raw_text.design import ALPHAS, draw

JOURNAL = CACHE / "raw_text.jsonl"
ROWS = 5_000  # a side
_NOTABLE_SHARE = 0.02
# The default's draws do not depend on the independent model's, which feed only the checks.
_COMPARISON = SamplerSettings(num_chains=1, num_warmup=40, num_samples=100, thinning=1, retries=0)


def measure(data: Path, name: str, number: int, encoder: str | None) -> dict[str, Any]:
    trial = draw(data, name, number, ROWS)
    options = ReadOptions(text="text", examples=trial.examples, encoder=encoder)
    reduction = reduce_tables(trial.log, trial.target, options=options)
    cells, sums = reduction.cells, reduction.rewards
    assert sums is not None
    fit = fit_posterior(reduction, estimate_spectral(cells), _COMPARISON, settings=ONE_CHAIN)
    value = np.array([trial.value[policy] for policy in ("logging", *sums.policies)])
    share = np.array([trial.share[intent] for intent in cells.intents])
    drawn, notable = fit.draws.value, share > _NOTABLE_SHARE
    errors = {
        "value": (drawn - value)[..., 1:],
        "lift": (drawn - drawn[..., :1] - (value - value[0]))[..., 1:],
        "share": (fit.draws.shift.target_share - share)[..., notable],
    }
    return {
        **{key: np.quantile(x, [0.05, 0.5, 0.95], axis=(0, 1)) for key, x in errors.items()},
        **{rival: (estimate - value)[1:] for rival, estimate in _rivals(reduction).items()},
        "audit_needed": "audit_needed" in warnings_of(fit),
    }


def _rivals(reduction: Reduction) -> dict[str, np.ndarray]:
    """Self-normalised values: on the log's own mix, and reweighted by the best mapper's labels."""
    cells, sums = reduction.cells, reduction.rewards
    assert sums is not None
    label = cells.outputs[
        :, cells.mappers.index("encoder" if "encoder" in cells.mappers else "letters")
    ]
    source, target = (np.bincount(label, n) for n in (cells.source_count, cells.target_count))
    factors = {"no_shift": np.ones(len(label)), "counted": (target / source.clip(1))[label]}
    return {
        rival: factor @ sums.totals[..., WEIGHTED_REWARD] / (factor @ sums.totals[..., WEIGHT])
        for rival, factor in factors.items()
    }


def summarise(logs: pd.DataFrame) -> pd.Series:
    def covers(key: str) -> str:
        held = logs[key].map(lambda x: np.mean((np.array(x[0]) <= 0) & (np.array(x[2]) >= 0)))
        return f"{100 * held.mean():.1f} ± {100 * held.sem():.1f}"

    def error(errors: pd.Series) -> float:
        return float(np.sqrt(np.mean(np.square(errors.tolist()))))

    lower, median, upper = (logs["value"].str[at] for at in range(3))
    return pd.Series(
        {
            "Logs": len(logs),
            **{key.capitalize(): covers(key) for key in ("value", "lift", "share")},
            "Width": float(np.mean(upper.tolist()) - np.mean(lower.tolist())),
            "Error": error(median),
            "Error, counted": error(logs["counted"]),
            "Error, no shift": error(logs["no_shift"]),
            "`audit_needed`": f"{logs['audit_needed'].mean():.0%}",
        }
    )


def report() -> str:
    logs = recorded(JOURNAL)
    logs["Data"] = logs["name"] + logs["encoder"].notna().map({True: ", encoder", False: ""})
    logs["Alpha"] = [ALPHAS[number % len(ALPHAS)] for number in logs["number"]]
    tables = logs.groupby("Data"), logs[logs["Data"] == "clinc_domains"].groupby("Alpha")
    return "\n\n".join(markdown(table[list(logs)].apply(summarise)) for table in tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="clinc_domains, transfers, exams...; none reports")
    parser.add_argument("--logs", type=int, default=200, help="of each data set")
    parser.add_argument("--encoder", help="a sentence encoder's name")
    parser.add_argument("--write", type=Path, help="save one log's tables here, and stop")
    add_data_option(parser)
    given = parser.parse_args()
    if given.write:
        trial = draw(given.data, given.names[0], 1, 2 * ROWS)
        given.write.mkdir(parents=True, exist_ok=True)
        for table in ("log", "target", "examples"):
            getattr(trial, table).to_csv(given.write / f"{table}.csv", index=False)
        print(trial.value)
        return
    jobs = (
        {"name": name, "number": number, "encoder": given.encoder}
        for number in range(given.logs)
        for name in given.names
    )
    resume(JOURNAL, partial(measure, given.data), jobs)
    print(report())


if __name__ == "__main__":
    main()
