"""Learn a policy from a log, save it, and review it on held-out rows."""

import argparse
import sys
from contextlib import redirect_stdout

from bayesope.commands import flags, output
from bayesope.problems import InputError
from bayesope.review.storage import check_destination
from bayesope.review.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s LOG [TARGET] --out DIR [options]"
    parser.add_argument(
        "log", metavar="LOG", help="logged decisions: action, reward, propensity, feature_<name>"
    )
    parser.add_argument(
        "target", metavar="TARGET", nargs="?", help="the traffic to learn for: mapper_<name>"
    )
    flags.add_output(parser)
    add = flags.group(parser, "learning")
    add("--features", metavar="A,B", help="the context's columns (default: every feature_<name>)")
    add("--categorical", metavar="A,B", help="features whose numbers are labels")
    add("--target-shares", metavar="FILE", help="learn for this table's first mix of intents")
    add("--holdout", metavar="SHARE", type=float, help="kept for the review (default: 0.3)")
    add("--penalty", metavar="X", type=float, help="the weight of I_2 (default: chosen)")
    add("--lambda", dest="lambda_", metavar="X", type=float, help="fixes lambda in the objective")
    add("--steps", metavar="N", type=int, help="of gradient ascent (default: 300)")
    add("--learning-rate", metavar="X", type=float, help="of RMSProp (default: 0.05)")
    add = flags.group(parser, "rewards")
    add("--action", metavar="COLUMN", help="the logged action (default: action)")
    add("--reward", metavar="COLUMN", help="the reward seen (default: reward)")
    add("--propensity", metavar="COLUMN", help="the action's probability (default: propensity)")
    add("--reward-range", metavar=("LOW", "HIGH"), nargs=2, type=float, help="possible rewards")
    add("--reward-cap", metavar="X", type=float, help="cut larger rewards to this")
    add("--lower-is-better", action="store_true", help="the reward is a cost")
    add("--min-lift", metavar="X", type=float, help="the improvement needed to ship (default: 0)")
    flags.add_mapper_columns(parser)
    flags.add_row_columns(parser)
    flags.add_model(parser)


def run(options: argparse.Namespace) -> int:
    if options.out is None:
        raise InputError("There is nowhere to save the policy. Name a folder with --out.")
    check_destination(options.out)

    from bayesope.frequentist.learning.policy import FILE_NAME, check_replaceable
    from bayesope.learning import learn
    from bayesope.review.tables import Table

    check_replaceable(options.out / FILE_NAME)
    with output.show_progress(options.quiet) as progress, redirect_stdout(sys.stderr):
        learned = learn(options.log, options.target, progress=progress, **flags.keywords(options))
        progress("Saving the policy and the report")
        learned.save(options.out)
    training, summary = learned.policy.training, learned.review.to_dict()
    summary["columns"]["log"] = training["columns"]
    summary["learning"] = {name: value for name, value in training.items() if name != "columns"}
    rows = [
        ["Actions", f"{len(learned.policy.actions):,}"],
        ["Training rows", f"{training['rows']:,.0f}"],
        ["Held-out rows, reviewed here", f"{training['held_out_rows']:,.0f}"],
        ["Penalty on I_2", f"{training['penalty']:g}"],
        ["Learned for", "the target" if training["for_target"] else "the log's own traffic"],
    ]
    output.show(summary, options, [Table("Learning", ["Setting", "Value"], rows)])
    print(printable(f"Policy: {options.out / FILE_NAME}"), file=sys.stderr)
    return 0
