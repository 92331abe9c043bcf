"""One table's sums, under the labels as they were written. Such sums merge.

An entry is the rows that share their labels, their bucket of units and their level in each group.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations_with_replacement, takewhile
from typing import Literal, NamedTuple

import numpy as np

from bayesope.limits import MAX_POLICIES
from bayesope.names import column_key, listing
from bayesope.problems import InputError
from bayesope.statistics import rounded

Pairs = tuple[tuple[int, int], ...]  # of policies p <= q; policy 0 is the logging policy
Merge = Literal["sum", "min", "max"]

ROWS = "row_count"
BUCKETS = 256
ALL_PAIRS_UP_TO = 8  # candidates
RARE = "(other)"  # stands for labels that were too rare to keep while reducing
NEVER_RUN = "(not run)"  # stands for the label of a mapper that the table does not have


class Sums(NamedTuple):
    """The axes and terms are those of `RewardSums`. What a table cannot give is 0."""

    rows: np.ndarray  # (entry,) sum of `count`
    weight: np.ndarray  # (entry,) sum of count x s, the sample weight
    totals: np.ndarray  # (entry, policy, term)
    predicted_value: np.ndarray  # (entry, policy)
    squared_weight: np.ndarray  # (entry,) sum of count x s^2
    products: np.ndarray  # (entry, pair, term of p, term of q)
    least_reward: np.ndarray  # (entry,)
    greatest_reward: np.ndarray  # (entry,)
    largest: np.ndarray  # (entry, policy, 2) of s w and |s w r|; for policy 0, only with weights
    least_propensity: np.ndarray  # (entry,)
    least_unit_hash: np.ndarray  # (entry,) from 0 to 1
    capped_rows: np.ndarray  # (entry,)
    capped_amount: np.ndarray  # (entry,) weighted
    departed: np.ndarray  # (entry, policy) its chance of other actions, where the propensity is 1
    latest_time: np.ndarray  # (entry,) in seconds since 1970
    metric_totals: np.ndarray  # (entry, metric, policy) of w k
    # (entry, metric, pair, 5) of wk w, w wk, wk wk and, for `per`, wk wr and wr wk
    metric_products: np.ndarray
    metric_range: np.ndarray  # (entry, metric, 2)
    score_totals: np.ndarray  # (entry, score) of s z
    score_products: np.ndarray  # (entry, score, score) of s z z
    scored: np.ndarray  # (entry, policy, factor, score) of s w z times 1, r and each metric
    graded: np.ndarray  # (entry, policy, 3), or with no policies


@dataclass(frozen=True)
class Contents:
    """What a table's sums cover, and so the lengths of their axes."""

    weighted: bool = False
    has_units: bool = False
    policies: tuple[str, ...] = ()  # the candidates, which are policies 1, 2...
    pairs: Pairs = ()  # none without rewards
    modelled: frozenset[int] = frozenset()  # the policies that have a reward model
    reward_cap: float | None = None
    metrics: tuple[str, ...] = ()  # further columns, which are k1, k2...
    per: str | None = None  # the metric that divides the reward
    period: str | None = None
    scores: tuple[str, ...] = ()  # numbers that the other table may hold too: z1, z2...
    reward_floor: float | None = None
    own_rewards: bool = False  # each candidate's w r is a factor y1, y2..., and its w k1 is y1k1
    graded: bool = False

    @property
    def of_traffic(self) -> "Contents":
        """Without decisions and their outcomes."""
        return Contents(self.weighted, self.has_units, period=self.period, scores=self.scores)


def named_scores(scores: Iterable[str]) -> tuple[str, ...]:
    """Those of --scores, without the predicted values that follow them."""
    return tuple(takewhile(lambda name: not name.startswith("predicted_value_"), scores))


@dataclass(frozen=True)
class Aggregate:
    """A column of the query, and of saved statistics. Several places in `Sums` may share one."""

    name: str
    factors: tuple[str, ...] = ()  # of `Plan.decisions`; a sum's product also takes `count`
    merge: Merge = "sum"


