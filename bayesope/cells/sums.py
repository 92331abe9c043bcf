"""One table's sums by group of rows, under the labels as they were written. Such sums merge.

A sum is named after its factors: `sum_w1_w2_r` adds count x w1 x w2 x r over a group's rows.
s is the sample weight and r the reward; w, c and v are a candidate's weight, control term and
predicted value, numbered from 1 in the order of the candidates' names. `row_count` has no factor.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, product

import numpy as np

from bayesope.problems import InputError
from bayesope.tables.names import column_key, listing

Factors = tuple[str, ...]

ROWS = "row_count"
BUCKETS = 256
ALL_PAIRS_UP_TO = 8  # candidates
RARE = "(other)"  # stands for labels that were too rare to keep while reducing
NEVER_RUN = "(not run)"  # stands for the label of a mapper that the table does not have


@dataclass(frozen=True)
class TableSums:
    """Every array has one entry for each group of rows. Groups may repeat."""

    name: str
    labels: dict[str, np.ndarray]  # by mapper: text
    audited: np.ndarray | None  # text
    bucket: np.ndarray | None  # of units
    columns: dict[str, np.ndarray]  # `min_` and `max_` ones merge as such; the others add
    policies: tuple[str, ...] = ()
    reward_cap: float | None = None
    buckets: int = BUCKETS

    @property
    def rows(self) -> np.ndarray:
        return self.columns[ROWS]

    @property
    def weighted(self) -> bool:
        return "sum_s" in self.columns

    @property
    def has_rewards(self) -> bool:
        return "min_r" in self.columns

    @property
    def modelled(self) -> set[int]:
        """The candidates that have a reward model."""
        numbers = range(1, len(self.policies) + 1)
        return {n for n in numbers if total_name((f"v{n}",), self.weighted) in self.columns}

    def total(self, factors: Factors = ()) -> np.ndarray:
        return self.columns[total_name(factors, self.weighted)]

    def product(self, factors: Factors = ()) -> np.ndarray:
        return self.columns[product_name(factors, self.weighted)]

    def places_of(self, part: "TableSums") -> np.ndarray:
        """For each group of a partition that was merged into these, a group with its labels."""
        theirs = {column_key(name): labels for name, labels in part.labels.items()}
        absent = np.full(len(part.rows), NEVER_RUN, dtype=object)
        pairs = [(mine, theirs.get(column_key(name), absent)) for name, mine in self.labels.items()]
        if self.audited is not None:
            unaudited = np.full(len(part.rows), "", dtype=object)
            pairs.append((self.audited, unaudited if part.audited is None else part.audited))
        codes = [text_codes(np.concatenate(pair))[1] for pair in pairs]
        first, group = group_codes(codes, len(self.rows) + len(part.rows))
        return first[group[len(self.rows) :]]

    def take(self, groups: np.ndarray) -> "TableSums":
        return replace(
            self,
            labels={mapper: labels[groups] for mapper, labels in self.labels.items()},
            audited=None if self.audited is None else self.audited[groups],
            bucket=None if self.bucket is None else self.bucket[groups],
            columns={name: values[groups] for name, values in self.columns.items()},
        )


def sum_name(factors: Iterable[str]) -> str:
    ordered = sorted(factors, key=lambda factor: ("swcvr".index(factor[0]), int(factor[1:] or 0)))
    return "_".join(["sum", *ordered]) if ordered else ROWS


def total_name(factors: Factors, weighted: bool) -> str:
    return sum_name(("s",) * weighted + factors)


def product_name(factors: Factors, weighted: bool) -> str:
    return sum_name(("s", "s") * weighted + factors)


def terms(policy: int, modelled: set[int]) -> list[Factors]:
    """A policy's WEIGHT, WEIGHTED_REWARD and, if it has a reward model, CONTROL."""
    weight = (f"w{policy}",) if policy else ()
    return [weight, (*weight, "r"), *([(f"c{policy}",)] if policy in modelled else [])]


def policy_pairs(policies: Sequence[str], baseline: str | None) -> list[tuple[int, int]]:
    pairs = list(combinations_with_replacement(range(len(policies) + 1), 2))
    if len(policies) <= ALL_PAIRS_UP_TO:
        return pairs
    wanted = column_key(baseline).removeprefix("policy_")
    hubs = {0} | {n for n, name in enumerate(policies, start=1) if column_key(name) == wanted}
    return [(p, q) for p, q in pairs if p == q or p in hubs or q in hubs]


