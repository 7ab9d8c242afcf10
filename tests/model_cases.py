"""Models and data for tests, and comparisons with the oracles."""

import copy

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

from fastmix.hmm import GMMHMM, CategoricalHMM, GaussianHMM, MultinomialHMM, PoissonHMM, StudentHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture, StudentMixture
from fastmix.vhmm import VariationalCategoricalHMM, VariationalGaussianHMM

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")
MIXTURES = (GaussianMixture, BayesianGaussianMixture, StudentMixture)
CONTINUOUS_HMMS = (GaussianHMM, StudentHMM, GMMHMM, VariationalGaussianHMM)
SYMBOL_HMMS = (CategoricalHMM, VariationalCategoricalHMM)
DISCRETE_HMMS = (*SYMBOL_HMMS, MultinomialHMM, PoissonHMM)
CONTINUOUS, HMMS = MIXTURES + CONTINUOUS_HMMS, CONTINUOUS_HMMS + DISCRETE_HMMS
MODELS = MIXTURES + HMMS
VARIATIONAL = (BayesianGaussianMixture, VariationalGaussianHMM, VariationalCategoricalHMM)

# Tests cut fits short on purpose. A warning from fastmix's own arithmetic is a fault.
STRICT = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning:fastmix"
)
each_covariance_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)


def each(classes):
    return pytest.mark.parametrize("cls", classes)


def each_form(classes):
    """Run a test for each class, with each covariance type if it has one."""
    forms = [
        (cls, kind)
        for cls in classes
        for kind in (COVARIANCE_TYPES if cls in CONTINUOUS else [None])
    ]
    return pytest.mark.parametrize(("cls", "covariance_type"), forms)


def unfitted(cls, n_components=3, covariance_type=None, *, n_iter=None, **params):
    """Return a seeded model. With `n_iter`, a fit runs exactly that many plain iterations."""
    defaults = {"random_state": 0} | ({"n_mix": 2} if cls is GMMHMM else {})
    if covariance_type:
        defaults["covariance_type"] = covariance_type
    if n_iter is not None:
        defaults["search"] = False
    if n_iter is not None and cls in MIXTURES:
        defaults |= {"max_iter": n_iter, "tol": 0}
    elif n_iter is not None:
        defaults |= {"n_iter": n_iter, "tol": -np.inf}
    return cls(n_components=n_components, **defaults | params)


def assigned(model, **attributes):
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


def objectives(model):
    return np.array(model.monitor_.history if hasattr(model, "monitor_") else model.lower_bounds_)


