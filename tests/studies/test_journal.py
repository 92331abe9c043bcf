"""A study resumes with its own code's results, and with no other's."""

import numpy as np
import pytest

from experiments import journal
from experiments.journal import fingerprint, resume

JOBS = [{"seed": seed} for seed in range(3)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "study.jsonl"


def giving(value):
    return lambda seed: {"value": np.int64(value)}


def test_an_interrupted_study_resumes(path):
    def interrupted(seed):
        if seed == 2:
            raise KeyboardInterrupt
        return {"value": 1}

    with pytest.raises(KeyboardInterrupt):
        resume(path, interrupted, JOBS)
    rows = resume(path, giving(2), JOBS)
    assert rows.to_dict("list") == {"seed": [0, 1, 2], "value": [1, 1, 2]}
    assert resume(path, giving(3), JOBS).equals(rows)


def test_a_line_that_was_cut_short_is_measured_again(path):
    resume(path, giving(1), JOBS)
    path.write_bytes(path.read_bytes()[:-25])
    assert resume(path, giving(2), JOBS)["value"].tolist() == [1, 1, 2]


def test_results_of_other_code_are_never_reused(path, monkeypatch):
    resume(path, giving(1), JOBS)
    monkeypatch.setattr(journal, "CODE", "other")
    assert resume(path, giving(2), JOBS[:2])["value"].tolist() == [2, 2]


def test_nor_are_results_without_a_fingerprint(path):
    path.parent.mkdir()
    path.write_text('[{"seed": 0}, {"value": 1}]\n')
    assert resume(path, giving(2), JOBS[:1])["value"].tolist() == [2]


def test_the_fingerprint_follows_the_sources_and_nothing_else(tmp_path):
    def after(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return fingerprint(tmp_path)

    sources = "bayesope/value/a.py", "models/a.py", "experiments/launch/a.py"
    seen = [after(name, text) for name in sources for text in ("x = 1", "x = 2")]
    assert len(set(seen)) == len(seen)
    others = "experiments/README.md", "bayesope/__pycache__/a.pyc", "tests/a.py"
    assert {after(name, "") for name in others} == {seen[-1]}
