"""The commands' arguments. Most flags come from the options' declarations, under the same names."""

import argparse
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from inspect import get_annotations
from pathlib import Path
from typing import Any, NoReturn

import bayesope
from bayesope.options import designs, reading, verbs
from bayesope.options.config import ConfigOptions
from bayesope.options.declaration import declaration, flag_of
from bayesope.options.model import ModelOptions, SamplerSettings
from bayesope.options.verdict import VerdictOptions
from bayesope.problems import InputError

NOTHING_SHIPS = 3  # an exit status
ABOUT_DEMO = (
    "Support requests from CLINC150 (Larson et al., 2019; CC BY 3.0) are routed to ten queues. The "
    "mappers and routers are real classifiers; the traffic and the rewards are simulated."
)
# Each one's purpose, its usage, and the options of its verb.
_COMMANDS: dict[str, tuple[str, str, Any]] = {
    "demo": ("Review two routers on a bundled example whose truth is known.", "", None),
    "evaluate": (
        "Judge the candidates of a log, an A/B test or an eval set, on the target's traffic.",
        "LOG [TARGET]",
        verbs.EvaluateOptions,
    ),
    "backtest": (
        "Predict each period of a log from the earlier ones, and compare with what happened.",
        "LOG --time COLUMN",
        verbs.BacktestOptions,
    ),
    "compare": ("Say what changed between two saved reviews, or whether a canary held.", "", None),
    "plan": ("Say what to collect in order to settle a saved result's open verdicts.", "", None),
    "audit": (
        "Write a sheet of the rows whose true intents, or grades, would narrow a review most.",
        "LOG [TARGET] --rows N --row-id COLUMN --out FILE",
        verbs.SheetOptions,
    ),
    "shift": (
        "Estimate how the mix of intents differs between two tables.",
        "SOURCE TARGET",
        verbs.EstimateShiftOptions,
    ),
    "report": ("Rebuild report.html from a saved result.", "", None),
    "reduce": (
        "Reduce a log or a target to cell statistics, which merge and stand in for its rows.",
        "TABLE [TABLE ...] --out FILE",
        verbs.ReduceOptions,
    ),
    "learn": (
        "Learn a policy from a log, save it, and review it on held-out rows.",
        "LOG [TARGET] --out DIR",
        verbs.LearnOptions,
    ),
}
_EVAL_SET = (
    "No flag is needed for a table with a reward_<name> column for each model. A router is a "
    "choice_<name> column, and a guardrail on cost reads each cost_<name>."
)
# The sections of --help: first by the data that a user has. Any others follow.
_SECTIONS = [
    designs.ArmOptions,
    designs.JudgeOptions,
    reading.RewardOptions,
    reading.PropensityOptions,
    designs.BucketOptions,
    designs.ActionOptions,
    reading.MapperOptions,
    reading.ScoreOptions,
    reading.LabelOptions,
    reading.AuditOptions,
    reading.TextOptions,
    reading.HistoryOptions,
    reading.RowOptions,
    reading.PolicyOptions,
    VerdictOptions,
    reading.LaunchOptions,
    reading.RatioOptions,
    ConfigOptions,
]
_SAMPLER = {
    "num_chains": "Chains",
    "num_warmup": "Warm-up steps in each chain",
    "num_samples": "Draws from each chain",
    "thinning": "Iterations for each draw kept",
    "target_accept_prob": "NUTS's acceptance rate",
    "max_tree_depth": "NUTS's longest trajectory, as a power of 2",
    "retries": "Times that a poor run may sample longer",
}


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


