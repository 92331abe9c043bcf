"""Run all of the papers' experiments."""

from experiments.papers import (
    anti_concentration,
    bound_check,
    gaussian,
    learning_curves,
    mnist,
    spectral_study,
    speed,
    uci_bandits,
)
from experiments.papers.common import command

EXPERIMENTS = (
    gaussian.run,
    anti_concentration.run,
    uci_bandits.run,
    learning_curves.curves,
    learning_curves.under_shift,
    bound_check.run,
    spectral_study.run,
    speed.run,
    mnist.run,
)

if __name__ == "__main__":
    command(__doc__, *EXPERIMENTS)
