"""Python objects as inputs: models applied to contexts, and Open Bandit Pipeline's dictionary.

Their outputs become ordinary columns of a pandas frame; the user's own frame is not changed.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals import dependencies

from bayesope.columns.plan import ALMOST_ONE, SUM_TOLERANCE, Part, Request
from bayesope.names import column_key, label_key, listing, quoted, rows_phrase
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError
from bayesope.tables.in_memory import as_pandas
from bayesope.tables.sources import is_path

_SPARSE = "sparse"  # marks a frame whose absent actions have probability 0


def apply_models(source: Any, request: Request) -> tuple[Any, ReadOptions]:
    """The table with a column for each model, and options that name those columns."""
    options, part = request.options, request.part or "log"
    mappers = models(options.mappers) if request.with_labels else {}
    policies = models(options.policies) if request.with_rewards and part == "log" else {}
    if request.with_decisions and _has_decisions(source, options):
        policies = {n: each for n, each in models(options.policies).items() if is_model(each)}
    contexts = options.contexts if part == "log" or _are_names(options.contexts) else None
    if part == "target" and options.target_contexts is not None:
        contexts = options.target_contexts
    if isinstance(source, Mapping) and source.keys() & {"n_rounds", "pscore", "context"}:
        contexts = source.get("context") if contexts is None else contexts
        source = _feedback_frame(source)
    elif mappers and isinstance(source, np.ndarray):
        source, contexts = {"row": np.arange(len(source))}, source
    if mappers or policies:
        indexed = any(map(_has_index, source.values() if isinstance(source, Mapping) else [source]))
        source = _in_memory(source, part)
        applied = _Applied(source, part, contexts, indexed)
        added = {f"mapper_{name}": applied.labels(name, model) for name, model in mappers.items()}
        added |= {f"policy_{n}": applied.probability(n, m, options) for n, m in policies.items()}
        replaced = [name for name in source if column_key(name) in map(column_key, added)]
        source = source.drop(columns=replaced).assign(**added)
    if policies and len(policies) == len(options.policies):  # the action has served its purpose
        options = replace(options, action=None, position=None)
    mappers, policies = _columns(options.mappers, "mapper"), _columns(options.policies, "policy")
    return source, replace(options, mappers=mappers, policies=policies)


def _has_decisions(source: Any, options: ReadOptions) -> bool:
    """Whether it is a table in memory with rewards and propensities."""
    frame = nw.from_native(source, pass_through=True)
    names = frame.columns if isinstance(frame, nw.DataFrame) else source
    held = set(map(column_key, names)) if isinstance(frame, nw.DataFrame | Mapping) else set()
    chances = {column_key(options.propensity or "propensity"), "pscore"}
    return column_key(options.reward or "reward") in held and bool(chances & held)


def _columns(sources: Any, prefix: str) -> Any:
    """With each model replaced by the name of its column."""
    applied = models(sources)
    return {**sources, **{name: f"{prefix}_{name}" for name in applied}} if applied else sources


def models(sources: Any) -> dict[str, Any]:
    if not isinstance(sources, Mapping):
        return {}
    return {name: source for name, source in sources.items() if not isinstance(source, str)}


def is_model(source: Any) -> bool:
    return callable(source) or hasattr(source, "predict") or hasattr(source, "predict_proba")


def _are_names(contexts: Any) -> bool:
    listed = isinstance(contexts, list | tuple) and all(isinstance(c, str) for c in contexts)
    return listed or isinstance(contexts, str)


def _feedback_frame(feedback: Mapping[str, Any]) -> Any:
    """Its entries with one value for each round. `pscore` is the propensity."""
    sized = next((k for k in ("reward", "context") if feedback.get(k) is not None), None)
    rounds = np.shape(feedback[sized])[0] if sized else feedback.get("n_rounds", 0)
    columns = {
        key: np.asarray(values)
        for key, values in feedback.items()
        if np.ndim(values) == 1 and key not in ("context", "action_context")
    }
    if "pscore" in columns:
        columns.setdefault("propensity", columns["pscore"])
    return as_pandas({"round": np.arange(rounds)} | columns, "the feedback dictionary")


def _in_memory(source: Any, part: Part) -> Any:
    frame = nw.from_native(source, pass_through=True)
    if dependencies.is_polars_dataframe(source):  # its own `to_pandas` needs pyarrow
        kinds = {n: "category" for n, t in frame.schema.items() if t in (nw.Categorical, nw.Enum)}
        columns = {c.name: c.to_list() if c.dtype.is_nested() else c.to_numpy() for c in source}
        return as_pandas(columns, f"the {part} table").astype(kinds)
    if isinstance(frame, nw.DataFrame):
        return frame.to_pandas()
    if is_path(source) or isinstance(frame, nw.LazyFrame):
        raise InputError(
            f"Callables, classifiers and arrays need the {part} table in memory. Pass it as a "
            "data frame, or add their outputs to it as columns."
        )
    return as_pandas(source, f"the {part} table")


class _Applied:
    """One table's contexts, and what models make of them."""

    def __init__(self, frame: Any, part: Part, contexts: Any, indexed: bool) -> None:
        """`indexed` says that the frame's index is the user's own."""
        self._frame, self._part, self._indexed = frame, part, indexed
        self._contexts = self._aligned(contexts, "`contexts`")

    def labels(self, name: str, mapper: Any) -> np.ndarray:
        what = f"Mapper {quoted(name)}"
        if not hasattr(mapper, "predict") and not callable(mapper):
            raise InputError(
                f"{what} is a {type(mapper).__name__}. Give a column's name, a callable or a "
                "classifier; labels that you already have go in a column of each table."
            )
        found = self._call(mapper, getattr(mapper, "predict", mapper), what)
        labels = np.asarray(found, dtype=None if hasattr(found, "dtype") else object)
        if labels.shape != (len(self._frame),):
            raise self._misshapen(what, labels, "one label for each")
        return labels

    def probability(self, name: str, policy: Any, options: ReadOptions) -> np.ndarray:
        """Of the logged action, from whichever form the policy gives."""
        what = f"Policy {quoted(name)}"
        method = getattr(policy, "predict_proba", getattr(policy, "predict", policy))
        found = (
            self._call(policy, method, what) if callable(method) else self._aligned(policy, what)
        )
        found, owner = _table_of_records(found), getattr(method, "__self__", policy)
        try:
            values = np.asarray(found)
            if values.dtype == object and any(
                isinstance(v, list | np.ndarray) for v in values.flat
            ):
                values = np.array(values.tolist())
        except ValueError:
            raise InputError(f"{what} gave rows of unequal length. Give every action.") from None
        if not 1 <= values.ndim <= 3 or len(values) != len(self._frame):
            raise self._misshapen(what, values, "an action or a row of probabilities for each")
        classifies = hasattr(policy, "predict") or hasattr(owner, "classes_")
        is_float = values.dtype.kind == "f" and not classifies
        if values.ndim == 1 and (is_float or (values.dtype == bool and not callable(method))):
            return values.astype(float)
        logged = self._keys(options.action or "action", "action")
        if values.ndim == 1:
            chosen = _keys(values)
            _check_overlap(what, set(chosen), logged)
            return np.where(chosen == "", np.nan, chosen == logged)
        if values.ndim == 3:
            values = values[np.arange(len(values)), :, self._positions(what, values, options)]
        actions = getattr(found, "columns", getattr(owner, "classes_", range(values.shape[1])))
        partial = hasattr(owner, "classes_") or getattr(found, "attrs", {}).get(_SPARSE, False)
        return _of_logged(what, values, _keys(actions), logged, partial)

    def _positions(self, what: str, values: np.ndarray, options: ReadOptions) -> np.ndarray:
        slots = values.shape[2]
        if slots == 1 and options.position is None and "position" not in self._frame:
            return np.zeros(len(values), dtype=int)
        logged = self._keys(options.position or "position", "position")
        if unknown := sorted(set(logged) - set(map(str, range(slots)))):
            raise InputError(
                f"{what} has positions 0 to {slots - 1}, but the log has {listing(unknown)}. "
                "Number the log's positions from 0."
            )
        return logged.astype(int)

    def _keys(self, name: str, option: str) -> np.ndarray:
        keys = _keys(self._column(name, option))
        if empty := (keys == "").sum():
            raise InputError(f"Column {quoted(name)} is empty on {rows_phrase(empty)}. Fill it in.")
        return keys

    def _column(self, name: str, option: str) -> Any:
        matches = [column for column in self._frame if column_key(column) == column_key(name)]
        if not matches:
            raise InputError(
                f"There is no column {quoted(name)} in the {self._part} table, whose columns are "
                f"{listing(self._frame.columns, 40)}. Name the right one with `{option}`."
            )
        return self._frame[name if name in matches else matches[0]]

    def _call(self, given: Any, method: Any, what: str) -> Any:
        """A result that is numbered from 0 was made afresh, in the order of its input."""
        found = self._output(given, method, what)
        return found if _is_numbered(found) else self._aligned(found, what)

    def _aligned(self, values: Any, what: str) -> Any:
        """A pandas object in the order of the table's index."""
        index = self._frame.index
        if not (self._indexed and _has_index(values)) or values.index.equals(index):
            return values
        if values.index.is_unique and index.isin(values.index).all():
            if index.is_unique or len(values) != len(index):
                return values.loc[index]
        elif _is_numbered(values):
            return values
        raise InputError(
            f"The index of {what} does not match that of the {self._part} table, label for label. "
            "Give both the same unique index, or pass `.to_numpy()` to match rows by position."
        )

    def _output(self, given: Any, method: Any, what: str) -> Any:
        contexts, model = self._contexts, getattr(method, "__self__", given)
        if contexts is None and hasattr(model, "feature_names_in_"):
            contexts = list(model.feature_names_in_)
        if contexts is None and not callable(given):
            option = "target_contexts" if self._part == "target" else "contexts"
            raise InputError(
                f"{what} needs contexts for the {self._part} table. Name their columns in "
                f"`contexts`, or pass an array as `{option}`."
            )
        if isinstance(contexts, str):
            return method(self._column(contexts, "contexts"))
        if _are_names(contexts):
            columns = self._frame[[self._column(name, "contexts").name for name in contexts]]
            unnamed = hasattr(model, "n_features_in_") and not hasattr(model, "feature_names_in_")
            return method(columns.to_numpy() if unnamed else columns)
        return method(self._frame if contexts is None else contexts)

    def _misshapen(self, what: str, values: np.ndarray, wanted: str) -> InputError:
        return InputError(
            f"{what} gave shape {values.shape}, but the {self._part} table has "
            f"{rows_phrase(len(self._frame))}. It should give {wanted}; check `contexts`."
        )


