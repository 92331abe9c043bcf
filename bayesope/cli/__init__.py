"""The `bayesope` command."""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import bayesope
from bayesope.cli import commands
from bayesope.cli.audit import audit
from bayesope.cli.compiled import collect_garbage_seldom, keep_compiled_code, rest_idle_threads
from bayesope.cli.demo import demo
from bayesope.cli.output import remark
from bayesope.problems import InputError
from bayesope.wording import printable

COMMANDS = (
    demo,
    commands.evaluate,
    commands.backtest,
    commands.plan,
    audit,
    commands.shift,
    commands.report,
    commands.reduce,
    commands.learn,
)
BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 2, 130, 141


class _Store(argparse.Action):
    """The last value of a repeated flag wins, as usual, but not in silence."""

    def __call__(self, parser: Any, given: Any, value: Any, flag: str | None = None) -> None:
        if flag and getattr(given, self.dest, self.default) not in (self.default, value):
            remark(f"{flag} is given more than once, and only the last counts.")
        setattr(given, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        # Values such as -1e-3 and -2,-1,0 are not flags, as argparse agrees from Python 3.14.
        self._negative_number_matcher = re.compile(r"-\.?\d")
        self.register("action", None, _Store)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="bayesope",
        description="Should a new policy ship, now that the mix of intents has moved?",
        epilog="Start with `bayesope demo`. Bad input exits with status 2.",
    )
    parser.add_argument("--version", action="version", version=f"bayesope {bayesope.__version__}")
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        own = verbs.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        own.set_defaults(run=command(own))
    if arguments and arguments[0] in verbs.choices:  # so that a flag may stand between two tables
        return verbs.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # any label must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    rest_idle_threads()  # before anything loads NumPy
    try:
        options = _parse(sys.argv[1:] if arguments is None else arguments)
        keep_compiled_code()
        collect_garbage_seldom()
        status = options.run(options) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (InputError, OSError) as error:
        print(
            "bayesope: error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr
        )
        return BAD_INPUT
    except KeyboardInterrupt:
        print("bayesope: interrupted", file=sys.stderr)
        return INTERRUPTED
    return status
