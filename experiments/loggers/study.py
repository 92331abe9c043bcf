"""Wrong propensities, several loggers, the target's decisions and scores."""

from experiments.loggers import scores, simulated
from experiments.runner import means_by_case

PARTS = {
    "propensities": means_by_case(
        "loggers-propensities", simulated.propensities, simulated.PROPENSITY_CASES
    ),
    "certain": means_by_case("loggers-certain", simulated.certain_rows, ["5% departs"]),
    "two": means_by_case("loggers-two", simulated.two_loggers, ["far is running", "far is larger"]),
    "target": means_by_case(
        "loggers-target", simulated.target_decisions, ["same rewards", "lift moved"]
    ),
    "scores": means_by_case("loggers-scores", scores.measure, ["disasters", "hint3"], 104),
}
