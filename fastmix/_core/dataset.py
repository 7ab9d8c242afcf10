"""Rows to fit or score, with their weights, known states and sequence bounds."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmix._core.statistics import NO_DATA, Moments
from fastmix._core.threads import parallel_map, spans
from fastmix._core.validation import Array, aligned, least
from fastmix._core.view import View
from fastmix._kernels import kernels

Result = TypeVar("Result")

# Above this many rows, a fit starts from a sample.
SAMPLE_ABOVE = 4_000_000
SAMPLE_ROWS = 500_000
MOST_COPIED_CELLS = 2**22  # 32 MB; a larger view is gathered on every pass, and sampled for a start
_FEWEST_DRAWN = 10_000
# Rows are merged if they occur this often on average, and their table would stay in the cache.
_LEAST_REPEATS, _MOST_DISTINCT = 3, 2**16

_SUSPECT_SCATTER = 1e-200  # less may be a constant column, or one whose squares underflow
_TINY = 1e-130  # the rounding errors of smaller values underflow when they are squared


class Data:
    """Rows that may lie in several parts. Passes reach them only through these methods."""

    X: Any
    weights: Array | None
    labels: Array | None
    bounds: Array  # each sequence's first row, then the number of rows
    accept: str  # "finite", "missing" (NaN too) or "any" (log-densities, already checked)
    n_conditioned = 0  # rows before each sequence that the user's table has only for their lags
    table_bounds: Array | None = (
        None  # that table's own, where those rows may be all a sequence has
    )
    is_grouped = False  # whether the sequences are a mixture's groups
    table_rows: Array | None = None  # where each row lies in the user's table, if any has moved
    # Not functools.cached_property: in Python 3.11, all instances would share one lock.
    _total_weight: float | None = None
    _columns: Moments | None = None

    @property
    def hints(self) -> dict[str, Any]:
        """What one pass or step of a fit learns that can speed up the next."""
        return vars(self).setdefault("_hints", {})

    def map(self, function: Callable[["Dataset"], Result]) -> list[Result]:
        """Apply `function` to each part, in order."""
        raise NotImplementedError

    def parts(self) -> Iterator["Dataset"]:
        """Bring each part to this process in turn."""
        raise NotImplementedError

    def map_rows(
        self,
        function: Callable[["Dataset"], tuple[float, Array]],
        dtype: DTypeLike,
        *row_shape: int,
    ) -> tuple[Any, Any]:
        """Add up the numbers and join the arrays that `function` returns for the parts."""
        raise NotImplementedError

    def sample(self, random_state: np.random.RandomState) -> "Dataset":
        """Return rows in memory from which to start a fit."""
        raise NotImplementedError

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.X.shape[0]

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self.X.shape[1]

    @property
    def total_weight(self) -> float:
        """The number of rows, counted by weight."""
        if self._total_weight is None:
            self._total_weight = float(self.n_rows if self.weights is None else self.weights.sum())
        return self._total_weight

    @property
    def columns(self) -> Moments:
        """Each column's own moments, shaped (d,), (d, 1) and (d, 1)."""
        if self._columns is None:
            columns = functools.reduce(Moments.merge, self.map(_column_moments))
            if not least(columns.scatter) > _SUSPECT_SCATTER:
                _check_range(columns)
            self._columns = columns
        return self._columns

    def check_cells(self) -> None:
        """Raise if a cell is infinite, or missing without leave."""
        self.map(_check_cells)

    @property
    def means(self) -> Array:
        """The mean of each column."""
        return self.columns.means[:, 0]

    @property
    def variances(self) -> Array:
        """The population variance of each column."""
        columns = self.columns
        return columns.scatter[:, 0] / columns.weights

    def without_repeats(self) -> "Data":
        """Return each distinct row once, with its total weight, unless most are distinct."""
        return self

    def take(self, index: Array | slice) -> "Dataset":
        """Return some of the rows in memory, as one sequence."""
        raise NotImplementedError

    def of_columns(self, columns: slice) -> "Data":
        """Return the same rows with only some of the columns, without a copy."""
        raise NotImplementedError

    def table_lengths(self) -> Array:
        """Return the lengths of the sequences in the user's table."""
        return np.diff(self.bounds if self.table_bounds is None else self.table_bounds)

    def is_modelled(self) -> Array:
        """Return which rows of the user's table these are."""
        sizes = self.table_lengths()
        return np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes) >= self.n_conditioned

    def places_in_table(self) -> Array:
        """Return where each row lies in the user's table."""
        return np.flatnonzero(self.is_modelled()) if self.table_rows is None else self.table_rows

    def for_every_row(self, results: Any, unmodelled: ArrayLike = 0) -> Any:
        """Return `results` with each sequence's first repeated for its conditioned rows.

        The rows of a sequence that has no other get the result `unmodelled`. Rows that have moved
        return to their places.
        """
        if self.table_rows is not None:
            restored = np.empty_like(results)
            restored[self.table_rows] = results
            return restored
        if not self.n_conditioned:
            return results
        is_modelled, sizes = self.is_modelled(), self.table_lengths()
        results = results[np.minimum(np.cumsum(is_modelled) - is_modelled, self.n_rows - 1)]
        if sizes.min() > self.n_conditioned:
            return results
        is_short = (sizes <= self.n_conditioned).repeat(sizes)
        return np.where(is_short if results.ndim == 1 else is_short[:, None], unmodelled, results)

    def in_memory(self) -> "Dataset":
        """Return all the rows, in their sequences."""
        return self.take(slice(None)).replace(bounds=self.bounds)

    def random_rows(self, size: int, random_state: np.random.RandomState) -> Array:
        """Draw row numbers in proportion to the weights, since a few rows may hold all of it."""
        if self.weights is None:
            return random_state.randint(self.n_rows, size=size, dtype=np.int64)
        running, uniforms = np.cumsum(self.weights), np.sort(random_state.random_sample(size))
        return np.searchsorted(running, uniforms * running[-1], side="right")

    def draw(self, size: int, random_state: np.random.RandomState) -> "Dataset":
        """Return about `size` random rows in order, with labelled ones however rare those are."""
        drawn = self.random_rows(size, random_state)
        chosen = np.unique(drawn)
        if self.labels is not None:
            labelled = np.flatnonzero(self.labels >= 0)
            chosen = np.union1d(chosen, labelled[:: len(labelled) * 10 // size + 1])
        rows = self.take(chosen)
        if self.weights is None:
            return rows
        times = np.bincount(np.searchsorted(chosen, drawn), minlength=len(chosen))
        weights = np.where(times > 0, times * (self.total_weight / size), self.weights[chosen])
        return rows.replace(weights=weights)

    def _annotations(self, index: Array | slice) -> tuple[Array | None, Array | None]:
        return (
            None if self.weights is None else self.weights[index],
            None if self.labels is None else self.labels[index],
        )


class Dataset(Data):
    """Rows in this process: an array, a memory map or a `View` of one, never copied."""

    X: Array
    rows: kernels.Rows

    def __init__(
        self,
        X: Array,
        weights: Array | None = None,
        labels: Array | None = None,
        bounds: Array | None = None,
        accept: str = "finite",
    ) -> None:
        weights, labels, bounds = aligned(weights), aligned(labels), aligned(bounds)
        self.X, self.weights, self.labels, self.accept = X, weights, labels, accept
        self.bounds = np.array((0, len(X)), np.int64) if bounds is None else bounds
        if isinstance(X, View):
            self.rows = kernels.Rows(X.source, weights, labels, accept, X.gather())
        else:
            self.rows = kernels.Rows(X, weights, labels, accept)

    def map(self, function: Callable[["Dataset"], Result]) -> list[Result]:
        """Apply `function` to the one part."""
        return [function(self)]

    def parts(self) -> Iterator["Dataset"]:
        """Yield the one part."""
        yield self

    def map_rows(
        self,
        function: Callable[["Dataset"], tuple[float, Array]],
        dtype: DTypeLike,
        *row_shape: int,
    ) -> tuple[Any, Any]:
        """Apply `function` to the one part."""
        return function(self)

    def sample(self, random_state: np.random.RandomState) -> "Dataset":
        """Return all the rows, or a sample if there are millions."""
        if isinstance(self.X, View):  # starts need an array, which must stay small
            return self.draw(max(MOST_COPIED_CELLS // self.n_features, _FEWEST_DRAWN), random_state)
        if self.n_rows <= SAMPLE_ABOVE:
            return self
        return self.draw(SAMPLE_ROWS, random_state)

    def without_repeats(self) -> "Dataset":
        """Return each distinct row once, with its total weight, unless most are distinct."""
        if self.labels is not None or self.n_rows < 2 * kernels.TILE_ROWS:
            return self
        if "distinct" not in self.hints:
            most = min(
                self.n_rows // _LEAST_REPEATS, _MOST_DISTINCT, MOST_COPIED_CELLS // self.n_features
            )
            found = kernels.distinct_rows(self.rows, most)
            self.hints["distinct"] = found and Dataset(*found, accept=self.accept)
        return self.hints["distinct"] or self

    def take(self, index: Array | slice) -> "Dataset":
        """Return some of the rows, as one sequence."""
        return Dataset(self.X[index], *self._annotations(index), accept=self.accept)

    def of_columns(self, columns: slice) -> "Dataset":
        """Return the same rows with only some of the columns, without a copy."""
        return self.replace(X=self.X[:, columns])

    def in_memory(self) -> "Dataset":
        """Return these rows."""
        return self

    def sequences(self) -> Iterator["Dataset"]:
        """Yield each sequence."""
        for start, stop in itertools.pairwise(self.bounds.tolist()):
            yield self.take(slice(start, stop))

    def replace(self, **changes: Any) -> "Dataset":
        """Return these rows with some of the constructor's arguments changed."""
        names = ("X", "weights", "labels", "bounds", "accept")
        return Dataset(**{name: getattr(self, name) for name in names} | changes)


def _check_cells(data: Dataset) -> None:
    if data.X.dtype.kind == "f":
        _column_moments(data)


def _column_moments(data: Dataset) -> Moments:
    def measure(span: tuple[int, int]) -> Moments:
        found = kernels.column_moments(data.rows, *span)
        return Moments(found[0], found[1, :, None], found[2, :, None])

    parts = parallel_map(measure, spans(data.n_rows, 16 * data.n_features, most=8))
    if data.accept == "finite":
        data.rows.trust()
    return functools.reduce(Moments.merge, parts)


def _check_range(columns: Moments) -> None:
    if not columns.weights.all():
        raise ValueError(f"Column {columns.weights.argmin()} of X has no observed value.")
    if not np.isfinite(columns.scatter).all():
        raise ValueError("X holds values so large that their squares overflow. Rescale it.")
    tiny = np.abs(columns.means) < _TINY
    if columns.scatter.max() < NO_DATA * columns.weights.max() and columns.means[tiny].any():
        raise ValueError("X holds values so small that their squares underflow. Rescale it.")


def as_bounds(lengths: ArrayLike | None, n_rows: int) -> Array | None:
    """Check the lengths of sequences, and return where each begins."""
    if lengths is None:
        return None
    sizes = np.asarray(lengths)
    if sizes.ndim != 1 or not sizes.size or not _is_whole(sizes):
        raise ValueError("lengths must be a non-empty, one-dimensional list of integers.")
    if sizes.min() < 1:
        raise ValueError(f"lengths must be positive, but one is {sizes.min()}.")
    bounds = np.zeros(len(sizes) + 1, np.int64)
    if sizes.max() <= n_rows:
        np.cumsum(sizes.astype(np.int64, copy=False), out=bounds[1:])
    if bounds[-1] != n_rows:
        raise ValueError(f"lengths sum to {sum(sizes.tolist())}, but X has {n_rows} rows.")
    return bounds


def as_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array | None:
    """Check a weight for each row."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have the shape ({n_rows},), got {weights.shape}.")
    if not 0 <= weights.min() <= weights.max() < np.inf:
        raise ValueError("sample_weight must be finite and not negative.")
    if not weights.max():
        raise ValueError("sample_weight is all zero: at least one weight must be non-zero.")
    return np.ascontiguousarray(weights)


def as_labels(labels: ArrayLike | None, n_rows: int, n_states: int) -> Array | None:
    """Check a known state, or -1, for each row."""
    if labels is None:
        return None
    states = np.asarray(labels)
    if states.shape != (n_rows,):
        raise ValueError(f"labels must have the shape ({n_rows},), got {states.shape}.")
    if not _is_whole(states) or states.min() < -1 or states.max() >= n_states:
        raise ValueError(f"labels must be integers from 0 to {n_states - 1}, or -1 for unknown.")
    return np.ascontiguousarray(states, np.int64) if states.max() >= 0 else None


def _is_whole(values: Array) -> bool:
    kind = values.dtype.kind
    return kind in "iu" or (kind == "f" and bool((values == np.floor(values)).all()))


def as_readable(X: Array) -> Array:
    """Return `X`, converted only if the kernels cannot read it. Masked cells become NaN."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    kind, size = X.dtype.kind, X.dtype.itemsize
    if kind == "b":
        return X.view(np.uint8)
    if kind not in "iuf":
        raise ValueError(f"X must hold real numbers, not {X.dtype}.")
    if kind == "f" and size not in (4, 8):
        return X.astype(np.float64)
    if X.dtype.isnative and X.flags.aligned:
        return X
    return X.astype(X.dtype.newbyteorder("="))
