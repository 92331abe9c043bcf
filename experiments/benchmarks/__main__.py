"""Time bayesope beside its first release and nutpie, and print Markdown. Use a quiet machine.

Results are kept as they come, so a stopped run resumes. README.md in this folder has the method.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

from experiments.benchmarks.studies import STUDIES
from experiments.benchmarks.targets import PARTS, Bench, Line
from experiments.datasets import CACHE, add_data_option
from experiments.markdown import markdown


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=[*PARTS, *STUDIES], default=PARTS)
    add("--prepare", action="store_true", help="only write the inputs and fill the caches")
    add("--fresh", action="store_true", help="discard these parts' earlier results")
    add("--rows", type=int, default=100_000_000, help="in the Parquet log")
    add("--peer-python", default=sys.executable, help="a Python that has the `benchmark` extra")
    add("--peer-draws", type=int, default=1000, help="for each of nutpie's chains")
    add("--state", type=Path, default=CACHE / "benchmarks", help="inputs, caches and results")
    add_data_option(parser)
    options = parser.parse_args()
    folders = options.state.absolute(), options.data.absolute()
    bench = Bench(*folders, options.rows, options.peer_python, options.peer_draws)
    lines: list[Line] = []
    for part in options.parts:
        print(f"Part {part}", file=sys.stderr, flush=True)
        if options.fresh:
            bench.journal(part).unlink(missing_ok=True)
        if options.prepare:
            bench.prepare(part)
        elif study := STUDIES.get(part):
            print(f"{study.__doc__}\n\n{markdown(study(bench, bench.journal(part)))}\n")
        else:
            lines += bench.lines(part)
    if lines:
        print(markdown(pd.DataFrame(lines).set_index("Job")))


if __name__ == "__main__":
    main()
