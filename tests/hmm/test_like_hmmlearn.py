"""From the same start, the HMMs are hmmlearn's, wherever hmmlearn is right."""

import copy
import inspect

import hmmlearn.base
import hmmlearn.hmm
import hmmlearn.vhmm
import numpy as np
import pytest
from model_cases import (
    HMMS,
    STRICT,
    VARIATIONAL,
    assigned,
    each,
    each_covariance_type,
    each_form,
    levels,
    objectives,
    random_case,
    random_covariances,
    unfitted,
)
from numpy.testing import assert_allclose, assert_array_equal

from fastmix.base import BaseHMM, VariationalBaseHMM
from fastmix.hmm import GMMHMM, CategoricalHMM, GaussianHMM, MultinomialHMM, PoissonHMM, StudentHMM
from fastmix.vhmm import VariationalCategoricalHMM, VariationalGaussianHMM

pytestmark = STRICT
LENGTHS = [120, 1, 79]
TABLES = ("startprob_", "transmat_", "weights_", "means_", "emissionprob_", "lambdas_")
OWN_DEFAULTS = {"min_covar": None, "covars_prior": None, "n_iter": 1000}


def peer_of(cls):
    return getattr(getattr(hmmlearn, cls.__module__.split(".")[1]), cls.__name__)


def twin(model, n_features):
    """Return hmmlearn's model with the same parameters and attributes."""
    peer, params = peer_of(type(model)), model.get_params()
    names = [name for name in inspect.signature(peer).parameters if params[name] is not None]
    twin = assigned(peer(**{name: params[name] for name in names}), n_features=n_features)
    for name, value in vars(model).items():
        if name in (*TABLES, "covars_") or name.endswith(("_prior_", "_posterior_")):
            setattr(twin, name, copy.deepcopy(value))
    return twin


def case(cls, covariance_type=None, **params):
    model, X = random_case(cls, covariance_type)
    if cls is GaussianHMM:
        model.covars_prior = None
    model.set_params(**{"n_iter": 8} | params)
    return model, twin(model, 4 if cls in (CategoricalHMM, MultinomialHMM) else 3), X


def assert_same_fit(ours, theirs, X):
    ours.fit(X, LENGTHS)
    theirs.fit(X, LENGTHS)
    assert_allclose(objectives(ours), objectives(theirs), 1e-9)
    for name in dir(theirs):
        if (name in TABLES or name.endswith("_posterior_")) and hasattr(theirs, name):
            assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-8, 1e-8, err_msg=name)
    assert ours.score(X) == pytest.approx(theirs.score(X), 1e-9)


@each([BaseHMM, VariationalBaseHMM, *(cls for cls in HMMS if cls is not StudentHMM)])
def test_signature(cls):
    ours, theirs = (inspect.signature(c).parameters for c in (cls, peer_of(cls)))
    assert list(ours)[: len(theirs)] == list(theirs)
    for name, parameter in ours.items():
        if name in theirs:
            assert parameter.kind == theirs[name].kind
            assert parameter.default == OWN_DEFAULTS.get(name, theirs[name].default)
        else:
            assert parameter.kind == parameter.KEYWORD_ONLY


@each_form([GaussianHMM, GMMHMM, CategoricalHMM, MultinomialHMM, PoissonHMM])
def test_inference_and_seeded_samples(cls, covariance_type):
    ours, theirs, X = case(cls, covariance_type)
    if cls is MultinomialHMM:
        X = levels(cls, n=200)[0] @ np.eye(3, 4, dtype=int)
        ours.n_trials = theirs.n_trials = 30
    for method in ("score_samples", "decode"):
        results = (getattr(model, method)(X, LENGTHS) for model in (ours, theirs))
        for found, expected in zip(*results, strict=True):
            assert_allclose(found, expected, 1e-9)
    assert_array_equal(*(model.decode(X, LENGTHS, "map")[1] for model in (ours, theirs)))
    assert_allclose(ours.get_stationary_distribution(), theirs.get_stationary_distribution())
    if cls is not GMMHMM:  # hmmlearn miscounts its weights
        assert_allclose(
            [ours.aic(X), ours.bic(X, LENGTHS)], [theirs.aic(X), theirs.bic(X, LENGTHS)]
        )
    for options in ({"random_state": 3}, {"currstate": 2}):
        for found, expected in zip(
            ours.sample(30, **options), theirs.sample(30, **options), strict=True
        ):
            assert found.dtype.kind == expected.dtype.kind
            assert_allclose(found, expected, 1e-8)


