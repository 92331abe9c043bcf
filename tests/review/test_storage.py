"""Saved results: they come back whole, and no failure costs an earlier one."""

import json
import shutil
from pathlib import Path

import pytest

import bayesope
from bayesope.report.frames import PARTS
from bayesope.results import storage
from tests import worlds

FILES = ["posterior.nc", "report.html", "summary.json"]
FILES += sorted(f"tables/{part}.csv" for part in PARTS)


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "review")


@pytest.fixture(scope="module")
def other():
    """Another result, whose page is made only once."""
    result = bayesope.evaluate(worlds.plain_log())
    page = result.to_html()
    result.to_html = lambda: page
    return result


def contents(folder):
    return {x.relative_to(folder).as_posix(): x.read_bytes() for x in folder.rglob("*.*")}


def test_everything_comes_back(result, saved):
    assert sorted(contents(saved)) == FILES
    loaded = bayesope.load(saved)
    assert loaded.to_dict() == result.to_dict() == json.loads((saved / "summary.json").read_bytes())
    assert loaded.summary(details=True) == result.summary(details=True)
    assert loaded.what_if({"refund": 1}) == result.what_if({"refund": 1})
    assert set(loaded._tree.children) == set(result._tree.children)
    for name, group in result._tree.children.items():
        assert loaded._tree[name].to_dataset().equals(group.to_dataset())


def test_arviz_opens_the_file(saved):
    import arviz

    assert list(arviz.from_netcdf(saved / "posterior.nc").posterior["intent"]) == list(
        worlds.INTENTS
    )


def test_the_command_rebuilds_the_same_page(folder, command):
    before = contents(folder)
    (folder / "report.html").unlink()
    assert command("report", folder)[0] == 0
    assert contents(folder) == before


def test_saving_replaces_our_files_and_no_others(folder, other):
    (folder / "notes.txt").write_text("mine")
    other.save(folder)
    assert sorted(contents(folder)) == ["notes.txt", *FILES]
    bayesope.load(folder).save(folder)
    assert bayesope.load(folder).to_dict() == other.to_dict()


@pytest.mark.parametrize("name", FILES[:4])
def test_a_strangers_file_of_our_name_is_kept(name, other, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(bayesope.InputError, match="not part of a bayesope result"):
        other.save(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def fail_on_call(monkeypatch, owner, name, call, error):
    real, calls = getattr(owner, name), iter(range(100))

    def failing(*arguments):
        if next(calls) == call:
            raise error
        return real(*arguments)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize("call", range(3))
@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [(storage, "_write_durably", OSError), (Path, "replace", KeyboardInterrupt)],
)
def test_a_failed_save_leaves_the_earlier_result(
    folder, other, monkeypatch, owner, name, error, call
):
    before = contents(folder)
    fail_on_call(monkeypatch, owner, name, call, error)
    with pytest.raises(error):
        other.save(folder)
    assert contents(folder) == before


def test_death_between_two_renames_leaves_the_earlier_result(folder, result, other, monkeypatch):
    killed = folder.with_name("killed")
    real = Path.replace

    def snapshot(source, destination):
        real(source, destination)
        if not killed.exists():
            shutil.copytree(folder, killed)

    monkeypatch.setattr(Path, "replace", snapshot)
    other.save(folder)
    loaded = bayesope.load(killed)
    assert loaded.to_dict() == result.to_dict()
    assert loaded.what_if({"refund": 1}) == result.what_if({"refund": 1})


def flip_the_middle(content):
    middle = len(content) // 2
    return content[:middle] + bytes(2_000) + content[middle + 2_000 :]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("summary.json", lambda content: content[:500], "summary.json is damaged"),
        ("summary.json", lambda content: b"[]", "no valid format_version"),
        (
            "summary.json",
            lambda content: content.replace(b'version": 5', b'version": 9'),
            "Upgrade",
        ),
        ("summary.json", lambda content: content.replace(b"do_not_ship", b"ship"), "was edited"),
        ("posterior.nc", lambda content: content[:5_000], "posterior.nc is damaged"),
        ("posterior.nc", flip_the_middle, "posterior.nc is damaged"),
        ("posterior.nc", None, "posterior.nc is missing"),
    ],
)
def test_a_damaged_or_newer_file_is_named(folder, command, name, damage, message):
    path = folder / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    before = contents(folder)
    status, out, error = command("report", folder)
    assert (status, out) == (2, "")
    assert message in error
    assert contents(folder) == before


@pytest.mark.parametrize("version", range(1, storage.FORMAT_VERSION + 1))
def test_a_result_saved_in_any_version_still_opens(version, command, tmp_path):
    """The stored files are never made again: they stand for those that users keep."""
    folder = shutil.copytree(Path(__file__).with_name(f"version_{version}"), tmp_path / "old")
    stored, loaded = json.loads((folder / "summary.json").read_bytes()), bayesope.load(folder)
    assert loaded.to_dict() == stored
    assert stored["format_version"] == version
    again = loaded.what_if({"travel": 1})["policies"]["good"]
    assert again["lift"] == pytest.approx(stored["forecasts"]["summer"]["policies"]["good"]["lift"])
    assert stored["policies"]["good"]["reason"] in " ".join(loaded.summary(details=True).split())
    assert loaded.idata.posterior["value"].shape == (2, 20, 2)
    assert all(plot().axes for plot in (loaded.plot_psi, loaded.plot_confusion, loaded.plot_checks))
    assert command("report", folder)[0] == 0
    assert "Drift in rewards" in (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("version", "own"), [(4, "policy,mine\n"), (5, "user,arm\n")])
def test_a_users_table_beside_a_result_is_kept(version, own, other, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name(f"version_{version}"), tmp_path / "old")
    (folder / "tables").mkdir()
    (folder / "tables" / "policies.csv").write_text(own)
    before = contents(folder)
    with pytest.raises(bayesope.InputError, match="not part of a bayesope result"):
        other.save(folder)
    assert contents(folder) == before
