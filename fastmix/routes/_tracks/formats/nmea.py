"""NMEA 0183, the sentences that receivers send."""

import re
from pathlib import Path
from types import ModuleType

import numpy as np

from fastmix._extras import require
from fastmix.routes._tracks.contents import UNREADABLE, Contents, NoTrackError, RawFix, Track

# Loggers may put their own text around a sentence. A talker that starts with P is a maker's own.
_RMC = re.compile(r"\$[A-OQ-Z][A-Z]RMC,[^$*\r\n]*(?:\*[0-9A-Fa-f]{2})?")
_CHECKSUM = re.compile(r"\*[0-9A-Fa-f]{2}")
_LATITUDE = re.compile(r"\d{1,2}[0-5]\d\.\d+,[NS]")
_LONGITUDE = re.compile(r"\d{1,3}[0-5]\d\.\d+,[EW]")
_CLOCK_AND_DATE = re.compile(r"\d{6}(\.\d+)?,\d{6}")
_DATE_FIELD = 8
_DAMAGED = (UNREADABLE, UNREADABLE, UNREADABLE)


def read_nmea(file: Path) -> Contents:
    """Read the RMC sentences, which alone have a date with their position, as one track."""
    pynmea2 = require("pynmea2", "routes")
    contents, fixes, lines = Contents("line"), [], []
    has_rmc = has_checksums = False
    # Sentences are ASCII, and this encoding lets noise and binary messages between them pass.
    with file.open(encoding="latin-1") as text:
        for number, line in enumerate(text, 1):
            for sentence in _RMC.findall(line):
                has_rmc = True
                has_checksums |= "*" in sentence
                if fix := _fix(pynmea2, sentence, needs_checksum=has_checksums):
                    fixes.append(fix)
                    lines.append(number)
    if not has_rmc:
        raise NoTrackError("it has no NMEA RMC sentences, which give a fix its date.")
    # A log ends wherever the power went, and the sentences before that are whole.
    _, dollar, last = line.rpartition("$")
    if dollar and not _CHECKSUM.search(last) and (has_checksums or not last.endswith("\n")):
        contents.notes.append("it is cut short: its last sentence is incomplete.")
    if fixes:
        time, lat, lon = np.transpose(fixes)
        contents.tracks.append(Track(time, lat, lon, np.array(lines)))
    return contents


def _fix(pynmea2: ModuleType, sentence: str, needs_checksum: bool) -> RawFix | None:
    """Return the fix in an RMC sentence, or None if the receiver had none."""
    try:
        rmc = pynmea2.parse(sentence, check=needs_checksum)
        # Not `is_valid`, which refuses receivers that only decline to vouch for safe navigation.
        if rmc.status == "V" or rmc.mode_indicator == "N":
            return None
        # pynmea2 reads an empty position as 0 degrees, and a date that lacks a digit as another.
        is_whole = (
            _LATITUDE.fullmatch(f"{rmc.lat},{rmc.lat_dir}")
            and _LONGITUDE.fullmatch(f"{rmc.lon},{rmc.lon_dir}")
            and _CLOCK_AND_DATE.fullmatch(f"{rmc.data[0]},{rmc.data[_DATE_FIELD]}")
        )
        return (rmc.datetime.timestamp(), rmc.latitude, rmc.longitude) if is_whole else _DAMAGED
    except (ValueError, TypeError, IndexError):
        return _DAMAGED
