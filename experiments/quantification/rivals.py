"""QuaPy's quantifiers at their defaults, on the classifier's probabilities and the same labels."""

import warnings
from typing import Any

import numpy as np
from quapy.method.aggregative import ACC, EMQ, KDEyML
from sklearn.base import BaseEstimator, ClassifierMixin

from experiments.quantification.shifts import LABELS, Shift


class _Given(ClassifierMixin, BaseEstimator):
    """A classifier whose features are its probabilities."""

    def fit(self, features: np.ndarray, labels: Any = None) -> "_Given":
        self.classes_ = np.arange(features.shape[1])
        return self

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return features.clip(1e-12)

    def predict(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features.argmax(1))


def quantify(shift: Shift) -> dict[str, np.ndarray]:
    held_out = shift.source[:LABELS], shift.labels
    settings = {"fit_classifier": False, "val_split": held_out}
    classifier = _Given().fit(shift.source)
    methods = {
        "ACC": ACC(classifier, **settings),
        "KDEy": KDEyML(classifier, **settings, random_state=0),
        "EMQ, calibrated": EMQ.EMQ_BCTS(classifier, **settings, on_calib_error="backup"),
    }
    with warnings.catch_warnings():  # of optimisers that stop at their limits
        warnings.simplefilter("ignore")
        found = {name: each.fit(*held_out).predict(shift.target) for name, each in methods.items()}
        return found | {"EMQ": EMQ.EM(shift.training_share, shift.target)[0]}