def sum_names(pairs: Sequence[tuple[int, int]], modelled: set[int], weighted: bool) -> list[str]:
    """Every sum that those pairs need, once. With no pairs, those that counting rows needs."""
    totals = [term for p, q in pairs if p == q for term in terms(p, modelled)]
    totals += [(f"v{policy}",) for policy in sorted(modelled)]
    products = [a + b for p, q in pairs for a, b in product(terms(p, modelled), terms(q, modelled))]
    names = [ROWS, *(total_name(factors, weighted) for factors in [(), *totals])]
    names += [product_name(factors, weighted) for factors in [(), *products]]
    return list(dict.fromkeys(names))


def rounded(values: np.ndarray, bits: int = 38) -> np.ndarray:
    """Drop the last digits, which depend on the order in which an engine added the rows."""
    fraction, exponent = np.frexp(values)
    return np.where(
        values == np.round(values),
        values,
        np.ldexp(np.round(fraction * 2.0**bits), exponent - bits),
    )


def text_codes(texts: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct texts in order, and each one's place among them."""
    listed = texts.tolist()
    distinct = sorted(set(listed))
    places = {text: place for place, text in enumerate(distinct)}
    return distinct, np.fromiter(map(places.__getitem__, listed), np.int64, len(listed))


def group_codes(columns: Sequence[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort rows of integers: where each distinct row first is, and which of them each row is."""
    group = np.zeros(size, dtype=np.int64)
    first = group[:1]
    for codes in columns:
        combined = group * (codes.max(initial=0) + 2) + codes + 1
        _, first, group = np.unique(combined, return_index=True, return_inverse=True)
    return first, group


def combine(name: str, values: np.ndarray, group: np.ndarray, size: int) -> np.ndarray:
    """One column, merged over the entries that share a group."""
    if not name.startswith(("min_", "max_")):
        return np.bincount(group, values, size)
    merged = np.full(size, np.nan)
    (np.fmin if name.startswith("min_") else np.fmax).at(merged, group, values)
    return merged


def compact(sums: TableSums) -> TableSums:
    """Sorted, with each group once."""
    texts = [*sums.labels.values(), *([] if sums.audited is None else [sums.audited])]
    keys = [text_codes(column)[1] for column in texts]
    first, group = group_codes(
        keys + ([] if sums.bucket is None else [sums.bucket]), len(sums.rows)
    )
    merged = {name: combine(name, each, group, len(first)) for name, each in sums.columns.items()}
    return replace(replace(sums, columns={}).take(first), columns=merged)


def merge(first: TableSums, second: TableSums) -> TableSums:
    """Two partitions of one table. A mapper that one of them lacks was not run there."""
    _check_alike(first, second)
    parts = (first, second)
    keyed = [{column_key(name): each for name, each in part.labels.items()} for part in parts]
    mappers = {column_key(name): name for name in [*second.labels, *first.labels]}

    def joined(columns: Sequence[np.ndarray | None], missing: str) -> np.ndarray:
        return np.concatenate(
            [
                np.full(len(part.rows), missing, dtype=object) if column is None else column
                for part, column in zip(parts, columns, strict=True)
            ]
        )

    buckets = min(first.buckets, second.buckets)
    unaudited = first.audited is None and second.audited is None
    together = replace(
        first,
        labels={
            name: joined([labels.get(key) for labels in keyed], NEVER_RUN)
            for key, name in sorted(mappers.items())
        },
        audited=None if unaudited else joined([first.audited, second.audited], ""),
        bucket=None
        if first.bucket is None
        else joined([first.bucket, second.bucket], "") % buckets,
        buckets=buckets,
        columns={name: joined([p.columns[name] for p in parts], "") for name in first.columns},
    )
    return compact(together)


def _check_alike(first: TableSums, second: TableSums) -> None:
    one, other = _traits(first), _traits(second)
    for trait in one:
        if one[trait] != other[trait]:
            raise InputError(
                f"{first.name} and {second.name} do not merge: they differ in {trait} "
                f"({one[trait]} against {other[trait]}). Reduce every part with the same columns "
                "and options."
            )
    if differing := sorted(set(first.columns) ^ set(second.columns)):
        raise InputError(
            f"{first.name} and {second.name} do not merge: only one has {listing(differing)}. "
            "Reduce every part with the same columns and options."
        )


def _traits(sums: TableSums) -> dict[str, object]:
    return {
        "their policies": listing(sums.policies, len(sums.policies)),
        "having rewards": sums.has_rewards,
        "having --unit": sums.bucket is not None,
        "having --sample-weight": sums.weighted,
        "--reward-cap": sums.reward_cap,
    }
