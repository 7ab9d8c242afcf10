"""Some columns of a table, some of them lagged or coded, without a copy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastmix._core.validation import Array
from fastmix._kernels import kernels


class Pick(NamedTuple):
    """Where a column of a view comes from."""

    source: int
    lag: int = 0
    # Sorted values. With them, a cell becomes its position among them, or -1 if it has none.
    categories: Array | None = None


class View:
    """A float64 table that kernels gather from `source` a tile at a time.

    Indexing it by rows gives an array. Each sequence of `source` loses its first `n_skipped`
    rows, so no lag crosses into another. `bounds` are those of the rows that are left.
    """

    dtype, ndim = np.dtype(np.float64), 2

    def __init__(self, source: Array, picks: Sequence[Pick], bounds: Array, n_skipped: int) -> None:
        self.source, self.picks, self.bounds, self.n_skipped = source, picks, bounds, n_skipped
        self.shape = (int(bounds[-1]), len(picks))

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            rows, columns = index
            if isinstance(rows, slice) and rows == slice(None) and isinstance(columns, slice):
                return View(self.source, self.picks[columns], self.bounds, self.n_skipped)
            return self[rows][..., columns]
        rows = self.source_rows(_positions(index, len(self)))
        out = np.empty((*rows.shape, len(self.picks)))
        for j, (source, lag, categories) in enumerate(self.picks):
            cells = self.source[rows - lag, source]
            out[..., j] = cells if categories is None else codes(cells, categories)
        return out

    def source_rows(self, rows: Array) -> Array:
        """Return the rows of the source that these rows stand for."""
        if not self.n_skipped:
            return rows
        return rows + self.n_skipped * np.searchsorted(self.bounds, rows, side="right")

    def gather(self) -> kernels.Gather:
        """Return what the kernels need in order to read the view."""
        sources, lags, categories = zip(*self.picks, strict=True)
        return kernels.Gather(
            sources=sources,
            lags=lags,
            categories=categories,
            bounds=self.bounds,
            n_skipped=self.n_skipped,
        )

    def as_slice(self) -> Array | None:
        """Return the same cells as a slice of the source, if they are one."""
        first = self.picks[0].source
        for j, pick in enumerate(self.picks):
            if self.n_skipped or pick.source != first + j or pick.categories is not None:
                return None
        return self.source[:, first : first + len(self.picks)]


def codes(cells: Array, categories: Array) -> Array:
    """Return each number's position among the sorted `categories`, -1 if absent, or NaN for NaN."""
    at = np.minimum(np.searchsorted(categories, cells), len(categories) - 1)
    return np.where(categories[at] == cells, at, np.where(np.isnan(cells), np.nan, -1))


def _positions(index: Any, n_rows: int) -> Array:
    if isinstance(index, slice):
        return np.arange(*index.indices(n_rows))
    positions = np.asarray(index)
    if positions.dtype == bool:
        return np.flatnonzero(positions)
    return np.where(positions < 0, positions + n_rows, positions)
