"""What the report says, how it behaves in a real browser, and users' text wherever it is shown."""

import base64
import html
import io
import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import bayesope
from bayesope.problems import Finding
from bayesope.report import cautions
from tests import worlds

# By name, the best comes last but one. `hasty` gains most and costs too much.
CANDIDATES = {
    "alpha": (0.6, 0.6, 0.4),
    "beta": (0.7, 0.5, 0.35),
    "fickle": (0.9, 0.9, 0.9),
    "gamma": (0.52, 0.5, 0.48),
    "hasty": (0.9, 0.9, 0.02),
    "mild": (0.65, 0.5, 0.45),
    "wise": (0.9, 0.9, 0.3),
    "yonder": (0.1, 0.1, 0.9),
}
ANSWERS = "all('#answers tbody tr').map((row) => [...row.cells].map((cell) => cell.textContent))"
SHARES = "all('#sliders output').map((output) => output.textContent)"
THUMBS = "all('#sliders input').map((slider) => slider.valueAsNumber.toFixed(1) + '%')"
# Elements that reach past the page's edge, or whose contents reach past their own.
CUT = """all('details').forEach((details) => details.open = true);
all('main *').filter((each) => each.getBoundingClientRect().right > innerWidth + 0.5
  || each.matches('td, th, dd, li') && each.scrollWidth > each.clientWidth + 1
).map((each) => each.outerHTML.slice(0, 150))"""


def text_of(page):
    """Without the styles, the scripts and the tags."""
    body = re.search("<main>(.*)</main>", page, re.S)[1]
    return " ".join(html.unescape(re.sub("<.*?>", " ", body, flags=re.S)).split())


def first_screen(page):
    return text_of(
        page.replace('<section id="reasons">', "</main>").split("</main>")[0] + "</main>"
    )


def launch_tables():
    rng = np.random.default_rng(0)
    intent = rng.choice(3, 20_000, p=worlds.SOURCE)
    log = worlds.decisions(rng, intent, policies=CANDIDATES).rename(columns={"reward": "solved"})
    second = log.policy_fickle > 0.5
    log = log.assign(
        intent=np.array(worlds.INTENTS)[intent],
        day=np.datetime64("2026-01-05") + 7 * (log.index.to_numpy() % 6) * np.timedelta64(1, "D"),
        country=rng.choice(["Chile", "Japan"], len(log), p=[0.9, 0.1]),
        cost=1 + 0.5 * ((intent == 2) & ~second),
        views=1 + 4 * intent,
    )
    log.loc[(log.country == "Japan") & (log.policy_wise > 0.5), "solved"] = 0
    counts = {"intent": worlds.INTENTS, "count": np.multiply(worlds.TARGET, 4_000).round()}
    return log, pd.DataFrame(counts)


@pytest.fixture(scope="module")
def launch():
    """Its margin is the estimate of `mild`, which is surely better all the same."""
    options = {"time": "day", "segment": "country", "guardrail": "cost<=+9%"}
    found = bayesope.evaluate(*launch_tables(), reward="solved", **options)
    return found.judge(f"{100 * found.policies['mild'].relative_lift.estimate:.1f}%")


@pytest.fixture(scope="module")
def ratio():
    options = {"per": "views", "policies": ["fickle", "mild", "wise"], "baseline": "mild"}
    return bayesope.evaluate(*launch_tables(), reward="solved", sequential=True, **options)


@pytest.fixture(scope="module")
def backtest():
    log = launch_tables()[0].drop(columns="intent")
    return bayesope.backtest(log, reward="solved", time="day", policies=["wise"])


def drag(tab, slider, *stops):
    tab.run(
        f"""const slider = all('#sliders input')[{slider}];
        for (const stop of {list(stops)}) {{
          slider.value = stop; slider.dispatchEvent(new Event('input'));
        }}
        slider.dispatchEvent(new Event('change'))"""
    )


