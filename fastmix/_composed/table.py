"""Turning a user's table into the checked rows that a `Design` describes."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from fastmix._composed.design import Design, Use, no_such_column
from fastmix._composed.frames import (
    Column,
    Label,
    as_categories,
    column_of,
    is_categorical,
    library_of,
    names_of,
    plain_numbers,
)
from fastmix._core.dataset import MOST_COPIED_CELLS, Data, Dataset, as_bounds, as_readable
from fastmix._core.distributed import DaskDataset, is_dask_array
from fastmix._core.support import CODES, Support, ranges_of
from fastmix._core.validation import Array
from fastmix._core.view import Pick, View
from fastmix._extras import require
from fastmix.families import Categorical

_WHOLE = Support("whole numbers", whole=True)
_BLOCK_ROWS = 2**16  # NumPy reads a memory map this many rows at a time


def as_table(X: Any) -> Any:
    """Return `X` as a data frame, or as a NumPy or Dask array with rows and columns."""
    if isinstance(X, np.ma.MaskedArray):
        X = as_readable(X)
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiu":
        return X
    if is_dask_array(X) and np.isnan(X.size):
        X = X.copy().compute_chunk_sizes()
    if is_dask_array(X) or library_of(X):
        as_table(np.broadcast_to(np.zeros(()), X.shape))  # it takes no memory
        return X
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
        X = np.array(X, object)  # or the numbers among the words would become words too
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


class Numbers(NamedTuple):
    """A table of numbers, and where in it each column of the engine's table lies."""

    source: Any  # a NumPy or Dask array
    picks: list[Pick]


