"""What every chain does alike: streams, threads, Dask, weights, online learning and files."""

import copy
import functools
import pickle

import dask.array
import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone

import fastmix
from fastmix import HMM
from fastmix._core.parameters import Role
from fastmix._estimator.input import read_data
from fastmix.families import Gaussian
from fastmix.selection import ModelSelector
from fastmix.structures._passes.sweep import SweptChain

SETTINGS = {
    "stationary": {"start": "stationary"},
    "inputs": {"transition_inputs": [1]},
    "stationary inputs": {"transition_inputs": [1], "start": "stationary"},
    "start inputs": {"start_inputs": [1]},
    "time": {"time": 2},
    "time and start inputs": {"time": 2, "start_inputs": [1]},
    "poisson": {"durations": "poisson"},
    "negative binomial": {"durations": "negative_binomial"},
    "table": {"durations": "table", "max_duration": 30},
}
pytestmark = pytest.mark.parametrize("name", SETTINGS)


def rows(n_rows, seed=0):
    random = np.random.RandomState(seed)
    states = np.repeat(np.arange(n_rows) % 2, 1 + random.poisson(7, n_rows))[:n_rows]
    levels, inputs = random.normal(2.5 * states), random.normal(size=n_rows)
    return np.c_[levels, inputs, random.uniform(0.2, 2, n_rows).cumsum()], states


def unfitted(name, **settings):
    return HMM(2, Gaussian(0), missing="marginalize", random_state=0, **SETTINGS[name], **settings)


@functools.cache
def fitted(name):
    return unfitted(name).fit(rows(600)[0])


def test_the_default_fit_finds_the_states(name):
    X, states = rows(600)
    assert fitted(name).converged_
    assert np.mean(fitted(name).predict(X) == states) > 0.93
    assert fitted(name).score(X) == pytest.approx(fitted(name).log_likelihood_, rel=1e-12)


def test_sequences_are_independent(name):
    model, X, lengths = fitted(name), rows(9500)[0], [1, 127, 5000, 72, 4300]
    parts = np.split(X, np.cumsum(lengths)[:-1])
    scores = [model.score(part) for part in parts]
    np.testing.assert_allclose(model.score_sequences(X, lengths), scores, rtol=1e-12)
    for method in (model.predict_proba, model.filter, model.predict):
        alone = np.concatenate([method(part) for part in parts])
        np.testing.assert_allclose(method(X, lengths), alone, atol=1e-11)
    modes = model.decode(X, lengths, algorithm="map")[1]
    assert np.array_equal(modes, model.predict_proba(X, lengths).argmax(axis=1))


@pytest.mark.parametrize("lag", [0, 4])
def test_a_stream_gives_the_posteriors_so_far(name, lag):
    model, X = fitted(name), rows(700)[0]
    stream, answers = model.stream(lag), []
    for chunk in np.split(X, [1, 2, 9, 10, 650]):
        with pytest.raises(ValueError, match="probability zero"):
            stream.update([[0.0, 3.0, 1e4], [1e200, 0.0, 2e4]])
        answers.append(stream.update(chunk))
    answers = np.concatenate([*answers, stream.flush()])
    for t in (0, 1, 5, 9, 520, 645, 697, 699):
        np.testing.assert_allclose(answers[t], model.predict_proba(X[: t + 1 + lag])[t], atol=1e-11)


def test_threads_and_dask_change_nothing(name):
    X, lengths = rows(60_000)[0], [5000] * 8 + [100] * 200
    layout = fitted(name).__fastmix__().layout
    init = {
        key: fitted(name).parameters_[key] for key in layout if layout[key].role is Role.LEARNED
    }
    model, fits = unfitted(name, init=init, search=False, tol=1e9), []
    for n_threads, table in ((1, X), (3, X), (1, dask.array.from_array(X, (25_000, 3)))):
        with fastmix.threads(n_threads):
            fits.append(clone(model).fit(table, lengths).parameters_)
    for key, value in fits[0].items():
        assert np.array_equal(fits[1][key], value)
        np.testing.assert_allclose(fits[2][key], value, rtol=1e-6, atol=1e-9)


