"""An option is declared once, as a field of a record in the layer that uses it.

The declaration gives a verb its keyword, with its type and its entry in `help()`, and gives the
command its flag. A verb's record inherits the groups of options that it takes.
"""

import csv
import inspect
import math
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields
from difflib import get_close_matches
from functools import wraps
from numbers import Real
from typing import Any, ParamSpec, TypeVar

from bayesope.problems import Finding, InputError

Keywords = ParamSpec("Keywords")
Chosen = TypeVar("Chosen")
Answer = TypeVar("Answer")
Public = TypeVar("Public", bound=Callable[..., Any])
Check = Callable[[Any, str], Any]  # from the value given and its flag, to the value to keep

_ENTRY = re.compile(r"^([a-z_]+): (.+(?:\n    .+)*)\n?", re.MULTILINE)


@dataclass(frozen=True)
class Declaration:
    meaning: str
    check: Check | None = None  # not called on None, where that is the default
    python: str = ""  # what the keyword takes beyond the flag
    flag: Mapping[str, Any] | None = None  # for argparse; None where there is no flag


def option(
    default: Any, meaning: str, check: Check | None = None, python: str = "", **flag: Any
) -> Any:
    """A field. Further keywords, such as `metavar`, go to argparse; with none there is no flag."""
    declared = Declaration(meaning, check, python, flag or None)
    return field(default=default, metadata={Declaration: declared})


def declaration(option: Field[Any]) -> Declaration:
    return option.metadata[Declaration]


def flag_of(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


@dataclass(frozen=True, eq=False)
class Options:
    """The base of every group of options. Each is checked once, before any table is read."""

    def __post_init__(self) -> None:
        for each in fields(self):
            given, check = getattr(self, each.name), declaration(each).check
            if check and (given is not None or each.default is not None):
                object.__setattr__(self, each.name, check(given, flag_of(each.name)))


def changed(record: Any) -> list[str]:
    """The fields that differ from their defaults."""
    held = ((each, getattr(record, each.name)) for each in fields(record))
    return [
        each.name
        for each, value in held
        if (value is not None if each.default is None else value != each.default)
    ]


def no_effect(options: Sequence[str], why: str) -> Finding:
    message = f"{', '.join(map(flag_of, options))} had no effect: {why}."
    return Finding("option_ignored", message, details={"options": list(options)})


def number(wanted: str, allowed: Callable[[Any], bool] = math.isfinite) -> Check:
    def check(given: Any, flag: str) -> Any:
        if isinstance(given, bool) or not isinstance(given, Real) or not allowed(given):
            raise InputError(f"{flag} is {given!r}. Give {wanted}.")
        return given

    return check


def switch(given: Any, flag: str) -> bool:
    if isinstance(given, str) and given.lower() not in ("", "true", "yes", "1"):
        raise InputError(f"{flag} is the text {given!r}. Give True or False.")
    return bool(given)


def names(given: Any, flag: str) -> tuple[Any, ...]:
    """From a list, or from "a,b". A name that holds a comma stands in double quotes."""
    if isinstance(given, str):
        return tuple(
            name.strip()
            for name in next(csv.reader([given], skipinitialspace=True), ())
            if name.strip()
        )
    try:
        return tuple(given)
    except TypeError:
        raise InputError(f"{flag} is {given!r}. Give a list of names.") from None


def takes(
    record: Callable[Keywords, Chosen], returns: str
) -> Callable[[Callable[[Chosen], Answer]], Callable[Keywords, Answer]]:
    """Turn a function of a record into a verb whose parameters are the record's fields."""
    signature = inspect.signature(record)

    def decorate(function: Callable[[Chosen], Answer]) -> Callable[Keywords, Answer]:
        @wraps(function)
        def verb(*tables: Keywords.args, **given: Keywords.kwargs) -> Answer:
            for name in sorted(given.keys() - signature.parameters):
                close = get_close_matches(name, signature.parameters, 1)
                hint = f"Did you mean {close[0]}?" if close else "See docs/reference.md."
                raise InputError(f"{function.__name__} has no option {name!r}. {hint}")
            return function(record(*tables, **given))

        answer = function.__annotations__["return"]
        verb.__annotations__ = {n: each.annotation for n, each in signature.parameters.items()}
        verb.__annotations__["return"] = answer
        verb.__dict__["__signature__"] = signature.replace(return_annotation=answer)
        return documented(returns, _entries(record))(verb)

    return decorate


def _entries(record: Any) -> str:
    entries = []
    for each in fields(record):
        declared = declaration(each)
        default = "" if each.default in (None, MISSING) else f"Default: {each.default!r}."
        text = " ".join(filter(None, (declared.meaning, declared.python, default)))
        entries.append(f"{each.name}: " + "\n    ".join(textwrap.wrap(text, 84)))
    return "\n".join(entries)


def documented(returns: str = "", shared: str = "") -> Callable[[Public], Public]:
    """Give a docstring NumPy's sections, with an entry for each parameter of the signature.

    A line `name: description` describes one, in the docstring or else in `shared`.
    """

    def complete(public: Public) -> Public:
        if public.__doc__ is None:  # under python -OO
            return public
        text, signature = inspect.cleandoc(public.__doc__), inspect.signature(public)
        described = dict(_ENTRY.findall(f"{shared}\n{text}"))
        sections = [_ENTRY.sub("", text).rstrip(), "", "Parameters", "----------"]
        sections += [f"{n}\n    {described[n]}" for n in signature.parameters if n != "self"]
        if returns:
            kind = getattr(signature.return_annotation, "__name__", "None").replace("Any", "array")
            sections += ["", "Returns", "-------", kind, f"    {returns}"]
        public.__doc__ = "\n".join(sections)
        return public

    return complete
