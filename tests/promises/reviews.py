"""Reviews of the tables in inputs/, which between them use every option.

`python -m tests.promises.reviews` stores today's answers in answers/. Run it only when a change is
meant to alter them, and read the difference.
"""

import contextlib
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import bayesope
from bayesope import Priors, SamplerSettings, evaluate

HERE = Path(__file__).parent
LOG, TARGET = "log.csv.gz", "target.csv.gz"
INTENTS = np.array(["billing", "café", "travel"])
SHORT = {"num_chains": 2, "num_warmup": 60, "num_samples": 200, "thinning": 1, "retries": 0}


def read(name):
    return pd.read_csv(name, keep_default_na=False)


def defaults():
    return evaluate(LOG, TARGET)


def independent_with_criteria():
    return evaluate(
        LOG,
        TARGET,
        model="independent",
        level=0.8,
        seed=3,
        baseline="timid",
        min_lift=0.02,
        lambda_="tight",
        priors=Priors(right_label=8),
        settings=SamplerSettings(target_accept_prob=0.85, max_tree_depth=7, exact=True),
        progress=lambda stage: None,
    )


def columns_of_other_names():
    log = read(LOG).rename(columns={"reward": "click", "propensity": "chance"})
    log = log.rename(columns=lambda name: name.replace("expected_", "predicted_value_"))
    log.to_csv("named_log.csv", index=False, encoding="cp1252")
    read(TARGET).to_csv("named_target.csv", index=False, encoding="cp1252")
    return evaluate(
        "named_log.csv",
        "named_target.csv",
        reward="click",
        propensity="chance",
        mappers="a,b,c",
        policies=["good", "fickle"],
        intent="audit",
        count="copies",
        predicted_reward="guess",
        encoding="cp1252",
        lambda_="empirical",
    )


def policy_table_and_no_target():
    return evaluate(
        LOG,
        action="action",
        position="slot",
        policy_table="policy_table.csv",
        reward_range=(0, 2),
        lower_is_better=True,
        lambda_=0.1,
    )


def revenue_of_repeat_users():
    options = {"unit": "user", "sample_weight": "export", "shared_error": 0.05}
    options |= {"reward_floor": 0, "reward_cap": 150}
    return evaluate(LOG, TARGET, reward="revenue", **options)


def forecasts():
    return evaluate(LOG, target_shares="mixes.csv", min_lift=0.01)


def shift_with_a_taxonomy():
    return bayesope.estimate_shift(
        LOG,
        TARGET,
        mappers=["a", "b", "vendor"],
        labelled="labelled.csv.gz",
        intents=INTENTS.tolist(),
        label_map="label_map.csv",
        not_run="skipped",
    )


def callables():
    def by_tenure(contexts):
        return INTENTS[np.digitize(contexts[:, 0], [0.5, 1.5])]

    def router(contexts):
        return np.where(contexts[:, 0] < 1.5, "right", "left")

    log, target = read(LOG), read(TARGET)
    return evaluate(
        log,
        target,
        contexts=log[["tenure"]].to_numpy(),
        target_contexts=target[["tenure"]].to_numpy(),
        mappers={"a": "mapper_a", "rule": by_tenure},
        policies={"router": router},
    )


def own_model():
    return evaluate(LOG, TARGET, model="dependent_pair.py", settings=SamplerSettings(**SHORT))


def stored_statistics():
    written = [bayesope.reduce(name, f"{name}.parquet", unit="user") for name in (LOG, TARGET)]
    return evaluate(*(each["path"] for each in written), target_shares={"billing": 1})


def learned_policy():
    return bayesope.learn(
        LOG,
        TARGET,
        features="tenure,plan",
        categorical=["plan"],
        holdout=0.5,
        penalty=0.01,
        lambda_=0.05,
        steps=40,
        learning_rate=0.1,
        model="independent",
    ).review


def outage():
    target = read(TARGET)
    target.loc[:200, ["mapper_a", "mapper_b", "mapper_c"]] = ""
    target.loc[200:900, ["mapper_a", "mapper_b", "mapper_c"]] = "billing"
    return evaluate(read(LOG), target)


