"""Real mappers on real data, and the bandit logs drawn from them."""
