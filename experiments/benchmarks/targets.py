"""The speed targets. Each part runs the versions in turn, and gives lines of one table."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks import reduction
from experiments.benchmarks.commands import CURRENT, Version, run_python, table_paths, write_tables
from experiments.datasets import ROOT
from experiments.journal import resume
from experiments.mappers.catalogue import load_pool
from experiments.runner import RELEASE

Line = dict[str, str]
Job = dict[str, Any]
SMALL_LOG = 20_000  # rows of the Parquet log whose review is taken off a large one's
MOST_GROUP_BYS, MOST_UNIT_SECONDS = 2.5, 0.3
_BY_TIME = ["--time", "time"]
_QUICK_FIT = ["--model", "independent"]  # so that differences in sampling do not hide the reading


@dataclass(frozen=True)
class Review:
    title: str
    pool: str
    rows: int
    tables: int  # pairs
    turns: int  # timings of each version, over the pairs in turn
    most: float  # of the release's time


REVIEWS = {
    "ten": Review("10 intents, 20,000 rows", "mnist_bands", 20_000, 3, 9, 1.0),
    "small": Review("10 intents, 600 rows", "mnist_bands", 600, 3, 3, 1.0),
    "banking": Review("77 intents, 50,000 rows", "banking77", 50_000, 1, 3, 0.7),
    "clinc": Review("150 intents, 50,000 rows", "clinc150", 50_000, 1, 1, 0.7),
}


@dataclass(frozen=True)
class Bench:
    state: Path  # holds the inputs, the compilation caches and the results
    data: Path
    rows: int  # of the large Parquet log; a fifth as many have units
    peer_python: str

    def journal(self, part: str) -> Path:
        return self.state / f"{part}.jsonl"

    def lines(self, part: str) -> Iterator[Line]:
        if part in REVIEWS:
            return self._review(part)
        parts = {"first": self._first, "rows": self._rows, "unit": self._unit, "nutpie": self._peer}
        parts |= {"time": self._time, "launch": self._launch, "actions": self._actions}
        return parts[part]()

    def _actions(self) -> Iterator[Line]:
        rows, steps = self.rows // 10, {"policies": "a,b"}
        items = {"policies": "c", "action": "item", "propensity": "item_propensity"}
        asked = {
            "--episode": (steps, {"episode": "visit", "step": "turn"}),
            "--slate": (steps, {"slate": "visit"}),
            "--action-group": (items, {"action_group": "category"}),
        }

        def measure(turn: int, options: dict[str, str]) -> Job:
            log, target = reduction.make_actions(self.state, rows), self._parquet(SMALL_LOG)[1]
            return self._version(CURRENT).scan(str(log), target, options)

        for flag, (plain, design) in asked.items():
            jobs = [{"turn": n, "options": x} for n in range(3) for x in (plain, plain | design)]
            runs = resume(self.journal("actions"), measure, jobs)
            without, seconds = np.median(runs["seconds"].to_numpy().reshape(-1, 2), axis=0)
            ours = f"{seconds:.1f} s ({runs['peak_mb'][1::2].max() / 1000:.1f} GB)"
            title = f"Scan with `{flag}` of {rows:,} rows"
            yield _line(title, ours, f"without: {without:.1f} s", seconds / without, 4.0)

    def _time(self) -> Iterator[Line]:
        def measure(ordered: bool, turn: int, time: list[str]) -> Job:
            tables = self._parquet(self.rows, ordered=ordered)[:2]
            return self._version(CURRENT).scan(tables[0], tables[1], dict.fromkeys(time, "time"))

        for ordered, order in (True, "in order of time"), (False, "shuffled"):
            asked = [(turn, time) for turn in range(3) for time in ([], ["time"])]
            jobs = [{"ordered": ordered, "turn": turn, "time": time} for turn, time in asked]
            runs = resume(self.journal("time"), measure, jobs)
            plain, timed = np.median(runs["seconds"].to_numpy().reshape(-1, 2), axis=0)
            title = f"Scan with `--time` of {self.rows:,} rows, {order}"
            yield _line(title, f"{timed:.1f} s", f"without: {plain:.1f} s", timed / plain, 1.5)

    def _launch(self) -> Iterator[Line]:
        def measure(verb: str, flags: list[str]) -> Job:
            tables = self._launch_tables()[: 1 if verb == "backtest" else 2]
            return self._version(CURRENT).warm_review([*tables, *flags], verb)

        guarded = ["--segment=shop", *(f"--guardrail=cost_{n}<=+5%" for n in range(5))]
        asked = [("evaluate", []), ("evaluate", guarded), ("backtest", _BY_TIME)]
        jobs = [{"verb": verb, "flags": flags} for verb, flags in asked]
        plain, *others = resume(self.journal("launch"), measure, jobs)["seconds"]
        titles = {"Five guardrails and 20 segments": 2.0, "Backtest of twelve weeks": 4.0}
        for (title, most), seconds in zip(titles.items(), others, strict=True):
            yield _line(
                title, f"{seconds:.1f} s", f"one review: {plain:.1f} s", seconds / plain, most
            )

    def _launch_tables(self) -> list[str]:
        """The first pair of `ten`, with times, shops and costs in the log."""
        (log, target), path = self._tables(REVIEWS["ten"], 0), self.state / "launch.csv"
        if not path.exists():
            table, rng = pd.read_csv(log), np.random.default_rng(0)
            table["time"] = np.datetime64("2026-01-05") + rng.integers(
                84, size=len(table)
            ) * np.timedelta64(1, "D")
            costs = {f"cost_{n}": rng.gamma(2, size=len(table)) for n in range(5)}
            table.assign(shop=rng.integers(20, size=len(table)), **costs).to_csv(path, index=False)
        return [str(path), target]

    def _review(self, part: str) -> Iterator[Line]:
        review = REVIEWS[part]

        def measure(version: str, turn: int) -> Job:
            return self._version(version).warm_review(self._tables(review, turn % review.tables))

        runs = resume(self.journal(part), measure, _in_turns(review.turns))
        ours, theirs = (runs[runs["version"] == name] for name in (CURRENT, RELEASE))
        ratio = ours["seconds"].sum() / theirs["seconds"].sum()
        yield _line(f"Review, {review.title}", _cost(ours), _cost(theirs), ratio, review.most)
        yield _line("- its worst R-hat and ESS", _convergence(ours), _convergence(theirs))

    def _first(self) -> Iterator[Line]:
        def measure() -> Job:
            first, second = (self._tables(REVIEWS["ten"], seed) for seed in (0, 1))
            with tempfile.TemporaryDirectory() as empty:
                version = Version(CURRENT, Path(empty))
                return version.review(first) | {"refit": version.refit(first, second)}

        runs = resume(self.journal("first"), measure, [{}])
        yield _line(f"First review, {REVIEWS['ten'].title}, empty cache", _cost(runs))
        yield _line("- a second one in the same Python process", f"{runs['refit'][0]:.1f} s")

    def _rows(self) -> Iterator[Line]:
        def measure(version: str, turn: int, rows: int) -> Job:
            if version == "bare":
                return {"seconds": reduction.bare_group_by(Path(self._parquet(rows)[0]))}
            return self._version(version).warm_review(self._parquet(rows))

        turns = [(CURRENT, 0), ("bare", 0), (RELEASE, 0), ("bare", 1), (CURRENT, 1)]
        jobs = [
            {"version": version, "turn": turn, "rows": rows}
            for version, turn in turns
            for rows in ([self.rows] if version == "bare" else [SMALL_LOG, self.rows])
        ]
        runs = resume(self.journal("rows"), measure, jobs)
        seconds = runs.groupby(["version", "rows"])["seconds"].mean()
        ours, theirs = (seconds[v, self.rows] - seconds[v, SMALL_LOG] for v in (CURRENT, RELEASE))
        bare, title = seconds["bare", self.rows], f"{self.rows:,} Parquet rows add"
        rival = f"{RELEASE}: {theirs:.1f} s; bare group-by: {bare:.1f} s"
        yield _line(title, f"{ours:.1f} s", rival, ours / bare, MOST_GROUP_BYS)

    def _unit(self) -> Iterator[Line]:
        def measure(version: str, turn: int, rows: int, flags: list[str]) -> Job:
            return self._version(version).warm_review([*self._parquet(rows, units=True), *flags])

        rows = self.rows // 5
        jobs = [
            job | {"rows": rows, "flags": flags}
            for job in _in_turns(1)
            for flags in ([], ["--unit", "user"])
        ]
        runs = resume(self.journal("unit"), measure, jobs)
        added = runs.groupby("version")[["seconds", "cpu_seconds"]].diff().dropna() / (rows / 1e6)
        ours, theirs = (f"{wall:.2f} s ({cpu:.2f} CPU s)" for wall, cpu in added.to_numpy())
        title = f"`--unit`, for each million of {rows:,} rows"
        yield _line(title, ours, f"{RELEASE}: {theirs}", added.iloc[0, 0], MOST_UNIT_SECONDS)

    def _peer(self) -> Iterator[Line]:
        jobs = [{"sampler": name, "draws": 1_000} for name in ("bayesope", "nutpie")]
        runs = resume(self.journal("nutpie"), self.sample, jobs)
        ours, theirs = (
            f"{run.ess_bulk / run.seconds:.3g} (ESS {run.ess_bulk:,.0f} in {run.seconds:.1f} s, "
            f"R-hat {run.r_hat:.3f})"
            for run in runs.itertuples()
        )
        yield _line("Independent model, effective draws a second", ours, f"nutpie: {theirs}")
        psi, spread = (pd.DataFrame(runs[name].tolist()) for name in ("psi", "psi_sd"))
        gap = (psi.diff().abs().iloc[1] / spread.iloc[0]).max()
        yield _line("- largest gap between their medians of psi", f"{gap:.2f} standard deviations")

    def sample(self, sampler: str, draws: int) -> Job:
        """One of `samplers.SAMPLERS`, in the peers' environment."""
        command = ["-m", "experiments.benchmarks.samplers", sampler, str(draws), str(self.data)]
        cache = {"JAX_COMPILATION_CACHE_DIR": str(self.state / "compiled-samplers")}
        output = run_python([self.peer_python, *command], str(ROOT), cache).output
        return json.loads(output.splitlines()[-1])

    def _version(self, name: str) -> Version:
        return Version(name, self.state / f"compiled-{name}")

    def _tables(self, review: Review, seed: int) -> list[str]:
        folder = self.state / f"{review.pool}-{review.rows}-{seed}"
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            draft.mkdir(parents=True, exist_ok=True)
            write_tables(load_pool(review.pool, self.data), review.rows, seed, draft)
            draft.replace(folder)
        return table_paths(seed, folder)

    def _parquet(self, rows: int, units: bool = False, ordered: bool = False) -> list[str]:
        log = reduction.make_log(self.state, rows, reduction.POLICIES, units, ordered)
        return [str(log), str(reduction.make_target(self.state, SMALL_LOG)), *_QUICK_FIT]


