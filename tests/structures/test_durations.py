"""Semi-Markov chains."""

import numpy as np
import pandas as pd
import pytest
from chain_oracles import (
    assert_matches_enumeration,
    assert_never_falls,
    by_segments,
    duration_tables,
    enumerated,
    given_model,
    log_densities,
    semi_markov_prior,
)
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from fastmix import HMM
from fastmix.families import Gaussian
from fastmix.structures._durations import NegativeBinomialDurations

MOVES = np.array([[0, 0.7, 0.3], [0.4, 0, 0.6], [0.9, 0.1, 0]])
RING = np.roll(np.eye(3), 1, axis=1)
SHORT = {
    "poisson": {"duration_rates": [0.5, 2.0, 1.2]},
    "negative_binomial": {"duration_rates": [0.5, 2.0, 3.0], "duration_dispersions": [0.2, 1, 6]},
    "table": {"duration_probabilities": [[0.5, 0.2, 0.3], [0, 0.4, 0.6], [0.7, 0, 0.3]]},
}
ROWS = {
    "ordinary": [0.3, 2.2, 1.1, 4.5, 3.0, -1.0],
    "outliers": [0.3, 900, 1.1, -700, 800, 2.0],
    "gaps": [np.nan, 2.2, np.nan, np.nan, 3.0, np.nan],
    "one row": [1.5],
}


def semi_markov(kind, durations, moves=MOVES, initial=(0.6, 0.0, 0.4)):
    longest = len(durations["duration_probabilities"][0]) if kind == "table" else None
    init = {"initial": initial, "transitions": moves, **durations}
    settings = {"durations": kind, "max_duration": longest, "missing": "marginalize"}
    return given_model(3, init, allowed=moves, **settings)


@pytest.mark.parametrize("x", ROWS)
@pytest.mark.parametrize("moves", [MOVES, RING], ids=["full", "ring"])
@pytest.mark.parametrize("kind", SHORT)
def test_inference_matches_enumeration(kind, moves, x):
    model = semi_markov(kind, SHORT[kind], moves)
    prior = semi_markov_prior(model.parameters_, 6)
    assert_matches_enumeration(model, pd.DataFrame({"x": ROWS[x]}), prior)


@pytest.mark.parametrize("kind", SHORT)
def test_a_far_outlier_costs_the_other_rows_no_digits(kind):
    model = semi_markov(kind, SHORT[kind], RING, initial=(1, 0, 0))
    model.covariances_ = np.array(
        [[1], [1], [4]]
    )  # the outlier favours a state that cannot be first
    table = pd.DataFrame({"x": [1e12, 0.4, 2.2, 1.1, 4.5, 3.0]})
    scores = log_densities(model, table["x"])
    expected = enumerated(semi_markov_prior(model.parameters_, 6), np.r_[[[0, 0, 0]], scores[1:]])
    np.testing.assert_allclose(model.predict_proba(table), expected.posteriors, atol=1e-12)
    assert model.predict(table).tolist() == expected.path.tolist()
    assert model.score(table) == pytest.approx(scores[0, 0], rel=1e-14)


LONG = {
    "poisson": {"duration_rates": [3.0, 20.0, 900.0]},
    "negative_binomial": {"duration_rates": [3, 20, 40], "duration_dispersions": [0.05, 1, 30]},
    "table": {"duration_probabilities": np.random.RandomState(0).dirichlet(np.ones(70), 3)},
}


@pytest.mark.parametrize("spread", [0.1, 8.0])
@pytest.mark.parametrize("kind", LONG)
def test_no_stay_is_too_long_or_too_short(kind, spread, monkeypatch):
    """Stays far from their means, over several blocks, with clear and with vague evidence."""
    monkeypatch.setattr("fastmix.structures._passes.sweep._BLOCK_ROWS", 256)
    model = semi_markov(kind, LONG[kind])
    model.covariances_ = np.full((3, 1), spread**2)
    states = np.repeat([0, 2, 1, 0, 1, 0], [500, 3, 40, 2, 155, 400])
    table = pd.DataFrame({"x": np.random.RandomState(0).normal(2 * states, spread)})
    scores = log_densities(model, table["x"])
    score, posteriors = by_segments(model.parameters_, scores)
    assert model.score(table) == pytest.approx(score, rel=1e-11)
    np.testing.assert_allclose(model.predict_proba(table), posteriors, atol=1e-8)
    best, path = model.decode(table)
    assert best == pytest.approx(by_segments(model.parameters_, scores, np.max)[0], rel=1e-11)
    joint = semi_markov_prior(model.parameters_, 1100)(path) + scores[np.arange(1100), path].sum()
    assert best == pytest.approx(joint, rel=1e-11)


