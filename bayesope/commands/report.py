"""Rebuild report.html from a saved result."""

import argparse

import bayesope
from bayesope.commands import flags
from bayesope.review.storage import REPORT, replace_files
from bayesope.review.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", type=flags.path, help="the folder that --out wrote"
    )


def run(options: argparse.Namespace) -> int:
    page = bayesope.load(options.folder).to_html()
    replace_files(options.folder, {REPORT: page.encode()})
    print(printable(str(options.folder / REPORT)))
    return 0
