"""One column of a user's table, as numbers or as codes of categories."""

import datetime
import itertools
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from fastmix._core.validation import Array
from fastmix._core.view import codes
from fastmix._estimator.frames import Label, library_of, series_of

NUMERIC = "biuf"  # NumPy's kinds of number


class Column(NamedTuple):
    """A column's cells. The missing ones are kept apart, since NaN would round large integers."""

    label: Label
    present: Array
    missing: Array
    is_categorical: bool = False  # by its type, so its values are names even if they are numbers
    order: Array | None = None  # the type's own categories

    def _with_gaps(self, values: Array) -> Array:
        if len(values) == len(self.missing):
            return values
        cells = np.full(len(self.missing), np.nan)
        cells[~self.missing] = values
        return cells

    def numbers(self) -> Array:
        """Return the cells as numbers, with NaN for the missing ones."""
        if self.present.dtype.kind in NUMERIC:
            return self._with_gaps(self.present)
        cells = as_objects(self.present)
        try:
            return self._with_gaps(cells.astype(np.float64))
        except (TypeError, ValueError) as error:
            at = next(at for at, cell in enumerate(cells) if not is_number(cell))
            message = self._not_a_number(int(np.flatnonzero(~self.missing)[at]))
            if isinstance(cells[at], datetime.date | datetime.timedelta):
                raise ValueError(message) from None
            raise type(error)(f"{message} ({error})") from None

    def _not_a_number(self, row: int) -> str:
        cell, shown = self.cell(row), repr
        if isinstance(cell, datetime.timedelta):
            shown, advice = str, "Convert durations to a unit, as with .dt.total_seconds()."
        elif isinstance(cell, datetime.date):
            shown, advice = str, "Name the columns to model, or convert dates to elapsed time."
        elif any(map(is_number, self.present)):
            advice = "Correct it, or mark it as missing."
        else:
            advice = "Name the columns to model, or model this one with Categorical."
        where = f"Column {self.label!r} has {shown(cell)} at row {row}"
        return f"{where}, which is not a number. {advice}"

    def cell(self, row: int) -> object:
        """Return one cell that is present, as a plain Python value."""
        at = row - np.count_nonzero(self.missing[:row])
        return as_objects(self.present[at : at + 1])[0]

    def categories(self, rows: Array | None = None) -> Array:
        """Return the distinct values, of a mask of `rows`: in the type's order, or else sorted."""
        present = self.present if rows is None else self.present[rows[~self.missing]]
        if self.order is None and present.dtype.kind in NUMERIC:
            return np.unique(present, return_counts=True)[0]  # by sorting, which beats hashing
        seen = set(as_objects(present if present.dtype == object else np.unique(present)).tolist())
        if self.order is not None:
            return as_categories(value for value in as_objects(self.order) if value in seen)
        return as_categories(sorted(seen, key=None if _are_all(seen, Real) else str))

    def levels(self) -> Array | None:
        """Return the levels of an input that holds no quantities, or else None."""
        kind = self.present.dtype.kind
        if self.is_categorical:
            return self.categories()
        if kind == "b" or (kind == "O" and _are_all(self.present, bool | np.bool_)):
            return np.array([False, True])
        if kind == "O" and _are_all(self.present, str):
            return self.categories()
        # An array of text can hold its numbers only as text.
        return self.categories() if kind in "US" and not is_number(self.present[0]) else None

    def codes(self, categories: Array) -> Array:
        """Return each cell's position among the `categories`, -1 if absent, or NaN if missing."""
        if self.present.dtype.kind in NUMERIC and categories.dtype.kind in NUMERIC:
            return self._with_gaps(codes(self.present, categories))
        kind = self.present.dtype.kind
        if kind in "mM" and categories.dtype.kind == "i":  # NumPy's nanoseconds, as plain values
            return self._with_gaps(
                codes(self.present.astype(f"{kind}8[ns]").view("i8"), categories)
            )
        positions = {in_utc(category): code for code, category in enumerate(categories.tolist())}
        positions |= {category: code for code, category in enumerate(categories.tolist())}
        found = map(positions.get, as_objects(self.present).tolist(), itertools.repeat(-1))
        return self._with_gaps(np.fromiter(found, float, len(self.present)))


def column_of(values: Array, label: Label) -> Column:
    """Return the column whose cells are in a one-dimensional array."""
    if values.dtype.kind == "O":
        missing = np.fromiter(map(_is_missing, values), bool, len(values))
    else:
        missing = values != values
    return Column(label, values[~missing] if missing.any() else values, missing)


def column_of_frame(X: Any, position: int, label: Label) -> Column:
    """Return a column of a data frame."""
    series = series_of(X, position)
    missing, dtype = np.array(series.is_null().to_numpy(), bool), series.dtype
    present = np.asarray((series.drop_nulls() if missing.any() else series).to_numpy())
    if present.dtype.kind == "f":  # outside pandas, NaN is not null
        is_nan = np.isnan(present)
        missing[~missing], present = is_nan, present[~is_nan]
    if not isinstance(dtype, nw.Categorical | nw.Enum):
        return Column(label, present, missing)
    order = None  # polars keeps all its unordered categories in one pool, as it met them
    if library_of(X) != "polars":
        order = np.asarray(series.cat.get_categories().to_numpy())
    elif isinstance(dtype, nw.Enum):
        order = np.array(dtype.categories, object)
    return Column(label, present, missing, is_categorical=True, order=order)


def as_categories(values: Iterable[Any]) -> Array:
    """Return values, in their order, as an array of numbers if one can hold them, or of objects."""
    plain = [value.item() if isinstance(value, np.generic) else value for value in values]
    if _are_all(plain, int | float) and (numbers := np.array(plain)).tolist() == plain:
        return numbers
    return np.fromiter(plain, object, len(plain))


def as_objects(values: Array) -> Array:
    """Return an array of plain Python values."""
    if (
        values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "ns"
    ):  # or integers result
        values = values.astype(f"{values.dtype.kind}8[us]")
    return values.astype(object, copy=False)


def in_utc(value: object) -> object:
    """Return a date with a zone as a frame's column of such dates is read: in UTC, without one."""
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.astimezone(datetime.UTC).replace(tzinfo=None)
    return value


def _are_all(cells: Any, kind: Any) -> bool:
    return len(cells) > 0 and all(issubclass(own, kind) for own in set(map(type, cells)))


def is_number(cell: Any) -> bool:
    """Return whether a cell is a number, or the text of one."""
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


def _is_missing(cell: object) -> bool:
    # pandas' NA is neither equal nor unequal to itself.
    return cell is None or ((cell == cell) is not True and (cell == cell) is not np.True_)
