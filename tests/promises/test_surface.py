"""A program written against 0af8c2b keeps working, and `help()` explains every public name."""

import inspect
import json
import re
import typing
from dataclasses import fields
from pathlib import Path

import pytest

import bayesope
from tests.promises import reviews, surface

RELEASED = json.loads(Path(__file__).with_name("released.json").read_bytes())
VERBS = bayesope.evaluate, bayesope.estimate_shift, bayesope.reduce, bayesope.learn
# Their answers depend on scikit-learn's version: see tests/fitted.
FITTED = {"estimate_propensity", "text", "examples", "encoder"}


def test_released_names_keep_their_parameters_places_and_defaults():
    today = surface.public()
    assert RELEASED["names"].keys() - today.keys() == set()
    for name, released in RELEASED["names"].items():
        found = surface.parameters(today[name])
        for key, (place, default) in released.items():  # a required one may become optional
            assert found[key][0] == place and default in ("required", found[key][1]), (name, key)
        added = [key for key in found.keys() - released.keys() if found[key][1] == "required"]
        assert added == [], name


def test_evaluate_takes_every_released_option_for_reading():
    assert set(RELEASED["reading"]) <= surface.parameters(bayesope.evaluate).keys()


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_released_flags_remain(command):
    assert set(RELEASED["flags"][command]) <= set(surface.flags(command))


def test_the_stored_reviews_use_every_option():
    source = inspect.getsource(reviews)
    options = {name for verb in VERBS for name in surface.parameters(verb)}
    options |= {each.name for each in fields(bayesope.SamplerSettings)}
    unused = {name for name in options if not re.search(rf'\b{name}(=|": )', source)}
    assert unused == {"log", "source", "target", "table", "out", "config"} | FITTED


@pytest.mark.parametrize("verb", VERBS)
def test_every_keyword_of_a_verb_is_typed(verb):
    assert typing.get_type_hints(verb).keys() == {*inspect.signature(verb).parameters, "return"}
    assert "**" not in str(inspect.signature(verb))


def test_every_public_function_documents_its_parameters_and_result():
    for name, thing in surface.public().items():
        if inspect.isfunction(thing):
            text, signature = inspect.getdoc(thing) or "", inspect.signature(thing)
            entries = re.findall(r"^\**([\w, ]+?)(?: :.*)?\n    \S", text, re.MULTILINE)
            assert signature.parameters.keys() - {"self"} <= set(", ".join(entries).split(", ")), (
                name
            )
            assert "\nReturns\n" in text or signature.return_annotation in (None, "None"), name


def test_an_unknown_keyword_names_the_nearest():
    with pytest.raises(bayesope.InputError, match="Did you mean min_lift"):
        bayesope.evaluate("absent.csv", minlift=1)
