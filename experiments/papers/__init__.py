"""The experiments of the two papers. docs/papers.md gives their results."""
