"""Compile a function once, and keep it for later processes.

JAX's disk cache finds a compiled function by its traced program, and tracing a model takes as long
as sampling it. So wherever that cache is on, the samplers are kept there by the shapes of their
arguments. An entry serves without tracing until the package's code changes, and after that if the
traced program is still the same.
"""

import contextlib
import hashlib
import os
import pickle
import platform
import re
import sys
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jaxlib
import numpy as np
import numpyro
from jax.experimental.serialize_executable import deserialize_and_load, serialize

# XLA's older emitters compile these models in half the time. Later versions have dropped them.
_QUICKLY = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ <= (0, 10, 2) else {}
jit = partial(jax.jit, compiler_options=_QUICKLY)
jit_for_one_call = partial(
    jax.jit, compiler_options=_QUICKLY | {"xla_backend_optimization_level": 0}
)

_PACKAGE = Path(__file__).parents[1]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_source() -> str | None:
    """A digest of the package's code; None if it is installed without its source files."""
    with contextlib.suppress(OSError):
        if files := sorted(_PACKAGE.rglob("*.py")):
            return _digest(b"".join(path.read_bytes() for path in files))
    return None


_SOURCE = _read_source()


class _Entry(NamedTuple):
    source: str | None  # digests of the package's code
    program: str  # and of what it traced to
    executable: tuple[Any, ...]


class Kept:
    """Like `jit`, for a function that runs no code but this package's and its dependencies'."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        shapes = (structure, *map(jax.typeof, leaves))
        if shapes not in self._compiled:
            path = _place(self._function.__name__, shapes)
            self._compiled[shapes] = self._kept(path, arguments) if path else jit(self._function)
        return self._compiled[shapes](*arguments)

    def _kept(self, path: Path, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        entry, compiled = _read(path)
        if entry and entry.source == _SOURCE:
            return compiled

        def function(*arguments: Any) -> Any:
            return self._function(*arguments)

        # What comes out of JAX's own cache is saved without its code. A new name is not in there.
        function.__name__ = name = f"bayesope_{uuid.uuid4().hex}"
        lowered = jit(function).lower(*arguments)
        program = _digest(lowered.as_text().replace(name, "").encode())
        program += str((lowered.out_tree, _QUICKLY))
        if not entry or entry.program != program:
            entry, compiled = None, lowered.compile()
        with contextlib.suppress(OSError):
            for copy in path.parent.glob(f"jit_{name}-*"):
                copy.unlink()
            if _read_source() == _SOURCE:  # else it was edited while this process ran
                executable = entry.executable if entry else serialize(compiled)
                _write(path, _Entry(_SOURCE, program, executable))
        return compiled


def _place(name: str, shapes: tuple[Any, ...]) -> Path | None:
    """In JAX's cache, if that is a local folder and the processor is the only device."""
    settings, devices = jax.config.values, jax.devices()
    folder = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    plain = [device.platform for device in devices] == ["cpu"] and not settings["jax_disable_jit"]
    if not (folder and plain and _SOURCE) or "://" in str(folder):
        return None
    circumstances = (
        [sys.version, *(each.__version__ for each in (jax, jaxlib, np, numpyro))],
        sorted(setting for setting in settings.items() if "_cache" not in setting[0]),
        os.environ.get("XLA_FLAGS"),
        _instructions(),
    )
    return Path(folder) / f"bayesope-{name}-{_digest(repr((shapes, circumstances)).encode())}"


def _instructions() -> list[object]:
    """What the processor can run. Different computers may share one home folder."""
    known: list[object] = [platform.machine(), np.show_config(mode="dicts").get("SIMD Extensions")]
    with contextlib.suppress(OSError):  # Linux tells more
        known += re.findall(r"(?m)^(?:flags|Features).*", Path("/proc/cpuinfo").read_text())[:1]
    return known


def _read(path: Path) -> tuple[_Entry | None, Any]:
    """The entry and its function. One that is absent, damaged or of other classes is no entry."""
    with contextlib.suppress(Exception):
        digest, _, content = path.read_bytes().partition(b"\n")
        if digest.decode() == _digest(content):
            entry = pickle.loads(content)
            return entry, deserialize_and_load(*entry.executable)
    return None, None


def _write(path: Path, entry: _Entry) -> None:
    content, draft = pickle.dumps(entry), path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(_digest(content).encode() + b"\n" + content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
