"""Write the International Stroke Trial as a log whose action is the dose of heparin."""

from pathlib import Path

import pandas as pd

from experiments.datasets import read_table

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