@each_form([GaussianHMM, CategoricalHMM, MultinomialHMM, PoissonHMM])
@pytest.mark.parametrize("frozen", ["", "sc", "tel"])
def test_fit(cls, covariance_type, frozen):
    params = "".join(letter for letter in cls().params if letter not in frozen)
    assert_same_fit(*case(cls, covariance_type, params=params))


def test_fits_stop_at_the_same_iteration():
    ours, theirs, X = case(GaussianHMM, n_iter=500, tol=0.05)
    assert_same_fit(ours, theirs, X)
    assert ours.monitor_.converged
    assert ours.monitor_.iter == theirs.monitor_.iter < 500


@each_covariance_type
@pytest.mark.parametrize("arrays", [False, True])
def test_gaussian_priors(covariance_type, arrays):
    rng = np.random.default_rng(0)
    priors = {"startprob_prior": 2, "transmat_prior": 1.5, "means_prior": 1, "covars_prior": 0.3}
    if arrays:
        compact = "diag" if covariance_type == "spherical" else covariance_type
        priors = {
            "startprob_prior": rng.uniform(1, 3, 3),
            "transmat_prior": rng.uniform(0.5, 9, (3, 3)),
            "means_prior": rng.normal(size=(3, 3)),
            "covars_prior": random_covariances(rng, compact, (3,), 3),
        }
    assert_same_fit(*case(GaussianHMM, covariance_type, means_weight=2, covars_weight=6, **priors))


def test_categorical_prior():
    prior = np.random.default_rng(0).uniform(0.5, 4, (3, 4))
    assert_same_fit(*case(CategoricalHMM, emissionprob_prior=prior))


@each_covariance_type
def test_gmm_priors(covariance_type):
    """hmmlearn centres covariances on the old means, so means and covariances move in turn."""
    priors = {"weights_prior": 3.0, "means_prior": 0.5, "means_weight": 2.0, "covars_weight": 5.0}
    cross = covariance_type in ("full", "tied")
    priors["covars_prior"] = np.eye(3) if cross else 2.0
    for params in ("stmw", "stcw"):
        assert_same_fit(*case(GMMHMM, covariance_type, params=params, **priors))


@each_form([cls for cls in HMMS if cls in VARIATIONAL])
@pytest.mark.parametrize("priors", [False, True])
def test_variational_fit(cls, covariance_type, priors):
    X, rng, params = levels(cls, n=200, gap=3.0)[0], np.random.default_rng(0), {}
    if priors:
        params = {"startprob_prior": 2.0, "transmat_prior": 0.1}
    if priors and cls is VariationalCategoricalHMM:
        params["emissionprob_prior"] = 1.5
    elif priors:
        params |= {"means_prior": rng.normal(size=(3, 2)), "beta_prior": rng.uniform(1, 2, 3)}
        params["dof_prior"] = 4.0 if covariance_type == "tied" else rng.uniform(3, 5, 3)
        params["scale_prior"] = random_covariances(rng, covariance_type, (3,), 2)
    ours = unfitted(cls, 3, covariance_type, n_iter=1, **params).fit(X)
    ours.set_params(n_iter=8, init_params="")
    theirs = twin(ours, 2 if cls is VariationalGaussianHMM else 6)
    assert_same_fit(ours, theirs, X)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.sample(20, 1)[0], theirs.sample(20, 1)[0], 1e-7)


def test_hmmlearns_monitors_can_be_assigned():
    class ThreeSteps(hmmlearn.base.ConvergenceMonitor):
        converged = property(lambda self: self.iter == 3)

    model, _, X = case(GaussianHMM, n_init=2)
    model.monitor_ = monitor = ThreeSteps(model.tol, model.n_iter, False)
    assert model.fit(X).monitor_.iter == 3
    assert model.monitor_ is monitor
