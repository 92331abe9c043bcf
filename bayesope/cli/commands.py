"""What each command does with its parsed arguments. It may return an exit status."""

import json
import shlex
import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial

import bayesope
from bayesope.cli import output
from bayesope.cli.arguments import NOTHING_SHIPS, keywords, remark
from bayesope.cli.demo import DATA, TABLES, beside_truth, write_tables
from bayesope.frequentist.learning.policy import FILE_NAME, check_replaceable
from bayesope.problems import InputError
from bayesope.report import tables, terminal
from bayesope.results.storage import REPORT, replace_files
from bayesope.wording import listing, printable


def demo(options: Namespace) -> None:
    if options.tables:
        if options.out or options.json:
            remark("--out and --json have no effect, since --tables reviews nothing.")
        return print(*write_tables(options.tables), sep="\n")
    verb = partial(bayesope.evaluate, *(DATA / f"{name}.gz" for name in TABLES))
    review = output.compute(verb, options).record
    return output.show(review, options, [beside_truth(review)])


def evaluate(options: Namespace) -> int:
    review = output.compute(partial(bayesope.evaluate, **keywords(options)), options).record
    output.show(review, options)
    ships = any(policy.verdict == "ship" for policy in review.policies.values())
    return NOTHING_SHIPS if options.require_ship and not ships else 0


def backtest(options: Namespace) -> None:
    verb = partial(bayesope.backtest, **keywords(options))
    output.show(output.compute(verb, options).record, options)


def shift(options: Namespace) -> None:
    verb = partial(bayesope.estimate_shift, **keywords(options))
    output.show(output.compute(verb, options).record, options)


def plan(options: Namespace) -> None:
    found = bayesope.load(options.folder).plan(options.min_lift, options.power)
    print(json.dumps(found, indent=1) if options.json else terminal.plan_as_text(found))


def report(options: Namespace) -> None:
    replace_files(options.folder, {REPORT: bayesope.load(options.folder).to_html().encode()})
    print(printable(str(options.folder / REPORT)))


def audit(options: Namespace) -> None:
    sheet = bayesope.audit(out=options.out, **keywords(options))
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
    written = bayesope.reduce(out=options.out, **keywords(options))
    if options.json:
        return print(json.dumps(written, indent=1))
    print(terminal.table_as_text(tables.columns({written["kind"]: written["roles"]})), end="\n\n")
    for warning in written["warnings"]:
        print(printable(f"Warning, {warning['code']}: {warning['message']}"), end="\n\n")
    counts = f"{written['rows']:,} rows in {written['groups']:,} groups"
    return print(printable(f"Wrote {counts} to {written['path']}"))


def learn(options: Namespace) -> None:
    if options.out is None:
        raise InputError("There is nowhere to save the policy. Name a folder with --out.")
    check_replaceable(options.out / FILE_NAME)
    learned = output.compute(partial(bayesope.learn, **keywords(options)), options)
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
    output.show(review, options, [settings], learning=training)
    print(printable(f"Policy: {options.out / FILE_NAME}"), file=sys.stderr)
