"""Benchmarks: each module has a `run` that returns its figures."""
