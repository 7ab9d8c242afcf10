"""Stepwise EM and stochastic variational updates."""

import copy
import pickle

import numpy as np
import pytest
from model_cases import (
    CONTINUOUS_HMMS,
    DISCRETE_HMMS,
    HMMS,
    MIXTURES,
    MODELS,
    STRICT,
    SYMBOL_HMMS,
    VARIATIONAL,
    assert_parameters,
    each,
    each_form,
    levels,
    random_case,
    unfitted,
    with_gaps,
)
from numpy.testing import assert_allclose

from fastmix.hmm import GaussianHMM, MultinomialHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture

pytestmark = STRICT


def learn(model, X, size):
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
    return model


def test_one_pass_over_a_million_rows_matches_the_batch_fit():
    rng = np.random.default_rng(0)
    X = 2 * rng.normal(size=(6, 3))[rng.integers(6, size=10**6)] + rng.normal(size=(10**6, 3))
    batch = unfitted(GaussianMixture, 6, tol=1e-5).fit(X).score(X)
    for cls in (GaussianMixture, BayesianGaussianMixture):
        assert learn(unfitted(cls, 6), X, 2000).score(X) > batch - 0.01


@each_form(MIXTURES)
def test_mixtures_approach_the_batch_fit(cls, covariance_type):
    X = np.random.default_rng(0).permutation(levels(n=20_000, gap=2.5)[0])
    batch = unfitted(cls, 3, covariance_type).fit(X)
    online = learn(unfitted(cls, 3, covariance_type), X, 400)
    assert online.score(X) > batch.score(X) - 0.01
    if cls is BayesianGaussianMixture:  # the posterior is as sure as all the rows make it
        assert online.mean_precision_.sum() == pytest.approx(batch.mean_precision_.sum())


@each(HMMS)
def test_hmms_approach_the_batch_fit(cls):
    X, states = levels(cls, n=20_000, gap=2.5)
    online = learn(unfitted(cls).partial_fit(X[:500], labels=states[:500]), X[500:], 500)
    batch = unfitted(cls).fit(X, labels=states)
    assert online.score(X, [500] * 40) > batch.score(X) - 0.01 * len(X)


@each_form([cls for cls in MODELS if cls not in VARIATIONAL])
def test_the_first_step_from_given_parameters_is_one_of_em(cls, covariance_type):
    model, X = random_case(cls, covariance_type)
    known = {"sample_weight": np.arange(200) % 3, "labels": np.arange(200) % 4 - 1}
    if cls is not MultinomialHMM:
        model.missing, X = "marginalize", with_gaps(X)
    assert_parameters(copy.deepcopy(model).partial_fit(X, **known), model.fit(X, **known))


@each(MODELS)
def test_learning_goes_on_after_pickling_and_starts_afresh_with_fit(cls):
    X = levels(cls)[0]
    model = unfitted(cls).fit(X)
    copied = pickle.loads(pickle.dumps(model))
    assert_parameters(learn(model, X[:40], 1), learn(copied, X[:40], 1), 0)
    assert_parameters(model.fit(X), unfitted(cls).fit(X), 0)


@each(CONTINUOUS_HMMS)
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_starts_and_moves_that_the_first_batch_lacks_are_still_learned(cls, first):
    rng, states = np.random.default_rng(0), np.repeat([0, 1, 2], 40)

    def rows(states):
        return 60.0 * states[:, None] + rng.normal(size=(120, 2))

    model = getattr(unfitted(cls), first)(rows(states), labels=states)
    for _ in range(10):
        model.partial_fit(rows(states[::-1]))
    assert model.startprob_[2] > 0.5
    assert model.transmat_[2, 1] > 0.01
    assert (model.predict(rows(states[::-1])) == states[::-1]).all()


@each(DISCRETE_HMMS)
def test_symbols_and_counts_that_the_first_batch_lacks_are_still_learned(cls):
    X = levels(cls)[0]
    first = X % 5 if cls in SYMBOL_HMMS else X * (np.arange(X.shape[1]) > 0)
    model = unfitted(cls, **({"n_features": 6} if cls in SYMBOL_HMMS else {})).partial_fit(first)
    assert np.isfinite(model.partial_fit(X).score(X))


def test_moves_that_the_user_forbade_stay_forbidden():
    model, X = random_case(GaussianHMM)
    model.set_params(init_params="stmc").transmat_[0] = 0.5, 0.5, 0
    assert learn(model, X, 50).transmat_[0, 2] == 0
    model.transmat_[1] = 0, 0.5, 0.5
    assert learn(model, X, 50).transmat_[1, 0] == model.transmat_[0, 2] == 0


@each([GaussianMixture, GaussianHMM])
def test_running_moments_ignore_an_offset(cls):
    X = (levels(n=3000)[0] + 1e9) - 1e9
    near, far = (learn(unfitted(cls), X + shift, 300) for shift in (0, 1e9))
    assert_allclose(far.score(X + 1e9), near.score(X), 1e-6)
