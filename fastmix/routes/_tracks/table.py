"""Reading trips from a table of fixes."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from fastmix._extras import require
from fastmix._io.cells import TimeColumn
from fastmix._io.tables import Table, open_table
from fastmix.routes._cleaning import split_trips, without_spikes
from fastmix.routes._trip import Trip, check_fixes, has_position, naming

_LATITUDES = ("lat", "latitude", "latitude deg", "lat deg", "gps lat", "location lat")
_LONGITUDES = (
    *("lon", "lng", "long", "longitude"),
    *("longitude deg", "lon deg", "gps lon", "location long"),
)
_TIMES = (
    *("timestamp", "datetime", "time", "utc", "time utc", "timestamp utc", "datetime utc"),
    *("local time", "unix time", "epoch", "time ms", "timestamp ms", "recorded at", "ts", "t"),
    *("utc time", "gps time", "date"),
)
_TRIPS = tuple(
    word + ending
    for word in ("trip", "journey", "track", "trajectory", "traj")
    for ending in ("id", "", "number", "no", "name")
)
MODES = ("mode", "transport mode", "transportation mode", "travel mode", "transport")
_DATES = ("date", "utc date", "date utc", "local date", "gps date")
_PEOPLE = tuple(word + end for word in ("user", "person", "vehicle", "veh") for end in ("id", ""))
_YEAR = 365 * 86400
_ID_REUSED_AFTER = 6 * 3600
_CLOCK = r"\d\d?:\d\d"
_REMEDY = "Write times as 2024-01-31 08:15:30, or as Unix seconds."


def read_csv(file: Path, timezone: str) -> list[Trip]:
    """Return the trips of a delimited file, whose times are in `timezone` unless they say."""
    require("pandas", "routes")
    table = open_table(file)
    lat = column_of(table, "latitude", _LATITUDES)
    lon = column_of(table, "longitude", _LONGITUDES)
    trip, mode, person = table.find(*_TRIPS), table.find(*MODES), table.find(*_PEOPLE)
    sides = {(lat, "S"): table.find("N/S"), (lon, "W"): table.find("E/W")}
    text = [column for column in (trip, mode, person, *sides.values()) if column]
    time, rows = _read_with_times(table, [lat, lon], text, timezone)
    for (column, negative), side in sides.items():
        if side:
            rows[column] = rows[column].mask(
                rows[side].str.upper() == negative, -rows[column].abs()
            )
    rows = rows[has_position(rows[lat], rows[lon])]
    if not len(rows):
        return []
    with naming(file):
        check_fixes(rows[time].values, rows[lat].values, rows[lon].values, "line", rows.index)
        _check_clock(rows[time].values, time)
        if trip and ((rows[trip] == "").all() or _is_heading(rows[trip], rows[time])):
            trip = None
        _check_trips(rows, trip, time, person)
    columns = [rows[column].to_numpy() for column in (time, lat, lon, mode) if column]
    if not trip:
        return split_trips(Trip(*columns))
    return [
        without_spikes(use)
        for name, members in rows.groupby(trip, observed=True).indices.items()
        for use in _uses_of_id(Trip(*(column[members] for column in columns), name=str(name)))
    ]


def column_of(table: Table, meaning: str, names: tuple[str, ...]) -> str:
    """Return the column with one of `names`, or say that none holds the `meaning`."""
    if column := table.find(*names):
        return column
    raise ValueError(
        f"{table.name}: no column holds the {meaning}. Name one {names[0]!r}. "
        f"The columns are {', '.join(map(repr, table.columns[:20]))}."
    )


def _read_with_times(
    table: Table, numbers: list[str], text: list[str], timezone: str
) -> tuple[str, Any]:
    """Return the name of the time column, and the rows with Unix seconds in it."""
    time, date = column_of(table, "time", _TIMES), table.find(*_DATES)
    zone = "UTC" if re.search("utc|gmt", time.casefold()) else timezone
    if date and date != time:
        rows = table.read(numbers=numbers, text=[*text, date, time])
        if rows[date].str.contains(r"[1-9]\d*:\d\d|:\d?[1-9]").any():  # a time besides midnight
            time, zone = date, "UTC" if re.search("utc|gmt", date.casefold()) else timezone
        elif rows[time].str.match(_CLOCK).any():
            with naming(table.name):
                return time, rows.assign(**{time: _on_dates(rows[date], rows[time], zone)})
    rows = table.read(numbers=numbers, times=[time], text=text, timezone=zone)
    if rows[time].median() < _YEAR and (
        date or table.read(text=[time])[time].str.match(_CLOCK).any()
    ):
        raise ValueError(f"{table.name}: column {time!r} gives no date and time. {_REMEDY}")
    return time, rows


def _on_dates(dates: Any, clock: Any, zone: str) -> Any:
    """Return the Unix seconds of dates joined to times of day, both as text."""
    days = dates.astype(str).str.replace(r"[ T]0?0:00(:00)?$", "", regex=True)
    days = days.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
    if (half := (days == "") != (clock == "")).any():
        raise ValueError(f"line {half.idxmax()}: the date or the time is missing.")
    if (serial := days.str.fullmatch(r"[\d,]+|\d+\.\d+")).any():
        line = serial.idxmax()
        raise ValueError(f"line {line}: {days[line]!r} is not a date. Write dates as 2024-01-31.")
    moments = TimeColumn("", ".", zone)
    moments.add(days + " " + clock.astype(str))
    return moments.seconds()


def _check_clock(seconds: np.ndarray, column: str) -> None:
    """Refuse numbers that pass for seconds but would put a whole trip into one instant."""
    moments = np.unique(seconds)
    in_spreadsheet_days = len(moments) > 1 and moments[0] > 20_000 and moments[-1] < 80_000
    if in_spreadsheet_days and np.median(np.diff(moments)) < 0.01:
        raise ValueError(f"column {column!r} seems to hold a spreadsheet's day numbers. {_REMEDY}")
    if len(seconds) > 5 * len(moments) and not (np.diff(moments) % 3600).any():
        raise ValueError(f"column {column!r} does not tell its fixes apart in time. {_REMEDY}")


def _is_heading(ids: Any, seconds: Any) -> bool:
    """Tell whether a column named "track" is, as receivers write it, the direction of travel."""
    if not re.fullmatch(r"track\s*([(\[].*)?", ids.name.casefold()):
        return False
    values = require("pandas", "routes").to_numeric(ids.astype(object), errors="coerce")
    degrees = values.to_numpy(float)[np.argsort(seconds.to_numpy(), kind="stable")]
    degrees = degrees[~np.isnan(degrees)]
    if not len(degrees) or degrees.min() < 0 or degrees.max() > 360:
        return False
    # An id is a whole number, and does not come back once another has followed it.
    return bool((degrees % 1).any() or np.count_nonzero(np.diff(degrees)) >= len(set(degrees)))


def _uses_of_id(fixes: Trip) -> list[Trip]:
    """Part the trips that share an id, as when a logger counts from 1 each day."""
    gaps = np.flatnonzero(np.diff(fixes.time) >= _ID_REUSED_AFTER) + 1
    if not len(gaps):
        return [fixes]
    trips = [fixes[rows] for rows in np.split(np.arange(len(fixes)), gaps)]
    for number, trip in enumerate(trips, 1):
        trip.name = f"{fixes.name}:{number}"
    return trips


def _check_trips(rows: Any, trip: str | None, time: str, person: str | None) -> None:
    if trip and (rows[trip] == "").any():
        raise ValueError(f"line {(rows[trip] == '').idxmax()}: the {trip!r} cell is empty.")
    trips = rows.groupby(trip or np.zeros(len(rows)), observed=True)
    if trips.ngroups > 1 and (trips[time].min() == 0).all():
        raise ValueError(f"column {time!r} counts from the start of each trip. {_REMEDY}")
    if (
        person
        and (rows[person].mask(rows[person] == "").groupby(trips.ngroup()).nunique() > 1).any()
    ):
        raise ValueError(f"column {person!r} shows several travellers. Give each their own file.")
