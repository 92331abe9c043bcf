"""The bundled example, and its review beside the truth."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

from bayesope.cli.arguments import ABOUT_DEMO
from bayesope.problems import InputError
from bayesope.records import Interval
from bayesope.report.briefs import Brief, Line
from bayesope.report.tables import TextTable
from bayesope.results.summary import Review
from bayesope.wording import number, span

DATA = Path(__file__).with_name("demo_data")
TABLES = ("log.csv", "target.csv")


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


def with_truth(brief: Brief) -> Brief:
    truth = json.loads((DATA / "truth.json").read_bytes())

    def beside(table: TextTable | None, true: dict[str, float]) -> TextTable | None:
        assert table is not None
        rows = [[*row, number(true.get(row[0]))] for row in table.rows]
        return replace(table, header=[*table.header, "The known truth"], rows=rows)

    values = beside(brief.values, {name: each["value"] for name, each in truth["policies"].items()})
    notes = [*brief.notes, Line("Data", ABOUT_DEMO)]
    return replace(brief, values=values, shares=beside(brief.shares, truth["psi"]), notes=notes)


def beside_truth(review: Review) -> TextTable:
    truth = json.loads((DATA / "truth.json").read_bytes())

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
    return TextTable("The known truth", header, rows, ABOUT_DEMO)
