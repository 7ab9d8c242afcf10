"""Placing what happened in the hours and days of the calendar."""

from typing import Any

import numpy as np

from fastmix._extras import require
from fastmix.sensors._clock import HOUR, clock_times
from fastmix.sensors._recording import Floats, Recording

# Stand-ins for a state's number, in the time that has no state.
NOT_WORN, IDLE = -1, -2
SET_APART = {NOT_WORN: "Not worn", IDLE: "Device idle"}


def periods_by_hour(recording: Recording, segments: Any, unworn: Floats) -> Any:
    """Return a recording's segments and the times set apart, cut where each hour starts.

    The columns are ``recording, day, hour, state, seconds``, and ``time_of_day`` for the start
    in seconds. Without an epoch, days and hours count from the recording's start.
    """
    pandas = require("pandas", "sensors")
    idle = np.reshape(recording.idle, (-1, 2))
    # Edges come in pairs, so an odd number of them lies before a time inside a period.
    idle = idle[np.searchsorted(unworn.ravel(), idle.mean(axis=1)) % 2 == 0]
    start, end = np.vstack([segments[["start", "end"]].to_numpy(np.float64), unworn, idle]).T
    state = np.r_[segments["state"], [NOT_WORN] * len(unworn), [IDLE] * len(idle)].astype(np.intp)

    origin = start.min(initial=recording.time[0])
    if recording.epoch is not None:
        first = clock_times(recording, [np.floor(origin)])[0]
        origin = np.floor(origin) - 60 * first.minute - first.second - first.microsecond / 1e6
    first_hour = np.floor((start - origin) / HOUR)
    counts = np.maximum(np.ceil((end - origin) / HOUR) - first_hour, 1).astype(np.intp)
    period = np.repeat(np.arange(len(start)), counts)
    hour = first_hour[period] + np.arange(len(period)) - (np.cumsum(counts) - counts)[period]
    hour_start = origin + HOUR * hour
    cut_start = np.maximum(start[period], hour_start)

    hours, which = np.unique(hour, return_inverse=True)
    if recording.epoch is None:
        days = [f"Day {number // 24 + 1:.0f}" for number in hours]
        names = [f"{number % 24:02.0f}:00" for number in hours]
        hour_of_day = hours % 24
    else:
        moments = clock_times(recording, origin + HOUR * hours + 1)  # Clear of rounding.
        days, names = moments.strftime("%Y-%m-%d"), moments.strftime("%H:%M")
        hour_of_day = moments.hour.to_numpy()
    columns = {
        "recording": recording.name,
        "day": np.array(days, object)[which],
        "hour": np.array(names, object)[which],
        "state": state[period],
        "seconds": np.minimum(end[period], hour_start + HOUR) - cut_start,
        "time_of_day": HOUR * hour_of_day[which] + cut_start - hour_start,
    }
    return pandas.DataFrame(columns).iloc[np.lexsort([state[period], hour])]
