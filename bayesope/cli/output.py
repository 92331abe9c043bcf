"""Run a review for a command: progress on standard error, then all of the output or none."""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from bayesope.api.learn import Learned
from bayesope.api.result import Result
from bayesope.report import tables, terminal
from bayesope.report.tables import TextTable
from bayesope.results.storage import REPORT, as_json, check_destination
from bayesope.results.summary import Review
from bayesope.wording import printable

Saved = TypeVar("Saved", bound="Result | Learned")


def compute(verb: Callable[..., Saved], options: argparse.Namespace) -> Saved:
    """Call `verb(progress=...)`, and save what it returns if asked."""
    if options.out:
        check_destination(options.out)
    # What a user's model prints must not get into the JSON.
    with show_progress(options.quiet) as progress, redirect_stdout(sys.stderr):
        result = verb(progress=progress)
        if options.out:
            progress("Writing the report")
            result.save(options.out)
    return result


def show(
    review: Review, options: argparse.Namespace, extra: Iterable[TextTable] = (), **keys: Any
) -> None:
    """The text gets the `extra` tables, and the JSON the further `keys`."""
    if options.json:
        print(terminal.table_as_text(tables.columns(review.columns)), file=sys.stderr)
        print(json.dumps(as_json(review) | keys, indent=1, allow_nan=False))
    else:
        print(terminal.as_text(review, extra, colour=sys.stdout.isatty()))
    if options.out:
        print(printable(f"Report: {options.out / REPORT}"), file=sys.stderr)


@contextmanager
def show_progress(quiet: bool = False) -> Iterator[Callable[[str], None]]:
    """A spinner that leaves no trace on a terminal; elsewhere, a timed line for each stage."""
    start = time.monotonic()
    if quiet:
        yield lambda stage: None
    elif not sys.stderr.isatty():
        yield lambda stage: print(
            f"[{time.monotonic() - start:5.1f} s] {printable(stage)}", file=sys.stderr, flush=True
        )
    else:
        columns = (
            SpinnerColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
        )
        with Progress(*columns, console=Console(stderr=True), transient=True) as display:
            task = display.add_task("Reading the tables", total=None)
            yield lambda stage: display.update(task, description=printable(stage))
