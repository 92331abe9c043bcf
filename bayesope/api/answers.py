"""What `plan`, `what_if` and `compare` return: their JSON, with typed records as attributes."""

import copy
from collections.abc import Mapping
from typing import Any

from bayesope.decision.planning import Needs
from bayesope.records import encode
from bayesope.report import markdown, terminal
from bayesope.report.briefs import Brief, changes_brief, mix_brief, plan_brief
from bayesope.report.keywords import in_keywords
from bayesope.report.page import notebook_brief
from bayesope.results.comparison import Change, Changes, GuardrailChange, LiftChange, Verdicts
from bayesope.results.summary import LoggingPolicy, MixReview, Outcome, Review, Shares


class Answer(dict[str, Any]):
    def __init__(self, brief: Brief, **parts: Any) -> None:
        super().__init__(encode(parts))
        vars(self).update(parts, _brief=brief)

    _brief: Brief

    def to_dict(self) -> dict[str, Any]:
        """Every number as plain JSON values."""
        return copy.deepcopy(dict(self))

    def summary(self) -> str:
        """As the command prints it."""
        return terminal.brief_as_text(self._brief)

    def to_markdown(self) -> str:
        """A comment for a pull request."""
        return markdown.as_markdown(self._brief)

    def __repr__(self) -> str:
        return terminal.brief_as_text(self._brief.reworded(in_keywords))

    def _repr_html_(self) -> str:
        return notebook_brief(self._brief.reworded(in_keywords))


class Plan(Answer):
    """What would settle each open verdict."""

    power: float
    policies: Mapping[str, Needs]

    def __init__(self, power: float, policies: Mapping[str, Needs]) -> None:
        super().__init__(plan_brief(policies, power), power=power, policies=policies)


class WhatIf(Answer):
    """A review on another mix of intents."""

    shift: Mapping[str, Shares]
    policies: Mapping[str, Outcome]
    logging_policy: LoggingPolicy | None

    def __init__(self, found: MixReview, review: Review) -> None:
        super().__init__(mix_brief(found, review), **vars(found))


class Comparison(Answer):
    """What changed between two reviews."""

    agrees: bool
    is_canary: bool
    policies: Mapping[str, LiftChange]
    shares: Mapping[str, Change]
    guardrails: Mapping[str, Mapping[str, GuardrailChange]]
    verdicts: Mapping[str, Verdicts]
    notes: list[str]

    def __init__(self, found: Changes) -> None:
        super().__init__(changes_brief(found), **vars(found))
