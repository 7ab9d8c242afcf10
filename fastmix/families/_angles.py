"""The distribution function of von Mises angles, precise in its tails too."""

import math

import numpy as np
from scipy.special import i0e

from fastmix._core.validation import Array, log
from fastmix.families._special import mean_resultant

TURN = 2 * math.pi

# A tail is integrated until its density has fallen by exp(-36), which is the rounding error.
# Over that range, this many nodes of Gauss and Legendre's rule give 12 digits.
_FALL = 36.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


def wrapped(angles: Array) -> Array:
    """Return the same angles from -π to π. Those that lie there already are unchanged."""
    return angles - TURN * np.round(angles / TURN)


class Angles:
    """Von Mises distributions as a `Marginal`, on the circle that is cut open at -π.

    Their mean and variance are the circular ones.
    """

    def __init__(self, means: Array, concentrations: Array) -> None:
        self.means, self.concentrations = wrapped(means), concentrations
        self.peaks = 1 / (TURN * i0e(concentrations))

    def logpdf(self, x: Array) -> Array:
        return np.log(self.peaks) - self._fall(x - self.means)

    def _fall(self, offsets: Array) -> Array:
        return 2 * self.concentrations * np.sin(offsets / 2) ** 2

    def _wound(self, x: Array) -> tuple[Array, Array]:
        """Return the probability up to `x` as whole turns and a rest, which keeps its digits."""
        offsets = x - self.means
        turns = np.floor(offsets / TURN)
        offsets = offsets - TURN * turns
        near = np.minimum(offsets, TURN - offsets)
        with np.errstate(divide="ignore", over="ignore", under="ignore"):
            squares = np.sin(near / 2) ** 2 + _FALL / 2 / self.concentrations
            half = np.arcsin(np.sqrt(np.minimum(squares, 1))) - near / 2
            tails = sum(
                weight * np.exp(-self._fall(near + half * (1 + node)))
                for node, weight in zip(_NODES, _WEIGHTS, strict=True)
            )
            return turns, np.where(offsets < math.pi, -1, 1) * tails * half * self.peaks

    def _between(self, start: Array, stop: Array) -> Array:
        (first, before), (last, after) = (
            self._wound(np.clip(x, -math.pi, math.pi)) for x in (start, stop)
        )
        return log(np.clip((last - first) + (after - before), 0, 1))

    def logcdf(self, x: Array) -> Array:
        return self._between(np.array(-math.pi), x)

    def logsf(self, x: Array) -> Array:
        return self._between(x, np.array(math.pi))

    def mean(self) -> Array:
        return self.means

    def var(self) -> Array:
        return 1 - mean_resultant(self.concentrations)