def levels(cls=GaussianHMM, n=600, d=2, gap=10.0, seed=0):
    """Return rows that suit `cls` and their states: three levels, in runs of 20 rows."""
    rng = np.random.default_rng(seed)
    states = rng.permuted(np.tile(range(3), (n // 60 + 1, 1)), axis=1).repeat(20)[:n]
    if cls in SYMBOL_HMMS:
        return (2 * states + rng.integers(2, size=n))[:, None], states
    if cls is MultinomialHMM:
        return rng.multinomial(30, (0.05 + 0.85 * np.eye(3))[states]), states
    if cls is PoissonHMM:
        return rng.poisson(np.array([2, 25, 80])[states, None], (n, d)), states
    return gap * states[:, None] + rng.normal(size=(n, d)), states


def agreement(found, states):
    """Return the share of rows that agree, whichever way the states are numbered."""
    table = np.zeros((found.max() + 1, states.max() + 1))
    np.add.at(table, (found, states), 1)
    return min(table.max(axis=0).sum(), table.max(axis=1).sum()) / len(states)


def with_gaps(X, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def random_covariances(rng, covariance_type, lead, d):
    if covariance_type in ("diag", "spherical"):
        return rng.uniform(0.5, 2, lead if covariance_type == "spherical" else (*lead, d))
    roots = rng.normal(size=(*(lead[:-1] if covariance_type == "tied" else lead), d, d))
    return roots @ roots.swapaxes(-1, -2) / d + np.eye(d) / 2


def random_case(cls, covariance_type=None, n=200, k=3, d=3, seed=0, scale=1, shift=0, **params):
    """Return a model with random parameters, whose `fit` is one step without priors, and rows.

    The states overlap, so that every term of every sum matters.
    """
    rng = np.random.default_rng(seed)

    def shares(*shape):
        return oracles.normalised(rng.uniform(0.1, 1, shape))

    model = unfitted(cls, k, covariance_type, n_iter=1, **params)
    if cls not in MIXTURES:
        assigned(model, init_params="", startprob_=shares(k), transmat_=shares(k, k))
    if cls is CategoricalHMM:
        return assigned(model, emissionprob_=shares(k, d + 1)), rng.integers(d + 1, size=(n, 1))
    if cls is MultinomialHMM:
        return assigned(model, emissionprob_=shares(k, d + 1)), rng.poisson(2, (n, d + 1))
    if cls is PoissonHMM:
        return assigned(model, lambdas_=rng.uniform(2, 5, (k, d))), rng.poisson(3, (n, d))
    lead = (k, model.n_mix) if cls is GMMHMM else (k,)
    model.means_ = rng.normal(size=(*lead, d)) / np.sqrt(d) * scale + shift
    covariances = random_covariances(rng, model.covariance_type, lead, d) * scale**2
    if cls in (StudentMixture, StudentHMM):
        model.dof = model.dof_ = rng.uniform(2, 9, k)
    if cls is GMMHMM:
        assigned(model, weights_=shares(*lead), covars_=covariances)
    elif cls in MIXTURES:
        cross = model.covariance_type in ("full", "tied")
        precisions = np.linalg.inv(covariances) if cross else 1 / covariances
        model.precisions_cholesky_ = np.linalg.cholesky(precisions) if cross else precisions**0.5
        assigned(model, weights_=shares(k), covariances_=covariances, precisions_init=precisions)
        assigned(model, weights_init=model.weights_, means_init=model.means_, reg_covar=0)
    else:
        assigned(model, covars_=covariances, covars_prior=0)
    return model, rng.normal(size=(n, d)) * scale + shift


def assert_parameters(model, expected, tolerance=1e-9):
    """Compare with another model or a dict, relative to each parameter's largest entry."""
    found = oracles.parameters(model)
    for name, value in (
        expected if isinstance(expected, dict) else oracles.parameters(expected)
    ).items():
        margin = tolerance * np.abs(value).max()
        assert_allclose(found[name], value, 0, margin, equal_nan=False, err_msg=name)


def check_inference(model, X, lengths=None, tolerance=1e-9):
    """Compare every read-only method with the oracle, and return what the oracle found."""
    expected = oracles.infer(model, X, lengths)

    def close(found, wanted):
        assert_allclose(found, wanted, tolerance, tolerance, equal_nan=False)

    if not hasattr(model, "transmat_"):
        close(model.score_samples(X), expected.scores)
        close(model.score(X), expected.scores.mean())
        close(model.predict_proba(X), expected.posteriors)
        close(expected.posteriors[range(len(X)), model.predict(X)], expected.posteriors.max(axis=1))
        return expected
    score, posteriors = model.score_samples(X, lengths)
    close(score, expected.scores.sum())
    close(posteriors, expected.posteriors)
    close(model.score_sequences(X, lengths), expected.scores)
    close(model.filter(X, lengths), expected.filtered)
    chain = oracles.log(model.startprob_), oracles.log(model.transmat_)
    evidence = oracles.sequences(oracles.log_densities(model, X), lengths)
    best = sum(oracles.best_score(*chain, part) for part in evidence)
    score, path = model.decode(X, lengths)
    pairs = zip(evidence, oracles.sequences(path, lengths), strict=True)
    reached = sum(oracles.path_score(*chain, *pair) for pair in pairs)
    assert_allclose([score, reached], best, tolerance / 1000, tolerance)
    return expected


def check_step(model, X, lengths=None, tolerance=1e-9, inferred=None, **annotations):
    """Compare one iteration of EM with the oracle."""
    inferred = inferred or oracles.infer(model, X, lengths, **annotations)
    weights = annotations.get("sample_weight")
    fitted = copy.deepcopy(model).fit(X, lengths, **annotations)
    assert_parameters(fitted, oracles.maximize(model, X, inferred, weights), tolerance)
    scores = inferred.scores
    objective = scores.sum() if hasattr(model, "transmat_") else np.average(scores, weights=weights)
    assert_allclose(objectives(fitted), [objective], tolerance)


def check_everything(model, X, lengths=None, tolerance=1e-9):
    check_step(model, X, lengths, tolerance, check_inference(model, X, lengths, tolerance))
