"""Reduce a log or a target to cell statistics, which merge and stand in for its rows."""

import argparse
import json
from pathlib import Path

import bayesope
from bayesope.commands import flags
from bayesope.review.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s TABLE [TABLE ...] --out FILE [options]"
    add = parser.add_argument
    add(
        "tables", metavar="TABLE", nargs="+", help="partitions of one table, raw or already reduced"
    )
    add("--out", metavar="FILE", type=Path, required=True, help="a .parquet or .csv file to write")
    add("--json", action="store_true", help="describe what was written as JSON")
    add = flags.group(parser, "mappers")
    flags.add_label_columns(add)
    add = flags.group(parser, "review")
    add(
        "--baseline",
        metavar="NAME",
        help="with many candidates: the one that reviews will compare with",
    )
    flags.add_reward_columns(parser)
    flags.add_row_columns(parser)


def run(options: argparse.Namespace) -> int:
    from bayesope.review.tables import columns
    from bayesope.review.terminal import table_as_text

    keywords = flags.keywords(options)
    tables = keywords.pop("tables")
    written = bayesope.reduce(tables if len(tables) > 1 else tables[0], options.out, **keywords)
    if options.json:
        print(json.dumps(written, indent=1))
        return 0
    print(table_as_text(columns({"columns": {written["kind"]: written["roles"]}})), end="\n\n")
    counts = f"{written['rows']:,} rows in {written['groups']:,} groups"
    print(printable(f"Wrote {counts} to {written['path']}"))
    return 0
