"""The calibration study. It resumes where it stopped, then prints its tables and draws its plot.

Run `--worker 0 2` and `--worker 1 2` side by side to share the logs between two processes.
"""

import argparse
import json
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from tqdm import tqdm

from experiments.calibration.design import Case, cases, matched_cases
from experiments.calibration.measure import measure
from experiments.datasets import CACHE, add_data_option
from experiments.mappers.catalogue import load_pool


def _path(folder: Path, case: Case, shipped: bool) -> Path:
    name = "-".join(map(str, asdict(case).values()))
    return folder / ("shipped" if shipped else "stand_in") / f"{name}.json"


def _read(folder: Path, chosen: list[Case], shipped: bool) -> list[dict[str, Any]]:
    paths = [_path(folder, case, shipped) for case in chosen]
    return [json.loads(path.read_text("utf-8")) for path in paths if path.exists()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=40, help="for each data set and size")
    parser.add_argument("--with-labels", type=int, default=12, help="of those, audited as well")
    parser.add_argument("--matched", type=int, default=60, help="logs for the shipped default")
    parser.add_argument("--worker", type=int, nargs=2, default=(0, 1), metavar=("NUMBER", "OF"))
    parser.add_argument("--results", type=Path, default=CACHE / "calibration")
    parser.add_argument("--plot", type=Path, default=CACHE / "calibration" / "coverage.png")
    parser.add_argument("--report-only", action="store_true", help="fit nothing more")
    add_data_option(parser)
    options = parser.parse_args()

    studied, matched = (
        list(cases(options.logs, options.with_labels)),
        matched_cases(options.matched),
    )
    work = [(case, False) for case in studied] + [(case, True) for case in matched]
    work.sort(key=lambda job: job[0].number)
    number, workers = options.worker
    pool = cache(lambda name: load_pool(name, options.data))
    for case, shipped in [] if options.report_only else tqdm(work[number::workers]):
        path = _path(options.results, case, shipped)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(".part")
            draft.write_text(json.dumps(measure(case, pool(case.data_set), shipped)), "utf-8")
            draft.replace(path)

    from experiments.calibration.report import report

    results = _read(options.results, studied, False), _read(options.results, matched, True)
    print(report(*results, options.plot))


if __name__ == "__main__":
    main()
