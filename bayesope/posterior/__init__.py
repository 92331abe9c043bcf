"""The released path of the helpers for users' models."""
