"""Reading from a user's table the columns that a `Design` names."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from fastmix._composed.cells import NUMERIC, Column, as_categories, column_of, column_of_frame
from fastmix._composed.design import Design, Use, indicator, no_such_column
from fastmix._composed.times import steps_between, times_of, unit_of
from fastmix._core.dataset import as_bounds, as_readable
from fastmix._core.distributed import is_dask_array
from fastmix._core.support import CODES, Support
from fastmix._core.validation import Array
from fastmix._core.view import LARGEST_EXACT, Pick
from fastmix._estimator.frames import Label, collected, labels_of, library_of
from fastmix._estimator.input import check_width, is_plain
from fastmix._extras import require
from fastmix.families import Categorical

BLOCK_ROWS = 2**16  # NumPy reads a memory map this many rows at a time
MOST_CATEGORIES = 10**7  # that a family is given
MOST_LEVELS = 500  # of an input, each of which is a column of the engine's table

_WHOLE = Support("whole numbers", whole=True)
_FEW_LEVELS = 20  # an input with more must repeat them, or it holds ids or numbers as text


def as_table(X: Any) -> Any:
    """Return `X` as a data frame, or as a NumPy or Dask array with rows and columns."""
    if is_plain(X):
        return X
    X = as_readable(X) if isinstance(X, np.ma.MaskedArray) else collected(X)
    if is_dask_array(X) and np.isnan(X.size):
        X = X.copy().compute_chunk_sizes()
    if is_dask_array(X) or library_of(X):
        if not all(X.shape) or len(X.shape) != 2:
            as_table(np.broadcast_to(np.zeros(()), X.shape))  # raises, in scikit-learn's words
        return X
    if isinstance(X, list | tuple):
        X = _as_array(X)
    return X if is_plain(X) else check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def _as_array(rows: Any) -> Array:
    """Convert a list of rows, without turning its numbers into words or rounding its integers."""
    X = np.asarray(rows)
    is_changed = X.dtype.kind in "US" or (X.dtype.kind == "f" and (abs(X) >= LARGEST_EXACT).any())
    return np.array(rows, object) if is_changed else X


class Numbers(NamedTuple):
    """A table of numbers, and where in it each column of the engine's table lies."""

    source: Any  # a NumPy or Dask array
    picks: list[Pick]


