"""Reasons to doubt a result."""
