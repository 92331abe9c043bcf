"""Find columns by name, and remember the role that each was given."""

from collections.abc import Iterable, Mapping
from typing import Any

from bayesope.names import Recogniser, after_prefix, column_key, listing, quoted, tidy
from bayesope.problems import InputError
from bayesope.tables.table import Table

_OTHERWISE = {
    "propensity": " For an A/B test, name the column of arms with --arm. If none was logged, "
    "`evaluate --estimate-propensity --features A,B` fits them.",
    "reward": " An eval set has a column reward_<name> for each model, and no propensity.",
    "mappers": " With only text, `evaluate --text COLUMN --examples FILE` builds them.",
}


def recognising(names: Iterable[Any], prefixes: Iterable[str] = ()) -> Recogniser:
    """Whether a column has one of those names, or starts with one of those prefixes."""
    keys = {column_key(name) for name in names if isinstance(name, str)}
    starts = tuple(f"{column_key(prefix)}_" for prefix in prefixes)
    return lambda column: column_key(column) in keys or column_key(column).startswith(starts)


class Header:
    def __init__(self, table: Table) -> None:
        self.table = table
        self._keys = [column_key(name) for name in table.columns]
        self._roles: dict[int, str] = {}

    @property
    def roles(self) -> dict[str, str]:
        named = [(number, name) for number, name in enumerate(self.table.columns) if name]
        return {name: self._roles.get(number, "ignored") for number, name in named}

    def find(self, name: Any) -> int | None:
        """The column of that name; its exact spelling settles a tie."""
        matches = [number for number, key in enumerate(self._keys) if key == column_key(name)]
        exact = [number for number in matches if tidy(self.table.columns[number]) == tidy(name)]
        if len(matches) > 1 and len(exact) != 1:
            raise InputError(
                f"{self.table.name} has {len(matches)} columns named {quoted(name)}. "
                "Remove or rename all but one."
            )
        return next(iter(exact or matches), None)

    def find_any(self, *names: str) -> int | None:
        return next((column for column in map(self.find, names) if column is not None), None)

    def find_named(self, given: Any, prefix: str) -> dict[str, int]:
        """By name, the columns that this table has of --mappers or --policies; for None, all."""
        if given is None:
            return self.prefixed(prefix)
        named = named_sources(given, prefix)
        found = {name: self.find_any(each, f"{prefix}_{each}") for name, each in named.items()}
        return {name: column for name, column in found.items() if column is not None}

    def give(self, column: int, role: str) -> int:
        self._roles.setdefault(column, role)
        return column

    def release(self, column: int) -> None:
        del self._roles[column]

    def take(self, role: str, name: str | None) -> int | None:
        """The column named for a role or, with no name, the free one called as the role is."""
        column = self.find(role if name is None else name)
        if column is None or (name is None and column in self._roles):
            return None
        return self.give(column, role)

    def require(self, role: str, name: str | None) -> int:
        column = self.take(role, name)
        if column is None:
            raise self.lacks(f"{role} column" + (f" {quoted(name)}" if name else ""), role)
        return column

    def lacks(self, what: str, option: str) -> InputError:
        return no_column(what, self.table.name, self.table.columns, option)

    def prefixed(self, prefix: str) -> dict[str, int]:
        """The columns `<prefix>_<name>` that have no role yet, by name."""
        found: dict[str, int] = {}
        for number, column in enumerate(self.table.columns):
            name = after_prefix(column, prefix)
            if name is None or number in self._roles:
                continue
            if column_key(name) in map(column_key, found):
                raise InputError(
                    f"{self.table.name} has two columns named {quoted(column)}, case and spacing "
                    "apart. Remove or rename one."
                )
            found[name] = number
        return found


def no_column(what: str, table: str, columns: Iterable[str], option: str) -> InputError:
    return InputError(
        f"There is no {what} in {table}, whose columns are {listing(filter(None, columns), 40)}. "
        f"Name the right one with --{option.replace('_', '-')}.{_OTHERWISE.get(option, '')}"
    )


def named_sources(given: Any, prefix: str) -> dict[str, str]:
    """{name: column} for --mappers or --policies."""
    if isinstance(given, Mapping):
        return dict(given)
    return {after_prefix(n, prefix) or after_prefix(n, "choice") or n: n for n in given or ()}