def remark(message: str) -> None:
    print("bayesope: warning:", message, file=sys.stderr)


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Its `command` names a function of commands.py."""
    parser, commands = parsers()
    if arguments and arguments[0] in commands:  # so that a flag may stand between two tables
        return commands[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def parsers() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """The program's, and each command's."""
    parser = _Parser(
        prog="bayesope",
        description="Should a new policy ship, now that the mix of intents has moved?",
        epilog="Start with `bayesope demo`. Bad input exits with status 2.",
    )
    parser.add_argument("--version", action="version", version=f"bayesope {bayesope.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (purpose, usage, options) in _COMMANDS.items():
        usage = f"%(prog)s {usage} [options]" if usage else ""
        own = commands.add_parser(name, help=purpose, description=purpose, usage=usage or None)
        own.set_defaults(command=name)
        _add_own_flags(own, name)
        if options:
            _add_options(own, options)
    return parser, commands.choices


def _add_own_flags(parser: argparse.ArgumentParser, command: str) -> None:
    """Those that are no keywords of a verb."""
    add = parser.add_argument
    if command in ("plan", "report"):
        add("folder", metavar="DIR", type=_path, help="What --out wrote.")
    elif command == "compare":
        add("earlier", metavar="EARLIER", type=_path, help="What --out wrote.")
        add("later", metavar="LATER", type=_path, help="A later review's folder, or a canary's.")
        add("--json", action="store_true", help="Print the comparison as JSON.")
        add("--markdown", action="store_true", help="Print a comment for a pull request.")
    elif command not in ("audit", "reduce"):
        _add_output(parser, command)
    if command == "demo":
        parser.epilog, only = ABOUT_DEMO, "Only write log.csv and target.csv to a folder."
        add("--tables", metavar="DIR", type=_path, help=only)
    if command == "plan":
        add("--min-lift", metavar="X", help="Another margin, such as 0.01 or 2%%.")
        power = "The chance of a verdict. Default: 0.8."
        add("--power", metavar="P", type=float, default=0.8, help=power)
        add("--json", action="store_true", help="Print the plan as JSON.")
    if command == "reduce":
        add("--out", metavar="FILE", type=Path, required=True, help="A .parquet or .csv file.")
        add("--json", action="store_true", help="Describe what was written as JSON.")


def _path(text: str) -> Path:
    """A shell leaves the `~` in `--out=~/review`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises on an unknown user)


def _add_output(parser: argparse.ArgumentParser, command: str) -> None:
    section = parser.add_argument_group("Output", argument_default=argparse.SUPPRESS)
    add = section.add_argument
    add("--out", metavar="DIR", help="Save the result, its report, its tables and a review.toml.")
    add("--details", action="store_true", help="Print every table and warning.")
    add("--markdown", action="store_true", help="Print a comment for a pull request.")
    add("--json", action="store_true", help="Print the result as JSON, and nothing else.")
    add("--quiet", action="store_true", help="Show no progress on standard error.")
    if command == "evaluate":
        gate = f"Exit with status {NOTHING_SHIPS} unless at least one candidate's verdict is ship."
        add("--require-ship", action="store_true", help=gate)
    for name in (
        "details",
        "markdown",
        "json",
        "quiet",
        *["require_ship"] * (command == "evaluate"),
    ):
        _add_opposite(section, name)


def _add_options(parser: argparse.ArgumentParser, verb: Any) -> None:
    """The verb's tables, and a section of flags for each group of options that it inherits."""
    groups = [group for group in _SECTIONS if issubclass(verb, group)]
    for group in [*groups, *(group for group in verb.__mro__ if group not in groups)]:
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
                if settings.get("action") == "store_true" and issubclass(verb, ConfigOptions):
                    _add_opposite(section, each.name)
            else:
                parser.add_argument(each.name, **settings)
        if group is designs.ArmOptions:
            parser.add_argument_group("If you have an eval set", _EVAL_SET)
        if group is ModelOptions:
            prior = "Set a prior, such as right_label=10."
            section.add_argument("--prior", metavar="NAME=X", action="append", help=prior)
            _add_sampler(parser)


def _add_opposite(section: Any, name: str) -> None:
    """So that a flag can turn off what a --config turns on."""
    flag = flag_of(f"no_{name}")
    section.add_argument(flag, dest=name, action="store_false", help=argparse.SUPPRESS)


def _add_sampler(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Sampler", argument_default=argparse.SUPPRESS).add_argument
    for name, purpose in _SAMPLER.items():
        value = getattr(SamplerSettings(), name)
        add(flag_of(name), metavar="N", type=type(value), help=f"{purpose}. Default: {value}.")
    lumping = "Never, or always, lump the mappers' rare errors. By default, size decides."
    add("--exact", action=argparse.BooleanOptionalAction, help=lumping)
