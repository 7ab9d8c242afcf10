"""The distribution of one column in each state, with the interface of SciPy's distributions."""

from typing import Protocol, runtime_checkable

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr

from fastmix._core.conjugate import normalised
from fastmix._core.validation import Array, log

_LOG_HALF = -np.log(2)
_ROOT_OF_TWO_PI = np.sqrt(2 * np.pi)


class Marginal(Protocol):
    """Distributions whose parameters broadcast to (n_rows, n_states), as frozen ones of SciPy.

    One that is `Continuous` has a density, one that is `Discrete` has steps, and it may be both.
    """

    def logcdf(self, x: Array) -> Array:
        """Return the log-probability of values up to and including `x`."""

    def logsf(self, x: Array) -> Array:
        """Return the log-probability of values above `x`."""

    def mean(self) -> Array:
        """Return the means."""

    def var(self) -> Array:
        """Return the variances."""


@runtime_checkable
class Continuous(Protocol):
    """A marginal with a density."""

    def logpdf(self, x: Array) -> Array:
        """Return the log-density, without any steps."""


@runtime_checkable
class Discrete(Protocol):
    """A marginal with steps. Without a density too, they are at whole numbers."""

    def logpmf(self, x: Array) -> Array:
        """Return the log-probability of exactly `x`."""


def cdf(marginal: Marginal, x: Array) -> Array:
    """Return the probability of values up to `x`, directly if the marginal has a method for it."""
    return marginal.cdf(x) if hasattr(marginal, "cdf") else np.exp(marginal.logcdf(x))


def log_tails(marginal: Marginal, x: Array) -> tuple[Array, Array]:
    """Return the log-probabilities below and above `x`, each with half of any step at `x`."""
    with np.errstate(divide="ignore", under="ignore", invalid="ignore"):
        below, above = marginal.logcdf(x), marginal.logsf(x)
        if not isinstance(marginal, Discrete):
            return below, above
        step = marginal.logpmf(x)
        below = np.maximum(below, step)  # a far tail can underflow where its last step does not
        share = np.where(step > -np.inf, np.exp(step - below), 0.0)
        return below + np.log1p(-share / 2), np.logaddexp(above, step + _LOG_HALF)


class Normal:
    """Gaussian distributions. SciPy's take a millisecond to make, and are slower to use."""

    def __init__(self, means: Array, deviations: Array) -> None:
        self.means, self.deviations = np.broadcast_arrays(means, deviations)

    def _standardised(self, x: Array) -> Array:
        return (x - self.means) / self.deviations

    def logpdf(self, x: Array) -> Array:
        return -(self._standardised(x) ** 2) / 2 - np.log(_ROOT_OF_TWO_PI * self.deviations)

    def cdf(self, x: Array) -> Array:
        return ndtr(self._standardised(x))

    def logcdf(self, x: Array) -> Array:
        return log_ndtr(self._standardised(x))

    def logsf(self, x: Array) -> Array:
        return log_ndtr(-self._standardised(x))

    def mean(self) -> Array:
        return self.means

    def var(self) -> Array:
        return self.deviations**2


class Symbols:
    """The numbers from zero, with `probabilities` by row, if they vary, by state and by symbol."""

    def __init__(self, probabilities: Array) -> None:
        self.probabilities = normalised(probabilities)

    def _at(self, table: Array, x: Array, *, before: float, after: float) -> Array:
        ends = np.ones((*table.shape[:-1], 1))
        padded = np.concatenate((before * ends, table, after * ends), axis=-1)
        positions = np.clip(np.floor(x) + 1, 0, table.shape[-1] + 1).astype(np.intp)
        return log(padded[(*np.indices(table.shape[:-1], sparse=True), positions)])

    def logpmf(self, x: Array) -> Array:
        return self._at(self.probabilities, x, before=0.0, after=0.0)

    def logcdf(self, x: Array) -> Array:
        return self._at(self.probabilities.cumsum(axis=-1), x, before=0.0, after=1.0)

    def logsf(self, x: Array) -> Array:
        from_here = self.probabilities[..., ::-1].cumsum(axis=-1)[..., ::-1]
        return self._at(from_here, np.floor(x) + 1, before=1.0, after=0.0)

    def mean(self) -> Array:
        return self.probabilities @ np.arange(self.probabilities.shape[-1])

    def var(self) -> Array:
        deviations = np.arange(self.probabilities.shape[-1]) - self.mean()[..., None]
        return (self.probabilities * deviations**2).sum(axis=-1)


class Mixed:
    """A mixture within each state, of continuous `parts` with `weights` (n_states, n_parts)."""

    def __init__(self, parts: Marginal, weights: Array) -> None:
        self.parts, self.weights = parts, normalised(weights)

    def _mixed(self, logs: Array) -> Array:
        return logsumexp(logs + log(self.weights), axis=-1)

    def logpdf(self, x: Array) -> Array:
        assert isinstance(self.parts, Continuous)
        return self._mixed(self.parts.logpdf(x[..., None]))

    def logcdf(self, x: Array) -> Array:
        return self._mixed(self.parts.logcdf(x[..., None]))

    def logsf(self, x: Array) -> Array:
        return self._mixed(self.parts.logsf(x[..., None]))

    def mean(self) -> Array:
        return (self.weights * self.parts.mean()).sum(axis=-1)

    def var(self) -> Array:
        deviations = self.parts.mean() - self.mean()[..., None]
        return (self.weights * (self.parts.var() + deviations**2)).sum(axis=-1)


class ZeroInflated:
    """Zeros with some `probabilities`, and otherwise a `positive` count, which may be zero too."""

    def __init__(self, positive: Marginal, probabilities: Array) -> None:
        self.positive, self.probabilities = positive, probabilities
        self.log_zero, self.log_rest = log(probabilities), log(1 - probabilities)

    def logpmf(self, x: Array) -> Array:
        assert isinstance(self.positive, Discrete)
        own = self.log_rest + self.positive.logpmf(x)
        return np.logaddexp(np.where(x == 0, self.log_zero, -np.inf), own)

    def logcdf(self, x: Array) -> Array:
        zeros = np.where(x >= 0, self.log_zero, -np.inf)
        return np.logaddexp(zeros, self.log_rest + self.positive.logcdf(x))

    def logsf(self, x: Array) -> Array:
        return np.where(x >= 0, self.log_rest + self.positive.logsf(x), 0.0)

    def mean(self) -> Array:
        return (1 - self.probabilities) * self.positive.mean()

    def var(self) -> Array:
        spread = self.positive.var() + self.probabilities * self.positive.mean() ** 2
        return (1 - self.probabilities) * spread


class WithZeros(ZeroInflated):
    """Exact zeros with some `probabilities`, and otherwise a continuous `positive` number."""

    def logpmf(self, x: Array) -> Array:
        return np.where(x == 0, self.log_zero, -np.inf)

    def logpdf(self, x: Array) -> Array:
        assert isinstance(self.positive, Continuous)
        return self.log_rest + self.positive.logpdf(x)
