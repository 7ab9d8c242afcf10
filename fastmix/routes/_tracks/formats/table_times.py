"""Dating the rows of a table of fixes, or saying why its times are not dates."""

import re
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastmix._tables import Table
from fastmix._tables.cells import TimeColumn
from fastmix._tables.zones import stated_offset
from fastmix.routes._geo import Floats
from fastmix.routes._tracks.formats import phyphox
from fastmix.routes._tracks.formats.columns import Columns
from fastmix.routes._tracks.screening import GPS_BEGAN

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_CLOCK = r"\d\d?:\d\d"
_NOT_MIDNIGHT = r"[1-9]\d*:\d\d|:\d?[1-9]"
_SPREADSHEET_DAYS = (20_000, 80_000)  # The years 1954 to 2119.
_LONGEST_STEP_IN_DAYS = 0.01  # A quarter of an hour. As seconds, it is faster than any receiver.
_MOST_FIXES_AT_A_TIME = 5
_REMEDY = "Write times as 2024-01-31 08:15:30, or as Unix seconds."


class DatedRows(NamedTuple):
    """A table's rows, and their columns, of which `time` holds Unix seconds."""

    rows: "DataFrame"
    columns: Columns


def read_dated_rows(
    table: Table, *, columns: Columns, folder: Path, timezone: str, time_is_named: bool
) -> DatedRows:
    """Read the rows, dating them by one column, by two, or by phyphox's clock in `folder`."""
    time, date = columns.time, columns.date
    numbers = [columns.lat, columns.lon]
    text = [column for column in columns if column and column not in (*numbers, time, date)]
    if date and date != time:
        rows = table.read(numbers=numbers, text=[*text, date, time])
        if not time_is_named and rows[date].str.contains(_NOT_MIDNIGHT).any():
            time = date
        elif rows[time].str.match(_CLOCK).any():
            of_date = timezone if "local" in time.casefold() else _zone_of(date, timezone)
            rows[time] = _on_dates(rows[date], rows[time], _zone_of(time, of_date))
            return DatedRows(rows, columns)
    rows = table.read(numbers=numbers, times=[time], text=text, timezone=_zone_of(time, timezone))
    clock = folder / phyphox.CLOCK_FILE
    if rows[time].max() < GPS_BEGAN and clock.is_file():
        rows[time] = phyphox.unix_seconds(rows[time].to_numpy(), clock)
    return DatedRows(rows, columns._replace(time=time))


def check_clock(rows: "DataFrame", columns: Columns) -> None:
    """Refuse times that have no date, or that would put a whole trip into one instant."""
    seconds = rows[columns.time].dropna().to_numpy()
    moments = np.unique(seconds)
    if not len(moments):
        return
    column, steps = f"column {columns.time!r}", np.diff(moments)
    first_day, last_day = _SPREADSHEET_DAYS
    could_be_days = len(steps) and first_day < moments[0] and moments[-1] < last_day
    if could_be_days and np.median(steps) < _LONGEST_STEP_IN_DAYS:
        raise ValueError(f"{column} seems to hold a spreadsheet's day numbers. {_REMEDY}")
    if moments[-1] < GPS_BEGAN:
        raise ValueError(
            f"{column} gives no date and time, only a time of day or a count from the start of "
            f"each trip. {_REMEDY} A phyphox export needs its meta folder beside it."
        )
    if len(seconds) > _MOST_FIXES_AT_A_TIME * len(moments) and not (steps % 3600).any():
        raise ValueError(f"{column} does not tell its fixes apart in time. {_REMEDY}")


def _zone_of(heading: str, timezone: str) -> str:
    """Return the zone that a heading such as ``time (UTC+2)`` states, or else `timezone`."""
    stated = re.search(r"(?:UTC|GMT)(?: ?[+-]\d[\d:]*)?", heading.upper())
    if not stated:
        return timezone
    hours = stated_offset(stated[0], UTC) / 3600
    if not hours.is_integer():
        raise ValueError(f"column {heading!r}: take the zone out of it, and give --timezone.")
    return f"Etc/GMT{-hours:+.0f}" if hours else "UTC"  # These names have the opposite sign.


def _on_dates(dates: "Series", clock: "Series", zone: str) -> Floats:
    """Return the Unix seconds of dates joined to times of day, both as text."""
    days = dates.astype(str).str.replace(r"[ T]0?0:00(:00)?$", "", regex=True)
    days = days.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
    if (serial := days.str.fullmatch(r"[\d,]+|\d+\.\d+")).any():
        line = serial.idxmax()
        raise ValueError(f"line {line}: {days[line]!r} is not a date. Write dates as 2024-01-31.")
    moments = TimeColumn("", ".", zone)
    moments.add((days + " " + clock.astype(str)).mask((days == "") | (clock == ""), ""))
    return moments.seconds()
