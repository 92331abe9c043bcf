"""What changed between two reviews, as records. Their fields are the JSON's keys."""

from dataclasses import dataclass

from bayesope.records import Interval


@dataclass(frozen=True, kw_only=True)
class Change:
    earlier: Interval
    later: Interval
    change: Interval  # the one that was tested: it holds 0 if they agree
    agrees: bool


@dataclass(frozen=True, kw_only=True)
class LiftChange(Change):
    advice: str  # ramp, hold or roll_back, if the later review is a canary's
    reason: str


@dataclass(frozen=True)
class Verdicts:
    earlier: str
    later: str


@dataclass(frozen=True, kw_only=True)
class GuardrailChange(Change):
    verdicts: Verdicts


@dataclass(frozen=True, kw_only=True)
class Changes:
    agrees: bool  # on every lift, those of the guardrails too
    is_canary: bool  # the later review is of arms
    policies: dict[str, LiftChange]
    shares: dict[str, Change]  # these three hold only what changed
    guardrails: dict[str, dict[str, GuardrailChange]]  # by candidate and column
    verdicts: dict[str, Verdicts]
    notes: list[str]
