import gc
import hashlib
import os
import shutil
import sys
from collections import OrderedDict
from functools import wraps

import numpy as np
import pytest

import bayesope
from bayesope.cli import main
from bayesope.tables.duck import connect
from experiments.datasets import CACHE, DEFAULT_DATA
from tests import worlds


@pytest.fixture(scope="session")
def shared_data():
    if not DEFAULT_DATA.is_dir():
        pytest.skip("needs the public data sets in ../shared/data (see experiments/README.md)")
    return DEFAULT_DATA


def pytest_configure(config):
    """Keep compiled samplers between test processes and runs, which saves minutes."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(CACHE / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # in each worker, where idle threads would spin
    gc.set_threshold(100_000)  # each full collection walks all of JAX
    if config.getoption("numprocesses", None):
        import arviz  # noqa: F401  Its day's first import writes a file, over which workers race.


@pytest.fixture(scope="session", autouse=True)
def database():
    """Connections share a database while one is open, which spares starting it for each table."""
    with connect():
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_iterations():
    """Many tests fit the same cells with the same seed, and so ask for the same NUTS iterations.

    `advance` is a pure function, so its answers are remembered by the bytes of all its arguments.
    """
    import jax

    from bayesope.sampling import nuts

    advance, answers = nuts.advance, OrderedDict()

    @wraps(advance, updated=())
    def remembering(density, chain, plan, seed, noise):
        arguments = density, chain, plan, seed, noise
        if plan.iterations == 1 or noise.shape[1] > 100:  # too cheap, or too large to keep
            return advance(*arguments)
        leaves, structure = jax.tree.flatten(arguments)
        digest = hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in leaves)).digest()
        key = structure, *map(np.shape, leaves), digest
        answers[key] = answer = answers.pop(key, None) or jax.device_get(advance(*arguments))
        if len(answers) > 3_000:  # about 250 MB
            answers.popitem(last=False)
        return answer

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nuts, "advance", remembering)
        yield


def pytest_addoption(parser):
    parser.addoption(
        "--exact",
        action="store_true",
        help="hold the stored answers to rounding, on the machine that stored them",
    )


@pytest.fixture(scope="session")
def result():
    return bayesope.evaluate(*worlds.tables())


@pytest.fixture(scope="session")
def saved(result, tmp_path_factory):
    """The folder of `result`. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("saved")
    result.save(folder)
    return folder


@pytest.fixture(scope="session")
def hostile():
    """A review whose labels and column names are markup, formulas and control codes."""
    policies = dict(
        zip(
            ["<img src=x onerror=alert(1)>", "$\\bad$\x1b[2J"],
            worlds.POLICIES.values(),
            strict=True,
        )
    )
    log, target = worlds.tables(names=worlds.HOSTILE, policies=policies)
    renamed = {"mapper_a": "mapper_</script><b>$a^$"}
    log = log.rename(columns=renamed).assign(**{"{{7*7}}[/red]": 1})
    return bayesope.evaluate(log, target.rename(columns=renamed))


@pytest.fixture
def files(tmp_path):
    paths = tmp_path / "log.csv", tmp_path / "target.csv"
    for table, path in zip(worlds.tables(), paths, strict=True):
        table.to_csv(path, index=False)
    return paths


@pytest.fixture
def command(capsys, monkeypatch):
    """Run the command in this process. It returns the exit status, standard output and error."""
    monkeypatch.setattr("bayesope.cli.keep_compiled_code", lambda: None)

    def run(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def awkward():
    """Cells of every kind, and their fit with the default settings."""
    from bayesope.shift.independent_sampling import sample_independent
    from tests.shift.worlds import awkward_cells

    cells = awkward_cells(np.random.default_rng(0))
    return cells, sample_independent(cells, None)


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
