"""Studies and benchmarks. Run them from the repository root: `python -m experiments --help`."""