@lru_cache(maxsize=16)
def layout(
    contents: Contents, numbers: tuple[int, ...] = (), metric_numbers: tuple[int, ...] = ()
) -> Sums:
    """`Sums` without the entry axis, holding each place's `Aggregate` or None.

    The `numbers` are those in the names, where a saved table has another order.
    Names and their order are those of the saved format.
    """
    policies = range(len(contents.policies) + 1 if contents.pairs else 0)
    number, modelled = numbers or policies, contents.modelled
    s = ("s",) * contents.weighted
    w = [(f"w{number[p]}",) if p else () for p in policies]
    control = [(f"c{number[p]}",) if p in modelled else None for p in policies]
    predicted = [(f"v{number[p]}",) if p in modelled else None for p in policies]

    def weighted(p: int, outcome: str) -> tuple[str, ...]:
        own = f"y{number[p]}{outcome.removeprefix('r')}"
        return (own,) if p and contents.own_rewards else (*w[p], outcome)

    terms = [[w[p], weighted(p, "r"), control[p]][: 3 if modelled else 2] for p in policies]

    def total(*parts: tuple[str, ...] | None) -> Aggregate | None:
        return None if None in parts else _sum(f for part in (s, *parts) for f in part or ())

    def largest(p: int) -> list[Aggregate | None]:
        weight = Aggregate(f"max_w{number[p]}", s + w[p], "max")
        size = Aggregate(f"max_abs_w{number[p]}_r", (*s, f"size{number[p]}"), "max")
        return [weight, size] if p or s else [None, None]

    def only(held: object, name: str, factors: tuple[str, ...], merge: Merge) -> np.ndarray:
        return np.array(Aggregate(name, factors, merge) if held else None)

    def metric_products(k: str, name: str) -> list[list[Aggregate | None]]:
        def five(p: int, q: int) -> list[Aggregate | None]:
            first, second = weighted(p, k), weighted(q, k)
            rewards = [weighted(at, "r") if name == contents.per else None for at in (p, q)]
            both = (first, w[q]), (w[p], second), (first, second), (first, rewards[1])
            return [total(s, *each) for each in (*both, (rewards[0], second))]

        return [five(p, q) for p, q in contents.pairs]

    def grading(n: int) -> list[Aggregate | None]:
        return [_sum([f"g{n}"]), total(s, (f"u{n}",)), total(s, (f"e{n}",))]

    capped = (contents.reward_floor, contents.reward_cap) != (None, None)
    metrics = [f"k{n}" for n in metric_numbers or range(1, len(contents.metrics) + 1)]
    scores = [(f"z{n}",) for n in range(1, len(contents.scores) + 1)]
    outcomes = [[w[p], *(weighted(p, each) for each in ("r", *metrics))] for p in policies]
    ends: tuple[Merge, ...] = "min", "max"
    return Sums(
        rows=np.array(Aggregate(ROWS)),
        weight=np.array(total()),
        totals=np.array([[total(term) for term in terms[p]] for p in policies]),
        predicted_value=np.array([total(predicted[p]) for p in policies]),
        squared_weight=np.array(total(s)),
        products=np.array(
            [[[total(s, a, b) for b in terms[q]] for a in terms[p]] for p, q in contents.pairs]
        ),
        least_reward=only(policies, "min_r", ("min_r",), "min"),
        greatest_reward=only(policies, "max_r", ("max_r",), "max"),
        largest=np.array([largest(p) for p in policies]),
        least_propensity=only(contents.policies, "min_propensity", ("propensity",), "min"),
        least_unit_hash=only(contents.has_units, "min_unit_hash", ("unit_hash",), "min"),
        capped_rows=only(capped, "capped_rows", ("is_capped",), "sum"),
        capped_amount=only(capped, "capped_amount", (*s, "excess"), "sum"),
        departed=np.array([total((f"d{number[p]}",)) if p else None for p in policies]),
        latest_time=only(contents.period, "max_time", ("time",), "max"),
        metric_totals=np.array([[total(weighted(p, k)) for p in policies] for k in metrics]),
        metric_products=np.array(list(map(metric_products, metrics, contents.metrics))),
        metric_range=np.array(
            [[Aggregate(x := f"{e}_{k}", (x,), e) for e in ends] for k in metrics]
        ),
        score_totals=np.array([total(z) for z in scores]),
        score_products=np.array([[total(z, other) for other in scores] for z in scores]),
        scored=np.array([[[total(y, z) for z in scores] for y in each] for each in outcomes]),
        graded=np.array([grading(number[p]) for p in policies if contents.graded]),
    )