class Reader:
    """One table, read as a `design` says. `model_name` is for errors."""

    def __init__(self, X: Any, design: Design, model_name: str) -> None:
        self.X, self.design, self.n_rows = X, design, X.shape[0]
        self.is_numeric = library_of(X) is None and X.dtype.kind in "biuf"
        self._names = names_of(X) if isinstance(design.labels[0], str) else None
        self._positions: dict[Label, int] = {name: j for j, name in enumerate(self._names or ())}
        if self._names is None and X.shape[1] != len(design.labels):
            raise ValueError(
                f"X has {X.shape[1]} features, but {model_name} is expecting "
                f"{len(design.labels)} features as input."
            )

    def position(self, column: int) -> int:
        """Return where this table has a column of the training table."""
        label = self.design.labels[column]
        if self._names is None or self._names[column : column + 1] == [label]:
            return column
        if label not in self._positions:
            raise no_such_column(label, self._names)
        return self._positions[label]

    def column(self, column: int, rows: slice | None = None) -> Column:
        """Return a column of the training table, or of an array only some `rows`."""
        label, position = self.design.labels[column], self.position(column)
        if not self.is_numeric:
            return column_of(self.X, position, label)
        return column_of(np.asarray(self.X[rows or slice(None), position])[:, None], 0, label)

    def _blocks(self, overlap: int = 0) -> list[slice]:
        if not isinstance(self.X, np.ndarray) or not self.is_numeric:
            return [slice(0, self.n_rows)]
        firsts = range(0, self.n_rows, _BLOCK_ROWS)
        return [slice(first, first + _BLOCK_ROWS + overlap) for first in firsts]

    def categories(self) -> dict[Label, Array]:
        """Return the categories of each column that is coded."""
        found = {}
        for family, (column, *_), _ in self.design.terms:
            if isinstance(family, Categorical):
                label = self.design.labels[column]
                if family.categories is None:
                    values = self._distinct(column)
                elif np.array(family.categories, object).ndim != 1:
                    raise ValueError(f"categories must be a list, got {family.categories!r}.")
                else:
                    values = list(family.categories)
                found[label] = as_categories(values)
                if not len(values):
                    raise ValueError(f"Column {label!r} of X has no observed value.")
        return found

    def _distinct(self, column: int) -> list[Any]:
        if is_dask_array(self.X):
            values = require("dask.array", "dask").unique(self.X[:, column]).compute()
            values = values[values == values]
        else:
            parts = [self.column(column, rows).categories() for rows in self._blocks()]
            values = np.concatenate(parts)
        if (
            values.dtype.kind == "f"
            and not is_categorical(self.X, self.position(column))
            and (outside := _WHOLE.excludes(values.astype(float))).any()
        ):
            raise ValueError(
                f"Column {self.design.labels[column]!r} has {values[outside][0]:g}, but "
                "Categorical needs whole numbers or strings, unless it is given categories."
            )
        return values.tolist()

    def bounds(self, lengths: ArrayLike | None) -> Array:
        """Return each sequence's first row, then the number of rows."""
        bounds, column = as_bounds(lengths, self.n_rows), self.design.sequence
        if column is None:
            return np.array((0, self.n_rows), np.int64) if bounds is None else bounds
        if bounds is None:
            return self._bounds_of_ids(column)
        if self._names is not None and self.design.labels[column] not in self._names:
            return bounds
        return np.union1d(bounds, self._bounds_of_ids(column))

    def _bounds_of_ids(self, column: int) -> Array:
        firsts, ids = [], []
        for rows in self._blocks(overlap=1):
            label, values, missing = self.column(column, rows)
            if missing.any():
                row = rows.start + missing.argmax()
                raise ValueError(f"Column {label!r} has no sequence id at row {row}.")
            changes = np.flatnonzero(np.append(rows.start == 0, values[1:] != values[:-1]))
            firsts += (rows.start + changes).tolist()
            ids += values[changes].tolist()
        if len(set(ids)) < len(ids):
            seen: dict[object, int] = {}
            again = next(i for i, name in enumerate(ids) if seen.setdefault(name, i) != i)
            raise ValueError(
                f"Sequence {ids[again]!r} of column {label!r} begins again at row {firsts[again]}. "
                "Sort the rows so that each sequence's are together, in the order of time."
            )
        return np.array((*firsts, self.n_rows), np.int64)

    def numbers(self, categories: Mapping[Label, Array]) -> Numbers:
        """Return an array of numbers as it is, and of any other table the columns in use."""
        labels, uses = self.design.labels, self.design.uses
        known = [categories[labels[use.column]] if use.support is CODES else None for use in uses]
        if self.is_numeric:
            picks = [
                Pick(use.column, use.lag, _as_lookup(values, labels[use.column]))
                for use, values in zip(uses, known, strict=True)
            ]
            return Numbers(self.X if is_dask_array(self.X) else as_readable(self.X), picks)
        if all(values is None for values in known):
            columns = list(dict.fromkeys(use.column for use in uses))
            block = plain_numbers(self.X, [self.position(column) for column in columns])
            if block is not None:
                at = {column: place for place, column in enumerate(columns)}
                return Numbers(block, [Pick(at[use.column], use.lag) for use in uses])
        return self._column_by_column(known)

    def _column_by_column(self, known: list[Array | None]) -> Numbers:
        uses = self.design.uses
        places: dict[tuple[int, bool], int] = {}
        columns: list[Array] = []
        picks = []
        for use, values in zip(uses, known, strict=True):
            place = places.setdefault((use.column, values is None), len(places))
            picks.append(Pick(place, use.lag))
            if place == len(columns):
                column = self.column(use.column)
                columns.append(column.numbers() if values is None else self._coded(column, values))
        return Numbers(np.stack(columns, axis=1, dtype=np.float64), picks)

    def _coded(self, column: Column, categories: Array) -> Array:
        codes = column.codes(categories)
        if (unseen := codes < 0).any():
            row = int(unseen.argmax())
            raise _unseen_category(column.label, column.cell(row), row)
        return codes


def _as_lookup(categories: Array | None, label: Label) -> Array | None:
    if categories is None:
        return None
    if categories.dtype.kind not in "biuf":
        raise ValueError(f"Column {label!r} holds numbers, but its categories are not numbers.")
    return categories.astype(np.float64)


def _unseen_category(label: Label, value: object, row: int) -> ValueError:
    return ValueError(
        f"Column {label!r} has the category {value!r} at row {row}, which the model has not seen. "
        "To allow for it, list all the categories in Categorical(categories=...)."
    )


