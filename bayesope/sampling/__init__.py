"""NUTS, its retries and its convergence, for any model."""
