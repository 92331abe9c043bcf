"""A real trial, with several options at once."""

import bayesope
from experiments.examples.stroke import stroke_log


def test_the_trial_is_reviewed_with_time_segments_and_a_guardrail(shared_data):
    log = stroke_log(shared_data)
    found = bayesope.evaluate(
        log,
        reward="recurrent_stroke_14d",
        lower_is_better=True,
        time="month",
        segment=["country", "subtype"],
        guardrail="major_bleed_14d<=+0.002",
    ).policies["medium"]
    # The dose was given at random, so its arm's own rates are the oracle.
    arm, bleeds = log[log["action"] == "M"], found.guardrails["major_bleed_14d"]
    assert found.value.lower < arm["recurrent_stroke_14d"].mean() < found.value.upper
    assert bleeds.value.lower < arm["major_bleed_14d"].mean() < bleeds.value.upper
    assert (bleeds.verdict, found.verdict) == ("broken", "do_not_ship")
    assert set(found.by_segment) == {"country", "subtype"}
