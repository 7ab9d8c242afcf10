"""Finding the columns of a table of fixes, by their usual names or those that the user gives."""

from collections.abc import Mapping
from typing import NamedTuple

from fastmix._tables import Table
from fastmix.routes._tracks.contents import NoTrackError

_LATITUDES = (
    *("lat", "latitude", "latitude deg", "lat deg"),
    *("gps lat", "location lat", "location latitude"),
)
_LONGITUDES = (
    *("lon", "lng", "long", "longitude", "longitude deg", "lon deg"),
    *("gps lon", "location long", "location longitude"),
)
_TIMES = (
    *("timestamp", "datetime", "time", "utc", "time utc", "timestamp utc", "datetime utc"),
    *("utc time", "local time", "unix time", "epoch", "time ms", "timestamp ms", "recorded at"),
    *("ts", "t", "gps time", "date"),
)
_TRIPS = tuple(
    word + ending
    for word in ("trip", "journey", "track", "trajectory", "traj")
    for ending in ("id", "", "number", "no", "name")
)
MODES = ("mode", "transport mode", "transportation mode", "travel mode", "transport")
_DATES = ("date", "utc date", "date utc", "local date", "gps date")
_QUALITIES = (
    *("valid", "is valid", "gps valid", "fix", "gps fix", "has fix", "fix valid"),
    *("fix quality", "fix type", "fix status", "gps status", "status"),
)
_USUAL_NAMES = {
    "lat": _LATITUDES,
    "lon": _LONGITUDES,
    "time": _TIMES,
    "date": _DATES,
    "trip": _TRIPS,
    "mode": MODES,
}
_MOST_LISTED = 20


class Columns(NamedTuple):
    """The heading of each part of a fix, or None where the table lacks it."""

    lat: str
    lon: str
    time: str
    date: str | None
    trip: str | None
    mode: str | None
    quality: str | None
    north_south: str | None
    east_west: str | None


def check_named(named: Mapping[str, str]) -> None:
    """Refuse names for parts that a fix does not have."""
    if not isinstance(named, Mapping):
        raise TypeError(f"columns must be a dict such as {{'lat': 'y'}}, got {named!r}.")
    for part in named:
        if part not in _USUAL_NAMES:
            raise ValueError(f"columns may name {', '.join(_USUAL_NAMES)}, but got {part!r}.")


def find_columns(table: Table, named: Mapping[str, str]) -> Columns:
    """Return the columns of `table`, taking those in `named` at the user's word."""
    chosen = {part: _named_column(table, str(name)) for part, name in named.items()}
    if len(set(chosen.values())) < len(chosen):
        raise ValueError(f"each part of a fix needs its own column, but got {dict(named)}.")

    def usual(names: tuple[str, ...]) -> str | None:
        column = table.find(*names)
        return None if column in chosen.values() else column

    def optional(part: str) -> str | None:
        return chosen.get(part) or usual(_USUAL_NAMES[part])

    def required(part: str, meaning: str) -> str:
        if column := optional(part):
            return column
        raise NoTrackError(
            f"no column holds the {meaning}. Name it with --{part}-column. {_listed(table)}"
        )

    lat, lon = required("lat", "latitude"), required("lon", "longitude")
    time = required("time", "time")
    # Loggers write both the local and the UTC date, which differ for some hours of each day.
    own_date = usual((time.casefold().replace("time", "date"),))
    return Columns(
        lat=lat,
        lon=lon,
        time=time,
        date=own_date if own_date not in (None, time) and "date" not in named else optional("date"),
        trip=optional("trip"),
        mode=optional("mode"),
        quality=usual(_QUALITIES),
        north_south=table.find("N/S"),
        east_west=table.find("E/W"),
    )


def required_column(table: Table, meaning: str, names: tuple[str, ...]) -> str:
    """Return the column with one of `names`, in a table that goes with a track."""
    if column := table.find(*names):
        return column
    raise ValueError(
        f"{table.name}: no column holds the {meaning}. Name one {names[0]!r}. {_listed(table)}"
    )


def _named_column(table: Table, name: str) -> str:
    if column := name if name in table.columns else table.find(name):
        return column
    raise NoTrackError(f"no column is named {name!r}. {_listed(table)}")


def _listed(table: Table) -> str:
    return f"The columns are {', '.join(map(repr, table.columns[:_MOST_LISTED]))}."
