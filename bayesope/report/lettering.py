"""Users' labels as matplotlib can draw them: in fonts that have their letters, and short."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from matplotlib import font_manager

from bayesope.wording import printable

BASE_FONT = "DejaVu Sans"  # comes with matplotlib
WIDEST = 30  # in Latin letters


class Lettering:
    """Fonts for a set of labels, and those labels as they can be drawn."""

    def __init__(self, labels: Iterable[str]) -> None:
        self.missing = {ord(c) for label in labels for c in printable(label)} - _glyphs(BASE_FONT)
        self.families = [BASE_FONT]
        for family in _upright_families():
            if not self.missing:
                break
            if self.missing & _glyphs(family):
                self.families.append(family)
                self.missing -= _glyphs(family)

    @property
    def style(self) -> dict[str, Any]:
        """Keywords for any text that holds a label."""
        return {"fontfamily": self.families, "parse_math": False, "usetex": False}

    def text(self, label: str) -> str:
        return "".join("?" if ord(c) in self.missing else c for c in printable(label))

    def title(self, title: str) -> str:
        return self.text(title) + ("  (? = a letter in no installed font)" if self.missing else "")

    def ticks(self, labels: Sequence[str]) -> list[str]:
        """Short labels. Those that look alike or lost a letter get their number in sorted order."""
        short = [_shorten(self.text(label)) for label in labels]
        uses, place = Counter(short), {label: at for at, label in enumerate(sorted(labels), 1)}
        return [
            f"{tick} #{place[label]}"
            if uses[tick] > 1 or self.text(label) != printable(label)
            else tick
            for tick, label in zip(short, labels, strict=True)
        ]


def _shorten(text: str) -> str:
    width = sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
    if width <= WIDEST:
        return text
    half = max(1, len(text) * (WIDEST // 2 - 1) // width)
    return f"{text[:half]}…{text[-half:]}"


def _upright_families() -> list[str]:
    names = {
        font.name
        for font in font_manager.fontManager.ttflist
        if font.style == "normal" and font.weight == 400
    }
    # Last Resort maps every character to a box, and colour fonts cannot be scaled.
    return sorted(name for name in names if "Last Resort" not in name and "Color" not in name)


@cache
def _glyphs(family: str) -> frozenset[int]:
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return frozenset(font_manager.get_font(path).get_charmap())
