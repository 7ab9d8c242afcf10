"""FIT, the binary format of sports watches and bike computers."""

import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fastmix._extras import require
from fastmix.routes._tracks.contents import UNREADABLE, Contents, NoTrackError

_EPOCH = 631_065_600  # 1989-12-31 UTC, from which FIT counts seconds.
_FIRST_DATE = 0x10000000  # Smaller times count from when the device was switched on.
_DEGREES_IN_SEMICIRCLE = 180 / 2**31
_NO_MODE = ("generic", "transition", "multisport", "all")
# What fitdecode raises, besides its own errors, on records that contradict each other.
_DAMAGE = (ArithmeticError, AssertionError, LookupError, TypeError, ValueError, struct.error)


def read_fit(file: Path) -> Contents:
    """Read the records as one track, with each session's sport as its mode."""
    fixes, sessions, switched_on = [], [], 0.0
    for name, fields in _messages(file):
        if name == "record":
            lat, lon = (_number(fields.get(part)) for part in ("position_lat", "position_long"))
            time = _number(fields.get("timestamp"))
            fixes.append((time, lat * _DEGREES_IN_SEMICIRCLE, lon * _DEGREES_IN_SEMICIRCLE))
        elif name == "session":
            sport = fields.get("sport")
            mode = sport if isinstance(sport, str) and sport not in _NO_MODE else ""
            sessions.append((_number(fields.get("start_time")), mode))
        elif name == "timestamp_correlation" and not switched_on:
            switched_on = _switched_on(fields)
        elif name == "file_id" and fields.get("type") == "course":
            raise NoTrackError("it is a planned FIT course, with no times of travel.")
    contents = Contents("record")
    contents.add([(_unix_seconds(time, switched_on), lat, lon) for time, lat, lon in fixes])
    sessions = [(_unix_seconds(start, switched_on), mode) for start, mode in sessions]
    if fixes and any(mode for _, mode in sessions):
        starts, modes = zip(*sorted(sessions), strict=True)
        session_of = np.searchsorted(starts[1:], contents.tracks[0].time, "right")
        contents.tracks[0] = replace(contents.tracks[0], modes=np.array(modes, object)[session_of])
    return contents


def _messages(file: Path) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield the name and the standard fields of each message."""
    fitdecode = require("fitdecode", "routes")
    try:
        # Devices' private fields are often misdeclared, and the checksum catches real damage.
        with fitdecode.FitReader(
            file,
            processor=None,
            check_crc=fitdecode.CrcCheck.RAISE,
            error_handling=fitdecode.ErrorHandling.IGNORE,
        ) as reader:
            for frame in reader:
                if isinstance(frame, fitdecode.FitDataMessage):
                    # An app's own fields come last, and must not replace those of the same name.
                    yield frame.name, {part.name: part.value for part in reversed(frame.fields)}
    except fitdecode.FitEOFError:
        raise ValueError("it is cut short: the FIT records end early.") from None
    except fitdecode.FitCRCError:
        raise ValueError("it is damaged: its FIT checksum does not match.") from None
    except fitdecode.FitHeaderError:
        raise ValueError("it is not a FIT file, or a header is damaged or cut short.") from None
    except (fitdecode.FitError, *_DAMAGE):
        raise ValueError("it is damaged: its FIT records cannot be decoded.") from None


def _number(value: object) -> float:
    if value is None:
        return math.nan
    return float(value) if isinstance(value, int) else UNREADABLE


def _switched_on(correlation: dict[str, object]) -> float:
    """Return the Unix time at which the device's own count of seconds was zero, or else 0."""
    date, count = (_number(correlation.get(name)) for name in ("timestamp", "system_timestamp"))
    return _EPOCH + date - count if count < _FIRST_DATE <= date < math.inf else 0.0


def _unix_seconds(seconds: float, switched_on: float) -> float:
    return seconds + (switched_on if seconds < _FIRST_DATE else _EPOCH)
