"""Advice as a Python user would type it: `time="day"` in place of `--time day`."""

import re
from collections.abc import Collection
from dataclasses import fields

from bayesope.options.declaration import declaration, flag_of
from bayesope.options.model import SamplerSettings
from bayesope.options.verbs import EvaluateOptions

_FLAG = re.compile(r"(?<![\w-])(--[a-z][a-z-]*[a-z])(?: (\w+))?")
_COMMAND = re.compile(r"`bayesope (\w+)( --grades)?`")
_KEYWORDS = {flag_of(x.name): f"SamplerSettings({x.name}=)" for x in fields(SamplerSettings)}
_KEYWORDS |= {"--details": "summary(details=True)", "--no-simultaneous": "simultaneous=False"}
_KEYWORDS |= {
    flag_of(each.name): f"{each.name}={'True' * ('metavar' not in flag)}"
    for each in fields(EvaluateOptions)
    if (flag := declaration(each).flag)
}


def in_keywords(text: str, columns: Collection[str] = ()) -> str:
    """A flag's next word is its value if it is one of the `columns`."""

    def keyword(found: re.Match[str]) -> str:
        typed, word = _KEYWORDS.get(found[1], found[1]), found[2]
        if word in columns and typed.endswith("="):
            return f'{typed}"{word}"'
        return f"{typed} {word}" if word else typed

    text = _COMMAND.sub(lambda x: f"bayesope.{x[1]}({'grades=True' * bool(x[2])})", text)
    return _FLAG.sub(keyword, text)