def engine_rows(
    numbers: Numbers,
    design: Design,
    bounds: Array,
    *,
    weights: Array | None,
    labels: Array | None,
    accept: str,
    sequential: bool,
    for_training: bool,
) -> Data:
    """Return the engine's table, without the rows that are conditioned on."""
    p, sizes = design.n_conditioned, np.diff(bounds)
    if sizes.min() <= p:
        raise ValueError(
            f"The sequence that begins at row {bounds[sizes.argmin()]} has {sizes.min()} rows, "
            f"but with {p} lags it needs at least {p + 1}."
        )
    kept = bounds - p * np.arange(len(bounds))
    if p:
        conditioned = (bounds[:-1, None] + np.arange(p)).ravel()
        weights = None if weights is None else np.delete(weights, conditioned)
        labels = None if labels is None else np.delete(labels, conditioned)
    data: Data
    if is_dask_array(numbers.source):
        X = _dask_rows(numbers, design, bounds, accept, sequential)
        data = DaskDataset(X, weights, labels, kept, accept, sequential)
    else:
        view = View(numbers.source, numbers.picks, kept, p)
        X = checked(view, design, accept, for_training=for_training)
        data = Dataset(X, weights, labels, kept, accept)
        if accept == "finite":
            data.rows.trust()
    data.n_conditioned = p
    return data


def _dask_rows(
    numbers: Numbers, design: Design, bounds: Array, accept: str, sequential: bool
) -> Any:
    """Return a Dask array whose blocks are selected and checked when they are computed."""
    blocks = DaskDataset(numbers.source, None, None, bounds, accept, sequential)
    p, sizes = design.n_conditioned, np.diff(blocks.edges)
    if p:
        sizes = sizes - p * np.diff(np.searchsorted(bounds, blocks.edges))
    return blocks.X.map_blocks(
        functools.partial(_dask_block, numbers.picks, design, bounds, accept),
        chunks=(tuple(sizes.tolist()), len(numbers.picks)),
        meta=np.empty((0, 0)),
    )


def _dask_block(
    picks: list[Pick],
    design: Design,
    bounds: Array,
    accept: str,
    block: Array,
    block_info: Any = None,
) -> Array:
    (start, stop), p = block_info[0]["array-location"][0], design.n_conditioned
    own = np.union1d(bounds[(start <= bounds) & (bounds <= stop)], (start, stop)) - start
    view = View(as_readable(np.asanyarray(block)), picks, own - p * np.arange(len(own)), p)
    return np.asarray(checked(view, design, accept, first_row=start), np.float64)


def checked(
    view: View, design: Design, accept: str, *, for_training: bool = False, first_row: int = 0
) -> Any:
    """Return the view's cells in the form that is quickest to read, or raise for a bad one."""
    X: Any = view.as_slice()
    if X is None:
        X = view[:] if len(view) * len(view.picks) <= MOST_COPIED_CELLS else view
    ranges = ranges_of(Dataset(X, accept="any"))
    for j, use in enumerate(design.uses):
        refuses_gaps = use.is_input or accept != "missing"
        if (refuses_gaps and ranges.gaps[j]) or not ranges.fit(j, use.support):
            raise _bad_cell(view[:, j : j + 1], use, design, refuses_gaps, first_row)
        if for_training and ranges.lowest[j] > ranges.highest[j]:
            raise ValueError(f"Column {design.labels[use.column]!r} of X has no observed value.")
    return X


def _bad_cell(
    view: View, use: Use, design: Design, refuses_gaps: bool, first_row: int
) -> Exception:
    """Return the error for the first cell of a one-column view that its reader cannot take."""
    for first in itertools.count(0, _BLOCK_ROWS):
        cells = view[first : first + _BLOCK_ROWS][:, 0]
        bad = use.support.excludes(cells) | (refuses_gaps & np.isnan(cells))
        if bad.any() or not len(cells):
            break
    row = int(view.source_rows(first + bad.argmax())) - use.lag
    value, label = view.source[row, view.picks[0].source].item(), design.labels[use.column]
    where = f"at row {first_row + row}"
    if value == value and use.support is CODES:
        return _unseen_category(label, value, first_row + row)
    if value == value:
        needs = use.support.description
        return ValueError(f"Column {label!r} has {value} {where}, but {use.reader} needs {needs}.")
    if use.is_input:
        role = "a lag" if use.lag else "an input"
        return ValueError(
            f"Column {label!r} has a missing value (NaN) {where}, but {use.reader} needs it as "
            f"{role}. Fill it in, or leave the row out."
        )
    return ValueError(
        f"Column {label!r} has a missing value (NaN) {where}. Remove it, or have the model "
        "treat it as missing with missing='marginalize'."
    )
