"""With known states, probabilities at given inputs are those of textbook regressions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize
from scipy.special import expit, logit, ndtri

from fastmix import HMM, GaussianMixture, Mixture, plot
from fastmix.families import Gaussian

N, SIZE = 600, 6
CASES = pd.DataFrame({"x": [-1.0, 2.0]})
Z = np.c_[np.ones(2), CASES.x]


def simulated():
    random = np.random.default_rng(0)
    x, states = random.normal(size=N), np.zeros(N, int)
    for t in range(N):
        states[t] = random.random() < expit(x[t] + (t % SIZE > 0) * (3 * states[t - 1] - 1.5))
    columns = {"x": x, "y": random.normal(40 * states), "id": np.arange(N) // SIZE}
    return pd.DataFrame(columns | {"time": random.choice([1, 2, 4], N).cumsum()}), states


T, STATES = simulated()
IS_FIRST, BEFORE = np.arange(N) % SIZE == 0, np.roll(STATES, 1)


def logistic(rows):
    """Return the log-odds of state 1 at the cases, and their variances, by Newton's method."""
    design, outcomes, b = np.c_[np.ones(N), T.x][rows], STATES[rows], np.zeros(2)
    for _ in range(20):
        p = expit(design @ b)
        covariance = np.linalg.inv(design.T * p * (1 - p) @ design)
        b = b + covariance @ design.T @ (outcomes - p)
    return Z @ b, np.diag(Z @ covariance @ Z.T)


def assert_matches(table, log_odds, variances, level=0.95):
    p, errors = expit(log_odds), np.sqrt(variances)
    reach = ndtri((1 + level) / 2) * errors
    expected = np.c_[p, p * (1 - p) * errors, expit(log_odds - reach), expit(log_odds + reach)]
    assert_allclose(table, expected, rtol=2e-3)


def chain(**settings):
    return HMM(2, Gaussian("y"), sequence="id", tol=1e-7, random_state=0, **settings)


@pytest.mark.parametrize("offset", [0, 1e8])
def test_class_probabilities(offset):
    table = T.assign(x=T.x + offset)
    model = Mixture(2, Gaussian("y"), weight_inputs="x", tol=1e-7, random_state=0).fit(table)
    found = model.class_probabilities(table, inputs=CASES + offset, level=0.8)
    assert_matches(found.xs(1, level="component"), *logistic(slice(None)), level=0.8)
    usual = model.class_probabilities(table, inputs=table[["x"]].mean().to_frame().T)
    assert_allclose(model.class_probabilities(table), usual, rtol=1e-4)


def test_plain_weights_have_the_intervals_of_the_summary():
    model = GaussianMixture(2, random_state=0).fit(T[["y"]])
    assert_allclose(model.class_probabilities(T[["y"]]), model.summary(T[["y"]])[:2], rtol=1e-5)


def test_transitions_first_states_and_the_long_run():
    model = chain(transition_inputs="x", start_inputs="x").fit(T)
    assert_matches(model.start_probabilities(T, inputs=CASES)[1::2], *logistic(IS_FIRST))
    moves = model.transition_probabilities(T, inputs=CASES)
    (up, of_up), (stay, of_stay) = (logistic(~IS_FIRST & (state == BEFORE)) for state in (0, 1))
    assert_matches(moves.loc[:, 0, 1], up, of_up)
    assert_matches(moves.loc[:, 1, 0], -stay, of_stay)
    # The odds of state 1 are the ratio of the two moves, which are estimated independently.
    variances = expit(-up) ** 2 * of_up + expit(stay) ** 2 * of_stay
    shares = model.stationary_probabilities(T, inputs=CASES)
    assert_matches(shares[1::2], np.log(expit(up) / expit(-stay)), variances)


def test_a_stationary_start_follows_the_transition_inputs():
    model = chain(transition_inputs="x", start="stationary").fit(T)
    moves = model.transition_probabilities(T, inputs=CASES).estimate
    odds = moves[:, 0, 1] / moves[:, 1, 0]
    assert_allclose(logit(model.start_probabilities(T, inputs=CASES).estimate[:, 1]), np.log(odds))


