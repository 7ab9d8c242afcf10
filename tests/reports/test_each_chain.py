"""Reports under every structure, and of autoregressions, match what listing every path gives."""

import itertools

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from model_cases import STRICT
from numpy.testing import assert_allclose, assert_array_equal
from report_cases import (
    assert_paths_follow,
    assert_scores_agree,
    markov_prior,
    path_posterior,
    predictions,
    state_shares,
)
from scipy import sparse, stats
from scipy.special import softmax

from fastmix import HMM
from fastmix.families import Categorical, Gamma, Gaussian, Poisson, Student, VonMises

pytestmark = STRICT

START, MOVES = np.array([0.7, 0.3]), np.array([[0.8, 0.2], [0.3, 0.7]])
MEANS, RATES = np.array([0.0, 2.5]), np.array([1.5, 4.0])
SLOPES = np.array([[[0, 0], [-1.5, 1.0]], [[-1.0, -0.8], [0, 0]]])
STAYS = np.array([[0.3, 0.2, 0.5], [0.2, 0.5, 0.3]])
SWAP = {"initial": START, "transitions": 1 - np.eye(2)}
ROWS = pd.DataFrame({"x": [0.2, 1.9, 1.1, -0.4, 1.5], "z": [0.5, -1.0, 2.0, 0.3, -0.7]})
LATER = pd.DataFrame({"z": [1.2, -0.5, 0.1]})
Z = np.r_[ROWS["z"], LATER["z"]]
DRIVEN = softmax(SLOPES[..., 0] + SLOPES[..., 1] * Z[:, None, None], axis=-1)


def stationary(matrix):
    return np.array([matrix[1, 0], matrix[0, 1]]) / (matrix[1, 0] + matrix[0, 1])


def driven_prior(start):
    return lambda path: markov_prior(start, DRIVEN[: len(path)])(path)


def stays_prior(counts):
    """Return the log-probability of a path whose stays are one plus `counts`, for each state."""
    ended, cut_off = ([f(np.arange(-1, 9)) for f in own] for own in zip(*counts, strict=True))

    def log_prior(path):
        *runs, (last, length) = [(k, len(list(run))) for k, run in itertools.groupby(path)]
        return (
            np.log(START[path[0]]) + cut_off[last][length - 1] + sum(ended[k][n] for k, n in runs)
        )

    return log_prior


def stays_of(distributions):
    return stays_prior([(own.logpmf, own.logsf) for own in distributions])


# Settings, true parameters, the log-probability of a path, and the mean stays.
CHAINS = {
    "stationary": (
        {"start": "stationary"},
        {"transitions": MOVES},
        markov_prior(stationary(MOVES), MOVES),
        [5, 10 / 3],
    ),
    "inputs": (
        {"transition_inputs": "z"},
        {"initial": START, "transition_coefficients": SLOPES},
        driven_prior(START),
        1 + np.exp(-SLOPES[[0, 1], [1, 0]] @ [1, ROWS["z"].mean()]),
    ),
    "stationary inputs": (
        {"transition_inputs": "z", "start": "stationary"},
        {"transition_coefficients": SLOPES},
        driven_prior(stationary(DRIVEN[0])),
        1 + np.exp(-SLOPES[[0, 1], [1, 0]] @ [1, ROWS["z"].mean()]),
    ),
    "poisson": (
        {"durations": "poisson"},
        SWAP | {"duration_rates": RATES},
        stays_of(map(stats.poisson, RATES)),
        1 + RATES,
    ),
    "negative binomial": (
        {"durations": "negative_binomial"},
        SWAP | {"duration_rates": RATES, "duration_dispersions": [2, 2]},
        stays_of(stats.nbinom(2, 2 / (2 + rate)) for rate in RATES),
        1 + RATES,
    ),
    "table": (
        {"durations": "table", "max_duration": 3},
        SWAP | {"duration_probabilities": STAYS},
        stays_of(stats.rv_discrete(values=(range(3), row)) for row in STAYS),
        STAYS @ [1, 2, 3],
    ),
}
each_chain = pytest.mark.parametrize("name", CHAINS)
LEVELS = {"means": MEANS[:, None], "covariances": np.ones((2, 1, 1))}
SCORES = stats.norm.logpdf(ROWS[["x"]], MEANS)


def true_model(name, family=None, emissions=LEVELS, rows=ROWS):
    settings, chain = CHAINS[name][:2]
    family = family or Gaussian("x")
    return HMM(2, family, init=chain | emissions, max_iter=0, **settings).fit(rows)


def inputs_of(name, table=LATER):
    return {"inputs": table} if "inputs" in name else {}


@each_chain
def test_residuals_forecasts_paths_and_durations(name):
    model, (log_prior, durations) = true_model(name), CHAINS[name][2:]
    below = predictions(log_prior, SCORES) * stats.norm.cdf(ROWS[["x"]], MEANS)
    assert_allclose(model.residuals(ROWS)["x"], stats.norm.ppf(below.sum(axis=1)))
    ahead = state_shares(log_prior, np.vstack([SCORES, np.zeros((3, 2))]), 5)[5:]
    found = model.forecast_observations(ROWS, n_steps=3, **inputs_of(name))["x"]
    assert_allclose(found["mean"], ahead @ MEANS)
    assert_allclose((ahead * stats.norm.cdf(found[[0.05]], MEANS)).sum(axis=1), 0.05)
    assert_paths_follow(model.sample_paths(ROWS, 20_000, random_state=0), log_prior, SCORES)
    assert_allclose(model.expected_durations(), durations)


