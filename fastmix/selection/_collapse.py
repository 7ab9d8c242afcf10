"""Telling whether a fitted component has collapsed.

A density that shrinks onto a few rows, or onto one repeated value, gains likelihood without limit.
Its criterion then measures the regulariser, not the data, so it cannot be compared with others.

One rule serves every family: a component has collapsed if its rows are few or repeat one value,
and it is far narrower than the average component. A Gaussian's width is its covariance. Any other
family's is the variance of the Gaussian that would give the component's rows the same density.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
from sklearn.base import BaseEstimator

from fastmix._components import as_rows, gaussian_components
from fastmix._reports.comparison import Scores
from fastmix._reports.spreads import Group, continuous_groups, is_composed, named_columns
from fastmix.selection._data import Data

# A state that holds fewer rows than this describes single points, whatever its family.
_FEWEST_ROWS = 2.5
_FEW_ROWS = 10
_SPIKE = 1e3  # ratio of the average component's variance to this one's, along some direction
_ROUNDING = 1e-6
_OUTLYING_SHARE = 0.02
_MOST_MEASURED = 500  # of a component's rows, whose densities give its width


class CollapseError(ValueError):
    """A fit whose likelihood cannot be compared with others, and the rows it collapsed onto."""

    def __init__(self, reason: str, members: np.ndarray, model: BaseEstimator) -> None:
        super().__init__(reason)
        self.members, self.model = members, model


class _Columns(NamedTuple):
    """Some continuous columns, and the components' spread over them."""

    cells: np.ndarray
    shares: np.ndarray  # (K, M): each component's weight within its state
    covariances: Callable[[], np.ndarray]  # (K, M, D, D)
    few: int  # rows, below which a component is suspect
    has_floor: bool | None  # which makes repeated values harmless; None unless Gaussian


def real_columns(model: BaseEstimator, data: Data) -> np.ndarray | None:
    """Return the columns that can have outliers. Words, counts and angles cannot."""
    if not is_composed(model):
        return as_rows(data.X)
    labels = [name for own in continuous_groups(model) if own.is_gaussian for name in own.labels]
    return named_columns(model, data.X, labels) if labels else None


