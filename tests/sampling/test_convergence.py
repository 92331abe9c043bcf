import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

from bayesope.options.model import SamplerSettings
from bayesope.sampling.convergence import Completing, Run, diagnose, sample_until_converged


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


@pytest.mark.parametrize(
    ("faults", "accepts", "thinnings"),
    [
        (["none"], [0.8], [1]),
        (["slow", "diverging", "none"], [0.8, 0.8, 0.95], [1, 4, 4]),
        (["slow"] * 3, [0.8] * 3, [1, 4, 8]),  # three retries allow a thinning of 8 at most
        (["diverging"] * 4, [0.8, 0.95, 0.9875, 0.996875], [1] * 4),
    ],
)
def test_retries_answer_the_fault_and_end(faults, accepts, thinnings):
    asked = []

    class Scripted:
        def run(self, accept, thinning, poor):
            fault = faults[len(asked)]
            asked.append((accept, thinning))
            return Run(chains(0.95 * (fault == "slow")), {"diverging": fault == "diverging"})

        def lengthening(self, found):
            return 1 if found.divergences else 4

    settings = SamplerSettings(thinning=1)
    sample_until_converged(Scripted(), settings, lambda drawn: [drawn], lambda message: None)
    np.testing.assert_allclose(asked, np.c_[accepts, thinnings])


def test_a_derived_quantity_that_mixes_slowly_is_sampled_longer():
    """Each position passes, for the slow part is small. Their difference is all that part."""
    fast, handed_back = chains(0), []

    class Pair:
        def run(self, accept, thinning, poor):
            handed_back.append(poor and poor[0].parameters)
            slow = chains(0.95 if poor is None else 0, seed=1)
            return Run(np.dstack([fast, fast + slow / 100]), {})

        def lengthening(self, found):
            return 2

    sampler = Completing(Pair(), lambda positions: {"gap": np.diff(positions)})
    run = sample_until_converged(sampler, SamplerSettings(), lambda drawn: [drawn["gap"]], print)
    first, second = handed_back
    assert first is None and diagnose([second]).ok and not diagnose([np.diff(second)]).ok
    assert diagnose([run.parameters["gap"]]).ok
