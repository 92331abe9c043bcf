"""The short answers: in a terminal, in Markdown, in a spreadsheet and in a notebook."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from html import unescape

import nbformat
import numpy as np
import openpyxl
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from nbclient import NotebookClient

import bayesope
from bayesope.report.frames import PARTS
from bayesope.report.keywords import in_keywords
from bayesope.report.markdown import escaped
from tests import worlds

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
LABELS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "a|b", "*x* _y_ ~~z~~", "<b>&amp;", "[a](b)", "`c`"]
LABELS += ["![1](2)", "@octocat #12", "www.example.org", "$x$ \\", "café 退款"]


@pytest.fixture(scope="module")
def awkward():
    rng = np.random.default_rng(0)
    intent = rng.integers(len(LABELS), size=3_000)
    log = worlds.decisions(rng, intent % 3, policies=dict.fromkeys(LABELS[:1] + LABELS[4:8], 0.8))
    log["intent"] = np.array(LABELS)[intent]
    return bayesope.evaluate(log, {"intent": LABELS, "count": 100 + 50 * np.arange(len(LABELS))})


@pytest.mark.parametrize("width", [80, 100])
def test_two_candidates_at_ten_intents_fit_a_screen_with_their_warnings(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    rng = np.random.default_rng(0)
    intent = rng.choice(10, 300, p=[0.11] * 9 + [0.01])
    log = worlds.decisions(rng, intent % 3).assign(intent=intent, policy_good=0.3)
    found = bayesope.evaluate(log, {"intent": range(10), "count": [50] * 10}, shared_error=0.1)
    text, comment = found.summary(), found.to_markdown()
    assert len(text.splitlines()) <= 30 < len(found.summary(details=True).splitlines())
    assert len(comment.splitlines()) <= 20
    codes = {each.code for each in found.warnings}
    assert len(codes) > 2
    reasons = [each.reason for each in found.policies.values()]
    for part in (*codes, *reasons, "IS-lambda", "psi", "Next"):
        assert part in " ".join(text.split())
        assert part in unescape(GITHUB.render(comment))


@pytest.mark.parametrize("label", LABELS)
def test_a_label_stays_text_in_markdown(label):
    for frame in ("- **{}: Ship.** x", "| a |\n| - |\n| {} |"):
        page = GITHUB.render(frame.format(escaped(label)))
        plain = GITHUB.render(frame.format("LABEL"))
        assert unescape(re.sub("</?code>", "", page)) == plain.replace("LABEL", label)
        assert not re.search(r"@\w|#\d|www", re.sub("<code>.*?</code>", "", page))


def test_a_comment_has_no_markup_but_its_own(awkward):
    page = GITHUB.render(awkward.to_markdown())
    own = {"h3", "ul", "li", "strong", "p", "code", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<(\w+)", page)) <= own
    assert page.count("<td") == 3 * (len(awkward.policies) + 1)


def test_every_part_is_saved_as_csv(result, saved):
    for part in PARTS:
        read, frame = pd.read_csv(saved / "tables" / f"{part}.csv"), result.to_frame(part)
        assert (len(read), [*read]) == (len(frame), [*frame.index.names, *frame])
    lifts = pd.read_csv(saved / "tables" / "policies.csv")["lift"]
    assert lifts.tolist() == pytest.approx(result.to_frame()["lift"].tolist(), rel=1e-12)


def test_labels_stay_text_in_libreoffice(awkward, tmp_path):
    if not (program := shutil.which("soffice")):
        pytest.skip("needs LibreOffice (apt-get install libreoffice-calc-nogui)")
    awkward.save(tmp_path)
    (tmp_path / "raw.csv").write_text("intent\n=1+1\n")
    files = [
        tmp_path / "raw.csv",
        *(tmp_path / "tables" / f"{x}.csv" for x in ("shift", "policies")),
    ]
    command = [program, f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", "--headless"]
    command += ["--infilter=CSV:44,34,76", "--convert-to", "xlsx", "--outdir", tmp_path, *files]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    raw, shift, policies = (
        [*openpyxl.load_workbook(tmp_path / f"{x.stem}.xlsx").active.iter_rows(min_row=2)]
        for x in files
    )
    assert raw[0][0].data_type == "f", "LibreOffice runs no formula, so this shows nothing"
    assert {row[0].data_type for row in shift + policies} == {"s"}
    assert sorted(row[0].value.removeprefix("'") for row in shift) == sorted(LABELS)
    assert [row[1].value for row in shift] == pytest.approx(
        awkward.to_frame("shift")["psi"].tolist()
    )


def test_plan_and_what_if_are_typed_and_are_still_their_json(result):
    plan, mix = result.plan(min_lift="33%"), result.what_if({"travel": 1})
    assert plan.policies["good"].verdict == plan["policies"]["good"]["verdict"]
    assert mix.policies["good"].lift.lower == mix["policies"]["good"]["lift"]["lower"]
    for each in plan, mix, bayesope.compare(result, result):
        assert json.loads(json.dumps(each)) == each == pickle.loads(pickle.dumps(each))
        assert len(repr(each)) < 2_000 and "--" not in repr(each)
    assert len(repr(result.policies["good"])) < 200


def test_advice_in_python_names_keywords():
    advice = "Give --time day, --sequential or --baseline to `bayesope audit --grades`."
    assert in_keywords(advice, ["day"]) == (
        'Give time="day", sequential=True or baseline= to bayesope.audit(grades=True).'
    )


def test_a_notebook_runs(saved, tmp_path, monkeypatch):
    kernel = tmp_path / "kernels" / "here"
    kernel.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "here"}))
    for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    cells = [
        f"import bayesope; result = bayesope.load({str(saved)!r}); result",
        "result.plan(min_lift='33%')",
        "result.what_if({'travel': 1})",
        "result.policies['good']",
        "result.plot_lift()",
    ]
    book = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(book, kernel_name="here", timeout=120).execute()
    review, plan, mix, policy, plot = (cell.outputs[-1]["data"] for cell in book.cells)
    assert 'class="standings"' in review["text/html"] and "sequential=True" in review["text/html"]
    assert "What would settle it" in plan["text/html"] and "good" in mix["text/html"]
    assert all(len(each["text/plain"]) < 2_500 for each in (review, plan, mix, policy))
    assert "image/png" in plot
