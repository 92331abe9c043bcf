"""What a command was asked: its flags, over any --config."""

import argparse
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from bayesope.options import config
from bayesope.options.model import SamplerSettings
from bayesope.options.priors import Priors
from bayesope.problems import InputError

_FORMS = {"json", "markdown", "details"}


@dataclass(frozen=True)
class Invocation:
    keywords: dict[str, Any]  # the verb's, with its tables
    folder: Path = Path()  # where their relative paths start
    out: Path | None = None
    json: bool = False
    markdown: bool = False
    details: bool = False
    quiet: bool = False
    require_ship: bool = False


def invocation(arguments: argparse.Namespace, verb: Any = None) -> Invocation:
    """`verb` is the record of its options, if it takes a --config."""
    given = {x: y for x, y in vars(arguments).items() if y is not None and x != "command"}
    settings = {x.name: given.pop(x.name) for x in fields(SamplerSettings) if x.name in given}
    tables, folder = {"settings": settings, "priors": _priors(given.pop("prior", []))}, Path()
    if "config" in given:
        held = config.read_config(given.pop("config"), verb)
        if (folder := held.folder.resolve()) != Path.cwd().resolve():
            given = config.with_paths(given, lambda text: str(Path.cwd() / text))
        replaced = _FORMS if any(map(given.get, _FORMS)) else ()
        given = config.overridden({x: y for x, y in held.given.items() if x not in replaced}, given)
    given |= {name: given.get(name, {}) | table for name, table in tables.items() if table}
    own = {name: given.pop(name) for name in config.OF_THE_COMMAND if name in given}
    if len(forms := sorted(name for name in _FORMS if own.get(name))) > 1:
        raise InputError(f"--{forms[0]} and --{forms[1]} are two forms of the answer. Keep one.")
    if "out" in own:  # a shell leaves the `~` in `--out=~/review`
        own["out"] = folder / os.path.expanduser(own["out"])  # noqa: PTH111
    return Invocation(config.with_records(given), folder, **own)


def _priors(assignments: list[str]) -> dict[str, float]:
    names, chosen = [prior.name for prior in fields(Priors)], {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        try:
            chosen[names[names.index(name.strip())]] = float(value)
        except ValueError:
            raise InputError(
                f"--prior is {assignment!r}. Give NAME=NUMBER, with one of {', '.join(names)}."
            ) from None
    return chosen