def known_intents():
    log = read(LOG).query("truth != 'travel'").filter(regex="^(?!mapper)")
    return evaluate(log, read(TARGET)[["truth"]], intent="truth", target_shares="mixes.csv")


def weak_mappers_and_wrong_weights():
    log, target = read(LOG), read(TARGET)
    for table in log, target:
        table.loc[::2, "mapper_c"] = "café"
    log["policy_fickle"] *= 0.6
    log["policy_timid"] *= 1.5
    return evaluate(log, target, min_lift=0.15)


def many_intents():
    lumped = SamplerSettings(exact=False)
    return evaluate("topics_log.csv.gz", "topics_target.csv.gz", settings=lumped)


def dated(name):
    """With the first mapper taken for the truth, so that no NUTS is needed."""
    table = read(name)
    rows = np.arange(len(table))
    table = table.assign(
        intent=table.mapper_a, shop=rows % 7 // 3, sure=rows % 11, v=rows % 2, id=rows
    )
    days = rows * 49 // len(rows) + 49 * (name == TARGET)
    table["day"] = np.datetime64("2026-01-05") + days.astype("timedelta64[D]")
    return table.drop(columns=[*table.filter(like="mapper_")])


def launch():
    return evaluate(
        dated(LOG),
        dated(TARGET),
        row_id="id",
        audits=dated(LOG)[["id", "intent"]].query("intent != ''")[:5],
        time="day",
        period="week",
        matures="7d",
        guardrail=["copies<=+5%"],
        segment=["shop"],
        scores="sure",
        min_lift="1%",
        sequential=True,
        simultaneous=True,
    )


def ratio_of_two_loggers():
    return evaluate(dated(LOG), per="copies", logger="v", baseline="1")


def judged_arms():
    log = dated(LOG)[["reward", "guess", "shop"]]
    log["reward"] = log["reward"].where(log.index % 4 == 0)
    return evaluate(log, arm="shop", split="0=0.43,1=0.43,2=0.14", baseline="0", proxy="guess")


def episodes_with_a_bucket():
    log = dated(LOG)[["reward", "action", "id"]].assign(choice_new="left")
    log = log.assign(chat=log.id // 2, turn=log.id % 2, random=log.id % 5 > 0)
    return evaluate(log, episode="chat", step="turn", explored="random")


def slates_of_prices():
    log = dated(LOG)[["reward", "sure", "id"]].assign(propensity=0.1, choice_new=4.5)
    log["page"] = log.id % (len(log) // 2)
    return evaluate(log, slate="page", action="sure", continuous=True, bandwidth=3)


def catalogue():
    log = dated(LOG)[["reward", "id"]].assign(propensity=0.01, choice_new=7)
    return evaluate(log.assign(action=log.id % 100, kind=log.id % 5), action_group="kind")


REVIEWS = {
    review.__name__: review
    for review in (
        defaults,
        independent_with_criteria,
        columns_of_other_names,
        policy_table_and_no_target,
        revenue_of_repeat_users,
        forecasts,
        shift_with_a_taxonomy,
        callables,
        own_model,
        stored_statistics,
        learned_policy,
        outage,
        known_intents,
        weak_mappers_and_wrong_weights,
        many_intents,
        launch,
        ratio_of_two_loggers,
        judged_arms,
        episodes_with_a_bucket,
        slates_of_prices,
        catalogue,
    )
}


@cache
def run(name):
    """In a copy of inputs/, so that no path of one machine gets into the answer."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(HERE / "inputs", ".", dirs_exist_ok=True)
        shutil.copy(HERE.parents[1] / "models" / "dependent_pair.py", ".")
        return REVIEWS[name]()


def answer(result):
    """`to_dict()`, less the versions, and with the command's flags in alphabetical order."""
    summary = result.to_dict()
    provenance = summary["provenance"]
    del provenance["versions"]
    provenance["command"] = provenance["command"] and sorted(provenance["command"].split(" --"))
    return summary


def width(interval):
    return interval["upper"] - interval["lower"]


if __name__ == "__main__":
    for name in REVIEWS:
        text = json.dumps(answer(run(name)), ensure_ascii=False)
        (HERE / "answers" / f"{name}.json").write_text(text + "\n", "utf-8")
