"""What it takes to run a review again: its options, its command and the versions that ran it."""

import os
import platform
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from numbers import Real
from typing import Any

PACKAGES = ("bayesope", "numpyro", "jax", "numpy", "scipy", "duckdb", "narwhals")
PRIOR = "priors."
LONGEST_LIST = 1_000  # a longer one is data, not an option


def describe_run(verb: str, tables: Sequence[Any], options: Any) -> dict[str, Any]:
    """`options` is a dataclass of keywords and of records of them; defaults are left out.

    There is a command only when every table is a file and every option could be typed.
    """
    chosen = dict(_chosen(options))
    typed = {name: _typed(value) for name, value in chosen.items()}
    command = None
    if all(isinstance(table, str | os.PathLike) for table in tables) and None not in typed.values():
        flags = [word for name, value in typed.items() for word in _flag(name, value)]
        command = shlex.join(["bayesope", verb, *map(os.fspath, tables), *flags])
    return {
        "command": command,
        "options": {"seed": options.seed}
        | {
            name: _described(chosen[name]) if value is None else value
            for name, value in typed.items()
        },
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in PACKAGES},
    }


def _chosen(record: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for option in fields(record):
        name, value = option.name, getattr(record, option.name)
        if name in ("priors", "settings", "reading") and is_dataclass(value):
            yield from _chosen(value, PRIOR if name == "priors" else "")
        elif (
            name != "by_intent" and value is not None and _typed(value) != _default(option.default)
        ):
            yield prefix + name, value


def _default(value: Any) -> Any:
    return () if value is None else value


def _typed(value: Any) -> Any:
    """A value as text, a number or a list of them; None for what a command line cannot hold."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple) and len(value) <= LONGEST_LIST:
        return list(value) if all(isinstance(part, str | Real) for part in value) else None
    return value if isinstance(value, Real) else None


def _described(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            str(key): _described(part) if _typed(part) is None else _typed(part)
            for key, part in value.items()
        }
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _flag(name: str, value: Any) -> list[str]:
    if name.startswith(PRIOR):
        return ["--prior", f"{name.removeprefix(PRIOR)}={value}"]
    flag = "--" + name.rstrip("_").replace("_", "-")
    if isinstance(value, bool):
        return [flag if value else flag.replace("--", "--no-")]
    if name == "reward_range":
        return [flag, *map(str, value)]
    return [flag, ",".join(map(str, value)) if isinstance(value, list) else str(value)]
