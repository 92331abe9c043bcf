"""Each part writes one worked table to --out."""

from collections.abc import Iterator
from pathlib import Path

from experiments.examples.designs import action_tables, graded_translations, mailing_bucket
from experiments.examples.exams import exam_log
from experiments.examples.make_demo import write_demo
from experiments.examples.open_bandit import policy_table
from experiments.examples.stroke import stroke_log
from experiments.runner import Run, markdown


def _out(run: Run) -> Path:
    if run.out is None:
        raise SystemExit("Name one part, and the file to write with --out.")
    return run.out


def exams(run: Run) -> Iterator[str]:
    log, truth = exam_log(run.data)
    log.to_csv(_out(run), index=False)
    yield markdown(truth)


def stroke(run: Run) -> Iterator[str]:
    stroke_log(run.data).to_csv(_out(run), index=False)
    yield f"Wrote {run.out}"


def open_bandit(run: Run) -> Iterator[str]:
    table = policy_table(run.data, run.settings.get("campaign", "all"))
    policy = f"policy_{run.settings.get('policy', 'thompson')}"
    table[["item_id", "position", policy]].to_csv(_out(run), index=False)
    yield f"Wrote {run.out}"


def demo(run: Run) -> Iterator[str]:
    write_demo(run.data, _out(run))
    yield f"Wrote {run.out}"


def graded(run: Run) -> Iterator[str]:
    graded_translations(run.data).to_csv(_out(run), index=False)
    yield f"Wrote {run.out}"


def bucket(run: Run) -> Iterator[str]:
    mailing_bucket(run.data).to_csv(_out(run), index=False)
    yield f"Wrote {run.out}"


def actions(run: Run) -> Iterator[str]:
    _out(run).mkdir(parents=True, exist_ok=True)
    for name, table in action_tables().items():
        table.to_csv(_out(run) / f"{name}.csv", index=False)
        yield f"Wrote {name}.csv"


PARTS = {x.__name__: x for x in (exams, stroke, open_bandit, demo, graded, bucket, actions)}
