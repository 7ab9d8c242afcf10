"""Transitions that depend on inputs."""

import numpy as np
import pandas as pd
import pytest
from chain_oracles import (
    assert_matches_enumeration,
    assert_never_falls,
    driven_matrices,
    driven_prior,
    enumerated,
    given_model,
    log_densities,
    stationary,
)
from oracles import log
from scipy import optimize

from fastmix import HMM
from fastmix.families import Gaussian

FULL = np.ones((3, 3), bool)
RING = (np.eye(3) + np.roll(np.eye(3), 1, axis=1)) > 0
INITIAL = np.array([0.6, 0.0, 0.4])
ORDINARY = pd.DataFrame(
    {
        "x": [0.3, 2.2, 1.1, 4.5, 3.0, -1.0],
        "u": [0.5, -1.0, 2.0, 0.1, -0.7, 1.3],
        "v": [1.0, 0.0, 0.0, 1.0, 1.0, 0.0],
    }
)
TABLES = {
    "ordinary": ORDINARY,
    "outliers": ORDINARY.assign(x=[0.3, 900, 1.1, -700, 800, 2.0]),
    "extreme inputs": ORDINARY.assign(x=[0.3, 900, 1.1, -700, 8, 2], u=[0, 3e3, -2e3, 9e2, 1, 0]),
}


def coefficients_for(allowed):
    is_free = allowed & ~np.eye(3, dtype=bool)
    return (np.random.RandomState(0).normal(size=(3, 3, 3)) - [1.5, 0, 0]) * is_free[..., None]


def driven(allowed=FULL, start="free"):
    init = {"transition_coefficients": coefficients_for(allowed)}
    if start == "free":
        init["initial"] = INITIAL
    return given_model(3, init, transition_inputs=["u", "v"], allowed=allowed, start=start)


def prior_of(model, table):
    coefficients = model.parameters_["transition_coefficients"]
    logs = driven_matrices(coefficients, table[["u", "v"]], model.allowed)
    return driven_prior(
        log(INITIAL if model.start == "free" else stationary(np.exp(logs[0]))), logs
    )


def simulated(n_rows, seed=0):
    inputs = pd.DataFrame(np.random.RandomState(seed).normal(size=(n_rows, 2)), columns=["u", "v"])
    return driven().sample(n_rows, random_state=seed, inputs=inputs)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("start", ["free", "stationary"])
@pytest.mark.parametrize("allowed", [FULL, RING], ids=["full", "ring"])
def test_inference_matches_enumeration(allowed, start, name):
    model = driven(allowed, start)
    assert_matches_enumeration(model, TABLES[name], prior_of(model, TABLES[name]))
    assert model.n_parameters() == 6 + 3 * (allowed.sum() - 3) + 2 * (start == "free")


@pytest.mark.parametrize("n_states", [1, 11])
def test_without_slopes_it_is_a_markov_chain(n_states):
    random = np.random.RandomState(0)
    weights = np.where(np.eye(n_states), 1, random.choice([0, 0.1, 0.4], (n_states, n_states)))
    coefficients = np.stack([np.log(np.where(weights, weights, 1)), 0 * weights], axis=-1)
    plain = given_model(n_states, {"transitions": weights / weights.sum(axis=1, keepdims=True)})
    init = {"transition_coefficients": coefficients}
    model = given_model(n_states, init, transition_inputs="u", allowed=weights)
    table = plain.sample(5000, random_state=0)[0].assign(u=random.normal(size=5000))
    assert model.score(table) == pytest.approx(plain.score(table), rel=1e-12)
    np.testing.assert_allclose(model.predict_proba(table), plain.predict_proba(table), atol=1e-11)
    assert np.array_equal(model.predict(table), plain.predict(table))


def test_with_lags_the_first_modelled_row_decides_the_start():
    table = simulated(200)[0]
    settings = {"transition_inputs": "u", "start": "stationary", "search": False, "tol": 1}
    model = HMM(2, Gaussian("x", lags=1), random_state=0, **settings).fit(table)
    logs = driven_matrices(model.parameters_["transition_coefficients"], table[["u"]])
    first = stationary(np.exp(logs[1])) @ np.exp(model.score_components(table)[1])
    assert model.score(table[:2]) == pytest.approx(np.log(first), rel=1e-12)
    np.testing.assert_allclose(model.stream().update(table), model.filter(table), atol=1e-12)


