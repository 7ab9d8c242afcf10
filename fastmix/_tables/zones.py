"""Time zones: those that dates state, and placing local clock times in one."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np
from numpy.typing import NDArray

from fastmix._extras import require

Floats = NDArray[np.float64]

# A date and time, then the zone that follows it. Unix and Java put the year after the zone.
STATED_ZONE = re.compile(
    r"(?P<clock>.*?(?:\d:\d\d(?::\d\d)?|T\d{4}(?:\d\d)?)(?:\.\d+)?(?: ?[AaPp]\.?[Mm]\.?)?) ?"
    r"(?P<zone>(?:UTC|GMT)? ?[+-]\d\d?(?::?\d\d)?|[Zz]|(?![AP]M)[A-Z]{2,5})"
    r"(?: ?[(\[].*[)\]]| [A-Z]{3,5})?(?P<year> \d{4})?$"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OFFSET = re.compile(r"([+-])(\d\d??):?(\d\d)?$")
_LARGEST_OFFSET = 15 * 3600
_NEIGHBOURING = 120.0  # Seconds. Rows this close are one recording, even if out of order.


def find_zone(name: str | None) -> tzinfo:
    """Return the zone so named, in any letter case. UTC, the default, needs no database."""
    if not name or name == "UTC":
        return UTC
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError):
        for known in available_timezones():
            if known.casefold() == str(name).strip().replace(" ", "_").casefold():
                return ZoneInfo(known)
        raise ValueError(f"Unknown time zone {name!r}. Use a name such as Europe/Paris.") from None


def local_time(seconds: float, zone: tzinfo) -> datetime:
    """Return a Unix time in `zone`. On Windows, `fromtimestamp` refuses those before 1970."""
    return (_EPOCH + timedelta(seconds=seconds)).astimezone(zone)


def stated_offset(stated: str, zone: tzinfo) -> float:
    """Return the seconds by which a zone such as ``GMT+1`` is ahead of UTC, or NaN if unknown.

    An abbreviation such as CST means several zones, so it counts only if `zone` uses it.
    """
    if stated.upper() in ("Z", "UT", "UTC", "GMT"):
        return 0.0
    if parts := _OFFSET.search(stated):
        seconds = 3600 * int(parts[2]) + 60 * int(parts[3] or 0)
        if seconds > _LARGEST_OFFSET:
            return np.nan
        return -seconds if parts[1] == "-" else seconds
    for month in (1, 7):
        moment = datetime(datetime.now(UTC).year, month, 1, tzinfo=zone)
        if moment.tzname() == stated:
            return moment.replace(tzinfo=UTC).timestamp() - moment.timestamp()
    return np.nan


def local_offsets(clock: Floats, zone: tzinfo) -> Floats:
    """Return the seconds by which each local time, in the order recorded, is ahead of UTC.

    The order tells apart the two passes through the hour that repeats in autumn. A clock that
    runs straight through a change of summer time was not reset, and keeps its offset.
    """
    before, after = (_offsets(clock, zone, after_change) for after_change in (False, True))
    offsets = before.copy()
    edges = np.flatnonzero(np.diff(before != after, prepend=False, append=False))
    padded = np.r_[-np.inf, clock, np.inf]
    for first, stop in edges.reshape(-1, 2):
        steps = np.diff(padded[first : stop + 2])
        change = abs(before[first] - after[first])
        if (np.abs(steps) <= _NEIGHBOURING).all() and stop - first > 1:
            offsets[first:] = before[first]
            break
        if steps.min() < -_NEIGHBOURING and steps.min() >= -change:
            offsets[first + steps.argmin() : stop] = after[first]
        elif abs(steps[-1]) < abs(steps[0]):
            offsets[first:stop] = after[first]
    return offsets


def _offsets(clock: Floats, zone: tzinfo, after_change: bool) -> Floats:
    """Return offsets, taking a repeated or skipped time as before or after the change."""
    pandas = require("pandas", "sensors")
    local = pandas.DatetimeIndex(clock.astype("datetime64[s]"))
    zoned = local.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    offsets = np.array((local - zoned.tz_convert(None)).total_seconds())
    for row in np.flatnonzero(np.isnan(offsets)):
        moment = local[row].to_pydatetime().replace(tzinfo=zone, fold=int(after_change))
        offsets[row] = moment.utcoffset().total_seconds()
    return offsets
