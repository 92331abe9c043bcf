"""Every way of giving a policy, against its probability of the logged action."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from bayesope.problems import InputError
from tests.cells.tables import assert_same, reduce

ROWS = 200
RNG = np.random.default_rng(0)
ACTIONS = np.array(["go left", "right", "wait"])
LOGGED, CHOSEN, SLOT = RNG.integers(3, size=(3, ROWS))
CHANCES = RNG.dirichlet(np.ones(3), ROWS)
CONTEXTS = RNG.normal(size=(ROWS, 2))
LOG = pd.DataFrame({"reward": RNG.random(ROWS), "propensity": 1 / 3, "action": ACTIONS[LOGGED]})
BY_ACTION = {
    f"policy_new_{name.replace(' ', '_')}": CHANCES[:, n] for n, name in enumerate(ACTIONS)
}
TABLE = pd.DataFrame(
    {"item": np.tile([0, 1, 2], 3), "position": np.repeat([1, 2, 3], 3)}
    | {"policy_new": CHANCES[:3].ravel()}
)
SLATES = LOG.drop(columns="action").assign(item=LOGGED, position=SLOT + 1)


def plain(probability, name="new"):
    return reduce(LOG.drop(columns="action").assign(**{f"policy_{name}": probability * 1.0}))


def of_logged(chances):
    return chances[np.arange(ROWS), LOGGED]


def test_a_probability_for_each_action():
    log, expected = LOG.assign(**BY_ACTION), plain(of_logged(CHANCES))
    assert_same(reduce(log), expected)
    assert_same(reduce(log.rename(columns={"action": "a"}), action="a", policies="new"), expected)
    assert reduce(log.assign(policy_new_v2=0.5)).rewards.policies == ("new", "new_v2")
    with pytest.raises(InputError, match=r"Unmatched: 'jump'"):
        reduce(log.replace({"action": {"wait": "jump"}}))
    with pytest.raises(InputError, match=r"summing to 1.*row 1\b"):
        reduce(log.assign(policy_new_wait=1), action="action")


def test_candidates_named_like_actions_stay_apart():
    log = LOG.assign(action=LOGGED, policy_v_1=0.2, policy_v_2=0.3)
    assert reduce(log).rewards.policies == ("v_1", "v_2")


def test_a_chosen_action():
    expected = plain(CHOSEN == LOGGED)
    assert_same(reduce(LOG.assign(policy_new=np.char.upper(ACTIONS[CHOSEN]))), expected)
    assert_same(reduce(LOG.assign(action=LOGGED, policy_new=CHOSEN * 1.0)), expected)
    assert_same(reduce(LOG.assign(choice_new=ACTIONS[CHOSEN]), policies="choice_new"), expected)
    with pytest.raises(InputError, match=r"chooses '0'.*logged actions are 'go left'"):
        reduce(LOG.assign(choice_new=CHOSEN))


def test_zeros_and_ones_are_not_guessed_to_be_actions():
    log = LOG.assign(action=LOGGED % 2, policy_new=CHOSEN % 2)
    assert_same(reduce(log), plain(CHOSEN % 2))
    with pytest.raises(InputError, match="choice_<name>"):
        reduce(log, action="action")
    chosen = log.rename(columns={"policy_new": "choice_new"})
    assert_same(reduce(chosen, action="action"), plain(CHOSEN % 2 == LOGGED % 2))


def test_a_policy_table(tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", index=False, sep=";", decimal=",")
    found = reduce(SLATES, action="item", policy_table=tmp_path / "table.csv")
    assert_same(found, plain(CHANCES[SLOT, LOGGED]))
    assert found.roles["log"]["position"] == "position"
    flat = pd.DataFrame({"action": ACTIONS, "policy_new": CHANCES[0]})
    assert_same(reduce(LOG, policy_table=flat), plain(CHANCES[0, LOGGED]))
    both = reduce(LOG.assign(policy_old=0.5), policy_table=flat)
    assert both.rewards.policies == ("new", "old")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(position=TABLE.position - 1), "Unmatched: '0, 3', '1, 3', '2, 3'"),
        (TABLE.drop(columns="position"), "more than one row.*--position"),
        (TABLE.assign(policy_new=0.5), "sums to 1.5 at position '1'"),
        (TABLE.assign(policy_new=-0.5), "policy table.*'policy_new'.*'-0.5'"),
        (TABLE.drop(columns="item"), "no action column 'item' in the policy table"),
    ],
)
def test_a_bad_policy_table(table, message):
    with pytest.raises(InputError, match=message):
        reduce(SLATES, action="item", policy_table=table)


def test_classifiers_and_callables_on_contexts():
    frame = pd.DataFrame(CONTEXTS, columns=["x", "y"])
    policy = LogisticRegression().fit(CONTEXTS, ACTIONS[CHOSEN])
    mapper = LogisticRegression().fit(CONTEXTS, np.where(CONTEXTS[:, 0] > 0, "up", "down"))

    def rule(contexts):
        return np.where(np.asarray(contexts).sum(axis=1) > 0, "up", "down")

    def labelled(table, contexts):
        return table.assign(mapper_a=mapper.predict(contexts), mapper_b=rule(contexts))

    log = labelled(LOG, CONTEXTS).assign(policy_new=of_logged(policy.predict_proba(CONTEXTS)))
    expected = reduce(log, labelled(frame[:50], CONTEXTS[:50]))
    models = {"mappers": {"a": mapper, "b": rule}, "policies": {"new": policy}}
    with_columns = LOG.join(frame)
    assert_same(reduce(with_columns, frame[:50], contexts=["x", "y"], **models), expected)
    assert_same(reduce(pl.from_pandas(LOG), CONTEXTS[:50], contexts=CONTEXTS, **models), expected)
    assert list(with_columns) == [*LOG, "x", "y"]
    with pytest.raises(InputError, match="target_contexts"):
        reduce(LOG, frame[:50], contexts=CONTEXTS, **models)
    with pytest.raises(InputError, match=r"shape \(7,\).*200 rows"):
        reduce(LOG, frame[:50], contexts=CONTEXTS[:7], **models)


def test_what_a_callable_may_return():
    named = pd.DataFrame(CHANCES, columns=ACTIONS).iloc[:, ::-1]
    assert_same(reduce(LOG, policies={"new": lambda rows: named}), plain(of_logged(CHANCES)))
    assert_same(
        reduce(LOG, policies={"new": lambda rows: ACTIONS[CHOSEN]}), plain(CHOSEN == LOGGED)
    )
    assert_same(reduce(LOG, policies=lambda rows: CHANCES[:, 0]), plain(CHANCES[:, 0], "candidate"))
    with pytest.raises(InputError, match="sum to 1"):
        reduce(LOG, policies=lambda rows: 2 * named)
    with pytest.raises(InputError, match="Write the actions alike"):
        reduce(LOG, policies=CHANCES)


def test_open_bandit_feedback():
    feedback = {
        "n_rounds": ROWS,
        "n_actions": 3,
        "context": CONTEXTS,
        "action_context": np.eye(3),
        "action": LOGGED,
        "position": SLOT % 2,
        "reward": LOG.reward.to_numpy(),
        "pscore": np.full(ROWS, 1 / 3),
    }
    action_dist = np.stack([CHANCES, CHANCES[::-1]], axis=2)
    expected = action_dist[np.arange(ROWS), LOGGED, SLOT % 2]
    assert_same(reduce(feedback, policies={"new": action_dist}), plain(expected))
    one_slot = reduce(feedback | {"position": None}, policies={"new": action_dist[..., :1]})
    assert_same(one_slot, plain(of_logged(CHANCES)))
    with pytest.raises(InputError, match="positions 0 to 1, but the log has '2'"):
        reduce(feedback | {"position": SLOT}, policies=action_dist)
