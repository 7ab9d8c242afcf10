"""Faults that only mixtures can have. Those of every model are in core/test_hard_data.py."""

import numpy as np
import pytest
from model_cases import (
    MIXTURES,
    STRICT,
    agreement,
    assert_parameters,
    each,
    each_covariance_type,
    each_form,
    levels,
    objectives,
    random_case,
    unfitted,
    with_gaps,
)
from numpy.testing import assert_allclose, assert_array_equal

from fastmix.mixture import BayesianGaussianMixture, GaussianMixture, StudentMixture

pytestmark = STRICT
X, STATES = levels()
each_start = pytest.mark.parametrize(
    "init_params", ["kmeans", "k-means++", "random", "random_from_data"]
)


@each(MIXTURES)
@each_start
def test_no_iterations_leave_a_usable_start(cls, init_params):
    model = unfitted(cls, max_iter=0, init_params=init_params).fit(X)
    assert model.weights_.sum() == pytest.approx(1)
    assert (model.n_iter_, model.converged_) == (0, False)
    assert np.isfinite(model.score(X))


@each_form([GaussianMixture, StudentMixture])
def test_no_iterations_keep_a_given_start(cls, covariance_type):
    given, rows = random_case(cls, covariance_type)
    model = cls(**given.get_params() | {"max_iter": 0}).fit(rows)
    assert_parameters(model, given)
    assert_allclose(model.precisions_, given.precisions_init)


@each_form([GaussianMixture, StudentMixture])
def test_a_component_with_no_rows(cls, covariance_type):
    means = [[0, 0], [10, 10], [20, 20], [1e9, 1e9]]
    model = unfitted(cls, 4, covariance_type, means_init=means).fit(X)
    assert model.weights_[3] < 1e-9
    assert_array_equal(model.predict(X), STATES)


@each_form(MIXTURES)
def test_integer_weights_repeat_rows(cls, covariance_type):
    rows = with_gaps(levels(gap=3.0)[0], 0.1)
    weights = np.random.default_rng(0).integers(4, size=len(rows))
    labels = np.where(np.arange(len(rows)) % 7, -1, STATES)  # these fix the start
    weighted, repeated = (
        unfitted(cls, 3, covariance_type, n_iter=200, missing="marginalize") for _ in range(2)
    )
    weighted.fit(rows, sample_weight=weights, labels=labels)
    repeated.fit(rows.repeat(weights, axis=0), labels=labels.repeat(weights))
    assert_parameters(weighted, repeated, 1e-8)
    assert weighted.lower_bound_ == pytest.approx(repeated.lower_bound_, 1e-9)
    for name in {"score", "aic", "bic"} & set(dir(cls)):
        expected = getattr(repeated, name)(rows.repeat(weights, axis=0))
        assert getattr(weighted, name)(rows, sample_weight=weights) == pytest.approx(expected)


@each([GaussianMixture, BayesianGaussianMixture])
def test_integer_weights_repeat_rows_in_the_seeded_start_too(cls):
    rng = np.random.default_rng(0)
    rows, weights = rng.uniform(size=(200, 2)), rng.integers(4, size=200)
    weighted = unfitted(cls, 5, n_iter=2).fit(rows, sample_weight=weights)
    assert_parameters(weighted, unfitted(cls, 5, n_iter=2).fit(rows.repeat(weights, axis=0)))


@each([GaussianMixture, StudentMixture])
@pytest.mark.parametrize("factor", [1e-30, 1e-9, 1e30])
def test_the_unit_of_the_weights_does_not_matter(cls, factor):
    weights = np.random.default_rng(0).uniform(size=len(X))
    scaled = unfitted(cls).fit(X, sample_weight=weights * factor)
    assert_parameters(scaled, unfitted(cls).fit(X, sample_weight=weights))


@each(MIXTURES)
def test_the_second_argument_is_ignored(cls):
    assert_parameters(unfitted(cls).fit(X, STATES[::-1]), unfitted(cls).fit(X), 0)


@each(MIXTURES)
def test_fit_predict_keeps_known_labels(cls):
    labels = np.where(np.arange(len(X)) % 5, -1, STATES)
    labels[0] = (labels[0] + 1) % 3
    found = unfitted(cls, 3, "tied").fit_predict(X, labels=labels)
    assert_array_equal(found, np.where(labels < 0, STATES, labels))


@each(MIXTURES)
def test_restarts_keep_the_best_run_whole(cls):
    rows, generator = np.random.default_rng(0).uniform(size=(200, 3)), np.random.RandomState(0)
    runs = [unfitted(cls, 5, random_state=generator, search=False).fit(rows) for _ in range(4)]
    best, model = (
        max(runs, key=lambda run: run.lower_bound_),
        unfitted(cls, 5, n_init=4, search=False).fit(rows),
    )
    assert_parameters(model, best, 0)
    assert_array_equal(objectives(model), objectives(best))
    assert (model.n_iter_, model.converged_) == (best.n_iter_, best.converged_)


@each_form([GaussianMixture, StudentMixture])
def test_warm_starts_continue_exactly(cls, covariance_type):
    rows = levels(gap=2.0)[0]
    model = unfitted(cls, 3, covariance_type, n_iter=2, warm_start=True).fit(rows).fit(rows)
    assert_parameters(model, unfitted(cls, 3, covariance_type, n_iter=4).fit(rows), 1e-12)
    for method in (model.set_params(n_components=4).fit, model.partial_fit):
        with pytest.raises(ValueError, match="n_components is 4"):
            method(rows)


@each(MIXTURES)
def test_attributes_edited_in_place_take_effect(cls):
    model = unfitted(cls).fit(X)
    before = model.score_samples(X)
    model.means_ += 5
    assert_allclose(model.score_samples(X + 5), before)


@each_covariance_type
def test_without_regularisation_a_collapse_is_an_error(covariance_type):
    with pytest.raises(ValueError, match="ill-defined empirical covariance"):
        unfitted(GaussianMixture, 3, covariance_type, reg_covar=0).fit(np.c_[STATES, 0 * STATES])


@each_form(MIXTURES)
def test_samples_have_the_models_moments(cls, covariance_type):
    model = unfitted(cls, 3, covariance_type, **({"dof": 9} if cls is StudentMixture else {}))
    rows, found = model.fit(X * [1, 3]).sample(30_000)
    assert agreement(model.predict(rows), found) > 0.99
    if cls is not BayesianGaussianMixture:
        assert_parameters(cls(**model.get_params()).fit(rows, labels=found), model, 0.05)
    with pytest.raises(ValueError, match="'n_samples': 0"):
        model.sample(0)
