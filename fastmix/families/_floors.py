"""The floors that rounding puts under variances, and how they follow further batches."""

import math
from collections.abc import Callable

import numpy as np

from fastmix._core import starts
from fastmix._core.dataset import Data
from fastmix._core.statistics import NO_DATA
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
    rows = batch.take(slice(None, None, batch.n_rows // _ROWS_TO_SORT + 1))
    X = np.asarray(rows.X if rows.weights is None else rows.X[rows.weights > 0], float)
    ordered = np.sort(X, axis=0)
    steps = np.diff(ordered, axis=0)
    is_step = steps > _NOISE * np.abs(ordered[1:])
    with np.errstate(over="ignore", under="ignore"):
        finest = rounding_floors(np.min(steps, axis=0, where=is_step, initial=np.inf))
    is_finer = (finest > NO_DATA) & (finest < (1 - _SAME_GRID) * floors)
    revised = np.where(is_finer, finest, floors)
    for j in np.flatnonzero(was_constant & is_step.any(axis=0)).tolist():
        revised[j] = first_floors(batch.of_columns(slice(j, j + 1)))[0]
    return revised