def _has_index(values: Any) -> bool:
    return dependencies.is_pandas_series(values) or dependencies.is_pandas_dataframe(values)


def _is_numbered(values: Any) -> bool:
    index = getattr(values, "index", None)
    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))


def _table_of_records(found: Any) -> Any:
    """One {action: probability} for each row as a frame. An action that is left out has 0."""
    listed = isinstance(found, list | tuple) or getattr(found, "ndim", None) == 1
    if not (listed and len(found) and all(isinstance(row, Mapping) for row in found)):
        return found
    table = pd.DataFrame([dict(row) for row in found])
    given = pd.DataFrame([dict.fromkeys(row, True) for row in found]).notna()
    table = table.where(given, 0.0)
    table.attrs[_SPARSE] = True
    return table


def _keys(values: Any) -> np.ndarray:
    codes, distinct = pd.factorize(pd.Series(np.asarray(values)))
    return np.array([*map(label_key, distinct), ""], dtype=object)[codes]


def _check_overlap(what: str, actions: set[str], logged: np.ndarray) -> None:
    if not actions & set(logged):
        raise InputError(
            f"{what} has the actions {listing(sorted(actions))}, but the log has "
            f"{listing(sorted(set(logged)))}. Write the actions alike."
        )


def _of_logged(
    what: str, values: np.ndarray, actions: np.ndarray, logged: np.ndarray, partial: bool
) -> np.ndarray:
    """A classifier is `partial`: it gives no column to actions that it never saw in training."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"{what} gave a table of {values.dtype}. It should give probabilities.")
    good = ((values >= 0) & (values <= ALMOST_ONE)).all(axis=1)
    good &= np.abs(values.sum(axis=1) - 1) <= SUM_TOLERANCE
    if not good.all():
        raise InputError(
            f"{what} should give probabilities that sum to 1, which fails on "
            f"{rows_phrase((~good).sum())}. The first is row {good.argmin() + 1:,}, summing to "
            f"{values[good.argmin()].sum():.4g}. Normalise its scores."
        )
    _check_overlap(what, set(actions), logged)
    place = {action: number for number, action in enumerate(actions)}
    if not partial and (unknown := sorted(set(logged) - set(place))):
        raise InputError(
            f"{what} has no column for the logged actions {listing(unknown)}; it has "
            f"{listing(actions)}. Number actions from 0, or give a frame with their names."
        )
    column = np.array([place.get(action, -1) for action in logged])
    return np.where(column >= 0, values[np.arange(len(values)), column], 0.0)
