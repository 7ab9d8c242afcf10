"""The mean, the variance and the quantiles of a column, over states that are uncertain."""

import numpy as np

from fastmix._core.marginals import Continuous, Marginal
from fastmix._core.validation import Array
from fastmix.families._angles import Angles

_N_BITS = 64
_INFINITY = np.array(np.inf).view(np.int64)
_ROUNDING = 1e-12  # so that a step which reaches a level exactly is not missed


def moments(marginal: Marginal, shares: Array) -> tuple[Array, Array]:
    """Return the mean and the variance of each row's mixture. `shares` is (n_rows, n_states)."""
    if isinstance(marginal, Angles):
        resultants = shares @ ((1 - marginal.var()) * np.exp(1j * marginal.mean()))
        return np.angle(resultants), 1 - np.abs(resultants)
    with np.errstate(invalid="ignore"):  # heavy tails may have neither
        means = marginal.mean()
        mean = _expectation(means, shares)
        variance = _expectation(marginal.var() + (means - mean[:, None]) ** 2, shares)
    has_mean = np.isfinite(mean)
    return np.where(has_mean, mean, np.nan), np.where(has_mean, variance, np.inf)


def quantiles(marginal: Marginal, shares: Array, levels: Array) -> Array:
    """Return the quantiles of each row's mixture, shape (n_levels, n_rows)."""
    found = [_quantile(marginal, shares, level) for level in levels.tolist()]
    return np.reshape(found, (len(levels), len(shares)))


def _quantile(marginal: Marginal, shares: Array, level: float) -> Array:
    """Return the least value at which each distribution function reaches `level`.

    Floating-point numbers are in the order of their bits, so bisecting those needs no bracket, and
    finds a step exactly.
    """
    slack = 1.0 if isinstance(marginal, Continuous) else 1 - _ROUNDING
    log_tail = marginal.logsf if level > 0.5 else marginal.logcdf  # the smaller has the digits
    low, high = np.full(len(shares), -_INFINITY), np.full(len(shares), _INFINITY)
    for _ in range(_N_BITS):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        x = _from_bits(middle)
        with np.errstate(all="ignore"):
            tail = _expectation(np.exp(log_tail(x[:, None])), shares)
        is_reached = tail * slack <= 1 - level if level > 0.5 else tail >= level * slack
        is_reached |= np.isnan(tail) & (x > 0)  # special functions can fail on huge values
        low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
    return _from_bits(high)


def _expectation(values: Array, shares: Array) -> Array:
    return (np.where(shares > 0, values, 0.0) * shares).sum(axis=-1)


def _from_bits(numbers: Array) -> Array:
    return np.copysign(np.abs(numbers).view(np.float64), numbers)
