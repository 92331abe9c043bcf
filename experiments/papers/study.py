"""Run all of the papers' experiments."""

from collections.abc import Callable, Iterator
from functools import partial

from experiments.papers import (
    anti_concentration,
    bound_check,
    gaussian,
    learning_curves,
    mnist,
    spectral_study,
    uci_bandits,
)
from experiments.papers.common import Setting, Tables
from experiments.runner import Run, markdown


def _printed(experiment: Callable[[Setting], Tables], run: Run) -> Iterator[str]:
    setting = Setting(run.quick, int(run.settings.get("seed", 0)), run.data, run.out or Setting.out)
    for title, table in experiment(setting).items():
        yield f"{title}\n\n{markdown(table)}"


_EXPERIMENTS = {
    "gaussian": gaussian.run,
    "anti_concentration": anti_concentration.run,
    "uci_bandits": uci_bandits.run,
    "learning_curves": learning_curves.curves,
    "learning_under_shift": learning_curves.under_shift,
    "bound_check": bound_check.run,
    "spectral_study": spectral_study.run,
    "mnist": mnist.run,
}
PARTS = {name: partial(_printed, experiment) for name, experiment in _EXPERIMENTS.items()}
