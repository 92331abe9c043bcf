"""Review two routers on a bundled example whose truth is known.

Support requests from CLINC150 (Larson et al., 2019; CC BY 3.0) are routed to ten queues. The
mappers and routers are real classifiers; the traffic and the rewards are simulated.
"""

from __future__ import annotations

import argparse
import gzip
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayesope
from bayesope.commands import flags, output
from bayesope.problems import InputError
from bayesope.review.wording import number, span

if TYPE_CHECKING:
    from bayesope.review.tables import Table

DATA = Path(__file__).with_name("demo_data")
TABLES = ("log.csv", "target.csv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_output(parser)
    parser.add_argument(
        "--tables",
        metavar="DIR",
        type=flags.path,
        help="only write log.csv and target.csv to a folder",
    )


def run(options: argparse.Namespace) -> int:
    if options.tables:
        print(*write_tables(options.tables), sep="\n")
        return 0
    review = partial(bayesope.evaluate, *(DATA / f"{name}.gz" for name in TABLES))
    summary = output.compute(review, options)
    truth = json.loads((DATA / "truth.json").read_bytes())
    output.show(summary, options, [_beside_truth(summary, truth)])
    return 0


def write_tables(folder: Path) -> list[Path]:
    contents = {
        folder / name: gzip.decompress((DATA / f"{name}.gz").read_bytes()) for name in TABLES
    }
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists, and is not the demo's. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
    return list(contents)


def _beside_truth(summary: Mapping[str, Any], truth: Mapping[str, Any]) -> Table:
    from bayesope.review.tables import Table

    def row(name: str, true: float, found: Mapping[str, float], *others: float | None) -> list[str]:
        inside = "yes" if found["lower"] <= true <= found["upper"] else "no"
        return [name, number(true), span(found), inside, *map(number, others)]

    rows, unshifted_baseline = [], summary["logging_policy"]["mean_reward"]
    for name, found in summary["policies"].items():
        true, estimates = truth["policies"][name], found["estimates"]
        spectral, unshifted = estimates["spectral_ips"], estimates["snips"]
        rows += [
            row(f"value of {name}", true["value"], found["value"], spectral, unshifted),
            row(
                f"lift of {name}", true["lift"], found["lift"], None, unshifted - unshifted_baseline
            ),
        ]
    rows += [
        row(f"psi of {intent}", truth["psi"][intent], found["psi"], found["spectral_psi"], 1)
        for intent, found in summary["shift"].items()
    ]
    header = ["", "Truth", "Posterior", "Inside", "Spectral", "Unshifted"]
    return Table("The known truth", header, rows, " ".join(__doc__.split("\n\n")[1].split()))
