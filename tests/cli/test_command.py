"""The command as a user or a pipeline meets it."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import fields

import pytest

import bayesope
from bayesope import cli
from bayesope.cli.demo import DATA
from bayesope.options.reading import ReadOptions
from tests import worlds


def test_json_is_all_that_goes_to_standard_output(files, command, result, tmp_path):
    status, out, error = command("evaluate", *files, "--json", "--out", tmp_path / "new" / "review")
    summary = json.loads(out, parse_constant=pytest.fail)
    assert status == 0
    assert summary["policies"] == result.to_dict()["policies"]
    assert summary == bayesope.load(tmp_path / "new" / "review").to_dict()
    assert "mapper_a" in error
    assert "Writing the report" in error


def test_the_table_shows_roles_estimates_and_verdicts(files, command):
    status, out, error = command("evaluate", *files, "--quiet", "--details")
    assert (status, error) == (0, "")
    for expected in ("mapper_a", "psi, spectral", "IS-lambda", "Unshifted", "were independent"):
        assert expected in out
    assert "fickle: Do not ship" in out
    assert "good: Ship" in out


def test_the_recorded_command_gives_the_result_again(files, command):
    flags = "--level 0.8 --seed 7 --min-lift -1e-3 --lower-is-better --reward-range -1 2 "
    flags += "--policies good --lambda 0.1 --prior right_label=3 --num-samples 300 --no-exact"
    summary = json.loads(command("evaluate", files[0], *flags.split(), "--json")[1])
    criteria = {"baseline": None, "min_lift": -0.001, "lower_is_better": True}
    assert summary["criteria"] == criteria | {"simultaneous": True, "own_intervals": True}
    assert summary["policies"]["good"]["is_lambda"]["lambda"] == 0.1
    again = shlex.split(summary["provenance"]["command"])[1:]
    assert json.loads(command(*again, "--json")[1]) == summary


def test_shift(files, command):
    status, out, _ = command("shift", files[0], "--model", "independent", files[1])
    assert status == 0
    assert "travel" in out


@pytest.mark.parametrize(("margin", "status"), [(0, 0), (0.16, 3), (0.5, 3)])
def test_require_ship(command, tmp_path, margin, status):
    worlds.plain_log().to_csv(tmp_path / "log.csv", index=False)
    found = command(
        "evaluate", tmp_path / "log.csv", "--min-lift", margin, "--require-ship", "--json"
    )
    assert found[0] == status
    assert json.loads(found[1])["policies"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("evaluate bad.csv --out review", ["bad.csv", "propensity", "50"]),
        ("evaluate absent.csv --out review --json", ["absent.csv"]),
        ("evaluate log.csv --out log.csv", ["not a folder"]),
        ("evaluate log.csv --level high", ["--level", "high"]),
        ("evaluate log.csv --lambda best", ["best"]),
        ("evaluate log.csv --prior wrong=1", ["wrong_labels"]),
        ("evaluate log.csv --num-chains 0", ["num_chains"]),
        ("evaluate log.csv target.csv --model broken.py", ["broken.py"]),
        ("shift log.csv", ["TARGET"]),
        ("report review", ["review"]),
        ("demo --tables .", ["log.csv"]),
        ("", ["COMMAND"]),
    ],
)
def test_bad_input_gets_one_message_and_no_output(files, command, monkeypatch, arguments, named):
    monkeypatch.chdir(files[0].parent)
    worlds.plain_log().assign(propensity=50).to_csv("bad.csv", index=False)
    files[0].with_name("broken.py").write_text("def model(:")
    before = sorted(files[0].parent.iterdir())
    status, out, error = command(*arguments.split())
    assert (status, out) == (2, "")
    assert error.startswith("bayesope: error: ")
    assert error.count("\n") == 1
    assert all(word in error for word in named)
    assert sorted(files[0].parent.iterdir()) == before


def test_flags_that_do_nothing_are_named(command, tmp_path):
    status, _, error = command("demo", "--tables", tmp_path, "--json")
    assert status == 0
    assert "--json have no effect" in error
    reducing = "reduce", tmp_path / "target.csv", "--out", tmp_path / "cells.csv"
    status, _, error = command(*reducing, "--encoding", "utf-8")
    assert status == 0
    assert "more than once" not in error
    status, _, error = command(*reducing, "--encoding", "ascii", "--encoding", "utf-8")
    assert status == 0
    assert "--encoding is given more than once" in error


def test_every_option_for_reading_has_a_flag(capsys):
    with pytest.raises(SystemExit):
        cli.main(["evaluate", "--help"])
    text = capsys.readouterr().out
    for name in {f.name for f in fields(ReadOptions)} - {
        "contexts",
        "target_contexts",
        "by_intent",
        "to_audit",
        "eval_set",
    }:
        assert f"--{name.replace('_', '-')}" in text.split()


def test_the_demo_ships_one_router_and_catches_the_other(command, monkeypatch):
    summaries, to_dict = [], bayesope.Result.to_dict
    monkeypatch.setattr(
        bayesope.Result, "to_dict", lambda self: summaries.append(to_dict(self)) or summaries[-1]
    )
    status, out, _ = command("demo")
    assert status == 0
    for expected in ("The known truth", "CLINC150", "balanced: Ship", "specialist: Do not ship"):
        assert expected in out
    assert len(out.splitlines()) <= 30
    assert "It would have won on the log's traffic" in " ".join(out.split())
    truth = json.loads((DATA / "truth.json").read_bytes())["policies"]
    for name, found in summaries[0]["policies"].items():
        assert worlds.near(found["value"], truth[name]["value"])


def python(code, **environment):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("JAX_")}
    done = subprocess.run(
        [sys.executable, "-c", code], env=inherited | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


HEAVY = "{'jax', 'numpyro', 'arviz', 'matplotlib', 'xarray'}"


def test_help_and_input_errors_load_nothing_heavy(tmp_path):
    worlds.plain_log().assign(propensity=50).to_csv(tmp_path / "bad.csv", index=False)
    code = f"""
