"""Run one study of options in combination. It can be stopped, and resumes."""

import argparse
from pathlib import Path

from experiments.combinations.advising import advice
from experiments.combinations.calibration import coverage, null
from experiments.combinations.running import Run
from experiments.combinations.widths import width
from experiments.datasets import add_data_option

STUDIES = {
    "coverage": (coverage, 600),
    "null": (null, 600),
    "width": (width, 20),
    "advice": (advice, 300),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.combinations", description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--logs", type=int, help="For each of the study's cases.")
    parser.add_argument("--first-seed", type=int, default=1_000, help="Lower ones were tuned on.")
    parser.add_argument("--jobs", type=int, default=2, help="Processes.")
    parser.add_argument("--against", type=Path, metavar="DIR", help="A checkout, for `width`.")
    add_data_option(parser)
    options = parser.parse_args()
    if options.against and not (options.against / "bayesope").is_dir():
        parser.error(f"{options.against} has no folder bayesope. Give the root of a checkout.")
    if options.against and options.study != "width":
        parser.error("Only `width` takes --against.")
    study, logs = STUDIES[options.study]
    seeds = range(options.first_seed, options.first_seed + (options.logs or logs))
    data = options.data if options.data.is_dir() else None
    mappers = "real mappers" if data else f"simulated mappers, since {options.data} is missing"
    print(f"{options.study}: seeds {seeds[0]} to {seeds[-1]}, with {mappers}", flush=True)
    for part in study(Run(seeds, options.jobs, data, options.against)):
        print(f"\n{part}", flush=True)


if __name__ == "__main__":
    main()