def _sum(factors: Iterable[str]) -> Aggregate:
    def place(factor: str) -> list[int]:
        return ["swycvdzkrgue".index(factor[0]), *map(int, re.findall(r"\d+", factor))]

    ordered = sorted(factors, key=place)
    return Aggregate("_".join(["sum", *ordered]) if ordered else ROWS, tuple(ordered))


def aggregates(places: Sums) -> list[Aggregate]:
    """Those of a layout, each once."""
    return list(dict.fromkeys(each for field in places for each in field.flat if each))


def gather(places: Sums, columns: Mapping[str, np.ndarray]) -> Sums:
    """Sums from the columns of a query or a file."""
    sums = Sums(*(np.zeros((len(columns[ROWS]), *field.shape), order="F") for field in places))
    for aggregate, column in _columns(places, sums):
        column[:] = columns[aggregate.name]
    return sums


def _columns(places: Sums, sums: Sums) -> Iterator[tuple[Aggregate, np.ndarray]]:
    for field, values in zip(places, sums, strict=True):
        yield from ((each, values[:, *at]) for at, each in np.ndenumerate(field) if each)


def policy_pairs(policies: Sequence[str], baseline: str | None) -> Pairs:
    pairs = tuple(combinations_with_replacement(range(len(policies) + 1), 2))
    if len(policies) <= ALL_PAIRS_UP_TO:
        return pairs
    wanted = column_key(baseline).removeprefix("policy_")
    hubs = {0} | {n for n, name in enumerate(policies, start=1) if column_key(name) == wanted}
    return tuple((p, q) for p, q in pairs if p == q or p in hubs or q in hubs)


@dataclass(frozen=True)
class TableSums:
    """Every array's first axis is the entry. Entries may repeat until they are made `compact`."""

    name: str
    labels: dict[str, np.ndarray]  # by mapper: text
    audited: np.ndarray | None  # text
    levels: dict[str, np.ndarray]  # by grouping role: text
    bucket: np.ndarray | None  # of units
    buckets: int
    contents: Contents
    sums: Sums
    fingerprint: str = ""

    def __len__(self) -> int:
        return len(self.sums.rows)

    @property
    def texts(self) -> list[np.ndarray]:
        """The mappers' labels, then any audited intents."""
        return [*self.labels.values(), *([] if self.audited is None else [self.audited])]

    def labels_of(self, mapper: str | None) -> np.ndarray:
        """A mapper's labels, however its name is spelled; for None, the audited intents."""
        keyed = {column_key(name): labels for name, labels in self.labels.items()}
        labels = self.audited if mapper is None else keyed.get(column_key(mapper))
        absent = "" if mapper is None else NEVER_RUN
        return np.full(len(self), absent, dtype=object) if labels is None else labels

    def columns(self) -> dict[str, np.ndarray]:
        """The sums as the saved format has them."""
        return {each.name: column for each, column in _columns(layout(self.contents), self.sums)}

    def narrowed(self, contents: Contents) -> "TableSums":
        """With fewer sums; the policies keep their numbers."""
        return replace(self, contents=contents, sums=gather(layout(contents), self.columns()))

    def combined(self, at: np.ndarray, size: int) -> Sums:
        """Entries merged into `size` places, entry i into `at[i]`. Empty extremes are NaN."""
        places, columns = layout(self.contents), self.columns()
        merged = {a.name: combine(a.merge, columns[a.name], at, size) for a in aggregates(places)}
        return gather(places, merged)

    def take(self, entries: np.ndarray, sums: Sums | None = None) -> "TableSums":
        """Some entries, with their own sums unless others are given."""
        return replace(
            self,
            labels={mapper: labels[entries] for mapper, labels in self.labels.items()},
            audited=None if self.audited is None else self.audited[entries],
            levels={role: levels[entries] for role, levels in self.levels.items()},
            bucket=None if self.bucket is None else self.bucket[entries],
            sums=sums or Sums(*(field[entries] for field in self.sums)),
        )

    def compact(self) -> "TableSums":
        """Sorted, with each entry once."""
        keys = [text_codes(column)[1] for column in [*self.texts, *self.levels.values()]]
        first, entry = group_codes(keys + ([] if self.bucket is None else [self.bucket]), len(self))
        return self.take(first, self.combined(entry, len(first)))

    def without_labels(self) -> "TableSums":
        return replace(self, labels={}, audited=None).compact() if self.texts else self

    def places_of(self, part: "TableSums") -> np.ndarray:
        """For each entry of a partition that was merged into these, an entry with its labels.

        It is one past the last where there is none, as for blank rows that were dropped.
        """
        columns = [*self.labels, *([] if self.audited is None else [None])]
        codes = [text_codes(stacked([self, part], mapper))[1] for mapper in columns]
        first, entry = group_codes(codes, len(self) + len(part))
        return np.minimum(first[entry[len(self) :]], len(self))


