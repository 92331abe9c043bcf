from experiments.loggers import scores, simulated
from experiments.study import Study, main

main(
    "loggers",
    {
        "propensities": Study(simulated.propensities, simulated.PROPENSITY_CASES),
        "certain": Study(simulated.certain_rows, ["5% departs"]),
        "two": Study(simulated.two_loggers, ["far is running", "far is larger"]),
        "target": Study(simulated.target_decisions, ["same rewards", "lift moved"]),
        "scores": Study(scores.measure, ["disasters", "hint3"], 104),
    },
)
