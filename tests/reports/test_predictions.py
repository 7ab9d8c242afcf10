"""Residuals, forecasts and drawn paths match what listing every path gives."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from model_cases import HMMS, MODELS, STRICT, each, levels, unfitted
from numpy.testing import assert_allclose
from report_cases import (
    Waits,
    gaussian_chain,
    markov_prior,
    predictions,
)
from scipy import stats
from scipy.special import logsumexp, ndtri_exp

from fastmix import HMM, Mixture
from fastmix.families import Categorical, Multinomial, Poisson, Student
from fastmix.hmm import GMMHMM, PoissonHMM
from fastmix.mixture import GaussianMixture
from fastmix.model.reports import _residuals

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
    monkeypatch.setattr(_residuals, "_BLOCK_CELLS", request.param)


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


def test_results_follow_the_kind_of_table():
    model, X = Mixture(2, random_state=0), levels()[0]
    expected = model.fit(X).residuals(X)
    assert_allclose(model.residuals(da.from_array(X, chunks=250)), expected)
    assert_allclose(model.score_components(da.from_array(X, chunks=250)), model.score_components(X))
    frame = pl.DataFrame(X, schema=["a", "b"])
    found = model.fit(frame).residuals(frame)
    assert isinstance(found, pl.DataFrame) and found.columns == ["a", "b"]
    assert_allclose(found.to_numpy(), expected, atol=1e-9)


def test_residuals_of_mixtures_within_states():
    X = levels(d=1, gap=3.0)[0]
    model = unfitted(GMMHMM, 1).fit(X)
    below = stats.norm.cdf(X, model.means_.ravel(), np.sqrt(model.covars_.ravel()))
    assert_allclose(model.residuals(X)[0], stats.norm.ppf(below @ model.weights_[0]), atol=1e-9)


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
