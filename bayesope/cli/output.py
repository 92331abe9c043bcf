"""Run a review for a command: progress on standard error, then all of the output or none."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from bayesope.api.learn import Learned
from bayesope.api.result import Result
from bayesope.cli.arguments import remark
from bayesope.cli.invocation import Invocation
from bayesope.options import config
from bayesope.report import short, tables, terminal
from bayesope.report.briefs import Brief
from bayesope.report.tables import TextTable
from bayesope.results.storage import REPORT, as_json, check_destination
from bayesope.results.summary import Review
from bayesope.wording import printable

Saved = TypeVar("Saved", bound="Result | Learned")


def compute(verb: Callable[..., Saved], asked: Invocation, repeatable: bool = False) -> Saved:
    """Call the verb, and save what it returns if asked."""
    if asked.out:
        check_destination(asked.out)
    # What a user's model prints must not get into the JSON.
    with show_progress(asked.quiet) as progress, redirect_stdout(sys.stderr), chdir(asked.folder):
        result = verb(**asked.keywords, progress=progress)
        if asked.out:
            progress("Writing the report")
            result.save(asked.out)
        if asked.out and repeatable:
            _save_config(asked.keywords, asked.out)
    return result


def _save_config(keywords: Mapping[str, Any], folder: Path) -> None:
    if config.is_users_own(path := folder / config.FILE_NAME):
        remark(printable(f"{path} is your own, so it stays, and may not repeat this review."))
    else:
        path.write_bytes(config.as_toml(keywords, folder))


def show(
    review: Review,
    asked: Invocation,
    extra: Iterable[TextTable] = (),
    edit: Callable[[Brief], Brief] = lambda brief: brief,
    **keys: Any,
) -> None:
    """The details get the `extra` tables, the short text an `edit`, and the JSON further `keys`."""
    if asked.json:
        print(terminal.table_as_text(tables.columns(review.columns)), file=sys.stderr)
        print(json.dumps(as_json(review) | keys, indent=1, allow_nan=False))
    elif asked.markdown:
        print(short.as_markdown(review))
    elif asked.details:
        print(terminal.in_detail(review, extra, colour=sys.stdout.isatty()))
    else:
        print(short.as_text(review, sys.stdout.isatty(), edit))
    if asked.out:
        print(printable(f"Report: {asked.out / REPORT}"), file=sys.stderr)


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
