"""Floors keep states from collapsing on rounded values, and change nothing else."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from fastmix import Mixture
from fastmix.families import Gamma, Gaussian, VonMises

CODES = ["EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV"]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("search", [False, True])
def test_no_gamma_state_gives_a_rounded_value_more_than_certainty(unit, search):
    X = unit * np.ceil(np.random.default_rng(0).gamma(1.2, 1.5, (600, 1)))
    model = Mixture(3, Gamma(), search=search, tol=0.1, random_state=0).fit(X)
    assert np.exp(model.score_components(X)).max() * unit < 1.1  # skew raises a peak a little


@pytest.mark.parametrize("search", [False, True])
def test_no_von_mises_state_gives_a_compass_point_more_than_certainty(search):
    step = np.pi / 8
    X = step * np.round(np.random.default_rng(0).vonmises(0, 6, (600, 1)) / step)
    model = Mixture(3, VonMises(), search=search, tol=0.1, random_state=0).fit(X)
    assert np.exp(model.score_components(X)).max() * step < 1


def test_a_gamma_on_its_floor_is_the_likeliest_with_that_variance():
    x = np.repeat([2.0, 3, 4, 5], [10, 560, 20, 10])
    found = Mixture(1, Gamma()).fit(x[:, None]).parameters_
    floor = 1 / (2 * np.pi)
    best = optimize.minimize_scalar(
        lambda mean: -stats.gamma.logpdf(x, mean**2 / floor, scale=floor / mean).sum(),
        bounds=(2, 4),
    )
    assert_allclose(found["means"], best.x, rtol=1e-5)
    assert_allclose(found["means"] ** 2 / found["shapes"], floor)


@pytest.mark.parametrize("shape", [0.05, 3, 1e6])
def test_unrounded_gammas_keep_their_estimates(shape):
    random, states = np.random.default_rng(0), (np.arange(1000) < 30).astype(int)
    x = random.gamma(shape, np.where(states, 1e-12, 1))
    found = Mixture(2, Gamma(), random_state=0).fit(x[:, None], labels=states).parameters_
    assert_allclose(found["means"].ravel(), [x[30:].mean(), x[:30].mean()])
    assert_allclose(found["shapes"][1], stats.gamma.fit(x[:30], floc=0)[0], rtol=1e-4)


def test_a_gamma_floor_follows_the_batches():
    model = Mixture(1, Gamma()).partial_fit(np.full((40, 1), 3.0))
    for step in 2, 0.5:
        model.partial_fit(3 + step * (np.arange(40)[:, None] % 4))
        assert_allclose(model.parameters_["variance floor"], step**2 / (2 * np.pi))


def beside_a_flag(n_flat):
    random, states = np.random.default_rng(0), np.arange(300) % 3
    X = random.normal(size=(300, 3)) @ random.normal(size=(3, 3)) / 5 + 2 * states[:, None]
    X[:, 0] = np.where(states < n_flat, states, np.round(3 * X[:, 0]))
    return X, states


@pytest.mark.parametrize("n_flat", [1, 3])
@pytest.mark.parametrize("code", CODES)
def test_each_column_keeps_its_floor_in_every_code(code, n_flat):
    X, states = beside_a_flag(n_flat)
    model, free = (
        Mixture(3, Gaussian(covariance=name), random_state=0).fit(X, labels=states)
        for name in (code, "VVV")
    )
    matrices = model.emission.form.matrices(model.covariances_, (3,), 3)
    floors = np.diag([1 / (2 * np.pi), 0, 0])
    assert np.linalg.eigvalsh(matrices - floors).min() > -1e-9
    assert model.log_likelihood_ < free.log_likelihood_ + 1e-3


@pytest.mark.parametrize("code", ["EII", "VII", "VVE", "EEV"])
def test_a_constant_column_does_not_lift_the_others(code):
    X = np.c_[np.random.default_rng(0).normal(0, 1e-6, (200, 2)), np.zeros(200)]
    assert Mixture(1, Gaussian(covariance=code)).fit(X).covariances_.max() < 2e-12
