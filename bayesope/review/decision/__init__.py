"""From draws to a decision: verdicts, the doubts that hold them back, and what to do next."""
