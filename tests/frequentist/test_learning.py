import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from bayesope import frequentist as fq
from bayesope.api.learn import learn
from bayesope.cli import main
from bayesope.frequentist.learning.ascent import Feedback, logit_gradient
from bayesope.frequentist.learning.training import read_training_log
from bayesope.options.reading import ReadOptions
from bayesope.problems import InputError

FAST = {"steps": 60, "learning_rate": 0.2, "penalty": 0.01}
NEW = pd.DataFrame({"feature_size": [-2.0, 2.0, 0.0], "feature_plan": ["free", "free", "Paid "]})


def make_log(rows=3000, seed=0):
    """Paying users want a call; the others, chat if small and mail if large."""
    rng = np.random.default_rng(seed)
    size, plan = rng.normal(size=rows), rng.choice(["free", "paid"], rows)
    best = np.where(plan == "paid", "call", np.where(size < 0, "chat", "mail"))
    action = rng.choice(["call", "chat", "mail"], rows)
    columns = {"action": action, "reward": (action == best) * 1.0, "propensity": 1 / 3}
    return pd.DataFrame({"feature_size": size, "feature_plan": plan, **columns})


def favourites(policy, contexts=NEW):
    return [policy.actions[best] for best in policy.probabilities(contexts).argmax(1)]


@pytest.fixture(scope="module")
def learned():
    return learn(make_log())


def test_the_gradient_is_that_of_the_objective():
    rng = np.random.default_rng(0)
    logits, action, reward = rng.normal(size=(6, 3)), rng.integers(3, size=6), rng.random(6)
    rows = Feedback(logits, action, reward, rng.uniform(0.05, 1, 6), reward, reward, 3)

    def objective(logits):
        weight = fq.power_mean_weights(rows.weight(jax.nn.softmax(logits)), 0.2)
        return (weight * reward - 0.1 * weight**2).sum()

    ours = logit_gradient(rows, np.array(jax.nn.softmax(logits)), 0.2, 0.1)
    np.testing.assert_allclose(ours, jax.jit(jax.grad(objective))(logits), atol=1e-5)


@pytest.mark.parametrize("rows", [2, 10_000])
def test_ascent_finds_the_penalised_optimum(rows):
    """p - (2 p^2 + 2 (1 - p)^2) / 2 is largest at p = 3/4."""
    action = np.arange(rows) % 2
    policy = fq.train_policy(
        np.zeros((rows, 1)), action, action, np.full(rows, 0.5), penalty=0.5, lambda_=0
    )
    assert policy.probabilities([[0.0]])[0, 1] == pytest.approx(0.75, abs=0.01)


def test_the_policy_is_right_and_its_review_is_held_out(learned):
    assert favourites(learned.policy) == ["chat", "mail", "call"]
    fresh, summary = make_log(20_000, seed=1), learned.review.to_dict()
    action = fresh.action.map(learned.policy.actions.index)
    truth = 3 * np.mean(learned.policy.probabilities(fresh)[fresh.index, action] * fresh.reward)
    review, training = summary["policies"]["learned"], learned.policy.training
    assert review["verdict"] == "ship" and review["value"]["estimate"] == pytest.approx(
        truth, abs=0.05
    )
    assert summary["inputs"]["log"]["rows"] == training["held_out_rows"] == 3000 - training["rows"]


def test_a_policy_fitted_to_noise_gets_no_credit():
    rng = np.random.default_rng(2)
    log = make_log(600).assign(reward=rng.integers(2, size=600))
    noise = pd.DataFrame(rng.normal(size=(600, 100))).add_prefix("feature_")
    value = learn(log.join(noise), **FAST).review.to_dict()["policies"]["learned"]["value"]
    assert value["estimate"] == pytest.approx(0.5, abs=0.2)  # on its training rows it is near 1


def test_costs_turn_the_policy_round():
    log = make_log().assign(reward=lambda log: 5 - 3 * log.reward)
    assert favourites(learn(log, lower_is_better=True, **FAST).policy) == ["chat", "mail", "call"]


@pytest.mark.parametrize("stated", [False, True])
def test_the_target_decides_what_the_features_cannot(stated):
    rng = np.random.default_rng(3)
    intent, action = rng.choice(["a", "b"], 2000, p=[0.8, 0.2]), rng.choice(["a", "b"], 2000)
    log = pd.DataFrame({"intent": intent, "action": action, "reward": 1.0 * (intent == action)})
    log = log.assign(propensity=0.5, feature_constant=1)
    mix = {"target": pd.DataFrame({"intent": ["a", "b"], "count": [100, 900]})}
    mix = {"target_shares": {"a": 0.1, "b": 0.9}} if stated else mix
    assert favourites(learn(log, **mix, **FAST).policy, log[:1]) == ["b"]
    assert favourites(learn(log, **FAST).policy, log[:1]) == ["a"]


