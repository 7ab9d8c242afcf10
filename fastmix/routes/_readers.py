"""Reading trips from CSV, GPX and GeoLife files."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fastmix._extras import require
from fastmix._tables import Table, open_table
from fastmix.routes._cleaning import split_trips, without_spikes
from fastmix.routes._context import time_zone
from fastmix.routes._trip import Trip, check_fixes

FilePath = str | os.PathLike[str]

_LATITUDES = ("lat", "latitude", "latitude deg", "lat deg", "gps lat", "location lat")
_LONGITUDES = (
    *("lon", "lng", "long", "longitude"),
    *("longitude deg", "lon deg", "gps lon", "location long"),
)
_TIMES = (
    *("timestamp", "datetime", "time", "utc", "time utc", "timestamp utc", "datetime utc"),
    *("local time", "unix time", "epoch", "time ms", "timestamp ms", "recorded at", "ts", "t"),
    "date",
)
_TRIPS = tuple(
    word + ending
    for word in ("trip", "journey", "track", "trajectory", "traj")
    for ending in ("id", "", "number", "no", "name")
)
_MODES = ("mode", "transport mode", "transportation mode", "travel mode", "transport")
_SUFFIXES = (".csv", ".tsv", ".gpx", ".plt")
_DAY = 86400
# A GPX file is parsed whole, at about 20 bytes of memory for each of its own.
_LARGEST_GPX = 200 * 2**20


def read_trips(paths: FilePath | Iterable[FilePath], timezone: str = "UTC") -> list[Trip]:
    """Read trips from CSV, GPX and GeoLife ``.plt`` files, sorted and without spikes.

    Fixes without trip ids are split by `split_trips` and numbered from 1. A trip that is in
    several files is read once.

    Parameters
    ----------
    paths : path or iterable of paths
        Files, or folders to search for such files.
    timezone : str, default="UTC"
        The zone of the times in a CSV file that state none, such as "Europe/Paris".

    Returns
    -------
    list of Trip
        In order of their start. A name that several files use becomes ``file:name``.

    Raises
    ------
    ValueError
        If a file cannot be read. The message names the file and the cause.
    """
    time_zone(timezone)
    found: dict[tuple[bytes, ...], Trip] = {}
    # Thousands of .plt files may share one file of labels.
    readers: dict[str, Any] = {".gpx": _read_gpx, ".plt": partial(_read_plt, cache(_read_labels))}
    for file in _files([paths] if isinstance(paths, str | os.PathLike) else paths):
        reader = readers.get(file.suffix.lower())
        trips = reader(file) if reader else _read_csv(file, timezone)
        if not trips:
            raise ValueError(f"{file}: it holds no fix with a position and a time.")
        for number, trip in enumerate(trips, 1):
            trip.name, trip.source = trip.name or str(number), str(file)
        # Within one file, equal fixes under two ids are the user's word that they are two trips.
        keys = [(trip.time.tobytes(), trip.lat.tobytes(), trip.lon.tobytes()) for trip in trips]
        for key, trip in [pair for pair in zip(keys, trips, strict=True) if pair[0] not in found]:
            found[(*key, trip.name.encode()) if key in found else key] = trip
    uses = Counter(trip.name for trip in found.values())
    for trip in found.values():
        if uses[trip.name] > 1:
            trip.name = f"{trip.source}:{trip.name}"
    return sorted(found.values(), key=lambda trip: (trip.time[0], trip.name))


def _files(paths: Iterable[FilePath]) -> Iterator[Path]:
    for path in map(Path, paths):
        if not path.is_dir():
            yield path
            continue
        files = sorted(
            file
            for file in path.rglob("*")
            if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")
        )
        if not files:
            raise ValueError(f"{path}: the folder holds no CSV, GPX or .plt file.")
        yield from files


def _read_csv(file: Path, timezone: str) -> list[Trip]:
    require("pandas", "routes")
    table = open_table(file)
    lat = _column(table, "latitude", _LATITUDES)
    lon = _column(table, "longitude", _LONGITUDES)
    time = _column(table, "time", _TIMES)
    trip, mode = table.find(*_TRIPS), table.find(*_MODES)
    zone = "UTC" if "utc" in time.casefold() else timezone
    text = [column for column in (trip, mode) if column]
    rows = table.read(numbers=[lat, lon], times=[time], text=text, timezone=zone)
    date = table.find("date")
    if date and date != time and rows[time].median() < 365 * _DAY:
        rows[time] = _on_dates(table.read(times=[date])[date], rows[time], zone)
    rows = _with_position(rows, lat, lon)
    with _naming(file):
        check_fixes(rows[time].values, rows[lat].values, rows[lon].values, "line", rows.index)
        _check_clock(rows[time].values, time)
        if trip and (rows[trip] == "").all():
            trip = None
        if trip and (rows[trip] == "").any():
            raise ValueError(f"line {(rows[trip] == '').idxmax()}: the {trip!r} cell is empty.")
    columns = [rows[column].to_numpy() for column in (time, lat, lon, mode) if column]
    if not trip:
        return split_trips(Trip(*columns)) if len(rows) else []
    return [
        without_spikes(Trip(*(column[members] for column in columns), name=str(name)))
        for name, members in rows.groupby(trip, observed=True).indices.items()
    ]


def _column(table: Table, meaning: str, names: tuple[str, ...]) -> str:
    if column := table.find(*names):
        return column
    raise ValueError(
        f"{table.name}: no column holds the {meaning}. Name one {names[0]!r}. "
        f"The columns are {', '.join(map(repr, table.columns[:20]))}."
    )


def _check_clock(seconds: np.ndarray, column: str) -> None:
    """Refuse numbers that pass for seconds but would put a whole trip into one instant."""
    moments = np.unique(seconds)
    remedy = "Write times as 2024-01-31 08:15:30, or as Unix seconds."
    in_spreadsheet_days = len(moments) > 1 and moments[0] > 20_000 and moments[-1] < 80_000
    if in_spreadsheet_days and np.median(np.diff(moments)) < 0.01:
        raise ValueError(f"column {column!r} seems to hold a spreadsheet's day numbers. {remedy}")
    if len(seconds) > 5 * len(moments) and not (np.diff(moments) % 3600).any():
        raise ValueError(f"column {column!r} does not tell its fixes apart in time. {remedy}")


def _on_dates(dates: Any, clock: Any, zone: str) -> Any:
    """Join a column of dates to one of times of day, both in seconds."""
    pandas = require("pandas", "routes")
    local = pandas.to_datetime(dates.reindex(clock.index) + clock % _DAY, unit="s")
    summer = np.ones(len(local), bool)
    zoned = local.dt.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward")
    return (zoned - pandas.Timestamp(0, tz="UTC")).dt.total_seconds()


def _with_position(rows: Any, lat: str, lon: str) -> Any:
    """Drop the rows that loggers write when they have no fix: empty, or at exactly 0, 0."""
    position = rows[[lat, lon]]
    return rows[~(position.isna().all(axis=1) | (position == 0).all(axis=1))]


def _read_gpx(file: Path) -> list[Trip]:
    gpxpy = require("gpxpy", "routes")
    with _naming(file):
        if file.stat().st_size > _LARGEST_GPX:
            raise ValueError(f"it is over {_LARGEST_GPX >> 20} MB. Split it, or save it as CSV.")
        try:
            tracks = gpxpy.parse(file.read_text("utf-8-sig").lstrip()).tracks
        except gpxpy.gpx.GPXException as error:
            raise ValueError(f"it is not valid GPX. {error}") from None
        trips, n_points = [], 0
        for track in tracks:
            points = [point for segment in track.segments for point in segment.points]
            if not points:
                continue
            fixes = np.array([(_unix(p.time), p.latitude, p.longitude) for p in points]).T
            numbers = n_points + 1 + np.arange(len(points))
            if np.isnan(fixes[0]).any():
                first = numbers[np.isnan(fixes[0])][0]
                raise ValueError(f"track point {first}: the time is missing or unreadable.")
            check_fixes(fixes[0], fixes[1], fixes[2], "track point", numbers)
            n_points += len(points)
            modes = [track.type] * len(points) if track.type else None
            trips += split_trips(Trip(fixes[0], fixes[1], fixes[2], modes))
    return trips


def _unix(moment: Any) -> float:
    # GPX times are in UTC unless they say otherwise.
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else np.nan


def _read_plt(read_labels: Callable[[Path], Any], file: Path) -> list[Trip]:
    pandas = require("pandas", "routes")
    with _naming(file):
        names = ["lat", "lon", "zero", "feet", "days", "date", "clock"]
        cells = pandas.read_csv(
            file,
            skiprows=6,
            names=names,
            dtype=str,
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).dropna(how="all")
        lines = cells.index + 7
        spelled = cells["date"].str.strip() + " " + cells["clock"].str.strip()
        moments = pandas.to_datetime(spelled, format="%Y-%m-%d %H:%M:%S", errors="coerce")
        time = (moments - pandas.Timestamp(0)).dt.total_seconds().to_numpy()
        lat, lon = (
            pandas.to_numeric(cells[name], errors="coerce").to_numpy() for name in names[:2]
        )
        unread = np.isnan(time + lat + lon)
        if unread.any():
            raise ValueError(f"line {lines[unread][0]}: its position or time is unreadable.")
        check_fixes(time, lat, lon, "line", lines)
    if not len(time):
        return []
    beside = [folder / "labels.txt" for folder in list(file.absolute().parents)[:2]]
    labels = next((read_labels(path) for path in beside if path.is_file()), None)
    trips = split_trips(Trip(time, lat, lon, None if labels is None else _modes_at(time, *labels)))
    for number, trip in enumerate(trips, 1):
        trip.name = f"{file.stem}:{number}"
    return trips


def _read_labels(file: Path) -> list[np.ndarray]:
    """Return the start, end and mode of each stretch in GeoLife's ``labels.txt``."""
    table = open_table(file)
    start = _column(table, "start", ("Start Time",))
    end = _column(table, "end", ("End Time",))
    mode = _column(table, "mode", _MODES)
    rows = table.read(times=[start, end], text=[mode])
    return [rows[column].to_numpy() for column in (start, end, mode)]


def _modes_at(time: np.ndarray, starts: np.ndarray, ends: np.ndarray, names: np.ndarray) -> Any:
    modes = np.full(len(time), "", object)
    for i in np.flatnonzero((starts <= time.max()) & (ends >= time.min())):
        modes[(starts[i] <= time) & (time <= ends[i])] = names[i]
    return modes


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{file}: {' '.join(str(error).split())}") from None
