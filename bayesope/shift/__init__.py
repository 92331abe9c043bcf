"""From cells to draws of the intents' shares: the NumPyro models, their priors and their start."""
