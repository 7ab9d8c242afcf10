"""One trip's fixes."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix.routes._geo import Floats, to_points

# The lowest and highest value of each part of a fix. Times are the years 1900 to 2200.
_RANGES = {"time": (-2.209e9, 7.258e9), "latitude": (-90.0, 90.0), "longitude": (-180.0, 180.0)}


class Trip:
    """The GPS fixes of one trip, put in time order with one fix for each time.

    Parameters
    ----------
    time : array-like of shape (n_fixes,)
        Unix seconds, datetimes with a zone, or ``datetime64`` in UTC.
    lat, lon : array-like of shape (n_fixes,)
        Degrees north and east.
    modes : array-like of str of shape (n_fixes,), optional
        The transport mode at each fix, with "" where it is not known.
    name : str, default=""
        What results call the trip.
    source : str, default=""
        The file that it came from, for messages.

    Examples
    --------
    >>> from fastmix.routes import Trip
    >>> trip = Trip([1_704_096_005, 1_704_096_000], lat=[60.171, 60.170], lon=[24.901, 24.900])
    >>> trip.lat
    array([60.17 , 60.171])
    """

    def __init__(
        self,
        time: ArrayLike,
        lat: ArrayLike,
        lon: ArrayLike,
        modes: ArrayLike | None = None,
        *,
        name: str = "",
        source: str = "",
    ) -> None:
        time = np.asarray(time)
        if time.dtype.kind == "M":
            time = _since_1970(time)
        elif time.dtype == object and time.ndim == 1:
            time = [unix_seconds(moment) for moment in time]
        time, lat, lon = (np.asarray(part, np.float64) for part in (time, lat, lon))
        shapes = {
            time.shape,
            lat.shape,
            lon.shape,
            time.shape if modes is None else np.shape(modes),
        }
        if len(shapes) > 1 or time.ndim != 1 or not len(time):
            raise ValueError("A trip needs a time, lat and lon for each of one or more fixes.")
        _check_fixes(time, lat, lon)
        # Sorting on the position too makes the choice among repeats independent of row order.
        order = np.lexsort((lon, lat, time))
        order = order[np.diff(time[order], prepend=-np.inf) > 0]
        self.time: Floats = time[order]
        self.lat: Floats = lat[order]
        self.lon: Floats = lon[order]
        self.modes = None if modes is None else _mode_names(np.asarray(modes, object)[order])
        self.name, self.source = name, source

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Any) -> "Trip":
        """Return the trip made of the fixes that a slice or an index array picks."""
        modes = None if self.modes is None else self.modes[rows]
        time, lat, lon = self.time[rows], self.lat[rows], self.lon[rows]
        return Trip(time, lat, lon, modes, name=self.name, source=self.source)

    def __iter__(self) -> Iterator[tuple[float, float, float, str]]:
        """Yield each fix's time, latitude, longitude and mode."""
        modes = repeat("") if self.modes is None else self.modes.tolist()
        return zip(self.time.tolist(), self.lat.tolist(), self.lon.tolist(), modes, strict=False)

    def __repr__(self) -> str:
        return f"<Trip {self.name!r}: {len(self)} fixes over {self.time[-1] - self.time[0]:.0f} s>"

    @property
    def points(self) -> Floats:
        """The fixes in metres from the Earth's centre, of shape (n_fixes, 3)."""
        return to_points(self.lat, self.lon)


def unix_seconds(moment: Any) -> float:
    """Return the seconds of a number, a datetime with a zone, or a ``datetime64`` in UTC."""
    if isinstance(moment, datetime):
        if moment.tzinfo is None:
            raise ValueError(f"The time {moment} has no time zone. Give it one.")
        return moment.timestamp()
    return float(_since_1970(moment) if isinstance(moment, np.datetime64) else moment)


def has_position(lat: Any, lon: Any) -> Any:
    """Tell fixes from what loggers write when they have none: empty cells, or exactly 0, 0."""
    return ~((np.isnan(lat) & np.isnan(lon)) | ((lat == 0) & (lon == 0)))


def check_fix(time: float, lat: float, lon: float) -> None:
    """Refuse one fix if a part of it is missing or out of range."""
    for (part, (low, high)), value in zip(_RANGES.items(), (time, lat, lon), strict=True):
        if not low <= value <= high:
            if math.isnan(value):
                raise ValueError(f"the {part} is missing.")
            if math.isinf(value):
                raise ValueError(f"the {part} is unreadable.")
            allowed = "the years 1900 to 2200" if part == "time" else f"{low:g} to {high:g}"
            raise ValueError(f"the {part} {value:.10g} is out of range ({allowed}).")


def is_in_range(time: Floats, lat: Floats, lon: Floats) -> np.ndarray:
    """Tell the fixes that `check_fix` accepts."""
    good = np.ones(len(time), bool)
    for (low, high), values in zip(_RANGES.values(), (time, lat, lon), strict=True):
        good &= (low <= values) & (values <= high)
    return good


def plain_text(text: str) -> str:
    """Return the one form of a name whose accents and spaces can be encoded in several ways."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def mode_name(mode: object) -> str:
    """Return the one spelling of a transport mode, or "" if it is not known."""
    name = "" if mode is None else plain_text(str(mode).casefold())
    return "" if name in ("unknown", "nan", "<na>", "none", "null", "na", "n/a", "?", "-") else name


def sources_of(trips: Sequence[Trip]) -> str:
    """Return the start of a message that names the files `trips` came from."""
    files = list(dict.fromkeys(trip.source for trip in trips if trip.source))
    if len(files) > 3:
        return f"{', '.join(files[:2])} and {len(files) - 2} more files: "
    return f"{', '.join(files)}: " if files else ""


def _check_fixes(time: Floats, lat: Floats, lon: Floats) -> None:
    for row in np.flatnonzero(~is_in_range(time, lat, lon)):
        try:
            check_fix(time[row], lat[row], lon[row])
        except ValueError as error:
            raise ValueError(f"fix {row + 1}: {error}") from None


def _since_1970(moments: Any) -> Any:
    return (moments - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _mode_names(modes: np.ndarray) -> np.ndarray:
    names = {mode: mode_name(mode) for mode in set(modes)}
    return np.array([names[mode] for mode in modes], object)
