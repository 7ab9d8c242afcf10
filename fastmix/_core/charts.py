"""Free coordinates around a parameter's value, which keep its constraint."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from fastmix._core.validation import Array

_CURVE_STEP = 1e-5  # near the cube root of the rounding error, as central differences want
_CURVE_ROOM = 4.0  # in logarithms or radians, past which a coordinate means something else


class Chart:
    """A parameter as a linear function of coordinates, which are zero at `value`.

    Parameters
    ----------
    value : ndarray
    directions : sparse array of shape (value.size, n_coordinates)
        The derivative of the flattened value.
    room : ndarray of shape (n_coordinates,)
        How far each coordinate can go, in either direction, before it meets a bound.
    """

    def __init__(self, value: Array, directions: sparse.sparray, room: Array) -> None:
        self.value, self.directions, self.room = value, sparse.csr_array(directions), room
        # A product with a small sparse array spends nearly all its time in SciPy's checks.
        self._entries = np.arange(value.size).repeat(np.diff(self.directions.indptr))
        self._movers, self._rates = self.directions.indices, self.directions.data

    def at(self, coordinates: Array) -> Array:
        """Return the parameter at some coordinates."""
        terms = self._rates * coordinates[self._movers]
        changes = np.bincount(self._entries, terms, self.value.size)
        return self.value + changes.reshape(self.value.shape)

    def slopes(self, gradient: Array, coordinates: Array) -> Array:
        """Turn a function's derivative by each entry, at some coordinates, into that by those."""
        terms = self._rates * np.ravel(gradient)[self._entries]
        return np.bincount(self._movers, terms, len(self.room))


class CurvedChart(Chart):
    """A parameter as any smooth `function` of coordinates, which should have no unit."""

    def __init__(self, function: Callable[[Array], Array], n_coordinates: int) -> None:
        self.function, origin = function, np.zeros(n_coordinates)
        room = np.full(n_coordinates, _CURVE_ROOM)
        self.value = function(origin)
        super().__init__(self.value, self._differences(origin), room)

    def at(self, coordinates: Array) -> Array:
        """Return the parameter at some coordinates."""
        return self.function(coordinates)

    def slopes(self, gradient: Array, coordinates: Array) -> Array:
        """Turn a function's derivative by each entry, at some coordinates, into that by those."""
        if not coordinates.any():
            return super().slopes(gradient, coordinates)
        return np.ravel(gradient) @ self._differences(coordinates)

    def _differences(self, coordinates: Array) -> Array:
        slopes = np.empty((self.value.size, len(coordinates)))
        for j, step in enumerate(_CURVE_STEP * np.eye(len(coordinates))):
            change = self.function(coordinates + step) - self.function(coordinates - step)
            slopes[:, j] = change.ravel() / (2 * _CURVE_STEP)
        return slopes


def entrywise(value: Array, room: Array | float) -> Chart:
    """Return a coordinate for each entry that has `room` to move."""
    rooms = np.broadcast_to(room, value.shape).ravel()
    entries = np.flatnonzero(rooms > 0)
    return Chart(value, _unit_moves(entries, value.size), rooms[entries])


def on_simplex(value: Array) -> Chart:
    """Return coordinates that move probability from each row's largest entry to another.

    An entry of zero has none.
    """
    width, flat = value.shape[-1], value.ravel()
    largest = value.reshape(-1, width).argmax(axis=1) + np.arange(0, value.size, width)
    entries = np.setdiff1d(np.flatnonzero(flat), largest)
    donors = largest[entries // width]
    directions = _unit_moves(entries, value.size) - _unit_moves(donors, value.size)
    return Chart(value, directions, flat[entries])


def on_positive_definite(value: Array, precisions: Array) -> Chart:
    """Return a coordinate for each entry in the upper triangles of matrices."""
    d = value.shape[-1]
    rows, columns = np.triu_indices(d)
    firsts = d * d * np.arange(math.prod(value.shape[:-2]))[:, None]
    upper, lower = (firsts + rows * d + columns).ravel(), (firsts + columns * d + rows).ravel()
    directions = _unit_moves(upper, value.size).maximum(_unit_moves(lower, value.size))
    # The matrix turns singular at one over the largest eigenvalue of precision @ direction.
    roots = np.sqrt(precisions.diagonal(0, -2, -1))
    mirrored = np.abs(precisions[..., rows, columns]) * (rows != columns)
    return Chart(value, directions, 1 / (roots[..., rows] * roots[..., columns] + mirrored).ravel())


def _unit_moves(entries: Array, size: int) -> sparse.sparray:
    n = len(entries)
    return sparse.csr_array((np.ones(n), (entries, np.arange(n))), shape=(size, n))
