"""`--estimate-propensity`: the columns `propensity`, `predicted_reward` and `fitted_value_*`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit
from sklearn.tree import DecisionTreeClassifier

from bayesope.columns.header import recognising
from bayesope.columns.plan import Request
from bayesope.fitted.decisions import FOLDS, DecisionLog, Decisions
from bayesope.fitted.learners import CrossFit
from bayesope.fitted.pipeline import Errors, Fitted, trained
from bayesope.names import column_key, listing, rows_phrase
from bayesope.options.declaration import flag_of
from bayesope.options.reading import REWARD, ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.temporary import ArraySpool, Copy

_LARGEST_LOG = 30.0
_FEW_OF_AN_ACTION = 10  # rows
_SELDOM = 5  # expected rows of the sample, below which an action counts as never taken there
_NOTABLY_DECIDED, _MOSTLY_DECIDED = 0.01, 0.5  # shares of the rows
_EXPLAINED = 0.9  # of the rows
_ERROR_LEFT = 0.5  # of a value, as a share of how far balancing moved it
_TINY = 1e-300

_is_ours = recognising(["propensity", "predicted_reward"], ["fitted_value"])


class Moments(NamedTuple):
    mass: np.ndarray  # (row,)
    odds: np.ndarray  # (row,) 1 / propensity - 1
    logged: np.ndarray  # (row, moment) g at the logged action
    summed: np.ndarray  # (row, moment) g summed over the actions that the logger takes there

    def tilted(self, tilt: np.ndarray) -> np.ndarray:
        return self.odds * np.exp(np.minimum(self.logged @ tilt, _LARGEST_LOG))


def find_tilt(
    batches: Callable[[], Iterable[Moments]], is_exact: np.ndarray, rows: float
) -> np.ndarray:
    """The last moments are the candidates'. Unless one's sum `is_exact`, its weights are brought
    down to it but never up: a shortfall may be traffic that the log did not explore."""
    totals = [(b.mass.sum(), (b.mass * (1 + b.odds)) @ b.logged**2) for b in batches()]
    mass = sum(each for each, _ in totals)
    scale = np.sqrt(sum(each for _, each in totals) / mass)
    scale[scale == 0] = np.inf  # no tilt could move that moment

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        tilt, value, slope = scaled / scale, 0.0, np.zeros(len(scale))
        for batch in batches():
            odds, gap = batch.mass * batch.tilted(tilt), batch.mass @ (batch.logged - batch.summed)
            value, slope = value + odds.sum() + gap @ tilt, slope + odds @ batch.logged + gap
        ridge = 0.1 / rows  # keeps the tilt finite where the equations have no solution
        return value / mass + ridge * scaled @ scaled / 2, slope / scale / mass + ridge * scaled

    free = [(None, None)] * (len(scale) - len(is_exact))
    limits = [*free, *((None, None if each else 0.0) for each in is_exact)]
    settings = {"ftol": 1e-13, "gtol": 1e-7, "maxiter": 200}
    start = np.zeros(len(scale))
    found = minimize(loss, start, jac=True, bounds=limits, method="L-BFGS-B", options=settings)
    return np.asarray(found.x / scale)


class _Predictions(NamedTuple):
    """`Moments`, and then what the reward model says."""

    mass: np.ndarray
    odds: np.ndarray
    logged: np.ndarray
    summed: np.ndarray
    reward: np.ndarray  # (row,) as logged
    metrics: np.ndarray  # (row, metric)
    chance: np.ndarray  # (row, candidate) of the logged action
    predicted: np.ndarray  # (row,) at the logged action
    value: np.ndarray  # (row, candidate) averaged over its actions, or else over the logger's

    @property
    def moments(self) -> Moments:
        return Moments(*self[:4])

    def weights(self, tilt: np.ndarray) -> np.ndarray:
        """(row, candidate)"""
        return self.chance * (1 + self.moments.tilted(tilt))[:, None]

    def expected(self, is_whole: np.ndarray) -> np.ndarray:
        """(row, candidate) what a reward is compared with. Its mean must be known: `value`."""
        return np.where(is_whole, self.predicted[:, None], self.value)


Batches = Callable[[], Iterator[_Predictions]]


class PropensityStep:
    flag = "--estimate-propensity"
    tables: tuple[str, ...] = ("log", "decisions")  # the second: a target's, if it logged none

    def __init__(self, options: ReadOptions) -> None:
        for name in ("propensity", "predicted_reward"):
            if getattr(options, name) is not None:
                raise InputError(f"{self.flag} fits what {flag_of(name)} names. Leave one out.")
        if fitted := [name for name in options.features or () if _is_ours(name)]:
            raise InputError(f"--features names {listing(fitted)}, which is fitted. Leave it out.")
        named = [*(options.features or ()), options.action or "action"]
        self.reads = recognising(named, ["feature"] * (options.features is None))
        self._action = options.action  # which callables, once applied, drop from the options

    def add_columns(self, parts: Sequence[Copy], request: Request) -> Fitted:
        unused = sorted({name for part in parts for name in part.columns if _is_ours(name)})
        parts = [part.without(_is_ours) for part in parts]
        options = request.options
        log = DecisionLog(parts, request, self._action)
        sample = _checked_sample(log)
        models = CrossFit(sample, len(log.actions), log.is_whole, options.seed)
        least = _SELDOM / len(sample.action)
        decided = _decided(log, sample, models.probabilities, least)
        spools = [
            ArraySpool(_Predictions, (_predict(models, b, log, least) for b in log.batches(part)))
            for part in range(len(parts))
        ]

        def batches() -> Iterator[_Predictions]:
            return (batch for spool in spools for batch in spool)

        tilt = find_tilt(lambda: (b.moments for b in batches()), log.is_whole, log.rows)
        errors = _errors(batches, tilt, log, modelled=not options.per)
        names = ["propensity", "predicted_reward", *(f"fitted_value_{n}" for n in log.policies)]
        parts = [
            part.with_columns(names, (_columns(batch, tilt, log.is_whole) for batch in spool))
            for part, spool in zip(parts, spools, strict=True)
        ]
        roles = log.roles | dict.fromkeys(names, "fitted")
        findings = [
            _assumption(log, len(sample.action), errors[REWARD], unused),
            *_rare(log),
            *decided,
        ]
        return Fitted(parts, options, roles, findings, errors)


def _checked_sample(log: DecisionLog) -> Decisions:
    usual = [action for action in log.actions if log.action_rows[action] >= _FEW_OF_AN_ACTION]
    if len(usual) < 2:
        counted = ", ".join(f"{a!r} on {rows_phrase(log.action_rows[a])}" for a in log.actions[:12])
        raise InputError(
            f"The log took the actions {counted}. Fitting propensities takes two actions with "
            f"{_FEW_OF_AN_ACTION} rows each. Log some exploration, or check --action."
        )
    sample = log.sample()
    if any(len(set(sample.action[sample.fold != fold])) < 2 for fold in range(FOLDS)):
        raise InputError(
            "Too few units, or sampled rows, took more than one action between them, so no "
            "propensities can be fitted without each in turn. Log more units, and explore more."
        )
    return sample


def _predict(models: CrossFit, rows: Decisions, log: DecisionLog, least: float) -> _Predictions:
    chance, reward, *guessed = models.predict(rows)
    logged, usual = (np.arange(len(chance)), rows.action), (chance * reward).sum(1, keepdims=True)
    taken = chance >= least
    is_open = taken.sum(1) > 1
    odds = 1 / chance[logged].clip(least / _SELDOM) - 1
    odds[taken[logged] & ~is_open] = 0  # the only action there: its propensity is exactly 1
    of_logger = [np.ones(chance.shape), chance, logit(chance.clip(least, 1 - least))]
    # With these balanced, a candidate whose other actions are guessed is valued doubly robustly.
    gains = [each / (each.sum(1, keepdims=True) + _TINY) * (reward - usual) for each in guessed]
    shapes = np.stack([*of_logger, *gains], axis=2)
    shapes *= (taken & is_open[:, None])[..., None]

    value = usual.repeat(len(log.policies), axis=1)  # also for actions that the log never took
    value[:, log.is_whole] += (rows.whole * (reward - usual)[..., None]).sum(1)
    covered = np.ones(value.shape)
    covered[:, log.is_whole] = (rows.whole * taken[..., None]).sum(1)
    chosen = rows.chance * np.where(log.is_whole, taken[logged][:, None], 1)
    return _Predictions(
        mass=rows.mass,
        odds=odds,
        logged=np.hstack([shapes[logged], chosen]),
        summed=np.hstack([shapes.sum(1), covered]),
        reward=rows.reward,
        metrics=rows.metrics,
        chance=rows.chance,
        predicted=reward[logged],
        value=value,
    )


def _errors(batches: Batches, tilt: np.ndarray, log: DecisionLog, modelled: bool) -> Errors:
    """What balancing corrected is the measure of what it may have left."""

    def means(tilt: np.ndarray) -> dict[str, np.ndarray]:
        """(candidate,) the part of each value that rests on the propensities."""
        totals = np.zeros((2 + len(log.metrics), len(log.policies)))
        for batch in batches():
            weight = batch.mass[:, None] * batch.weights(tilt)
            residual = batch.reward[:, None] - modelled * batch.expected(log.is_whole)
            totals += np.vstack(
                [weight.sum(0), (weight * residual).sum(0), batch.metrics.T @ weight]
            )
        rows, reward, *others = totals
        per = rows if log.per is None else others[log.metrics.index(log.per)]
        named = zip(map(column_key, log.metrics), others, strict=True)
        return {REWARD: reward / per.clip(_TINY), **{n: x / rows.clip(_TINY) for n, x in named}}

    before, after = means(0 * tilt), means(tilt)
    moved = {name: _ERROR_LEFT * (after[name] - before[name]) for name in after}
    return {name: dict(zip(log.policies, x.tolist(), strict=True)) for name, x in moved.items()}


def _columns(batch: _Predictions, tilt: np.ndarray, is_whole: np.ndarray) -> list[np.ndarray]:
    """The scan's control is predicted_value - w predicted_reward. Here it is value - w expected."""
    value = batch.value + batch.weights(tilt) * (
        batch.predicted[:, None] - batch.expected(is_whole)
    )
    return [1 / (1 + batch.moments.tilted(tilt)), batch.predicted, *value.T]


