"""A column of times, and the steps between its rows."""

import datetime
from typing import Any

import numpy as np

from fastmix._composed.cells import NUMERIC, Column, in_utc, is_number
from fastmix._core.validation import Array, as_floats
from fastmix._estimator.frames import Label

SECONDS = "seconds"  # the unit of dates and durations


def times_of(column: Column) -> Array:
    """Return the cells as numbers, or as NumPy's dates or durations."""
    if column.missing.any():
        raise ValueError(f"Column {column.label!r} has no time at row {column.missing.argmax()}.")
    cells, first = column.present, column.present[0]
    if cells.dtype.kind in "mM":
        return cells + np.timedelta64(0, "s")  # which gives months and years a fixed length
    if cells.dtype.kind in "iu":
        return cells if cells.itemsize == 8 else cells.astype(np.int64)
    if cells.dtype.kind in NUMERIC or (is_number(first) and not isinstance(first, np.datetime64)):
        times = column.numbers().astype(float, copy=False)
        if (is_endless := np.isinf(times)).any():
            row = is_endless.argmax()
            raise ValueError(f"Column {column.label!r} has the time {times[row]} at row {row}.")
        return times
    if all(isinstance(cell, datetime.timedelta) for cell in cells):
        return cells.astype("m8[us]")
    dates = [_as_date(cell, column.label, row) for row, cell in enumerate(cells.tolist())]
    return np.array(dates, "M8[us]")


def _as_date(cell: Any, label: Label, row: int) -> object:
    if isinstance(cell, datetime.date | np.datetime64):
        return in_utc(cell)
    try:
        return in_utc(datetime.datetime.fromisoformat(cell.strip()))
    except (AttributeError, ValueError):
        raise ValueError(
            f"Column {label!r} has {cell!r} at row {row}, which is neither a number nor a date "
            "such as 2024-03-31 14:05. Convert the column, as with pandas.to_datetime."
        ) from None


def unit_of(times: Array) -> str | None:
    """Return the unit of the steps, or None if it is the user's own."""
    return SECONDS if times.dtype.kind in "mM" else None


def as_steps(name: str, value: Any, unit: str | None) -> Array:
    """Return an argument's lengths of time as numbers. Durations need a model with a `unit`."""
    steps = np.ravel(value)
    if steps.dtype == object and all(isinstance(step, datetime.timedelta) for step in steps):
        steps = steps.astype("m8[us]")
    if steps.dtype.kind in "mM":
        if unit is None or steps.dtype.kind == "M":
            wanted = "durations or seconds" if unit else "numbers, as the model's times were"
            raise ValueError(f"{name} must hold {wanted}, got {value!r}.")
        steps = (steps + np.timedelta64(0, "s")) / np.timedelta64(1, "s")
    steps = as_floats(name, steps)
    if not len(steps) or steps.min() < 0:
        raise ValueError(f"{name} must hold lengths of time that are not negative, got {value!r}.")
    return steps


def steps_between(times: Array, bounds: Array, label: Label, earlier: Array | None = None) -> Array:
    """Return the time from the row before to each row, or raise if it runs backwards.

    A sequence's first row has a step of zero, or else follows its time in `earlier`.
    """
    before = np.roll(times, 1)
    if earlier is not None:
        before = before.astype(np.result_type(before, earlier))
    before[bounds[:-1]] = times[bounds[:-1]] if earlier is None else earlier
    if (is_back := times < before).any():
        row = is_back.argmax()
        raise ValueError(
            f"Column {label!r} runs backwards at row {row}: {times[row]} follows {before[row]}. "
            "Sort each sequence's rows by time or, if a new sequence begins there, say so with "
            "sequence= or lengths."
        )
    steps = times - before  # before any rounding, since times can be long integers
    return steps / np.timedelta64(1, "s") if unit_of(times) else steps.astype(float, copy=False)
