"""NumPyro programs to read, copy and run. docs/own-models.md walks through them."""
