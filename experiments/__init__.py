"""Studies and benchmarks. Run each from the repository root: `python -m experiments.NAME`."""
