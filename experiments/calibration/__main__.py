"""The calibration study. It resumes where it stopped, then prints its tables and draws its plot.

Run `--worker 0 2` and `--worker 1 2` side by side to share the logs between two processes, and then
run it once more for the report.
"""

import argparse
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from tqdm import tqdm

from experiments.calibration.design import Case, cases, matched_cases
from experiments.calibration.measure import measure
from experiments.calibration.report import report
from experiments.datasets import CACHE, add_data_option
from experiments.journal import resume
from experiments.mappers.catalogue import load_pool


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=40, help="for each data set and size")
    parser.add_argument("--matched", type=int, default=60, help="logs for the shipped default")
    parser.add_argument("--worker", type=int, nargs=2, default=(0, 1), metavar=("NUMBER", "OF"))
    parser.add_argument("--results", type=Path, default=CACHE / "calibration.jsonl")
    parser.add_argument("--plot", type=Path, default=CACHE / "calibration.png")
    add_data_option(parser)
    options = parser.parse_args()

    jobs = [asdict(case) | {"shipped": False} for case in cases(options.logs)]
    jobs += [asdict(case) | {"shipped": True} for case in matched_cases(options.matched)]
    pool = cache(lambda name: load_pool(name, options.data))

    def measured(shipped: bool, **case: Any) -> dict[str, Any]:
        return measure(Case(**case), pool(case["data_set"]), shipped)

    number, workers = options.worker
    mine = [job for job in jobs if job["number"] % workers == number]
    results = resume(options.results, measured, tqdm(mine, disable=None))
    if workers == 1:
        print(report(results, options.plot))


if __name__ == "__main__":
    main()
