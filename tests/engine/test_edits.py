"""What a user changes in a model counts, and harms nothing else."""

import copy
import pickle
import tracemalloc

import numpy as np
import oracles
import pytest
from model_cases import (
    CONTINUOUS,
    MIXTURES,
    MODELS,
    STRICT,
    VARIATIONAL,
    assert_parameters,
    assigned,
    each,
    each_covariance_type,
    each_form,
    levels,
    random_case,
    unfitted,
)
from numpy.testing import assert_allclose, assert_array_equal

from fastmix.hmm import GMMHMM, GaussianHMM, PoissonHMM, StudentHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture
from fastmix.vhmm import VariationalGaussianHMM

pytestmark = STRICT
ORDER = np.array([1, 2, 0])


def renumber(model):
    """Renumber every attribute that has an axis of states, as a user would."""
    is_shared = getattr(model, "covariance_type", None) == "tied" and not isinstance(model, GMMHMM)
    for name, value in list(vars(model).items()):
        if isinstance(value, np.ndarray) and value.shape[:1] == (3,) and name.endswith("_"):
            value = value[ORDER][:, ORDER] if name.startswith("transmat") else value[ORDER]
            if not (is_shared and value.shape == (2, 2)):
                setattr(model, name, value)
    return model


@each_form(MODELS)
@pytest.mark.parametrize("search", [False, True])
def test_learning_after_renumbering_is_renumbered_learning(cls, covariance_type, search):
    X = levels(cls, gap=4.0)[0]
    model = unfitted(cls, 3, covariance_type, search=search)
    if cls is BayesianGaussianMixture:  # a Dirichlet process depends on the order
        model.set_params(weight_concentration_prior_type="dirichlet_distribution")
    model.fit(X[:500])
    expected = renumber(copy.deepcopy(model).partial_fit(X[500:]))
    assert_parameters(renumber(model).partial_fit(X[500:]), expected, 1e-9)


@each([cls for cls in CONTINUOUS if cls not in VARIATIONAL])
def test_an_edit_outlasts_the_next_batch(cls):
    X = levels(n=3000)[0]
    model = unfitted(cls).fit(X)
    before = oracles.parameters(model)
    model.means_ = model.means_ + 100
    after = oracles.parameters(model.partial_fit(X[:3] + 100))
    assert_allclose(after["means"], before["means"] + 100, atol=0.2)
    assert_allclose(after["covariances"], before["covariances"], atol=0.3)


def test_edited_rates_and_transitions_outlast_the_next_batch():
    X = levels(PoissonHMM, n=3000)[0]
    model = unfitted(PoissonHMM).fit(X)
    rates, model.transmat_ = 2 * model.lambdas_, np.full((3, 3), 1 / 3)
    model.lambdas_ = rates.copy()
    model.partial_fit(2 * X[:3])
    assert_allclose(model.lambdas_, rates, rtol=0.05)
    assert_allclose(model.transmat_, 1 / 3, atol=0.05)


@each([GaussianHMM, StudentHMM, VariationalGaussianHMM])
@each_covariance_type
def test_covars_can_be_edited_in_place(cls, covariance_type):
    X = levels(gap=3.0)[0]
    model = unfitted(cls, 3, covariance_type, n_iter=2).fit(X)
    compact, expected = model._covars_.shape, copy.deepcopy(model)
    expected.covars_ = 4 * expected.covars_

    held = model.covars_
    for matrix in held:
        matrix *= 2
    model.score(X)
    model.covars_[:] *= 2
    assert model.score(X) == expected.score(X)
    del held, matrix
    assert vars(model)["covars_"].shape == compact  # once nobody holds the matrices
    assert pickle.loads(pickle.dumps(model)).score(X) == expected.score(X)


@pytest.mark.parametrize("covariance_type", ["tied", "diag", "spherical"])
def test_an_edit_that_breaks_the_covariance_type_is_named(covariance_type):
    model, X = random_case(GaussianHMM, covariance_type)
    model.covars_[0, 0, 1] += 0.1
    with pytest.raises(ValueError, match=f"covars_ are not '{covariance_type}'"):
        model.score(X)


@each(MODELS)
def test_a_lazy_result_keeps_the_parameters_that_it_was_asked_with(cls):
    array = pytest.importorskip("dask.array")
    X = levels(cls, n=120, gap=2.0)[0]
    model = unfitted(cls, n_iter=2).fit(X)
    expected, lazy = model.predict_proba(X), model.predict_proba(array.from_array(X))
    for value in vars(model).values():
        if isinstance(value, np.ndarray):
            value[:] = value[::-1].copy()
    assert_array_equal(lazy.compute(scheduler="sync"), expected)


@each([GaussianMixture, GaussianHMM, PoissonHMM])
def test_masks_of_a_dask_array_are_missing_values(cls):
    array = pytest.importorskip("dask.array")
    X = levels(cls)[0]
    X[::7, 1] = -9999
    masked, lengths = array.ma.masked_equal(array.from_array(X, chunks=(200, 2)), -9999), [200] * 3
    model = unfitted(cls, missing="marginalize")
    expected = copy.deepcopy(model).fit(np.ma.masked_equal(X, -9999), lengths)
    assert_parameters(model.fit(masked, lengths), expected, 1e-6)
    with pytest.raises(ValueError, match="NaN"):
        unfitted(cls).fit(masked, lengths)


@each([GaussianMixture, GaussianHMM])
def test_a_sample_for_the_start_finds_the_few_rows_that_have_weight(cls, monkeypatch):
    monkeypatch.setattr("fastmix._core.dataset.SAMPLE_ABOVE", 1000)
    monkeypatch.setattr("fastmix._core.dataset.SAMPLE_ROWS", 100)
    X, weights = np.zeros((30_000, 1)), np.full(30_000, 1e-12)
    X[::5000, 0], weights[::5000] = [0, 1, 2, 50, 51, 52], 1
    model = unfitted(cls, 2, search=False).fit(X, sample_weight=weights)
    assert_allclose(np.sort(model.means_.ravel()), [1, 51], 1e-5)


@each([GaussianMixture, GaussianHMM])
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_samples_keep_columns_in_very_different_units(cls, covariance_type):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 30)) @ (np.eye(30) + 0.2) * 10 ** rng.uniform(-8, 8, 30)
    drawn = unfitted(cls, 1, covariance_type, n_iter=1).fit(X).sample(4000)[0]
    assert_allclose(drawn.std(axis=0), X.std(axis=0), rtol=0.08)


@each([*MIXTURES, GaussianHMM, GMMHMM])
def test_diagonal_models_sample_without_matrices(cls):
    model = unfitted(cls, 2, "diag", n_iter=1).fit(np.random.default_rng(0).normal(size=(30, 2000)))
    tracemalloc.start()
    assigned(model, random_state=1).sample(3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 2000  # one matrix would take eight times that
