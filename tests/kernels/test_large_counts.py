"""Poisson and multinomial densities of counts of any size, against 60-digit decimals."""

import decimal
import math
from decimal import Decimal

import numpy as np
import pytest
from model_cases import STRICT, assigned
from numpy.testing import assert_allclose, assert_array_equal

from fastmix._kernels import kernels
from fastmix.hmm import PoissonHMM

pytestmark = STRICT
SIZES = pytest.mark.parametrize("size", [3, 900, 16_000, 2e4, 1e6, 1e9, 1e12, 1e15])


@pytest.fixture(autouse=True)
def many_digits():
    with decimal.localcontext(prec=60):
        yield


def log_factorial(n):
    if n < 200:
        return Decimal(math.factorial(n)).ln()
    n = Decimal(n)
    series = 1 / (12 * n) - 1 / (360 * n**3) + 1 / (1260 * n**5)
    return n * n.ln() - n + (Decimal(math.tau) * n).ln() / 2 + series


def log_power_over_factorial(base, count):
    return int(count) * Decimal(base).ln() - log_factorial(int(count)) if count else 0


def poisson(row, rates):
    cells = [(count, rate) for count, rate in zip(row, rates, strict=True) if count == count]
    return sum(log_power_over_factorial(rate, count) - Decimal(rate) for count, rate in cells)


def multinomial(row, shares):
    return log_factorial(sum(map(int, row))) + sum(map(log_power_over_factorial, shares, row))


def log_densities(X, parameters, is_multinomial):
    out = np.empty((len(X), len(parameters)))
    emission, rows = kernels.Counts(parameters, is_multinomial), kernels.Rows(X, accept="missing")
    kernels.mixture_rows(emission, rows, 0, len(X), "log_densities", out)
    return out


def check(X, parameters, density):
    expected = [[float(density(row, state)) for state in parameters] for row in X]
    found = log_densities(X, parameters, density is multinomial)
    assert_allclose(found, expected, 1e-12, 1e-10 if X[X == X].max() < 3e4 else 1e-11)


@SIZES
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_poisson_near_and_far_from_the_rate(size, gaps):
    rng = np.random.default_rng(0)
    rates = np.outer([1, 1 + 3 / size**0.5, 1.3, 0.7, 1.5, 40], [size, size / 7, 1]) + 0.1
    rates = np.vstack([rates, [size, size / 7, 0]])
    X = rng.poisson(rates[0], (37, 3)).astype(float)
    X[::5] = rng.poisson(2, (8, 3))
    X[rng.random(X.shape) < gaps] = np.nan
    check(X, rates, poisson)


@SIZES
def test_multinomial_near_and_far_from_the_shares(size):
    rng = np.random.default_rng(0)
    rare = 1 / (size + 10)
    shares = np.array([[0.1, 0.9 - rare, rare, 0], [0.13, 0.85, 0.01, 0.01], [0.1, 0.9, 0, 0]])
    X = np.array([rng.multinomial(int(size) + i, shares[0]) for i in range(20)], float)
    X[:3] = [[0, 0, 0, 0], [1, 2, 0, 0], [0, size, 0, 0]]
    check(X, shares, multinomial)


def test_a_large_count_changes_no_other_row():
    X, rates = np.arange(40.0)[:, None], np.array([[3.0], [20.0]])
    alone = log_densities(X, rates, False)
    X[5] = 1e12
    assert_array_equal(np.delete(log_densities(X, rates, False), 5, 0), np.delete(alone, 5, 0))


def test_posteriors_between_two_huge_rates():
    rates = [[1e15], [1e15 + 3e7]]
    model = assigned(
        PoissonHMM(2), startprob_=[0.5, 0.5], transmat_=np.full((2, 2), 0.5), lambdas_=rates
    )
    odds = math.exp(poisson([10**15], rates[1]) - poisson([10**15], rates[0]))
    assert_allclose(model.predict_proba([[10**15]])[0, 1], odds / (1 + odds), 1e-12)


def test_multinomial_counts_cannot_be_missing():
    with pytest.raises(ValueError, match="cannot have missing"):
        log_densities(np.array([[1, np.nan]]), np.array([[0.5, 0.5]]), True)
