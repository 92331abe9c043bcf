"""The panel's account of the shift: diagnostics, bootstrap intervals and each method's factors."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesope.cells.statistics import NOT_AUDITED, WEIGHT, CellStatistics, RewardSums
from bayesope.frequentist import factors, guarantees, latent, reported
from bayesope.frequentist.bounds import Limits
from bayesope.frequentist.candidate import Candidate
from bayesope.frequentist.spectral import SpectralFit, estimate_spectral
from bayesope.problems import InputError
from bayesope.records import Interval

# The other ways to allow for the shift, each with the estimator that its cell factors go into.
BASELINES = dict.fromkeys(("spectral_ips", "spectral_ips_paper"), "ips")
BASELINES |= dict.fromkeys(("vote_stratified", "cell_stratified", "black_box"), "snips")

_SUPPORTED_ROWS = 5  # with fewer of the log's rows, an intent may earn any reward
_PSI_TOLERANCE = 0.1  # the error for which Theorem 3.7's sample size is reported
_INTERVAL_NOTE = (
    "The spectral interval is a bootstrap of sampling noise only, and holds psi less often than "
    "its level says. Decide on the posterior."
)


@dataclass(frozen=True)
class Shift:
    cells: CellStatistics
    fit: SpectralFit
    level: float
    draws: np.ndarray  # (replicate, intent) psi

    @cached_property
    def paper(self) -> SpectralFit:
        return estimate_spectral(self.cells, "paper")

    def factor(self, rewards: RewardSums) -> np.ndarray:
        """E[psi | cell], scaled to mean 1 over the log as it is when the model holds."""
        mass = rewards.totals[:, 0, WEIGHT]
        mean = self.fit.psi_given_cell @ mass / mass.sum()
        return self.fit.psi_given_cell / (mean or 1.0)

    @cached_property
    def baselines(self) -> dict[str, np.ndarray]:
        """The cell factors of those of `BASELINES` that apply."""
        cells, found = self.cells, {"spectral_ips": self.fit.psi_given_cell}
        if cells.mappers:
            found["spectral_ips"] = factors.plug_in_factor(cells, self.fit)
            found["spectral_ips_paper"] = factors.plug_in_factor(cells, self.paper)
        if cells.mappers and cells.target_count.any():
            found["vote_stratified"] = factors.vote_factor(cells)
            found["cell_stratified"] = factors.cell_factor(cells)
        if cells.mappers and (cells.audited != NOT_AUDITED).any():
            with suppress(InputError):  # too few audited rows
                found["black_box"] = factors.black_box_factor(cells)
        return {name: factor for name, factor in found.items() if np.isfinite(factor).all()}

    def margins(self, candidates: list[Candidate]) -> np.ndarray:
        """(candidate,) how far the error in psi moves the scaled value, at the level."""
        values = np.array(
            [c.scaled_value(c.rewards.totals[:, c.policy]) / c.mass for c in candidates]
        )
        parts = latent.intent_given_cell(self.cells, self.fit.confusion, self.fit.source_share)
        by_intent = sum(values[:, part] @ probability for part, probability in parts)
        moves = (self.draws - self.fit.psi) @ np.transpose(by_intent)
        return np.abs(self._ends(moves)).max(0)

    def widen(self, limits: Limits, margin: float) -> Limits:
        why = "Rewards within an intent are unchanged. A bootstrap allows for psi being estimated"
        if self.fit.route == "likelihood":
            why += " but takes each row's intent as known"
        if self.fit.route != "labels":
            why += "; the bias from the mappers' errors is left out"
        limits = limits.widened(margin, margin, why + ".")
        rare = self.fit.source_share * self.cells.source_count.sum() < _SUPPORTED_ROWS
        if (share := self.fit.target_share[rare].sum()) > 0:
            why = (
                f"Intents that the log hardly has, {share:.1%} of the target, may earn any reward."
            )
            limits = limits.widened(share, share, why)
        return limits

    def theorems(self, plain: Candidate, shifted: Candidate) -> list[reported.Theorem | None]:
        """Theorems 4.1 and 4.2 for `spectral_ips`, with the bootstrap's error in psi."""
        fit, span, sums = self.fit, plain.span, shifted.sums
        if fit.route != "three_mappers":
            return [None, None]
        error = float(np.quantile(np.abs(self.draws - fit.psi).max(1), self.level))
        variance = span**2 * max(sums.value_squared - sums.value**2, 0) / sums.rows
        divergence = plain.sums.divergence().value
        mse = guarantees.mse_bound(
            fit, error, ips_variance=variance, divergence=divergence, max_reward=span
        )
        return [_theorem(guarantees.bias_bound(fit, error, max_reward=span)), _theorem(mse)]

    def _ends(self, draws: np.ndarray) -> np.ndarray:
        return np.quantile(draws, [(1 - self.level) / 2, (1 + self.level) / 2], axis=0)

    def report(self) -> reported.SpectralReport:
        fit, paper, intents = self.fit, self.paper, self.cells.intents
        numbers = np.vstack([fit.psi, self._ends(self.draws)])
        if fit.route == "likelihood":  # those draws leave out the doubt about each row's intent
            numbers[1:] = np.nan
        psi = None if paper.reason else dict(zip(intents, paper.psi.tolist(), strict=True))
        return replace(
            report_fit(fit),
            intents=dict(zip(intents, map(Interval, *numbers.tolist()), strict=True)),
            interval_note=_INTERVAL_NOTE,
            bootstrap_replicates=len(self.draws),
            paper=reported.PaperEstimate(psi=psi, reason=paper.reason),
            guarantees=self._guarantees(),
        )

    def _guarantees(self) -> reported.Guarantees | None:
        rows, delta = (self.cells.source_count.sum(), self.cells.target_count.sum()), 1 - self.level
        if self.fit.route != "three_mappers" or not rows[1]:
            return None
        needed = _theorem(guarantees.rows_needed(self.fit, _PSI_TOLERANCE, delta=delta))
        return reported.Guarantees(
            psi_error=_theorem(guarantees.psi_error_bound(self.fit, *rows, delta=delta)),
            rows_needed=reported.RowsNeeded(**vars(needed), psi_error=_PSI_TOLERANCE),
        )


def report_fit(fit: SpectralFit) -> reported.SpectralReport:
    shared = "method", "route", "reason", "mappers_used", "condition_number", "eigenvalue_gap"
    return reported.SpectralReport(**{name: getattr(fit, name) for name in shared})


def _theorem(bound: guarantees.Bound) -> reported.Theorem:
    value = float(bound.value) if np.isfinite(bound.value) else None
    return reported.Theorem(value=value, vacuous=bool(bound.vacuous))
