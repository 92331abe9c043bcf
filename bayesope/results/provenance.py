"""What it takes to run a review again: its options, its command and the versions that ran it."""

import os
import platform
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from numbers import Real
from typing import Any

from bayesope.options.declaration import flag_of
from bayesope.options.designs import Split
from bayesope.results.summary import Provenance

PACKAGES = ("bayesope", "numpyro", "jax", "numpy", "scipy", "duckdb", "narwhals")
PRIOR = "priors."
REPEATED = ("guardrail", "segment")  # flags that take one value each time
LONGEST_LIST = 1_000  # a longer one is data, not an option
_version = cache(version)


def describe_run(verb: str, options: Any) -> Provenance:
    """`options` is the verb's record: its tables, and then its keywords."""
    given = (getattr(options, each.name) for each in fields(options) if not each.kw_only)
    tables, chosen = [table for table in given if table is not None], dict(_chosen(options))
    typed = {name: _typed(value) for name, value in chosen.items()}
    command = None
    if all(isinstance(table, str | os.PathLike) for table in tables) and None not in typed.values():
        command = shlex.join(["bayesope", verb, *map(os.fspath, tables), *_flags(typed)])
    told = {
        name: _described(chosen[name]) if each is None else each for name, each in typed.items()
    }
    versions = {"python": platform.python_version()} | {name: _version(name) for name in PACKAGES}
    return Provenance(command, {"seed": options.seed} | told, versions)


def with_options(run: Provenance, changed: Mapping[str, Any]) -> Provenance:
    """A later flag overrides an earlier one."""
    command = run.command and f"{run.command} {shlex.join(_flags(changed))}".strip()
    return Provenance(command, {**run.options, **changed}, run.versions)


def saving_command(run: Provenance) -> str | None:
    """The command that also writes the report. Where a result was saved is no part of it."""
    return run.command and f"{run.command} --out review"


def _chosen(record: Any, prefix: str = "", nested: bool = False) -> Iterator[tuple[str, Any]]:
    for option in fields(record):
        name, value = option.name, getattr(record, option.name)
        if value is None or name == "progress" or not (nested or option.kw_only):
            continue
        if name in ("priors", "settings") and is_dataclass(value):
            yield from _chosen(value, PRIOR if name == "priors" else "", nested=True)
        elif _typed(value) != _default(option.default):
            yield prefix + name, value


def _default(value: Any) -> Any:
    return () if value is None else value


def _typed(value: Any) -> Any:
    """A value as text, a number or a list of them; None for what a command line cannot hold."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, Split):
        return [f"{arm}={share}" for arm, share in value.items()]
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


def _flags(options: Mapping[str, Any]) -> list[str]:
    return [word for name, value in options.items() for word in _flag(name, value)]


def _flag(name: str, value: Any) -> list[str]:
    if name.startswith(PRIOR):
        return ["--prior", f"{name.removeprefix(PRIOR)}={value}"]
    flag = flag_of(name)
    if isinstance(value, bool):
        return [flag if value else flag.replace("--", "--no-")]
    if name in REPEATED:
        return [f"{flag}={each}" for each in value]
    if name == "reward_range":
        return [flag, *map(str, value)]
    text = ",".join(map(_listed, value)) if isinstance(value, list) else str(value)
    return [f"{flag}={text}"] if isinstance(value, str | list) and text[:1] == "-" else [flag, text]


def _listed(name: Any) -> str:
    text = str(name)
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text
