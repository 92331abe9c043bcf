import pytest

import bayesope

LOG = {"reward": [0, 1] * 50, "propensity": [0.5] * 100, "policy_new": [0.4, 0.6] * 50}


@pytest.mark.parametrize(("rate", "warned"), [(0.1, True), (0, False), (None, False)])
def test_a_shared_error_that_no_model_uses_is_reported(rate, warned):
    warnings = bayesope.evaluate(LOG, shared_error=rate).to_dict()["warnings"]
    assert ("option_ignored" in [warning["code"] for warning in warnings]) == warned
