"""Cross-fitted models of the logger and of the reward. docs/no-propensities.md has the method."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bayesope.fitted.decisions import FOLDS, Decisions
from bayesope.fitted.pipeline import trained

_SCORES = 6  # for each of three learners: its probability, and its margin over the best rival
_BINS = 63
_BOOSTING = {"early_stopping": False, "random_state": 0}


class CrossFit:
    """A row's predictions come from the models that were trained without its fold.

    Only the calibrator sees every sampled row. It gets their out-of-fold scores, and no feature.
    """

    def __init__(self, rows: Decisions, actions: int, is_whole: np.ndarray, seed: int) -> None:
        self._actions = actions
        filled = SimpleImputer(add_indicator=True, keep_empty_features=True)
        self._scaler = trained(make_pipeline(filled, StandardScaler()), rows.contexts)
        contexts = self._scaler.transform(rows.contexts)
        training = [rows.fold != fold for fold in range(FOLDS)]
        self._loggers = [
            _fit_logger(contexts[used], rows.action[used], rows.mass[used], seed)
            for used in training
        ]
        scores = self._scores(contexts, rows)
        self._calibrator = _fit_calibrator(scores, rows)
        self.probabilities = self._calibrated(scores)  # (row, action) of the sample
        logged = _inputs(contexts, scores[np.arange(len(scores)), rows.action], rows.action)
        self._regressions = [
            _Regression(logged, target, rows) for target in (rows.reward, *rows.chance.T[~is_whole])
        ]

    def predict(self, rows: Decisions) -> np.ndarray:
        """(quantity, row, action): the propensity, the mean reward, and then the probability of
        each candidate that is given only at the logged action.

        Rows that are alike share the mean over their folds. With one fold for them all, a
        prediction would tell of the reward, by which their fold was picked.
        """
        _, first, alike = np.unique(rows.key, return_index=True, return_inverse=True)
        rows = rows.take(first)
        total = np.zeros((1 + len(self._regressions), len(first), self._actions))
        for fold, share in enumerate(rows.dealt.T):
            if len(ours := np.flatnonzero(share)):
                dealt = replace(rows.take(ours), fold=np.full(len(ours), fold))
                total[:, ours] += share[ours, None] * self._by_fold(dealt)
        return total[:, alike]

    def _by_fold(self, rows: Decisions) -> np.ndarray:
        contexts, actions = self._scaler.transform(rows.contexts), self._actions
        scores = self._scores(contexts, rows)
        every, fold = np.tile(np.arange(actions), len(scores)), rows.fold.repeat(actions)
        inputs = _inputs(contexts.repeat(actions, 0), _long(scores), every)
        others = (each.predict(inputs, fold).reshape(-1, actions) for each in self._regressions)
        return np.array([self._calibrated(scores), *others])

    def _calibrated(self, scores: np.ndarray) -> np.ndarray:
        chance = self._calibrator.predict_proba(_long(scores))[:, 1].reshape(-1, self._actions)
        return chance / chance.sum(1, keepdims=True)

    def _scores(self, contexts: np.ndarray, rows: Decisions) -> np.ndarray:
        """(row, action, score). The last are the candidates', which may be akin to the logger."""
        chance = np.zeros((len(contexts), self._actions, _SCORES // 2))
        for fold, learners in enumerate(self._loggers):
            if len(held := np.flatnonzero(rows.fold == fold)):
                for number, learner in enumerate(learners):
                    found = learner.predict_proba(contexts[held].clip(-1e6, 1e6))
                    chance[held[:, None], learner.classes_, number] = found
        logs = np.log(chance + 1e-3)
        second, best = np.split(np.sort(logs, axis=1)[:, -2:], 2, axis=1)
        margin = logs - np.where(logs == best, second, best)
        return np.concatenate([chance, margin, rows.whole], axis=2)


class _Regression:
    """Of a number that is seen at the logged action, for every action."""

    def __init__(self, inputs: np.ndarray, target: np.ndarray, rows: Decisions) -> None:
        # The trees work in single precision, so they get numbers of a plain size.
        self._centre, self._scale = target.mean(), target.std() or 1.0
        self._range, scaled = (target.min(), target.max()), (target - self._centre) / self._scale
        self._models = []
        for used in (rows.fold != fold for fold in range(FOLDS)):
            model = HistGradientBoostingRegressor(
                max_iter=int(np.sqrt(used.sum()) / 4) + 1,  # more rows bear more trees
                learning_rate=0.25,
                max_leaf_nodes=12,
                categorical_features=[0],
                max_bins=max(_BINS, int(inputs[:, 0].max()) + 1),  # one for each action
                **_BOOSTING,
            )
            weight = _weights(rows.mass[used])
            self._models.append(trained(model, inputs[used], scaled[used], sample_weight=weight))

    def predict(self, inputs: np.ndarray, fold: np.ndarray) -> np.ndarray:
        scaled = np.zeros(len(inputs))
        for each in np.unique(fold):
            scaled[fold == each] = self._models[each].predict(inputs[fold == each])
        return np.clip(self._centre + self._scale * scaled, *self._range)


def _fit_logger(contexts: np.ndarray, action: np.ndarray, mass: np.ndarray, seed: int) -> list[Any]:
    """A softmax, a greedy linear rule and a forest.

    Random exploration blurs a softmax. The rule is one fitted again, twice, with less weight on
    the rows that look like exploration.
    """
    forest = ExtraTreesClassifier(20, min_samples_leaf=5, max_leaf_nodes=1_000, random_state=seed)
    softmax = rule = trained(LogisticRegression(tol=1e-3), contexts, action, sample_weight=mass)
    place = np.arange(len(action)), softmax.classes_.searchsorted(action)
    for _ in range(2):
        odds = (rule.predict_proba(contexts)[place] * len(softmax.classes_)) ** 2
        weight = 3 * mass * odds / (1 + odds)  # a third of the usual penalty
        rule = trained(LogisticRegression(tol=1e-3), contexts, action, sample_weight=weight)
    return [softmax, rule, trained(forest, contexts, action, sample_weight=mass)]


def _fit_calibrator(scores: np.ndarray, rows: Decisions) -> Any:
    """Whether an action was taken, given its scores: one model for all actions."""
    _, actions, width = scores.shape
    model = HistGradientBoostingClassifier(
        max_iter=40,
        max_bins=_BINS,
        learning_rate=0.3,
        max_leaf_nodes=8,
        min_samples_leaf=min(100, len(scores) // 10),
        monotonic_cst=[1] * _SCORES + [0] * (width - _SCORES),
        **_BOOSTING,
    )
    taken = rows.action[:, None] == np.arange(actions)
    return trained(model, _long(scores), taken.ravel(), sample_weight=_weights(rows.mass, actions))


def _weights(mass: np.ndarray, repeats: int = 1) -> np.ndarray | None:
    """Boosting is quicker without any."""
    return mass.repeat(repeats) if np.ptp(mass) else None


def _inputs(contexts: np.ndarray, scores: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.column_stack([action, scores, contexts])


def _long(scores: np.ndarray) -> np.ndarray:
    return scores.reshape(-1, scores.shape[-1])
