"""A short answer as a comment for a pull request. Users' text stays text, and pings nobody."""

import re

from bayesope.report.briefs import ADVICE_WORDS, Brief, Line
from bayesope.report.tables import TextTable
from bayesope.wording import VERDICT_WORDS, printable

# What GitHub turns into a mention, a reference, a link or an emoji, even after a backslash.
_LIVE = re.compile(r"([\w.:/@#+-]*(?:@\w|#\d|://|www\.|:[\w+-]+:|GH-\d)[\w.:/@#+-]*)", re.I)
_MARKUP = re.compile(r"[\\`*~|$#]|(?<![^\W_])_|_(?![^\W_])|\[(?![-+\d.,% ]+\](?![(\[:]))")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escaped(text: str) -> str:
    text = re.sub(r"`(bayesope [a-z -]+)`", r"\1", text)
    return "".join(
        f"`{part}`" if at % 2 else _MARKUP.sub(r"\\\g<0>", part).translate(_ENTITIES)
        for at, part in enumerate(_LIVE.split(printable(text)))
    )


def as_markdown(brief: Brief) -> str:
    shares = [Line("Shift", _in_words(brief.shares))] if brief.shares and brief.values else []
    table = brief.values or brief.shares
    blocks = [
        f"### {escaped(brief.headline)}",
        "\n".join(map(_item, brief.verdicts)),
        _table(table) if table else "",
        "\n".join(map(_item, [*shares, *brief.notes])),
        escaped(brief.footer),
    ]
    return "\n\n".join(filter(None, blocks))


def _item(line: Line) -> str:
    status = (VERDICT_WORDS | ADVICE_WORDS).get(line.status)
    label = f"{line.label.strip()}: {status}." if status else f"{line.label.strip()}:"
    return f"- **{escaped(label)}** {escaped(line.text)}"


def _table(table: TextTable) -> str:
    sides = ["---" if at in table.text_columns else "--:" for at in range(len(table.header))]
    header, *rows = ([*map(escaped, row)] for row in (table.header, *table.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, sides, *rows))


def _in_words(shares: TextTable) -> str:
    told = [
        f"{intent} {before} to {after}" + "".join(f", psi {each}" for each in psi)
        for intent, before, after, *psi in shares.rows
    ]
    return "; ".join(told) + "."
