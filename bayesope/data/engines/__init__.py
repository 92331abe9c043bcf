"""The little that differs between DuckDB, Polars and Spark. The rest is written in narwhals."""
