"""A Bayesian mixture's predictive density, credible intervals and number of components."""

import numpy as np
import oracles
import pytest
from model_cases import STRICT, each_covariance_type, levels, unfitted
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import multigammaln

from fastmix import BayesianGaussianMixture

pytestmark = STRICT
X, STATES = levels()
each_weight_prior = pytest.mark.parametrize("kind", ["dirichlet_process", "dirichlet_distribution"])


def fitted(rows, k, covariance_type="full", kind="dirichlet_process", **params):
    params |= {"weight_concentration_prior_type": kind, "max_iter": 1000}
    return unfitted(BayesianGaussianMixture, k, covariance_type, **params).fit(rows)


def evidence(rows, dof=4.0):
    """The marginal likelihood under a Normal-Wishart with mean 0 and unit precision and scale."""
    (n, d), mean = rows.shape, rows.mean(axis=0)
    scale = np.eye(d) + (rows - mean).T @ (rows - mean) + n / (n + 1) * np.outer(mean, mean)
    gammas = multigammaln((dof + n) / 2, d) - multigammaln(dof / 2, d)
    volume = (dof + n) / 2 * np.linalg.slogdet(scale)[1]
    return gammas - volume - d / 2 * (np.log(n + 1) + n * np.log(np.pi))


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_one_component_predicts_the_ratio_of_evidences(covariance_type):
    diagonal = covariance_type == "diag"
    priors = {"mean_prior": [0, 0], "degrees_of_freedom_prior": 4.0, "reg_covar": 0}
    priors["covariance_prior"] = np.ones(2) if diagonal else np.eye(2)
    groups = [[0], [1]] if diagonal else [[0, 1]]
    expected = [
        sum(evidence(np.vstack([X[:8], row])[:, g]) - evidence(X[:8, g]) for g in groups)
        for row in X[15:25]
    ]
    assert_allclose(
        fitted(X[:8], 1, covariance_type, **priors).score_predictive(X[15:25]), expected
    )


@each_covariance_type
def test_the_predictive_density_is_proper_and_marginalizes(covariance_type):
    model = fitted(X[:60], 3, covariance_type, missing="marginalize")
    axis = np.linspace(-70, 90, 321)
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)
    marginal = integrate.trapezoid(np.exp(model.score_predictive(grid)).reshape(321, 321), axis)
    assert integrate.trapezoid(marginal, axis) == pytest.approx(1, abs=1e-4)
    found = np.exp(model.score_predictive(np.c_[axis, np.full(321, np.nan)]))
    assert_allclose(found, marginal, 0, 1e-5)


@each_weight_prior
def test_intervals_are_the_posteriors_quantiles(kind):
    model, rng, n = fitted(X[:60], 3, kind=kind), np.random.default_rng(1), 20_000
    intervals = model.credible_intervals(0.8)
    if kind == "dirichlet_process":
        sticks = rng.beta(*model.weight_concentration_, (n, 3))
        weights = oracles.normalised(
            sticks * np.c_[np.ones(n), (1 - sticks[:, :2]).cumprod(axis=1)]
        )
    else:
        weights = rng.dirichlet(model.weight_concentration_, n)
    assert_allclose(intervals["weights"], np.quantile(weights, [0.1, 0.9], axis=0).T, 0, 0.005)
    dof = model.degrees_of_freedom_[0]
    covariances = stats.invwishart(dof, model.covariances_[0] * dof).rvs(n, rng)
    deviations = np.sqrt(covariances.diagonal(0, 1, 2) / model.mean_precision_[0])
    expected = np.quantile(deviations * rng.normal(size=(n, 2)), [0.1, 0.9], axis=0).T
    assert_allclose(intervals["means"][0] - model.means_[0, :, None], expected, 0.04)


@each_covariance_type
def test_intervals_cover_the_true_means_as_often_as_they_claim(covariance_type):
    covered = []
    for seed in range(60):
        rows = levels(n=180, seed=seed)[0]
        priors = {"diag": np.ones(2), "spherical": 1.0}
        prior = priors.get(covariance_type, np.eye(2))
        model = fitted(rows, 3, covariance_type, mean_precision_prior=1e-4, covariance_prior=prior)
        low, high = np.moveaxis(model.credible_intervals(0.8)["means"], -1, 0)
        covered.append((low < model.means_.round(-1)) & (model.means_.round(-1) < high))
    assert np.mean(covered) == pytest.approx(0.8, abs=0.06)


@each_weight_prior
def test_spare_components_are_not_counted(kind):
    model = fitted(X, 8, kind=kind, weight_concentration_prior=1e-3)
    assert model.n_active_components() == 3
    assert model.n_active_components(min_share=0.5) == 0


@pytest.mark.parametrize("level", [0, 1, 95, np.nan])
def test_a_level_that_is_no_probability(level):
    with pytest.raises(ValueError, match="level"):
        fitted(X, 1).credible_intervals(level)