def test_a_row_without_weight_is_a_gap(name):
    model, X = fitted(name), rows(300)[0]
    is_seen = np.arange(300) % 7 > 1
    gappy = np.where(is_seen[:, None], X, X + np.array([np.nan, 0, 0]))
    assert model.score(X, sample_weight=is_seen) == pytest.approx(model.score(gappy), rel=1e-12)
    means = model.predict_proba(gappy) @ model.means_[:, 0]
    np.testing.assert_allclose(model.impute(gappy)[:, 0], np.where(is_seen, X[:, 0], means))


def test_batches_approach_the_whole_fit(name, tmp_path):
    X, model = rows(6000, seed=1)[0], unfitted(name)
    for batch in np.split(X, 12):
        model.partial_fit(batch)
        fastmix.save(model, tmp_path / "model.npz")
        model = fastmix.load(tmp_path / "model.npz")
    whole = unfitted(name, search=False, init={"means": model.means_}).fit(X)
    assert whole.log_likelihood_ - model.score(X) < 2 * model.n_parameters()


def test_the_packed_chain_travels(name):
    binding = fitted(name).__fastmix__()
    chain, emission, _ = pickle.loads(pickle.dumps(binding.pack(False)))
    X = rows(50)[0]
    data = read_data(fitted(name), X, sequential=True)
    assert chain.scores(emission, data).sum() == fitted(name).score(X)


def test_the_gradient_is_the_slope_of_the_score(name):
    model, X, lengths = copy.deepcopy(fitted(name)), rows(200, seed=2)[0], [10] * 20
    binding, random = model.__fastmix__(), np.random.RandomState(0)
    centre, data = dict(binding), read_data(model, X, sequential=True, lengths=lengths)
    structure = binding.model.structure
    gradient = structure.gradient(centre, binding.model.expect(centre, data).structure)
    for key, constraint in structure.layout().items():
        if constraint.role is Role.LEARNED:
            chart, scores = constraint.chart(centre[key]), []
            step = 1e-5 * np.minimum(chart.room, 1) * random.normal(size=len(chart.room))
            for sign in (1, -1):
                model.parameters_ = centre | {key: chart.at(sign * step)}
                scores.append(model.score(X, lengths))
            change = (gradient[key] * (chart.at(step) - chart.at(-step))).sum()
            assert scores[0] - scores[1] == pytest.approx(change, rel=1e-5, abs=1e-11)


def test_reports(name):
    model, X = fitted(name), rows(600)[0]
    errors = model.summary(X)["std_error"]
    assert errors.filter(like="means").between(0.04, 0.09).all()
    ahead = model.forecast(X[:9], inputs=X[9:10])[0]
    below = ahead @ stats.norm.cdf(X[9, 0], model.means_[:, 0], model.covariances_.ravel() ** 0.5)
    assert model.residuals(X).iloc[9, 0] == pytest.approx(stats.norm.ppf(below), rel=1e-10)
    swapped = model.reorder([1, 0]).partial_fit(X).predict_proba(X)
    expected = copy.deepcopy(model).partial_fit(X).predict_proba(X)
    np.testing.assert_allclose(swapped[:, ::-1], expected, atol=1e-8)


def test_paths_follow_the_posterior(name):
    model, X = fitted(name), rows(40)[0] / 2
    chain, emission, _ = model.__fastmix__().pack(False)
    if isinstance(chain, SweptChain):
        data = read_data(model, X, sequential=True, lengths=[15, 25])
        paths = chain.sample_paths(emission, data, 4000, np.random.RandomState(0))
        expected = model.predict_proba(X, [15, 25])[:, 1]
        np.testing.assert_allclose(paths.mean(axis=0), expected, atol=0.03)


def test_the_selector_finds_two_states(name):
    selector = ModelSelector(unfitted(name, tol=0.1), {"n_components": [2, 3]}).fit(rows(300)[0])
    assert selector.best_params_ == {"n_components": 2}
