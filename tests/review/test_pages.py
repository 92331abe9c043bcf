"""The pages for time, for launches and for a shift, as their readers meet them in a browser."""

import base64
import io
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayesope
from tests import worlds
from tests.designs.test_eval_sets import eval_set

COUNTRIES = ["Brazil", "Chile", "Germany", "Japan", "Kenya"]
INTENTS = ("card_payment_wrong_exchange_rate", "internationalisation", "travel")
ALL_OPEN = "all('details').forEach((each) => each.open = true);"
# Words that lie on two lines. A break after a hyphen or an underscore is between words.
BROKEN_WORDS = """const walker = document.createTreeWalker(all('main')[0], NodeFilter.SHOW_TEXT);
const broken = [], range = document.createRange();
while (walker.nextNode()) for (const word of walker.currentNode.data.matchAll(/\\p{L}{2,24}/gu)) {
  if (walker.currentNode.parentElement.closest('pre') || /^sums:|^sha/.test(walker.currentNode.data)) continue;
  range.setStart(walker.currentNode, word.index);
  range.setEnd(walker.currentNode, word.index + word[0].length);
  const tops = [...range.getClientRects()].filter((box) => box.width > 1).map((box) => box.top);
  if (Math.max(...tops) - Math.min(...tops) > 5) broken.push(word[0]);
}
broken"""  # noqa: E501


def kept(result):
    result.to_html = cache(result.to_html)
    return result


def text(tab, query):
    return " ".join(" ".join(tab.run(f"all('{query}').map((x) => x.textContent)")).split())


def on_first_screen(tab, query):
    bottoms = tab.run(f"all('{query}').map((each) => each.getBoundingClientRect().bottom)")
    return bool(bottoms) and max(bottoms) < tab.run("innerHeight")


def fading_log(seed=0, rows=24_000):
    """Over twelve weeks the lift falls from 0.08 to 0.02, by less than a week's noise at a time."""
    rng = np.random.default_rng(seed)
    week, action = rng.integers(12, size=rows), rng.integers(2, size=rows)
    gain = (0.08 - 0.06 * week / 11) / 0.4
    log = pd.DataFrame({"reward": 1 * (rng.random(rows) < 0.3 + gain * (action - 0.5))})
    log["day"] = np.datetime64("2026-01-05") + 7 * week * np.timedelta64(1, "D")
    return log.assign(propensity=0.5, policy_new=np.where(action, 0.9, 0.1))


@pytest.fixture(scope="module")
def fading():
    return kept(bayesope.backtest(fading_log(), time="day"))


@pytest.fixture(scope="module")
def launch():
    """The second action pays, but loses a little in Chile and much in Kenya. It also costs."""
    rng, rows = np.random.default_rng(0), 40_000
    country, action = rng.choice(5, rows, p=[0.3, 0.25, 0.2, 0.15, 0.1]), rng.integers(2, size=rows)
    rate = 0.4 + action * np.array([0.25, -0.08, 0.25, 0.25, -0.3])[country]
    log = pd.DataFrame({"solved": 1 * (rng.random(rows) < rate), "cost": 1 + 0.2 * action})
    for at, chance in enumerate([0.99, 0.9, 0.7, 0.6, 0.3, 0.1]):
        log[f"policy_recommendation_model_{at}"] = np.where(action, chance, 1 - chance)
    log = log.assign(propensity=0.5, country=np.array(COUNTRIES)[country])
    return kept(bayesope.evaluate(log, reward="solved", segment="country", guardrail="cost<=+5%"))


@pytest.fixture(scope="module")
def reversed_lift():
    """`fickle` won on the log. Today its lift is a little below 0, and unsure."""
    rng = np.random.default_rng(0)
    intent = rng.choice(3, 6_000, p=worlds.SOURCE)
    log = worlds.decisions(rng, intent).assign(intent=np.array(INTENTS)[intent])
    target = pd.DataFrame({"intent": INTENTS, "count": [385, 250, 365]})
    return kept(bayesope.evaluate(log, target))


