"""Views of the rows in which plain distances tell states apart."""

import numpy as np

from fastmix._core import starts
from fastmix._core.dataset import Dataset
from fastmix._core.parts import Family
from fastmix._core.validation import Array, as_random_state
from fastmix._kernels import kernels

_MIDDLE_RANGE = 2.563  # deviations between a Gaussian's first and last decile
_FARTHEST = 10_000  # deviations; a fill value beyond would swamp every sum of squares
_COMMON_SYMBOLS = 48  # only this many describe a context
_DITHER_SEED = np.random.SeedSequence(0)
_QUIETEST = 1e-6  # mean square, so that a constant stretch has a logarithm


class Features:
    """A family's features of some rows, without gaps. `spread` describes their cells.

    Attributes
    ----------
    complete : Dataset
        The rows, with a plausible value in each gap.
    dithered : array
        Their features, with rounding undone at random so that Gaussians can describe them.
    """

    def __init__(self, family: Family, rows: Dataset, spread: starts.Spread) -> None:
        self.family, self.complete = family, rows
        if rows.accept == "missing":
            self.complete = rows.replace(
                X=starts.filled_rows(rows, as_random_state(0)), accept="finite"
            )
        self.cells = cells = np.ascontiguousarray(self.complete.X, float)
        self.spread = spread
        if np.count_nonzero(spread.is_rounded):
            noise = np.subtract(*np.random.default_rng(_DITHER_SEED).random((2, *cells.shape)))
            cells = cells + spread.gaps * spread.is_rounded * noise
        self.dithered = np.ascontiguousarray(family.features(cells))
        self._standard: Array | None = None

    @property
    def standard(self) -> Array:
        """The features in robust standard units."""
        if self._standard is None:
            values, spread = self.family.features(self.cells), self.spread
            if values is not self.cells:
                spread = starts.spread_of(self.complete.replace(X=values))
            scales = np.maximum(spread.middle_ranges / _MIDDLE_RANGE, spread.gaps)
            standard = (values - spread.medians) / np.where(scales > 0, scales, np.inf)
            self._standard = standard.clip(-_FARTHEST, _FARTHEST, out=standard)
        return self._standard

    def levels(self) -> Array:
        """Return the moving mean, which shows states that overlap but last."""
        return moving_mean(self.standard, self.complete.bounds)

    def loudness(self) -> Array:
        """Return the logarithm of the moving mean square, which shows states' spreads."""
        squares = moving_mean(np.square(self.standard), self.complete.bounds)
        return np.log(np.maximum(squares, _QUIETEST))


def moving_mean(values: Array, bounds: Array) -> Array:
    """Return the mean of each row's neighbours within its sequence."""
    return kernels.moving_mean(np.ascontiguousarray(values), bounds)


def indicators(symbols: Array) -> Array:
    """Return a column for each common symbol, which is one in its rows. -1 is no symbol."""
    return (symbols[:, None] == _commonest(symbols)).astype(float)


def _commonest(symbols: Array) -> Array:
    counts = np.bincount(symbols[symbols >= 0], minlength=1)
    return np.argsort(-counts, kind="stable")[:_COMMON_SYMBOLS]


def contexts(symbols: Array, bounds: Array) -> Array:
    """Return, for each row, how the symbols before and after its own symbol are distributed.

    The symbols of one state have the same context. Distances between these roots of shares are
    Hellinger's.
    """
    values, kinds = np.unique(symbols, return_inverse=True)
    marks = values[:, None] == _commonest(symbols)
    # Each row's place among the common symbols. All the others share one more.
    n = marks.shape[1]
    places = np.where(marks.any(axis=1), marks.argmax(axis=1), n)[kinds]
    shares = np.bincount(places, minlength=n + 1)[:n] / len(symbols)
    linked = np.delete(np.arange(len(symbols) - 1), bounds[1:-1] - 1)
    sides = []
    for here, there in ((linked, linked + 1), (linked + 1, linked)):
        pairs = np.bincount(kinds[here] * (n + 1) + places[there], minlength=len(values) * (n + 1))
        counts = pairs.reshape(-1, n + 1)[:, :n] + shares  # a rare symbol says little
        sides.append(np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)))
    return np.hstack(sides)[kinds]
