"""A review as records and draws, and their storage."""
