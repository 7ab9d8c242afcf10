"""Reading the trips of one file, whatever its format."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from fastmix._tables.zones import find_zone
from fastmix.routes._cleaning import split_trips, without_spikes
from fastmix.routes._tracks.contents import Contents, NoTrackError, Track
from fastmix.routes._tracks.formats import fit, geolife, markup, nmea, table
from fastmix.routes._tracks.formats.columns import check_named
from fastmix.routes._tracks.identify import FORMAT_NAMES, Format, identify
from fastmix.routes._tracks.repeats import without_repeats
from fastmix.routes._tracks.screening import usable_tracks
from fastmix.routes._trip import Trip

# Each holds several days at one fix a second. FIT is the densest, and the slowest to decode.
_LARGEST_MB = {Format.GPX: 200, Format.TCX: 200, Format.KML: 200, Format.NMEA: 500, Format.FIT: 30}
_ID_REUSED_AFTER = 6 * 3600


class FileReader:
    """Reads files with the same settings, and collects notes on the parts that it skips."""

    def __init__(self, timezone: str, columns: Mapping[str, str]) -> None:
        check_named(columns)
        self.notes: list[str] = []
        self._zone = find_zone(timezone)
        self._columns = columns
        self._labels_in = cache(geolife.read_labels)  # Thousands of .plt files may share one.

    def read(self, file: Path, *, in_folder: bool) -> list[Trip]:
        """Return the trips of `file`. Only one that was named alone is presumed to be a track."""
        try:
            contents = self._contents(file, in_folder)
            trips = _trips_in(usable_tracks(contents))
        except ValueError as error:
            cause = " ".join(str(error).removeprefix(f"{file}: ").split())
            kind = NoTrackError if isinstance(error, NoTrackError) else ValueError
            raise kind(f"{file}: {cause}") from None
        for number, trip in enumerate(trips, 1):
            trip.name, trip.source = trip.name or f"{contents.prefix}{number}", str(file)
        self.notes += [f"{file}: {note}" for note in contents.notes]
        return trips

    def _contents(self, file: Path, in_folder: bool) -> Contents:
        found = identify(file)
        if found is None and in_folder:
            return self._unknown_contents(file)
        match found:
            case Format.GPX:
                return markup.read_gpx(file)
            case Format.TCX:
                return markup.read_tcx(file)
            case Format.KML:
                return markup.read_kml(file, self._zone)
            case Format.FIT:
                return fit.read_fit(file)
            case Format.NMEA:
                return nmea.read_nmea(file)
            case Format.PLT:
                return geolife.read_plt(file, self._labels_in)
        return table.read_table(file, str(self._zone), self._columns)

    def _unknown_contents(self, file: Path) -> Contents:
        """Try a text file as a table. It is as likely to be prose, so a failure is no error."""
        if file.suffix.lower() != ".txt":
            raise NoTrackError(f"it is in none of the formats that are read: {FORMAT_NAMES}.")
        try:
            return table.read_table(file, str(self._zone), self._columns)
        except ValueError as error:
            raise NoTrackError(str(error)) from None


def check_size(file: Path) -> None:
    """Refuse a file that is too large for its format."""
    megabytes = file.stat().st_size / 2**20
    if megabytes <= min(_LARGEST_MB.values()):
        return
    with suppress(NoTrackError):
        if (found := identify(file)) in _LARGEST_MB and megabytes > _LARGEST_MB[found]:
            raise ValueError(
                f"{file}: it is over {_LARGEST_MB[found]} MB, the limit for {found.value}. Split "
                "it, or save it as CSV."
            )


def _trips_in(tracks: list[Track]) -> list[Trip]:
    by_track = [_trips_of(track) for track in tracks]
    if any(track.trip_id for track in tracks):  # Two ids are the user's word for two trips.
        return [trip for trips in by_track for trip in trips]
    return without_repeats(by_track)


def _trips_of(track: Track) -> list[Trip]:
    fixes = Trip(track.time, track.lat, track.lon, track.modes, name=track.trip_id)
    if not track.trip_id:
        return split_trips(fixes)
    return [without_spikes(use) for use in _uses_of_id(fixes)]


def _uses_of_id(fixes: Trip) -> list[Trip]:
    """Part the trips that share an id, as when a logger counts from 1 each day."""
    gaps = np.flatnonzero(np.diff(fixes.time) >= _ID_REUSED_AFTER) + 1
    if not len(gaps):
        return [fixes]
    trips = [fixes[rows] for rows in np.split(np.arange(len(fixes)), gaps)]
    for number, trip in enumerate(trips, 1):
        trip.name = f"{fixes.name}:{number}"
    return trips
