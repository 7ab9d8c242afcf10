"""Inverses of the special functions that M-steps meet."""

import numpy as np
from scipy.special import digamma, i0e, i1e, zeta

from fastmix._core.validation import Array

_NEWTON_STEPS = 4
_LEAST_GAP = 1e-16
# Below this gap, the first terms of a series are good to 1e-11, and Newton's slope is not.
_SERIES_BELOW = 1e-4


def gamma_gap(shape: float) -> float:
    """Return log(x) - digamma(x), which `gamma_shape` inverts."""
    if shape * _SERIES_BELOW > 1:
        return (0.5 + 1 / (12 * shape)) / shape
    return float(np.log(shape) - digamma(shape))


def gamma_shape(gaps: Array) -> Array:
    """Return the x for which log(x) - digamma(x) equals each of the `gaps`."""
    gaps = np.maximum(gaps, _LEAST_GAP)
    wide = np.maximum(gaps, _SERIES_BELOW)
    x = 2 / (wide - 3 + np.hypot(wide - 3, np.sqrt(24 * wide)))  # within 1.5% (Minka, 2002)
    for _ in range(_NEWTON_STEPS):
        x = x - (np.log(x) - digamma(x) - wide) / (1 / x - zeta(2, x))
    return np.where(gaps < wide, 0.5 / gaps + 1 / 6 - gaps / 9, x)


def mean_resultant(concentrations: Array) -> Array:
    """Return the mean cosine of a von Mises distribution about its own mean."""
    return i1e(concentrations) / i0e(concentrations)


def concentration(resultants: Array) -> Array:
    """Invert `mean_resultant`. A value of zero or less gives zero."""
    gaps = np.maximum(1 - resultants, _LEAST_GAP)
    r = np.clip(resultants, _LEAST_GAP, 1 - _SERIES_BELOW)
    x = r * (2 - r * r) / (1 - r * r)  # within a few percent of the root
    for _ in range(_NEWTON_STEPS):
        found = mean_resultant(x)
        x = x - (found - r) / (1 - found * found - found / x)
    return np.where(gaps < _SERIES_BELOW, 0.5 / gaps + 1 / 4 + 3 * gaps / 8, x) * (resultants > 0)
