"""Write the International Stroke Trial as a log whose action is the dose of heparin."""

import argparse
from pathlib import Path

import pandas as pd

from experiments.datasets import add_data_option, read_table

CHANCES = {"N": 0.5, "L": 0.25, "M": 0.25}  # of no heparin, a low dose and a medium one


def stroke_log(data: Path) -> pd.DataFrame:
    table = read_table(data, "drift/stroke")
    dose = table["heparin"]
    kept = table[
        ["month", "country", "subtype", "dead_14d", "recurrent_stroke_14d", "major_bleed_14d"]
    ]
    return kept.assign(
        action=dose, propensity=dose.map(CHANCES), choice_medium="M", choice_none="N"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the CSV file to write")
    add_data_option(parser)
    options = parser.parse_args()
    stroke_log(options.data).to_csv(options.out, index=False)


if __name__ == "__main__":
    main()
