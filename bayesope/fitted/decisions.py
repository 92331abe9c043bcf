"""A log's decisions as arrays: in batches that follow its rows, and as one bounded sample."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from bayesope.columns.header import Header
from bayesope.columns.plan import LARGEST, Plan, Request, Rule, check_values
from bayesope.columns.policy_forms import gapless
from bayesope.columns.roles import make_plan
from bayesope.columns.survey import Survey
from bayesope.columns.times import seconds_of
from bayesope.limits import check_limit
from bayesope.names import NULL_SPELLINGS, column_key, quoted, rows_phrase
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError
from bayesope.tables.temporary import Batch, Copy, Spool

FOLDS = 5
_FEWEST_ROWS = 100
MOST_ACTIONS = 100
MOST_LEVELS = 250  # of a feature that is not a number
MOST_WIDTH = 1_000  # numbers in a context, with one for each such level
MOST_SAMPLED = 50_000  # rows
_MOST_SAMPLED_NUMBERS = 20_000_000
_NUMBERS_AT_ONCE = 4_000_000
_ROWS_AT_ONCE = 20_000
_NUMBERED = re.compile(r"[pk]\d")  # our names for the candidates' columns, and for metrics
_SCORES = 8  # about so many numbers are made for each row and action


@dataclass(frozen=True)
class Decisions:
    """The first axis is the row. One that counts for nothing has mass 0, and may hold anything."""

    contexts: np.ndarray  # (row, number), NaN where a number is missing
    action: np.ndarray  # index into the log's actions
    reward: np.ndarray
    metrics: np.ndarray  # (row, metric) of guardrails and --per
    mass: np.ndarray  # count x sample weight
    key: np.ndarray  # equal for rows that are alike
    fold: np.ndarray
    dealt: np.ndarray  # (row, fold) the shares of the sampled rows like it, if there are any
    chance: np.ndarray  # (row, candidate) each one's probability of the logged action
    whole: np.ndarray  # (row, action, candidate) of the candidates that are given for every action

    def take(self, rows: np.ndarray) -> "Decisions":
        return Decisions(*(getattr(self, each.name)[rows] for each in fields(self)))


class DecisionLog:
    """All partitions of a log, checked by the rules that the scan will apply."""

    def __init__(self, parts: Sequence[Copy], request: Request, action: str | None) -> None:
        self.roles: dict[str, str] = {}
        self.parts, self._seed, self._until = parts, request.options.seed, request.until
        planned = [part.with_ones("propensity") for part in parts]  # which a plan must have
        survey = Survey(planned)
        self.features = _choose_features(parts, survey, request.options)
        self._plans = [
            self._plan(part, stand_in, action, request, survey)
            for part, stand_in in zip(parts, planned, strict=True)
        ]
        plan = self._plans[0]
        for other in self._plans:
            if _form(other) != _form(plan):
                raise InputError(
                    f"{other.table.name} and {plan.table.name} give different candidates, or give "
                    "them in different forms. Give every part the same columns."
                )
        self.policies, self.metrics, self.per = plan.policies, plan.metrics, plan.per
        aliases = (f"p{number}" for number in range(1, len(self.policies) + 1))
        self.is_whole = np.array([alias not in plan.fields for alias in aliases])
        self._inputs = {f"x{n}": name for n, name in enumerate(self.features)}
        for alias in ("position", "logger_key", "stamp"):  # a logger differs by each of these
            if alias in plan.fields:
                self._inputs[alias] = plan.table.columns[plan.fields[alias].column]
        if not self._inputs:
            raise InputError(
                f"--estimate-propensity needs features, and {plan.table.name} has no "
                "feature_<name> column. Name all that the logger chose by, with --features A,B."
            )
        self.inputs = list(dict.fromkeys(self._inputs.values()))
        self._levels = self._count_levels()
        self.action_rows = self._levels.pop("action")
        self.actions, self.rows = sorted(self.action_rows), self.action_rows.total()
        if self.rows < _FEWEST_ROWS:
            raise InputError(
                f"The log has {rows_phrase(self.rows)}, and fitting propensities takes at least "
                f"{_FEWEST_ROWS}. Log more."
            )
        # The feature behind each number of a context.
        self.sources = [n for x, n in self._inputs.items() for _ in self._levels.get(x, [0])]
        remedy = "Group the levels of the features, or name fewer."
        check_limit(len(self.sources), MOST_WIDTH, "numbers and levels in --features", remedy)
        self._per_action = _SCORES + len(self.policies)
        width = len(self.sources) + len(self.actions) * self._per_action
        rate = min(1.0, min(MOST_SAMPLED, _MOST_SAMPLED_NUMBERS // width) / self.rows)
        batches = (batch for part in range(len(parts)) for batch in self._raw(part))
        kept = Spool({"key": self._key(each), "n": each["n"]} for each in batches).thinned(rate)
        self._copies = pd.Series(kept["copies"], kept["key"])  # in the sample, by key
        # Each copy gets a fold by chance. Dealt evenly, a row would bear on its own prediction.
        copies = self._copies.to_numpy()
        turn = np.arange(copies.sum()) - (copies.cumsum() - copies).repeat(copies)
        keys = self._copies.index.to_numpy().repeat(copies)
        self._folds = (pd.util.hash_array(keys + turn.astype(np.uint64)) % FOLDS).astype(int)
        self._dealt = pd.DataFrame(np.eye(FOLDS)[self._folds]).groupby(keys).mean()

    def batches(self, part: int) -> Iterator[Decisions]:
        for batch in self._raw(part):
            yield self._decisions(self._plans[part], batch)

    def sample(self) -> Decisions:
        """Rows that are alike are dealt out over the folds, unless they are of one unit."""
        wanted, found = self._copies.index, []
        for part in range(len(self.parts)):
            for batch in self._raw(part):
                key = self._key(batch)
                held = np.flatnonzero((wanted.get_indexer(key) >= 0) & (batch["n"] > 0))
                new, first = np.unique(key[held], return_index=True)
                chosen = {alias: values[held[first]] for alias, values in batch.items()}
                found.append(self._decisions(self._plans[part], chosen | {"n": np.ones(len(new))}))
                wanted = wanted.difference(new)
        distinct = Decisions(
            *(np.concatenate([getattr(x, each.name) for x in found]) for each in fields(Decisions))
        )
        rows = distinct.take(distinct.key.argsort().repeat(self._copies.to_numpy()))
        fold = rows.fold if "unit" in self._plans[0].fields else self._folds
        return replace(rows, fold=fold, mass=rows.mass / rows.mass.mean())

    def _plan(
        self, part: Copy, planned: Copy, named: str | None, request: Request, survey: Survey
    ) -> Plan:
        header = Header(part)
        action = header.require("action", named)
        plan = make_plan(Header(planned), "log", replace(request, with_labels=False), survey)
        plan.read_action("action", action, "the logged action")
        after = {plan.fields["reward"].column: "the reward", action: "the action"}
        for number in range(1, len(plan.metrics) + 1):
            after[plan.fields[f"k{number}"].column] = "an outcome"
        for number in range(1, len(plan.policies) + 1):
            if field := plan.fields.get(f"p{number}"):
                after[field.column] = "a probability of the logged action"
        for number, (name, is_number) in enumerate(self.features.items()):
            if (column := header.find(name)) is None:
                raise header.lacks(f"feature column {quoted(name)}", "features")
            if column in after:
                raise InputError(
                    f"--features names {quoted(name)}, which is {after[column]}. A feature must be "
                    "known before the action; leave it out."
                )
            value = plan.read(f"x{number}", column, "number" if is_number else "key")
            if is_number and not _is_typed(part, name):
                empty = plan.read(f"x{number}_key", column, "key").is_in(["", *NULL_SPELLINGS])
                wanted = "a finite number or nothing, as most of its rows do"
                plan.rules.append(Rule(empty | (value.abs() <= LARGEST), (column,), wanted))
            if column_key(name) not in map(column_key, _told(request.options)):
                self.roles[part.columns[column]] = "feature"
        self.roles[part.columns[action]] = "action"
        check_values(plan)
        return plan

    def _count_levels(self) -> dict[str, Counter[str]]:
        """The rows with each action, and at each level of the features that are not numbers."""
        first = self._plans[0]
        aliases = [
            alias for alias in ("action", *self._inputs) if first.fields[alias].kind == "key"
        ]
        counts: dict[str, Counter[str]] = {alias: Counter() for alias in aliases}
        for part in range(len(self.parts)):
            for batch in self._read(part, aliases, _ROWS_AT_ONCE):
                rows = pd.Series(batch["n"])
                for alias, seen in counts.items():
                    seen.update(rows[rows > 0].groupby(batch[alias][rows > 0]).sum().to_dict())
                    what = f"or more different values of {quoted(self._inputs.get(alias, alias))}"
                    most = MOST_ACTIONS if alias == "action" else MOST_LEVELS
                    check_limit(len(seen), most, what, "Group them for --estimate-propensity.")
        return counts

    def _raw(self, part: int) -> Iterator[Batch]:
        width = len(self.actions) * (len(self.sources) + self._per_action)
        numbered = [alias for alias in self._plans[part].fields if _NUMBERED.match(alias)]
        rows = max(min(_NUMBERS_AT_ONCE // width, _ROWS_AT_ONCE), 1)
        return self._read(part, ["action", "unit", *self._inputs, *numbered], rows)

    def _read(self, part: int, aliases: Sequence[str], rows: int) -> Iterator[Batch]:
        """The count `n` is 0 on rows that the scan passes over: blank, weightless or too young."""
        known, wanted = self._plans[part].fields, {*aliases, "reward", "n", "s", "stamp"}
        for batch in self.parts[part].batches({x: known[x] for x in known if x in wanted}, rows):
            counts = ~np.isnan(batch["reward"]) & (batch.get("s", 1.0) > 0)
            if self._until is not None:
                counts &= seconds_of(self._plans[part], batch["stamp"]) <= self._until
            yield batch | {"n": np.where(counts, batch.get("n", 1.0), 0.0)}

    def _key(self, batch: Batch, only: Sequence[str] = ()) -> np.ndarray:
        """A hash of what each row holds that bears on the fit."""
        aliases = only or sorted(alias for alias in batch if alias[0] not in "nk")
        columns = {x: batch[x] if x in ("unit", "stamp") else _coarse(batch[x]) for x in aliases}
        content = pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).to_numpy()
        return pd.util.hash_array(content + np.uint64(self._seed))

    def _decisions(self, plan: Plan, batch: Batch) -> Decisions:
        action = pd.Index(self.actions).get_indexer(batch["action"]).clip(0)
        rows = np.arange(len(action))
        contexts = [
            batch[alias][:, None] == np.array(sorted(self._levels[alias]), dtype=object)
            if alias in self._levels
            else np.where(np.abs(batch[alias]) <= LARGEST, batch[alias], np.nan)
            for alias in self._inputs
        ]
        whole = np.zeros((len(rows), len(self.actions), self.is_whole.sum()))
        chance, slots = np.zeros((len(rows), len(self.policies))), iter(range(whole.shape[2]))
        for number, is_whole in enumerate(self.is_whole):
            if is_whole:
                table = whole[..., next(slots)]
                table[:] = self._at_every_action(plan, batch, f"p{number + 1}")
            chance[:, number] = table[rows, action] if is_whole else batch[f"p{number + 1}"]
        count, metrics = batch["n"], np.zeros((len(rows), len(self.metrics)))
        for number in range(len(self.metrics)):
            metrics[:, number] = np.where(count > 0, batch[f"k{number + 1}"], 0)
        floor = -LARGEST if plan.reward_floor is None else plan.reward_floor
        key, by_unit = self._key(batch), "unit" in batch
        fold = ((self._key(batch, ["unit"]) if by_unit else key) % FOLDS).astype(int)
        dealt = self._dealt.reindex(key).to_numpy()
        return Decisions(
            contexts=np.column_stack(contexts).astype(float),
            action=action,
            reward=np.clip(np.where(count > 0, batch["reward"], 0), floor, plan.reward_cap),
            metrics=metrics,
            mass=np.where(count > 0, count * batch.get("s", 1.0), 0),
            key=key,
            fold=fold,
            dealt=np.where(by_unit | np.isnan(dealt), np.eye(FOLDS)[fold], dealt),
            chance=np.nan_to_num(chance).clip(0, 1),
            whole=np.nan_to_num(whole).clip(0, 1),
        )

    def _at_every_action(self, plan: Plan, batch: Batch, alias: str) -> np.ndarray:
        """(row, action) a candidate's probabilities, or (action,) if they are the same on all."""
        if (choice := batch.get(f"{alias}_choice")) is not None:
            return choice[:, None] == np.array(self.actions, dtype=object)
        if columns := plan.by_action.get(alias):
            absent = np.zeros(len(batch["action"]))
            named = (columns.get(gapless(action), "") for action in self.actions)
            return np.column_stack([batch.get(column, absent) for column in named])
        assert plan.lookup is not None
        table = pd.DataFrame(plan.table.fetch(plan.lookup))
        if "position" not in table:
            return table.set_index("action")[alias].reindex(self.actions).to_numpy()
        wide = table.pivot(index="position", columns="action", values=alias)
        return wide.reindex(index=batch["position"], columns=self.actions).to_numpy()


