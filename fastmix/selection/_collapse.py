"""Telling whether a fitted component has collapsed.

A Gaussian that shrinks onto a few rows gains likelihood without limit. Its criterion then measures
the regulariser, not the data, so it cannot be compared with others. Repeated values do no such
harm to a fit that searched, since its variances have a floor.
"""

import numpy as np
import scipy.linalg
from sklearn.base import BaseEstimator

from fastmix._components import gaussian_components
from fastmix.selection._data import Data

# A state that holds fewer rows than this describes single points, whatever its family.
_FEWEST_ROWS = 2.5
_FEW_ROWS = 10
_SPIKE = 1e3  # ratio of the average component's variance to this one's, along some direction
_ROUNDING = 1e-6
_OUTLYING_SHARE = 0.02


class CollapseError(ValueError):
    """A fit whose likelihood cannot be compared with others, and the rows it collapsed onto."""

    def __init__(self, reason: str, members: np.ndarray) -> None:
        super().__init__(reason)
        self.members = members


def gross_outliers(rows: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """Return the rows of `groups` that lie further from a column's middle 96% than it is wide."""
    share = max(_OUTLYING_SHARE, min(2 / len(rows), 0.1))
    suspects = np.unique(np.concatenate(groups))
    low = np.nanquantile(rows, share, axis=0, method="higher").astype(float)
    high = np.nanquantile(rows, 1 - share, axis=0, method="lower").astype(float)
    beyond = np.maximum(low - rows[suspects], rows[suspects] - high)
    # A column that is nearly constant, such as a rare flag, gives no scale to judge by.
    return suspects[((beyond > high - low) & (high > low)).any(axis=1)]


def check_collapse(model: BaseEstimator, data: Data, posteriors: np.ndarray) -> None:
    """Raise if a component of a mixture or HMM has collapsed."""
    counts, states = posteriors.sum(axis=0), posteriors.argmax(axis=1)
    if len(counts) > 1 and counts.min() < _FEWEST_ROWS:
        members = np.flatnonzero(counts[states] < _FEWEST_ROWS)
        raise CollapseError(f"a component holds {counts.min():.1f} rows", members)
    if not hasattr(model, "covariance_type"):
        return
    weights, _, covariances = gaussian_components(model)
    counts, d = counts[:, None] * weights, covariances.shape[-1]
    few = max(_FEW_ROWS, 2 * d + 2 if model.covariance_type == "full" else 0)
    has_floor = hasattr(model, "variance_floor_")
    average = np.tensordot(counts / counts.sum(), covariances, 2)
    for (state, part), count in np.ndenumerate(counts):
        members = np.flatnonzero(states == state)
        if counts.size > 1 and count < _FEWEST_ROWS:
            raise CollapseError(f"a component holds {count:.1f} rows", members)
        if count < _FEW_ROWS and len(members) and not np.ptp(data.rows[members], axis=0).any():
            raise CollapseError(f"a component is a spike on {count:.0f} equal rows", members)
        is_suspect = count < few or (not has_floor and _repeats(data.rows[members], count))
        if is_suspect and _narrowest_share(covariances[state, part], average) < 1 / _SPIKE:
            raise CollapseError(f"a component is a spike on {count:.0f} rows", members)


def _repeats(rows: np.ndarray, count: float) -> bool:
    """Return whether some value of some column occurs about `count` times."""
    return any(
        np.unique(column, return_counts=True)[1].max(initial=0) > count / 2 for column in rows.T
    )


def _narrowest_share(covariance: np.ndarray, average: np.ndarray) -> float:
    """Return the least ratio of one variance to the average, along any direction."""
    units = np.sqrt(np.outer(average.diagonal(), average.diagonal()))
    # Rounded to float32, a covariance can fall just short of positive definite.
    padding = _ROUNDING * np.eye(len(average))
    return scipy.linalg.eigvalsh(covariance / units + padding, average / units + padding)[0]
