"""Options in combination. Without the data sets, the mappers are simulated."""

from experiments.combinations.advising import advice
from experiments.combinations.calibration import coverage, null
from experiments.combinations.widths import width

PARTS = {part.__name__: part for part in (coverage, null, width, advice)}
