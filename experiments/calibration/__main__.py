"""The calibration study. It resumes where it stopped.

`rivals` and `default` each fit every log, and `report` prints the tables and draws the plot. Run
`--worker 0 2` and `--worker 1 2` side by side to share the logs between two processes.
"""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from experiments.calibration.design import Case, cases
from experiments.calibration.drift import FAMILIES
from experiments.calibration.report import report
from experiments.calibration.rivals import measure_rivals
from experiments.datasets import CACHE, add_data_option
from experiments.journal import recorded, resume


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["rivals", "default", "report"])
    parser.add_argument("--rounds", type=int, default=10, help="logs for each data set and size")
    parser.add_argument("--worker", type=int, nargs=2, default=(0, 1), metavar=("NUMBER", "OF"))
    parser.add_argument("--state", type=Path, default=CACHE / "calibration")
    parser.add_argument("--plot", type=Path, default=CACHE / "calibration.png")
    add_data_option(parser)
    options = parser.parse_args()
    if options.step == "report":
        fits = (recorded(options.state / f"{step}.jsonl") for step in ("default", "rivals"))
        print(report(next(fits), next(fits), options.plot))
        return

    chosen = list(cases(options.rounds))
    if options.step == "rivals":  # the release is not asked to use labels or rewards in a target
        chosen = [c for c in chosen if c.data_set not in FAMILIES or not (c.audited or c.earned)]

    def fit(**fields: Any) -> dict[str, Any]:
        case = Case(**fields)
        if options.step == "rivals":
            return measure_rivals(case.draw(options.data))
        from experiments.calibration.measure import ONE_CHAIN, measure

        settings = None if case.sampled_in_full else ONE_CHAIN
        return measure(case.draw(options.data), settings=settings)

    number, workers = options.worker
    jobs = tqdm(list(map(asdict, chosen[number::workers])), disable=None)
    resume(options.state / f"{options.step}.jsonl", fit, jobs)


if __name__ == "__main__":
    main()
