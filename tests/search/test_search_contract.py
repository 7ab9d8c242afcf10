"""The search respects what it is given, and reports truly on the fit that it returns."""

import copy

import numpy as np
import pytest
import sklearn.mixture
from model_cases import (
    CONTINUOUS_HMMS,
    HMMS,
    MIXTURES,
    MODELS,
    STRICT,
    VARIATIONAL,
    agreement,
    assert_parameters,
    assigned,
    each,
    levels,
    objectives,
    random_case,
    unfitted,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs

import fastmix
from fastmix.hmm import CategoricalHMM, GaussianHMM, MultiswitchHMM, PoissonHMM, SwitchedStream
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture

pytestmark = STRICT


def hard(cls, n=900):
    """Return rows on which the first start is not the best."""
    X, states = levels(cls, n=n, gap=3.0)
    if X.dtype.kind == "f":
        X = X * [1, 0] + np.random.default_rng(1).normal(size=X.shape) * [0, 1e3]
    return X, states


def n_iterations(model):
    return model.n_iter_ if hasattr(model, "n_iter_") else model.monitor_.iter


@each([GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize("n", [900, 30_000])
def test_separated_clusters_keep_scikit_learns_numbers(cls, covariance_type, n):
    X = make_blobs(n, centers=[[0, 0], [12, 0], [0, 12]], random_state=0)[0]
    generators = [np.random.RandomState(0) for _ in range(2)]
    ours, theirs = (
        kind(n_components=3, covariance_type=covariance_type, random_state=generator).fit(X)
        for kind, generator in zip(
            (cls, getattr(sklearn.mixture, cls.__name__)), generators, strict=True
        )
    )
    assert_allclose(ours.means_, theirs.means_, 0, 1e-9)
    assert_allclose(ours.covariances_, theirs.covariances_, 1e-9)
    assert (ours.n_iter_, generators[0].rand()) == (theirs.n_iter_, generators[1].rand())
    assert not hasattr(ours, "variance_floor_")


@each(MODELS)
def test_the_history_is_that_of_the_fit_returned(cls):
    X = hard(cls)[0]
    model = unfitted(cls).fit(X)
    history = objectives(model)
    assert len(history) == n_iterations(model) > 1
    assert np.diff(history).min() > -1e-6
    assert model.converged_ if cls in MIXTURES else model.monitor_.converged
    if cls not in VARIATIONAL:
        assert history[-1] == pytest.approx(model.score(X), 1e-5)


@each(MODELS)
def test_a_limit_or_a_tolerance_governs_every_run(cls):
    X, limit = levels(cls, gap=0.7)[0], "max_iter" if cls in MIXTURES else "n_iter"
    model = unfitted(cls, 5, tol=0, **{limit: 11}).fit(X)
    assert n_iterations(model) == 11
    assert not (model.converged_ if cls in MIXTURES else model.monitor_.converged)
    if cls not in MIXTURES:  # whose repairs are the same for any tolerance
        assert n_iterations(unfitted(cls, 5, tol=1e9).fit(X)) <= 4


@each(MODELS)
def test_under_a_tiny_limit_there_is_no_search(cls):
    X, limit = hard(cls)[0], {"max_iter" if cls in MIXTURES else "n_iter": 9}
    assert_parameters(unfitted(cls, **limit).fit(X), unfitted(cls, search=False, **limit).fit(X), 0)


@each([cls for cls in MODELS if cls not in VARIATIONAL])
def test_a_complete_start_means_plain_em(cls):
    model, X = random_case(cls)
    model.set_params(**{"max_iter" if cls in MIXTURES else "n_iter": 15})
    searching = copy.deepcopy(model).set_params(search=True)
    assert_parameters(searching.fit(X), model.fit(X), 0)


@pytest.mark.parametrize("seed", range(3))
def test_given_means_keep_their_numbers(seed):
    states = levels(n=900)[1]
    means, spreads = np.array([1500.0, 0, 8]), np.array([60, 0.3, 0.5])
    X = np.random.default_rng(seed).normal(means[states], spreads[states])[:, None]
    hmm = assigned(GaussianHMM(3, init_params="stc", random_state=seed), means_=means[:, None] + 1)
    for model in (hmm, GaussianMixture(3, means_init=means[:, None] + 1, random_state=seed)):
        assert_array_equal(model.fit(X).predict(X), states)


@each(HMMS)
def test_a_few_labels_number_the_states_of_hard_data(cls):
    X, states = hard(cls)
    labels = np.where(np.arange(len(X)) % 50, -1, states)
    assert np.mean(unfitted(cls).fit(X, labels=labels).predict(X) == states) > 0.95


@each([GaussianHMM, PoissonHMM, CategoricalHMM])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
@pytest.mark.parametrize("n_sequences", [12, 600])
def test_a_left_to_right_chain_keeps_its_zeros_and_its_order(cls, order, n_sequences):
    rng = np.random.default_rng(0)
    X, kinds = levels(cls, n=3000)
    paths = [np.repeat([1, 2, 0], rng.integers(5, 25, 3)) for _ in range(n_sequences)]
    kind, lengths = np.concatenate(paths), [len(path) for path in paths]
    rows = X[np.argsort(kinds, kind="stable")[1000 * kind + rng.integers(1000, size=len(kind))]]
    allowed = np.zeros((3, 3))
    allowed[order, order] = allowed[order[:-1], order[1:]] = 1
    model = unfitted(cls, init_params="mcle")
    assigned(
        model, startprob_=np.eye(3)[order[0]], transmat_=allowed / allowed.sum(1, keepdims=True)
    )
    found = model.fit(rows, lengths).predict(rows, lengths)
    assert np.mean(found == np.array(order)[(kind - 1) % 3]) > 0.99
    assert not model.transmat_[allowed == 0].any()
    assert_array_equal(model.startprob_, np.eye(3)[order[0]])


def test_frozen_parameters_stay_while_the_others_are_searched():
    rng, states = np.random.default_rng(0), np.arange(1500) // 100 % 2
    X = rng.normal(0, 1 + 2 * states)[:, None]
    model = assigned(GaussianHMM(2, params="stc", init_params="stc"), means_=np.zeros((2, 1)))
    assert agreement(model.set_params(random_state=0).fit(X).predict(X), states) > 0.97
    assert not model.means_.any()


@each([GaussianMixture, GaussianHMM, CategoricalHMM])
@pytest.mark.parametrize("n", [9000, 30_000])
def test_any_number_of_threads_gives_the_same_bits(cls, n):
    X, fits = hard(cls, n)[0], []
    for n_threads in (1, 3):
        with fastmix.threads(n_threads):
            fits.append(unfitted(cls).fit(X))
    assert_parameters(*fits, 0)
    assert_array_equal(*map(objectives, fits))


@each([GaussianMixture, GaussianHMM])
def test_dask_arrays_are_searched_on_a_sample_and_finished_on_every_row(cls):
    array = pytest.importorskip("dask.array")
    (X, states), lengths = hard(cls, 30_000), [10_000] * 3
    model = unfitted(cls).fit(array.from_array(X, chunks=(10_000, 2)), lengths)
    assert agreement(model.predict(X), states) > 0.85
    assert objectives(model)[-1] == pytest.approx(model.score(X, lengths), 1e-5)


def test_a_symbol_that_the_sample_lacks_is_not_ruled_out():
    X = levels(CategoricalHMM, n=200_000)[0]
    X[np.random.default_rng(0).choice(len(X), 30), 0] = np.arange(6, 36)
    assert np.isfinite(unfitted(CategoricalHMM).fit(X).score(X))


@each(CONTINUOUS_HMMS)
def test_a_later_sequence_may_begin_in_another_state(cls):
    X, states = levels(gap=30.0)
    model = unfitted(cls).fit(X)
    found = model.predict(X)
    for state in range(3):
        assert_array_equal(model.predict(X[states == state][:3]), found[states == state][:3])


def test_a_multiswitch_hmm_searches_too():
    X, states = levels(CategoricalHMM)
    for seed in range(4):
        model = MultiswitchHMM(3, [SwitchedStream(6)], random_state=seed).fit(X)
        assert agreement(model.predict(X), states) == 1


@each([GaussianMixture, GaussianHMM])
def test_an_interrupted_search_leaves_the_model(cls, monkeypatch):
    X = hard(cls)[0]
    model = unfitted(cls).fit(X[:300])
    before = copy.deepcopy(model)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("fastmix._search.plan._Search.finished", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert_parameters(model, before, 0)


@each([GaussianMixture, GaussianHMM, MultiswitchHMM])
def test_a_bad_setting_is_named(cls):
    model = cls(2, **({"streams": [SwitchedStream(6)]} if cls is MultiswitchHMM else {}))
    with pytest.raises(ValueError, match="search"):
        model.set_params(search="yes").fit(levels(CategoricalHMM)[0])
