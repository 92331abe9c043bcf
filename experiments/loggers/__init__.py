"""Studies of wrong propensities, several loggers and scores."""
