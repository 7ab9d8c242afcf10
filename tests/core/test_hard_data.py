"""Kinds of data that break mixture and HMM libraries, in every model."""

import tracemalloc

import numpy as np
import oracles
import pytest
from model_cases import (
    CONTINUOUS,
    MIXTURES,
    MODELS,
    STRICT,
    agreement,
    assert_parameters,
    each,
    each_form,
    levels,
    objectives,
    unfitted,
    with_gaps,
)
from numpy.testing import assert_allclose, assert_array_equal

import fastmix
from fastmix.hmm import GMMHMM, GaussianHMM, MultinomialHMM, StudentHMM
from fastmix.mixture import GaussianMixture, StudentMixture

pytestmark = STRICT
X, STATES = levels()
SPOILT = {
    "a stuck channel": np.c_[X, np.full(600, 3.3)],
    "a dead channel": np.c_[X, np.zeros(600)],
    "a channel stuck far from zero": np.c_[X, np.full(600, 1e9 + 0.1)],
    "a channel stuck in one state": np.c_[
        X, np.random.default_rng(1).normal(size=600) * (STATES > 0)
    ],
    "a duplicated channel": np.c_[X, X[:, 0]],
    "a duplicated channel in large units": np.c_[X, X[:, 0]] * 1e7,
    "a duplicated channel in small units": np.c_[X, X[:, 0]] * 1e-7,
    "a duplicated float32 channel": (np.c_[X, X[:, 0]] * 1e3).astype(np.float32),
    "a sum of channels": np.c_[X, X.sum(axis=1)] * 1e4,
    "no noise": np.c_[STATES, STATES] * 1.1,
    "tiny units": X * 1e-100,
    "huge units": X * 1e100,
    "tiny float32 units": (X * 1e-25).astype(np.float32),
    "huge float32 units": (X * 1e25).astype(np.float32),
    "mixed units": X * [1e-9, 1e9],
}


def assert_usable(model, rows):
    assert np.isfinite(model.score(rows))
    assert all(np.isfinite(value).all() for value in oracles.parameters(model).values())
    np.linalg.cholesky(oracles.components(model)[2].astype(float))
    assert np.isfinite(model.sample(5)[0]).all()


@each_form(CONTINUOUS)
@pytest.mark.parametrize("fault", SPOILT)
def test_obvious_states_are_still_found(cls, covariance_type, fault):
    rows = SPOILT[fault]
    model = unfitted(cls, 3, covariance_type).fit(rows)
    assert_usable(model, rows)
    assert agreement(model.predict(rows), STATES) > 0.99


@each_form(CONTINUOUS)
@pytest.mark.parametrize(
    "rows",
    [
        np.ones((30, 2)),
        np.zeros((30, 1)),
        X[:3],
        X.reshape(30, 40)[:8],
        np.r_[X[:50], [[1e6, 1e6]]],
    ],
    ids=["one point", "zeros", "a row for each state", "more columns than rows", "a lone outlier"],
)
def test_too_little_data(cls, covariance_type, rows):
    assert_usable(unfitted(cls, 3, covariance_type).fit(rows), rows)


@each_form(CONTINUOUS)
def test_an_offset_moves_only_the_means(cls, covariance_type):
    rows = (X + 1e9) - 1e9
    near, far = (unfitted(cls, 3, covariance_type, n_iter=3).fit(rows + c) for c in (0, 1e9))
    assert_allclose(np.sort(far.means_, None) - 1e9, np.sort(near.means_, None), 0, 1e-5)
    assert_allclose(*(np.sort(oracles.components(m)[2], None) for m in (far, near)), 0, 1e-5)


@each_form(CONTINUOUS)
def test_small_units_only_rescale_the_fit(cls, covariance_type):
    small, tiny = (unfitted(cls, 3, covariance_type, n_iter=3).fit(X * c) for c in (1e-4, 1e-12))
    assert_parameters(tiny, {"covariances": oracles.components(small)[2] * 1e-16}, 1e-6)


@each_form(CONTINUOUS)
@pytest.mark.parametrize(
    "rows",
    [(X + 1e5).astype(np.float32), (X * 8 + 50).astype(np.uint8), (X * 1000).astype(np.int16)],
    ids=["float32", "uint8", "int16"],
)
def test_narrow_types_give_the_float64_fit(cls, covariance_type, rows):
    narrow, wide = (unfitted(cls, 3, covariance_type).fit(r) for r in (rows, rows.astype(float)))
    assert_parameters(narrow, wide, 1e-6)
    assert wide.score(rows) == wide.score(rows.astype(float))


