"""From a table to a named policy: the log in memory, its split, and the choice of penalty."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesope.cells.reduction import Reduction, reduce_tables
from bayesope.cells.row_sums import EngineRows
from bayesope.columns.header import Header
from bayesope.columns.mixes import read_target_shares
from bayesope.columns.plan import ALMOST_ONE, SMALLEST_PROPENSITY, Plan, Request, Rule
from bayesope.columns.roles import make_plan, recogniser
from bayesope.columns.survey import Survey
from bayesope.frequentist.learning import ascent
from bayesope.frequentist.learning.ascent import PENALTIES, Feedback, Recipe, fit_policy
from bayesope.frequentist.learning.policy import (
    MOST_LEVELS,
    MOST_ROWS,
    Feature,
    LearnedPolicy,
    encode,
    fetch_rows,
    find_feature,
    is_numeric,
    level_numbers,
    plan_features,
)
from bayesope.frequentist.spectral import estimate_spectral, forecast
from bayesope.names import column_key, label_key, listing, quoted, tidy
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError
from bayesope.tables.sources import open_parts
from bayesope.tables.table import ROW

_MOST_ENTRIES = 100_000_000  # rows x (numbers in a context + actions)
_VALIDATION_SHARE = 0.25


@dataclass(frozen=True)
class TrainingLog:
    rows: pd.DataFrame  # under the names of `Plan`, with `action` and the features x0, x1...
    features: tuple[str, ...]
    columns: dict[str, str]  # the user's name for each column that a review reads
    roles: dict[str, str]

    @property
    def count(self) -> np.ndarray:
        return self.rows["n"].to_numpy()

    @property
    def contexts(self) -> dict[str, np.ndarray]:
        return {name: self.rows[f"x{n}"].to_numpy() for n, name in enumerate(self.features)}

    def actions(self) -> tuple[str, ...]:
        """Labels that differ only in case are one action, under their commonest spelling."""
        usual: dict[str, str] = {}
        for label in self.rows.groupby("action")["n"].sum().sort_values(kind="stable").index:
            usual[label_key(label)] = tidy(label)
        if not 2 <= len(usual) <= MOST_LEVELS:
            raise InputError(
                f"The log has {len(usual):,} different actions, and learning needs from 2 to "
                f"{MOST_LEVELS:,}. Check --action."
            )
        return tuple(sorted(usual.values()))

    def shift_factor(self, target: Any, shares: Any, options: ReadOptions) -> np.ndarray:
        """(row,) E[psi | cell] for the target or, without one, for the first stated mix."""
        table = self.for_review(self.rows["propensity"].to_numpy())
        options = replace(options, action=None, by_intent=True)
        reduction = reduce_tables(table, target, options=options)
        cells, fit = reduction.cells, estimate_spectral(reduction.cells)
        if target is None:
            mixes = read_target_shares(shares, cells.intents, encoding=options.encoding)
            fit = forecast(cells, fit, next(iter(mixes.values())))
        return fit.psi_given_cell[_cell_of_rows(reduction)]

    def split(self, share: float, seed: list[int]) -> tuple["TrainingLog", "TrainingLog"]:
        """The rest, and that share of the units or, without units, of the rows."""
        rng = np.random.default_rng(seed)
        if "unit" in self.rows:
            unit = np.unique(self.rows["unit"], return_inverse=True)[1]
            apart = self.count * (rng.permutation(unit.max() + 1)[unit] < share * (unit.max() + 1))
        else:
            apart = rng.binomial(self.count.astype(np.int64), share)
        rest, held = (
            replace(self, rows=self.rows.assign(n=count.astype(float))[count > 0])
            for count in (self.count - apart, apart)
        )
        if rest.rows.empty or held.rows.empty:
            raise InputError("The log has too few rows or units to hold some out. Give more.")
        return rest, held

    def for_review(self, policy: np.ndarray) -> pd.DataFrame:
        """A log for `evaluate`, with the candidate `learned`."""
        table = self.rows[list(self.columns)].rename(columns=self.columns)
        return table.assign(policy_learned=policy)


def read_training_log(
    log: Any,
    options: ReadOptions,
    wanted: Sequence[str] | None,
    categorical: Sequence[str],
    with_labels: bool,
) -> TrainingLog:
    """Rows come sorted, so that their order in the file leaves no trace."""
    ours, named = recogniser(options), set(map(column_key, wanted or ()))

    def recognise(column: str) -> bool:
        key = column_key(column)
        return ours(column) or key in named or key.startswith("feature_")

    numeric: dict[str, bool] = {}
    parts: list[pd.DataFrame] = []
    survey = Survey(list(open_parts(log, "the log", options.encoding, recognise)))
    for table in survey.tables:
        header = Header(table)
        plan = _plan(header, Request("target", options, with_labels=with_labels), survey)
        columns = {alias: table.columns[field.column] for alias, field in plan.fields.items()}
        numeric = numeric or _choose_features(header, plan, wanted, categorical)
        plan_features(plan, header, numeric)
        parts.append(pd.DataFrame(fetch_rows(plan, MOST_ROWS - sum(map(len, parts)))))
        if list(parts[-1]) != list(parts[0]):
            raise InputError(f"{table.name} has other columns than the log's first part.")
    rows = pd.concat(parts)
    if rows.empty:
        raise InputError("There are no rows in the log. Give a table with some.")
    del columns["action"]
    rows["n"], columns["n"] = rows.get("n", 1.0), columns.get("n", options.count or "count")
    return TrainingLog(
        rows.sort_values(sorted(rows), ignore_index=True), tuple(numeric), columns, header.roles
    )


def _plan(header: Header, request: Request, survey: Survey) -> Plan:
    # Planned as a target, since a log for learning needs no candidate.
    plan, options = make_plan(header, "target", request, survey), request.options
    if "reward" not in plan.fields:
        raise header.lacks("reward column with rewards in it", "reward")
    wanted = "a probability above 0 and at most 1 (not a percentage)"
    propensity = header.require("propensity", options.propensity)
    plan.read_number("propensity", propensity, SMALLEST_PROPENSITY, ALMOST_ONE, wanted)
    action = header.require("action", options.action)
    plan.rules.append(Rule(plan.read("action", action, "text") != "", (action,), "an action"))
    for alias in plan.label_keys:
        plan.read(alias, plan.fields[alias].column, "text")
    return plan


def _choose_features(
    header: Header, plan: Plan, wanted: Sequence[str] | None, categorical: Sequence[str]
) -> dict[str, bool]:
    """Each feature's name, and whether it is a number."""
    if wanted is None:
        wanted = [header.table.columns[column] for column in header.prefixed("feature").values()]
    if not wanted:
        raise header.lacks("feature_<name> column", "features")
    names = sorted({column_key(name): name for name in wanted}.values())
    if stray := [name for name in categorical if column_key(name) not in map(column_key, names)]:
        raise InputError(f"--categorical names {listing(stray)}, which --features does not list.")
    outcomes = {plan.fields[role].column: role for role in ("reward", "propensity", "action")}
    for name in names:
        if (column := find_feature(header, name)) in outcomes:
            raise InputError(
                f"--features names {quoted(name)}, which is the {outcomes[column]}. "
                "A feature must be known before the action; leave it out."
            )
    labels = set(map(column_key, categorical))
    return {n: column_key(n) not in labels and is_numeric(plan.survey, n) for n in names}


