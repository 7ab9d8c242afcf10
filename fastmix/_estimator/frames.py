"""Data frames of any library, through narwhals, which imports none that the user has not."""

from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies

from fastmix._core.validation import Array

Label = str | int  # a column's name, or its position in a table without names

_LIBRARIES = {
    "pandas": dependencies.is_pandas_dataframe,
    "polars": dependencies.is_polars_dataframe,
    "pyarrow": dependencies.is_pyarrow_table,
}


def library_of(X: object) -> str | None:
    """Return the library whose frame `X` is, if it is one that `collected` can return."""
    if type(X) is np.ndarray:
        return None
    return next((library for library, owns in _LIBRARIES.items() if owns(X)), None)


def collected(X: Any) -> Any:
    """Return a lazy frame, such as Dask's, in memory. Anything else is returned as it is."""
    if isinstance(X, np.ndarray | list) or library_of(X):
        return X
    if hasattr(X, "compute") and hasattr(X, "columns"):  # narwhals leaves Dask to a plugin
        return X.compute()
    if type(X).__name__ == "RecordBatch":
        return nw.from_arrow(X, backend="pyarrow").to_native()
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return X
    return frame.to_native() if library_of(frame.to_native()) else frame.to_pandas()


def as_label(name: object) -> Label:
    """Return a column's name as an integer if it is one, and else as text."""
    if type(name) is str:
        return name
    return int(name) if isinstance(name, Integral) and not isinstance(name, bool) else str(name)


def labels_of(X: Any) -> list[Label] | None:
    """Return the names of a frame's columns, or None for an array."""
    library = library_of(X)
    if library is None:
        return None
    # narwhals would refuse a pandas frame in which a name repeats, even if nothing reads it.
    names = X.columns.tolist() if library == "pandas" else nw.from_native(X).columns
    return [as_label(name) for name in names]


def series_of(X: Any, position: int) -> nw.Series[Any]:
    """Return one column of a frame."""
    if library_of(X) == "pandas":
        return nw.from_native(X.iloc[:, position], series_only=True)
    return nw.from_native(X, eager_only=True)[:, position]


def rows_of(X: Any, index: Array) -> Any:
    """Return some rows of a frame or an array."""
    library = library_of(X)
    if library is None:
        return X[index]
    if library == "pandas":
        return X.iloc[index]
    return nw.from_native(X, eager_only=True)[index].to_native()


def new_frame(library: str, columns: Mapping[Label, Array]) -> Any:
    """Return a frame of the given library."""
    if library not in _LIBRARIES:
        raise ValueError(f"{library!r} is not a library of data frames.")
    cells: dict[Any, Any] = dict(columns)
    if library != "pandas":
        cells = {str(name): _as_cells(values) for name, values in cells.items()}
    return nw.from_dict(cells, backend=nw.Implementation.from_string(library)).to_native()  # type: ignore[arg-type]


def with_columns(X: Any, columns: Mapping[int, Array], *, coded: Collection[int] = ()) -> Any:
    """Return a copy of a frame, with other values in the columns at some positions.

    A pandas column whose position is among the `coded` keeps any categorical type.
    """
    if library_of(X) == "pandas":
        X = X.copy()
        for position, values in columns.items():
            dtype = X.dtypes.iloc[position]
            X.isetitem(position, values)
            if position in coded and dtype.name == "category":
                X.isetitem(position, X.iloc[:, position].astype(dtype))
        return X
    frame = nw.from_native(X, eager_only=True)
    return frame.with_columns(
        nw.new_series(frame.columns[position], _as_cells(values), backend=frame.implementation)
        for position, values in columns.items()
    ).to_native()


def _as_cells(values: Array) -> Any:
    """Return objects as a list, from which polars and Arrow find their type."""
    return values.tolist() if values.dtype == object else values
