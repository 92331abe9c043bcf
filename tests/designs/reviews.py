"""What the tests of designs share."""

import numpy as np
import pytest

import bayesope
from bayesope import InputError


def codes(result):
    return {each.code for each in result.warnings}


def ends(interval):
    return np.array([interval.lower, interval.estimate, interval.upper])


def near(interval, truth):
    """Within about four standard errors."""
    return abs(interval.estimate - truth) < 1.2 * (interval.upper - interval.lower)


def assert_alike(first, second, part=0.08):
    """Two intervals, to that part of the width: 2,000 draws give an end to about 2%."""
    np.testing.assert_allclose(ends(first), ends(second), atol=part * (first.upper - first.lower))


def refused(pattern, log, target=None, **options):
    with pytest.raises(InputError, match=pattern):
        bayesope.evaluate(log, target, **options)
