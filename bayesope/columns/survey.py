"""Questions about whole columns, over every partition, so that order and splits decide nothing."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import narwhals as nw
import numpy as np

from bayesope.columns.header import Header
from bayesope.tables.table import Field, Frame, Table

Answer = TypeVar("Answer")
_MOST_KEYS = 10_000  # the commonest, in each partition


@dataclass(frozen=True)
class Survey:
    """An expression sees the nth column asked for as the key `k<n>` and as the number `x<n>`."""

    tables: Sequence[Table]
    _answers: dict[Any, Any] = field(default_factory=dict)

    def once(self, question: Callable[..., Answer], *about: Any) -> Answer:
        """`question(self, *about)`, which the next partition's plan will ask again."""
        if (question, about) not in self._answers:
            self._answers[question, about] = question(self, *about)
        return self._answers[question, about]

    def any(self, columns: Sequence[str], holds: nw.Expr) -> bool:
        """It stops at the first such row."""
        return any(
            len(table.fetch(rows.filter(holds).select(found="k0").head(1))["found"])
            for table, rows in self._rows(columns)
        )

    def keys(self, column: str) -> Counter[str]:
        """The rows with each key but the empty one."""
        found: Counter[str] = Counter()
        for table, rows in self._rows([column]):
            uses = rows.filter(nw.col("k0") != "").group_by("k0").agg(uses=nw.len())
            top = table.fetch(uses.sort("uses", "k0", descending=True).head(_MOST_KEYS))
            found.update(dict(zip(top["k0"].tolist(), top["uses"].tolist(), strict=True)))
        return found

    def mostly_numbers(self, column: str) -> bool:
        numbers, filled = self.totals([column], [nw.col("x0").is_finite(), nw.col("k0") != ""])
        return bool(2 * numbers > filled)

    def totals(self, columns: Sequence[str], terms: Sequence[nw.Expr]) -> np.ndarray:
        named = {f"term{n}": term.cast(nw.Float64) for n, term in enumerate(terms)}
        found = np.zeros(len(terms))
        for table, rows in self._rows(columns):
            summed = table.fetch(rows.with_columns(**named).select(nw.col(*named).sum()))
            found += np.nan_to_num(np.concatenate(list(summed.values())).astype(float))
        return found

    def _rows(self, columns: Sequence[str]) -> Iterator[tuple[Table, Frame]]:
        """Of the partitions that have all those columns."""
        for table in self.tables:
            places = [at for at in map(Header(table).find, columns) if at is not None]
            if len(places) == len(columns):
                fields = {f"k{n}": Field(at, "key") for n, at in enumerate(places)}
                fields |= {f"x{n}": Field(at, "number") for n, at in enumerate(places)}
                yield table, table.select(fields)