def stacked(tables: Sequence[TableSums], mapper: str | None) -> np.ndarray:
    return np.concatenate([table.labels_of(mapper) for table in tables])


def merge(first: TableSums, second: TableSums) -> TableSums:
    """Two partitions of one table. A mapper that one of them lacks was not run there."""
    if first.contents.scores != second.contents.scores:  # a part may lack the predicted values
        first, second = (
            part.narrowed(replace(part.contents, scores=named_scores(part.contents.scores)))
            for part in (first, second)
        )
    _check_alike(first, second)
    parts, buckets = (first, second), min(first.buckets, second.buckets)
    mappers = {column_key(name): name for name in [*second.labels, *first.labels]}
    bucket = [part.bucket % buckets for part in parts if part.bucket is not None]
    return replace(
        first,
        labels={name: stacked(parts, name) for _, name in sorted(mappers.items())},
        audited=None if first.audited is None and second.audited is None else stacked(parts, None),
        levels={role: np.append(each, second.levels[role]) for role, each in first.levels.items()},
        bucket=np.concatenate(bucket) if bucket else None,
        buckets=buckets,
        sums=Sums(*map(np.concatenate, zip(first.sums, second.sums, strict=True))),
    ).compact()


def _check_alike(first: TableSums, second: TableSums) -> None:
    one, other = first.contents, second.contents
    traits: dict[str, list[object]] = {
        "their policies": [listing(each.policies, MAX_POLICIES) for each in (one, other)],
        "having rewards": [bool(one.pairs), bool(other.pairs)],
        "having each policy's own reward": [one.own_rewards, other.own_rewards],
        "having rows without a grade": [one.graded, other.graded],
        "having --unit": [one.has_units, other.has_units],
        "having --sample-weight": [one.weighted, other.weighted],
        "--reward-cap": [one.reward_cap, other.reward_cap],
        "--reward-floor": [one.reward_floor, other.reward_floor],
        "--scores": [listing(one.scores), listing(other.scores)],
        "--period": [one.period, other.period],
        "--guardrail or --per": [listing(one.metrics), listing(other.metrics)],
        "--per": [one.per, other.per],
        "--time, --segment or --logger": [listing(sorted(each.levels)) for each in (first, second)],
    }
    reasons = [f"they differ in {t} ({a} against {b})" for t, (a, b) in traits.items() if a != b]
    if one != other:
        differing = sorted(first.columns().keys() ^ second.columns().keys())
        reasons.append(f"only one has {listing(differing)}")
    if reasons:
        raise InputError(
            f"{first.name} and {second.name} do not merge: {reasons[0]}. Reduce every part with "
            "the same columns and options."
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


def combine(merge: Merge, values: np.ndarray, group: np.ndarray, size: int) -> np.ndarray:
    """One column, merged over the entries that share a group."""
    if merge == "sum":
        return np.bincount(group, values, size)
    merged = np.full(size, np.nan)
    (np.fmin if merge == "min" else np.fmax).at(merged, group, values)
    return merged


def digest(table: TableSums) -> str:
    hashed = hashlib.sha256(repr([table.contents.policies, *table.labels]).encode())
    for labels in (*table.texts, *table.levels.values()):
        hashed.update("\0".join(labels).encode(errors="replace"))
    columns = table.columns()
    # Without departures and scores, so that a table keeps the fingerprint that releases gave it.
    departures = {each.name for each in layout(table.contents).departed.flat if each}
    for column in (columns[n] for n in sorted(columns.keys() - departures) if "_z" not in n):
        hashed.update((rounded(column, 20) + 0.0).tobytes())
    return hashed.hexdigest()