@pytest.fixture(scope="module")
def shift():
    rng, names = np.random.default_rng(0), [f"topic_{n}" for n in range(30)]
    counts = (rng.integers(200, 4_000, 30) for _ in range(2))
    return kept(bayesope.estimate_shift(*({"intent": names, "count": each} for each in counts)))


@pytest.fixture(scope="module")
def models():
    return kept(bayesope.evaluate(eval_set(), baseline="small", guardrail="cost<=4"))


def test_a_fading_lift_is_named_and_the_figures_are_a_forecast(show, fading):
    tab = show(fading, 390, 844)
    assert "Its lift is fading" in text(tab, ".standings")
    assert "a forecast for the week of 2026-03-30" in text(tab, ".lead")
    assert on_first_screen(tab, ".conclusion, .lead, .standings li")
    assert not re.findall(r"shift|target|\bstable", text(tab, "main"), re.I)


def test_a_backtest_shows_the_range_that_it_tested_and_concludes(show, fading):
    tab = show(fading)
    rows = tab.run(
        """[...all('#trials table').at(-1).tBodies[0].rows].map(
          (row) => [...row.cells].map((cell) => cell.textContent))"""
    )
    assert len(rows) == 22
    for *_, predicted, observed, hit in rows:
        _, lower, upper = map(float, re.findall(r"[-\d.]+", predicted))
        assert (lower <= float(observed) <= upper) == (hit == "yes")
    assert re.fullmatch(
        r"Trust the forecast for one week at most: .* new is fading\.", text(tab, ".conclusion")
    )


def test_a_launch_shows_every_candidates_segments_the_worst_harm_and_the_guardrail(show, launch):
    tab = show(launch)
    assert len(tab.run("all('.segments').map((each) => each.textContent)")) == 6
    firsts = tab.run(
        "all('.segments tbody tr:first-child td:first-child').map((x) => x.textContent)"
    )
    assert firsts.count("Kenya (harmed)") == 4
    worst = launch.policies["recommendation_model_0"].by_segment["country"]["Kenya"].lift
    harm = text(tab, ".harm")
    assert 'model_0, where "country" is Kenya: mean "solved" changes by' in harm
    assert f"({worst.lower:+.3f} to {worst.upper:+.3f})" in harm
    assert on_first_screen(tab, ".harm")
    cards = tab.run("all('.card').map((card) => card.textContent)")
    assert sum('breaks a guardrail: "cost"' in card for card in cards) == 2
    assert all('"cost"' in card for card in cards)


@pytest.mark.parametrize("margin", [0.01, "2%"])
def test_an_open_verdict_is_hedged_and_in_the_margins_unit(show, reversed_lift, margin):
    result = reversed_lift.judge(margin)
    fickle = result.policies["fickle"]
    assert fickle.lift.estimate < 0 < fickle.lift.upper and fickle.on_log.lift.lower > 0
    tab = show(result)
    assert "and it may lose there" in text(tab, ".standings")
    said = text(tab, "h1, .tiles div:last-child, .standings, .card") + fickle.reason
    signed = re.findall(r"(?<![\w-])[-+][\d.]*\d(%?)", said)
    assert len(signed) > 10 and set(signed) == {"%" * isinstance(margin, str)}


def test_what_grew_and_what_shrank_comes_first(show, shift):
    tab = show(shift, 390, 844)
    change = {x: y.target_share.estimate - y.source_share.estimate for x, y in shift.shift.items()}
    firsts = tab.run("all('.moved p:first-of-type bdi').map((name) => name.textContent)")
    assert firsts == [max(change, key=change.get), min(change, key=change.get)]
    assert on_first_screen(tab, ".moved")


@pytest.mark.parametrize("kind", ["launch", "reversed_lift", "fading", "models"])
def test_no_word_breaks_on_a_phone(show, kind, request):
    tab = show(request.getfixturevalue(kind), 390, 844)
    assert tab.run(ALL_OPEN + BROKEN_WORDS) == []
    assert tab.run("document.documentElement.scrollWidth <= innerWidth")