@each_form(MODELS)
@pytest.mark.parametrize("imperfect", [False, True])
def test_no_iteration_lowers_the_objective(cls, covariance_type, imperfect):
    (rows, states), known = levels(cls, n=300, gap=2.0), {}
    model = unfitted(cls, 4, covariance_type, n_iter=25)
    unbiased = {"reg_covar": 0, "covars_prior": 0, "fit_dof": True} if cls is not GMMHMM else {}
    model.set_params(**{name: unbiased[name] for name in unbiased.keys() & model.get_params()})
    if imperfect:
        known["sample_weight"] = np.random.default_rng(0).uniform(0, 2, 300)
        known["labels"] = np.where(np.arange(300) % 30, -1, states)
        if cls is not MultinomialHMM:
            model.missing, rows = "marginalize", with_gaps(rows)
    history = objectives(model.fit(rows, [100, 1, 199], **known))
    assert np.diff(history).min() > -1e-9 * abs(history[-1])


@each(CONTINUOUS)
def test_rows_of_weight_zero_have_no_say(cls):
    weights = np.arange(600) % 10 > 0
    junk = np.where(weights[:, None], X, 1e8)
    model = unfitted(cls).fit(junk, sample_weight=weights)
    assert_parameters(model, unfitted(cls).fit(X, sample_weight=weights), 1e-6)


@each(MODELS)
@pytest.mark.parametrize("named", [(0, 1, 2), (2,)])
def test_a_few_labels_name_the_states(cls, named):
    rows, states = levels(cls)
    labels = np.where((np.arange(600) % 10 == 0) & np.isin(states, named), states, -1)
    for seed in range(4):
        found = unfitted(cls, random_state=seed).fit(rows, labels=labels).predict(rows)
        assert np.mean((found == states)[np.isin(states, named)]) > 0.98


@pytest.mark.parametrize(
    ("cls", "params", "expected"),
    [
        (GaussianMixture, {"covariance_type": "full"}, 2 + 6 + 9),
        (GaussianMixture, {"covariance_type": "tied"}, 2 + 6 + 3),
        (StudentMixture, {"covariance_type": "diag"}, 2 + 6 + 6),
        (StudentMixture, {"covariance_type": "spherical", "fit_dof": True}, 2 + 6 + 3 + 3),
        (GaussianHMM, {"params": "m"}, 8 + 6 + 6),
        (StudentHMM, {"covariance_type": "tied", "fit_dof": True}, 8 + 6 + 3 + 3),
        (GMMHMM, {"covariance_type": "full"}, 8 + 3 + 12 + 18),
        (GMMHMM, {"covariance_type": "tied"}, 8 + 3 + 12 + 9),
        (GMMHMM, {"covariance_type": "spherical"}, 8 + 3 + 12 + 6),
        (MultinomialHMM, {}, 8 + 6),
    ],
)
def test_parameter_counts(cls, params, expected):
    rows = levels(cls)[0].tolist()
    model = unfitted(cls, **params).fit(rows)
    deviance = -2 * model.score(rows) * (600 if cls in MIXTURES else 1)
    assert model.n_parameters() == expected
    assert_allclose([model.aic(rows), model.bic(rows)], deviance + expected * np.r_[2, np.log(600)])


@each(MODELS)
def test_a_memory_map_is_never_copied(cls, tmp_path):
    """Above some millions of rows, even the start needs only a sample."""
    rows = levels(cls, n=60_000, d=3)[0].astype(np.float32 if cls in CONTINUOUS else np.uint8)
    # So many rows that a copy would outweigh each thread's few megabytes of workspace.
    np.save(tmp_path / "rows.npy", np.tile(rows, (70, 1)))
    mapped, model = np.load(tmp_path / "rows.npy", mmap_mode="r"), unfitted(cls, n_iter=1)
    if cls not in (GaussianMixture, GaussianHMM):
        model.fit(rows).set_params(
            **{"warm_start": True} if cls in MIXTURES else {"init_params": ""}
        )
    tracemalloc.start()
    with fastmix.threads(2):
        model.fit(mapped).score(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * mapped.size + 1e6  # a float32 copy would take four bytes a cell
    assert_array_equal(model.predict(mapped[:100]), model.predict(rows[:100]))


@pytest.mark.parametrize(("unit", "cause"), [(1e-170, "underflow"), (1e170, "overflow")])
def test_squares_out_of_range_are_refused(unit, cause):
    X = np.random.default_rng(0).normal(size=(300, 3)) * unit
    with pytest.raises(ValueError, match=cause):
        GaussianMixture(2).fit(X)
