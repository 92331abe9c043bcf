"""Rows reduced to counts and sums by cell: reduce, merge and store."""
