from experiments.launch import metrics, verdicts
from experiments.study import Study, main

main(
    "launch",
    {
        "guardrails": Study(metrics.guardrails, ["rows", "units", "shift"]),
        "ratios": Study(metrics.ratios, ["rows", "units", "shift"]),
        "segments": Study(metrics.segments, ["varied", "one harmed", "alike", "target's mix"]),
        "candidates": Study(verdicts.many_candidates, ["16 candidates"]),
        "plans": Study(verdicts.plans, list(verdicts.TRUE_LIFTS)),
    },
)
