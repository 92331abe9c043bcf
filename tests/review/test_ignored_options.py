"""Each option changes the answer, or the review says why it did not."""

import inspect
from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayesope
from bayesope import InputError, Priors, SamplerSettings
from tests import worlds

LOG = {"reward": [0, 1] * 50, "propensity": [0.5] * 100, "policy_new": [0.4, 0.6] * 50}


@pytest.mark.parametrize(("rate", "warned"), [(0.1, True), (0, False), (None, False)])
def test_a_shared_error_that_no_model_uses_is_reported(rate, warned):
    warnings = bayesope.evaluate(LOG, shared_error=rate).to_dict()["warnings"]
    assert ("option_ignored" in [warning["code"] for warning in warnings]) == warned


def table(seed, share):
    """Every row is audited, so that no NUTS is needed, and each role has a spare column."""
    rng, names = np.random.default_rng(seed), np.array(worlds.INTENTS)
    rows, intent = worlds.traffic(rng, 400, share)
    spare = {
        "intent": names[intent],
        "country": rng.choice(names, 400),
        "n": rng.integers(1, 4, 400),
        "day": 20260101 + np.arange(400) % 9,
        "user": rng.integers(60, size=400),
    }
    return rows.assign(**spare), intent, rng


def log_and_target():
    (log, intent, rng), (target, *_) = table(0, worlds.SOURCE), table(1, worlds.TARGET)
    spare = {name: rng.uniform(0.3, 0.7, 400) for name in ("revenue", "chance", "guess", "other")}
    log = log.join(worlds.decisions(rng, intent)).assign(
        **spare, action=rng.integers(2, size=400), arm=rng.integers(2, size=400), slot=0
    )
    log = log.assign(choice_first=0, predicted_reward=log.other, predicted_value_good=0.5)
    return log, target


RICH, TARGET = log_and_target()
OPTIONS = {
    "count": "n",
    "unit": "user",
    "sample_weight": "n",
    "encoding": "cp1252",
    "mappers": "a,b",
    "intent": "country",
    "labelled": table(2, worlds.TARGET)[0],
    "row_id": "user",
    "audits": {"user": [1], "intent": ["billing"]},
    "intents": "billing,refund",
    "label_map": {"refund": "billing"},
    "not_run": "skipped",
    "reward": "revenue",
    "propensity": "chance",
    "action": "arm",
    "reward_range": (0, 3),
    "reward_cap": 0.5,
    "reward_floor": 0.5,
    "policies": "good",
    "baseline": "good",
    "policy_table": pd.DataFrame({"action": [0, 1], "policy_flat": 0.5}),
    "position": "slot",
    "predicted_reward": "guess",
    "contexts": ["guess"],
    "target_contexts": np.zeros((400, 1)),
    "level": 0.8,
    "seed": 1,
    "shared_error": 0.1,
    "priors": Priors(hidden_drift=2.0),
    "settings": SamplerSettings(num_warmup=50),
    "min_lift": 0.2,
    "lower_is_better": True,
    "target_shares": {"travel": 1},
    "lambda_": 0.3,
    "time": "day",
    "period": "week",
    "matures": "2d",
    "logger": "arm",
    "per": "n",
    "guardrail": "n<=2%",
    "segment": "country",
    "scores": "n",
    "sequential": True,
    "simultaneous": True,
    "estimate_propensity": True,
    "features": "guess",
    "text": "country",
    "examples": RICH,
    "encoder": "absent",
    "arm": "country",
    "split": "0=0.5,1=0.5",
    "proxy": "guess",
    "explored": "arm",
    "episode": "user",
    "step": "n",
    "slate": "user",
    "action_group": "arm",
    "continuous": True,
    "bandwidth": 0.5,
}
ELSEWHERE = {"model", "progress", "config"}  # named in the result; called; made of the others
ECHOES = {"provenance", "columns", "inputs", "criteria", "warnings", "roles", "path"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    stored = bayesope.reduce(RICH, folder / "log.parquet")["path"]

    def reduced(rows, **options):
        written = bayesope.reduce(rows, folder / "out.csv", **options)
        return written | {"text": (folder / "out.csv").read_text()}

    ways = {
        "alone": lambda **options: bayesope.evaluate(RICH, **options).to_dict(),
        "shifted": lambda **options: bayesope.evaluate(RICH, TARGET, **options).to_dict(),
        "stored": lambda **options: bayesope.evaluate(stored, **options).to_dict(),
        "shift": lambda **options: bayesope.estimate_shift(RICH, TARGET, **options).to_dict(),
        "reduced log": lambda **options: reduced(RICH, **options),
        "reduced target": lambda **options: reduced(TARGET, **options),
    }
    return {name: (way, cache(way)) for name, way in ways.items()}


VERBS = dict.fromkeys(["alone", "shifted", "stored"], bayesope.evaluate)
VERBS |= {"shift": bayesope.estimate_shift}
VERBS |= dict.fromkeys(["reduced log", "reduced target"], bayesope.reduce)


def keywords(verb):
    parameters = inspect.signature(verb).parameters.values()
    return {each.name for each in parameters if each.kind == each.KEYWORD_ONLY} - ELSEWHERE


@pytest.mark.slow
@pytest.mark.parametrize("way", VERBS)
def test_each_option_changes_the_answer_or_is_reported(way, runs):
    run, plain = runs[way]
    assert not worlds.warned(plain(), "option_ignored")
    silent, needless = [], []
    for name in sorted(keywords(VERBS[way])):
        try:
            found = run(**{name: OPTIONS[name]})
        except InputError:
            continue
        changed = any(found[key] != plain().get(key) for key in found.keys() - ECHOES)
        reported = bool(worlds.warned(found, "option_ignored"))
        silent += [name] * (not changed and not reported)
        needless += [name] * (changed and reported)
    assert (silent, needless) == ([], ["lambda_"] * (way == "stored"))  # it is only shown there


def test_a_misspelt_column_is_named_when_a_target_is_reduced(tmp_path, command):
    TARGET.to_csv(tmp_path / "target.csv")
    out = command(
        "reduce", tmp_path / "target.csv", "--count", "impresions", "--out", tmp_path / "a.csv"
    )[1]
    assert "--count had no effect: it names 'impresions'" in out
