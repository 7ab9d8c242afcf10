"""Cutting a trip into 40-second windows, each described by its speed and acceleration."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastmix.routes._geo import Floats, Integers, Point
from fastmix.routes._trip import Trip

_SAMPLE = 5.0  # Seconds between the fixes that speeds come from. Closer ones measure noise.
_WINDOW = 40.0
# Added before the logarithm, so that a receiver's drift at rest does not spread over decades.
_SPEED_FLOOR = 0.5
_ACCELERATION_FLOOR = 0.05


class Windows(NamedTuple):
    """The windows of a whole trip. Each starts at the fix where the one before it ends."""

    last_fixes: Integers  # (n_windows,)
    features: Floats  # (n_windows, 3)


class WindowCutter:
    """Cuts windows from fixes as they come."""

    def __init__(self) -> None:
        self._samples: list[tuple[float, Point]] = []

    def push(self, time: float, point: Point) -> Floats | None:
        """Take a fix, and return the features of the window that it completes, if it does."""
        samples = self._samples
        if samples and time - samples[-1][0] < _SAMPLE:
            return None
        samples.append((time, point))
        if len(samples) < 3 or time - samples[0][0] < _WINDOW:
            return None
        self._samples = samples[-1:]
        seconds = np.array([b - a for (a, _), (b, _) in pairwise(samples)])
        speeds = np.array([math.dist(a, b) for (_, a), (_, b) in pairwise(samples)]) / seconds
        acceleration = np.abs(np.diff(speeds) / (seconds[1:] + seconds[:-1]) * 2).mean()
        return np.log(
            [
                _SPEED_FLOOR + speeds @ seconds / seconds.sum(),
                _SPEED_FLOOR + speeds.max(),
                _ACCELERATION_FLOOR + acceleration,
            ]
        )


def windows_of(trip: Trip) -> Windows:
    """Return the windows of `trip`."""
    cutter, last_fixes, features = WindowCutter(), [], []
    for i, (time, point) in enumerate(zip(trip.time.tolist(), trip.points.tolist(), strict=True)):
        if (found := cutter.push(time, point)) is not None:
            last_fixes.append(i)
            features.append(found)
    return Windows(np.array(last_fixes, np.intp), np.reshape(features, (-1, 3)))
