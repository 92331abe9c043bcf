"""The manual's examples run, its links work, and its reference leaves nothing out.

A page's `python` and `sh` blocks run in order, in a folder with the demo's tables. `DATA` is the
folder of public data sets.
"""

import ast
import gzip
import re
import runpy
import shlex
import shutil
import sys
from dataclasses import fields
from functools import cache, partial
from inspect import signature
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import yaml

import bayesope
from bayesope.cli import arguments
from bayesope.cli.demo import write_tables
from bayesope.report.frames import PARTS
from bayesope.results.summary import Policy, Review
from experiments.evidence.arms import bucket_log
from tests import worlds
from tests.designs.test_actions import two_turns

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STUDIES = sorted(ROOT.glob("experiments/**/README.md"))
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.S | re.M)
NOT_RUN = re.compile(r"pip install |python run\.py |.* --encoder ")  # these need the network
KINDS = {"text", "sql", "toml", "yaml"}
SHORT = bayesope.SamplerSettings(num_chains=1, num_samples=100, thinning=1, retries=0)
TWO_CHAINS = bayesope.SamplerSettings(num_chains=2)

# Simulated events, and what Vowpal Wabbit 9.11.9 wrote and printed for the page's command. Its
# model was trained on other events, with `--cb_explore_adf -q UA --epsilon 0.2`.
VOWPAL_WABBIT, ITS_AVERAGE_LOSS = ROOT / "tests" / "vowpal_wabbit", -0.624339


def text_of(page):
    return page.read_text("utf-8")


def write_own_tables():
    """A reader's tables, with ids, features and text. Known intents spare the sampler."""
    rng = np.random.default_rng(0)
    for name, rows in {"log": 500, "target": 300, "examples": 90}.items():
        table, intent = worlds.traffic(rng, rows, worlds.SOURCE)
        table["intent"] = np.array(worlds.INTENTS)[intent]
        table["message"] = [f"about {x} number {n}" for n, x in enumerate(table["intent"])]
        if name == "log":
            table = table.join(worlds.decisions(rng, intent)[["reward", "propensity"]])
            table["id"], table["visits"] = table.index, rng.poisson(3, rows)
            for column in ("action", "choice_new", "country", "device"):
                table[column] = rng.choice(["a", "b"], rows)
        table.to_csv(f"{name}.csv", index=False)


def hide_intents():
    log = Path("log.csv")
    log.write_text(log.read_text().replace("intent", "truth", 1))


def fill_in_sheet():
    book, truth = openpyxl.load_workbook("sheet.xlsx"), pd.read_csv("log.csv")["truth"]
    for row_id, intent in book.worksheets[0].iter_rows(min_row=2, max_col=2):
        intent.value = truth[int(row_id.value)]
    book.save("sheet.xlsx")


OF_OWN_TABLES = re.compile("--audits sheet|--estimate-propensity|--examples")
BEFORE = {"bayesope audit log": hide_intents, "--audits sheet.xlsx": fill_in_sheet}


@pytest.fixture(scope="module")
def shared_fits():
    """`evaluate`, but plain reviews of the same files share one fit. Other fits are short."""
    evaluate, results = bayesope.evaluate, {}

    def content(path):
        held = Path(path).read_bytes()
        return gzip.decompress(held) if str(path).endswith(".gz") else held

    def shared(log, target=None, progress=None, **options):
        if options or not all(isinstance(table, str | Path) for table in (log, target)):
            short = {} if target is None else {"settings": SHORT}
            return evaluate(log, target, progress=progress, **short | options)
        if (key := (content(log), content(target))) not in results:
            results[key] = evaluate(log, target, progress=progress, settings=TWO_CHAINS)
            results[key].to_html = cache(results[key].to_html)
        return results[key]

    return shared


@pytest.fixture
def follow(request, tmp_path, monkeypatch, command, shared_fits):
    """Do what a page says, and return the names that its Python left."""
    write_tables(tmp_path)
    shutil.copytree(VOWPAL_WABBIT, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(bayesope, "evaluate", shared_fits)
    monkeypatch.setattr(
        bayesope, "estimate_shift", partial(bayesope.estimate_shift, settings=SHORT)
    )

    def run_line(line):
        if "DATA" in line:
            line = line.replace("DATA", shlex.quote(str(request.getfixturevalue("shared_data"))))
        words = shlex.split(line.partition(" > ")[0], comments=True)
        if not words or NOT_RUN.match(line):
            return
        for step in (step for start, step in BEFORE.items() if start in line):
            step()
        if words[:2] == ["python", "-m"]:
            monkeypatch.setattr(sys, "argv", words[2:])
            monkeypatch.delitem(sys.modules, f"{words[2]}.__main__", raising=False)
            runpy.run_module(words[2], run_name="__main__")
        else:
            assert words[0] == "bayesope", f"No way to run: {line}"
            status, _, error = command(*words[1:])
            assert status == 0, f"{line}\n{error}"

    def run_page(page):
        names, text = {"__name__": "__main__"}, text_of(page)
        for block in BLOCK.finditer(text):
            language, code = block.groups()
            monkeypatch.chdir(tmp_path)
            if OF_OWN_TABLES.search(code):
                (tmp_path / "own").mkdir(exist_ok=True)
                monkeypatch.chdir("own")
                write_own_tables()
            if language == "sh":
                for line in code.replace("\\\n", " ").splitlines():
                    run_line(line)
                continue
            if "DATA" in code:
                code = code.replace("DATA", request.getfixturevalue("shared_data").as_posix())
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # so that errors name the line
            exec(compile(lines_above + code, page, "exec"), names)
        return names

    yield run_page
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


# ArviZ draws with calls that newer matplotlib and xarray deprecate.
@pytest.mark.filterwarnings("ignore:Dataset.to_array is deprecated")
@pytest.mark.filterwarnings("ignore::matplotlib.MatplotlibDeprecationWarning")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name == "arviz.md"))
        for page in PAGES
        if BLOCK.search(text_of(page))
    ],
)
def test_examples_run(page, follow):
    follow(page)


