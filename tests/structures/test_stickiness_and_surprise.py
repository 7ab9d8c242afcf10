"""The prior that makes states last, and how surprising a stream finds each row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

from fastmix import HMM, GaussianHMM
from fastmix.families import Gaussian

RANDOM = np.random.default_rng(0)
STATES = np.cumsum(RANDOM.random(300) < 0.2) % 2
TABLE = pd.DataFrame({"level": RANDOM.normal(60 * STATES), "cue": RANDOM.normal(size=300)})
COUNTS = np.bincount(2 * STATES[:-1] + STATES[1:]).reshape(2, 2)


@pytest.mark.parametrize("settings", [{}, {"allowed": np.ones((2, 2))}])
def test_stickiness_counts_as_more_stays(settings):
    model = HMM(2, Gaussian("level"), stickiness=500, random_state=0, **settings).fit(TABLE)
    counts = COUNTS + 500 * np.eye(2)
    assert_allclose(model.transmat_, counts / counts.sum(axis=1, keepdims=True))


def test_a_sticky_stationary_chain_is_at_its_posterior_mode():
    def loss(logits):
        leaving = expit(logits)
        matrix = np.where(np.eye(2), 1 - leaving[:, None], leaving[:, None])
        first = leaving[1 - STATES[0]] / leaving.sum()
        return -((COUNTS + 500 * np.eye(2)) * np.log(matrix)).sum() - np.log(first)

    model = HMM(2, Gaussian("level"), start="stationary", stickiness=500, random_state=0)
    best = expit(minimize(loss, [-3, -3]).x)
    assert_allclose(1 - model.fit(TABLE).transmat_.diagonal(), best, rtol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [{"stickiness": -1}, {"durations": "poisson"}, {"transition_inputs": "cue"}],
)
def test_stickiness_is_refused_where_it_means_nothing(settings):
    with pytest.raises(ValueError, match="stickiness"):
        HMM(2, Gaussian("level"), **{"stickiness": 5} | settings).fit(TABLE)


@pytest.mark.parametrize(
    "model",
    [
        GaussianHMM(2),
        HMM(2, Gaussian("level"), missing="marginalize"),
        HMM(2, Gaussian("level", lags=2)),
        HMM(2, Gaussian("level"), transition_inputs="cue"),
        HMM(2, Gaussian("level"), transition_inputs="cue", start="stationary"),
    ],
    ids=["drop-in", "missing", "lags", "inputs", "stationary inputs"],
)
def test_a_row_is_as_surprising_as_it_lowers_the_score(model):
    rows = TABLE[:30].copy()
    if getattr(model, "missing", "") == "marginalize":
        rows.loc[7, "level"] = np.nan
    stream, surprises = model.set_params(random_state=0).fit(TABLE).stream(), []
    for first, stop in [(0, 1), (1, 1), (1, 5), (5, 6), (6, 30)]:
        stream.update(rows[first:stop])[:] = 0
        surprises.append(stream.surprise)
        assert len(stream.surprise) == stop - first
    scores = [model.score(rows[:stop]) for stop in range(3, 31)]
    assert_allclose(np.cumsum(np.hstack(surprises))[2:], np.negative(scores))


@pytest.mark.parametrize(("durations", "lag"), [(None, 2), ("poisson", 0)])
def test_a_stream_that_has_no_surprise_says_why(durations, lag):
    stream = HMM(2, Gaussian("level"), durations=durations, random_state=0).fit(TABLE).stream(lag)
    stream.update(TABLE[:5])
    with pytest.raises(ValueError, match="durations" if durations else "lag=0"):
        stream.surprise  # noqa: B018
