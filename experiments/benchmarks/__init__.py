"""Speed and memory: `python -m experiments.benchmarks`."""