def test_a_control_with_the_focus_is_not_hidden(show, reversed_lift):
    tab = show(reversed_lift, 390, 500)
    covered = """const box = slider.getBoundingClientRect();
        document.elementFromPoint(box.left + 9, box.top + box.height / 2) !== slider"""
    first = "const slider = all('#sliders input')[0];"
    assert tab.run(f"{first} scrollBy(0, slider.getBoundingClientRect().top - 30); {covered}")
    tab.run(
        f"{first} slider.focus(); slider.dispatchEvent(new Event('focusin', {{bubbles: true}}))"
    )
    assert not tab.run(f"{first} {covered}")


def test_a_touch_that_scrolls_moves_no_slider(show_in_chromium, reversed_lift):
    tab = show_in_chromium(reversed_lift, 390, 844)
    tab.send("Emulation.setTouchEmulationEnabled", enabled=True)

    def swipe(across, up):
        x, y, top = tab.run(
            """const slider = all('#sliders input')[1]; slider.scrollIntoView({block: 'center'});
            const box = slider.getBoundingClientRect();
            [box.left + 0.8 * box.width, box.top + box.height / 2, scrollY]"""
        )
        for kind, part in [("touchStart", 0), *(("touchMove", n / 8) for n in range(1, 9))]:
            point = {"x": x + part * across, "y": y - part * up}
            tab.send("Input.dispatchTouchEvent", type=kind, touchPoints=[point])
        tab.send("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
        return tab.run("scrollY") > top, tab.run("all('#sliders input').map((x) => x.value)")

    start = tab.run("all('#sliders input').map((x) => x.value)")
    assert swipe(-40, 0)[1] != start
    tab.run("all('#what-if button')[0].click()")
    assert swipe(5, 150) == (True, start)
    assert text(tab, "#mix-name") == "Today's traffic"
    tab.send("Emulation.setTouchEmulationEnabled", enabled=False)


def test_every_table_has_a_csv(show, launch):
    tab = show(launch)
    assert (
        tab.run(
            """all('table:not(.shades)').filter((table) => !table.closest('#answers')
          && !table.nextElementSibling.querySelector('a[download]')).length"""
        )
        == 0
    )
    links = dict(tab.run("all('a[download]').map((link) => [link.download, link.href])"))
    tables = {
        x: pd.read_csv(io.BytesIO(base64.b64decode(y.split(",")[1]))) for x, y in links.items()
    }
    pd.testing.assert_frame_equal(tables["segments.csv"], launch.to_frame("segments").reset_index())
    shown = tables["lift-over-the-current-policy.csv"].set_index("Policy")["Lift, lower"]
    assert shown.to_dict() == pytest.approx(launch.to_frame()["lift_lower"].to_dict(), abs=1e-3)


def test_an_eval_sets_page_has_its_frontier_and_no_logging_policy(show, models):
    tab = show(models)
    assert not re.findall("current|logging|right chance", text(tab, "main"), re.I)
    places = dict(
        tab.run("all('.field span').map((x) => [x.title, x.getBoundingClientRect().left])")
    )
    places["limit"] = tab.run("all('.limit')[0].getBoundingClientRect().left")
    assert sorted(places, key=places.get) == ["small", "router", "dear", "limit", "large"]
    assert "dear (dominated)" in text(tab, ".frontier .legend")


def test_a_notebook_shows_the_first_screen_and_styles_nothing_else(show, launch):
    first = text(show(launch), "h1, .tiles, .standings")
    around = f"<!doctype html><meta charset=utf-8><title></title><p>Beside{launch._repr_html_()}"
    tab = show(around)
    assert text(tab, "h1, .tiles, .standings") == first
    assert tab.run("getComputedStyle(all('.tiles')[0]).display") == "grid"
    assert tab.run("getComputedStyle(all('p')[0]).marginTop") == "16px"
    assert not re.search("--[a-z]", text(tab, ".bayesope"))
