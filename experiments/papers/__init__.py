"""The experiments of the two papers. README.md here gives their results."""