def test_a_forecast_takes_future_inputs():
    model = driven()
    scores = log_densities(model, ORDINARY["x"].mask(ORDINARY.index > 2))
    expected = enumerated(prior_of(model, ORDINARY), scores).posteriors[3:]
    future = ORDINARY[["u", "v"]].iloc[[0, 1, 2, 3, 4, 5]]
    ahead = model.forecast(ORDINARY.iloc[[5, 0, 1, 2]], [1, 3], n_steps=3, inputs=future)
    np.testing.assert_allclose(ahead[1], expected, atol=1e-12)
    with pytest.raises(ValueError, match=r"Give inputs=.*\['u', 'v'\]"):
        model.forecast(ORDINARY)


@pytest.mark.parametrize("start", ["free", "stationary"])
def test_the_fit_is_that_of_a_logistic_regression(start):
    table, states = simulated(400)
    model = HMM(3, Gaussian("x"), transition_inputs="u", start=start, tol=1e-8, search=False)
    model.fit(table, [20] * 20, labels=states)
    later, is_free = np.flatnonzero(np.arange(400) % 20), ~np.eye(3, dtype=bool)

    def cost(values):
        coefficients = np.zeros((3, 3, 2))
        coefficients[is_free] = values.reshape(6, 2)
        logs = driven_matrices(coefficients, table[["u"]])
        total = logs[later, states[later - 1], states[later]].sum()
        if start == "stationary":
            total += sum(log(stationary(np.exp(logs[t]))[states[t]]) for t in range(0, 400, 20))
        return -total

    fitted = model.parameters_["transition_coefficients"][is_free].ravel()
    assert cost(fitted) < optimize.minimize(cost, fitted, options={"maxiter": 5}).fun + 1e-6


@pytest.mark.parametrize("start", ["free", "stationary"])
def test_no_iteration_falls_from_a_bad_start(start):
    init = {"transition_coefficients": -6 * coefficients_for(FULL)}
    model = HMM(3, Gaussian("x"), transition_inputs=["u", "v"], start=start, init=init)
    assert_never_falls(model, simulated(300)[0], n_iter=25, lengths=[3] * 100)


def fitted(table, inputs, **keywords):
    model = HMM(3, Gaussian("x"), transition_inputs=inputs, tol=1e-4, search=False)
    return model.set_params(init={"means": [[0], [2], [4]]}, random_state=0).fit(table, **keywords)


def test_units_and_redundant_inputs_change_nothing():
    table, states = simulated(600)
    table = table.assign(stamp=1e9 + 1e3 * table.u, twice=2 * table.u, constant=0.1)
    plain = fitted(table, ["u"], labels=states).log_likelihood_
    for inputs in (["stamp"], ["u", "twice", "constant"]):
        model = fitted(table, inputs, labels=states)
        assert model.log_likelihood_ == pytest.approx(plain, abs=1e-3)
    assert np.abs(model.parameters_["transition_coefficients"]).max() < 10


def test_inputs_that_separate_the_moves_give_a_finite_fit():
    table, states = simulated(300)
    model = fitted(table.assign(u=states), ["u"], labels=states)
    assert np.isfinite(model.parameters_["transition_coefficients"]).all()
    scores = log_densities(model, table["x"])[np.arange(300), states]
    assert model.log_likelihood_ == pytest.approx(scores.sum(), abs=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transition_inputs": ["w"]}, "no column 'w'"),
        ({"transition_inputs": ["x"]}, "'x' is modelled"),
        ({"transition_inputs": ["v"], "missing": "marginalize"}, "'v' has a missing value"),
        ({"allowed": ~np.eye(3, dtype=bool)}, "does not let state 0 stay"),
        ({"init": {"transition_coefficients": np.ones((3, 3, 2))}}, "state 0 to state 0"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        HMM(3, Gaussian("x"), transition_inputs="u").set_params(**settings).fit(
            ORDINARY.assign(v=[0, 1, np.nan, 0, 1, 0])
        )


def test_a_far_input_does_not_hold_back_the_slopes():
    rng = np.random.default_rng(0)
    push = rng.normal(size=2000)
    moves = rng.random(2000) < 1 / (1 + np.exp(2.5 - 1.5 * push))
    X, calm = np.c_[rng.normal(3 * (moves.cumsum() % 2)), push], np.argmin(push)
    model = HMM(2, Gaussian(0), transition_inputs=[1], random_state=0)
    expected = model.fit(X).log_likelihood_
    X[calm, 1] = -1e6  # which only makes a likely stay certain
    assert model.fit(X).log_likelihood_ == pytest.approx(expected, abs=0.1)
    X[calm, 1] = -1e9
    with pytest.raises(ValueError, match="as far out"):
        model.fit(X)
