"""What a trip's start place, local time and weekday say about where it goes."""

import numpy as np

from fastmix._tables.zones import find_zone, local_time
from fastmix.routes._geo import Floats, Point, distances

_NEAR_START = 800.0  # Metres at which a past start counts a quarter.
_NEAR_HOUR = 0.5  # Hours at which a past departure counts a half.
_HALF_LIFE = 120 * 86400.0  # Habits drift, so older trips count less.
_LEAST_RECENCY = 0.01


class Context:
    """Weighs past trips by how like a new one they began.

    Likeness falls smoothly with distance and clock time, so 08:59 and 09:01 are not strangers,
    as they would be in fixed bands.

    Attributes
    ----------
    recency : ndarray of shape (n_trips,)
        Each past trip's weight by its age, with a mean of 1.
    """

    def __init__(self, starts: Floats, departures: Floats, timezone: str) -> None:
        self._starts = starts
        self._zone = find_zone(timezone)
        self._hours, self._days = np.array([self._local(time) for time in departures]).T
        # The floor keeps one trip with a wrong, late clock from silencing all the others.
        recency = np.maximum(0.5 ** ((departures.max() - departures) / _HALF_LIFE), _LEAST_RECENCY)
        self.recency: Floats = recency / recency.mean()

    def weights(self, start: Point, time: float | None) -> Floats:
        """Return a distribution over past trips, by `start` and, unless it is None, `time`."""
        weights = self.recency / self.recency.sum()
        same_start = (1 + (distances(self._starts, start) / _NEAR_START) ** 2) ** -2
        if time is None:
            return self._back_off(same_start, weights, 8)
        hour, day = self._local(time)
        hours_apart = 12 - np.abs(12 - np.abs(self._hours - hour))
        same_day = 0.5 ** ((self._days != day) * 1.0 + ((self._days > 4) != (day > 4)))
        same_time = same_day / (1 + (hours_apart / _NEAR_HOUR) ** 2)
        weights = self._back_off(same_time, weights, 1)
        weights = self._back_off(same_start, weights, 8)
        return self._back_off(same_start * same_time, weights, 2)

    def _back_off(self, likeness: Floats, broader: Floats, strength: float) -> Floats:
        counts = self.recency * likeness
        return (counts + strength * broader) / (counts.sum() + strength)

    def _local(self, time: float) -> tuple[float, int]:
        moment = local_time(time, self._zone)
        return moment.hour + moment.minute / 60, moment.weekday()
