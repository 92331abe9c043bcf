"""report.html: one page, with no network. Jinja escapes everything that the user wrote."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import jinja2

from bayesope import wording
from bayesope.decision.conclusions import outcomes
from bayesope.decision.planning import USUAL_POWER
from bayesope.report import (
    cautions,
    confusions,
    design_sentences,
    forests,
    frontiers,
    group_tables,
    page_charts,
    reasons,
    sentences,
    sliders,
    spreadsheets,
    tables,
    terms,
    time_sentences,
)
from bayesope.report.briefs import ADVICE_WORDS, Brief
from bayesope.report.keywords import in_keywords
from bayesope.results import provenance
from bayesope.results.draws import NamedDraws
from bayesope.results.summary import Review

if TYPE_CHECKING:
    import xarray as xr

MOST_CANDIDATES = 8  # with a line of the decision, a paragraph and a row of the what-if
MOST_ROWS = 12  # of a chart, a table or the sliders, before the rest are folded
MOST_PERIODS = 60  # in a table; the charts have them all


@lru_cache(maxsize=8)
def _templates(columns: frozenset[str] | None = None) -> jinja2.Environment:
    """For a notebook, give the tables' `columns`: advice is then worded in keywords."""

    def worded(value: object) -> object:
        return in_keywords(value, columns) if columns is not None and type(value) is str else value

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesope.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=worded,
    )
    environment.globals.update(
        cautions=cautions,
        charts=page_charts,
        designs=design_sentences,
        forests=forests,
        frontiers=frontiers,
        sheets=spreadsheets,
        times=time_sentences,
        status_words=wording.VERDICT_WORDS | ADVICE_WORDS,
        in_notebook=columns is not None,
        groups=group_tables,
        reasons=reasons,
        say=sentences,
        tables=tables,
        terms=terms,
        wording=wording,
        most_candidates=MOST_CANDIDATES,
        most_periods=MOST_PERIODS,
        most_rows=MOST_ROWS,
    )
    return environment


def notebook_review(review: Review) -> str:
    """The report's first screen."""
    page = _templates(terms.columns(review)).get_template("notebook.html")
    found = cautions.cautions(review)
    return page.render(review=review, candidates=terms.ranked(review), warnings=found, brief=None)


def notebook_brief(brief: Brief) -> str:
    return _templates(frozenset()).get_template("notebook.html").render(brief=brief)


def render_report(review: Review, draws: NamedDraws, tree: xr.DataTree) -> str:
    page = _templates().get_template("report.html")
    return page.render(
        review=review,
        candidates=terms.ranked(review),
        warnings=cautions.cautions(review),
        plan=_plan(review, draws),
        what_if=sliders.what_if(review, draws, MOST_CANDIDATES),
        confusion=confusions.excerpt(tree) if review.mappers else None,
        smallest_printed=confusions.SMALLEST_PRINTED,
        command=provenance.saving_command(review.provenance),
    )


def _plan(review: Review, draws: NamedDraws) -> tables.TextTable | None:
    """A result saved before there were plans keeps the advice that it was given."""
    names = [name for name, policy in terms.ranked(review).items() if policy.next_step]
    if not (names and review.decision):
        return None
    found = outcomes(replace(review, has_shift=False), draws)  # spares explaining each intent
    table = group_tables.plan({name: found[name][1] for name in names[:MOST_ROWS]}, USUAL_POWER)
    idle = ["Target rows"] * ("target" not in review.inputs) + ["Audits"] * (not review.mappers)
    return table.without(idle)
