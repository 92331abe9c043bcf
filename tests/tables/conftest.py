import duckdb
import polars as pl
import pyarrow as pa
import pytest


@pytest.fixture(params=["csv", "parquet", "arrow", "duckdb", "polars", "lazy", "spark"])
def convert(request, tmp_path):
    """Hands a pandas frame over as another engine's table."""

    def converted(frame):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.{request.param}"
        arrow = pa.Table.from_pandas(frame, preserve_index=False)
        if request.param in ("csv", "parquet"):
            getattr(frame, f"to_{request.param}")(path, index=False)
            return path
        if request.param == "spark":
            numbered = frame.set_axis([f"c{n}" for n in range(frame.shape[1])], axis=1)
            numbered.to_parquet(path, coerce_timestamps="us")  # Spark reads no nanoseconds
            session = request.getfixturevalue("spark")
            return session.read.parquet(str(path)).toDF(*frame.columns).repartition(2)
        if request.param == "duckdb":
            return duckdb.connect().from_arrow(arrow)
        if request.param == "arrow":
            return arrow
        return pl.from_arrow(arrow) if request.param == "polars" else pl.from_arrow(arrow).lazy()

    converted.engine = request.param
    return converted
