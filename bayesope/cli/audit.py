"""`bayesope audit`."""

import shlex
from argparse import ArgumentParser, Namespace

from bayesope import auditing
from bayesope.cli import flags
from bayesope.cli.commands import Run
from bayesope.cli.output import remark
from bayesope.wording import listing, printable


def audit(parser: ArgumentParser) -> Run:
    """Write a sheet of the rows whose true intents would narrow a review most."""
    parser.usage = "%(prog)s LOG [TARGET] --rows N --row-id COLUMN --out FILE [options]"
    flags.add_options(parser, auditing.Audit)

    def run(options: Namespace) -> None:
        sheet = auditing.audit(out=options.out, **flags.keywords(options))
        for warning in sheet.attrs["warnings"]:
            remark(printable(warning["message"]))
        given = shlex.join(["--row-id", options.row_id, "--audits", options.out])
        if "audits" in options:
            given = (
                f"{shlex.join(['--row-id', options.row_id])} --audits and a folder of all sheets"
            )
        print(printable(f"Wrote {len(sheet):,} rows to label to {options.out}"))
        print(printable(f"Fill in `intent` with one of: {listing(sheet.attrs['intents'], 20)}"))
        print("Write `none of these` where no intent fits")
        print(printable(f"Then review the log with {given}"))

    return run
