import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

from bayesope.sampling.convergence import diagnose


def chains(memory, seed=0):
    noise = np.random.default_rng(seed).standard_normal((4, 1000, 1))
    return lfilter([1], [1, -memory], noise, axis=1)


@pytest.mark.parametrize("memory", [-0.3, 0.0, 0.8])
def test_diagnostics_match_arviz(memory):
    draws = np.exp(chains(memory))
    ours, data = diagnose([draws]), xr.Dataset({"x": (("chain", "draw"), draws[..., 0])})
    assert ours.r_hat == pytest.approx(float(az.rhat(data)["x"]), abs=1e-6)
    assert ours.ess_bulk == pytest.approx(float(az.ess(data)["x"]), rel=0.05)
    tail = az.ess(data, method="tail", prob=(0.05, 0.95))
    assert ours.ess_tail == pytest.approx(float(tail["x"]), rel=0.05)


def test_each_fault_fails_the_run():
    good = chains(0)
    first = (np.arange(4) == 0)[:, None, None]
    assert diagnose([good], {"diverging": np.zeros((4, 1000), bool)}).ok
    assert diagnose([good], {"diverging": np.eye(4, 1000, dtype=bool)}).divergences == 4
    for bad in (good + first, good * (1 + 2 * first), good * ~first, chains(0.95), good * np.nan):
        assert not diagnose([good, bad]).ok


def test_constants_and_ties_are_no_fault():
    assert diagnose([np.ones((4, 500, 2))]).ok
    assert diagnose([chains(0).clip(0), np.zeros((4, 1000, 0))]).ok
