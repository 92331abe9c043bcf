"""Flags, made from the options' declarations. Each has the name of its keyword in Python."""

import argparse
import os
from collections.abc import Collection
from dataclasses import MISSING, fields
from inspect import get_annotations
from pathlib import Path
from typing import Any

from bayesope.options import declaration, flag_of
from bayesope.problems import InputError
from bayesope.sampling.settings import SamplerSettings
from bayesope.shift.model_options import ModelOptions

_COMMAND_ONLY = {"run", "out", "json", "quiet", "require_ship", "prior"}
_SAMPLER = {
    "num_chains": "Chains",
    "num_warmup": "Warm-up steps in each chain",
    "num_samples": "Draws from each chain",
    "thinning": "Iterations for each draw kept",
    "target_accept_prob": "NUTS's acceptance rate",
    "max_tree_depth": "NUTS's longest trajectory, as a power of 2",
    "retries": "Times that a poor run may sample longer",
}


def path(text: str) -> Path:
    """A shell leaves the `~` in `--out=~/review`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises on an unknown user)


def add_output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Output").add_argument
    add("--out", metavar="DIR", type=path, help="Save summary.json, posterior.nc and report.html.")
    add("--json", action="store_true", help="Print the result as JSON, and nothing else.")
    add("--quiet", action="store_true", help="Show no progress on standard error.")


def add_options(parser: argparse.ArgumentParser, verb: Any, without: Collection[type] = ()) -> None:
    """The verb's tables, and a section of flags for each group of options that it inherits."""
    for group in (group for group in verb.__mro__ if group not in without):
        # A flag is absent unless given, so that every default is stated once.
        section = parser.add_argument_group(group.__doc__, argument_default=argparse.SUPPRESS)
        for each in fields(verb):
            declared = declaration(each)
            if each.name not in get_annotations(group) or not declared.flag:
                continue
            plain = each.default in (None, MISSING) or each.default is False
            text = declared.meaning + ("" if plain else f" Default: {each.default}.")
            settings = {**declared.flag, "help": text.replace("%", "%%")}
            if each.kw_only:
                section.add_argument(flag_of(each.name), dest=each.name, **settings)
            else:
                parser.add_argument(each.name, **settings)
        if group is ModelOptions:
            prior = "Set a prior, such as right_label=10."
            section.add_argument("--prior", metavar="NAME=X", action="append", help=prior)
            _add_sampler(parser)


def _add_sampler(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Sampler", argument_default=argparse.SUPPRESS).add_argument
    for name, purpose in _SAMPLER.items():
        value = getattr(SamplerSettings(), name)
        add(flag_of(name), metavar="N", type=type(value), help=f"{purpose}. Default: {value}.")
    lumping = "Never, or always, lump the mappers' rare errors. By default, size decides."
    add("--exact", action=argparse.BooleanOptionalAction, help=lumping)


def keywords(options: argparse.Namespace) -> dict[str, Any]:
    """The tables and the flags that were given, as keywords for the verb behind the command."""
    given = {name: value for name, value in vars(options).items() if name not in _COMMAND_ONLY}
    settings = {f.name: given.pop(f.name) for f in fields(SamplerSettings) if f.name in given}
    if settings:
        given["settings"] = SamplerSettings(**settings)
    if "prior" in options:
        given["priors"] = _priors(options.prior)
    return given


def _priors(assignments: list[str]) -> Any:
    from bayesope.shift.priors import Priors

    names, chosen = [prior.name for prior in fields(Priors)], {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        try:
            chosen[names[names.index(name.strip())]] = float(value)
        except ValueError:
            raise InputError(
                f"--prior is {assignment!r}. Give NAME=NUMBER, with one of {', '.join(names)}."
            ) from None
    return Priors(**chosen)
