"""The mean, the variance and the quantiles of a column, over states that are uncertain."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from fastmix._core.marginals import Continuous, Discrete, Marginal
from fastmix._core.validation import Array
from fastmix.families._angles import Angles

_MOST_NEWTON_STEPS = 30  # most rows need five
_REACHED = 2.0**-46  # a relative error in a tail that is only the rounding of special functions
_WHOLE = 2.0**52  # below this, every whole number is a float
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


def quantiles(
    marginal_of: Callable[[Array], Marginal], rows: Array, shares: Array, levels: Array
) -> Array:
    """Return the least values at which each row's distribution function reaches the levels.

    The shape is (n_levels, n_rows). `marginal_of` gives the distributions of some of the rows.
    """
    marginal, found = marginal_of(rows), np.full((len(levels), len(shares)), np.nan)
    with np.errstate(all="ignore"):
        mean, variance = moments(marginal, shares)
        for values, level in zip(found, levels.tolist(), strict=True):
            low, high = _bracket(marginal, mean, variance, level)
            if not isinstance(marginal, Discrete):
                guess = mean + ndtri(level) * np.sqrt(variance)
                values[:] = _by_newton(marginal, shares, level, guess, low, high)
            elif not isinstance(marginal, Continuous) and np.abs([low, high]).max() < _WHOLE:
                low, high = np.floor(low).astype(np.int64) - 1, np.ceil(high).astype(np.int64) + 1
                values[:] = _by_bisection(marginal, shares, level, low, high, _as_float)
            if len(rest := np.flatnonzero(np.isnan(values))):
                # Floating-point numbers are in the order of their bits, so this needs no bracket.
                ends = np.full(len(rest), -_INFINITY), np.full(len(rest), _INFINITY)
                values[rest] = _by_bisection(
                    marginal_of(rows[rest]), shares[rest], level, *ends, _from_bits
                )
    return found


def _bracket(marginal: Marginal, mean: Array, variance: Array, level: float) -> tuple[Array, Array]:
    """Return values on either side of the quantile, by Cantelli's inequality."""
    if isinstance(marginal, Angles):
        return np.full(len(mean), -np.pi), np.full(len(mean), np.pi)
    odds = level / (1 - level)
    return mean - np.sqrt(variance / odds), mean + np.sqrt(variance * odds)


def _smaller_tail(marginal: Marginal, shares: Array, level: float, x: Array) -> Array:
    """Return the probability on the side of `x` where that of the level has the digits."""
    log_tail = marginal.logsf if level > 0.5 else marginal.logcdf
    return _expectation(np.exp(log_tail(x[:, None])), shares)


def _by_newton(
    marginal: Any, shares: Array, level: float, x: Array, low: Array, high: Array
) -> Array:
    """Return quantiles of a density by Newton's method on the log-tail, or NaN where it fails."""
    wanted, side = (1 - level, -1) if level > 0.5 else (level, 1)
    is_bracketed = np.isfinite(low) & np.isfinite(high)
    is_found = np.zeros(len(x), bool)
    for _ in range(_MOST_NEWTON_STEPS):
        if (is_found | ~is_bracketed).all():
            break
        x = np.where(is_found | ((low < x) & (x < high)), x, low / 2 + high / 2)
        tail = _smaller_tail(marginal, shares, level, x)
        excess = side * np.log(tail / wanted)
        step = excess * tail / _expectation(np.exp(marginal.logpdf(x[:, None])), shares)
        is_found |= (np.abs(excess) <= _REACHED) | (x - step == x)
        low, high = np.where(excess < 0, x, low), np.where(excess > 0, x, high)
        x = np.where(is_found, x, x - step)
    return np.where(is_found & is_bracketed, x, np.nan)


def _by_bisection(
    marginal: Marginal,
    shares: Array,
    level: float,
    low: Array,
    high: Array,
    value_of: Callable[[Array], Array],
) -> Array:
    """Return quantiles among the values of the integers above `low`. It finds a step exactly."""
    slack = 1.0 if isinstance(marginal, Continuous) else 1 - _ROUNDING
    while (is_open := low + 1 < high).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        x = value_of(middle)
        tail = _smaller_tail(marginal, shares, level, x)
        is_reached = tail * slack <= 1 - level if level > 0.5 else tail >= level * slack
        is_reached |= np.isnan(tail) & (x > 0)  # special functions can fail on huge values
        low, high = np.where(is_reached, low, middle), np.where(is_reached & is_open, middle, high)
    return value_of(high)


def _expectation(values: Array, shares: Array) -> Array:
    return (np.where(shares > 0, values, 0.0) * shares).sum(axis=-1)


def _from_bits(numbers: Array) -> Array:
    return np.copysign(np.abs(numbers).view(np.float64), numbers)


def _as_float(numbers: Array) -> Array:
    return numbers.astype(np.float64)
