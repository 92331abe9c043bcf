"""Settings that save time but are process-wide, so that only the command may make them."""

import atexit
import contextlib
import gc
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_FAULT = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(\w+)'")


def collect_garbage_seldom() -> None:
    """Each full collection walks all of JAX, SciPy and pandas, and Python makes several at exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def rest_idle_threads() -> None:
    """OpenBLAS's threads spin between calls, on the cores that the chains need."""
    if "numpy" not in sys.modules:
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # 2^4 cycles, the least it takes


def keep_compiled_code() -> None:
    """Turn on JAX's disk cache, which must be done before JAX loads."""
    if "jax" in sys.modules:
        return
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    with contextlib.suppress(OSError, RuntimeError):  # no home, or none that can be written
        if _FOLDER not in os.environ:
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bayesope"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                os.environ[_FOLDER] = str(folder)
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *where: Any, **more: Any) -> None:
        """JAX never replaces an entry that a kill or a full disk cut short. It only warns."""
        if not (fault := _FAULT.match(str(message))):
            return show(message, *where, **more)
        with contextlib.suppress(OSError):
            for entry in Path(os.environ[_FOLDER]).glob(f"{fault[2]}-*-cache"):
                entry.unlink()
        return None

    warnings.showwarning = mend_or_show
