"""Load a user's own model of the mappers from a file."""

import os
import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bayesope.data.cells import CellStatistics
from bayesope.problems import InputError

Model = Callable[[CellStatistics], Any]


def load_model(path: str | os.PathLike[str]) -> Model:
    """Run a Python file and return its function `model`."""
    path = Path(path)
    if not path.is_file():
        raise InputError(
            f"The model file {path} does not exist. Give auto, independent or a Python file."
        )
    import jax

    try:
        with jax.enable_x64(True):
            names = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The model file {path} failed to load: {describe_error(error, str(path))}"
        ) from error
    if not callable(names.get("model")):
        raise InputError(f"The model file {path} has no function `model`. Define `model(cells)`.")
    return names["model"]


def describe_error(error: BaseException, file: str | None) -> str:
    """One line: the error, and the line of the user's file that led to it."""
    lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == file]
    where = f" (line {lines[-1]})" if lines else ""
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}{where}"
