"""NumPyro programs to read, copy and run. docs/own-models.md says how to write one."""
