"""Chains in continuous time, against SciPy's matrix exponential."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from chain_oracles import (
    assert_matches_enumeration,
    assert_never_falls,
    enumerated,
    log_densities,
    markov_prior,
)
from numpy.testing import assert_allclose
from scipy import linalg

import fastmix
from fastmix import HMM
from fastmix.families import Gaussian


def with_diagonal(rates):
    rates = rates * (1 - np.eye(len(rates)))
    return rates - np.diag(rates.sum(axis=1))


def given(rates, initial=None, **settings):
    """Return a model of the column "x" at the times "t", with means two apart."""
    n = len(rates)
    init = {
        "initial": np.full(n, 1 / n) if initial is None else initial,
        "intensities": rates,
        "means": 2.0 * np.arange(n)[:, None],
        "covariances": np.ones((n, 1)),
    }
    defaults = {"init": init, "max_iter": 0, "search": False, "time": "t"}
    model = HMM(n, Gaussian("x", covariance="diag"), **defaults | settings)
    return model.fit(pd.DataFrame({"x": np.linspace(-1, 2 * n, 20), "t": np.arange(20.0)}))


def prior_of(model, times):
    rates, steps = model.parameters_["intensities"], np.diff(times, prepend=times[0])
    return markov_prior(model.startprob_, [linalg.expm(rates * step) for step in steps])


def visits(n_people=60, n_visits=12, seed=0):
    """Simulate jumps at the rates 0.2 and 0.5, and look at the state at irregular times."""
    random, parts = np.random.RandomState(seed), []
    for person in range(n_people):
        first, times = random.randint(2), random.exponential(1, n_visits).cumsum()
        jumps = random.exponential(np.array([5.0, 2.0])[(first + np.arange(99)) % 2]).cumsum()
        states = (first + jumps.searchsorted(times)) % 2
        parts.append(pd.DataFrame({"who": person, "t": times, "x": random.normal(3 * states)}))
    return pd.concat(parts, ignore_index=True)


def panel_model(**settings):
    return HMM(2, Gaussian("x"), sequence="who", time="t", random_state=0, **settings)


@pytest.mark.parametrize("n_states", [2, 3, 5])
@pytest.mark.parametrize("scale", [1e-9, 0.1, 3, 400])
def test_inference_matches_enumeration(n_states, scale):
    random = np.random.RandomState(n_states)
    model = given(with_diagonal(random.exponential(size=(n_states, n_states))))
    table = pd.DataFrame({"x": random.normal(2, 2, 5), "t": random.exponential(scale, 5).cumsum()})
    assert_matches_enumeration(model, table, prior_of(model, table["t"].to_numpy()))


def test_rows_at_one_time_share_their_state():
    model = given(with_diagonal(np.ones((3, 3))))
    table = pd.DataFrame({"x": [0.0, 4, 1, 3], "t": [0, 1, 1, 3]})
    assert_matches_enumeration(model, table, prior_of(model, table["t"].to_numpy()))
    assert_allclose(*model.predict_proba(table)[1:3])


def test_a_progressive_chain_can_skip_a_state_between_visits():
    rates = with_diagonal(np.diag([0.7, 0.3], 1))
    model = given(rates, initial=[1.0, 0, 0], allowed=rates > 0)
    table = pd.DataFrame({"x": [0.0, 0.5, 5, 4], "t": [0, 0.2, 4, 5]})
    assert_matches_enumeration(model, table, prior_of(model, table["t"].to_numpy()))
    assert model.predict(table).tolist() == [0, 0, 2, 2]
    assert model.n_parameters() == 2 + 2 + 6


def test_an_unlikely_stay_does_not_underflow():
    rates = with_diagonal(np.diag([1.0], 1))
    model = given(rates, initial=[1.0, 0], allowed=rates > 0)
    table = pd.DataFrame({"x": [0.0, -2000], "t": [0, 3000.0]})
    scores = log_densities(model, table["x"])
    expected = scores[0, 0] + np.logaddexp(scores[1, 0] - 3000, scores[1, 1])
    assert model.score(table) == pytest.approx(expected, rel=1e-13)
    assert model.predict(table).tolist() == [0, 0]


def test_equal_steps_give_the_plain_chain():
    model = given(with_diagonal(np.array([[0, 0.2, 0.1], [0.3, 0, 0.05], [0.1, 0.4, 0]])))
    init = {name: model.parameters_[name] for name in ("initial", "means", "covariances")}
    init["transitions"] = linalg.expm(2.5 * model.parameters_["intensities"])
    x = np.random.RandomState(0).normal(2, 2, 30_000)
    table = pd.DataFrame({"x": x, "t": 2.5 * np.arange(len(x))})
    plain = HMM(3, Gaussian("x", covariance="diag"), init=init, max_iter=0).fit(table)
    assert model.score(table) == pytest.approx(plain.score(table), rel=1e-12)
    assert_allclose(model.predict_proba(table), plain.predict_proba(table), atol=1e-11)


@pytest.mark.parametrize("scale", [0.01, 1, 60])
@pytest.mark.filterwarnings("ignore:.*did not converge")
def test_the_m_step_divides_expected_jumps_by_expected_times(scale):
    """Van Loan's block exponential gives the integral over when a jump falls within a step."""
    random, n = np.random.RandomState(0), 3
    rates = with_diagonal(random.exponential(size=(n, n)))
    table = pd.DataFrame({"x": random.normal(2, 2, 6), "t": random.exponential(scale, 6).cumsum()})
    model, times = given(rates), table["t"].to_numpy()
    exact = enumerated(prior_of(model, times), log_densities(model, table["x"]))
    integrals = np.zeros((n, n))
    for t, step in enumerate(np.diff(times)):
        pairs = np.zeros((n, n))
        np.add.at(pairs, tuple(exact.paths[:, t : t + 2].T), exact.shares)
        block = np.block([[rates.T, pairs / linalg.expm(rates * step)], [0 * rates, rates.T]])
        integrals += linalg.expm(block * step)[:n, n:]
    model.set_params(max_iter=1, tol=0, frozen=["means", "covariances"]).fit(table)
    expected = with_diagonal(rates * integrals / np.diagonal(integrals)[:, None])
    assert_allclose(model.parameters_["intensities"], expected, rtol=1e-9)


