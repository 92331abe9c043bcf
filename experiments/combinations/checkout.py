"""Makes a new process import another checkout's package. It must not import the package itself."""

import sys
from importlib import import_module
from pathlib import Path


def use_checkout(checkout: Path | None) -> None:
    if checkout is None:
        return
    sys.path.insert(0, str(checkout))
    if Path(import_module("bayesope").__path__[0]).parent != checkout:
        raise RuntimeError(f"bayesope was not imported from {checkout}.")
