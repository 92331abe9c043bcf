"""Figures draw without a warning, show the result's numbers, and keep their labels apart."""

import io
from itertools import pairwise

import pytest
from matplotlib.figure import Figure

import bayesope
from bayesope.records import Interval
from bayesope.report import lettering, plots
from bayesope.report.forests import Forest
from tests import worlds


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=40)
    return figure


@pytest.mark.parametrize(
    "kind", ["shares", "psi", "values", "lift", "confusion", "checks", "ranks"]
)
def test_every_plot_draws_labels_that_look_like_formulas(hostile, kind):
    assert isinstance(drawn(getattr(hostile, f"plot_{kind}")()), Figure)


def test_points_lie_beside_their_labels(hostile):
    (axes,) = hostile.plot_psi().axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert sorted(labels) == sorted(worlds.HOSTILE)
    shift, points = hostile.to_dict()["shift"], {line.get_label(): line for line in axes.lines}
    assert list(points["Posterior"].get_xdata()) == [
        shift[label]["psi"]["estimate"] for label in labels
    ]
    assert list(points["Spectral"].get_xdata()) == pytest.approx(
        [shift[label]["spectral_psi"] for label in labels]
    )


def test_confusion_for_chosen_intents(result):
    image = result.plot_confusion(["travel", "billing"]).axes[0].images[0].get_array() ** 2
    assert image[0].tolist() == pytest.approx([0.9, 0.05, 0.05], abs=0.02)
    with pytest.raises(bayesope.InputError, match="parking"):
        result.plot_confusion(["parking"])


def test_150_long_and_foreign_labels_stay_apart():
    stems = [
        "退款申请",
        "возврат платежа",
        "استرداد",
        "रिफंड",
        "a very long name " * 3 + "{}" + " and more" * 3,
    ]
    labels = [stems[n % 5].format(n) + ("" if n % 5 == 4 else f" {n}") for n in range(150)]
    entries = [Interval(n, n - 1, n + 1) for n in range(150)]
    figure = drawn(plots.forest(Forest("Title", "Axis", labels, {"Posterior": entries})))
    ticks = [axes.get_yticklabels() for axes in figure.axes]
    assert len({tick.get_text() for panel in ticks for tick in panel}) == 150
    for axes, panel in zip(figure.axes, ticks, strict=True):
        assert axes.get_position().width > 0.12
        boxes = [tick.get_window_extent() for tick in panel]
        assert all(above.y0 >= below.y1 - 1 for above, below in pairwise(boxes))


def test_labels_that_no_font_has_are_numbered(monkeypatch):
    monkeypatch.setattr(lettering, "_upright_families", list)
    labels = ["退款", "账单", "travel"]
    assert lettering.Lettering(labels).ticks(labels) == ["?? #3", "?? #2", "travel"]
