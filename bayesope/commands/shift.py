"""Estimate how the mix of intents differs between two tables."""

import argparse
from functools import partial

import bayesope
from bayesope.commands import flags, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE TARGET [options]"
    parser.add_argument("source", metavar="SOURCE", help="earlier traffic: mapper_<name>")
    parser.add_argument("target", metavar="TARGET", help="today's traffic: mapper_<name>")
    flags.add_output(parser)
    flags.add_mapper_columns(parser)
    flags.add_row_columns(parser)
    flags.add_model(parser)


def run(options: argparse.Namespace) -> int:
    keywords = flags.keywords(options)
    review = partial(bayesope.estimate_shift, options.source, options.target, **keywords)
    output.show(output.compute(review, options), options)
    return 0