def brightness(tab, query):
    """Of each pixel of the first such element, from 0 to 1."""
    box = tab.run(
        f"""const element = all('{query}')[0]; element.scrollIntoView();
        const {{x, y, width, height}} = element.getBoundingClientRect();
        ({{x: x + scrollX, y: y + scrollY, width, height, scale: 1}})"""
    )
    image = base64.b64decode(tab.send("Page.captureScreenshot", clip=box)["data"])
    return imread(io.BytesIO(image))[..., :3].mean(-1)


def test_the_page_is_whole_and_small(saved):
    page = (saved / "report.html").read_text("utf-8")
    assert len(page.encode()) < 1_000_000
    links = re.findall('(?:src|href)="(.*?)"', page)
    assert all(
        link.startswith("data:") or f'id="{link.removeprefix("#")}"' in page for link in links
    )
    parts = "decision", "reasons", "what-if", "evidence", "assumptions", "reproduce"
    order = [page.index(f'id="{part}"') for part in parts]
    assert order == sorted(order)
    summary = json.loads((saved / "summary.json").read_bytes())
    assert summary["inputs"]["log"]["fingerprint"] in page
    assert f"numpyro {summary['provenance']['versions']['numpyro']}" in page


def test_the_first_screen_says_what_ships_and_why_the_others_do_not(launch):
    said, wise = first_screen(launch.to_html()), launch.policies["wise"]
    headline = f'Ship wise: it raises "solved" by {wise.relative_lift.estimate:.1%}'
    assert said.startswith(headline)
    assert launch.summary().startswith(headline)
    assert f"With wise {wise.value.estimate:.3f}" in said
    for pattern in (
        r'Ship wise \S+ Better than the current policy[^.]*\.\d%[^.]*\. [^.]*"country" is Japan',
        r"Ship beta \S+ Good enough, but behind wise",
        r"Cannot tell mild \S+ The chance that it is better is >99%, but it must pass the margin",
        r"Do not ship gamma \S+ Falls short of the margin",
        r"Do not ship fickle \S+ Worse .* travel grew from 10% to 60% of traffic, and it loses",
        r'Do not ship hasty \S+ Better, but breaks a guardrail: "cost" changes by \+1\d',
        r"Ship wise .* For the log's mix of country.* Ship beta",
        r"some segments are harmed. These change no verdict",
        r"Not tested : whether the log has the right chance",
    ):
        assert re.search(pattern, said), (pattern, said)
    assert not re.search("target|mapper|logging|posterior|shift|propensit", said, re.I)


def test_the_page_has_each_part_of_a_launch_review(launch, ratio):
    said = text_of(launch.to_html())
    for part in (
        "Lift of wise by week: stable",
        "Shares of the intents by week",
        "Japan (harmed)",
        "hasty cost Broken at most +9%",
        launch.policies["mild"].next_step.message,
        f"{launch.plan()['policies']['mild']['ab_test_rows']:,}",
        "The chance that some candidate marked Ship is no better",
    ):
        assert part in said
    daily = text_of(ratio.to_html())
    assert [each.count("single look") for each in (said, daily)] == [1, 0]
    assert f"{ratio.record.decision.of_intervals:.2f} times as wide" in daily
    assert daily.startswith('Ship wise: it raises "solved" per "views" by')
    assert {*re.findall(r"(\w+), by country", launch.summary(details=True))} == {*CANDIDATES}


def test_a_backtest_leads_its_page(backtest):
    tally, page = backtest.backtest.values.review, backtest.to_html()
    assert text_of(page).startswith(f"Backtest: {tally.hits} of {tally.trials} predictions held")
    assert page.index('class="conclusion"') < page.index('id="decision"')


