"""The bundled example, and its review beside the truth."""

from __future__ import annotations

import argparse
import gzip
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayesope
from bayesope.cli import flags, output
from bayesope.cli.commands import Run
from bayesope.problems import InputError
from bayesope.records import Interval
from bayesope.wording import number, span

if TYPE_CHECKING:
    from bayesope.review.summary import Review
    from bayesope.review.tables import Table

DATA = Path(__file__).with_name("demo_data")
TABLES = ("log.csv", "target.csv")
_ABOUT = (
    "Support requests from CLINC150 (Larson et al., 2019; CC BY 3.0) are routed to ten queues. The "
    "mappers and routers are real classifiers; the traffic and the rewards are simulated."
)


def demo(parser: argparse.ArgumentParser) -> Run:
    """Review two routers on a bundled example whose truth is known."""
    parser.epilog = _ABOUT
    flags.add_output(parser)
    only = "Only write log.csv and target.csv to a folder."
    parser.add_argument("--tables", metavar="DIR", type=flags.path, help=only)

    def run(options: argparse.Namespace) -> None:
        if options.tables:
            if options.out or options.json:
                output.remark("--out and --json have no effect, since --tables reviews nothing.")
            return print(*write_tables(options.tables), sep="\n")
        verb = partial(bayesope.evaluate, *(DATA / f"{name}.gz" for name in TABLES))
        review = output.compute(verb, options).record
        truth = json.loads((DATA / "truth.json").read_bytes())
        return output.show(review, options, [_beside_truth(review, truth)])

    return run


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


def _beside_truth(review: Review, truth: Mapping[str, Any]) -> Table:
    from bayesope.review.tables import Table

    def row(name: str, true: float, found: Interval, *others: float | None) -> list[str]:
        inside = "yes" if found.lower <= true <= found.upper else "no"
        return [name, number(true), span(found), inside, *map(number, others)]

    rows, logging = [], review.logging_policy
    for name, found in review.policies.items():
        true, estimates = truth["policies"][name], found.estimates
        spectral, unshifted = estimates["spectral_ips"], estimates["snips"]
        gain = unshifted - logging.mean_reward if unshifted and logging else None
        rows.append(row(f"value of {name}", true["value"], found.value, spectral, unshifted))
        rows.append(row(f"lift of {name}", true["lift"], found.lift, None, gain))
    rows += [
        row(f"psi of {intent}", truth["psi"][intent], found.psi, found.spectral_psi, 1)
        for intent, found in review.shift.items()
    ]
    header = ["", "Truth", "Posterior", "Inside", "Spectral", "Unshifted"]
    return Table("The known truth", header, rows, _ABOUT)
