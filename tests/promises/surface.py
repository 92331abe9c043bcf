"""What a program can rely on: names, parameters, flags and JSON keys.

released.json is what this module prints with the package of 0af8c2b first on the path.
"""

import contextlib
import inspect
import io
import json
import re
from dataclasses import fields
from importlib import import_module

from bayesope.cli import main
from tests.promises import reviews

MODULES = ("bayesope", "bayesope.frequentist", "bayesope.posterior.likelihood")
COMMANDS = ("demo", "evaluate", "shift", "report", "reduce", "learn")
REVIEWS = ("defaults", "forecasts", "policy_table_and_no_target")
# Their keys depend on what was found.
_BY_CHANCE = {"details", "next_step", "share_move", "value_move", "resembles", "changes"}


def public():
    """{dotted name: object} for the modules' public names and their classes' members."""
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            found[f"{module.__name__}.{name}"] = thing = getattr(module, name)
            if inspect.isclass(thing) and not issubclass(thing, Exception):
                members = {key: each for key, each in vars(thing).items() if key[0] != "_"}
                found |= {f"{module.__name__}.{name}.{key}": each for key, each in members.items()}
    return found


def parameters(thing):
    """{name: [its place if it may be given by position, its default]}."""
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return {}
    return {
        name: [None if each.kind is each.KEYWORD_ONLY else place, _default(each.default)]
        for place, (name, each) in enumerate(inspect.signature(thing).parameters.items())
        if each.kind is not each.VAR_KEYWORD
    }


def _default(value):
    return "required" if value is inspect.Parameter.empty else repr(value)


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([command, "--help"])
    listed = re.findall(r"^  (-\S.*?)(?:  |$)", text.getvalue(), re.MULTILINE)
    return sorted(re.findall(r"--[a-z-]+", " ".join(listed)))


def keys(entry, path=""):
    if isinstance(entry, list):
        return {key for each in entry for key in keys(each, f"{path}[]")}
    held = entry.items() if isinstance(entry, dict) else ()
    below = (keys(each, f"{path}/{key}") for key, each in held if key not in _BY_CHANCE)
    return {path}.union(*below)


if __name__ == "__main__":
    reading = fields(import_module("bayesope.data.options").ReadOptions)
    surface = {
        "names": {name: parameters(thing) for name, thing in public().items()},
        "reading": [each.name for each in reading if each.name != "by_intent"],
        "flags": {command: flags(command) for command in COMMANDS},
        "keys": sorted(set().union(*(keys(reviews.run(name).to_dict()) for name in REVIEWS))),
    }
    print(json.dumps(surface))