import sys
from bayesope import cli
try:
    cli.main(['evaluate', '--help'])
except SystemExit:
    pass
assert not {{'scipy', 'pandas', 'duckdb'}} & set(sys.modules)
assert cli.main(['evaluate', {str(tmp_path / "bad.csv")!r}]) == 2
print(sorted({HEAVY} & set(sys.modules)))
"""
    assert python(code, XDG_CACHE_HOME=str(tmp_path)) == "[]"


@pytest.mark.slow
def test_the_command_chooses_jaxs_cache_unless_the_user_did(tmp_path):
    code = """
import os
from bayesope import cli
cli.main(['report', 'absent'])
print(os.environ.get('JAX_COMPILATION_CACHE_DIR'))
"""
    (tmp_path / "file").touch()
    assert python(code, XDG_CACHE_HOME=str(tmp_path)) == str(tmp_path / "bayesope")
    assert python(code, JAX_COMPILATION_CACHE_DIR="theirs") == "theirs"
    assert python(code, XDG_CACHE_HOME=str(tmp_path / "file")) == "None"


def test_reduced_partitions_stand_in_for_the_rows(files, command, result, tmp_path):
    log = worlds.tables()[0]
    parts = [tmp_path / "monday.parquet", tmp_path / "tuesday.parquet"]
    for rows, part in zip((log[:2_000], log[2_000:]), parts, strict=True):
        assert bayesope.reduce(rows, part)["rows"] == len(rows)
    status, out, _ = command("reduce", *parts, "--out", tmp_path / "week.parquet")
    assert status == 0
    assert "6,000 rows" in out
    status, out, _ = command(
        "evaluate", tmp_path / "week.parquet", files[1], "--out", tmp_path / "r"
    )
    assert "good: Ship" in out
    found, expected = (
        r.to_dict()["policies"]["good"] for r in (bayesope.load(tmp_path / "r"), result)
    )
    assert found["value"] == pytest.approx(
        expected["value"], abs=0.15 * worlds.width(expected["value"])
    )
    assert found["is_lambda"]["estimate"] is None


def test_a_warehouse_export_with_forecasts(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = worlds.plain_log().assign(team=["billing", "trips"] * 1_000, kept=2.0)
    log = log.assign(user=log.index // 4, reward=log["reward"] * (1 + log.index % 50))
    log.rename(columns={"reward": "spend"}).to_csv("log.csv", index=False)
    (tmp_path / "names.csv").write_text("old,new\ntrips,travel\n")
    (tmp_path / "mixes.csv").write_text("intent,summer,winter\nbilling,0.2,0.9\ntravel,0.8,0.1\n")
    flags = "--reward spend --intent team --unit user --sample-weight kept --reward-cap 40 "
    flags += "--label-map names.csv --target-shares mixes.csv --out review --details"
    status, out, _ = command("evaluate", "log.csv", *flags.split())
    assert status == 0
    for expected in ("stated mix summer", "winter", "Top ten", "capped at 40"):
        assert expected in " ".join(out.split())
    summary = bayesope.load("review").to_dict()
    assert summary["shift"]["travel"]["target_share"]["upper"] == pytest.approx(0.8)
    assert summary["reward_range"] == {"low": 0, "high": 40, "source": "observed"}


def test_a_damaged_entry_in_the_cache_is_replaced_in_silence(tmp_path):
    code = """
import os, sys
from bayesope.cli.process import keep_compiled_code
keep_compiled_code()
import jax
from pathlib import Path
sys.stderr, double = sys.stdout, jax.jit(lambda x: 2 * x)
double(1.0)
(entry,) = Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*lambda*-cache")
entry.write_bytes(entry.read_bytes()[:99])
jax.clear_caches()
print(double(2.0), entry.stat().st_size > 99)
"""
    assert python(code, XDG_CACHE_HOME=str(tmp_path)) == "4.0 True"


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_during_a_scan_stops_quietly():
    code = """
import signal, sys
import bayesope, pandas
from bayesope.cli import main
from bayesope.tables.duck import DuckTable, connect
from bayesope.tables.table import Field

def evaluate(**options):
    connection = connect()
    endless = connection.sql(f"SELECT sum(hash(range)) AS total FROM range({10**12})")
    table = DuckTable("log", endless, connection=connection)
    print("scanning", file=sys.__stdout__, flush=True)
    table.fetch(table.select({"total": Field(0, "number")}))

bayesope.evaluate = evaluate
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main(["evaluate", "log.csv"]))
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        try:
            assert process.stdout.readline() == "scanning\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30) == ("", "bayesope: interrupted\n")
        finally:
            process.kill()
    assert process.returncode == 130
