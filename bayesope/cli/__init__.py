"""The `bayesope` command."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from bayesope.cli.process import collect_garbage_seldom, keep_compiled_code, rest_idle_threads

BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 2, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # any label must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    rest_idle_threads()  # before anything loads NumPy
    from bayesope.cli.arguments import parse
    from bayesope.problems import InputError
    from bayesope.wording import printable

    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        keep_compiled_code()
        collect_garbage_seldom()
        status = getattr(import_module("bayesope.cli.commands"), options.command)(options) or 0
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
