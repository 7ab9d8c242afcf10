"""Emissions that wrap another emission or Python functions, under mixtures and chains."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fastmix._kernels import kernels

RATES = np.array([[1.0, 6.0], [4.0, 0.5], [9.0, 3.0]])
WEIGHTS = np.array([0.2, 0.5, 0.3])


def counts_with_gaps(n):
    rng = np.random.default_rng(0)
    X = rng.poisson(RATES[rng.integers(3, size=n)]).astype(float)
    X[rng.random(X.shape) < 0.2] = np.nan
    return X


def poisson_density(X):
    return np.nansum(stats.poisson.logpmf(X[:, None], RATES), axis=2)


def poisson_sums(X, weights):
    return {"totals": weights.T @ np.nan_to_num(X), "seen": weights.T @ ~np.isnan(X)}


def mixture_sums(emission, X, weights=None):
    rows = kernels.Rows(X, weights, accept="missing")
    return kernels.mixture_sums(emission, rows, 0, len(X), with_sums=True, with_entropy=False)


@pytest.mark.parametrize("n", [1, 37, 128, 300])
@pytest.mark.parametrize("in_python", [False, True])
def test_a_poisson_mixture_with_gaps_and_weights(n, in_python):
    X, row_weights = counts_with_gaps(n), 0.5 + np.arange(n) % 3
    joint = poisson_density(X) + np.log(WEIGHTS)
    shares = oracles.softmax(joint) * row_weights[:, None]
    if in_python:
        inner = kernels.Callback(3, poisson_density, poisson_sums)
    else:
        inner = kernels.Counts(RATES, multinomial=False)
    score, _, (sums, counts) = mixture_sums(
        kernels.Weighted(inner, np.log(WEIGHTS)), X, row_weights
    )
    assert_allclose(score, row_weights @ oracles.logsumexp(joint, axis=1), 1e-13)
    assert_allclose(counts, shares.sum(axis=0), 1e-12)
    found = [sums["totals"], sums["seen"]] if in_python else sums
    assert_allclose(found, [*poisson_sums(X, shares).values()], 1e-12)


def test_a_poisson_mixture_imputes_its_rates():
    X = counts_with_gaps(200)
    shares, out = oracles.softmax(poisson_density(X) + np.log(WEIGHTS)), np.nan_to_num(X)
    emission = kernels.Weighted(kernels.Counts(RATES, multinomial=False), np.log(WEIGHTS))
    kernels.mixture_rows(emission, kernels.Rows(X, accept="missing"), 0, 200, "imputed", out)
    assert_allclose(out, np.where(np.isnan(X), shares @ RATES, X), 1e-12)


def test_a_python_emission_under_a_chain():
    X, moves = counts_with_gaps(300), np.log(0.7 * np.eye(3) + 0.1)
    score, _, posteriors, _ = oracles.forward_backward(np.log(WEIGHTS), moves, poisson_density(X))
    bounds = np.array([0, 300], np.int64)
    points = kernels.Checkpoints(
        kernels.PackedChain(np.log(WEIGHTS), moves), bounds, bounds, np.zeros(2, np.uint8)
    )
    emission = kernels.Callback(3, poisson_density, poisson_sums)
    trellis = kernels.Trellis(emission, kernels.Rows(X, accept="missing"), points)
    sums = trellis.smooth(0, 1, 0, with_sums=True)[0]
    assert_allclose(points.scores, [score], 1e-13)
    assert_allclose(sums["totals"], poisson_sums(X, posteriors)["totals"], 1e-11)


def test_python_functions_get_their_own_arrays_and_ordinary_arithmetic():
    def density(X):
        assert (np.full(1, 1e-300) * 1e-20)[0] > 0
        result = poisson_density(X)
        X[:] = -1
        return result

    constant = np.ones(2)
    emission = kernels.Callback(3, density, lambda X, _: {"tiles": constant, "sum": np.nansum(X)})
    X = counts_with_gaps(300)
    sums = mixture_sums(emission, X)[2]
    assert (sums["tiles"].tolist(), sums["sum"]) == ([3, 3], np.nansum(X))
    assert constant.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("density", "accumulate", "message"),
    [
        (lambda X: np.zeros(len(X)), poisson_sums, r"shape \(128, 3\), got \(128,\)"),
        (lambda X: None, poisson_sums, "real numbers"),
        (lambda X: np.full((len(X), 3), np.nan), poisson_sums, "log_density returned NaN"),
        (lambda X: np.full((len(X), 3), np.inf), poisson_sums, r"returned \+inf"),
        (poisson_density, lambda X, weights: weights, "a dict of arrays"),
        (poisson_density, lambda X, weights: {"w": weights}, r"'w'.*shape \(128, 3\)"),
        (poisson_density, lambda X, weights: {len(X): 0}, "same keys"),
        (poisson_density, lambda X, weights: {"sum": X.sum()}, "'sum', returned NaN"),
    ],
)
def test_wrong_results_of_python_functions(density, accumulate, message):
    with pytest.raises(ValueError, match=message):
        mixture_sums(kernels.Callback(3, density, accumulate), counts_with_gaps(200))


def test_errors_of_python_functions_propagate():
    for functions in [(lambda X: 1 // 0, poisson_sums), (poisson_density, lambda X, _: 1 // 0)]:
        with pytest.raises(ZeroDivisionError):
            mixture_sums(kernels.Callback(3, *functions), counts_with_gaps(5))


def test_one_log_weight_for_each_state():
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        kernels.Weighted(kernels.Given(3), np.zeros(2))