def _cell_of_rows(reduction: Reduction) -> np.ndarray:
    """The cell of each row of the one data frame that was reduced."""
    (part,) = cast(EngineRows, reduction.rows).parts
    rows = part.plan.table.fetch(part.plan.rows(numbered=True).select(ROW, *part.keys))
    cells = pd.DataFrame(part.keys | {"cell": part.cell}).drop_duplicates()
    return pd.DataFrame(rows).merge(cells, on=list(part.keys)).sort_values(ROW)["cell"].to_numpy()


def _action_numbers(log: TrainingLog, actions: tuple[str, ...]) -> np.ndarray:
    return level_numbers(log.rows["action"].to_numpy(), [*map(label_key, actions)])


def _scaled_reward(log: TrainingLog, options: ReadOptions, lower_is_better: bool) -> np.ndarray:
    """In [0, 1], with 1 the best."""
    reward = log.rows["reward"].clip(options.reward_floor, options.reward_cap).to_numpy()
    if not np.ptp(reward):
        raise InputError(
            f"Every training reward is {reward[0]:g}, so no action is better than another. "
            "Give more rows, or check --reward."
        )
    scaled = (reward - reward.min()) / np.ptp(reward)
    return 1 - scaled if lower_is_better else scaled


def _choose_penalty(log: TrainingLog, rows: Feedback, recipe: Recipe) -> float:
    """The best on a part of the training rows, when trained on the others."""
    numbered = replace(log, rows=log.rows.reset_index(drop=True))
    inner, validation = (
        replace(rows.take(part.rows.index.to_numpy()), count=part.count)
        for part in numbered.split(_VALIDATION_SHARE, [recipe.seed, 1])
    )
    if not inner.mass.any():
        return PENALTIES[0]
    fitted = {penalty: fit_policy(inner, replace(recipe, penalty=penalty)) for penalty in PENALTIES}
    return max(fitted, key=lambda penalty: ascent.cautious_value(fitted[penalty], validation))


def learn_policy(
    log: TrainingLog,
    actions: tuple[str, ...],
    shift: np.ndarray | None,
    options: ReadOptions,
    lower_is_better: bool,
    recipe: Recipe,
) -> LearnedPolicy:
    contexts = log.contexts
    fitted = tuple(Feature.fit(name, values, log.count) for name, values in contexts.items())
    width = sum(feature.width for feature in fitted)
    if len(log.rows) * (width + len(actions)) > _MOST_ENTRIES:
        raise InputError(
            f"{len(log.rows):,} training rows of {width:,} numbers and {len(actions):,} actions "
            f"pass the limit of {_MOST_ENTRIES:,} entries. Give fewer rows or features."
        )
    mass = np.ones(len(log.rows)) if shift is None else shift
    if not mass.any():
        raise InputError("No training row has any of the target's intents. Give a log that does.")
    rows = Feedback(
        contexts=encode(fitted, contexts),
        action=_action_numbers(log, actions),
        reward=_scaled_reward(log, options, lower_is_better),
        propensity=log.rows["propensity"].to_numpy(),
        mass=mass * np.asarray(log.rows.get("s", 1.0)),
        count=log.count,
        num_actions=len(actions),
    )
    if recipe.penalty is None:
        recipe = replace(recipe, penalty=_choose_penalty(log, rows, recipe))
    record = {name: np.asarray(value).item() for name, value in asdict(recipe).items()}
    record |= {"rows": float(log.count.sum()), "for_target": shift is not None}
    return LearnedPolicy(actions, fitted, fit_policy(rows, recipe), record)


def probability_of_logged(policy: LearnedPolicy, log: TrainingLog) -> np.ndarray:
    table = policy.boltzmann.probabilities(encode(policy.features, log.contexts))
    return table[np.arange(len(table)), _action_numbers(log, policy.actions)]
