"""A stationary start, and transitions that do not exist."""

import numpy as np
import pandas as pd
import pytest
from chain_oracles import (
    assert_matches_enumeration,
    assert_never_falls,
    given_model,
    markov_prior,
    stationary,
)
from scipy import optimize, sparse, special

import fastmix
from fastmix import HMM
from fastmix.families import Gaussian

FULL = np.array([[0.8, 0.15, 0.05], [0.3, 0.6, 0.1], [0.25, 0.25, 0.5]])
RING = np.array([[0.8, 0.2, 0.0], [0.0, 0.6, 0.4], [0.5, 0.0, 0.5]])
ROWS = {"ordinary": [0.3, 2.2, 1.1, 4.5, 3.0, -1.0], "outliers": [0.3, 900, 1.1, -700, 800, 2.0]}


@pytest.mark.parametrize("x", ROWS)
@pytest.mark.parametrize("matrix", [FULL, RING], ids=["full", "ring"])
def test_inference_matches_enumeration(matrix, x):
    model = given_model(3, {"transitions": matrix}, start="stationary", allowed=matrix)
    prior = markov_prior(stationary(matrix), [matrix] * 6)
    assert_matches_enumeration(model, pd.DataFrame({"x": ROWS[x]}), prior)
    assert model.n_parameters() == 6 + np.count_nonzero(matrix) - 3


def test_the_start_follows_an_edit_of_the_transitions():
    model = given_model(3, {"transitions": FULL}, start="stationary")
    model.transmat_ = RING
    prior = markov_prior(stationary(RING), [RING] * 6)
    assert_matches_enumeration(model, pd.DataFrame({"x": ROWS["ordinary"]}), prior)


def test_tiny_transitions_keep_their_ratio():
    model = given_model(2, {"transitions": [[1, 1e-200], [3e-200, 1]]}, start="stationary")
    np.testing.assert_allclose(model.startprob_, [0.75, 0.25], rtol=1e-12)


@pytest.mark.parametrize("length", [2, 3, 40])
def test_the_start_term_is_maximised_too(length):
    random = np.random.RandomState(length)
    states = random.choice(3, (30, length), p=[0.2, 0.3, 0.5])
    states[:, 0] = random.choice(3, 30, p=[0.8, 0.1, 0.1])

    def cost(logits):
        matrix = special.softmax(logits.reshape(3, 3), axis=1)
        moves = np.log(matrix[states[:, :-1], states[:, 1:]]).sum()
        return -moves - np.log(stationary(matrix)[states[:, 0]]).sum()

    model = HMM(3, start="stationary", search=False, random_state=0)
    model.fit(random.normal(size=(states.size, 1)), [length] * 30, labels=states.ravel())
    best = optimize.minimize(cost, np.zeros(9)).fun
    assert cost(np.log(model.transmat_)) < best + 1e-5


def test_no_iteration_falls_on_short_sequences():
    table = given_model(3, {"transitions": FULL}).sample(300, random_state=0)[0]
    assert_never_falls(HMM(3, Gaussian("x"), start="stationary"), table, lengths=[3] * 100)


@pytest.mark.parametrize("start", ["free", "stationary"])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.lil_matrix])
def test_forbidden_transitions_stay_zero(form, start, tmp_path):
    table = given_model(3, {"transitions": RING}).sample(1500, random_state=0)[0]
    model = HMM(3, Gaussian("x"), start=start, allowed=form(RING > 0), random_state=0).fit(table)
    assert model.log_likelihood_ > given_model(3, {"transitions": RING}).score(table)
    fastmix.save(model, tmp_path / "ring.npz")
    loaded = fastmix.load(tmp_path / "ring.npz")
    assert loaded.score(table) == model.score(table)
    assert np.array_equal(loaded.partial_fit(table[:200]).transmat_ > 0, RING > 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"start": "steady"}, "start must be one of"),
        ({"allowed": np.ones((2, 2))}, r"shape \(3, 3\)"),
        ({"allowed": [[1], [1, 1]]}, "'allowed' must be an array of numbers"),
        ({"allowed": -np.ones((3, 3))}, "must not be negative"),
        ({"allowed": np.triu(np.ones((3, 3)), 1)}, "out of state 2"),
        ({"allowed": np.triu(np.ones((3, 3))), "start": "stationary"}, "no round trip"),
        ({"allowed": RING, "init": {"transitions": FULL}}, "zero from state 0 to state 2"),
        ({"start": "stationary", "init": {"initial": [1, 0, 0]}}, "no parameter 'initial'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        HMM(3, **settings).fit(np.arange(20.0)[:, None])
