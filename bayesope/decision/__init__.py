"""From draws and warnings to verdicts, a ranking and a plan."""
