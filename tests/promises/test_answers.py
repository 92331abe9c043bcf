"""Stored inputs keep their stored answers."""

import json
import math
from pathlib import Path

import pytest

from tests.promises import reviews

ANSWERS = Path(__file__).with_name("answers")
# Computed without sampling, so the same on any processor.
UNSAMPLED = {"estimates", "bounds", "tuning", "is_lambda", "weights", "spectral_psi", "rows"}
UNSAMPLED |= {"criteria", "columns", "inputs", "facts", "reward_range", "options"}
SAMPLED = {"value", "lift", "source_share", "target_share"}


def differences(stored, found, tolerance, path=""):
    """Where `found` lacks or alters what was stored. It may hold more keys."""
    if isinstance(stored, dict) and isinstance(found, dict):
        for key, entry in stored.items():
            yield from differences(entry, found.get(key, "absent"), tolerance, f"{path}/{key}")
    elif isinstance(stored, list) and isinstance(found, list) and len(stored) == len(found):
        for place, pair in enumerate(zip(stored, found, strict=True)):
            yield from differences(*pair, tolerance, f"{path}/{place}")
    elif isinstance(stored, float) and isinstance(found, float):
        if not math.isclose(stored, found, rel_tol=tolerance, abs_tol=tolerance / 1e3):
            yield f"{path}: {found}, not {stored}"
    elif stored != found:
        yield f"{path}: {found!r}, not {stored!r}"


def differences_beyond_sampling(stored, found, path=""):
    """NUTS magnifies rounding, so another processor takes other draws.

    A median of 100 effective draws has a standard error of 0.04 of the 90% interval's width. A
    third of the width is six standard errors of the difference between two.
    """
    for key, entry in stored.items():
        here = f"{path}/{key}"
        if key not in found:
            yield f"{here} is absent"
        elif here == "/mappers" or (key in UNSAMPLED and "next_step" not in path):
            yield from differences(entry, found[key], 1e-3, here)
        elif key in SAMPLED and isinstance(entry, dict):
            if abs(entry["estimate"] - found[key]["estimate"]) > 1e-9 + reviews.width(entry) / 3:
                yield f"{here}: {found[key]}, not {entry}"
        elif isinstance(entry, dict) and isinstance(found[key], dict):
            yield from differences_beyond_sampling(entry, found[key], here)


@pytest.mark.parametrize("name", reviews.REVIEWS)
def test_a_stored_input_gives_its_stored_answer(name, request):
    stored = json.loads((ANSWERS / f"{name}.json").read_bytes())
    found = reviews.answer(reviews.run(name)) | {"format_version": stored["format_version"]}
    if name == "stored_statistics":  # the files' bytes depend on the version that wrote them
        for table in stored["inputs"].values():
            del table["fingerprint"]
    assert list(differences_beyond_sampling(stored, found)) == []
    if request.config.getoption("--exact"):
        assert list(differences(stored, found, 1e-7)) == []


def test_an_altered_answer_is_noticed():
    stored, found = (json.loads((ANSWERS / "defaults.json").read_bytes()) for _ in range(2))
    good = found["policies"]["good"]
    good["lift"]["estimate"] += reviews.width(good["lift"]) / 2
    good["estimates"]["ips"] *= 1.01
    del found["drift"]["scale"]
    assert len(list(differences_beyond_sampling(stored, found))) == 3
    assert len(list(differences(stored, found, 1e-7))) == 3
