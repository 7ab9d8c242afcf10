"""A default fit is never worse than the peer's, and its guards do nothing but prevent collapse."""

import numpy as np
import pytest
import sklearn.mixture
from hard_data import CASES, overlapping_clusters, sticky
from model_cases import STRICT, agreement
from numpy.testing import assert_allclose, assert_array_equal

import fastmix.hmm
from fastmix import HMM, Mixture
from fastmix._core import dataset
from fastmix.families import Categorical, Gaussian
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture, StudentMixture

pytestmark = STRICT


def awkward_table(rng):
    """Skewed groups, of which some columns are rounded, heaped or mostly zero."""
    n, d = rng.integers(200, 1500), rng.integers(1, 5)
    X = rng.normal(0, 3, (4, d))[rng.integers(4, size=n)] + rng.gamma(2, size=(n, d))
    X[:, 0] = [X[:, 0], X[:, 0].round(), X[:, 0] * (rng.random(n) < 0.6)][rng.integers(3)]
    return X * 10.0 ** rng.integers(-1, 3, d)


@pytest.mark.parametrize("seed", range(24))
def test_a_mixture_is_never_less_likely_than_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    X, form = awkward_table(rng), ["full", "diag", "tied", "spherical"][seed % 4]
    ours, theirs = (
        cls(int(2 + seed % 5), covariance_type=form, random_state=seed, max_iter=500).fit(X)
        for cls in (GaussianMixture, sklearn.mixture.GaussianMixture)
    )
    gain = (ours.score(X) - theirs.score(X)) * len(X)
    if gain < 2:
        assert_allclose(ours.means_, theirs.means_, 1e-6, 1e-9)
        assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("cls", [GaussianMixture, StudentMixture])
@pytest.mark.parametrize("name", ["25 clusters", "Overlapping clusters", "A group of 1.5%"])
def test_a_smaller_tol_is_not_a_worse_fit(cls, name):
    X, states = CASES[name](np.random.default_rng(0))[1:3]
    totals = [
        cls(states.max() + 1, tol=tol, max_iter=5000, random_state=0).fit(X).score(X) * len(X)
        for tol in (1e-2, 1e-3, 1e-4, 1e-6)
    ]
    assert np.diff(totals).min() > -0.1


def test_a_loose_tol_stops_on_a_plateau_as_in_scikit_learn():
    X = overlapping_clusters(np.random.default_rng(0)).X
    ours, theirs = (
        cls(3, tol=1e-2, random_state=0).fit(X)
        for cls in (GaussianMixture, sklearn.mixture.GaussianMixture)
    )
    assert_allclose(ours.means_, theirs.means_, 1e-9)


@pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture, StudentMixture])
def test_a_repair_leaves_the_users_generator_as_plain_em_would(cls):
    X, draws = CASES["Wine"](None).X, []
    for search in True, False:
        generator = np.random.RandomState(0)
        cls(n_components=3, covariance_type="diag", random_state=generator, search=search).fit(X)
        draws.append(generator.random_sample())
    assert draws[0] == draws[1]


def test_attributes_are_plain_numbers():
    model = GaussianMixture(np.int64(3), random_state=0).fit(CASES["Iris"](None).X)
    kinds = [type(value) for value in (model.converged_, model.lower_bound_, model.reg_covar)]
    assert kinds == [bool, float, float]


@pytest.mark.parametrize("name", ["GaussianHMM", "GMMHMM"])
@pytest.mark.parametrize("min_covar", [1e-3, 1e-4])
def test_a_min_covar_above_the_datas_variance_is_no_floor(name, min_covar):
    X = np.random.default_rng(0).normal(0, np.repeat([0.002, 0.01] * 4, 100))[:, None]
    model = getattr(fastmix.hmm, name)(2, min_covar=min_covar, random_state=0).fit(X)
    assert_allclose(np.sort(np.sqrt(model.covars_.ravel())), [0.002, 0.01], 0.1)


def test_a_min_covar_far_below_it_is_one():
    X = np.random.default_rng(0).normal(np.repeat([0, 9] * 4, 100), 0.01)[:, None]
    assert_allclose(fastmix.hmm.GaussianHMM(2, min_covar=0.04).fit(X).covars_.ravel(), 0.04)


@pytest.mark.parametrize("model", [fastmix.hmm.GaussianHMM(1), Mixture(1, Gaussian())], ids=repr)
def test_sparse_unrounded_values_keep_their_variance(model):
    X = np.zeros((3000, 1))
    X[[5, 700, 1900], 0] = 812.37, 95.02, 2410.8
    model.fit(X)
    variance = model.covars_ if hasattr(model, "covars_") else model.parameters_["covariances"]
    assert variance.item() == pytest.approx(X.var(), 1e-3)


def test_rounding_noise_about_zero_wins_no_component():
    rng = np.random.default_rng(0)
    states = rng.integers(3, size=900)
    X = np.c_[rng.normal(5.0 * states), (states == 0) * rng.normal(1, 0.2, 900)]
    X[:, 1] += (rng.random(900) < 0.5) * rng.normal(0, 1e-10, 900)
    assert agreement(GaussianMixture(3, random_state=0).fit_predict(X), states) > 0.98


@pytest.mark.parametrize("kind", [Mixture, HMM])
def test_a_composed_model_takes_the_best_of_n_init_starts(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(3.0 * sticky(rng, 600, 7, 0.9), 0.5)[:, None] ** 2
    totals = [
        kind(7, Gaussian(), n_init=n, search=False, random_state=0).fit(X).log_likelihood_
        for n in (1, 4, 30)
    ]
    assert totals == sorted(totals)
    assert totals[0] < totals[2] - 1
    with pytest.raises(ValueError, match="n_init"):
        kind(2, n_init=0).fit(X)


@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(3, search=False, random_state=0),
        BayesianGaussianMixture(n_components=3, search=False, random_state=0, max_iter=2000),
        Mixture(3, Categorical(), search=False, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_repeated_rows_are_fitted_once_to_the_same_result(model, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.binomial(4, np.array([0.15, 0.5, 0.85])[rng.integers(3, size=(30_000, 1))], (30_000, 3))
    assert dataset.Dataset(X.astype(float)).without_repeats().n_rows <= 125
    merged = model.fit(X).predict_proba(X), model.n_iter_
    monkeypatch.setattr(dataset.Dataset, "without_repeats", lambda rows: rows)
    assert_allclose(model.fit(X).predict_proba(X), merged[0], 0, 1e-6)
    assert_array_equal(model.n_iter_, merged[1])
