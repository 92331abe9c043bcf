"""Studies of the independent model and its checks."""
