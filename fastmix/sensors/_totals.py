"""Placing what happened in the hours and days of the calendar."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmix._extras import require
from fastmix.plot._signals import Runs
from fastmix.sensors._clock import HOUR, Clock, clock_times
from fastmix.sensors._recording import Floats, Recording

# Stand-ins for a state's number, in the time that has no state.
NOT_WORN, IDLE = -1, -2
SET_APART = {NOT_WORN: "Not worn", IDLE: "Device idle"}


class Totals(ABC):
    """Totals by hour and day, for the findings in recordings or in a log."""

    recordings: Sequence[Clock]

    @property
    @abstractmethod
    def state_names(self) -> list[str]:
        """The name of each state."""

    @property
    @abstractmethod
    def periods(self) -> Any:
        """A data frame as from `periods_by_hour`, for all the recordings."""

    @property
    def hours(self) -> Any:
        """A data frame of totals by hour: ``recording, day, hour, activity, seconds``."""
        return self._totals(["recording", "day", "hour"])

    @property
    def days(self) -> Any:
        """A data frame of totals by day: ``recording, day, activity, seconds``."""
        return self._totals(["recording", "day"])

    @property
    def is_long(self) -> bool:
        """Whether any recording covers an hour, so that totals by hour and day tell something."""
        return bool(self.periods.groupby("recording")["seconds"].sum().max() >= HOUR)

    @property
    def activity_names(self) -> dict[int, str]:
        """The name of each state, and of each kind of time set apart that occurs."""
        apart = {n: name for n, name in SET_APART.items() if (self.periods["state"] == n).any()}
        return dict(enumerate(self.state_names)) | apart

    def seconds_by(self, *keys: str) -> Any:
        """Return the seconds in each state (columns), by some columns of `periods` (rows)."""
        rows = self.periods[list(keys)].drop_duplicates().set_index(list(keys)).index
        seconds = self.periods.groupby([*keys, "state"])["seconds"].sum().unstack(fill_value=0.0)
        return seconds.reindex(index=rows, columns=list(self.activity_names), fill_value=0.0)

    def _totals(self, keys: list[str]) -> Any:
        seconds = self.seconds_by(*keys)
        rows, states = np.nonzero(seconds.to_numpy())
        names = np.array(list(self.activity_names.values()), object)
        table = seconds.index[rows].to_frame(index=False)
        return table.assign(activity=names[states], seconds=seconds.to_numpy()[rows, states])


def with_time_set_apart(recording: Recording, segments: Any, unworn: Floats) -> tuple[Runs, float]:
    """Return a recording's segments, followed by the times when it was not worn or was idle."""
    idle = np.reshape(recording.idle, (-1, 2))
    # Edges come in pairs, so an odd number of them lies before a time inside a period.
    idle = idle[np.searchsorted(unworn.ravel(), idle.mean(axis=1)) % 2 == 0]
    start, end = np.vstack([segments[["start", "end"]].to_numpy(np.float64), unworn, idle]).T
    state = np.r_[segments["state"], [NOT_WORN] * len(unworn), [IDLE] * len(idle)].astype(np.intp)
    return Runs(start, end, state), start.min(initial=recording.time[0])


def periods_by_hour(recording: Clock, runs: Runs, origin: float) -> Any:
    """Return runs of states, cut where each hour starts. None begins before `origin`.

    The columns are ``recording, day, hour, state, seconds``, and ``time_of_day`` for the start
    in seconds. Without an epoch, days and hours count from the origin.
    """
    start, end, state = runs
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
    return require("pandas", "sensors").DataFrame(columns).iloc[np.lexsort([state[period], hour])]
