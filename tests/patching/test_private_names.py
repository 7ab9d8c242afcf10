"""The private methods and the helper functions that other packages call."""

import hmmlearn.stats
import hmmlearn.utils
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from peer_models import MIXTURES, REALS, fitted
from scipy.stats import multivariate_normal
from sklearn.exceptions import NotFittedError

import fastmix
from fastmix.stats import log_multivariate_normal_density
from fastmix.utils import fill_covars, log_normalize, normalize

MEANS = np.array([[0.0, 1], [4, 3], [8, 9]])
COVARS = {
    "spherical": np.array([1.0, 2, 3]),
    "diag": np.array([[1.0, 2], [3, 4], [5, 6]]),
    "tied": np.array([[2.0, 1], [1, 3]]),
    "full": np.array([[2.0, 1], [1, 3]]) + np.arange(3)[:, None, None],
}
METHODS = [
    "_estimate_log_prob",
    "_estimate_weighted_log_prob",
    "_estimate_log_prob_resp",
    "_e_step",
]


@pytest.mark.parametrize("name", MIXTURES)
def test_private_methods_agree_with_scikit_learn(name):
    theirs, X = fitted(name)
    ours = fastmix.convert(theirs)
    assert_allclose(ours._estimate_log_weights(), theirs._estimate_log_weights())
    for method in METHODS:
        found, expected = getattr(ours, method)(X), getattr(theirs, method)(X)
        pairs = (
            zip(found, expected, strict=True) if type(expected) is tuple else [(found, expected)]
        )
        for part, expected_part in pairs:
            assert_allclose(part, expected_part, rtol=1e-10, atol=1e-10)
    if hasattr(theirs, "_n_parameters"):
        assert ours._n_parameters() == theirs._n_parameters()


@pytest.mark.parametrize("method", METHODS)
def test_private_methods_need_a_fit_and_cannot_be_overridden(method):
    with pytest.raises(NotFittedError):
        getattr(fastmix.GaussianMixture(), method)(REALS)
    with pytest.raises(TypeError, match=f"overrides {method}, which fastmix never calls"):
        type("Mine", (fastmix.GaussianMixture,), {method: lambda self, X: X})


@pytest.mark.parametrize("form", COVARS)
def test_matrices_and_densities_agree_with_hmmlearn_and_scipy(form):
    matrices = fill_covars(COVARS[form], form, 3, 2)
    assert_array_equal(matrices, hmmlearn.utils.fill_covars(COVARS[form], form, 3, 2))
    found = log_multivariate_normal_density(REALS, MEANS, COVARS[form], form)
    for state in range(3):
        assert_allclose(
            found[:, state], multivariate_normal(MEANS[state], matrices[state]).logpdf(REALS)
        )
    assert_allclose(
        found, hmmlearn.stats.log_multivariate_normal_density(REALS, MEANS, COVARS[form], form)
    )


@pytest.mark.parametrize(
    ("means", "covars", "message"),
    [
        (MEANS[0], COVARS["diag"], "means must have shape"),
        (MEANS, -COVARS["diag"], "positive"),
        (MEANS[:, :1], COVARS["diag"][:, :1], "features|columns"),
    ],
)
def test_density_refuses_bad_parameters(means, covars, message):
    with pytest.raises(ValueError, match=message):
        log_multivariate_normal_density(REALS, means, covars)


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_normalising_works_in_place(axis):
    values = COVARS["diag"].copy()
    logs, expected = np.log(values) - 2000, values / values.sum(axis, keepdims=True)
    normalize(values, axis)
    log_normalize(logs, axis)
    assert_allclose(values, expected)
    assert_allclose(np.exp(logs), expected)


def test_normalising_nothing_gives_no_nan():
    values, logs = np.array([[0.0, 0], [1, 3]]), np.array([[-np.inf, -np.inf], [0, 0]])
    single = np.array([[-np.inf], [2]])
    normalize(values, 1)
    log_normalize(logs, 1)
    log_normalize(single, 1)
    assert_array_equal(values, [[0, 0], [0.25, 0.75]])
    assert_allclose(np.exp(logs), [[0, 0], [0.5, 0.5]])
    assert_array_equal(single, [[0], [0]])
