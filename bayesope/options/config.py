"""A verb's options in a TOML file. Its keys are the keywords, and its paths start at the file."""

import hashlib
import os
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, is_dataclass
from difflib import get_close_matches
from functools import partial, wraps
from pathlib import Path
from typing import Any, cast

import tomli_w

from bayesope.options.declaration import Options, Public, changed, declaration, option
from bayesope.options.model import BUILT_IN_MODELS, SamplerSettings
from bayesope.options.priors import Priors
from bayesope.problems import InputError

FILE_NAME = "review.toml"
OF_THE_COMMAND = {"out": str} | dict.fromkeys(
    ["json", "markdown", "details", "quiet", "require_ship"], bool
)
RECORDS: dict[str, Any] = {"settings": SamplerSettings, "priors": Priors}  # tables of the file
_PATHS = {"log", "source", "target", "out", "model", "encoder", "examples", "labelled", "audits"}
_PATHS |= {"label_map", "policy_table", "target_shares"}
_HERE = "/./"  # in a saved path, stands after the folder in which the command was typed


@dataclass(frozen=True, eq=False, kw_only=True)
class ConfigOptions(Options):
    """A routine"""

    config: str | os.PathLike[str] | None = option(
        None,
        "A TOML file of any of these options, and of the tables, by their Python keywords. Its "
        "paths are relative to it, and what is given here wins.",
        metavar="FILE.toml",
    )


@dataclass(frozen=True)
class Config:
    folder: Path  # where the relative paths start
    given: dict[str, Any]  # `settings` and `priors` are dictionaries


def read_config(path: str | os.PathLike[str], verb: Any) -> Config:
    """`verb` is the record of the verb's options."""
    path = Path(path).expanduser()
    try:
        given = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read --config {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(
            f"{path} is not TOML in UTF-8: {error}. Put each text in quotes, and a Windows path "
            "in single ones."
        ) from None
    if "lambda" in given:
        given["lambda_"] = given.pop("lambda")
    _check(given, verb, path)
    for name in [each.name for each in fields(SamplerSettings) if each.name in given]:
        given.setdefault("settings", {})[name] = given.pop(name)
    starts: set[str] = set()
    with_paths(given, lambda text: starts.add(text.partition(_HERE)[0]), path.parent)
    if len(starts) != 1 or not (path.parent / (start := starts.pop())).is_dir():
        return Config(path.parent, given)
    typed = with_paths(given, lambda text: text.partition(_HERE)[2] or os.curdir, path.parent)
    return Config(path.parent / start, typed)


def _check(given: Mapping[str, Any], verb: Any, path: Path) -> None:
    kinds: dict[str, Any] = dict.fromkeys(RECORDS, dict) | OF_THE_COMMAND
    kinds |= {each.name: int | float for each in fields(SamplerSettings)}
    for each in fields(verb):
        if (flag := declaration(each).flag) and each.name != "config":
            is_name = flag.get("metavar") in ("COLUMN", "NAME", "LABEL") and "action" not in flag
            is_table = each.name in _PATHS
            kinds[each.name] = str if is_name else str | list | dict if is_table else object
    _check_keys(given, kinds, path)
    for name, value in given.items():
        if not isinstance(value, kinds[name]):
            wanted = {bool: "true or false", dict: f"a table, [{name}]", int | float: "a number"}
            wanted_here = wanted.get(kinds[name], "a text in quotes")
            raise InputError(f"In {path}, {name} is {value!r}. Give {wanted_here}.")
    for name in RECORDS.keys() & given.keys():
        _check_keys(given[name], [each.name for each in fields(RECORDS[name])], path, name)
        for key in (
            key for key, value in given[name].items() if not isinstance(value, int | float)
        ):
            raise InputError(f"In {path}, {key} is {given[name][key]!r}. Give a number.")


def _check_keys(
    given: Collection[str], known: Collection[str], path: Path, table: str = ""
) -> None:
    for name in (name for name in given if name not in known):
        close = get_close_matches(name.lower().lstrip("-"), known, 1)
        hint = f"Did you mean {close[0]}?" if close else "See docs/reference.md."
        if table and not close:
            hint = f"Keys of the review itself go above [{table}]."
        where = f" under [{table}]" * bool(table)
        raise InputError(f"{path} has the unknown key {name!r}{where}. {hint}")


def with_paths(
    given: Mapping[str, Any], change: Callable[[str], Any], folder: Path = Path()
) -> dict[str, Any]:
    """With `change` applied to each relative path, which starts at `folder`."""

    def moved(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [moved(name, each) for each in value]
        if not isinstance(value, str | Path) or Path(value).anchor or str(value)[:1] == "~":
            return value
        is_built_in = name == "model" and value in BUILT_IN_MODELS
        is_on_a_hub = name == "encoder" and not (folder / value).exists()
        return value if is_built_in or is_on_a_hub else change(os.fspath(value))

    return {name: moved(name, value) if name in _PATHS else value for name, value in given.items()}


def with_records(given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: RECORDS[name](**value) if name in RECORDS and isinstance(value, dict) else value
        for name, value in given.items()
    }


def configurable(record: Any) -> Callable[[Public], Public]:
    """Let a verb take its `config`. The keys that only the command has are passed over."""
    positional = [each.name for each in fields(record) if not each.kw_only]

    def decorate(verb: Public) -> Public:
        @wraps(verb)
        def configured(*tables: Any, **given: Any) -> Any:
            if (path := given.pop("config", None)) is None:
                return verb(*tables, **given)
            config = read_config(path, record)
            held = with_paths(config.given, partial(os.path.join, config.folder), config.folder)
            unused = {*OF_THE_COMMAND, *positional[: len(tables)]}
            kept = {name: value for name, value in held.items() if name not in unused}
            return verb(*tables, **with_records(kept) | given)

        return cast(Public, configured)

    return decorate


def as_toml(given: Mapping[str, Any], folder: Path) -> bytes:
    """Of a command's keywords, for a file in `folder`."""
    try:
        start = Path(os.path.relpath(Path.cwd().resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        start = Path.cwd().as_posix()
    plain = {
        name: {key: getattr(value, key) for key in changed(value)} if is_dataclass(value) else value
        for name, value in with_paths(given, lambda text: f"{start}{_HERE}{text}").items()
        if value is not None
    }
    return _signed(tomli_w.dumps(plain).encode(errors="replace"))


def _signed(body: bytes) -> bytes:
    digest = hashlib.sha256(body).hexdigest()[:12].encode()
    return b"# Written by bayesope (%s), which never replaces an edited one.\n%s" % (digest, body)


def is_users_own(path: Path) -> bool:
    if not path.is_file():
        return os.path.lexists(path)
    held = path.read_bytes().replace(b"\r\n", b"\n")
    return held != _signed(held.partition(b"\n")[2])
