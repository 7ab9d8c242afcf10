"""Telling a file's format from its first bytes and its name."""

import re
from enum import Enum
from pathlib import Path

from fastmix._tables.other_formats import describe_other_format
from fastmix.routes._tracks.contents import NoTrackError
from fastmix.routes._tracks.formats.markup import root_tag


class Format(Enum):
    """The formats that are read, by the names that messages use."""

    TABLE = "CSV"
    GPX = "GPX"
    TCX = "TCX"
    KML = "KML"
    FIT = "FIT"
    NMEA = "NMEA"
    PLT = ".plt"


FORMAT_NAMES = ", ".join(known.value for known in Format)
_BY_SUFFIX = {
    ".csv": Format.TABLE,
    ".tsv": Format.TABLE,
    ".gpx": Format.GPX,
    ".tcx": Format.TCX,
    ".kml": Format.KML,
    ".fit": Format.FIT,
    ".nmea": Format.NMEA,
    ".plt": Format.PLT,
}
_BY_ROOT_TAG = {"gpx": Format.GPX, "TrainingCenterDatabase": Format.TCX, "kml": Format.KML}
_HEAD_BYTES = 1 << 14

_SENTENCE = rb"\$[A-Z]{2}(?:RMC|GGA|GLL|GNS|GSA|GSV|VTG|ZDA|TXT),"
_CONVERT = "which is not read. Convert it to GPX or CSV"
_NO_POSITIONS = "which holds no positions"
_SPREADSHEET = "a spreadsheet, which is not read. Save it as CSV"
_MAP = "an OpenStreetMap extract. Give it with --map"
_JSON_START = rb"(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{"
_GOOGLE_KEYS = rb"timelineObjects|semanticSegments|locations|rawSignals|timelinePath|topCandidate"
# Suffixes are asked first, since several of these formats are zip archives inside.
_UNREAD_SUFFIXES = {
    ".kmz": "a KMZ archive. Unzip it, and give the KML file inside",
    ".gt3x": f"an ActiGraph recording, {_NO_POSITIONS}",
    ".agd": f"an ActiGraph recording, {_NO_POSITIONS}",
    ".igc": f"an IGC flight log, {_CONVERT}",
    ".gpkg": f"a GeoPackage, {_CONVERT}",
    ".shp": f"a shapefile, {_CONVERT}",
    ".npz": "a model or a NumPy archive, not a track",
    **dict.fromkeys((".xlsx", ".xls", ".ods"), _SPREADSHEET),
    **dict.fromkeys((".osm", ".pbf"), _MAP),
}
_UNREAD_STARTS = {
    _JSON_START + rb'.*"(?:' + _GOOGLE_KEYS + rb')"': f"a Google Timeline export, {_CONVERT}",
    _JSON_START + rb'.*"(?:FeatureCollection|coordinates)"': f"GeoJSON, {_CONVERT}",
    _JSON_START + rb'\s*"': f"JSON, {_CONVERT}",
    rb"MD\xfc\x03": f"an Axivity recording, {_NO_POSITIONS}",
    rb"Device Identity\s": f"a GENEActiv recording, {_NO_POSITIONS}",
    rb"[^\n]*Created By ActiGraph": f"an ActiGraph recording, {_NO_POSITIONS}",
    rb"MsRcf": f"a Garmin GDB database, {_CONVERT}",
}


def identify(file: Path) -> Format | None:
    """Return the format of `file`, or None if nothing shows it. Refuse those that are not read."""
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    suffix = file.suffix.lower()
    if not head:
        raise NoTrackError("the file is empty.")
    if head[8:12] == b".FIT":
        return Format.FIT
    if suffix in _UNREAD_SUFFIXES:
        raise NoTrackError(f"it is {_UNREAD_SUFFIXES[suffix]}.")
    for start, what in _UNREAD_STARTS.items():
        if re.match(start, head, re.DOTALL):
            raise NoTrackError(f"it is {what}.")
    if other := describe_other_format(head):
        raise NoTrackError(other)
    named = _BY_SUFFIX.get(suffix)
    root = root_tag(head)
    if root in _BY_ROOT_TAG:
        return _BY_ROOT_TAG[root]
    if root and named is not Format.TABLE:
        raise NoTrackError(f"it is XML that starts with <{root}>, not GPX, TCX or KML.")
    # A table may keep each sentence in a column, beside what was read from it.
    if re.search(rb"(?m)^" + _SENTENCE if named else _SENTENCE, head):
        return Format.NMEA
    return named


def is_track_name(file: Path) -> bool:
    """Return whether `file` is named as a track is."""
    return file.suffix.lower() in _BY_SUFFIX
