"""Small logs with two actions, whose truth is a sum that can be done by hand."""

import numpy as np
import pandas as pd

INTENTS = ("billing", "refund", "travel")
SOURCE, TARGET = (0.6, 0.3, 0.1), (0.15, 0.25, 0.6)
CLICK_RATE = ((0.2, 0.6), (0.4, 0.5), (0.7, 0.2))  # (intent, action)
# Each candidate's chance of action 1, by intent. The logging policy's is a half.
POLICIES = {"fickle": (0.9, 0.9, 0.9), "good": (0.9, 0.9, 0.1)}
HOSTILE = ("<script>alert(1)</script>", "=1+1", 'a"b $x^$ [bold]')


def traffic(rng, rows, share, names=INTENTS, accuracy=0.9):
    """Three independent mappers' labels, and the index of each row's true intent."""
    names, intent = np.array(names, object), rng.choice(len(share), rows, p=share)
    labels = {}
    for mapper in "abc":
        wrong = (intent + rng.integers(1, len(names), rows)) % len(names)
        labels[f"mapper_{mapper}"] = names[np.where(rng.random(rows) < accuracy, intent, wrong)]
    return pd.DataFrame(labels), intent


def decisions(rng, intent, click_rate=CLICK_RATE, policies=POLICIES):
    action = rng.integers(2, size=len(intent))
    chances = {
        name: np.resize(chance, len(click_rate))[intent] for name, chance in policies.items()
    }
    return pd.DataFrame(
        {
            "reward": (rng.random(len(intent)) < np.array(click_rate)[intent, action]) * 1.0,
            "propensity": 0.5,
            **{f"policy_{name}": np.where(action, p, 1 - p) for name, p in chances.items()},
        }
    )


def tables(seed=0, rows=6_000, source=SOURCE, target=TARGET, policies=POLICIES, **mappers):
    rng = np.random.default_rng(seed)
    log, intent = traffic(rng, rows, source, **mappers)
    log = log.join(decisions(rng, intent, np.resize(CLICK_RATE, (len(source), 2)), policies))
    return log, traffic(rng, rows, target, **mappers)[0]


def plain_log(seed=0, rows=2_000):
    """A log with no mappers, for ordinary off-policy evaluation."""
    return decisions(np.random.default_rng(seed), np.zeros(rows, int))


def true_value(chance, share=TARGET):
    rate, chance = np.array(CLICK_RATE), np.asarray(chance)
    return float(np.dot(share, rate[:, 0] * (1 - chance) + rate[:, 1] * chance))


def true_lift(name, share=TARGET):
    return true_value(POLICIES[name], share) - true_value(0.5, share)


def width(interval):
    return interval["upper"] - interval["lower"]


def near(interval, truth):
    """Within a 90% interval's whole width of its estimate: 3.3 standard deviations."""
    return abs(interval["estimate"] - truth) <= width(interval)


def warned(summary, code):
    return [warning for warning in summary["warnings"] if warning["code"] == code]
