"""Some columns of a table, some of them lagged or coded, without a copy."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from fastmix._core.validation import Array
from fastmix._kernels import kernels

LARGEST_EXACT = 2**53  # from here on, float64 takes neighbouring integers for one


class Pick(NamedTuple):
    """Where a column of a view comes from."""

    source: int
    lag: int = 0
    # Distinct numbers. With them, a cell becomes its position among them, or -1 if it has none.
    categories: Array | None = None


class View:
    """A float64 table that kernels gather from `source` a tile at a time.

    Indexing it by rows gives an array. Each sequence of `source` loses its first `n_skipped`
    rows, so no lag crosses into another. `bounds` are those of the rows that are left. If
    some sequences have none, `offsets` says how far into the source each of the others has moved.
    """

    dtype, ndim = np.dtype(np.float64), 2

    def __init__(
        self,
        source: Array,
        picks: Sequence[Pick],
        bounds: Array,
        n_skipped: int,
        offsets: Array | None = None,
    ) -> None:
        self.source, self.picks, self.bounds, self.n_skipped = source, picks, bounds, n_skipped
        self.offsets, self.shape = offsets, (int(bounds[-1]), len(picks))

    @classmethod
    def of_sequences(
        cls, source: Array, picks: Sequence[Pick], bounds: Array, n_skipped: int
    ) -> Self:
        """Return the view of a source whose own sequences have the `bounds`."""
        if not n_skipped:
            return cls(source, picks, bounds, 0)
        sizes = np.diff(bounds) - n_skipped
        kept = np.concatenate(([0], sizes[sizes > 0].cumsum()))
        offsets = None if sizes.min() > 0 else bounds[1:][sizes > 0] - kept[1:]
        return cls(source, picks, kept, n_skipped, offsets)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            rows, columns = index
            if isinstance(rows, slice) and rows == slice(None) and isinstance(columns, slice):
                return View(
                    self.source, self.picks[columns], self.bounds, self.n_skipped, self.offsets
                )
            return self[rows][..., columns]
        rows = self.source_rows(_positions(index, len(self)))
        out = np.empty((*rows.shape, len(self.picks)))
        for j, (source, lag, categories) in enumerate(self.picks):
            cells = self.source[rows - lag, source]
            out[..., j] = cells if categories is None else codes(cells, categories)
        return out

    def source_rows(self, rows: Any) -> Array:
        """Return the rows of the source that these rows stand for."""
        if not self.n_skipped:
            return rows
        n_begun = np.searchsorted(self.bounds, rows, side="right")
        if self.offsets is None:
            return rows + self.n_skipped * n_begun
        return rows + self.offsets[n_begun - 1]

    def can_be_gathered(self) -> bool:
        """Return whether the kernels can read the view, which search for categories as float64."""
        known = [pick.categories for pick in self.picks if pick.categories is not None]
        return self.offsets is None and all(
            (values[1:] > values[:-1]).all() and abs(values.astype(float)).max() < LARGEST_EXACT
            for values in known
        )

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
    """Return each number's position among the `categories`, -1 if absent, or NaN for NaN."""
    if {cells.dtype, categories.dtype} == {np.dtype(np.int64), np.dtype(np.uint64)}:
        categories = categories.astype(cells.dtype)  # or NumPy would compare them as floats
    order = np.argsort(categories)
    at = order[np.minimum(np.searchsorted(categories[order], cells), len(categories) - 1)]
    return np.where(categories[at] == cells, at, np.where(np.isnan(cells), np.nan, -1))


def _positions(index: Any, n_rows: int) -> Array:
    if isinstance(index, slice):
        return np.arange(*index.indices(n_rows))
    positions = np.asarray(index)
    if positions.dtype == bool:
        return np.flatnonzero(positions)
    return np.where(positions < 0, positions + n_rows, positions)
