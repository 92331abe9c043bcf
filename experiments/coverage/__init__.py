"""Coverage of the independent model's intervals on simulated logs. See docs/coverage.md."""
