import os
import shutil
import sys

import duckdb
import polars as pl
import pyarrow as pa
import pytest


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """An executor in a process of its own, two tasks at a time, on the loopback interface."""
    pyspark = pytest.importorskip("pyspark", reason="needs the `spark` extra")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java 17")
    folder = tmp_path_factory.mktemp("spark")
    home = folder / "home"  # workers write under Spark's home, which should stay as installed
    home.mkdir()
    for part in ("bin", "jars", "python"):
        (home / part).symlink_to(f"{pyspark.__path__[0]}/{part}")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.executor.memory": "512m",
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",  # on small tables, compiling is the cost
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.ui.enabled": "false",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(home))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        builder = pyspark.sql.SparkSession.builder.master("local-cluster[1,2,512]")
        session = builder.config(map=settings).getOrCreate()
        yield session
        gateway = session.sparkContext._gateway
        session.stop()
        gateway.shutdown()
        gateway.proc.stdin.close()  # the driver's JVM ends when its input does
        gateway.proc.wait(30)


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