def gross_outliers(rows: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """Return the rows of `groups` that lie further from a column's middle 96% than it is wide."""
    share = max(_OUTLYING_SHARE, min(2 / len(rows), 0.1))
    suspects = np.unique(np.concatenate(groups))
    low = np.nanquantile(rows, share, axis=0, method="higher").astype(float)
    high = np.nanquantile(rows, 1 - share, axis=0, method="lower").astype(float)
    beyond = np.maximum(low - rows[suspects], rows[suspects] - high)
    # A column that is nearly constant, such as a rare flag, gives no scale to judge by.
    return suspects[((beyond > high - low) & (high > low)).any(axis=1)]


def check_collapse(model: BaseEstimator, data: Data, scores: Scores) -> None:
    """Raise if a component of a mixture or HMM has collapsed."""
    rows = scores.rows
    weights = np.ones(rows.n_rows) if rows.weights is None else rows.weights
    counts = weights @ scores.posteriors
    states = np.where(weights > 0, scores.posteriors.argmax(axis=1), -1)
    numbers = data.numbers[rows.places_in_table()]
    if len(counts) > 1 and counts.min() < _FEWEST_ROWS:
        members = numbers[(states >= 0) & (counts[states] < _FEWEST_ROWS)]
        raise CollapseError(f"a component holds {counts.min():.1f} rows", members, model)
    for columns in _continuous_columns(model, data, scores, states):
        sizes = counts[:, None] * columns.shares
        for component in np.ndindex(sizes.shape):
            members = states == component[0]
            if reason := _fault(columns, sizes, component, weights * members):
                raise CollapseError(f"a component {reason}", numbers[members], model)


def _continuous_columns(
    model: BaseEstimator, data: Data, scores: Scores, states: np.ndarray
) -> Iterator[_Columns]:
    n_states = scores.posteriors.shape[1]
    if hasattr(model, "covariance_type"):
        shares, means, covariances = gaussian_components(model)
        few = _few(means.shape[-1], is_full=model.covariance_type == "full")
        has_floor = hasattr(model, "variance_floor_")
        yield _Columns(as_rows(data.X), shares, lambda: covariances, few, has_floor)
    for group in continuous_groups(model) if is_composed(model) else ():
        cells, shares = group.cells(scores.rows.X), np.ones((n_states, 1))
        if group.is_gaussian:
            matrices = functools.cache(lambda own=group: own.covariances(n_states)[:, None])
            few = _few(cells.shape[1], is_full=group.is_full)
            yield _Columns(cells, shares, matrices, few, group.has_floor)
            continue
        for j in range(cells.shape[1]):
            widths = functools.cache(functools.partial(_widths, group, j, scores, states))
            yield _Columns(cells[:, j, None], shares, widths, _FEW_ROWS, None)


def _few(n_columns: int, *, is_full: bool) -> int:
    return max(_FEW_ROWS, 2 * n_columns + 2 if is_full else 0)


def _widths(group: Group, column: int, scores: Scores, states: np.ndarray) -> np.ndarray:
    """Return a variance for each state, or NaN if none of its rows has a density in the column."""
    variances = np.full(scores.posteriors.shape[1], np.nan)
    for state in np.unique(states[states >= 0]):
        members = np.flatnonzero(states == state)
        rows = np.asarray(scores.rows.X[members[:: len(members) // _MOST_MEASURED + 1]], float)
        logs = np.broadcast_to(group.log_densities(column, rows), (len(rows), len(variances)))
        if len(own := logs[np.isfinite(logs[:, state]), state]):
            variances[state] = np.exp(-2 * np.median(own)) / (2 * np.pi)
    return variances[:, None, None, None]


def _fault(
    columns: _Columns, sizes: np.ndarray, component: tuple[int, ...], weights: np.ndarray
) -> str | None:
    """Return what is wrong with a component, whose state's rows are those with `weights`."""
    count = sizes[component]
    if sizes.size > 1 and count < _FEWEST_ROWS:
        return f"holds {count:.1f} rows"
    is_few = count < columns.few
    if not is_few and columns.has_floor:
        return None
    cells = columns.cells[weights > 0]
    repeated = [_majority(own, weights[weights > 0], count) for own in cells.T]
    if not is_few and all(value is None for value in repeated):
        return None
    covariances = columns.covariances()
    own = covariances[component]
    if np.isnan(own).any():
        return None
    if count < _FEW_ROWS and len(cells) and not np.ptp(cells, axis=0).any():
        return f"is a spike on {count:.0f} equal rows"
    average = np.tensordot(sizes / sizes.sum(), np.nan_to_num(covariances), 2)
    if columns.has_floor is None and not is_few:
        # Rounding leaves a sound state about as wide as the step between values.
        steps = np.abs(columns.cells - repeated[0])
        step = steps[steps > 0].min() if (steps > 0).any() else 0.0
        average = np.maximum(average / _SPIKE, step**2)
    if _narrowest_share(own, average) < 1 / _SPIKE:
        return f"is a spike on {count:.0f} rows"
    return None


def _majority(cells: np.ndarray, weights: np.ndarray, count: float) -> float | None:
    """Return the value that occurs about `count` times, if there is one."""
    values, positions = np.unique(cells, return_inverse=True)
    totals = np.where(np.isnan(values), 0, np.bincount(positions, weights, len(values)))
    return values[totals.argmax()] if totals.max(initial=0) > count / 2 else None


def _narrowest_share(covariance: np.ndarray, average: np.ndarray) -> float:
    """Return the least ratio of one variance to the average, along any direction."""
    units = np.sqrt(np.outer(average.diagonal(), average.diagonal()))
    # Rounded to float32, a covariance can fall just short of positive definite.
    padding = _ROUNDING * np.eye(len(average))
    return scipy.linalg.eigvalsh(covariance / units + padding, average / units + padding)[0]
