"""Say which values break a rule. A log is searched only after its reduction has met one."""

import re

import narwhals as nw

from bayesope.data.engines.table import ROW, Field
from bayesope.data.names import listing, quoted, rows_phrase
from bayesope.data.scan.plan import Plan, Rule
from bayesope.problems import InputError

_GROUPED_DIGITS = re.compile(r"\d[.,'\s]\d{3}(\D|$)")


def check_values(plan: Plan) -> None:
    broken = {f"rule{n}": _broken(rule).cast(nw.Float64) for n, rule in enumerate(plan.rules)}
    counts = plan.table.fetch(plan.rows().select(**broken).select(nw.all().sum()))
    for rule, (count,) in zip(plan.rules, counts.values(), strict=True):
        if count > 0:
            raise InputError(_message(plan, rule, count))


def _broken(rule: Rule) -> nw.Expr:
    return ~rule.holds.fill_null(False)


def _message(plan: Plan, rule: Rule, count: float) -> str:
    table = plan.table
    shown = {f"shown{n}": Field(column, "text") for n, column in enumerate(rule.columns)}
    bad = plan.rows(shown, numbered=True).filter(_broken(rule)).select(ROW, *shown)
    first = table.fetch(bad.top_k(1, by=ROW, reverse=True))
    row = int(first.pop(ROW)[0])
    values = [str(column[0]) for column in first.values()]
    names = [table.columns[column] for column in rule.columns]
    message = (
        f"In {table.name}, {'column' if len(names) == 1 else 'columns'} {listing(names)} should "
        f"hold {rule.wanted}, which fails on {rows_phrase(count)}. "
        + (f"The first is {table.place(row)}: " if row else "One is ")
        + ", ".join(quoted(value) if value.strip() else "empty or NaN" for value in values[:12])
        + ". "
    )
    if rule.list_all:
        distinct = table.fetch(bad.select(*shown).unique().sort(*shown).head(21))
        keys = [", ".join(key) for key in zip(*distinct.values(), strict=True)]
        more = " and more" if len(keys) > 20 else ""
        return f"{message}Unmatched: {listing(keys[:20], 20)}{more}. Make the two agree."
    if any(_GROUPED_DIGITS.search(value) and not value.startswith("0") for value in values):
        message += "Write numbers without thousands separators. "
    return message + "Correct or remove those rows."
