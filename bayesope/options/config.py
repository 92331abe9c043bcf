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

from bayesope.names import column_key
from bayesope.options.declaration import Options, Public, changed, declaration, option
from bayesope.options.model import BUILT_IN_MODELS, SamplerSettings
from bayesope.options.priors import Priors
from bayesope.options.reading import LaunchOptions
from bayesope.options.verdict import parse_guardrail
from bayesope.problems import InputError

Kinds = tuple[type, ...]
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
    kinds: dict[str, Kinds] = {
        name: (kind,) for name, kind in (dict.fromkeys(RECORDS, dict) | OF_THE_COMMAND).items()
    }
    kinds |= _kinds_of(SamplerSettings)
    if not {"log", "target"} <= {each.name for each in fields(verb)}:  # it is `evaluate`'s alone
        del kinds["require_ship"]
    for each in fields(verb):
        if (flag := declaration(each).flag) and each.name != "config":
            kinds[each.name] = _kinds_of_flag(each.name, flag)
    _check_table(given, kinds, path)
    for name in RECORDS.keys() & given.keys():
        _check_table(given[name], _kinds_of(RECORDS[name]), path, name)


def _kinds_of(record: Any) -> dict[str, Kinds]:
    return {each.name: (bool,) if each.name == "exact" else (int, float) for each in fields(record)}


def _kinds_of_flag(name: str, flag: Mapping[str, Any]) -> Kinds:
    """Empty where the option checks its value itself."""
    if name in _PATHS:
        return str, list, dict
    if "metavar" not in flag:
        return (bool,)
    return (str,) if flag["metavar"] in ("COLUMN", "NAME", "LABEL") and "action" not in flag else ()


def _check_table(
    given: Mapping[str, Any], kinds: Mapping[str, Kinds], path: Path, table: str = ""
) -> None:
    _check_keys(given, kinds, path, table)
    for name, value in given.items():
        if kinds[name] and type(value) not in kinds[name]:
            wanted = {bool: "true or false", dict: f"a table, [{name}]", int: "a number"}
            kind = wanted.get(kinds[name][0], "a text in quotes")
            raise InputError(f"In {path}, {name} is {value!r}. Give {kind}.")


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


def overridden(held: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A guardrail replaces only those on its own column, so that adding one drops no other."""
    found = {**held, **given}
    if held.get("guardrail") and given.get("guardrail"):
        old, new = (LaunchOptions(guardrail=x["guardrail"]).guardrail or () for x in (held, given))
        named = {column_key(parse_guardrail(each).column) for each in new}
        found["guardrail"] = [
            *new,
            *(x for x in old if column_key(parse_guardrail(x).column) not in named),
        ]
    return found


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
            return verb(*tables, **overridden(with_records(kept), given))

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