def test_no_step_lowers_the_likelihood():
    assert_never_falls(panel_model(), visits())


def test_a_default_fit_finds_the_rates_in_any_unit():
    table = visits(300)
    model = panel_model().fit(table)
    rates = model.parameters_["intensities"]
    assert_allclose(rates, [[-0.2, 0.2], [0.5, -0.5]], rtol=0.15)
    assert_allclose(model.expected_durations(), -1 / np.diagonal(rates))
    assert_allclose(model.get_stationary_distribution() @ rates, 0, atol=1e-12)
    for unit in (1e-9, 1e9):
        other = panel_model().fit(table.assign(t=table["t"] * unit))
        assert_allclose(other.parameters_["intensities"] * unit, rates, rtol=1e-3)


def test_known_states_give_the_closed_form():
    """Survival to the second visit has the probability exp(-rate × step)."""
    ends = np.arange(100) < 30
    labels = np.c_[np.zeros(100, int), ends].ravel()
    x = np.random.RandomState(0).normal(size=200)
    table = pd.DataFrame({"who": np.arange(200) // 2, "t": np.tile([0, 4], 100), "x": x})
    model = panel_model(allowed=[[0, 1], [0, 0]], tol=1e-9).fit(table, labels=labels)
    assert model.parameters_["intensities"][0, 1] == pytest.approx(-np.log(0.7) / 4, rel=1e-5)


START = pd.Timestamp("2024-03-30")
SPELLINGS = {
    "dates": lambda spans: START + spans,
    "a zone that changes its clocks": lambda spans: (
        (START + spans).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    ),
    "durations": lambda spans: spans,
    "text": lambda spans: (START + spans).astype(str),
    "objects": lambda spans: (START + spans).astype(object),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_count_in_seconds(spelling, tmp_path):
    table = visits(20)
    table["t"] = (table["t"] * 40_000).round()
    dated = table.assign(t=SPELLINGS[spelling](pd.to_timedelta(table["t"], "s")))
    fastmix.save(panel_model().fit(dated), tmp_path / "model.npz")
    model, expected = fastmix.load(tmp_path / "model.npz"), panel_model().fit(table)
    assert (model.time_unit_, expected.time_unit_) == ("seconds", None)
    assert_allclose(model.parameters_["intensities"], expected.parameters_["intensities"])
    assert model.score(dated) == expected.score(table) == model.score(pl.from_pandas(dated))
    with pytest.raises(ValueError, match="holds numbers, but the model was fitted to dates"):
        model.score(table)


def test_long_integers_keep_their_steps():
    model = given(with_diagonal(np.ones((2, 2))))
    table = pd.DataFrame({"x": [0.0, 2, 0, 1], "t": [0, 1, 3, 4]})
    assert model.score(table.assign(t=table["t"] + 2**62)) == model.score(table)


def test_a_stream_takes_single_rows_with_dates():
    table = visits(10).assign(t=lambda own: START + pd.to_timedelta(own["t"], "h").dt.round("s"))
    model = panel_model().fit(table)
    stream, one = model.stream(), table[:12]
    answers = [stream.update(row) for row in one.to_dict("records")]
    assert_allclose(np.concatenate(answers), model.filter(one), atol=1e-12)
    with pytest.raises(ValueError, match="runs backwards"):
        stream.update({"x": 0.0, "t": datetime.datetime(2020, 1, 1)})


def test_forecasts_follow_the_future_times():
    table = visits(3)
    model = panel_model().fit(table)
    future = pd.DataFrame({"t": [50, 50.5, 60, 61, 70, 75]})
    ahead, rates = model.forecast(table, n_steps=2, inputs=future), model.parameters_["intensities"]
    for i, (last, times) in enumerate(zip((11, 23, 35), np.split(future["t"], 3), strict=True)):
        now = model.filter(table)[last]
        expected = [now @ linalg.expm(rates * (time - table["t"][last])) for time in times]
        assert_allclose(ahead[i], expected, atol=1e-12)
    with pytest.raises(ValueError, match="Give inputs="):
        model.forecast(table)


def test_samples_follow_their_times():
    rates = with_diagonal(np.array([[0, 0.2], [0.5, 0]]))
    times = np.tile([0.3, 2.0], 20_000).cumsum()
    rows, states = given(rates).sample(len(times), 0, inputs=pd.DataFrame({"t": times}))
    assert np.array_equal(rows["t"], times)
    for first, step in ((0, 2.0), (1, 0.3)):
        pairs = pd.crosstab(states[first:-1:2], states[first + 1 :: 2], normalize="index")
        assert_allclose(pairs, linalg.expm(rates * step), atol=0.02)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0.0, "'t' runs backwards at row 5"),
        (np.nan, "'t' has no time at row 5"),
        (np.inf, "'t' has the time inf at row 5"),
    ],
)
def test_a_bad_time_names_its_cell(value, message):
    table = visits(3)
    table.loc[5, "t"] = value
    with pytest.raises(ValueError, match=message):
        panel_model().fit(table)


def test_an_ambiguous_date_is_refused():
    table = pd.DataFrame({"who": 0, "x": [0.0, 1, 2], "t": ["01/02/2024"] * 3})
    with pytest.raises(ValueError, match="'01/02/2024' at row 0"):
        panel_model().fit(table)


@pytest.mark.parametrize(
    "setting",
    [
        {"start": "stationary"},
        {"transition_inputs": "u"},
        {"durations": "poisson"},
        {"stickiness": 1},
    ],
)
def test_settings_of_discrete_chains_are_refused(setting):
    with pytest.raises(ValueError, match=f"With time.*{next(iter(setting))}"):
        panel_model(**setting).fit(visits(3).assign(u=np.arange(36.0)))