def test_transitions_over_a_time_step():
    steps = np.diff(T.time, prepend=0)

    def matrices(logs, times):
        up, down = np.exp(logs)
        return linalg.expm(np.multiply.outer(times, [[-up, up], [down, -down]]))

    def cost(logs):
        return -np.log(matrices(logs, np.arange(5))[steps, BEFORE, STATES][~IS_FIRST]).sum()

    def log_odds(logs):
        return logit(matrices(logs, [0.5, 3])[:, 0, 1])

    best = optimize.minimize(cost, [-2, -2]).x
    hessian = optimize.approx_fprime(best, lambda at: optimize.approx_fprime(at, cost, 1e-4), 1e-4)
    slopes = optimize.approx_fprime(best, log_odds)
    expected = log_odds(best), np.diag(slopes @ np.linalg.inv(hessian) @ slopes.T)
    found = chain(time="time").fit(T).transition_probabilities(T, elapsed=[0.5, 3])
    assert_matches(found.loc[:, 0, 1], *expected)

    dated = T.assign(time=pd.to_datetime(T.time, unit="D"))
    model = chain(time="time").fit(dated)
    found = model.transition_probabilities(dated, elapsed=pd.to_timedelta([12, 72], "h"))
    assert_matches(found.loc[:, 0, 1], *expected)
    once = model.transition_probabilities(dated, elapsed=pd.Timedelta(hours=12))
    assert_allclose(once, found[:4])


@pytest.mark.parametrize("twin", [0 * T.x, T.x], ids=["constant", "collinear"])
def test_inputs_that_the_data_say_nothing_of_have_no_interval(twin):
    table = T.assign(twin=twin)
    model = Mixture(2, Gaussian("y"), weight_inputs=["x", "twin"], random_state=0).fit(table)
    cases = table.loc[[0, 0]].assign(twin=[twin[0], 5])
    errors = model.class_probabilities(table, inputs=cases).std_error
    assert errors[0].notna().all()
    assert errors[1].isna().all()


def test_a_frozen_probability_has_no_interval():
    init, frozen = {"transitions": [[0.7, 0.3], [0.5, 0.5]]}, ["transitions[0, 1]"]
    errors = chain(init=init, frozen=frozen).fit(T).transition_probabilities(T).std_error
    assert errors.isna().tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("settings", "kind", "arguments", "message"),
    [
        ({}, "transition", {"inputs": CASES}, "only for a model with transition_inputs"),
        ({"transition_inputs": "x"}, "start", {"inputs": CASES}, "with start_inputs"),
        ({"transition_inputs": "x"}, "stationary", {"inputs": CASES * np.nan}, "nan at row 0"),
        ({}, "transition", {"elapsed": 1}, "only for a model with time"),
        ({"time": "time"}, "transition", {}, "Give elapsed"),
        ({"time": "time"}, "transition", {"elapsed": -1}, "not negative"),
        ({"time": "time"}, "transition", {"elapsed": pd.Timedelta(days=1)}, "must hold numbers"),
        ({"start_inputs": "x", "allowed": np.eye(2)}, "stationary", {}, "where it begins"),
    ],
)
def test_what_has_no_answer_is_refused(settings, kind, arguments, message):
    model = chain(max_iter=0, search=False, **settings).fit(T)
    with pytest.raises(ValueError, match=message):
        getattr(model, f"{kind}_probabilities")(T, **arguments)


@pytest.mark.parametrize("setting", [{"transition_inputs": "x"}, {"time": "time"}])
def test_the_plot_draws_the_frame(setting):
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    model = chain(**setting).fit(T)
    grid, curve = plot.transition_curves(model, T, level=0.9, ax=ax).lines[0].get_data()
    at = {"elapsed": grid} if "time" in setting else {"inputs": pd.DataFrame({"x": grid})}
    expected = model.transition_probabilities(T, level=0.9, **at).loc[:, 0, 1]
    assert_allclose(curve, expected.estimate)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [expected.lower.min(), expected.upper.max()])
    with pytest.raises(ValueError, match="a matrix of its own"):
        plot.transition_matrix(model, ax=ax)