@each_chain
def test_scores_agree_with_differences_of_the_likelihood_and_states_can_swap(name):
    model, inputs = true_model(name), pd.DataFrame({"z": np.random.default_rng(0).normal(size=600)})
    table = model.sample(600, random_state=0, inputs=inputs)[0].assign(**inputs)
    lengths = [20] * 30 if "stationary" in name else None  # so that the start matters
    model.set_params(max_iter=1000, tol=1e-5, search=False).fit(table, lengths)
    found = assert_scores_agree(model, table, lengths=lengths)
    assert found["std_error"].notna().sum() >= 6
    swapped = model.reorder([1, 0]).partial_fit(table[:100])
    expected = model.partial_fit(table[:100]).predict_proba(table)[:, ::-1]
    assert_allclose(swapped.predict_proba(table), expected, atol=1e-6)


def test_durations_for_given_inputs():
    leaving = DRIVEN[5:, [0, 1], [1, 0]]
    assert_allclose(true_model("inputs").expected_durations(inputs=LATER), 1 / leaving)


@pytest.mark.parametrize("kind", [np.array, sparse.coo_array])
def test_allowed_transitions_follow_their_states(kind):
    allowed, X = np.eye(3) + np.eye(3)[[1, 2, 0]], np.c_[np.arange(90.0) // 10 % 3]
    X += np.random.default_rng(0).normal(0, 0.1, X.shape)
    model = HMM(3, allowed=kind(allowed), search=False).fit(X, labels=X[:, 0].round())
    renumbered = model.reorder([1, 0, 2])
    assert_allclose(renumbered.predict_proba(X), model.predict_proba(X)[:, [1, 0, 2]], atol=1e-12)
    assert len(renumbered.summary(X).filter(like="transitions", axis=0)) == 6


INTERCEPTS, SPREADS = np.array([0.5, -1.0]), np.array([0.5, 1.5])
LINES = np.array([[0.4, 0.7, 0.2], [-1.0, -0.5, 0.1]])  # z, then two lags
REGRESSION = {
    "intercepts": INTERCEPTS[:, None],
    "coefficients": LINES[:, None],
    "covariances": SPREADS[:, None, None] ** 2,
}


@pytest.mark.parametrize("name", ["stationary", "inputs", "poisson"])
def test_an_autoregression_matches_the_mixture_over_every_path(name):
    model = true_model(name, Gaussian("x", inputs="z", lags=2), REGRESSION)
    x, log_prior = ROWS["x"].to_numpy(), CHAINS[name][2]
    if name == "inputs":
        log_prior = lambda path: markov_prior(START, DRIVEN[2 : 2 + len(path)])(path)  # noqa: E731
    centres = INTERCEPTS + np.c_[Z[2:5], x[1:4], x[:3]] @ LINES.T
    scores = stats.norm.logpdf(x[2:, None], centres, SPREADS)
    below = predictions(log_prior, scores) * stats.norm.cdf(x[2:, None], centres, SPREADS)
    assert_allclose(model.residuals(ROWS)["x"], [np.nan, np.nan, *stats.norm.ppf(below.sum(1))])
    assert_allclose(model.score_components(ROWS), np.vstack([np.zeros((2, 2)), scores]))
    assert model.sample_paths(ROWS, 4).shape == (4, 5)

    # Given a path, each value is a constant plus a weighted sum of three standard normal shocks.
    paths, chances = path_posterior(log_prior, np.vstack([scores, np.zeros((3, 2))]))
    values = [np.array([x[3], 0, 0, 0]), np.array([x[4], 0, 0, 0])]
    found = model.forecast_observations(ROWS, n_steps=3, inputs=LATER)["x"]
    for step, states in enumerate(paths.T[3:], 1):
        value = LINES[states, 1:2] * values[-1] + LINES[states, 2:] * values[-2]
        value[:, 0] += INTERCEPTS[states] + LINES[states, 0] * Z[4 + step]
        value[:, step] = SPREADS[states]
        values.append(value)
        means, variances = value[:, 0], (value[:, 1:] ** 2).sum(axis=1)
        moments = chances @ means, chances @ (variances + means**2) - (chances @ means) ** 2
        is_simulated = step > 1 and name == "poisson"
        assert_allclose(found.loc[step][:2], moments, atol=0.05 if is_simulated else 1e-10)
        reached = stats.norm.cdf(found.loc[step].to_numpy()[2:, None], means, variances**0.5)
        assert_allclose(reached @ chances, [0.05, 0.5, 0.95], atol=0.005 if step > 1 else 1e-10)


def test_a_vector_autoregression_with_heavy_tails_forecasts_each_sequence():
    memory, scale = np.array([[0.5, 0.3], [-0.2, 0.6]]), np.array([[1, 0.4], [0.4, 2]])
    X = np.random.default_rng(0).normal(size=(10, 2))
    init = {"intercepts": [[1, -1]], "coefficients": [memory], "covariances": [scale]}
    model = HMM(1, Student(lags=1, dof=6), init=init, max_iter=0).fit(X)
    found = model.forecast_observations(X, [4, 6], n_steps=2, quantiles=[])
    for sequence, last in enumerate(X[[3, 9]]):
        mean = memory @ (memory @ last + [1, -1]) + [1, -1]
        variances = 1.5 * (memory @ scale @ memory.T + scale).diagonal()
        assert_allclose(found.loc[sequence, 2], np.c_[mean, variances].ravel())
    chunked = da.from_array(X, chunks=4)
    assert_allclose(model.forecast_observations(chunked, [4, 6], n_steps=2, quantiles=[]), found)
    assert_allclose(model.residuals(chunked, [4, 6]), model.residuals(X, [4, 6]))
    assert_array_equal(model.sample_paths(chunked, 2, lengths=[4, 6]), np.zeros((2, 10)))
    model.parameters_["dof"] = np.array([2.0])
    assert np.isinf(model.forecast_observations(X, n_steps=2)[0]["variance"]).all()


def test_an_input_that_is_modelled_too_is_forecast_first():
    X = pd.DataFrame({"dose": [1, 3, 3], "count": [2, 9, 7]})
    init = {
        "dose.probabilities": [[0.25, 0.75]],
        "count.intercepts": [0],
        "count.coefficients": [[0.7]],
    }
    model = HMM(1, [Poisson("count", inputs="dose"), Categorical("dose")], init=init, max_iter=0)
    found = model.fit(X).forecast_observations(X)
    assert found["dose"]["mean"].item() == pytest.approx(2.5)
    assert found["count"]["mean"].item() == pytest.approx(
        np.exp([0.7, 2.1]) @ [0.25, 0.75], abs=0.05
    )


def test_forecasts_of_zeros_and_of_angles_near_the_cut():
    X = pd.DataFrame({"step": [0, 1.0], "angle": [3.0, -3.0]})
    init = {
        "step.means": [[3.0]] * 2,
        "step.shapes": [[2.0]] * 2,
        "step.zero_probabilities": [[0.2]] * 2,
        "angle.means": [[2.9], [-3.1]],
        "angle.concentrations": [[4.0]] * 2,
        "transitions": np.full((2, 2), 0.5),
    }
    model = HMM(2, [Gamma("step", zero_mass=True), VonMises("angle")], init=init, max_iter=0).fit(X)
    found = model.forecast_observations(X, quantiles=[0.1, 0.6]).loc[1]
    assert_allclose(found["step"], [2.4, 0.8 * 13.5 - 2.4**2, 0, stats.gamma.median(2, scale=1.5)])
    grid = np.linspace(-np.pi, np.pi, 200_001)
    density = stats.vonmises.pdf(grid[:, None], 4, [2.9, -3.1]).mean(axis=1)
    resultant = np.average(np.exp(1j * grid), weights=density)
    quantiles = np.interp([0.1, 0.6], density.cumsum() / density.sum(), grid)
    assert_allclose(
        found["angle"], [np.angle(resultant), 1 - abs(resultant), *quantiles], atol=1e-4
    )


def test_refusals_name_their_cause():
    driven, plain = true_model("inputs"), true_model("stationary")
    lagged = HMM(1, Gaussian("x", lags=1), missing="marginalize").fit(ROWS)
    for call, message in [
        (lambda: driven.forecast_observations(ROWS), r"Give inputs=.*\['z'\]"),
        (lambda: driven.forecast_observations(ROWS, inputs=LATER), "inputs has 3 rows"),
        (lambda: plain.forecast_observations(ROWS, inputs=LATER), "only for a model that has"),
        (lambda: plain.expected_durations(inputs=LATER), "only for a model with"),
        (lambda: lagged.forecast_observations(ROWS.replace(1.5, np.nan)), "'x' is missing in"),
        (lambda: lagged.forecast_observations(ROWS, n_steps=2001), "limited to 2000"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("name", ["stationary", "inputs", "poisson"])
def test_intervals_cover_the_truth_and_residuals_are_normal(name):
    model, rng, covered, residuals = true_model(name), np.random.RandomState(0), [], []
    for _ in range(40):
        inputs = pd.DataFrame({"z": rng.normal(size=500)})
        table = model.sample(500, rng, inputs=inputs)[0].assign(**inputs)
        residuals.append(model.residuals(table)["x"])
        fitted = HMM(**model.get_params(deep=False) | {"max_iter": 1000, "search": False})
        found = fitted.fit(table).summary(table).filter(regex="^(?!initial)", axis=0).dropna()
        if not covered:
            with pytest.warns(match="could still rise"):
                truth = model.summary(table)["estimate"]
        covered.append(truth[found.index].between(found["lower"], found["upper"]))
    assert 0.92 <= pd.concat(covered).mean() <= 0.98
    assert stats.kstest(np.concatenate(residuals), "norm").pvalue > 1e-3
