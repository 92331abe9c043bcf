"""The package's shape, and its manners in a user's process."""

import ast
import subprocess
import sys
from pathlib import Path

import bayesope

PACKAGE = Path(bayesope.__file__).parent
LAYERS = """records problems names wording limits statistics options arrays tables columns fitted
designs cells sampling shift frequentist posterior value inference summaries checks results
decision report api __init__ cli __main__""".split()  # noqa: SIM905
HEIGHT = {name: height for height, name in enumerate(LAYERS)}
ENGINES = {"duckdb", "narwhals", "polars", "pyarrow", "pyspark"}


def imports():
    """(file, its layer, a dotted name that it imports), wherever in the file."""
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((path, layer, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((path, layer, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_point_down():
    for path, layer, name in imports():
        top, below = [*name.split("."), "__init__"][:2]
        assert top not in ("experiments", "models", "tests"), f"{path} imports {name}"
        if top == "bayesope":
            assert HEIGHT.get(below, HEIGHT["__init__"]) <= HEIGHT[layer], f"{path} imports {name}"


def test_only_the_reading_layers_know_an_engine():
    knowing = {layer for _, layer, name in imports() if name.split(".")[0] in ENGINES}
    assert knowing == {"tables", "columns", "designs", "cells"}


def test_every_public_name_loads():
    assert all(callable(getattr(bayesope, name)) for name in bayesope.__all__)


def test_importing_and_calling_change_nothing_global(tmp_path):
    """The dependencies load first: what they do on import is not ours to prevent."""
    code = f"""
import logging, os, random, sys, warnings
import duckdb, h5netcdf, jax, matplotlib, matplotlib.figure, numpy, numpyro, pandas, xarray
import rich.console, scipy.optimize, scipy.sparse, scipy.special, scipy.stats
from tests import worlds

def state():
    return dict(
        environment=dict(os.environ),
        jax=dict(jax.config.values),
        plots=dict(dict.items(matplotlib.rcParams)),
        warnings=list(warnings.filters),
        numpy=(numpy.geterr(), numpy.get_printoptions(), repr(numpy.random.get_state())),
        random=random.getstate(),
        logging=(logging.root.level, list(logging.root.handlers)),
        streams=(sys.stdout, sys.stdout.errors, sys.stderr, list(sys.path)),
        folder=(os.getcwd(), sorted(os.listdir())),
    )

os.chdir({str(tmp_path)!r})
os.mkdir("review")
before = state()
import bayesope
result = bayesope.evaluate(*worlds.tables(), model="independent")
result.summary()
late = {{"arviz", "bayesope.report.plots", "bayesope.results.inference_data"}}
assert not late & set(sys.modules)
result.save("review")
result.plot_psi()
assert "matplotlib.pyplot" not in sys.modules
after = state()
assert not (changed := [key for key in before if before[key] != after[key]]), changed
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
