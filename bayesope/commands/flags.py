"""Flags that several commands share. Each has the name of its keyword in Python."""

import argparse
import os
from dataclasses import fields
from pathlib import Path
from typing import Any

from bayesope.problems import InputError
from bayesope.sampling.settings import SamplerSettings

_COMMAND_ONLY = {"run", "log", "source", "target", "out", "json", "quiet", "require_ship", "prior"}


def group(parser: argparse.ArgumentParser, title: str) -> Any:
    """Flags that are absent unless given, so that every default is stated once, in Python."""
    return parser.add_argument_group(title, argument_default=argparse.SUPPRESS).add_argument


def path(text: str) -> Path:
    """A shell leaves the `~` in `--out=~/review`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises on an unknown user)


def add_output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--out", metavar="DIR", type=path, help="save summary.json, posterior.nc and report.html")
    add("--json", action="store_true", help="print the result as JSON, and nothing else")
    add("--quiet", action="store_true", help="show no progress on standard error")


def add_label_columns(add: Any) -> None:
    add("--mappers", metavar="A,B", help="the mappers' columns (default: every mapper_<name>)")
    add("--intent", metavar="COLUMN", help="the true intent, on audited rows (default: intent)")


def add_mapper_columns(parser: argparse.ArgumentParser) -> None:
    add = group(parser, "mappers and labels")
    add_label_columns(add)
    add("--labelled", metavar="FILE", help="a table with the mappers' labels and the true intent")
    add("--intents", metavar="A,B", help="the labels that are intents; the rest are other outputs")
    add("--label-map", metavar="FILE", help="a table that renames labels")
    add("--not-run", metavar="LABEL", help="says that a mapper never saw a row (default: not_run)")


def add_row_columns(parser: argparse.ArgumentParser) -> None:
    add = group(parser, "rows")
    add("--count", metavar="COLUMN", help="identical rows that a row stands for (default: count)")
    add("--unit", metavar="COLUMN", help="the user or session, whose rows are not independent")
    add("--sample-weight", metavar="COLUMN", help="1 / the chance that a row was exported")
    add("--encoding", metavar="NAME", help="of text files (default: utf-8)")


def add_reward_columns(parser: argparse.ArgumentParser) -> None:
    add = group(parser, "rewards and policies")
    add("--reward", metavar="COLUMN", help="the reward seen (default: reward)")
    add(
        "--propensity",
        metavar="COLUMN",
        help="the logged action's probability (default: propensity)",
    )
    add("--policies", metavar="A,B", help="the candidates' columns (default: every policy_<name>)")
    add("--action", metavar="COLUMN", help="the logged action, for policies given by action")
    add("--position", metavar="COLUMN", help="the slot, for a policy table by position")
    add("--policy-table", metavar="FILE", help="the action (and position), then policy_<name>")
    add("--predicted-reward", metavar="COLUMN", help="a reward model's value at the logged action")
    add(
        "--reward-range",
        metavar=("LOW", "HIGH"),
        nargs=2,
        type=float,
        help="the possible rewards (default: 0 1 if all fit, else the observed range)",
    )
    add("--reward-cap", metavar="X", type=float, help="cut larger rewards to this")


def add_model(parser: argparse.ArgumentParser) -> None:
    add = group(parser, "model")
    add("--level", metavar="P", type=float, help="probability inside each interval (default: 0.9)")
    add("--seed", metavar="N", type=int, help="one seed gives one answer (default: 0)")
    add(
        "--model",
        metavar="auto|independent|FILE.py",
        help="auto (the default) allows for mappers that fail together; independent is the paper's",
    )
    add("--shared-error", metavar="RATE", type=float, help="how often all mappers may err together")
    add("--prior", metavar="NAME=X", action="append", help="set a prior, such as right_label=10")
    add, default = group(parser, "sampler"), SamplerSettings()
    for name, purpose in {
        "num_chains": "chains",
        "num_warmup": "warm-up steps in each chain",
        "num_samples": "draws from each chain",
        "thinning": "iterations for each draw kept",
        "target_accept_prob": "NUTS's acceptance rate",
        "max_tree_depth": "NUTS's longest trajectory, as a power of 2",
        "retries": "times that a poor run may sample longer",
    }.items():
        value, flag = getattr(default, name), f"--{name.replace('_', '-')}"
        add(flag, metavar="N", type=type(value), help=f"{purpose} (default: {value})")
    add(
        "--exact",
        action=argparse.BooleanOptionalAction,
        help="never, or always, lump the mappers' rare errors (default: decide by size)",
    )


def keywords(options: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as keywords for the function behind the command."""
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