def test_more_states_than_lanes():
    random = np.random.RandomState(0)
    moves = sum(np.roll(np.eye(11), step, axis=1) / 3 for step in (1, 2, 9))
    init = {"transitions": moves, "duration_rates": random.uniform(1, 30, 11)}
    model = given_model(11, init, durations="poisson", allowed=moves)
    table = model.sample(300, random_state=0)[0]
    score, posteriors = by_segments(model.parameters_, log_densities(model, table["x"]))
    assert model.score(table) == pytest.approx(score, rel=1e-11)
    np.testing.assert_allclose(model.predict_proba(table), posteriors, atol=1e-9)


@pytest.mark.parametrize("kind", SHORT)
def test_outliers_far_into_a_sequence_act_as_labels(kind):
    model = semi_markov(kind, SHORT[kind])
    model.covariances_ = np.array([[1], [1], [4]])
    table, states = model.sample(700, random_state=0)
    is_far = (states == 2) & (np.random.RandomState(0).random_sample(700) < 0.03)
    scores = log_densities(model, table["x"])
    scores[is_far] = [-300, -300, 0]
    table["x"] = table["x"].mask(is_far, 1e11)
    expected = by_segments(model.parameters_, scores)[1]
    np.testing.assert_allclose(model.predict_proba(table), expected, atol=1e-9)


@pytest.mark.parametrize("kind", SHORT)
def test_a_forecast_knows_how_long_the_stay_has_lasted(kind):
    model, x = semi_markov(kind, SHORT[kind]), [0.2, 2.1, 1.9]
    prior = semi_markov_prior(model.parameters_, 6)
    expected = enumerated(prior, log_densities(model, x + [np.nan] * 3)).posteriors[3:]
    ahead = model.forecast(pd.DataFrame({"x": [4.0, *x]}), [1, 3], n_steps=3)
    np.testing.assert_allclose(ahead[1], expected, atol=1e-12)


@pytest.mark.parametrize("frozen", [(), ("duration_rates",)])
@pytest.mark.parametrize("kind", ["poisson", "negative_binomial"])
def test_the_fit_maximises_the_likelihood_of_cut_off_stays(kind, frozen):
    random = np.random.RandomState(1)
    stays = 1 + random.negative_binomial([2, 5], [0.02, 0.5], (12, 2))
    states = np.repeat(np.tile([0, 1], 12), stays.ravel())
    names = list(SHORT[kind])
    model = HMM(2, durations=kind, init={"duration_rates": [60, 7]}, frozen=frozen, tol=1e-9)
    model.set_params(search=False, random_state=0)
    lengths = stays.reshape(6, 4).sum(axis=1)
    model.fit(random.normal(size=(len(states), 1)), lengths, labels=states)

    def cost(logs):
        parameters = dict(zip(names, np.exp(logs).reshape(-1, 2), strict=True))
        ends, lasts = duration_tables(parameters | {n: model.init[n] for n in frozen}, 600)
        last = lasts[1, stays[1::2, 1] - 1].sum()
        return -(ends[0, stays[:, 0] - 1].sum() + ends[1, stays[::2, 1] - 1].sum() + last)

    fitted = np.log([model.parameters_[name] for name in names]).ravel()
    assert cost(fitted) < optimize.minimize(cost, fitted, options={"maxiter": 4}).fun + 1e-6


@pytest.mark.parametrize("kind", SHORT)
def test_no_iteration_falls(kind):
    truth = semi_markov(kind, SHORT[kind])
    model = HMM(3, Gaussian("x"), durations=kind, max_duration=truth.max_duration)
    assert_never_falls(model, truth.sample(300, random_state=0)[0], lengths=[10] * 30)


