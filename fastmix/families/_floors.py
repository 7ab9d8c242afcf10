"""The floors that rounding puts under variances, and how they follow further batches."""

import math
from collections.abc import Callable

import numpy as np

from fastmix._core import starts
from fastmix._core.dataset import Data
from fastmix._core.statistics import NO_DATA, Moments
from fastmix._core.validation import Array, as_random_state

_TIES_OF_ROUNDING = 0.05  # a column was rounded if this share of its values repeat another
_ROWS_TO_SORT = 512  # of each batch, so that this costs less than its E-step
# Floors within this share of each other come from one grid, whose values float32 has rounded.
_SAME_GRID = 0.1
_NOISE = 1e-14  # values that differ by less than this share are one, computed in two ways


def has_ties(data: Data) -> Array:
    """Return which columns repeat their values."""
    rows = starts.few_rows(data, as_random_state(0))
    steps = np.diff(np.sort(rows.X, axis=0), axis=0)
    return (steps == 0).sum(axis=0) > _TIES_OF_ROUNDING * (steps >= 0).sum(axis=0)


def rounding_floors(gaps: Array) -> Array:
    """Return the variances at which a density, times the gap to the next value, is at most one."""
    return gaps * gaps / (2 * math.pi)


def revised_floors(
    floors: Array, was_constant: Array, batch: Data, first_floors: Callable[[Data], Array]
) -> Array:
    """Return floors that suit another batch too.

    A floor falls if two values lie closer than its grid allows. A small batch cannot show that a
    grid is coarser, so only a column that `was_constant` until now takes the batch's
    `first_floors`.
    """
    steps = _least_steps(batch)
    with np.errstate(over="ignore", under="ignore"):
        finest = rounding_floors(steps)
    is_finer = (finest > NO_DATA) & (finest < (1 - _SAME_GRID) * floors)
    return with_first_values(np.where(is_finer, finest, floors), was_constant, batch, first_floors)


def with_first_values(
    values: Array, was_constant: Array, batch: Data, first: Callable[[Data], Array]
) -> Array:
    """Return a value for each column. One that varies for the first time takes ``first(rows)``."""
    if not was_constant.any():
        return values
    values = values.copy()
    for j in np.flatnonzero(was_constant & (_least_steps(batch) < np.inf)).tolist():
        values[j] = first(batch.of_columns(slice(j, j + 1)))[0]
    return values


def constant_columns(moments: Moments) -> Array:
    """Return the columns in which the rows of all the components agree, apart from rounding."""
    weights, means, scatter = moments
    centre = means[weights.argmax()]
    squares = scatter.diagonal(0, 1, 2) if moments.cross else scatter
    spreads = squares.sum(axis=0) + weights @ np.square(means - centre)
    return spreads <= np.square(_NOISE * centre) * weights.sum()


def _least_steps(batch: Data) -> Array:
    """Return the least distance between two of each column's values, or infinity if none."""
    rows = batch.take(slice(None, None, batch.n_rows // _ROWS_TO_SORT + 1))
    X = np.asarray(rows.X if rows.weights is None else rows.X[rows.weights > 0], float)
    ordered = np.sort(X, axis=0)
    steps = np.diff(ordered, axis=0)
    return np.min(steps, axis=0, where=steps > _NOISE * np.abs(ordered[1:]), initial=np.inf)
