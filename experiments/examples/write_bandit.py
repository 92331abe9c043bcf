"""Write a bandit log and target for `bayesope evaluate`: by default the paper's MNIST bandit."""

import argparse
from pathlib import Path

from experiments.benchmarks.commands import write_tables
from experiments.datasets import add_data_option
from experiments.mappers.catalogue import RECIPES, load_pool


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="folder for the two CSV files")
    parser.add_argument("--pool", choices=list(RECIPES), default="mnist_whole")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    add_data_option(parser)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    pool = load_pool(options.pool, options.data)
    print("bayesope evaluate", *write_tables(pool, options.rows, options.seed, options.out))


if __name__ == "__main__":
    main()
