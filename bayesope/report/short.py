"""A review's short answer, with as many of its warnings in full as there is room for."""

from collections.abc import Callable
from dataclasses import replace

from bayesope.report import markdown, terminal
from bayesope.report.briefs import Brief, review_brief
from bayesope.report.cautions import cautions
from bayesope.results.summary import Review

_LINES, _LINES_OF_MARKDOWN = 30, 20
_LINES_OF_A_CANDIDATE = 3, 2  # in each, beyond two candidates


def as_text(
    review: Review, colour: bool = False, edit: Callable[[Brief], Brief] = lambda brief: brief
) -> str:
    def laid_out(brief: Brief) -> str:
        brief = replace(brief, footer=f"{brief.footer} For the rest, see --details.")
        return terminal.brief_as_text(edit(brief), colour)

    return _fitted(review, laid_out, _LINES, _LINES_OF_A_CANDIDATE[0])


def as_markdown(review: Review) -> str:
    return _fitted(review, markdown.as_markdown, _LINES_OF_MARKDOWN, _LINES_OF_A_CANDIDATE[1])


def _fitted(review: Review, laid_out: Callable[[Brief], str], lines: int, each: int) -> str:
    for told_in_full in range(len(cautions(review)), -1, -1):
        brief = review_brief(review, told_in_full)
        text = laid_out(brief)
        if text.count("\n") < lines + each * max(len(brief.verdicts) - 2, 0):
            return text
    return text