class Reader:
    """One table, read as a `design` says. `model_name` is for errors."""

    def __init__(self, X: Any, design: Design, model_name: str) -> None:
        self.X, self.design, self.n_rows = X, design, X.shape[0]
        self._labels = labels_of(X)
        self.is_numeric = self._labels is None and X.dtype.kind in NUMERIC
        self._columns: dict[int, Column] = {}
        self._dtypes: list[object] = []
        # Where each name is, unless columns are matched by position.
        self._positions: dict[str, list[int]] | None = None
        if self._labels is not None and design.is_matched_by_name(self._labels):
            self._positions = {}
            for position, label in enumerate(self._labels):
                self._positions.setdefault(str(label), []).append(position)
        else:
            check_width(model_name, X, len(design.labels))

    def has(self, column: int) -> bool:
        """Return whether this table has a column of the training table."""
        return self._positions is None or str(self.design.labels[column]) in self._positions

    def position(self, column: int) -> int:
        """Return where it has it."""
        label = self.design.labels[column]
        if self._positions is None or self._labels is None:
            return column
        if not self.has(column):
            raise no_such_column(label, self._labels)
        found = self._positions[str(label)]
        if len(found) > 1 and self._labels != self.design.labels:
            raise ValueError(f"X has more than one column {label!r}.")
        return found[0] if len(found) == 1 else column

    def column(self, column: int, rows: slice = slice(None)) -> Column:
        """Return a column of the training table, or of an array of numbers only some `rows`."""
        label, position = self.design.labels[column], self.position(column)
        if self.is_numeric:
            return column_of(np.asarray(self.X[rows, position]), label)
        if column not in self._columns:
            if self._labels is None:
                self._columns[column] = column_of(self.X[:, position], label)
            elif self._are_plain_numbers([column]):  # several times sooner than through narwhals
                self._columns[column] = column_of(self.X.iloc[:, position].to_numpy(), label)
            else:
                self._columns[column] = column_of_frame(self.X, position, label)
        return self._columns[column]

    def _blocks(self, overlap: int = 0) -> list[slice]:
        if not isinstance(self.X, np.ndarray) or not self.is_numeric:
            return [slice(0, self.n_rows)]
        firsts = range(0, self.n_rows, BLOCK_ROWS)
        return [slice(first, first + BLOCK_ROWS + overlap) for first in firsts]

    def _are_plain_numbers(self, columns: Iterable[int]) -> bool:
        """Return whether some columns are surely numbers, without reading each."""
        if library_of(self.X) != "pandas":
            return self.is_numeric
        if not self._dtypes:
            self._dtypes = self.X.dtypes.tolist()
        dtypes = (self._dtypes[self.position(column)] for column in columns)
        return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes)

    # What a fit learns from its table.

    def categories(self, weights: Array | None) -> dict[Label, Array]:
        """Return the categories of each ``Categorical`` column, in the rows that have weight."""
        found = {}
        for family, (column, *_), _ in self.design.terms:
            if isinstance(family, Categorical):
                label = self.design.labels[column]
                if family.categories is None:
                    found[label] = self._distinct(column, weights)
                else:
                    found[label] = _given(family.categories)
                if not len(found[label]):
                    raise ValueError(f"Column {label!r} of X has no observed value.")
        return found

    def _distinct(self, column: int, weights: Array | None) -> Array:
        if is_dask_array(self.X):
            values = require("dask.array", "dask").unique(self.X[:, column]).compute()
            values = values[values == values]
        else:
            parts = [
                self.column(column, rows).categories(None if weights is None else weights[rows] > 0)
                for rows in self._blocks()
            ]
            values = parts[0] if len(parts) == 1 else np.unique(np.concatenate(parts))
        if (
            values.dtype.kind == "f"
            and (self.is_numeric or not self.column(column).is_categorical)
            and (outside := _WHOLE.excludes(values.astype(float))).any()
        ):
            raise ValueError(
                f"Column {self.design.labels[column]!r} has {values[outside][0]:g}, but "
                "Categorical needs whole numbers or strings, unless it is given categories."
            )
        return as_categories(values.tolist())

    def levels(self) -> dict[Label, Array]:
        """Return the levels of each input that is text, boolean or of a categorical type."""
        uses = (use for use in self.design.uses if use.is_input and use.setting != "time")
        inputs = sorted({use.column for use in uses if not use.lag})
        if not inputs or self._are_plain_numbers(inputs):
            return {}
        found = {}
        for column in map(self.column, inputs):
            if (levels := column.levels()) is not None and len(levels):
                if len(levels) > min(max(self.n_rows // 2, _FEW_LEVELS), MOST_LEVELS):
                    raise ValueError(
                        f"The input {column.label!r} has {len(levels)} levels in {self.n_rows} "
                        f"rows, such as {levels[0]!r}. The limit is one for every two rows, and "
                        f"{MOST_LEVELS}. If it holds numbers, convert it. Or join the rare levels."
                    )
                found[column.label] = levels
        return found

    def refuse_categories_as_numbers(self) -> None:
        """Raise if a family would take the values of a categorical type for quantities."""
        uses = [use for use in self.design.uses if not use.is_input and use.support is not CODES]
        if self._are_plain_numbers(use.column for use in uses):
            return
        for use in uses:
            is_binary = use.support.whole and use.support.highest == 1
            if not is_binary and self.column(use.column).is_categorical:
                raise ValueError(
                    f"Column {self.design.labels[use.column]!r} has a categorical type, but "
                    f"{use.reader} needs {use.support.description}. Model it with Categorical or, "
                    "if it holds quantities, convert it to numbers."
                )

    # Sequences.

    def bounds(self, lengths: ArrayLike | None) -> Array:
        """Return each sequence's first row, then the number of rows."""
        bounds, column = as_bounds(lengths, self.n_rows), self.design.sequence
        if column is None:
            return np.array((0, self.n_rows), np.int64) if bounds is None else bounds
        if bounds is None:
            return self._bounds_of_ids(column)
        return np.union1d(bounds, self._bounds_of_ids(column)) if self.has(column) else bounds

    def runs(self, column: int) -> tuple[Array, list[object]]:
        """Return the bounds of the runs of rows that have one id, and each run's id."""
        firsts, ids = [], []
        for rows in self._blocks(overlap=1):
            label, values, missing, *_ = self.column(column, rows)
            if missing.any():
                kind = "sequence" if column == self.design.sequence else "group"
                row = rows.start + missing.argmax()
                raise ValueError(f"Column {label!r} has no {kind} id at row {row}.")
            changes = np.flatnonzero(np.append(rows.start == 0, values[1:] != values[:-1]))
            firsts.append(rows.start + changes)
            ids += values[changes].tolist()
        return np.concatenate((*firsts, [self.n_rows]), dtype=np.int64), ids

    def _bounds_of_ids(self, column: int) -> Array:
        bounds, ids = self.runs(column)
        if len(set(ids)) < len(ids):
            seen: dict[object, int] = {}
            again = next(i for i, name in enumerate(ids) if seen.setdefault(name, i) != i)
            raise ValueError(
                f"Sequence {ids[again]!r} of column {self.design.labels[column]!r} begins again at "
                f"row {bounds[again]}. Sort the rows so that each sequence's are together, in the "
                "order of time."
            )
        return bounds

    @functools.cached_property
    def times(self) -> Array:
        """The column of times: numbers, or NumPy's dates or durations."""
        assert self.design.time is not None
        return times_of(self.column(self.design.time))

    def steps(self, bounds: Array, earlier: Array | None = None) -> Array | None:
        """Return the time since the row before, as `steps_between` does, if the model has times."""
        design = self.design
        if design.time is None:
            return None
        label = design.labels[design.time]
        if unit_of(self.times) != design.time_unit:
            kinds = ["numbers", "dates"] if design.time_unit else ["dates", "numbers"]
            raise ValueError(
                f"Column {label!r} holds {kinds[0]}, but the model was fitted to {kinds[1]}, so "
                "their unit is not known. Give the times as they were in the fit."
            )
        return steps_between(self.times, bounds, label, earlier)

    # Cells.

    def numbers(self, weights: Array | None = None, steps: Array | None = None) -> Numbers:
        """Return an array of numbers as it is, and of any other table the columns in use.

        A model with times needs their `steps`, which become a further column.
        """
        if steps is None:
            return self._cells(self.design.uses, weights)
        source, picks = self._cells(self.design.uses[:-1], weights)
        if is_dask_array(source):
            column = require("dask.array", "dask").from_array(steps[:, None], (source.chunks[0], 1))
            return Numbers(np.hstack((source, column)), [*picks, Pick(source.shape[1])])
        used = sorted({pick.source for pick in picks})
        picks = [pick._replace(source=used.index(pick.source)) for pick in picks]
        return Numbers(np.column_stack((source[:, used], steps)), [*picks, Pick(len(used))])

    def _cells(self, uses: list[Use], weights: Array | None) -> Numbers:
        design = self.design
        if self.is_numeric and design.picks is not None:
            is_numpy = isinstance(self.X, np.ndarray)
            return Numbers(as_readable(self.X) if is_numpy else self.X, design.picks[: len(uses)])
        # Each column is read once, whatever its lags and however many families read it.
        keys = [(use.column, use.support is CODES, use.level) for use in uses]
        places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
        picks = [Pick(places[key], use.lag) for key, use in zip(keys, uses, strict=True)]
        columns = [column for column, is_coded, level in places if not is_coded and level is None]
        if len(columns) == len(places) and not self.is_numeric and self._are_plain_numbers(columns):
            return Numbers(self._block(columns), picks)
        source, codes = np.empty((self.n_rows, len(places))), {}
        for (column, is_coded, level), place in places.items():
            if is_coded:
                source[:, place] = self._category_codes(column, weights)
            elif level is None:
                source[:, place] = self.column(column).numbers()
            else:
                if column not in codes:
                    codes[column] = self.input(column)
                source[:, place] = indicator(codes[column], level)
        return Numbers(source, picks)

    def _block(self, columns: list[int]) -> Array:
        positions = [self.position(column) for column in columns]
        is_whole = positions == list(range(self.X.shape[1]))
        return np.ascontiguousarray(
            (self.X if is_whole else self.X.iloc[:, positions]).to_numpy(np.float64)
        )

    def input(self, column: int) -> Array:
        """Return an input's numbers or, if it has levels, each cell's position among them."""
        return input_cells(self.column(column), self.design)

    def _category_codes(self, column: int, weights: Array | None) -> Array:
        cells = self.column(column)
        codes = cells.codes(self.design.categories_of(column))
        if (unseen := codes < 0 if weights is None else (codes < 0) & (weights > 0)).any():
            row = int(unseen.argmax())
            raise unseen_category(cells.label, cells.cell(row), row)
        return codes


def input_cells(column: Column, design: Design) -> Array:
    """Return an input's numbers or, if it has levels, each cell's position among them."""
    levels = design.levels.get(column.label)
    if levels is None:
        return column.numbers().astype(float)
    codes = column.codes(levels)
    if (unseen := codes < 0).any():
        row = int(unseen.argmax())
        raise ValueError(
            f"The input {column.label!r} has the level {column.cell(row)!r} at row {row}, which "
            f"the model has not seen. It knows {levels.tolist()}."
        )
    return codes


def _given(categories: Any) -> Array:
    if isinstance(categories, str | set | frozenset) or not isinstance(categories, Iterable):
        raise ValueError(f"categories must be a list, got {categories!r}.")
    values = list(itertools.islice(categories, MOST_CATEGORIES + 1))
    if len(values) > MOST_CATEGORIES:
        raise ValueError(f"categories lists more than the limit of {MOST_CATEGORIES:,} values.")
    if any(isinstance(value, list | np.ndarray) for value in values):
        raise ValueError(f"categories must be a list of single values, got {categories!r}.")
    return as_categories(dict.fromkeys(values))


def unseen_category(label: Label, value: object, row: int) -> ValueError:
    """Return the error for a cell that is not among its column's categories."""
    return ValueError(
        f"Column {label!r} has the category {value!r} at row {row}, which the model has not seen. "
        "To allow for it, list all the categories in Categorical(categories=...)."
    )
