"""Filtering, forecasts, streams and the meaning of weights, in every HMM."""

import copy
import tracemalloc

import numpy as np
import oracles
import pandas as pd
import pytest
from model_cases import (
    HMMS,
    STRICT,
    assert_parameters,
    assigned,
    check_inference,
    each,
    levels,
    random_case,
    unfitted,
    with_gaps,
)
from numpy.testing import assert_allclose, assert_array_equal

from fastmix.hmm import CategoricalHMM, GaussianHMM, MultinomialHMM
from fastmix.vhmm import VariationalGaussianHMM

pytestmark = STRICT


def fitted(cls):
    X = levels(cls, n=200, gap=1.5)[0]
    if cls is MultinomialHMM:
        return unfitted(cls, n_iter=1).fit(X), X
    return unfitted(cls, n_iter=2, missing="marginalize").fit(X), with_gaps(X)


@each(HMMS)
def test_filter_forecast_and_stream(cls):
    model, X = fitted(cls)
    filtered = check_inference(model, X, [150, 50]).filtered
    powers = [np.linalg.matrix_power(model.transmat_, steps) for steps in (1, 2, 3)]
    ahead = (filtered[[149, 199]] @ powers).swapaxes(0, 1)
    assert_allclose(model.forecast(X, [150, 50], n_steps=3), ahead, 1e-9)
    assert_allclose(model.forecast(X[:150]), ahead[0, :1], 1e-9)
    stream = model.stream()
    assert_allclose([stream.update(row.tolist())[0] for row in X[:150]], filtered[:150], 1e-9)


def test_a_forecast_after_many_blocks():
    model, X = random_case(GaussianHMM, n=7000)
    expected = model.filter(X, [4500, 2500])[[4499, -1]] @ model.transmat_
    assert_allclose(model.forecast(X, [4500, 2500])[:, 0], expected)


@pytest.mark.parametrize("lag", [0, 3])
def test_refused_rows_and_later_edits_leave_a_stream_alone(lag):
    model, X = random_case(GaussianHMM, n=700)
    expected, stream = model.stream(lag).update(X), model.stream(lag)
    first = stream.update(X[:10])
    model.means_ += 1
    for bad, message in [
        ([1, np.nan, 1], "NaN"),
        (np.vstack([X, [[np.inf] * 3]]), "infinity"),
        ([1, 2], "features"),
        (X[None], "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            stream.update(bad)
    assert_allclose(np.vstack([first, stream.update(X[10:])]), expected, 1e-12)


def test_a_stream_goes_on_after_a_flush_and_a_reused_buffer():
    model, X = random_case(GaussianHMM, n=20)
    stream, buffer, found = model.stream(lag=30), np.empty(3), []
    for half in (X[:10], X[10:]):
        for buffer[:] in half:
            assert stream.update(buffer).shape == (0, 3)
        found.append(stream.flush())
    assert_allclose(found, [model.predict_proba(X[:10]), model.predict_proba(X)[10:]])


def test_a_stream_takes_bare_symbols_and_data_frames():
    model, X = random_case(CategoricalHMM, n=5)
    stream = model.stream()
    assert_allclose([stream.update(symbol)[0] for symbol in X[:, 0].tolist()], model.filter(X))
    frame = pd.DataFrame(levels()[0], columns=["x", "y"])
    model = unfitted(GaussianHMM).fit(frame)
    assert_allclose(model.stream().update(frame), model.filter(frame))
    assert_allclose(model.stream().update(frame.iloc[0]), model.filter(frame[:1]))
    for swapped in (frame[["y", "x"]], frame[["y", "x"]].iloc[0]):
        with pytest.raises(ValueError, match="feature names"):
            model.stream().update(swapped)


def test_a_stream_does_not_grow():
    model, X = random_case(GaussianHMM, n=3000)
    stream = model.stream(lag=4)
    tracemalloc.start()
    for row in X:
        stream.update(row)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 10_000


def test_a_weight_of_two_is_two_readings_in_one_step():
    model, X = random_case(GaussianHMM)
    twice = assigned(copy.deepcopy(model), means_=np.tile(model.means_, 2))
    twice.covars_ = np.tile(model.covars_.diagonal(0, 1, 2), 2)
    assert model.score(X, sample_weight=2) == pytest.approx(twice.score(np.tile(X, 2)))
    model.fit(X, sample_weight=np.full(200, 2))
    assert_allclose(model.means_, twice.fit(np.tile(X, 2)).means_[:, :3])
    assert_allclose(model.transmat_, twice.transmat_)


@each([cls for cls in HMMS if cls not in (MultinomialHMM, VariationalGaussianHMM)])
def test_a_weight_of_zero_is_a_step_that_passes_unobserved(cls):
    model, X = fitted(cls)
    seen = np.arange(200) % 4 > 0
    gaps = np.where(seen[:, None], X, np.nan)
    assert model.score(X, sample_weight=seen) == pytest.approx(model.score(gaps), 1e-12)
    model.set_params(init_params="", params="st")
    assert_parameters(copy.deepcopy(model).fit(X, sample_weight=seen), model.fit(gaps))


def test_a_row_of_weight_zero_may_be_impossible():
    model, X = random_case(CategoricalHMM, d=2)
    model.emissionprob_ = oracles.normalised(model.emissionprob_ * [1, 1, 0])
    assert_array_equal(model.fit(X, sample_weight=X[:, 0] < 2).emissionprob_[:, 2], 0)


def test_an_absurd_lag_is_refused():
    with pytest.raises(ValueError, match="lag must be at most"):
        GaussianHMM(1).fit(np.arange(9.0)[:, None]).stream(lag=2**62)