def _assumption(
    log: DecisionLog, sampled: int, error: Mapping[str, float], unused: Sequence[str]
) -> Finding:
    message = (
        f"The propensities were fitted from {listing(log.inputs, 6)}"
        + f" on a sample of {sampled:,} rows" * (sampled < log.rows)
        + ". The result assumes no hidden confounder: nothing else that bears on the reward swayed "
        "the logged action. No log can test that."
    )
    if partial := [n for n, whole in zip(log.policies, log.is_whole, strict=True) if not whole]:
        message += (
            f" What {listing(partial, 3)} would do besides the logged action was fitted too; it "
            "is safer given, as choice_<name> or as policy_<name>_<action> for every action."
        )
    if unused:
        message += f" The log's own {listing(unused, 3)} went unused."
    details = {
        "features": log.inputs,
        "folds": FOLDS,
        "rows_fitted_on": sampled,
        "allowance": {name: abs(each) for name, each in error.items()},
    }
    return Finding("propensities_estimated", message, details=details)


def _rare(log: DecisionLog) -> Iterator[Finding]:
    counts = {action: int(log.action_rows[action]) for action in log.actions}
    if rare := {action: rows for action, rows in counts.items() if rows < _FEW_OF_AN_ACTION}:
        named = ", ".join(f"{a!r} on {rows_phrase(rows)}" for a, rows in [*rare.items()][:12])
        message = (
            f"The log took {named}{' and others as seldom' * (len(rare) > 12)}: too few to fit a "
            "propensity or a reward. Do not trust a candidate that takes them. Merge or log more."
        )
        yield Finding("action_rare", message, details={"actions": rare})