PARTS = (*REVIEWS, "first", "launch", "rows", "time", "actions", "unit", "nutpie")


def _in_turns(turns: int) -> list[Job]:
    """The versions take turns at going first, so that a change in the machine's pace hits both."""
    orders = [(CURRENT, RELEASE), (RELEASE, CURRENT)]
    return [{"version": name, "turn": turn} for turn in range(turns) for name in orders[turn % 2]]


def _cost(runs: pd.DataFrame) -> str:
    seconds, cpu, peak = runs["seconds"].mean(), runs["cpu_seconds"].mean(), runs["peak_mb"].max()
    return f"{_rival(runs)}{seconds:.1f} s ({cpu:.0f} CPU s, {peak / 1000:.1f} GB)"


def _convergence(runs: pd.DataFrame) -> str:
    ess, divergences = runs[["ess_bulk", "ess_tail"]].min(axis=None), runs["divergences"].sum()
    return f"{_rival(runs)}{runs['r_hat'].max():.4f}, {ess:,.0f}; {divergences} divergences"


def _rival(runs: pd.DataFrame) -> str:
    return f"{RELEASE}: " if RELEASE in set(runs.get("version", ())) else ""


def _line(
    job: str, ours: str, rival: str = "", figure: float | None = None, most: float | None = None
) -> Line:
    line = {"Job": job, "bayesope": ours, "Beside": rival, "Figure": "", "Target": ""}
    if figure is None or most is None:
        return line
    verdict = "met" if figure <= most else "missed"
    return line | {"Figure": f"{figure:.2f}", "Target": f"at most {most:g}: {verdict}"}
