"""Reading trips from CSV, GPX and GeoLife files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fastmix._extras import require
from fastmix._io.tables import open_table
from fastmix.routes._cleaning import split_trips
from fastmix.routes._geo import distances
from fastmix.routes._tracks.table import MODES, column_of, read_csv
from fastmix.routes._trip import Trip, check_fixes, has_position, naming
from fastmix.routes._zones import time_zone

FilePath = str | os.PathLike[str]

_SUFFIXES = (".csv", ".tsv", ".gpx", ".plt")
_SAME_FIX = 20.0  # Metres.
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
    timezone = time_zone(timezone).key
    by_span: dict[tuple[int, int], list[Trip]] = defaultdict(list)
    # Thousands of .plt files may share one file of labels.
    readers: dict[str, Any] = {".gpx": _read_gpx, ".plt": partial(_read_plt, cache(_read_labels))}
    for file in _files([paths] if isinstance(paths, str | os.PathLike) else paths):
        reader = readers.get(file.suffix.lower())
        trips = reader(file) if reader else read_csv(file, timezone)
        if not trips:
            raise ValueError(f"{file}: it holds no fix with a position and a time.")
        for number, trip in enumerate(trips, 1):
            trip.name, trip.source = trip.name or str(number), str(file)
        # Within one file, equal fixes under two ids are the user's word that they are two trips.
        for trip in [t for t in trips if not any(_same_way(t, old) for old in by_span[_span(t)])]:
            by_span[_span(trip)].append(trip)
    found = list(chain.from_iterable(by_span.values()))
    uses = Counter(trip.name for trip in found)
    for trip in found:
        if uses[trip.name] > 1:
            trip.name = f"{trip.source}:{trip.name}"
    return sorted(found, key=lambda trip: (trip.time[0], trip.name))


def _span(trip: Trip) -> tuple[int, int]:
    return int(trip.time[0]), int(trip.time[-1])


def _same_way(trip: Trip, other: Trip) -> bool:
    """Compare loosely, since a logger that writes two formats rounds differently in each."""
    ours, theirs = (t.points[[0, len(t) // 2, -1]] for t in (trip, other))
    return bool(distances(ours, theirs).max() < _SAME_FIX)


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


def _read_gpx(file: Path) -> list[Trip]:
    gpxpy = require("gpxpy", "routes")
    with naming(file):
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
            n_points += len(points)
            located = has_position(fixes[1], fixes[2])
            fixes, numbers = fixes[:, located], numbers[located]
            if not located.any():
                continue
            if np.isnan(fixes[0]).any():
                first = numbers[np.isnan(fixes[0])][0]
                raise ValueError(f"track point {first}: the time is missing or unreadable.")
            check_fixes(fixes[0], fixes[1], fixes[2], "track point", numbers)
            modes = [track.type] * len(numbers) if track.type else None
            trips += split_trips(Trip(fixes[0], fixes[1], fixes[2], modes))
    return trips


def _unix(moment: Any) -> float:
    # GPX times are in UTC unless they say otherwise.
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else np.nan


def _read_plt(read_labels: Callable[[Path], Any], file: Path) -> list[Trip]:
    pandas = require("pandas", "routes")
    with naming(file):
        with file.open(encoding="utf-8-sig") as text:
            n_header = 0 if re.match(r"\s*-?\d+\.\d+,", text.readline()) else 6
        names = ["lat", "lon", "zero", "feet", "days", "date", "clock"]
        cells = pandas.read_csv(
            file,
            skiprows=n_header,
            names=names,
            dtype=str,
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).dropna(how="all")
        lines = cells.index + n_header + 1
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
    time, lat, lon = (part[has_position(lat, lon)] for part in (time, lat, lon))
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
    start = column_of(table, "start", ("Start Time",))
    end = column_of(table, "end", ("End Time",))
    mode = column_of(table, "mode", MODES)
    rows = table.read(times=[start, end], text=[mode])
    return [rows[column].to_numpy() for column in (start, end, mode)]


def _modes_at(time: np.ndarray, starts: np.ndarray, ends: np.ndarray, names: np.ndarray) -> Any:
    modes = np.full(len(time), "", object)
    for i in np.flatnonzero((starts <= time.max()) & (ends >= time.min())):
        modes[(starts[i] <= time) & (time <= ends[i])] = names[i]
    return modes
