"""Showing a recording's times as people read them."""

from datetime import UTC, tzinfo
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from fastmix._extras import require

HOUR = 3600.0


class Clock(Protocol):
    """What places a recording's or a log's times on the calendar. `Recording` describes it."""

    name: str
    epoch: float | None
    timezone: tzinfo | None


def clock_times(recording: Clock, seconds: ArrayLike) -> Any:
    """Return times of a recording that has an epoch as a pandas.DatetimeIndex, to the millisecond.

    It has the recording's zone, or none if the zone of its clock is unknown.
    """
    unix = np.asarray(seconds, np.float64) + (recording.epoch or 0.0)
    moments = require("pandas", "sensors").DatetimeIndex((1000 * unix).round().astype("M8[ms]"))
    if recording.timezone is None:
        return moments
    return moments.tz_localize(UTC).tz_convert(recording.timezone)


def time_text(recording: Clock, seconds: float) -> str:
    """Return a time as a date and clock time or, without an epoch, in seconds."""
    if recording.epoch is None:
        return f"{seconds:.1f} s"
    return clock_times(recording, [seconds])[0].strftime("%Y-%m-%d %H:%M:%S")


def iso_times(recording: Clock, seconds: ArrayLike) -> Any:
    """Return times as ISO 8601 text, to the millisecond, with any zone's offset."""
    moments = clock_times(recording, seconds)
    return [moment.isoformat(timespec="milliseconds") for moment in moments]


def zone_text(recording: Clock) -> str:
    """Return the name of the clock that a recording's times are shown on."""
    return "the device's own clock" if recording.timezone is None else str(recording.timezone)


def duration_text(seconds: float) -> str:
    """Return a length of time in its two largest units."""
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    if seconds < 3599.5:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    return "{} h {} min".format(*divmod(round(seconds / 60), 60))


def hours_text(seconds: float) -> str:
    """Return a length of time as hours and minutes, such as 7:05, for a column of a table."""
    return "{}:{:02}".format(*divmod(round(seconds / 60), 60))
