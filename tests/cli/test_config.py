"""--config, and the review.toml that --out saves."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

import bayesope
from tests import worlds

CONFIG = """log = "data/log.csv"
min_lift = "2%"
guardrail = ["cost<=+9%"]
lambda = 0.2
sequential = true
[target_shares]
a = 0.25
b = 0.75
"""


@pytest.fixture(autouse=True)
def team(tmp_path, monkeypatch):
    """The current folder is beside the team's."""
    (folder := tmp_path / "team" / "data").mkdir(parents=True)
    log = worlds.plain_log().assign(cost=[1, 2] * 1_000, intent=["a", "a", "b", "b"] * 500)
    log.to_csv(folder / "log.csv", index=False)
    folder.with_name("review.toml").write_text(CONFIG, "utf-8-sig", newline="\r\n")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    return Path("../team/review.toml")


@pytest.fixture
def review(command):
    def run(*arguments):
        status, out, error = command("evaluate", *arguments, "--json")
        assert status == 0, error
        return json.loads(out)

    return run


def test_a_config_is_the_same_keywords_in_python(team, review):
    found = review("--config", team)
    options = {"min_lift": "2%", "guardrail": "cost<=+9%", "lambda_": 0.2, "sequential": True}
    expected = bayesope.evaluate(
        "../team/data/log.csv", target_shares={"a": 0.25, "b": 0.75}, **options
    )
    assert found["policies"] == expected.to_dict()["policies"]
    assert bayesope.evaluate(config=team).to_dict()["policies"] == found["policies"]
    assert bayesope.evaluate(config=team, min_lift=0).record.criteria.min_lift == 0


def test_flags_win_and_their_paths_start_where_they_are_typed(team, review):
    Path("other.csv").write_text(
        "".join(Path("../team/data/log.csv").read_text().splitlines(True)[:401])
    )
    flags = "--min-lift", "0", "--guardrail", "cost<=4", "--no-sequential", "--out", "here"
    found = review("other.csv", "--config", team, *flags)
    criteria = found["criteria"]
    assert (found["inputs"]["log"]["rows"], criteria["min_lift"]) == (400, 0)
    assert [each["change"] for each in criteria["guardrails"]] == [4]
    assert "sequential" not in criteria
    assert review("--config", "here/review.toml") == found


def test_a_flags_guardrail_drops_none_on_another_column(team, review):
    limits = review("--config", team, "--guardrail", "reward>=0.1")["criteria"]["guardrails"]
    assert [each["column"] for each in limits] == ["reward", "cost"]


def test_the_saved_config_gives_the_same_json_from_another_folder(review, monkeypatch, tmp_path):
    monkeypatch.chdir("../team")
    Path("mixes.csv").write_text("intent,summer\na,0.5\nb,0.5\n")
    flags = "--target-shares mixes.csv --reward-range -1 2 --prior right_label=3 --num-samples 300"
    first = review("data/log.csv", *flags.split(), "--not-run", "", "--out", "weeks/1")
    saved = tomllib.loads(Path("weeks/1/review.toml").read_text())
    assert Path("weeks/1", saved["log"]).samefile("data/log.csv")
    monkeypatch.chdir(tmp_path)
    shutil.move("team", "moved")
    assert review("--config", "moved/weeks/1/review.toml", "--out", "again") == first
    assert review("--config", "again/review.toml") == first
    assert Path.cwd() == tmp_path


def test_a_users_own_config_is_never_replaced(team, command):
    team.write_text(
        f'out = "."\nmarkdown = true\nrequire_ship = true\n{CONFIG.replace("2%", "99%")}'
    )
    before = team.read_bytes()
    status, out, error = command("evaluate", "--config", team)
    assert (status, out[:4], team.read_bytes()) == (3, "### ", before)
    assert command("evaluate", "--config", team, "--no-require-ship")[0] == 0
    assert "is your own" in error and team.with_name("summary.json").exists()


def test_saving_another_result_drops_the_config_of_the_earlier_one(team, review):
    review("--config", team, "--out", "review")
    bayesope.evaluate(worlds.plain_log()).save("review")
    assert not Path("review/review.toml").exists()


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("min_lfit = 1", "unknown key 'min_lfit'. Did you mean min_lift?"),
        ("min-lift = 1", "Did you mean min_lift?"),
        ("[settings]\nnum_chain = 1", "'num_chain' under [settings]"),
        ("[priors]\nseed = 1", "go above [priors]"),
        ("reward = 3", "reward is 3"),
        ("num_chains = true", "Give a number"),
        ("json = 'yes'", "true or false"),
        ("min_lift = 2%", "line 1"),
        ("level = 0.8", "no LOG"),
        ("log = 'absent.csv'", "absent.csv"),
    ],
)
def test_a_bad_config_is_refused_by_name(text, named, command):
    Path("bad.toml").write_text(text)
    status, out, error = command("evaluate", "--config", "bad.toml", "--quiet")
    assert (status, out) == (2, "")
    assert named in error


def test_help_groups_the_options_by_data(command, capsys):
    with pytest.raises(SystemExit):
        command("evaluate", "--help")
    sections = capsys.readouterr().out.split("\nIf you have ")
    for data, flag in ("an A/B test", "--arm"), ("an LLM", "--proxy"), ("conversations", "--step"):
        assert flag in next(each for each in sections if each.startswith(data))
