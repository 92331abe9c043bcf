"""Figures 2, 3 and 4 of the intent-shift paper, with the independent model's posterior added.

Each finished run is kept under .cache/papers/mnist; remove that folder to start afresh.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from tqdm import tqdm

import bayesope
from bayesope import frequentist as fq
from bayesope.cells.reduction import reduce_tables
from bayesope.options.reading import ReadOptions
from bayesope.shift.independent_sampling import sample_independent
from experiments.datasets import CACHE
from experiments.journal import CODE
from experiments.papers import digits, matching
from experiments.papers.common import Setting, Tables, panels, spread
from experiments.papers.digits import DIGITS, Bandit, Log
from tests.fitting import valuation_on

ALPHAS = (0.01, 0.1, 1.0, 10.0)
# Only the median is scored, which takes few draws.
SAMPLER = bayesope.SamplerSettings(
    num_chains=2, num_warmup=80, num_samples=150, thinning=1, retries=0
)
COLOURS = {"IPS": "C7", "KMM": "C2", "Paper": "C1", "Steady": "C4", "Posterior": "C0"}


@dataclass(frozen=True)
class Study:
    bandit: Bandit
    pixels: np.ndarray
    setting: Setting

    @property
    def rows(self) -> tuple[int, int]:
        """In each table, and in each table for kernel mean matching."""
        return (3000, 200) if self.setting.quick else (20_000, 2000)

    def mixes(self, rng: np.random.Generator) -> dict[tuple[str, float], np.ndarray]:
        alphas, singles = ((0.1, 1.0), (2, 9)) if self.setting.quick else (ALPHAS, range(DIGITS))
        drawn = {("alpha", alpha): rng.dirichlet(np.full(DIGITS, alpha)) for alpha in alphas}
        return drawn | {("digit", float(digit)): np.eye(DIGITS)[digit] for digit in singles}

    def kept(self, name: str, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        if self.setting.quick:
            return compute()
        path = CACHE / "papers" / "mnist" / CODE / f"{self.setting.seed}-{name}.csv"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(compute().to_csv(index=False))
        return pd.read_csv(path)

    def tuning(self) -> pd.DataFrame:
        rng = self.setting.rng(0)
        mixes = [
            mix for _ in range(3) for (kind, _), mix in self.mixes(rng).items() if kind == "alpha"
        ]
        best = matching.tune(self.bandit, self.pixels, mixes, self.rows[1], rng)
        return pd.DataFrame([asdict(best)])

    def draw(self, run: int) -> tuple[Log, list[tuple[dict[str, object], np.ndarray, np.ndarray]]]:
        """One log, and for each target its record, mix and items."""
        rng, rows = self.setting.rng(1, run), self.rows[0]
        log, mixes = self.bandit.draw_log(rows, rng), self.mixes(rng)
        return log, [
            (
                {"kind": kind, "at": at, "truth": self.bandit.value(mix)},
                mix,
                self.bandit.draw_items(mix, rows, rng),
            )
            for (kind, at), mix in mixes.items()
        ]

    def frequentist(self, run: int, tuning: matching.Tuning) -> pd.DataFrame:
        (log, targets), few = self.draw(run), self.rows[1]
        small, pixels = log.head(few), [self.pixels[items[:few]] for *_, items in targets]
        factor = matching.factors(
            self.pixels[small.items], pixels, tuning.bandwidth, tuning.max_weight
        )
        matched, records = tuning.estimates(factor, small.weight, small.reward), []
        for (record, mix, items), estimate in zip(targets, matched, strict=True):
            cells, cell = self.bandit.cells(log, items)
            paper, steady = (fq.estimate_spectral(cells, method) for method in ("paper", "steady"))
            # The paper's psi can be negative, which no `shift` may be.
            plug_in = np.mean(fq.plug_in_factor(cells, paper)[cell] * log.weight * log.reward)
            steadied = fq.snips(log.weight, log.reward, shift=steady.psi_given_cell[cell])
            records += [
                {**record, "method": method, "value": value, "psi_error": _psi_error(psi, mix)}
                for method, value, psi in [
                    ("IPS", fq.ips(log.weight, log.reward), np.array(np.nan)),
                    ("KMM, small", estimate, np.array(np.nan)),
                    ("Paper", plug_in, paper.psi),
                    ("Steady", steadied, steady.psi),
                ]
            ]
        return pd.DataFrame(records)

    def posterior(self, run: int) -> pd.DataFrame:
        (log, targets), records = self.draw(run), []
        for record, mix, items in targets:
            sizes = zip(("Posterior", "Posterior, small"), self.rows, strict=True)
            for method, rows in list(sizes)[: 2 if record["kind"] == "alpha" else 1]:
                value, psi = _posterior_medians(*self.bandit.tables(log.head(rows), items[:rows]))
                records.append(
                    {**record, "method": method, "value": value, "psi_error": _psi_error(psi, mix)}
                )
        return pd.DataFrame(records)


def _posterior_medians(log: pd.DataFrame, target: pd.DataFrame) -> tuple[float, np.ndarray]:
    """The value and psi under `--model independent`, without the review around them."""
    options = ReadOptions(reward_range=(0, DIGITS), intents=range(DIGITS))
    reduction = reduce_tables(log, target, options=options)
    cells = reduction.cells
    shift = sample_independent(cells, fq.estimate_spectral(cells), settings=SAMPLER)
    value = valuation_on(reduction, shift).draws.value[..., 1]
    return float(np.median(value)), np.median(shift.target_share / shift.source_share, (0, 1))


def _psi_error(psi: np.ndarray | float, mix: np.ndarray) -> float:
    return float(np.abs(psi - DIGITS * mix).max())


def _draw(axes: Axes, records: pd.DataFrame, column: str, methods: list[str]) -> None:
    for method in methods:
        own = records[records["method"] == method].groupby("at")[column]
        axes.errorbar(
            own.mean().index,
            own.mean(),
            own.sem(),
            label=method,
            color=COLOURS[method.removesuffix(", small")],
            linestyle="--" if method.endswith("small") else "-",
            marker="o",
            markersize=3,
        )


def _plot(dirichlet: pd.DataFrame, single: pd.DataFrame, setting: Setting) -> None:
    figure, (values, ratios) = panels(2, 4)
    _draw(values, dirichlet, "error", list(dirichlet["method"].unique()))
    _draw(ratios, dirichlet, "psi_error", ["Paper", "Steady", "Posterior"])
    values.set(title="Figure 2", ylabel="mean absolute error of the value")
    ratios.set(title="Figure 3", ylabel="largest error in psi")
    for axes in (values, ratios):
        axes.set(xscale="log", yscale="log", xlabel="Dirichlet alpha of the target")
    figure.legend(*values.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    setting.save(figure, "mnist-dirichlet")
    figure, (values, errors) = panels(2, 4)
    _draw(values, single, "value", ["IPS", "Paper", "Posterior"])
    values.plot(single.groupby("at")["truth"].mean(), "k_", markersize=18, label="Truth")
    _draw(errors, single, "error", list(single["method"].unique()))
    values.set(title="Figure 4a", xlabel="the target's only digit", ylabel="mean estimate")
    errors.set(title="Figure 4b", xlabel="the target's only digit", ylabel="mean absolute error")
    errors.set_yscale("log")
    values.legend()
    figure.legend(*errors.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    setting.save(figure, "mnist-single")


def _table(records: pd.DataFrame, column: str, name: str) -> pd.DataFrame:
    own = records.dropna(subset=column).groupby(["at", "method"], sort=False)[column]
    cells = own.mean().map("{:.3f}".format) + own.sem().map(" ({:.3f})".format)
    return spread(cells).rename_axis(name)


def run(setting: Setting) -> Tables:
    study = Study(*digits.load(setting), setting)
    chosen = study.kept("tuning", study.tuning)
    tuning, runs = matching.Tuning(**chosen.iloc[0].to_dict()), range(2 if setting.quick else 30)
    jobs = {f"frequentist-{run}": partial(study.frequentist, run, tuning) for run in runs}
    jobs |= {f"posterior-{run}": partial(study.posterior, run) for run in runs}
    records = pd.concat([study.kept(name, job) for name, job in tqdm(jobs.items(), "MNIST")])
    records["error"] = (records["value"] - records["truth"]).abs()
    dirichlet, single = (records[records["kind"] == kind] for kind in ("alpha", "digit"))
    _plot(dirichlet, single, setting)
    return {
        "Kernel mean matching's settings": chosen.set_index("bandwidth"),
        "Figure 2: absolute error of the value, mean (s.e.)": _table(dirichlet, "error", "Alpha"),
        "Figure 3: largest error in psi, mean (s.e.)": _table(dirichlet, "psi_error", "Alpha"),
        "Figure 4: absolute error of the value, mean (s.e.)": _table(single, "error", "Digit"),
    }
