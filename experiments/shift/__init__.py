"""Studies of the independent model and its checks: `python -m experiments.shift`."""
