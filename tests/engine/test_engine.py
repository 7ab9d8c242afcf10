"""Any family runs under any structure, and EM raises the objective that the engine reports."""

import copy

import numpy as np
import pytest
from model_cases import COVARIANCE_TYPES, MODELS, STRICT, each_form, levels, unfitted
from numpy.testing import assert_allclose
from scipy import special, stats

from fastmix._core.dataset import Dataset
from fastmix._core.em import Climb, Loop
from fastmix._core.model import Model
from fastmix.families import Poisson
from fastmix.hmm import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from fastmix.structures import Independent

pytestmark = STRICT


def test_a_poisson_mixture_needs_no_class_of_its_own():
    rng = np.random.default_rng(0)
    X = rng.poisson(np.array([[2, 9], [7, 3], [15, 14]])[rng.integers(3, size=700)])
    weights = rng.uniform(0, 2, 700)
    model, data = Model(3, Independent(), Poisson()), Dataset(X, weights)
    start = model.start(model.defaults(data), data, np.random.RandomState(0))
    climb = Climb(Loop(model, data, start), start)
    climb.iterate(8, tol=0)

    shares, rates = start["weights"], start["rates"]
    for _ in range(8):
        joint = np.log(shares) + stats.poisson.logpmf(X[:, None], rates).sum(axis=2)
        scores = special.logsumexp(joint, axis=1)
        responsibilities = np.exp(joint - scores[:, None]) * weights[:, None]
        shares = responsibilities.sum(axis=0) / weights.sum()
        rates = responsibilities.T @ X / responsibilities.sum(axis=0)[:, None]
    assert_allclose(climb.last.after["weights"], shares, 1e-11)
    assert_allclose(climb.last.after["rates"], rates, 1e-11)
    assert climb.objective == pytest.approx(weights @ scores, 1e-12)


STRONG_PRIORS = [
    *(
        (GaussianHMM, kind, {"means_weight": 30, "covars_prior": 9.0, "covars_weight": 40})
        for kind in ("diag", "spherical")
    ),
    *(
        (
            GaussianHMM,
            kind,
            {"means_weight": 30, "covars_prior": 9 * np.eye(2), "covars_weight": 40},
        )
        for kind in ("full", "tied")
    ),
    *(
        (GMMHMM, kind, {"means_weight": 9, "weights_prior": 20, "covars_weight": 30.0})
        for kind in COVARIANCE_TYPES
    ),
    (CategoricalHMM, None, {"emissionprob_prior": 25}),
    (PoissonHMM, None, {"lambdas_prior": 40, "lambdas_weight": 30}),
]


@pytest.mark.parametrize(("cls", "covariance_type", "priors"), STRONG_PRIORS)
def test_under_strong_priors_the_objective_rises_where_the_likelihood_falls(
    cls, covariance_type, priors
):
    X = levels(cls, n=120, gap=3.0)[0]
    estimator = unfitted(cls, 3, covariance_type, n_iter=30).fit(X)
    binding = estimator.set_params(transmat_prior=15, startprob_prior=4, **priors).__fastmix__()
    start, objectives = dict(binding), []
    climb = Climb(Loop(binding.model, Dataset(X), start), start)
    for n_iter in range(1, 26):
        climb.iterate(n_iter, tol=0)
        objectives.append(climb.objective)
    assert climb.history[-1] < climb.history[0] - 1
    assert np.diff(objectives).min() > -1e-9


@pytest.mark.parametrize("search", [False, True])
def test_restarts_are_ranked_with_their_prior(search):
    """The likelihood prefers to follow the rows, and this prior to stay in one state."""
    X = np.tile([[0], [1]], (15, 1))
    prior = 1 + 300 * np.eye(2)
    model = CategoricalHMM(2, transmat_prior=prior, n_init=12, random_state=0, search=search).fit(X)
    assert model.transmat_.diagonal().min() > 0.99


@each_form(MODELS)
def test_renumbered_parameters_describe_the_same_model(cls, covariance_type):
    X = levels(cls, n=120, gap=3.0)[0]
    params = {"weight_concentration_prior_type": "dirichlet_distribution"}
    params = {name: params[name] for name in params.keys() & cls().get_params()}
    fitted = unfitted(cls, 3, covariance_type, n_iter=3, **params).fit(X)
    renumbered, order = copy.deepcopy(fitted), np.array([2, 0, 1])
    binding = renumbered.__fastmix__()
    binding.write(binding.model.reordered(dict(binding), order))
    assert_allclose(renumbered.predict_proba(X), fitted.predict_proba(X)[:, order], 1e-9, 1e-12)
