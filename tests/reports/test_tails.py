"""Residuals and quantiles keep their digits in both tails, whichever way they are computed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from fastmix import HMM, Mixture
from fastmix.families import Gaussian, NegativeBinomial, Poisson, Student, VonMises

LEVELS = np.array([1e-300, 1e-12, 0.05, 0.29, 0.5, 0.7, 0.95, 1 - 1e-12])
SHARES = np.array([0.3, 0.7])


def forecast(family, levels=LEVELS, **parameters):
    init = {"initial": SHARES, "transitions": [SHARES] * 2, **parameters}
    X = np.ones((2, 1))
    model = HMM(2, family, init=init, max_iter=0).fit(X)
    return model.forecast_observations(X, quantiles=levels)[0].iloc[0, 2:].to_numpy()


def test_a_single_gaussians_residuals_are_its_standard_scores():
    scores = np.r_[np.linspace(-45, 45, 1801), -1e5, 1e5]
    init = {"means": [[3.0]], "covariances": [[[4.0]]]}
    X = np.c_[3 + 2 * scores]
    found = Mixture(1, Gaussian(), init=init, max_iter=0).fit(X).residuals(X)[0]
    assert_allclose(found, scores, rtol=1e-12, atol=1e-14)


def test_counts_have_their_own_rows_residuals_with_and_without_inputs():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"z": rng.normal(size=300)})
    X["k"] = rng.poisson(np.exp(1 + X["z"]))
    for family in (Poisson("k"), Poisson("k", inputs="z")):
        model = Mixture(1, family).fit(X)
        found = model.parameters_
        if family.inputs:
            rates = np.exp(found["intercepts"].item() + found["coefficients"].item() * X["z"])
        else:
            rates = found["rates"].item()
        above = stats.poisson.sf(X["k"], rates) + stats.poisson.pmf(X["k"], rates) / 2
        assert_allclose(model.residuals(X)["k"], -special.ndtri(above), atol=1e-9)


@pytest.mark.parametrize(
    ("means", "deviations"),
    [([0, 1], [1, 2]), ([-50, 1e3], [1, 1e-3]), ([1e9, 1e9 + 5], [1, 1]), ([0, 0], [1e-6, 1e6])],
)
def test_gaussian_quantiles_match_a_root_finder(means, deviations):
    covariances = np.square(deviations).reshape(2, 1, 1)
    found = forecast(Gaussian(), LEVELS, means=np.c_[means], covariances=covariances)
    states = stats.norm(means, deviations)
    for level, value in zip(LEVELS, found, strict=True):
        tail, wanted = (states.logsf, 1 - level) if level > 0.5 else (states.logcdf, level)

        def excess(x, tail=tail, wanted=wanted):
            return special.logsumexp(tail(x), b=SHARES) - np.log(wanted)

        expected = optimize.brentq(excess, -1e10, 1e10, xtol=1e-22, rtol=1e-15, maxiter=500)
        assert value == pytest.approx(expected, rel=1e-12, abs=1e-13 * min(deviations))


def test_quantiles_need_no_variance():
    same = {"means": [[2.0]] * 2, "covariances": [[[9.0]]] * 2}
    found = forecast(Student(dof=2.0), LEVELS[1:], **same)
    p = LEVELS[1:]
    assert_allclose(found, 2 + 3 * (2 * p - 1) / np.sqrt(2 * p * (1 - p)), 1e-7)


def test_quantiles_of_counts_are_the_first_whole_numbers_that_reach_the_level():
    means, dispersions = np.array([0.2, 900]), np.array([2, 0.01])
    found = forecast(NegativeBinomial(), means=np.c_[means], dispersions=np.c_[dispersions])
    states = stats.nbinom(1 / dispersions, 1 / (1 + dispersions * means))
    above = states.sf(np.c_[:3000]) @ SHARES
    assert_array_equal(found, [(above <= (1 - level) * (1 + 1e-12)).argmax() for level in LEVELS])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("reversal", [180, -180, 540])
def test_an_angle_on_the_cut_stands_for_those_that_round_to_it(reversal, dtype):
    X = np.deg2rad(np.c_[[reversal, -170, 0, 40, 170]]).astype(dtype)
    init = {"means": [[0.0]], "concentrations": [[0.0]]}
    found = Mixture(1, VonMises(), init=init, max_iter=0).fit(X).residuals(X)[0]
    # They lie within 5 degrees of the cut, so their middle lies 2.5 from it.
    assert abs(found[0]) == pytest.approx(-special.ndtri(2.5 / 360), abs=1e-5)
    assert_allclose(found[1:], special.ndtri(np.array([10, 180, 220, 350]) / 360), atol=1e-5)
