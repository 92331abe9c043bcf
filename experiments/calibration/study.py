"""The calibration study's steps, shared among processes and kept in journals."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.calibration import report
from experiments.calibration.design import POOLS, Case, cases
from experiments.calibration.drift import UNSEEN
from experiments.calibration.rivals import export_release
from experiments.combinations.checkout import use_checkout
from experiments.datasets import CACHE
from experiments.journal import resume
from experiments.markdown import markdown

_JOURNALS = 4  # each has one writer, however many processes there are


def _module(name: str) -> Any:
    """Late, so that a worker can first choose which bayesope to import."""
    return import_module(f"experiments.calibration.{name}")


def _call(function: str, data: Path, **job: Any) -> Mapping[str, Any]:
    module, name = function.split(".")
    return dict(getattr(_module(module), name)(data, **job))


@dataclass(frozen=True)
class Study:
    data: Path
    processes: int
    constants: Sequence[str] | None

    def run(self, function: str, jobs: Sequence[Any], release: bool = False) -> pd.DataFrame:
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(CACHE / "compiled"))
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        checkout, call = export_release() if release else None, partial(_call, function, self.data)
        stem = CACHE / "calibration" / f"{function}{'-release' * release}"
        with ProcessPoolExecutor(
            self.processes, get_context("spawn"), use_checkout, (checkout,)
        ) as pool:
            parts = [
                pool.submit(resume, Path(f"{stem}-{at}.jsonl"), call, jobs[at::_JOURNALS])
                for at in range(_JOURNALS)
            ]
            done = [part.result() for part in parts]
        return pd.concat(done).sort_index(kind="stable").reset_index(drop=True)

    def chosen(self) -> dict[str, dict[str, float]]:
        refit = _module("refit")
        jobs = refit.tuning_jobs(self.constants or refit.AFTER_SAMPLING)
        return dict(refit.choose(self.run("refit.steps", jobs)))

    def reviews(self, logs: Sequence[Case], release: bool = False) -> pd.DataFrame:
        """Each with the constants that were chosen without its fold."""
        chosen = {} if release else self.chosen()
        jobs = [
            {
                "priors": chosen.get(case.fold, chosen.get(UNSEEN, {})),
                "in_full": not (release or case.number or case.audited)
                and case.rows in (0, 20_000),
                **asdict(case),
            }
            for case in logs
        ]
        return self.run("measure.measure", jobs, release)


def refit(study: Study) -> Iterator[str]:
    yield from (f"Without {fold}: {changed}" for fold, changed in study.chosen().items())


def shifts(study: Study) -> Iterator[str]:
    logs = list(cases())
    yield from report.shifts(study.reviews(logs), study.reviews(logs, release=True))


def labels(study: Study) -> Iterator[str]:
    """300 in the target of every fourth real shift, and 1,000 in the log of some pure ones."""
    logs, pools = list(cases()), list(POOLS)[1::2]
    real = [replace(x, audited=300) for x in logs if not x.rows and x.number % 4 == 1]
    pure = [replace(x, audited=1_000) for x in logs if x.rows >= 20_000 and x.data_set in pools]
    yield from report.labels(study.reviews(real + pure), study.reviews(logs))


def new_intents(study: Study) -> Iterator[str]:
    module = _module("new_intents")
    kinds = [(x, y) for x in (*module.DOMAINS, None, None, None) for y in module.SHARES] * 2
    jobs = [{"domain": x, "share": y, "seed": seed} for seed, (x, y) in enumerate(kinds)]
    done = study.run("new_intents.ships", jobs)
    done["release ships"] = study.run("new_intents.ships", jobs, release=True)["ships"]
    done["least over share"] = done["least"] / done["share"]
    shown = done[["ships", "release ships", "covers", "least over share"]].astype(float)
    yield markdown(shown.groupby(done["domain"].fillna("none")).mean())


def own_draws(study: Study) -> Iterator[str]:
    jobs = [{"pool": x, "seed": seed} for seed in range(50) for x in _module("own_draws").POOLS]
    done = study.run("own_draws.covered", jobs)
    yield markdown(done.groupby("pool")["covers"].agg(["mean", "sem"]))
    yield f"All: {done['covers'].mean():.3f} ± {done['covers'].sem():.3f}"


STEPS: dict[str, Callable[[Study], Iterator[str]]] = {
    step.__name__: step for step in (refit, shifts, labels, new_intents, own_draws)
}
