"""Stored inputs keep their stored answers."""

import json
import math
import re
from pathlib import Path

import pytest

from tests.promises import reviews, surface

ANSWERS = Path(__file__).with_name("answers")
# Computed without sampling, so the same on any processor.
UNSAMPLED = {"estimates", "bounds", "tuning", "is_lambda", "weights", "spectral_psi", "rows"}
UNSAMPLED |= {"criteria", "columns", "inputs", "facts", "reward_range", "options"}
JUDGEMENTS = {"verdict", "status", "best"}
LONG_TAILED = re.compile(r"/psi$|^/shared_error/|^/drift/")
VERDICTS = {"ship", "do_not_ship", "cannot_tell"}, {"holds", "broken", "cannot_tell"}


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


def is_interval(entry):
    keys = "estimate", "lower", "upper"
    return isinstance(entry, dict) and all(isinstance(entry.get(key), float) for key in keys)


def decides(entry):
    """Whether there is an interval or a verdict anywhere in it."""
    if isinstance(entry, dict):
        return is_interval(entry) or "verdict" in entry or decides(list(entry.values()))
    return isinstance(entry, list) and any(map(decides, entry))


def agree(stored, found, path):
    """NUTS magnifies rounding, so another processor takes other draws.

    With 100 effective draws, the standard error of a difference between two medians is 0.06 of the
    90% interval's width, and that of a ratio of two widths 0.12. Long tails have noisier limits.
    """
    factor = 1.9 if LONG_TAILED.search(path) else 1.5
    width, rounding = reviews.width(stored), 1e-9
    allowed = {"estimate": 1 / 3, "lower": factor - 1, "upper": factor - 1}
    return width / factor - rounding <= reviews.width(found) <= width * factor + rounding and all(
        abs(found[key] - stored[key]) <= share * width + rounding for key, share in allowed.items()
    )


def differences_beyond_sampling(stored, found, path=""):
    """In every verdict, every interval, and whatever is computed without sampling."""
    key = path.rpartition("/")[2]
    if path == "/mappers" or (key in UNSAMPLED and "next_step" not in path):
        yield from differences(stored, found, 1e-3, path)
    elif key in JUDGEMENTS and isinstance(stored, str):
        yield from differences(stored, found, 0, path)
    elif is_interval(stored):
        if not (is_interval(found) and agree(stored, found, path)):
            yield f"{path}: {found}, not {stored}"
    elif isinstance(stored, dict) and isinstance(found, dict):
        for key, entry in stored.items():
            if key in found:
                yield from differences_beyond_sampling(entry, found[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} is absent"
    elif decides(stored):
        if isinstance(stored, list) and isinstance(found, list) and len(stored) == len(found):
            for place, pair in enumerate(zip(stored, found, strict=True)):
                yield from differences_beyond_sampling(*pair, f"{path}/{place}")
        else:
            yield f"{path} has another shape"


def load(name, object_hook=None):
    return json.loads((ANSWERS / f"{name}.json").read_bytes(), object_hook=object_hook)


def stored_and_found(name, result):
    stored = load(name)
    if name == "stored_statistics":  # the files' bytes depend on the version that wrote them
        for table in stored["inputs"].values():
            del table["fingerprint"]
    return stored, reviews.answer(result) | {"format_version": stored["format_version"]}


COMPILED_ANEW = {"many_intents", "columns_of_other_names", "own_model", "shift_with_a_taxonomy"}


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * (x in COMPILED_ANEW)) for x in reviews.REVIEWS],
)
def test_a_stored_input_gives_its_stored_answer(name, request):
    stored, found = stored_and_found(name, reviews.run(name))
    assert list(differences_beyond_sampling(stored, found)) == []
    if request.config.getoption("--exact"):
        assert list(differences(stored, found, 1e-7)) == []


def test_released_json_keys_remain():
    released = json.loads(ANSWERS.with_name("released.json").read_bytes())
    today = set().union(*(surface.keys(reviews.run(name).to_dict()) for name in surface.REVIEWS))
    assert set(released["keys"]) - today == set()


@pytest.mark.slow
@pytest.mark.parametrize("name", reviews.REVIEWS)
def test_other_draws_give_the_stored_answer(name, monkeypatch):
    """As on another processor. If a verdict flips, move that review away from its margin."""
    from bayesope.sampling import nuts

    advance, start = nuts.advance, nuts.OrdinaryChains._first

    def advance_otherwise(density, chain, plan, seeds, noise):
        return advance(density, chain, plan, seeds ^ 1, -noise)

    def start_otherwise(chains):
        seed, position = start(chains)
        return seed ^ 1, position

    monkeypatch.setattr(nuts, "advance", advance_otherwise)
    monkeypatch.setattr(nuts.OrdinaryChains, "_first", start_otherwise)
    stored, found = stored_and_found(name, reviews.run.__wrapped__(name))
    assert list(differences_beyond_sampling(stored, found)) == []


def places_noticed(name, alter):
    """How many records of the stored answer the comparison names, once `alter` has seen each."""
    reported = differences_beyond_sampling(load(name), load(name, alter))
    return len({re.sub(r"(/lower|/upper)?: .*", "", line) for line in reported})


@pytest.mark.parametrize("choice", [0, 1])
def test_every_flipped_verdict_is_noticed(choice):
    def flip(record):
        if "verdict" in record:
            flipped.append(is_guardrail := "limit" in record)
            record["verdict"] = sorted(VERDICTS[is_guardrail] - {record["verdict"]})[choice]
        return record

    flipped = []
    assert sum(places_noticed(name, flip) for name in reviews.REVIEWS) == len(flipped)
    assert set(flipped) == {False, True}


@pytest.mark.parametrize("factor", [0.5, 2, 10])
def test_every_interval_of_another_width_is_noticed(factor):
    def stretch(record):
        if None not in (record.get("lower"), record.get("upper")) and reviews.width(record) > 1e-8:
            stretched.append(record)
            for key in "lower", "upper":
                record[key] += (factor - 1) * (record[key] - record["estimate"])
        return record

    stretched = []
    assert sum(places_noticed(name, stretch) for name in reviews.REVIEWS) == len(stretched) > 0


def test_an_altered_answer_is_noticed():
    stored, found = load("defaults"), load("defaults")
    good = found["policies"]["good"]
    good["lift"]["estimate"] += reviews.width(good["lift"]) / 2
    good["estimates"]["ips"] *= 1.01
    good["relative_lift"] = None
    del found["drift"]["scale"]
    assert len(list(differences_beyond_sampling(stored, found))) == 4
    assert len(list(differences(stored, found, 1e-7))) == 4
