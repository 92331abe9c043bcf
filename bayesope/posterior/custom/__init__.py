"""Users' own NumPyro models."""
