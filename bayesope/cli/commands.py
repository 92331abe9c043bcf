"""Each command adds its arguments to a parser, and returns the function that runs it.

Nothing heavy is imported until one runs, so that `--help` is quick.
"""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import bayesope
from bayesope import verbs
from bayesope.cli import flags, output
from bayesope.columns.read_options import LabelOptions, PolicyOptions, RewardOptions
from bayesope.problems import InputError
from bayesope.review.storage import REPORT, replace_files
from bayesope.wording import printable

Run = Callable[[Namespace], int | None]
NOTHING_SHIPS = 3


def evaluate(parser: ArgumentParser) -> Run:
    """Judge a log's candidate policies on the target's mix of intents."""
    parser.usage = "%(prog)s LOG [TARGET] [options]"
    flags.add_output(parser)
    gate = f"Exit with status {NOTHING_SHIPS} unless at least one candidate's verdict is ship."
    parser.add_argument("--require-ship", action="store_true", help=gate)
    flags.add_options(parser, verbs.Evaluate)

    def run(options: Namespace) -> int:
        review = output.compute(
            partial(bayesope.evaluate, **flags.keywords(options)), options
        ).record
        output.show(review, options)
        ships = any(policy.verdict == "ship" for policy in review.policies.values())
        return NOTHING_SHIPS if options.require_ship and not ships else 0

    return run


def backtest(parser: ArgumentParser) -> Run:
    """Predict each period of a log from the earlier ones, and compare with what happened."""
    parser.usage = "%(prog)s LOG --time COLUMN [options]"
    flags.add_output(parser)
    flags.add_options(parser, verbs.Backtest)

    def run(options: Namespace) -> None:
        verb = partial(bayesope.backtest, **flags.keywords(options))
        output.show(output.compute(verb, options).record, options)

    return run


def plan(parser: ArgumentParser) -> Run:
    """Say what to collect in order to settle a saved result's open verdicts."""
    add = parser.add_argument
    add("folder", metavar="DIR", type=flags.path, help="What --out wrote.")
    add("--min-lift", metavar="X", help="Another margin than the review's, such as 0.01 or 2%%.")
    add(
        "--power",
        metavar="P",
        type=float,
        default=0.8,
        help="The chance of a verdict. Default: 0.8.",
    )
    add("--json", action="store_true", help="Print the plan as JSON.")

    def run(options: Namespace) -> None:
        from bayesope.review import terminal

        found = bayesope.load(options.folder).plan(options.min_lift, options.power)
        print(json.dumps(found, indent=1) if options.json else terminal.plan_as_text(found))

    return run


def shift(parser: ArgumentParser) -> Run:
    """Estimate how the mix of intents differs between two tables."""
    parser.usage = "%(prog)s SOURCE TARGET [options]"
    flags.add_output(parser)
    flags.add_options(parser, verbs.EstimateShift, without=(PolicyOptions, RewardOptions))

    def run(options: Namespace) -> None:
        verb = partial(bayesope.estimate_shift, **flags.keywords(options))
        output.show(output.compute(verb, options).record, options)

    return run


def report(parser: ArgumentParser) -> Run:
    """Rebuild report.html from a saved result."""
    parser.add_argument("folder", metavar="DIR", type=flags.path, help="What --out wrote.")

    def run(options: Namespace) -> None:
        replace_files(options.folder, {REPORT: bayesope.load(options.folder).to_html().encode()})
        print(printable(str(options.folder / REPORT)))

    return run


def reduce(parser: ArgumentParser) -> Run:
    """Reduce a log or a target to cell statistics, which merge and stand in for its rows."""
    parser.usage = "%(prog)s TABLE [TABLE ...] --out FILE [options]"
    add = parser.add_argument
    add("--out", metavar="FILE", type=Path, required=True, help="A .parquet or .csv file to write.")
    add("--json", action="store_true", help="Describe what was written as JSON.")
    flags.add_options(parser, verbs.Reduce, without=[LabelOptions])

    def run(options: Namespace) -> None:
        from bayesope.review import tables, terminal

        if len(options.table) == 1:
            options.table = options.table[0]
        written = bayesope.reduce(out=options.out, **flags.keywords(options))
        if options.json:
            return print(json.dumps(written, indent=1))
        print(
            terminal.table_as_text(tables.columns({written["kind"]: written["roles"]})), end="\n\n"
        )
        for warning in written["warnings"]:
            print(printable(f"Warning, {warning['code']}: {warning['message']}"), end="\n\n")
        counts = f"{written['rows']:,} rows in {written['groups']:,} groups"
        return print(printable(f"Wrote {counts} to {written['path']}"))

    return run


def learn(parser: ArgumentParser) -> Run:
    """Learn a policy from a log, save it, and review it on held-out rows."""
    parser.usage = "%(prog)s LOG [TARGET] --out DIR [options]"
    flags.add_output(parser)
    flags.add_options(parser, verbs.Learn)

    def run(options: Namespace) -> None:
        from bayesope.frequentist.learning.policy import FILE_NAME, check_replaceable
        from bayesope.review.tables import Table

        if options.out is None:
            raise InputError("There is nowhere to save the policy. Name a folder with --out.")
        check_replaceable(options.out / FILE_NAME)
        learned = output.compute(partial(bayesope.learn, **flags.keywords(options)), options)
        training, review = dict(learned.policy.training), learned.review.record
        review = replace(review, columns=review.columns | {"log": training.pop("columns")})
        rows = [
            ["Actions", f"{len(learned.policy.actions):,}"],
            ["Training rows", f"{training['rows']:,.0f}"],
            ["Held-out rows, reviewed here", f"{training['held_out_rows']:,.0f}"],
            ["Penalty on I_2", f"{training['penalty']:g}"],
            ["Learned for", "the target" if training["for_target"] else "the log's own traffic"],
        ]
        settings = Table("Learning", ["Setting", "Value"], rows)
        output.show(review, options, [settings], learning=training)
        print(printable(f"Policy: {options.out / FILE_NAME}"), file=sys.stderr)

    return run
