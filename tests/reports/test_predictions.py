"""Residuals, forecasts and drawn paths match what listing every path gives."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from model_cases import HMMS, MODELS, STRICT, each, each_form, levels, unfitted
from numpy.testing import assert_allclose, assert_array_equal
from report_cases import (
    BareWaits,
    Waits,
    assert_paths_follow,
    gaussian_chain,
    markov_prior,
    predictions,
    state_shares,
)
from scipy import optimize, stats
from scipy.special import logsumexp, ndtri_exp

from fastmix import HMM, Mixture
from fastmix.families import Categorical, Gaussian, Multinomial, Poisson, Student
from fastmix.hmm import GMMHMM, PoissonHMM
from fastmix.mixture import GaussianMixture

pytestmark = STRICT

START = np.array([0.6, 0.4, 0.0])
MOVES = np.array([[0.7, 0.3, 0.0], [0.1, 0.5, 0.4], [0.2, 0.0, 0.8]])
PRIOR = markov_prior(START, MOVES)
LEVELS, RATES, SCALES = np.array([[-1.0, 0.5, 2.0], [1.0, 4.0, 9.0], [0.5, 1.0, 3.0]])
SIZES = np.array([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.0, 0.3, 0.7]])
TABLE = pd.DataFrame(
    {
        "level": [0.3, -1.2, np.nan, 2.5, 1.0],
        "count": [0, 3, 7, np.nan, 5],
        "wait": [0.2, 1.5, 0.7, 4.0, 2.0],
        "size": [10, 10, 20, 50, 20],
    },
    index=list("abcde"),
)


def four_families(table=TABLE, **settings):
    init = {
        "initial": START,
        "transitions": MOVES,
        "level.means": LEVELS[:, None],
        "level.covariances": np.full((3, 1, 1), 4.0),
        "count.rates": RATES[:, None],
        "wait.scales": SCALES,
        "size.probabilities": SIZES,
    }
    emission = [Student("level", dof=5), Poisson("count"), Waits("wait"), Categorical("size")]
    settings |= {"init": init, "max_iter": 0, "missing": "marginalize"}
    return HMM(3, emission, **settings).fit(table)


DISTRIBUTIONS = {
    "level": stats.t(5, LEVELS, 2),
    "count": stats.poisson(RATES),
    "wait": stats.expon(scale=SCALES),
}
CODES = np.searchsorted([10, 20, 50], TABLE["size"])
SCORES = (
    np.nan_to_num(DISTRIBUTIONS["level"].logpdf(TABLE[["level"]]))
    + np.nan_to_num(DISTRIBUTIONS["count"].logpmf(TABLE[["count"]]))
    + DISTRIBUTIONS["wait"].logpdf(TABLE[["wait"]])
    + np.log(SIZES.T[CODES] + 1e-300)
)


@pytest.fixture(params=[2**20, 8], ids=["one block", "small blocks"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr("fastmix._reports.residuals._BLOCK_CELLS", request.param)


def test_residuals_of_each_kind_of_column(any_blocks):
    counts = DISTRIBUTIONS["count"]
    below = {
        "level": DISTRIBUTIONS["level"].cdf(TABLE[["level"]]),
        "count": (counts.cdf(TABLE[["count"]]) + counts.cdf(TABLE[["count"]] - 1)) / 2,
        "wait": DISTRIBUTIONS["wait"].cdf(TABLE[["wait"]]),
        "size": (SIZES.cumsum(axis=1) - SIZES / 2).T[CODES],
    }
    shares = np.vstack([predictions(PRIOR, SCORES[:3]), predictions(PRIOR, SCORES[3:])])
    expected = {name: stats.norm.ppf((shares * cdf).sum(axis=1)) for name, cdf in below.items()}
    found = four_families().residuals(TABLE, [3, 2])
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, TABLE.index), rtol=1e-9)


def test_residuals_keep_their_digits_far_in_both_tails():
    X = np.c_[[-300.0, -9, 9, 300]]
    assert_allclose(gaussian_chain([1], [[1]], [0]).residuals(X), X, rtol=1e-9)
    model = PoissonHMM().fit(np.c_[[2000, 2000]])
    assert_allclose(model.residuals(np.c_[[0]]), ndtri_exp(-2000 - np.log(2)))
    assert 50 < model.residuals(np.c_[[6000]]).iloc[0, 0] < 100


def test_residuals_of_a_mixture_are_each_columns_own():
    X = levels(gap=2.0)[0] @ [[1, 0.5], [0, 1]]
    model = GaussianMixture(2, covariance_type="tied", random_state=0).fit(X)
    below = stats.norm.cdf(X[:, None], model.means_, np.sqrt(model.covariances_.diagonal()))
    assert_allclose(model.residuals(X), stats.norm.ppf(model.weights_ @ below), atol=1e-9)
    with pytest.raises(ValueError, match="NaN"):
        model.residuals(X * np.nan)


def test_multinomial_residuals_use_each_rows_total():
    X = np.array([[1, 3], [10, 2], [0, 0], [4, 4]])
    counts = stats.binom(X.sum(axis=1), 15 / 24)
    expected = stats.norm.ppf(counts.cdf(X[:, 0]) - counts.pmf(X[:, 0]) / 2)
    model = HMM(1, Multinomial()).fit(X)
    assert_allclose(model.residuals(X), np.c_[expected, -expected], atol=1e-9)
    with pytest.raises(ValueError, match="For a forecast, a single n_trials"):
        model.forecast_observations(X)


def test_results_follow_the_kind_of_table():
    model, X = Mixture(2, random_state=0), levels()[0]
    expected = model.fit(X).residuals(X)
    assert_allclose(model.residuals(da.from_array(X, chunks=250)), expected)
    assert_allclose(model.score_components(da.from_array(X, chunks=250)), model.score_components(X))
    frame = pl.DataFrame(X, schema=["a", "b"])
    found = model.fit(frame).residuals(frame)
    assert isinstance(found, pl.DataFrame) and found.columns == ["a", "b"]
    assert_allclose(found.to_numpy(), expected, atol=1e-9)


def test_forecasts_of_each_kind_of_column():
    chances = [0.05, 0.5, 0.99]
    found = four_families().forecast_observations(TABLE, n_steps=2, quantiles=chances)
    assert list(found.index) == [1, 2]
    assert list(found["count"]) == ["mean", "variance", *chances]
    ahead = state_shares(PRIOR, np.vstack([SCORES, np.zeros((2, 3))]), 5)[5:]
    for step, shares in enumerate(ahead, 1):
        for name, states in DISTRIBUTIONS.items():
            mean = shares @ states.mean()
            expected = [mean, shares @ (states.var() + states.mean() ** 2) - mean**2]
            for level in chances:
                gap = lambda x: shares @ states.cdf(x) - level  # noqa: B023, E731
                expected.append(optimize.brentq(gap, -99, 99, xtol=1e-12))
            assert_allclose(found[name].loc[step], expected, rtol=1e-9, atol=1e-11)
        sizes = stats.rv_discrete(values=([10, 20, 50], shares @ SIZES))
        assert_allclose(found["size"].loc[step], [sizes.mean(), sizes.var(), *sizes.ppf(chances)])
    assert (found["count"][chances] % 1 == 0).all(axis=None)


def test_forecasts_for_named_sequences_and_of_words():
    table = TABLE.assign(size=TABLE["size"].map({10: "a", 20: "b", 50: "c"}), who=list("yyyxx"))
    found = four_families(table, sequence="who").forecast_observations(table)["size"]
    assert list(found.index) == [("y", 1), ("x", 1)] and list(found) == ["a", "b", "c"]
    for row, scores in zip(found.to_numpy(), (SCORES[:3], SCORES[3:]), strict=True):
        assert_allclose(row, state_shares(PRIOR, scores, 3)[-1] @ MOVES @ SIZES)


@each_form(HMMS)
def test_a_far_forecast_has_the_moments_of_the_models_own_sample(cls, covariance_type):
    X = levels(cls, gap=3.0)[0]
    model = unfitted(cls, 2, covariance_type, **{"dof": 8} if "Student" in cls.__name__ else {})
    model.fit(X).transmat_ = np.array([[0.5, 0.5], [0.3, 0.7]])
    drawn, found = model.sample(3000)[0], model.forecast_observations(X, n_steps=20)[0].loc[20]
    assert abs(found["mean"] - drawn[:, 0].mean()) < 0.1 * drawn[:, 0].std()
    assert found["variance"] == pytest.approx(drawn[:, 0].var(), rel=0.12)
    assert (
        (drawn[:, 0] < found[0.95]).mean() - 0.02
        < 0.95
        < (drawn[:, 0] <= found[0.95]).mean() + 0.02
    )
    assert abs(model.residuals(drawn)[0].mean()) < 0.1


def test_residuals_of_mixtures_within_states():
    X = levels(d=1, gap=3.0)[0]
    model = unfitted(GMMHMM, 1).fit(X)
    below = stats.norm.cdf(X, model.means_.ravel(), np.sqrt(model.covars_.ravel()))
    assert_allclose(model.residuals(X)[0], stats.norm.ppf(below @ model.weights_[0]), atol=1e-9)


def test_tails_too_heavy_for_a_mean_still_have_quantiles():
    X = levels(d=1)[0]
    model = HMM(1, Student(dof=1)).fit(X)
    found = model.forecast_observations(X, quantiles=0.75)[0].loc[1]
    assert np.isnan(found["mean"]) and found["variance"] == np.inf
    assert found[0.75] == pytest.approx(model.means_.item() + model.covariances_.item() ** 0.5)


def test_paths_are_drawn_with_their_posterior_probabilities():
    drawn = four_families().sample_paths(TABLE, 20_000, lengths=[4, 1], random_state=0)
    assert_paths_follow(drawn[:, :4], PRIOR, SCORES[:4])
    assert_paths_follow(drawn[:, 4:], PRIOR, SCORES[4:])


def test_paths_keep_a_state_that_an_outlier_all_but_rules_out():
    moves = [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
    model, X = gaussian_chain([1, 0, 0], moves, [0, 1, 60]), np.c_[[0, 0.5, 60, 0, 0.5, 1]]
    scores = stats.norm.logpdf(X, [0, 1, 60])
    assert_paths_follow(model.sample_paths(X, 5000), markov_prior([1, 0, 0], moves), scores)


def test_paths_through_a_long_sequence_average_to_the_posteriors():
    model = gaussian_chain(START, MOVES, LEVELS)
    X = model.sample(3000)[0]
    drawn = model.sample_paths(X, 1000)
    assert_array_equal(drawn, model.sample_paths(X, 1000, random_state=0))
    assert np.abs((drawn == 1).mean(axis=0) - model.predict_proba(X)[:, 1]).max() < 0.08
    assert MOVES[drawn[:, :-1], drawn[:, 1:]].all()


def test_expected_durations_keep_their_digits():
    moves = [[0.75, 0.25, 0], [1e-20, 1, 1e-20], [0, 0, 1]]
    assert_allclose(gaussian_chain(START, moves, LEVELS).expected_durations(), [4, 5e19, np.inf])


def test_component_scores_are_the_densities():
    found = four_families().score_components(TABLE)
    assert_allclose(np.exp(found), np.exp(SCORES), rtol=1e-10, atol=1e-250)


@each(MODELS)
def test_component_scores_give_back_the_probabilities_of_a_lone_row(cls):
    X = levels(cls, gap=2.0)[0]
    model = unfitted(cls).fit(X)
    if cls in HMMS:
        model.startprob_ = np.full(3, 1 / 3)
    logs = np.log(model.predict_proba(X[:1])) - model.score_components(X[:1])
    weights = model.startprob_ if cls in HMMS else model.weights_
    assert_allclose(np.exp(logs[0] - logsumexp(logs)), weights, atol=5e-3)


def test_refusals_name_their_cause():
    X = np.c_[[1.0, 2.0, 4.0]]
    twins = pd.DataFrame(np.c_[X, X**2], columns=["a", "a"])
    model, bare = HMM(1, Gaussian()).fit(X), HMM(1, BareWaits()).fit(X)
    for call, message in [
        (lambda: model.forecast_observations(X, n_steps=0), "n_steps"),
        (lambda: model.forecast_observations(X, quantiles=[5, 95]), "between 0 and 1"),
        (lambda: model.forecast_observations(X, n_steps=10**12), "exceed the limit"),
        (lambda: Mixture().fit(twins).residuals(twins), "more than one column 'a'"),
        (lambda: model.sample_paths(X, 0), "n_paths"),
        (lambda: model.sample_paths(X, 2**40), "exceed the limit"),
        (lambda: model.residuals(np.c_[X, X]), "2 features"),
        (lambda: PoissonHMM().fit(0 * X).sample_paths(X), "probability zero"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    for method in (bare.residuals, bare.forecast_observations):
        with pytest.raises(NotImplementedError, match="BareWaits must define marginal"):
            method(X)
