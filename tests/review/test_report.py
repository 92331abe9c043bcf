"""The report in a real browser, and users' text everywhere that it is shown."""

import html
import json
import re
import shutil
import subprocess

import pytest

from tests import worlds

# The page is loaded in a frame as narrow as a phone, which a headless window cannot be.
HARNESS = """<!doctype html><meta charset="utf-8"><pre id="found"></pre>
<iframe style="width:360px;height:700px;border:0" srcdoc="{page}"></iframe>
<script>
onload = () => {{
  const page = frames[0].document, all = (query) => [...page.querySelectorAll(query)];
  const cells = (row) => [...row.cells].map((cell) => cell.textContent);
  const answers = () => all("#answers tbody tr").map(cells);
  const move = (slider, to) => {{ slider.value = to; slider.dispatchEvent(new Event("input")); }};
  all("details").forEach((details) => details.open = true);
  const found = {{start: answers(), text: page.body.innerText, trouble: frames[0].trouble}};
  found.labels = all("#sliders bdi").map((label) => label.textContent);
  move(all("#sliders input")[0], 100);
  move(all("#sliders input")[2], 25);
  found.moved = answers();
  found.shares = all("#sliders output").map((output) => output.textContent);
  all("#mix button")[0].click();
  found.reset = answers();
  found.overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  found.images = all("img").length;
  found.scripts = all("script").length;
  document.getElementById("found").textContent = JSON.stringify(found);
  document.querySelector("iframe").remove();
}};
</script>"""
WATCH = """<script>var trouble = [];
onerror = alert = (what) => trouble.push(String(what));
addEventListener("securitypolicyviolation", (event) => trouble.push(event.blockedURI));
</script>"""


def browse(page, folder):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("needs Chromium (apt-get install chromium)")
    harness = folder / "harness.html"
    watched = page.replace("<head>", f"<head>{WATCH}", 1)
    harness.write_text(HARNESS.format(page=html.escape(watched)), "utf-8")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={folder / 'profile'}", *offline]
    shown = subprocess.run(
        [browser, *flags, "--dump-dom", harness.as_uri()],
        capture_output=True,
        timeout=120,
        check=True,
    )
    return json.loads(
        html.unescape(re.search('id="found">(.*?)</pre>', shown.stdout.decode(), re.S)[1])
    )


@pytest.fixture(scope="module")
def seen(hostile, tmp_path_factory):
    return browse(hostile.to_html(), tmp_path_factory.mktemp("browser"))


def test_the_page_is_whole_and_small(saved):
    page = (saved / "report.html").read_text("utf-8")
    assert len(page.encode()) < 1_000_000
    assert all(link.startswith(("#", "data:")) for link in re.findall('(?:src|href)="(.*?)"', page))
    order = [
        page.index(f'id="{part}"')
        for part in ("verdict", "evidence", "assumptions", "warnings", "reproduce")
    ]
    assert order == sorted(order)
    assert "<h1>Ship good. Do not ship fickle.</h1>" in page
    summary = json.loads((saved / "summary.json").read_bytes())
    assert summary["inputs"]["log"]["fingerprint"] in page
    assert f"numpyro {summary['provenance']['versions']['numpyro']}" in page


def test_the_page_loads_cleanly_and_fits_a_phone(seen):
    assert seen["trouble"] == []
    assert seen["overflow"] == 0


def test_sliders_agree_with_what_if(seen, hostile):
    assert seen["shares"] == ["75.0%", "0.0%", "25.0%"]
    expected = hostile.what_if({seen["labels"][0]: 0.75, seen["labels"][2]: 0.25})["policies"]
    for (_, *cells), policy in zip(seen["moved"][:-1], expected.values(), strict=True):
        for cell, key in zip(cells[:2], ("value", "lift"), strict=True):
            shown = [float(number) for number in re.findall(r"[-+\d.]+", cell)]
            assert shown == pytest.approx(
                list(policy[key].values()), abs=0.03 * worlds.width(policy[key]) + 5e-4
            )
    assert seen["reset"] == seen["start"] != seen["moved"]


def test_labels_stay_text_in_the_page(seen):
    assert seen["labels"] == sorted(worlds.HOSTILE)
    assert seen["images"] == 0
    assert seen["scripts"] == 3  # the draws, the sliders and this test's own
    for text in ("<img src=x onerror=alert(1)>", "mapper_</script><b>$a^$", "{{7*7}}[/red]"):
        assert text in seen["text"]


def test_labels_stay_text_in_the_terminal_and_a_notebook(hostile, monkeypatch):
    monkeypatch.setenv("COLUMNS", "130")
    text, table = hostile.summary(), hostile._repr_html_()
    assert all(label in text for label in (*worlds.HOSTILE, "{{7*7}}[/red]", "\\x1b[2J"))
    assert "\x1b" not in text
    assert "<table>" in table
    assert not re.search("<(script|img)", table)
    assert all(label in html.unescape(table) for label in worlds.HOSTILE)
