"""The columns of pandas and polars frames, and of arrays of objects, as numbers or codes.

Neither library is imported unless a model was given one of its frames.
"""

import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmix._core.validation import Array
from fastmix._core.view import codes

Label = str | int  # a column's name, or its position in a table without names
LIBRARIES = ("pandas", "polars")


class Column(NamedTuple):
    """A column's cells, and which of them are missing."""

    label: Label
    values: Array
    missing: Array

    def numbers(self) -> Array:
        """Return the cells as numbers, with NaN for the missing ones."""
        if self.values.dtype.kind in "biuf":
            return self.values
        if self.values.dtype.kind not in "OUS":
            raise ValueError(self._not_a_number(0))
        cells = np.where(self.missing, np.nan, self.values.astype(object))
        try:
            return cells.astype(np.float64)
        except (TypeError, ValueError) as error:
            row = next(row for row, cell in enumerate(cells) if not _is_number(cell))
            raise type(error)(f"{self._not_a_number(row)} ({error})") from None

    def _not_a_number(self, row: int) -> str:
        return (
            f"Column {self.label!r} has {self.cell(row)!r} at row {row}, which is not a number. "
            "Name the columns to model, or model this one with Categorical."
        )

    def cell(self, row: int) -> object:
        """Return one cell as a plain Python value."""
        value = self.values[row]
        return value.item() if isinstance(value, np.generic) else value

    def categories(self) -> Array:
        """Return the distinct values, sorted."""
        present = self.values[~self.missing]
        if present.dtype.kind != "O":
            return np.unique(present)
        return as_categories(list(set(present.tolist())))

    def codes(self, categories: Array) -> Array:
        """Return each cell's position among the `categories`, -1 if absent, or NaN if missing."""
        if self.values.dtype.kind in "biuf" and categories.dtype.kind in "biuf":
            return codes(self.values, categories)
        positions = {category: code for code, category in enumerate(categories.tolist())}
        found = np.full(len(self.values), np.nan)
        found[~self.missing] = [positions.get(v, -1) for v in self.values[~self.missing].tolist()]
        return found


def as_categories(values: list[Any]) -> Array:
    """Return distinct values as a sorted array: of numbers if they all are, or else of objects."""
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if all(isinstance(value, int | float) for value in values):
        return np.unique(values)
    return np.array(sorted(set(values), key=str), object)


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


def library_of(X: object) -> str | None:
    """Return the library whose data frame `X` is, if any."""
    for cls in type(X).__mro__:
        library = cls.__module__.partition(".")[0]
        if cls.__name__ == "DataFrame" and library in LIBRARIES:
            return library
    return None


def names_of(X: Any) -> list[str] | None:
    """Return the names of a frame's columns, unless it has only numbers for them."""
    if library_of(X) is None or not any(isinstance(name, str) for name in X.columns):
        return None
    return [str(name) for name in X.columns]


def column_of(X: Any, position: int, label: Label) -> Column:
    """Return a column of a frame or of a NumPy array."""
    library = library_of(X)
    if library == "pandas":
        series = X.iloc[:, position]
        return Column(label, series.to_numpy(), np.asarray(series.array.isna()))
    if library == "polars":
        series = X.to_series(position)
        values, missing = series.to_numpy(), series.is_null().to_numpy()
        return Column(label, values, np.isnan(values) if values.dtype.kind == "f" else missing)
    values = X[:, position]
    if values.dtype.kind == "O":
        return Column(label, values, np.array([_is_missing(cell) for cell in values], bool))
    return Column(label, values, values != values)


def plain_numbers(X: Any, positions: list[int]) -> Array | None:
    """Return some columns of a pandas frame at once, if they all have NumPy's types of number."""
    if library_of(X) != "pandas":
        return None
    dtypes = X.dtypes.to_numpy()[positions]
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return None
    return np.ascontiguousarray(X.iloc[:, positions].to_numpy(np.float64))


def is_categorical(X: Any, position: int) -> bool:
    """Return whether a column has pandas' categorical type, whose values may be anything."""
    return library_of(X) == "pandas" and X.dtypes.iloc[position].name == "category"


def _is_missing(cell: object) -> bool:
    # pandas' NA is neither equal nor unequal to itself.
    return cell is None or ((cell == cell) is not True and (cell == cell) is not np.True_)


def new_frame(library: str, columns: Mapping[Label, Array]) -> Any:
    """Return a frame of the given library."""
    if library not in LIBRARIES:
        raise ValueError(f"{library!r} is not a library of data frames.")
    if library == "polars":
        columns = {name: v.tolist() if v.dtype == object else v for name, v in columns.items()}
    return importlib.import_module(library).DataFrame(columns)


def with_columns(X: Any, columns: Mapping[int, Array]) -> Any:
    """Return a copy of a frame, with other values in the columns at some positions."""
    if library_of(X) == "polars":
        return X.with_columns(new_frame("polars", {X.columns[j]: v for j, v in columns.items()}))
    X = X.copy()
    for position, values in columns.items():
        X.isetitem(position, values)
    return X
