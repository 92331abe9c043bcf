"""The calibration study. It resumes where it stopped."""

import argparse
from dataclasses import fields

from bayesope import Priors
from experiments.calibration.study import STEPS, Study
from experiments.datasets import add_data_option


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="+", choices=STEPS)
    parser.add_argument("--jobs", type=int, default=2, help="processes")
    parser.add_argument("--constants", nargs="+", choices=[each.name for each in fields(Priors)])
    add_data_option(parser)
    options = parser.parse_args()
    for name in options.steps:
        for part in STEPS[name](Study(options.data, options.jobs, options.constants)):
            print(f"\n{part}", flush=True)


if __name__ == "__main__":
    main()