def _decided(
    log: DecisionLog, sample: Decisions, chance: np.ndarray, least: float
) -> list[Finding]:
    """Rows on which the logger has only one action, and the features that say which."""
    decided = (chance >= least).sum(1) == 1
    share = float(np.average(decided, weights=sample.mass))
    if share < _NOTABLY_DECIDED:
        return []
    names = _deciding(log, sample, np.where(decided, chance.argmax(1), -1))
    said = f"The features {listing(names, 6)} decide the action outright on {share:.0%} of the rows"
    if share > _MOSTLY_DECIDED:
        raise InputError(
            f"{said}, so the log cannot say what another action would earn. If one of them records "
            "the action, leave it out (name separate candidates in --policies). If the logger "
            "follows them, review only the rows on which it explored, or log some exploration."
        )
    message = (
        f"{said}. Those rows have propensity 1, and a candidate that acts otherwise there may earn "
        "any reward. Log some exploration on such rows."
    )
    return [Finding("action_decided", message, details={"features": names, "share": share})]


def _deciding(log: DecisionLog, sample: Decisions, outcome: np.ndarray) -> list[str]:
    """Those that a small tree leans on. A candidate is named only if the features do not do."""
    tree = DecisionTreeClassifier(max_leaf_nodes=4 * len(log.actions), random_state=0)
    inputs, sources = sample.contexts.clip(-1e30, 1e30), log.sources
    if sample.whole.size and trained(tree, inputs, outcome).score(inputs, outcome) < _EXPLAINED:
        whole = [f"policy_{name}" for name in np.array(log.policies)[log.is_whole]]
        inputs = np.hstack([inputs, sample.whole.reshape(len(inputs), -1)])
        sources = [*sources, *whole * len(log.actions)]
    parts: Counter[str] = Counter()
    for name, part in zip(
        sources, trained(tree, inputs, outcome).feature_importances_, strict=True
    ):
        parts[name] += part
    return [name for name, part in parts.most_common() if part >= 0.1 * max(parts.values())]
