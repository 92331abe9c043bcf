"""Judge a log's candidate policies on the target's mix of intents."""

import argparse
from functools import partial

import bayesope
from bayesope.commands import flags, output

NOTHING_SHIPS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s LOG [TARGET] [options]"
    parser.add_argument(
        "log",
        metavar="LOG",
        help="logged decisions: reward, propensity, policy_<name>, mapper_<name>",
    )
    parser.add_argument(
        "target", metavar="TARGET", nargs="?", help="a sample of today's traffic: mapper_<name>"
    )
    flags.add_output(parser)
    add = flags.group(parser, "review")
    add("--baseline", metavar="NAME", help="compare with this candidate, not the logging policy")
    add("--min-lift", metavar="X", type=float, help="the improvement needed to ship (default: 0)")
    add("--lower-is-better", action="store_true", help="the reward is a cost")
    add(
        "--require-ship",
        action="store_true",
        help=f"exit with status {NOTHING_SHIPS} unless at least one candidate's verdict is ship",
    )
    add("--target-shares", metavar="FILE", help="a table of intent mixes to review")
    add(
        "--lambda",
        dest="lambda_",
        metavar="X",
        type=_number_or_rule,
        help="lambda in IS- and DR-lambda: a number, optimal (the default), tight or empirical",
    )
    flags.add_reward_columns(parser)
    flags.add_mapper_columns(parser)
    flags.add_row_columns(parser)
    flags.add_model(parser)


def _number_or_rule(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def run(options: argparse.Namespace) -> int:
    review = partial(bayesope.evaluate, options.log, options.target, **flags.keywords(options))
    summary = output.compute(review, options)
    output.show(summary, options)
    ships = any(policy["verdict"] == "ship" for policy in summary["policies"].values())
    return NOTHING_SHIPS if "require_ship" in options and not ships else 0