@pytest.mark.parametrize("kind", SHORT)
def test_samples_have_the_durations_and_the_long_run_shares(kind):
    model = semi_markov(kind, SHORT[kind])
    states = model.sample(30_000, random_state=0, currstate=1)[1]
    assert states[0] == 1
    firsts = np.flatnonzero(np.diff(states, prepend=-1))
    for state, logs in enumerate(duration_tables(model.parameters_, 3)[0]):
        stays = np.diff(firsts)[states[firsts[:-1]] == state]
        np.testing.assert_allclose(np.bincount(stays)[1:4] / len(stays), np.exp(logs), atol=0.03)
    shares = np.bincount(states) / len(states)
    np.testing.assert_allclose(model.get_stationary_distribution(), shares, atol=0.02)


def test_the_default_fit_does_not_split_long_poisson_stays():
    truth = semi_markov("poisson", {"duration_rates": [20, 40, 70]})
    truth.covariances_ = np.full((3, 1), 4.0)
    table = truth.sample(3000, random_state=1)[0]
    model = HMM(3, Gaussian("x"), durations="poisson", random_state=0).fit(table)
    assert model.log_likelihood_ > truth.score(table)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"durations": "negative_binomial", "init": {"duration_dispersions": [1, 1e99]}},
            "lie from",
        ),
        ({"durations": "gamma"}, "durations must be one of"),
        ({"durations": "table"}, "needs max_duration"),
        ({"durations": "table", "max_duration": 0}, "max_duration must be an integer"),
        ({"durations": "poisson", "max_duration": 9}, "have no limit"),
        ({"durations": "poisson", "start": "stationary"}, "cannot start stationary"),
        ({"durations": "poisson", "transition_inputs": [1]}, "one or the other"),
        ({"durations": "poisson", "n_components": 1}, "at least two states"),
        ({"durations": "poisson", "allowed": np.triu(np.ones((2, 2)))}, "state 1 has none"),
        ({"durations": "poisson", "init": {"transitions": np.eye(2)}}, "state 0 to state 0"),
        ({"durations": "poisson", "init": {"duration_rates": [1, 0]}}, "must be positive"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        HMM(2).set_params(**settings).fit(np.arange(40.0).reshape(20, 2))


@pytest.mark.parametrize(("rate", "dispersion"), [(40, 0.02), (300, 1), (900, 60), (3, 5)])
def test_stays_that_are_cut_off_are_completed_as_a_long_list_would(rate, dispersion):
    durations, counts = NegativeBinomialDurations(), np.arange(150_000)
    parameters = {"duration_rates": np.r_[rate], "duration_dispersions": np.r_[dispersion]}
    cut_off, listed = np.zeros((1, 64)), np.zeros(len(counts))
    masses = stats.nbinom.pmf(counts, dispersion, dispersion / (dispersion + rate))
    for count in 0, 9, 63:
        cut_off[0, count] = 1
        listed[count:] += masses[count:] / masses[count:].sum()
    with np.errstate(under="ignore"):
        found = durations.completed(parameters, 0 * cut_off, cut_off)
    assert_allclose(found["stay totals"], listed @ counts, rtol=1e-10)
    slopes = special.digamma(counts + dispersion) - special.digamma(dispersion)
    slopes += (rate - counts) / (rate + dispersion) - np.log1p(rate / dispersion)
    gradient = durations.gradient(parameters, found)
    assert_allclose(gradient["duration_dispersions"], listed @ slopes, atol=1e-10)


def test_stays_that_never_end_leave_a_fit_that_converges():
    changes = np.array([1, 2, 1, 3, 99, 99, 99, 99, 99, 99])
    states = (np.arange(15) >= changes[:, None]) ^ (np.arange(10)[:, None] % 2)
    X = np.random.default_rng(0).normal(4.0 * states).reshape(-1, 1)
    model = HMM(2, durations="negative_binomial", random_state=0).fit(X, [15] * 10)
    assert model.converged_
    assert model.expected_durations().max() > 1e6


def test_a_table_that_is_too_short_is_refused():
    random = np.random.default_rng(0)
    states = np.repeat(np.arange(40) % 2, random.integers(10, 31, 40))
    X = random.normal(4.0 * states)[:, None]
    for longest in 4, 24:
        with pytest.raises(ValueError, match=f"max_duration={longest} is too short.* 30 rows"):
            HMM(2, durations="table", max_duration=longest, random_state=0).fit(X)
    model = HMM(2, durations="table", max_duration=30, random_state=0).fit(X)
    assert np.count_nonzero(np.diff(model.predict(X))) == 39
