"""A new `Kept` stands for a later process: it has only the disk to go by."""

import jax
import numpy as np
import pytest

from bayesope.sampling import compiling
from bayesope.sampling.compiling import Kept

VALUES = np.arange(3, dtype=np.float32)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Multiplies by a factor that is part of the code. It records each tracing and compiling."""
    place, compile_ = compiling._place, jax.stages.Lowered.compile
    monkeypatch.setattr(compiling, "_place", lambda *key: tmp_path / place(*key).name)

    def recorded(lowered):
        run.work.append("compiled")
        return compile_(lowered)

    def run(factor, source="first", values=VALUES):
        def scaled(values):
            run.work.append("traced")
            return {"scaled": factor * values}

        run.work = []
        monkeypatch.setattr(compiling, "_SOURCE", source)
        monkeypatch.setattr(compiling, "_read_source", lambda: source)
        np.testing.assert_array_equal(Kept(scaled)(values)["scaled"], factor * values)
        return run.work

    monkeypatch.setattr(jax.stages.Lowered, "compile", recorded)
    return run


def test_a_later_process_neither_traces_nor_compiles(run):
    assert run(2) == ["traced", "compiled"]
    assert run(2) == []


def test_other_shapes_and_settings_have_entries_of_their_own(run):
    run(2)
    assert run(2, values=VALUES[:2]) == ["traced", "compiled"]
    with jax.enable_x64(True):
        assert run(2) == ["traced", "compiled"]
    assert run(2) == []


def test_new_code_is_traced_and_compiled_only_if_the_program_changed(run):
    run(2)
    assert run(2, "edited elsewhere") == ["traced"]
    assert run(2, "edited elsewhere") == []
    assert run(3, "edited here") == ["traced", "compiled"]
    assert run(3, "edited here") == []


@pytest.mark.parametrize("damage", [lambda data: data[:99], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_replaced(run, tmp_path, damage):
    run(2)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert run(2) == ["traced", "compiled"]
    assert run(2) == []


def test_a_folder_that_cannot_be_written_costs_only_time(run, tmp_path):
    tmp_path.rmdir()
    assert run(2) == run(2) == ["traced", "compiled"]
