"""Gathering one person's trips from files and folders."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from fastmix.routes._tracks.contents import NoTrackError, counted
from fastmix.routes._tracks.files import FileReader, check_size
from fastmix.routes._tracks.formats.geolife import LABELS_FILE
from fastmix.routes._tracks.formats.phyphox import CLOCK_FILE
from fastmix.routes._tracks.identify import is_track_name
from fastmix.routes._tracks.repeats import without_repeats
from fastmix.routes._trip import Trip

FilePath = str | os.PathLike[str]

_MOST_PASSED_NOTES = 10  # A folder may also hold thousands of photographs.
_MOST_CAUSES = 3


def read_trips(
    paths: FilePath | Iterable[FilePath],
    timezone: str = "UTC",
    *,
    columns: Mapping[str, str] | None = None,
    on_note: Callable[[str], object] = warnings.warn,
) -> list[Trip]:
    """Read trips from CSV, GPX, TCX, KML, FIT, NMEA and GeoLife files, sorted and without spikes.

    Fixes without trip ids are split by `split_trips` and numbered from 1. A trip that was
    recorded or exported twice is read once. A bad fix, an untimed track, and a file that holds no
    track beside others that do are skipped with a note.

    Parameters
    ----------
    paths : path or iterable of paths
        Files, or folders to search for such files.
    timezone : str, default="UTC"
        The zone of the times in a table or KML file that state none, such as "Europe/Paris".
    columns : dict, optional
        The headings of a table's "time", "lat", "lon", "date", "trip" or "mode", where they are
        not the usual ones. Without a header, the columns are "1", "2" and so on.
    on_note : callable, default=warnings.warn
        Is called with each note on what was skipped.

    Returns
    -------
    list of Trip
        In order of their start. A name that several files use becomes ``file:name``.

    Raises
    ------
    ValueError
        If a file cannot be read, or half of its fixes are bad. The message names the file and
        the cause.
    """
    reader = FileReader(timezone, {} if columns is None else columns)
    paths = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    found = without_repeats(_by_file(paths, reader))
    uses = Counter(trip.name for trip in found)
    for trip in found:
        if uses[trip.name] > 1:
            trip.name = f"{trip.source}:{trip.name}"
    for note in reader.notes:
        on_note(note)
    return sorted(found, key=lambda trip: (trip.time[0], trip.name))


def _by_file(paths: Sequence[Path], reader: FileReader) -> list[list[Trip]]:
    """Return the trips of each file, and note those that hold no track, unless none holds one."""
    by_file, causes = [], {}
    listed = {path: list(_files(path)) if path.is_dir() else [path] for path in paths}
    for file in chain.from_iterable(listed.values()):
        check_size(file)
    for path, files in listed.items():
        if not files:
            causes[path] = f"{path}: the folder holds no track."
        for file in files:
            try:
                by_file.append(reader.read(file, in_folder=file != path))
            except NoTrackError as error:
                causes[file] = str(error)
    # A file that is named as a track is the likelier to have been meant as one.
    passed = [causes[file] for file in sorted(causes, key=is_track_name, reverse=True)]
    if len(passed) == 1 and not by_file:
        raise ValueError(passed[0])
    if passed and not by_file:
        examples = " ".join(passed[:_MOST_CAUSES])
        raise ValueError(f"None of these {len(passed):,} files holds a track. {examples}")
    reader.notes += [f"Passed over {cause}" for cause in passed[:_MOST_PASSED_NOTES]]
    if more := passed[_MOST_PASSED_NOTES:]:
        reader.notes.append(f"Passed over {counted(len(more), 'more file')} without tracks.")
    return by_file


def _files(folder: Path) -> Iterator[Path]:
    for file in sorted(folder.rglob("*"), key=lambda file: file.parts):  # alike on every system
        goes_with_a_track = file.name == LABELS_FILE or file.match(str(CLOCK_FILE))
        if file.is_file() and not file.name.startswith(".") and not goes_with_a_track:
            yield file
