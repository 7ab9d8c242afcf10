"""Predictions for a trip under way."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmix.routes._cleaning import Fix, SpikeFilter
from fastmix.routes._destinations.learned import Learned
from fastmix.routes._destinations.steps import Step, Stepper
from fastmix.routes._geo import Floats, Point
from fastmix.routes._modes import ModeFollower
from fastmix.routes._trip import check_fix, mode_name, unix_seconds

_RECENT_STEPS = 8  # About a kilometre.


class Prediction:
    """Where a trip is going, as of one fix. `Tracker.update` and `RouteModel.predict` make it.

    Attributes
    ----------
    probabilities : ndarray of shape (n_places,)
        The chance that it ends at each of the model's ``places_``.
    elsewhere : float
        The chance that it ends at none of them. With `probabilities` it sums to 1.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.routes import RouteModel, Trip
    >>> way = np.linspace((60.17, 24.90), (60.19, 24.96), 80)  # latitudes and longitudes
    >>> seconds = 1_704_096_000 + 5 * np.arange(80)
    >>> trips = [Trip(seconds + 86400 * day, *way.T) for day in range(10)]
    >>> prediction = RouteModel().fit(trips).track().update(seconds[0], *way[0])
    >>> prediction.route()[-1].round(2)  # where the route ahead ends
    array([60.19, 24.96])
    """

    def __init__(
        self, learned: Learned, legs: Floats, point: Point, recent: tuple[Point, ...]
    ) -> None:
        self._learned, self._legs, self._point, self._recent = learned, legs, point, recent
        chances = learned.legs.by_destination(legs)
        self.probabilities: Floats = chances[:-1]
        self.elsewhere = float(chances[-1])

    @property
    def place(self) -> int:
        """The likeliest of the known places."""
        return int(self.probabilities.argmax())

    @property
    def unfamiliar(self) -> bool:
        """Whether most of the last kilometre was over 200 m from every past trip."""
        return self._learned.atlas.is_unknown(self._recent)

    def route(self, place: int | None = None) -> Floats:
        """Return the likely way ahead.

        Parameters
        ----------
        place : int, optional
            The destination. By default, the likeliest.

        Returns
        -------
        ndarray of shape (n_points, 2)
            Latitudes and longitudes, from the fix along roads of past trips to the place.
        """
        place = self.place if place is None else place
        if place not in range(len(self.probabilities)):
            raise ValueError(f"place must be 0 to {len(self.probabilities) - 1}, got {place!r}.")
        chances = np.where(self._learned.legs.destination == place, self._legs, -1.0)
        return self._learned.atlas.route(self._point, int(chances.argmax()))

    def __repr__(self) -> str:
        return f"<Prediction: place {self.place} with {self.probabilities[self.place]:.0%}>"


class Tracker:
    """Follows one trip, a fix at a time. `RouteModel.track` makes one.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.routes import RouteModel, Trip
    >>> way = np.linspace((60.17, 24.90), (60.19, 24.96), 80)  # latitudes and longitudes
    >>> seconds = 1_704_096_000 + 5 * np.arange(80)
    >>> trips = [Trip(seconds + 86400 * day, *way.T) for day in range(10)]
    >>> tracker = RouteModel().fit(trips).track()
    >>> for time, lat, lon, mode in trips[0][:20]:
    ...     prediction = tracker.update(time, lat, lon, mode)
    >>> prediction.place
    0
    """

    def __init__(self, learned: Learned) -> None:
        self._learned = learned
        self._follower = Follower(learned)
        self._time = -math.inf
        self._recent: deque[Point] = deque(maxlen=_RECENT_STEPS)
        self._filter: Any = None
        self._legs = np.empty(0)
        self._prediction: Any = None

    def update(self, time: Any, lat: float, lon: float, mode: str | None = None) -> Prediction:
        """Take the next fix, and return the prediction as of it.

        A fix that is no later than the last changes nothing. One that implies a leap is held
        back until the next shows whether it was a spike.

        Parameters
        ----------
        time : float or datetime
            Unix seconds, a datetime with a zone, or a ``datetime64`` in UTC.
        lat, lon : float
            Degrees north and east.
        mode : str, optional
            The transport mode, if it is known.
        """
        time, lat, lon = unix_seconds(time), float(lat), float(lon)
        check_fix(time, lat, lon)
        if time <= self._time:
            return self._prediction
        self._time = time
        learned, fix = self._learned, None
        for fix, is_first, steps in self._follower.push(time, lat, lon, mode_name(mode)):
            if is_first:
                self._filter = learned.chain.for_trip(fix.point, fix.time).stream()
                self._recent.clear()
            for step in steps:
                self._legs = self._filter.update(learned.chain.observation(step))[0]
            if steps and not (self._recent and math.dist(fix.point, self._recent[-1]) < 100):
                self._recent.append(fix.point)
        if fix:
            self._prediction = Prediction(learned, self._legs, fix.point, tuple(self._recent))
        return self._prediction


class Follower:
    """Turns raw fixes into steps, for the tracker and for the methods that it is compared with."""

    def __init__(self, learned: Learned) -> None:
        self._learned = learned
        self._spikes = SpikeFilter()
        self._is_first = True

    def push(
        self, time: float, lat: float, lon: float, mode: str
    ) -> Iterator[tuple[Fix, bool, list[Step]]]:
        """Yield each fix that can now be trusted, whether the trip starts there, and its steps."""
        fixes = self._spikes.push(time, lat, lon, mode)
        self._is_first |= self._spikes.false_start
        for fix in fixes:
            is_first, self._is_first = self._is_first, False
            if is_first:
                self._stepper = Stepper(self._learned.road_map)
                self._modes = ModeFollower(self._learned.classifier)
            number = self._modes.push(fix)
            yield fix, is_first, self._stepper.push(fix, number)
