"""Do the intervals hold on real mappers and real shifts?"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial

import pandas as pd

from experiments.calibration import new_intents as domains
from experiments.calibration import own_draws as drawn
from experiments.calibration import report
from experiments.calibration.design import POOLS, Case, cases
from experiments.calibration.drift import UNSEEN
from experiments.calibration.measure import measure
from experiments.calibration.refit import AFTER_SAMPLING, choose, steps, tuning_jobs
from experiments.runner import Run, markdown


def _chosen(run: Run) -> dict[str, dict[str, float]]:
    names = run.settings.get("constants", ",".join(AFTER_SAMPLING)).split(",")
    return choose(run.measure("refit", partial(steps, run.data), tuning_jobs(names)))


def _reviews(run: Run, logs: Sequence[Case], release: bool = False) -> pd.DataFrame:
    """Each with the constants that were chosen without its fold."""
    chosen = {} if release else _chosen(run)
    jobs = [
        {
            "priors": chosen.get(case.fold, chosen.get(UNSEEN, {})),
            "in_full": not (release or case.number or case.audited) and case.rows in (0, 20_000),
            **asdict(case),
        }
        for case in logs
    ]
    return run.measure("calibration", partial(measure, run.data), jobs, release)


def refit(run: Run) -> Iterator[str]:
    yield from (f"Without {fold}: {changed}" for fold, changed in _chosen(run).items())


def shifts(run: Run) -> Iterator[str]:
    logs = list(cases())
    yield from report.shifts(_reviews(run, logs), _reviews(run, logs, release=True))


def labels(run: Run) -> Iterator[str]:
    """300 in the target of every fourth real shift, and 1,000 in the log of some pure ones."""
    logs, pools = list(cases()), list(POOLS)[1::2]
    real = [replace(x, audited=300) for x in logs if not x.rows and x.number % 4 == 1]
    pure = [replace(x, audited=1_000) for x in logs if x.rows >= 20_000 and x.data_set in pools]
    yield from report.labels(_reviews(run, real + pure), _reviews(run, logs))


def new_intents(run: Run) -> Iterator[str]:
    kinds = [(x, y) for x in (*domains.DOMAINS, None, None, None) for y in domains.SHARES] * 2
    jobs = [{"domain": x, "share": y, "seed": seed} for seed, (x, y) in enumerate(kinds)]
    done = run.measure("new-intents", partial(domains.ships, run.data), jobs)
    done["release ships"] = run.measure(
        "new-intents", partial(domains.ships, run.data), jobs, release=True
    )["ships"]
    done["least over share"] = done["least"] / done["share"]
    shown = done[["ships", "release ships", "covers", "least over share"]].astype(float)
    yield markdown(shown.groupby(done["domain"].fillna("none")).mean())


def own_draws(run: Run) -> Iterator[str]:
    jobs = [{"pool": x, "seed": seed} for seed in range(50) for x in drawn.POOLS]
    done = run.measure("own-draws", partial(drawn.covered, run.data), jobs)
    yield markdown(done.groupby("pool")["covers"].agg(["mean", "sem"]))
    yield f"All: {done['covers'].mean():.3f} ± {done['covers'].sem():.3f}"


PARTS = {part.__name__: part for part in (refit, shifts, labels, new_intents, own_draws)}
