"""The check that docs/architecture.md adds warns, and holds back a verdict, with one line."""

import re
from pathlib import Path

import bayesope
from bayesope.checks import registry
from tests import worlds


def test_a_new_check_is_one_function_and_one_line(monkeypatch, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
    example = re.search(r"### A check\n.*?```py\n(.*?)```", page, re.S)[1]
    monkeypatch.setattr(registry, "CHECKS", list(registry.CHECKS))
    log = worlds.plain_log()[:900]
    assert bayesope.evaluate(log).policies["good"].verdict == "ship"
    exec(example, dict(vars(registry)))
    bayesope.evaluate(log).save(tmp_path)
    result = bayesope.load(tmp_path).judge(min_lift=0.01)
    policy = result.policies["good"]
    assert [found.code for found in result.warnings] == ["small_log"] == policy.held_back_by
    assert "The log has 900 rows" in result.to_html()
