"""NumPyro models, their sampler, the policy value and predictive checks."""
