"""Views of the rows in which plain distances tell states apart."""

import functools

import numpy as np

from fastmix._core import starts
from fastmix._core.dataset import Dataset
from fastmix._core.parts import Family
from fastmix._core.validation import Array

_MIDDLE_RANGE = 2.563  # deviations between a Gaussian's first and last decile
_FARTHEST = 10_000  # deviations; a fill value beyond would swamp every sum of squares
_HALF_WINDOW = 5  # rows on each side of a moving mean
_COMMON_SYMBOLS = 48  # only this many describe a context
_QUIETEST = 1e-6  # mean square, so that a constant stretch has a logarithm


class Features:
    """A family's features of some rows, in robust standard units and without gaps."""

    def __init__(self, family: Family, rows: Dataset, random_state: np.random.RandomState) -> None:
        self.family, self.rows = family, rows
        self.cells = starts.filled_rows(rows, random_state)
        self.noise = random_state.uniform(-0.5, 0.5, self.cells.shape)
        values = family.features(self.cells)
        counted = values if rows.weights is None else values[rows.weights > 0]
        spread = starts.column_spread(counted)
        self.varying = spread.gaps > 0
        self.centre = spread.medians[self.varying]
        self.scale = np.maximum(spread.middle_ranges / _MIDDLE_RANGE, spread.gaps)[self.varying]
        self.values = self._standardised(values)

    def _standardised(self, values: Array) -> Array:
        standard = (values[:, self.varying] - self.centre) / self.scale
        return np.ascontiguousarray(standard.clip(-_FARTHEST, _FARTHEST))

    @functools.cached_property
    def dithered(self) -> Array:
        """The values with their rounding undone at random, so that Gaussians can describe them."""
        gaps = starts.column_spread(self.cells).gaps
        return self._standardised(self.family.features(self.cells + gaps * self.noise))

    @functools.cached_property
    def levels(self) -> Array:
        """The moving mean, which shows states that overlap but last."""
        return moving_mean(self.values, self.rows.bounds)

    @functools.cached_property
    def loudness(self) -> Array:
        """The logarithm of the moving mean square, which shows states that differ in spread."""
        return np.log(np.maximum(moving_mean(np.square(self.values), self.rows.bounds), _QUIETEST))


def moving_mean(values: Array, bounds: Array) -> Array:
    """Return the mean of each row's neighbours within its sequence."""
    rows, lengths = np.arange(len(values)), np.diff(bounds)
    first = np.maximum(rows - _HALF_WINDOW, np.repeat(bounds[:-1], lengths))
    stop = np.minimum(rows + _HALF_WINDOW + 1, np.repeat(bounds[1:], lengths))
    running = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, out=running[1:])
    return (running[stop] - running[first]) / (stop - first)[:, None]


def indicators(symbols: Array) -> Array:
    """Return a column for each common symbol, which is one in its rows. -1 is no symbol."""
    counts = np.bincount(symbols[symbols >= 0], minlength=1)
    common = np.argsort(-counts, kind="stable")[:_COMMON_SYMBOLS]
    return (symbols[:, None] == common).astype(float)


def contexts(symbols: Array, bounds: Array) -> Array:
    """Return, for each row, how the symbols before and after its own symbol are distributed.

    The symbols of one state have the same context. Distances between these roots of shares are
    Hellinger's.
    """
    marks, kinds = indicators(symbols), np.unique(symbols, return_inverse=True)[1]
    linked = np.setdiff1d(np.arange(len(symbols) - 1), bounds[1:-1] - 1)
    sides = []
    for here, there in ((linked, linked + 1), (linked + 1, linked)):
        counts = np.zeros((kinds.max() + 1, marks.shape[1]))
        np.add.at(counts, kinds[here], marks[there])
        counts += marks.mean(axis=0)  # a rare symbol says little
        sides.append(np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)))
    return np.hstack(sides)[kinds]
