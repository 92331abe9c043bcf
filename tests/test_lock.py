"""requirements.lock pins what pyproject.toml asks for, and run.py installs from it."""

import re
import tomllib
from itertools import product

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import run

PYPROJECT = tomllib.loads((run.ROOT / "pyproject.toml").read_text("utf-8"))
PINS = [line for line in run.LOCK.read_text("utf-8").splitlines() if not line.startswith("#")]


def expanded(texts):
    """With the project's own extras replaced by what they need."""
    for wanted in map(Requirement, texts):
        if wanted.name != "bayesope":
            yield wanted
            continue
        for extra in wanted.extras:
            yield from expanded(PYPROJECT["project"]["optional-dependencies"][extra])


def applies(requirement, environment):
    return requirement.marker is None or requirement.marker.evaluate(environment)


@pytest.mark.parametrize(
    ("python", "system"), [*product(["3.11", "3.12", "3.13"], ["linux", "darwin", "win32"])]
)
def test_each_requirement_has_one_pin_that_satisfies_it(python, system):
    place = {"python_version": python, "python_full_version": f"{python}.0", "sys_platform": system}
    pins = [pin for pin in map(Requirement, PINS) if applies(pin, place)]
    versions = {canonicalize_name(pin.name): str(pin.specifier).lstrip("=") for pin in pins}
    assert len(versions) == len(pins) and "torch" not in versions
    texts = [*PYPROJECT["project"]["dependencies"], *PYPROJECT["build-system"]["requires"]]
    texts += [f"bayesope[{','.join(run.LOCKED_EXTRAS)}]", *run.BUILDERS]
    for wanted in (each for each in expanded(texts) if applies(each, place)):
        version = versions.get(canonicalize_name(wanted.name))
        assert version and version in wanted.specifier, f"{wanted}: run `python run.py lock`"


def test_the_lock_names_no_registry_and_no_path():
    assert [pin for pin in PINS if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/\\]+)?", pin)] == []
    assert not re.search(r"[/\\]", run.LOCK.read_text("utf-8"))


def test_each_change_of_the_lock_installs_again(tmp_path, monkeypatch):
    lock, calls = tmp_path / "a lock", []
    monkeypatch.setattr(run, "LOCK", lock)
    monkeypatch.setattr(run, "HOME", tmp_path)
    monkeypatch.setattr(run.venv, "create", lambda *_, **__: None)
    monkeypatch.setattr(run.subprocess, "call", lambda _, env, **__: calls.append(env))
    for text, installs in ("a==1", 1), ("a==1", 1), ("a==2", 2), ("a==1", 3):
        lock.write_text(text)
        run.install(["test"])
        assert len(calls) == installs
    assert all(lock.as_uri() in env["PIP_CONSTRAINT"].split() for env in calls)
