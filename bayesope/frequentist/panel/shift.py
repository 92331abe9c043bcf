"""The panel's account of the shift: diagnostics, bootstrap intervals and each method's factors."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesope.cells.statistics import NOT_AUDITED, WEIGHT, CellStatistics, RewardSums
from bayesope.frequentist import factors, guarantees, latent
from bayesope.frequentist.bootstrap import bootstrap_psi
from bayesope.frequentist.bounds import Limits
from bayesope.frequentist.panel.cell_sums import Candidate
from bayesope.frequentist.spectral import SpectralFit, estimate_spectral
from bayesope.problems import InputError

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
    paper: SpectralFit
    draws: np.ndarray  # (replicate, intent) psi
    level: float

    @classmethod
    def of(cls, cells: CellStatistics, fit: SpectralFit, level: float, seed: int) -> "Shift":
        paper = estimate_spectral(cells, "paper")
        return cls(cells, fit, paper, bootstrap_psi(cells, fit, seed), level)

    def factor(self, rewards: RewardSums) -> np.ndarray:
        """E[psi | cell], scaled to mean 1 over the log as it is when the model holds."""
        mass = rewards.totals[:, 0, WEIGHT]
        mean = self.fit.psi_given_cell @ mass / mass.sum()
        return self.fit.psi_given_cell / (mean or 1.0)

    def baselines(self) -> dict[str, tuple[str, np.ndarray]]:
        """By estimate: its formula and its cell factors. Those that do not apply are left out."""
        cells, found = self.cells, {"spectral_ips": ("ips", self.fit.psi_given_cell)}
        if cells.mappers:
            found["spectral_ips"] = "ips", factors.plug_in_factor(cells, self.fit)
            found["spectral_ips_paper"] = "ips", factors.plug_in_factor(cells, self.paper)
        if cells.mappers and cells.target_count.any():
            found["vote_stratified"] = "snips", factors.vote_factor(cells)
            found["cell_stratified"] = "snips", factors.cell_factor(cells)
        if cells.mappers and (cells.audited != NOT_AUDITED).any():
            with suppress(InputError):  # too few audited rows
                found["black_box"] = "snips", factors.black_box_factor(cells)
        return {name: entry for name, entry in found.items() if np.isfinite(entry[1]).all()}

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
        known = self.fit.route == "labels"
        why = "Rewards within an intent are unchanged. A bootstrap allows for psi being estimated"
        if self.fit.route == "likelihood":
            why += " but takes each row's intent as known"
        if not known:
            why += "; the bias from the mappers' errors is left out"
        limits = limits.widened(margin, margin, why + ".")
        rare = self.fit.source_share * self.cells.source_count.sum() < _SUPPORTED_ROWS
        if (share := self.fit.target_share[rare].sum()) > 0:
            why = (
                f"Intents that the log hardly has, {share:.1%} of the target, may earn any reward."
            )
            limits = limits.widened(share, share, why)
        return limits

    def psi_error(self) -> float:
        """The bootstrap's bound on the largest error in psi, at the level."""
        return float(np.quantile(np.abs(self.draws - self.fit.psi).max(1), self.level))

    def _ends(self, draws: np.ndarray) -> np.ndarray:
        return np.quantile(draws, [(1 - self.level) / 2, (1 + self.level) / 2], axis=0)

    def describe(self) -> dict[str, Any]:
        fit, paper, intents = self.fit, self.paper, self.cells.intents
        ends = self._ends(self.draws).T.tolist()
        if fit.route == "likelihood":  # those draws leave out the doubt about each row's intent
            ends = [[None, None]] * len(intents)
        return {
            **describe_fit(fit),
            "intents": {
                intent: {"estimate": estimate, "lower": lower, "upper": upper}
                for intent, estimate, (lower, upper) in zip(
                    intents, fit.psi.tolist(), ends, strict=True
                )
            },
            "interval_note": _INTERVAL_NOTE,
            "bootstrap_replicates": len(self.draws),
            "paper": {
                "psi": None
                if paper.reason
                else dict(zip(intents, paper.psi.tolist(), strict=True)),
                "reason": paper.reason,
            },
            "guarantees": self._guarantees(),
        }

    def _guarantees(self) -> dict[str, Any] | None:
        rows = self.cells.source_count.sum(), self.cells.target_count.sum()
        if self.fit.route != "three_mappers" or not rows[1]:
            return None
        needed = guarantees.rows_needed(self.fit, _PSI_TOLERANCE, delta=1 - self.level)
        return {
            "psi_error": describe_bound(
                guarantees.psi_error_bound(self.fit, *rows, delta=1 - self.level)
            ),
            "rows_needed": {**describe_bound(needed), "psi_error": _PSI_TOLERANCE},
        }


def describe_fit(fit: SpectralFit) -> dict[str, Any]:
    return {
        "method": fit.method,
        "route": fit.route,
        "reason": fit.reason,
        "mappers_used": list(fit.mappers_used),
        "condition_number": fit.condition_number,
        "eigenvalue_gap": fit.eigenvalue_gap,
    }


def describe_bound(bound: guarantees.Bound) -> dict[str, Any]:
    value = float(bound.value) if np.isfinite(bound.value) else None
    return {"value": value, "vacuous": bool(bound.vacuous)}
