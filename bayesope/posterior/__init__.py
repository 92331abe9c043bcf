"""Helpers for users' own models."""