def _told(options: ReadOptions) -> list[str]:
    """Columns that are known before the action, so that the logger may have chosen by them."""
    return [*(options.segment or ()), *(options.scores or ())]


def _choose_features(
    parts: Sequence[Copy], survey: Survey, options: ReadOptions
) -> dict[str, bool]:
    """Each feature's name, and whether it is a number. Mappers' labels and segments never are."""
    header, segments = Header(parts[0]), set(map(column_key, options.segment or ()))
    names = [header.table.columns[column] for column in header.prefixed("feature").values()]
    names = [*(names if options.features is None else options.features), *_told(options)]
    return {
        name: not (key.startswith("mapper_") or key in segments)
        and (all(_is_typed(part, name) for part in parts) or survey.mostly_numbers(name))
        for key, name in sorted({column_key(name): name for name in names}.items())
    }


def _is_typed(part: Copy, name: str) -> bool:
    """As numbers, which spares looking at its values."""
    return (column := Header(part).find(name)) is not None and part.holds_numbers(column)


def _form(plan: Plan) -> tuple[object, ...]:
    return plan.policies, plan.fields.keys() - {"n"}


def _coarse(values: np.ndarray) -> np.ndarray:
    """Single precision hides how a file rounded its numbers."""
    if values.dtype == object:
        return values
    fraction, exponent = np.frexp(np.where(np.isfinite(values), values, -LARGEST))
    return np.ldexp(fraction.astype(np.float32).astype(float), exponent) + 0.0
