"""What each command does with its parsed arguments. It may return an exit status."""

import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import bayesope
from bayesope.api.result import Result
from bayesope.cli import output
from bayesope.cli.arguments import NOTHING_SHIPS, remark
from bayesope.cli.demo import DATA, TABLES, beside_truth, with_truth, write_tables
from bayesope.cli.invocation import Invocation, invocation
from bayesope.frequentist.learning.policy import FILE_NAME, check_replaceable
from bayesope.options import verbs
from bayesope.problems import InputError
from bayesope.report import tables, terminal
from bayesope.results.storage import REPORT, replace_files
from bayesope.results.summary import Review
from bayesope.wording import listing, printable


def demo(options: Namespace) -> None:
    asked = invocation(options)
    if options.tables:
        if asked.out or asked.json:
            remark("--out and --json have no effect, since --tables reviews nothing.")
        return print(*write_tables(options.tables), sep="\n")
    verb = partial(bayesope.evaluate, *(DATA / f"{name}.gz" for name in TABLES))
    review = output.compute(verb, asked).record
    return output.show(review, asked, [beside_truth(review)], with_truth)


def evaluate(options: Namespace) -> int:
    asked = invocation(options, verbs.EvaluateOptions)
    ships = any(x.verdict == "ship" for x in _review(bayesope.evaluate, asked).policies.values())
    return NOTHING_SHIPS if asked.require_ship and not ships else 0


def backtest(options: Namespace) -> None:
    _review(bayesope.backtest, invocation(options, verbs.BacktestOptions))


def shift(options: Namespace) -> None:
    _review(bayesope.estimate_shift, invocation(options, verbs.EstimateShiftOptions))


def _review(verb: Callable[..., Result], asked: Invocation) -> Review:
    review = output.compute(verb, asked, repeatable=True).record
    output.show(review, asked)
    return review


def compare(options: Namespace) -> None:
    asked, found = invocation(options), bayesope.compare(options.earlier, options.later)
    text = found.to_markdown() if asked.markdown else found.summary()
    print(json.dumps(found, indent=1) if asked.json else text)


def plan(options: Namespace) -> None:
    found = bayesope.load(options.folder).plan(options.min_lift, options.power)
    print(json.dumps(found, indent=1) if options.json else found.summary())


def report(options: Namespace) -> None:
    replace_files(options.folder, {REPORT: bayesope.load(options.folder).to_html().encode()})
    print(printable(str(options.folder / REPORT)))


def audit(options: Namespace) -> None:
    sheet = bayesope.audit(out=options.out, **invocation(options).keywords)
    for warning in sheet.attrs["warnings"]:
        remark(printable(warning["message"]))
    sheets = "and a folder of all sheets" if "audits" in options else shlex.quote(options.out)
    if "grades" in options:
        print(printable(f"Wrote {len(sheet):,} rows to grade to {options.out}"))
        print(printable(f"Fill in {listing(sheet.columns[1:].tolist())}, from the top"))
    else:
        print(printable(f"Wrote {len(sheet):,} rows to label to {options.out}"))
        print(printable(f"Fill in `intent` with one of: {listing(sheet.attrs['intents'], 20)}"))
        print("Write `none of these` where no intent fits")
    given = f"--row-id {shlex.quote(options.row_id)} --audits {sheets}"
    print(printable(f"Then review the log with {given}"))


def reduce(options: Namespace) -> None:
    if len(options.table) == 1:
        options.table = options.table[0]
    written = bayesope.reduce(out=options.out, **invocation(options).keywords)
    if options.json:
        return print(json.dumps(written, indent=1))
    print(terminal.table_as_text(tables.columns({written["kind"]: written["roles"]})), end="\n\n")
    for warning in written["warnings"]:
        print(printable(f"Warning, {warning['code']}: {warning['message']}"), end="\n\n")
    counts = f"{written['rows']:,} rows in {written['groups']:,} groups"
    return print(printable(f"Wrote {counts} to {written['path']}"))


def learn(options: Namespace) -> None:
    if (asked := invocation(options)).out is None:
        raise InputError("There is nowhere to save the policy. Name a folder with --out.")
    check_replaceable(asked.out / FILE_NAME)
    learned = output.compute(bayesope.learn, asked)
    training, review = dict(learned.policy.training), learned.review.record
    review = replace(review, columns=review.columns | {"log": training.pop("columns")})
    rows = [
        ["Actions", f"{len(learned.policy.actions):,}"],
        ["Training rows", f"{training['rows']:,.0f}"],
        ["Held-out rows, reviewed here", f"{training['held_out_rows']:,.0f}"],
        ["Penalty on I_2", f"{training['penalty']:g}"],
        ["Learned for", "the target" if training["for_target"] else "the log's own traffic"],
    ]
    settings = tables.TextTable("Learning", ["Setting", "Value"], rows)
    output.show(review, asked, [settings], learning=training)
    print(printable(f"Policy: {asked.out / FILE_NAME}"), file=sys.stderr)
