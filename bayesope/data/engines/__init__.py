"""Open files and frames, and hide the little that differs between DuckDB, Polars and Spark."""