def test_each_row_gets_its_own_cells_shift_factor(draw_rows):
    rng = np.random.default_rng(4)
    outputs = [draw_rows(rng, mix, 3000, [0.85] * 3)[1] for mix in ([0.5, 0.5], [0.1, 0.9])]
    source, target = (pd.DataFrame(table).add_prefix("mapper_") for table in outputs)
    log = read_training_log(make_log().join(source), ReadOptions(), None, (), with_labels=True)
    cells, cell = fq.tabulate(log.rows[["m0", "m1", "m2"]].astype(int), outputs[1], 2)
    expected = fq.estimate_spectral(cells).psi_given_cell[cell]
    np.testing.assert_allclose(log.shift_factor(target, None, ReadOptions()), expected)


def test_units_are_held_out_whole():
    log = make_log().assign(user=np.arange(3000) // 30)
    assert learn(log, unit="user", **FAST).policy.training["held_out_rows"] == 900


def test_a_shuffled_export_gives_the_same_policy(tmp_path):
    log = make_log(500).round(6)
    shuffled = log.sample(frac=1, random_state=0).iloc[:, ::-1]
    shuffled.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    first, second = (learn(table, **FAST).policy for table in (log, tmp_path / "log.csv"))
    np.testing.assert_allclose(first.probabilities(NEW), second.probabilities(NEW), atol=1e-9)


def test_choices_follow_the_probabilities(learned):
    contexts = pd.DataFrame({"feature_size": np.zeros(4000), "feature_plan": "never seen"})
    actions, propensity = learned.policy.choose(contexts, seed=0)
    expected = dict(
        zip(learned.policy.actions, learned.policy.probabilities(contexts)[0], strict=True)
    )
    np.testing.assert_allclose(propensity, [expected[action] for action in actions])
    assert np.mean(actions == "chat") == pytest.approx(expected["chat"], abs=0.03)


def test_saving_round_trips_and_spares_other_files(learned, tmp_path):
    for _ in range(2):
        learned.policy.save(tmp_path / "policy.json")
    again = fq.load_policy(tmp_path)
    np.testing.assert_array_equal(again.probabilities(NEW), learned.policy.probabilities(NEW))
    (tmp_path / "policy.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="not a bayesope policy"):
        learned.save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": 1}']


STORED = Path(__file__).parent / "reference" / "policy-version-1.json"


def test_a_version_1_policy_opens():
    found = fq.load_policy(STORED).probabilities(pd.DataFrame({"age": [50], "plan": ["PAID"]}))
    assert found[0, 1] == pytest.approx(1 / (1 + np.exp(-(0.5 + 1 + 2))))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 2}, "newer"),
        ({"intercept": [1]}, "damaged"),
        ({"features": 3}, "damaged"),
    ],
)
def test_a_damaged_or_newer_policy_is_refused(tmp_path, change, words):
    (tmp_path / "policy.json").write_text(json.dumps(json.loads(STORED.read_text()) | change))
    with pytest.raises(InputError, match=words):
        fq.load_policy(tmp_path)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({}, {"features": "age"}, "'age'.*--features"),
        ({}, {"features": "feature_size,reward"}, "which is the reward"),
        ({}, {"categorical": "age"}, "--categorical"),
        ({}, {"holdout": 1}, "--holdout"),
        ({}, {"penalty": -1}, "penalty"),
        ({}, {"policies": "a"}, "no option 'policies'"),
        ({"reward": 0}, {}, "Every training reward is 0"),
        ({"action": "call"}, {}, "1 different actions"),
        ({"propensity": 50}, {}, "'propensity'.*200 rows"),
        ({"feature_size": ["1.5"] * 199 + ["large"]}, {}, "'feature_size'.*'large'"),
        ({"feature_size": [1.5] * 199 + [np.nan]}, {}, "'feature_size'.*1 row"),
    ],
)
def test_bad_input_is_named(change, options, words):
    with pytest.raises(InputError, match=words):
        learn(make_log(200).assign(**change), **options)


def test_a_tilde_is_the_home_folder_for_the_policy_too(learned, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    learned.save("~/learned")
    assert fq.load_policy("~/learned").actions == learned.policy.actions
    assert main(["report", "~/learned"]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_the_command_saves_a_policy_and_its_review(tmp_path, command):
    log = make_log().rename(
        columns={"feature_size": "size", "feature_plan": "plan", "action": "arm"}
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    arguments = ["learn", tmp_path / "log.csv", "--features", "size,plan", "--action", "arm"]
    assert "Name a folder with --out" in command(*arguments)[2]
    summary = json.loads(command(*arguments, "--out", tmp_path / "out", "--json")[1])
    assert summary["policies"]["learned"]["verdict"] == "ship"
    assert summary["columns"]["log"]["size"] == "feature"
    contexts = NEW.set_axis(["size", "plan"], axis=1)
    assert favourites(fq.load_policy(tmp_path / "out"), contexts) == ["chat", "mail", "call"]
    assert (tmp_path / "out" / "report.html").exists()