def test_a_review_with_no_target_says_nothing_of_a_shift(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    worlds.plain_log().to_csv("log.csv", index=False)
    lift = bayesope.evaluate("log.csv").policies["good"].lift.estimate
    page = bayesope.evaluate("log.csv", min_lift=round(lift, 2)).to_html()
    assert "What would settle it" in page
    assert not re.findall("shift|target|today", text_of(page), re.I)
    printed = html.unescape(re.search("<pre>(.*?)</pre>", page)[1])
    assert command(*shlex.split(printed)[1:])[0] == 0
    assert Path("review/report.html").read_text("utf-8") == page


def test_a_warning_says_whether_it_holds_a_verdict_back():
    old = bayesope.load(Path(__file__).with_name("version_2"))
    said = first_screen(old.to_html())
    assert said.startswith("Nothing ships yet: the verdict on good is open")
    assert "The computation did not settle. This holds back the verdict on good, fickle." in said
    assert "rewards have changed since the log. These change no verdict." in said
    (unknown,) = cautions.cautions(replace(old.record, warnings=[Finding("small_log", "Few.")]))
    assert cautions.overview(old.record, [unknown]) == ["Small log. This changes no verdict."]


def test_two_counts_of_effective_rows_come_with_the_reason():
    intent = np.arange(400) < 12
    log = worlds.decisions(np.random.default_rng(0), intent * 1).assign(intent=intent)
    found = bayesope.evaluate(log, pd.DataFrame({"intent": [False, True], "count": [100, 900]}))
    plain = found.policies["good"].weights.effective_sample_size
    (weighed,) = (
        each.details["effective_sample_size"]
        for each in found.warnings
        if (each.code, each.policy) == ("weak_overlap", "good")
    )
    said = text_of(found.to_html())
    assert f"{plain:.1f}, then {weighed:.1f}" in said
    assert f"{plain:.1f} effective rows before the rows are weighed to match today's" in said


def test_many_candidates_are_grouped_by_cause():
    chances = {f"p{n}": n / 40 for n in [*range(6), *range(34, 41)]}
    log = worlds.decisions(np.random.default_rng(0), np.zeros(2_000, int), policies=chances)
    found = bayesope.evaluate(log)
    said, verdicts = first_screen(found.to_html()), [x.verdict for x in found.policies.values()]
    assert said.startswith("Ship p40")
    assert f"Ship {verdicts.count('ship') - 4} more Good enough, but behind p40: p36, p35" in said
    assert f"Do not ship {verdicts.count('do_not_ship')} more Worse than the current" in said


@pytest.mark.parametrize("size", [(1280, 720), (390, 844)])
def test_eight_verdicts_fit_the_first_screen_with_no_script(show, launch, size):
    tab = show(launch, *size, scripts=False)
    lines = tab.run("all('.standings li').map((line) => line.getBoundingClientRect().bottom)")
    assert len(lines) == 8
    assert max(lines) < size[1]
    assert tab.run(ANSWERS)[0][1].startswith(f"{launch.policies['wise'].value.estimate:.3f} [")


@pytest.mark.parametrize("kind", ["hostile", "ratio"])
def test_sliders_agree_with_what_if(show, kind, request):
    result = request.getfixturevalue(kind)
    tab = show(result)
    labels = tab.run("all('#sliders bdi').map((label) => label.textContent)")
    drag(tab, 0, 100)
    drag(tab, 2, 25)
    assert tab.run(SHARES) == ["75.0%", "0.0%", "25.0%"]
    expected = result.what_if({labels[0]: 0.75, labels[2]: 0.25})["policies"]
    rows = tab.run(ANSWERS)[:-1]
    assert len(rows) == 2
    for name, *cells in rows:
        for cell, key in zip(cells[:2], ("value", "lift"), strict=True):
            shown, wanted = re.findall(r"[-+\d.]+", cell), expected[name][key]
            # Half of the draws give a tail to about 1% of the width, and rounding adds up to 5%.
            assert [*map(float, shown)] == pytest.approx(
                [*wanted.values()], abs=0.08 * worlds.width(wanted)
            )


def test_sliders_start_at_the_decision_and_lose_nothing(show_in_chromium, result):
    tab = show_in_chromium(result)
    start, shares = tab.run(ANSWERS), tab.run(SHARES)
    now, best, change = tab.run("all('.tiles b').map((figure) => figure.textContent)")
    assert [x.split()[0] for x in (start[-1][1], *start[0][1:3])] == [now, best, change]
    drag(tab, 0, 100)
    drag(tab, 0, 80, float(shares[0][:-1]))
    assert [float(x[:-1]) for x in tab.run(SHARES)] == pytest.approx(
        [float(x[:-1]) for x in shares], abs=0.15
    )
    drag(tab, 1, 70)
    chosen = tab.run(ANSWERS), tab.run(SHARES)
    tab.leave_and_come_back()
    assert (tab.run(ANSWERS), tab.run(THUMBS)) == chosen == (tab.run(ANSWERS), tab.run(SHARES))
    assert chosen[0] != start
    tab.run("all('#what-if button')[1].click()")
    on_log = result.policies["good"].on_log.lift.estimate
    assert tab.run(ANSWERS)[0][2].startswith(f"{on_log:+.3f} [")
    tab.run("all('#what-if button')[0].click()")
    assert (tab.run(ANSWERS), tab.run(THUMBS)) == (start, shares)


@pytest.mark.parametrize("kind", ["launch", "hostile", "backtest"])
def test_nothing_is_cut_on_a_phone_or_on_paper(show, kind, request):
    tab = show(request.getfixturevalue(kind), 360, 700)
    assert tab.run(CUT) == []
    if hasattr(tab, "emulate"):
        tab.emulate(688, 1000, medium="print")  # A4, less its margins
        assert tab.run(CUT) == []


def test_print_has_the_folded_tables_and_the_chosen_mix(show_in_chromium, result):
    tab = show_in_chromium(result, scheme="dark")
    drag(tab, 0, 12)
    tab.run(
        "addEventListener('beforeprint', () => window.shut = all('details:not([open])').length)"
    )
    tab.send("Page.printToPDF", pageRanges="1")
    assert tab.run("[shut, all('details[open]').length]") == [0, 0]
    tab.emulate(688, 1000, medium="print", scheme="dark")
    printed = tab.run("all('#what-if')[0].innerText")
    assert all(part in printed for part in ("Your own mix", "12.0%", tab.run(ANSWERS)[0][2]))
    assert np.median(brightness(tab, "h1")) > 0.9


def test_text_and_charts_show_in_every_theme(show_in_chromium, launch):
    tab = show_in_chromium(launch, 400, 200)
    for scheme, forced in [("dark", "none"), ("dark", "active"), ("light", "active")]:
        tab.emulate(400, 200, scheme=scheme, forced=forced)
        for query in ("h1", ".mark", ".plot g"):
            pixels = brightness(tab, query)
            paper = np.median(pixels)
            assert (paper < 0.2) if scheme == "dark" else (paper > 0.9)
            assert (np.abs(pixels - paper) > 0.4).sum() > 40, (scheme, forced, query)


def test_labels_stay_text_in_the_page(show, hostile):
    tab = show(hostile)
    labels = tab.run("all('#sliders bdi').map((label) => label.textContent)")
    assert sorted(labels) == sorted(worlds.HOSTILE)
    assert tab.run("[all('img').length, all('script').length]") == [0, 2]
    text = tab.run("document.body.textContent")
    for label in ("<img src=x onerror=alert(1)>", "mapper_</script><b>$a^$", "{{7*7}}[/red]"):
        assert label in text


def test_labels_stay_text_in_the_terminal_and_a_notebook(hostile, monkeypatch):
    monkeypatch.setenv("COLUMNS", "130")
    text, table = hostile.summary(details=True), hostile._repr_html_()
    assert all(label in text for label in (*worlds.HOSTILE, "{{7*7}}[/red]", "\\x1b[2J"))
    assert "\x1b" not in text
    assert "<table" in table
    assert not re.search("<(script|img)", table)
    assert all(label in html.unescape(table.replace("<wbr>", "")) for label in worlds.HOSTILE)