def test_each_command_of_the_first_page_gives_a_verdict(follow, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    luck, is_new = rng.random(2_000), np.arange(2_000) % 2
    evals = pd.DataFrame({"reward_old": 1 * (luck < 0.5), "reward_new": 1 * (luck < 0.7)})
    judges = evals.rename(columns=lambda x: x.replace("reward", "judge")) + rng.random((2_000, 2))
    arms = {"variant": np.where(is_new, "b", "control"), "converted": luck < 0.5 + 0.2 * is_new}
    tables = {"ab": pd.DataFrame(arms), "evals": evals, "judged": judges.join(evals[:150])}
    tables |= {"chats": two_turns(2_000)[0], "bucket": bucket_log(rng, 80_000)[0]}
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    lines = re.findall(r"\| `bayesope (.*?)` \|", text_of(ROOT / "docs" / "start.md"))
    assert len(lines) == 6
    for line in lines:
        status, _, error = command(*line.split(), "--require-ship")
        assert status == 0, (line, error)


def test_the_ci_job_runs(follow, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = text_of(ROOT / "docs" / "routine.md")
    config, job = re.findall(r"```(?:toml|yaml)\n(.*?)```", page, re.S)
    Path("review.toml").write_text(config)
    assert command("evaluate", "log.csv", "--out", "last")[0] == 0
    steps = [each.get("run", "") for each in yaml.safe_load(job)["jobs"]["review"]["steps"]]
    ran = [command(*x.partition(" >")[0].split()[1:]) for x in steps if x.startswith("bayesope")]
    assert [out[:4] for _, out, _ in ran] == ["### "] * 2


def test_the_manual_stays_short():
    assert sum(len(text_of(page).split()) for page in PAGES) <= 15_700


def test_the_vowpal_wabbit_recipe_gives_its_own_estimate(follow):
    result = follow(ROOT / "docs" / "vowpal-wabbit.md")["result"]
    assert result.policies["new"].estimates["ips"] == pytest.approx(-ITS_AVERAGE_LOSS, abs=1e-5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_hides_in_another_kind_of_block(page):
    """tests/checks and tests/cells run the architecture's `py` block and the `sql` ones."""
    others = re.findall(r"^```(?!python\n|sh\n)(\w+)\n(.*?)^```", text_of(page), re.S | re.M)
    assert [code for _, code in others if re.search("^(bayesope|python) ", code, re.M)] == []
    assert page.name == "architecture.md" or {kind for kind, _ in others} <= KINDS


def prose_of(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.S)


def leads_somewhere(page, link):
    path, _, section = link.partition("#")
    if not (place := page.parent / path if path else page).exists() or not section:
        return place.exists()
    titles = re.findall(r"^#+ (.*)", prose_of(place), re.M)
    return section in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES + STUDIES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def sources(*folders):
    return [text_of(path) for folder in folders for path in (ROOT / folder).rglob("*.py")]


def test_the_code_points_to_pages_that_exist():
    code = "".join(sources("bayesope", "models", "experiments"))
    named = set(re.findall(r"\b(?:docs|experiments)/[\w/-]+\.md", code))
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def missing_from(section, names):
    """Of the words in code type, under one heading of the reference or all of them."""
    text = text_of(ROOT / "docs" / "reference.md")
    text = text.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else text
    assert names
    return set(names) - set(re.findall(r"[\w-]+", " ".join(re.findall(r"`(.*?)`", text))))


def test_the_reference_has_every_command_flag_and_keyword():
    parsers = arguments.parsers()[1]
    flags = {flag for parser in parsers.values() for flag in parser._option_string_actions}
    assert missing_from("Commands", parsers) == set()
    opposites = {flag.replace("--", "--no-") for flag in flags}
    assert missing_from(None, [*flags - {"-h"} - opposites, *bayesope.__all__]) == set()
    verbs = [getattr(bayesope, name) for name in bayesope.__all__ if name.islower()]
    keywords = {name for verb in verbs for name in signature(verb).parameters}
    unflagged = {name for name in keywords if f"--{name.replace('_', '-')}" not in flags}
    assert missing_from(None, unflagged) == set()


def test_the_reference_has_every_member_and_key():
    members = [name for name in vars(bayesope.Result) if not name.startswith("_")]
    assert missing_from("Result", [*members, *PARTS]) == set()
    assert missing_from("JSON", [each.name for each in fields(Review) + fields(Policy)]) == set()


def warning_codes(source):
    """The first argument of each `Finding` or `warn`: a text, or a name that was given one."""
    nodes = list(ast.walk(ast.parse(source)))
    assigned = [node for node in nodes if isinstance(node, ast.Assign)]
    for call in (node for node in nodes if isinstance(node, ast.Call) and node.args):
        if re.fullmatch(r"Finding|case\.warn", ast.unparse(call.func)):
            name = ast.unparse(call.args[0])
            values = [each.value for each in assigned if ast.unparse(each.targets[0]) == name]
            yield from (x.value for x in [call.args[0], *values] if isinstance(x, ast.Constant))


def test_the_reference_has_every_warning():
    codes = {code for source in sources("bayesope") for code in warning_codes(source)}
    assert {"not_converged", "mappers_drifted", "mapper_inverted"} <= codes  # each way to write one
    assert missing_from("Warnings", codes - {None}) == set()
