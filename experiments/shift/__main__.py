"""Study the independent model and its checks. Stop it at any time; it resumes."""

import argparse
from pathlib import Path

from experiments.datasets import CACHE, add_data_option
from experiments.markdown import markdown
from experiments.shift.studies import Studies

PARTS = ["coverage", "checks", "convergence", "lumping"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.shift", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--state", type=Path, default=CACHE / "shift", help="folder of results")
    add_data_option(parser)
    options = parser.parse_args()
    for part in options.parts:
        study = getattr(Studies(options.data, options.state), part)
        print(f"\n{study.__doc__}\n\n{markdown(study())}", flush=True)


if __name__ == "__main__":
    main()
