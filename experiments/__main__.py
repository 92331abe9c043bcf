"""Run a study, or some of its parts. It can be stopped, and resumes."""

import argparse
from importlib import import_module
from pathlib import Path

from experiments.datasets import DEFAULT_DATA
from experiments.runner import Run

STUDIES = sorted(path.parent.name for path in Path(__file__).parent.glob("*/study.py"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    add = parser.add_argument
    add("study", choices=STUDIES)
    add("parts", nargs="*", metavar="PART", help="By default, all. Its README names them.")
    add("--logs", type=int, help="For each of its cases.")
    add("--first-seed", type=int, default=Run.first_seed, help="Lower ones were tuned on.")
    add("--jobs", type=int, default=2, help="Processes.")
    add("--data", type=Path, default=DEFAULT_DATA, help="The data sets: see README.md.")
    add("--out", type=Path, help="Where a part that writes tables or figures puts them.")
    add("--quick", action="store_true", help="A small run of `papers`, which needs no data.")
    add("--set", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), dest="settings")
    given = vars(parser.parse_args())
    name, wanted, settings = given.pop("study"), given.pop("parts"), dict(given.pop("settings"))
    parts = import_module(f"experiments.{name}.study").PARTS
    if unknown := set(wanted) - set(parts):
        parser.error(f"{name} has no part {', '.join(unknown)}. Choose from {', '.join(parts)}.")
    for part in wanted or parts:
        for text in parts[part](Run(**given, settings=settings)):
            print(f"\n{text}", flush=True)


if __name__ == "__main__":
    main()
