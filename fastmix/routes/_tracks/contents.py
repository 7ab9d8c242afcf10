"""What every format's reader returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fastmix.routes._geo import Floats, Integers

# A value that is there but cannot be read. NaN is one that the device left out.
UNREADABLE = math.inf

RawFix = tuple[float, float, float]  # Unix seconds, latitude and longitude.


class NoTrackError(ValueError):
    """The file holds no recorded track that is read, so beside others it is passed over."""


@dataclass(frozen=True)
class Track:
    """Fixes as they were written, good or bad.

    Attributes
    ----------
    time, lat, lon : ndarray of shape (n_fixes,)
    numbers : ndarray of shape (n_fixes,)
        Where each fix is in its file, for messages.
    modes : ndarray of shape (n_fixes,) or None
    trip_id : str
        If the file gives one, these fixes are one trip and are not split at stays.
    """

    time: Floats
    lat: Floats
    lon: Floats
    numbers: Integers
    modes: np.ndarray | None = None
    trip_id: str = ""

    def take(self, rows: np.ndarray) -> "Track":
        """Return the track of the fixes that a mask or an index array picks."""
        return replace(
            self,
            time=self.time[rows],
            lat=self.lat[rows],
            lon=self.lon[rows],
            numbers=self.numbers[rows],
            modes=None if self.modes is None else self.modes[rows],
        )


@dataclass
class Contents:
    """A file's tracks, and notes on what else it held.

    Attributes
    ----------
    unit : str
        What the tracks' `numbers` count, such as "line".
    prefix : str
        What the names of its trips start with.
    """

    unit: str
    tracks: list[Track] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    prefix: str = ""

    def add(self, fixes: Sequence[RawFix], mode: str = "") -> None:
        """Add a track, numbering its fixes on from those before it."""
        if not fixes:
            return
        time, lat, lon = np.transpose(fixes)
        first = self.tracks[-1].numbers[-1] + 1 if self.tracks else 1
        modes = np.full(len(fixes), mode, object) if mode else None
        self.tracks.append(Track(time, lat, lon, first + np.arange(len(fixes)), modes))

    def note_plans(self, count: int, noun: str, reason: str) -> None:
        """Note the lines that were drawn or planned and not travelled, or refuse a file of them."""
        if not count:
            return
        if not self.tracks:
            raise NoTrackError(f"it holds only {counted(count, noun)}, {reason}.")
        self.notes.append(f"skipped {counted(count, noun)}, {reason}.")


def counted(count: int, noun: str) -> str:
    """Return a phrase such as "1 track" or "2 tracks"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
