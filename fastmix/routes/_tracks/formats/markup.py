"""The XML formats: GPX, TCX and KML.

Tags are matched without their namespaces, of which each format has several versions.
"""

import codecs
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, XMLPullParser, iterparse
from xml.parsers.expat import errors

import numpy as np

from fastmix._tables.zones import local_offsets
from fastmix.routes._geo import Floats
from fastmix.routes._tracks.contents import UNREADABLE, Contents, RawFix, counted
from fastmix.routes._trip import is_in_range

_ENDS_EARLY = {
    errors.codes[message]
    for message in (
        errors.XML_ERROR_NO_ELEMENTS,
        errors.XML_ERROR_UNCLOSED_TOKEN,
        errors.XML_ERROR_PARTIAL_CHAR,
        errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
    )
}
# The parser raises the last two for an encoding that it does not know, or cannot use.
_PARSER_ERRORS = (ParseError, LookupError, ValueError)
_LONGEST_MARGIN = 4096  # Bytes of white space that may come before the XML.
_STATED_OFFSET = re.compile(r"[Zz]$|[Tt ].*[+-]\d")
_TCX_MODES = {"Biking": "cycling", "Running": "running"}  # As FIT and GPX files call them.


def root_tag(head: bytes) -> str | None:
    """Return the outermost tag of a file that starts with `head`, or None if it is not XML."""
    parser: XMLPullParser = XMLPullParser(["start"])
    with suppress(*_PARSER_ERRORS):
        parser.feed(head[_margin(head) :])
        for *_, element in parser.read_events():
            if isinstance(element, Element):
                return _name(element)
    return None


def read_gpx(file: Path) -> Contents:
    """Read each ``trk``, whose ``type`` is its mode."""
    contents, fixes, n_routes, n_stale = Contents("track point"), [], 0, 0
    for name, element in _elements(file, "GPX"):
        if name == "trkpt":
            time = _unix_seconds(_text(element, "time"))
            if _text(element, "fix") == "none":
                n_stale += 1
                fixes.append((time, math.nan, math.nan))
            else:
                fixes.append((time, _number(element.get("lat")), _number(element.get("lon"))))
            element.clear()
        elif name == "trk":
            kind = _text(element, "type")
            # A number, as Strava writes, is a private code that no other file would share.
            contents.add(fixes, mode="" if kind.isdigit() else kind)
            fixes = []
        elif name == "rte":
            n_routes += 1
    if n_stale:
        contents.notes.append(f"skipped {counted(n_stale, 'track point')} marked as having no fix.")
    contents.note_plans(n_routes, "planned route", "with no times of travel")
    return contents


def read_tcx(file: Path) -> Contents:
    """Read each ``Activity`` as one track, whatever its laps."""
    contents, fixes, n_courses = Contents("track point"), [], 0
    for name, element in _elements(file, "TCX"):
        if name == "Trackpoint":
            time = _unix_seconds(_text(element, "Time"))
            lat = _number(_text(element, "Position", "LatitudeDegrees"))
            lon = _number(_text(element, "Position", "LongitudeDegrees"))
            fixes.append((time, lat, lon))
            element.clear()
        elif name in ("Activity", "Run", "Transition"):  # Version 1 calls an activity a run.
            contents.add(fixes, mode=_TCX_MODES.get(element.get("Sport", ""), ""))
            fixes = []
        elif name == "Course":
            n_courses += 1
            fixes = []
    contents.note_plans(n_courses, "planned course", "with no times of travel")
    return contents


def read_kml(file: Path, zone: tzinfo) -> Contents:
    """Read the ``gx:Track`` elements of each ``Placemark`` as one track."""
    contents, n_lines = Contents("track point"), 0
    fixes: list[RawFix] = []
    for name, element in _elements(file, "KML"):
        if name == "Track":
            fixes += _kml_fixes(element, zone)
            element.clear()
        elif name == "Placemark":
            contents.add(fixes)
            fixes = []
        elif name == "LineString":
            n_lines += 1
            element.clear()
    contents.note_plans(n_lines, "drawn line", "without the times that a gx:Track has")
    return contents


def _kml_fixes(track: Element, zone: tzinfo) -> Iterator[RawFix]:
    times = [(child.text or "").strip() for child in track if _name(child) == "when"]
    positions = [child.text or "" for child in track if _name(child) == "coord"]
    if times and len(times) != len(positions):
        raise ValueError(
            f"a gx:Track has {len(times):,} times for {len(positions):,} positions, so they "
            "cannot be paired."
        )
    seconds = _in_zone(times or [""] * len(positions), zone)
    for time, position in zip(seconds, positions, strict=True):
        # Some apps part the numbers with commas, as the rest of KML does.
        parts = position.replace(", ", " ").split()
        lon, lat, *_ = [*(parts[0].split(",") if len(parts) == 1 else parts), "", ""]
        yield time, _number(lat), _number(lon)


def _in_zone(times: list[str], zone: tzinfo) -> Floats:
    """Return Unix seconds, taking the times that state no zone as local ones in order."""
    seconds = np.array([_unix_seconds(time) for time in times])
    is_local = np.array([not _STATED_OFFSET.search(time) for time in times], bool)
    is_local &= is_in_range(seconds, np.zeros(len(times)), np.zeros(len(times)))
    if is_local.any():
        seconds[is_local] -= local_offsets(seconds[is_local], zone)
    return seconds


def _elements(file: Path, format_name: str) -> Iterator[tuple[str, Element]]:
    """Yield each element with its name, once it is complete."""
    with file.open("rb") as stream:
        stream.seek(_margin(stream.read(_LONGEST_MARGIN)))
        try:
            for _, element in iterparse(stream):
                yield _name(element), element
        except _PARSER_ERRORS as error:
            ends_early = isinstance(error, ParseError) and error.code in _ENDS_EARLY
            cause = "it is cut short" if ends_early else error
            raise ValueError(f"it is not valid {format_name}: {cause}.") from None


def _margin(head: bytes) -> int:
    """Count the bytes before the XML. Strava starts with spaces, which the parser refuses."""
    return len(head) - len(head.removeprefix(codecs.BOM_UTF8).lstrip())


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _text(element: Element, *path: str) -> str:
    """Return the text of the descendant that `path` leads to, or "" if there is none."""
    for name in path:
        child = next((child for child in element if _name(child) == name), None)
        if child is None:
            return ""
        element = child
    return (element.text or "").strip()


def _number(text: str | None) -> float:
    try:
        return float(text) if text else math.nan
    except ValueError:
        return UNREADABLE


def _unix_seconds(text: str) -> float:
    """Return an ISO date and time, which is in UTC unless it states one."""
    if not text:
        return math.nan
    if len(text) <= len("2024-01-31"):  # A date alone would pass for midnight.
        return UNREADABLE
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        return UNREADABLE
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
