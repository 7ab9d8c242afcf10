"""On large data, the last run reaches the optimum even where EM crawls."""

from typing import NamedTuple

import numpy as np
import pytest
from model_cases import STRICT, each_form, objectives, unfitted
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import log_softmax, logsumexp

from fastmix._core.dataset import Dataset
from fastmix._core.em import Climb, Loop
from fastmix._core.model import Model
from fastmix._search import Task, secant
from fastmix.hmm import GMMHMM, GaussianHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture, StudentMixture

pytestmark = STRICT


def overlapping(n, d):
    rng = np.random.default_rng(0)
    states = rng.integers(3, size=n // 2).repeat(2)
    return 2 * np.array([[-1, 0], [0, 1], [1, 0]])[states, :d] + rng.normal(size=(n, d))


class Counting(Model):
    n_passes = 0

    def expect(self, parameters, data):
        self.n_passes += 1
        return super().expect(parameters, data)


class Ended(NamedTuple):
    objective: float
    n_passes: int
    has_converged: bool


def by_squarem(model, data, start, tol):
    climb = Climb(Loop(model, data, start), start)
    has_converged = climb.accelerate(1000, tol)
    return Ended(climb.objective, climb.n_passes, has_converged)


def by_secants(model, data, start, tol):
    model = Counting(model.n_states, model.structure, model.family, model.frozen)
    with np.errstate(all="ignore"):
        fit = secant.converge(
            Task(model, data, {}, {}, None, n_iter=1000, tol=tol), start, tol, None
        )
    return Ended(model.objective(fit.last), model.n_passes, fit.converged)


def converged(method, estimator, X, tol=1e-4):
    binding, data = estimator.__fastmix__(), Dataset(X)
    start = binding.model.step(binding.with_priors(data), data).after
    return method(binding.model, data, start, tol)


def test_a_general_optimiser_cannot_improve_on_the_fit():
    X = overlapping(30_000, 1)
    model = GaussianMixture(3, tol=1e-9, reg_covar=0, max_iter=200, random_state=0)
    model.set_params(search="likelihood").fit(X)

    def loss(values):
        logits, means, log_scales = values.reshape(3, 3)
        terms = log_softmax(logits) + stats.norm.logpdf(X, means, np.exp(log_scales))
        return -logsumexp(terms, axis=1).sum()

    found = np.r_[
        np.log(model.weights_), model.means_[:, 0], np.log(model.covariances_.ravel()) / 2
    ]
    assert loss(found) - optimize.minimize(loss, found, options={"maxiter": 15}).fun < 1e-3
    assert model.converged_
    assert (np.diff(objectives(model)) > -1e-12).all()


@each_form([GaussianMixture, StudentMixture, BayesianGaussianMixture, GaussianHMM, GMMHMM])
def test_secants_climb_as_high_as_squarem(cls, covariance_type):
    X = overlapping(2000, 2)
    estimator = unfitted(cls, 3, covariance_type, n_iter=9).fit(X)
    ours, theirs = (converged(method, estimator, X) for method in (by_secants, by_squarem))
    assert ours.has_converged
    assert ours.objective > theirs.objective - (5 if cls is GMMHMM else 0.01)  # it has many optima


def test_secants_take_fewer_passes_in_any_units():
    X, passes, objectives = overlapping(5000, 2), [], []
    estimator = unfitted(GaussianMixture, 3, "full", n_iter=1, reg_covar=0).fit(X)
    slow = converged(by_squarem, estimator, X)
    for shear in (np.eye(2), np.array([[100, 100], [0, 0.01]]) * [1e3, 1e-3]):
        estimator.means_ = estimator.means_ @ shear
        estimator.covariances_ = shear.T @ estimator.covariances_ @ shear
        estimator.precisions_cholesky_ = np.linalg.solve(shear, estimator.precisions_cholesky_)
        ascent = converged(by_secants, estimator, X @ shear)
        passes.append(ascent.n_passes)
        objectives.append(ascent.objective)
    assert max(passes) < 0.75 * slow.n_passes
    assert_allclose(objectives, slow.objective, 0, 1e-2)


@pytest.mark.parametrize("form", ["full", "diag"])
def test_a_constant_column_does_not_stop_the_leaps(form):
    X = np.c_[overlapping(5000, 2), np.full(5000, 7.0)]
    estimator = unfitted(GaussianMixture, 3, form, n_iter=1).fit(X)
    ours, theirs = (converged(method, estimator, X) for method in (by_secants, by_squarem))
    assert ours.objective > theirs.objective - 0.01
    assert ours.n_passes < theirs.n_passes
