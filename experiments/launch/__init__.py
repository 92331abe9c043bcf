"""Studies of guardrails, ratios, segments, many candidates and plans."""
