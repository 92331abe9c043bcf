"""What `evaluate` and `estimate_shift` return."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesope.api.answers import Comparison, Plan, WhatIf
from bayesope.columns.mixes import read_target_shares
from bayesope.decision.comparing import Side, compare_reviews
from bayesope.decision.conclusions import conclude_again, outcomes, review_mix
from bayesope.names import column_key, listing
from bayesope.options.declaration import number
from bayesope.options.model import check_level
from bayesope.options.verdict import check_min_lift
from bayesope.problems import Finding, InputError
from bayesope.report import confusions, forests, frontiers, short, spreadsheets, terms
from bayesope.report.frames import to_frame
from bayesope.report.keywords import in_keywords
from bayesope.report.page import notebook_review, render_report
from bayesope.report.terminal import in_detail
from bayesope.results import storage
from bayesope.results.backtest import Backtest
from bayesope.results.draws import NamedDraws
from bayesope.results.summary import IntentShift, Policy, Review
from bayesope.sampling.convergence import Convergence

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


class Result:
    """A review: its numbers, its posterior draws, and the ways to show and keep them.

    `evaluate`, `estimate_shift` and `load` make one. Its plots are matplotlib figures that pyplot
    does not know of: use `figure.savefig`, or let a notebook show them.
    """

    def __init__(
        self,
        summary: dict[str, Any],
        draws: NamedDraws,
        build_tree: Callable[[], xr.DataTree],
        independent: tuple[NamedDraws, Convergence] | None = None,
    ) -> None:
        self._summary, self._draws, self._build_tree = summary, draws, build_tree
        self._independent = independent

    @cached_property
    def _tree(self) -> xr.DataTree:
        """The ArviZ groups. They take seconds to make, so they wait until they are wanted."""
        return self._build_tree()

    @cached_property
    def record(self) -> Review:
        """All of `to_dict()` as typed records with the same names: `result.record.drift.scale`."""
        return storage.from_json(self.to_dict())

    @property
    def policies(self) -> Mapping[str, Policy]:
        """Each candidate's verdict, value and lift, by name: `policies["new"].lift.lower`."""
        return self.record.policies

    @property
    def shift(self) -> Mapping[str, IntentShift]:
        """Each intent's shares and their ratio, by name: `shift["travel"].psi.estimate`."""
        return self.record.shift

    @property
    def warnings(self) -> list[Finding]:
        """The reasons to doubt the review, each with a `code` and a `message`."""
        return list(self.record.warnings)

    @property
    def backtest(self) -> Backtest | None:
        """From `bayesope.backtest`: `coverage`, and each period's predictions in `periods`."""
        return self.record.backtest

    @cached_property
    def idata(self) -> Any:
        """The draws for ArviZ: an `InferenceData` under 0.23, and a `DataTree` under 1.x."""
        import arviz

        tree = self._tree.copy(deep=True)  # what the caller does to it is never saved
        return arviz.from_datatree(tree) if hasattr(arviz, "from_datatree") else tree

    def to_dict(self) -> dict[str, Any]:
        """Every number as plain JSON values, with None for NaN.

        Returns
        -------
        dict
            A copy, with the keys that docs/reference.md lists.
        """
        return copy.deepcopy(self._summary)

    def to_frame(self, part: str = "policies") -> pd.DataFrame:
        """One part of the review as a table.

        Parameters
        ----------
        part
            "policies", "shift", "warnings", "estimates" (the frequentist ones), "by_intent",
            "forecasts", "guardrails", "frontier", "segments", "periods" or "backtest".

        Returns
        -------
        pandas.DataFrame
            A row for each policy, intent or warning, which the index names. An interval such as
            `lift` takes three columns: `lift`, `lift_lower` and `lift_upper`.
        """
        return to_frame(self.record, part)

    def summary(self, details: bool = False) -> str:
        """The review as the command prints it.

        Parameters
        ----------
        details
            Every table and warning, in place of the short answer.

        Returns
        -------
        str
        """
        return in_detail(self.record) if details else short.as_text(self.record)

    def to_markdown(self) -> str:
        """The short answer, as a comment for a pull request.

        Returns
        -------
        str
        """
        return short.as_markdown(self.record)

    def to_html(self) -> str:
        """The report.

        Returns
        -------
        str
            One page that needs no network.
        """
        return render_report(self.record, self._draws, self._tree)

    def __repr__(self) -> str:
        words = partial(in_keywords, columns=terms.columns(self.record))
        return short.as_text(self.record, edit=lambda brief: brief.reworded(words))

    def _repr_html_(self) -> str:
        return notebook_review(self.record)

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self._summary, self._draws, self._tree.copy, self._independent)

    def judge(self, min_lift: float | str | None = None, level: float | None = None) -> Result:
        """Judge the same draws by other criteria, with no refit.

        Parameters
        ----------
        min_lift
            The improvement that a candidate must show in order to ship, such as 0.01 or "2%".
            None keeps it.
        level
            The probability inside the intervals of shares, values and lifts. None keeps it. The
            frequentist bounds, the drift, periods and segments stay at `record.fitted_level`.

        Returns
        -------
        Result
            A new one. From a loaded result it lacks `independent`, whose draws are not saved.
        """
        changed: dict[str, Any] = {}
        if min_lift is not None:
            self._require(self.policies, "judge(min_lift=...)", _POLICIES)
            changed["min_lift"] = check_min_lift(min_lift, "min_lift")
        if level is not None:
            changed["level"] = float(check_level(level, "level"))
        review = conclude_again(self.record, self._draws, self._independent, changed)
        return Result(storage.as_json(review), self._draws, lambda: self._tree, self._independent)

    def plan(self, min_lift: float | str | None = None, power: float = 0.8) -> Plan:
        """What to collect in order to settle each open verdict.

        Parameters
        ----------
        min_lift
            Another margin than the review's, as for `judge`.
        power
            The chance of a verdict, averaged over what the lift may be.

        Returns
        -------
        Plan
            As attributes or as keys: `power`, and in `policies` each one's further `log_rows`,
            `target_rows`, `audits` or `grades` (None where no number would do), `together`,
            `ab_test_rows` and `next_step`.
        """
        self._require(self.policies, "plan", _POLICIES)
        power = float(_check_power(power, "--power"))
        review = (self if min_lift is None else self.judge(min_lift)).record
        found = outcomes(review, self._draws, power)
        return Plan(power, {name: found[name][1] for name in review.candidates})

    def what_if(self, shares: Mapping[Any, float]) -> WhatIf:
        """The review on another mix of intents, with no refit.

        Parameters
        ----------
        shares
            From intents to shares that sum to 1. An intent left out has none.

        Returns
        -------
        WhatIf
            As attributes or as keys: `shift`, `policies` and `logging_policy`, less the
            frequentist entries.
        """
        self._require(self.shift, "what_if", _INTENTS)
        mixes = read_target_shares(shares, self._draws.intents)
        if len(mixes) != 1:
            raise InputError(f"what_if takes one mix, as {{intent: share}}, not {len(mixes)}.")
        return WhatIf(review_mix(self.record, self._draws.on_mix(*mixes.values())), self.record)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write summary.json, posterior.nc, report.html and tables/, all or none.

        Parameters
        ----------
        folder
            It is made if it is missing. Files that are not a result's are never replaced.
        """
        path = Path(folder).expanduser()
        storage.check_destination(path)
        tables = spreadsheets.every_part(self.record)
        storage.write_result(path, self._summary, self._tree, self.to_html(), tables)

    def plot_shares(self) -> Figure:
        """Each intent's share of the log and of the target.

        Returns
        -------
        Figure
        """
        return self._forest("shares", self.shift, _INTENTS)

    def plot_psi(self) -> Figure:
        """The posterior of psi against its spectral estimate.

        Returns
        -------
        Figure
        """
        return self._forest("psi", self.shift, _INTENTS)

    def plot_values(self) -> Figure:
        """Each policy's posterior value against IS-lambda and the unshifted estimate.

        Returns
        -------
        Figure
        """
        return self._forest("values", self.policies, _POLICIES)

    def plot_lift(self) -> Figure:
        """Each candidate's lift on the target and on the log's mix, and the margin to clear.

        Returns
        -------
        Figure
        """
        return self._forest("lift", self.policies, _POLICIES)

    def plot_frontier(self, column: str | None = None) -> Figure:
        """Each policy's value against a guardrail's column, with the limit.

        Parameters
        ----------
        column
            The guardrail's. By default, the first.

        Returns
        -------
        Figure
        """
        named = {column_key(name): name for name in self.record.frontiers}
        self._require(named, "plot_frontier", "a guardrail: give guardrail")
        if (key := next(iter(named)) if column is None else column_key(column)) not in named:
            raise InputError(f"{column!r} has no guardrail. Choose from {listing(named.values())}.")
        return _plots().frontier(frontiers.chart(self.record, named[key]))

    def plot_history(self) -> Figure:
        """Each candidate's lift by period and for the coming one, and the mix of intents.

        Returns
        -------
        Figure
        """
        self._require(self.record.history, "plot_history", "periods: give time")
        return _plots().history(self.record)

    def plot_backtest(self) -> Figure:
        """Each period's predictions against what was then observed.

        Returns
        -------
        Figure
        """
        self._require(self.backtest, "plot_backtest", "a backtest: use bayesope.backtest")
        return _plots().backtest(self.record)

    def plot_confusion(self, intents: Sequence[str] | None = None) -> Figure:
        """Each mapper's mean confusion matrix.

        Parameters
        ----------
        intents
            Those to show. By default, the 20 most confused.

        Returns
        -------
        Figure
        """
        self._require(self.record.mappers, "plot_confusion", _MAPPERS)
        return _plots().confusion(confusions.excerpt(self._tree, intents))

    def plot_checks(self) -> Figure:
        """Rows in each cell, and errors shared by each pair of mappers, against the model's.

        Returns
        -------
        Figure
        """
        self._require(self.record.mappers, "plot_checks", _MAPPERS)
        return _plots().predictive(self._tree, self.record)

    def plot_ranks(self) -> Figure:
        """Each chain's ranks, for the quantities whose chains agree least.

        Returns
        -------
        Figure
        """
        return _plots().ranks(self._draws)

    def _forest(self, chart: str, part: object, needs: str) -> Figure:
        self._require(part, f"plot_{chart}", needs)
        return _plots().forest(forests.CHARTS[chart](self.record))

    @staticmethod
    def _require(part: object, method: str, needs: str) -> None:
        if not part:
            raise InputError(f"{method} needs a result with {needs}.")


_check_power = number("a chance from 0.5 to below 1, such as 0.8", lambda x: 0.5 <= x < 1)
_INTENTS = "intents: give a target, or target_shares"
_MAPPERS = "mappers: give mapper columns and a target"
_POLICIES = "policies: use evaluate, not estimate_shift"


def _plots() -> Any:
    """Late, since most reviews need no matplotlib."""
    return import_module("bayesope.report.plots")


def load(folder: str | PathLike[str]) -> Result:
    """Open a saved result, of this release or any earlier one.

    Parameters
    ----------
    folder
        What `Result.save` or `--out` wrote.

    Returns
    -------
    Result
    """
    from bayesope.results.inference_data import draws_from_tree  # loads xarray

    summary, tree = storage.read_result(Path(folder).expanduser())
    return Result(summary, draws_from_tree(tree), tree.copy)


def compare(
    earlier: Result | str | PathLike[str], later: Result | str | PathLike[str]
) -> Comparison:
    """Say what changed between two reviews, and whether that is more than noise.

    Parameters
    ----------
    earlier, later
        Results, or their folders. The later may be a canary's, whose arm has the candidate's name.

    Returns
    -------
    Comparison
        As attributes or as keys: in `policies` each lift's `earlier`, `later`, `change`, `agrees`
        and `advice`; and the `shares`, `guardrails` and `verdicts` that changed.
    """
    for each in (x for x in (earlier, later) if not isinstance(x, Result | str | PathLike)):
        raise InputError(f"compare takes results or their folders, not a {type(each).__name__}.")
    results = (each if isinstance(each, Result) else load(each) for each in (earlier, later))
    return Comparison(compare_reviews(*(Side(each.record, each._draws) for each in results)))
