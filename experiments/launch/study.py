"""Guardrails, ratios, segments, many candidates and plans, against a known truth."""

from experiments.launch import metrics, verdicts
from experiments.runner import means_by_case

PARTS = {
    "guardrails": means_by_case(
        "launch-guardrails", metrics.guardrails, ["rows", "units", "shift"]
    ),
    "ratios": means_by_case("launch-ratios", metrics.ratios, ["rows", "units", "shift"]),
    "segments": means_by_case(
        "launch-segments", metrics.segments, ["varied", "one harmed", "alike", "target's mix"]
    ),
    "candidates": means_by_case("launch-candidates", verdicts.many_candidates, ["16 candidates"]),
    "plans": means_by_case("launch-plans", verdicts.plans, list(verdicts.TRUE_LIFTS)),
}
