"""What `evaluate` and `estimate_shift` return."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesope.problems import InputError
from bayesope.review import confusions, forests, storage
from bayesope.review.draws import NamedDraws
from bayesope.review.mix import review_mix

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


class Result:
    """A review: its numbers, its posterior draws, and the ways to show and keep them.

    Plots are matplotlib figures that pyplot does not know of: use `figure.savefig`, or let a
    notebook show them.
    """

    def __init__(
        self, summary: dict[str, Any], draws: NamedDraws, build_tree: Callable[[], xr.DataTree]
    ) -> None:
        self._summary, self._draws, self._build_tree = summary, draws, build_tree

    @cached_property
    def _tree(self) -> xr.DataTree:
        """The ArviZ groups. They take seconds to make, so they wait until they are wanted."""
        return self._build_tree()

    def to_dict(self) -> dict[str, Any]:
        """Every number as plain JSON values, with None for NaN. The keys are in the reference."""
        return copy.deepcopy(self._summary)

    def summary(self) -> str:
        """The tables and verdicts that the command prints."""
        from bayesope.review.terminal import as_text

        return as_text(self._summary)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from bayesope.review.report import notebook_tables

        return notebook_tables(self._summary)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_tree, (self._summary, self._tree)

    @cached_property
    def idata(self) -> Any:
        """The draws for ArviZ: an `InferenceData` under 0.23, and a `DataTree` under 1.x."""
        import arviz

        tree = self._tree.copy(deep=True)  # what the caller does to it is never saved
        return arviz.from_datatree(tree) if hasattr(arviz, "from_datatree") else tree

    def what_if(self, shares: Mapping[Any, float]) -> dict[str, Any]:
        """The review on another intent mix, with no refit.

        `shares` maps intents to shares that sum to 1; an intent left out has none. The answer has
        `shift`, `policies` and `logging_policy` as `to_dict` does, less the frequentist entries.
        """
        from bayesope.columns.mixes import read_target_shares

        self._require("shift", "what_if")
        mixes = read_target_shares(shares, self._draws.intents)
        if len(mixes) != 1:
            raise InputError(f"what_if takes one mix, as {{intent: share}}, not {len(mixes)}.")
        return review_mix(self._summary, self._draws.on_mix(*mixes.values()))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write summary.json, posterior.nc and report.html. A failure leaves earlier ones whole."""
        path = Path(folder).expanduser()
        storage.check_destination(path)
        storage.write_result(path, self._summary, self._tree, self.to_html())

    def to_html(self) -> str:
        """The report: one page that needs no network."""
        from bayesope.review.report import render_report

        return render_report(self._summary, self._draws, self._tree)

    def plot_shares(self) -> Figure:
        """Each intent's share of the log and of the target."""
        self._require("shift", "plot_shares")
        return _plots().forest(forests.shares(self._summary))

    def plot_psi(self) -> Figure:
        """The posterior of psi against its spectral estimate."""
        self._require("shift", "plot_psi")
        return _plots().forest(forests.psi(self._summary))

    def plot_values(self) -> Figure:
        """Each policy's posterior value against IS-lambda and the unshifted estimate."""
        self._require("policies", "plot_values")
        return _plots().forest(forests.values(self._summary))

    def plot_lift(self) -> Figure:
        """Each candidate's lift on the target and on the log's mix, and the margin to clear."""
        self._require("policies", "plot_lift")
        return _plots().forest(forests.lifts(self._summary))

    def plot_confusion(self, intents: Sequence[str] | None = None) -> Figure:
        """Each mapper's mean confusion matrix, for `intents` or else the 20 most confused."""
        self._require("mappers", "plot_confusion")
        return _plots().confusion(confusions.excerpt(self._tree, intents))

    def plot_checks(self) -> Figure:
        """Rows in each cell, and errors shared by each pair of mappers, against the model's."""
        self._require("mappers", "plot_checks")
        return _plots().predictive(self._tree, self._summary)

    def plot_ranks(self) -> Figure:
        """Each chain's ranks, for the quantities whose chains agree least."""
        return _plots().ranks(self._draws)

    def _require(self, part: str, method: str) -> None:
        remedy = {
            "shift": "intents: give a target, or target_shares",
            "mappers": "mappers: give mapper columns and a target",
            "policies": "policies: use evaluate, not estimate_shift",
        }
        if not self._summary[part]:
            raise InputError(f"{method} needs a result with {remedy[part]}.")


def _plots() -> Any:
    from bayesope.review import plots

    return plots


def _from_tree(summary: dict[str, Any], tree: xr.DataTree) -> Result:
    from bayesope.review.inference_data import draws_from_tree

    return Result(summary, draws_from_tree(tree), lambda: tree)


def load(folder: str | PathLike[str]) -> Result:
    """The result that `Result.save` or `--out` wrote to a folder."""
    return _from_tree(*storage.read_result(Path(folder).expanduser()))
