"""Dropping GPS spikes, and splitting a recording into trips."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastmix.routes._geo import Floats, Point, distances, to_point
from fastmix.routes._trip import Trip

PAUSE = 300.0  # Seconds of gap or stay that end a trip.
STAY_RADIUS = 100.0
SHORTEST_TRIP = 200.0  # Metres from its start that a trip must reach.

# Mean speeds in m/s, along the straight line, at which a gap was spent travelling.
_TUNNEL_SPEED = 3.0  # A metro ride with its stations and stairs is seldom slower.
_LONGEST_TUNNEL = 3600.0  # Seconds. A longer gap at that speed could hide a visit.
_LONG_HAUL_SPEED = 15.0  # A train or a flight, however long.
_PACE_SPAN = 60.0  # Seconds beside a gap over which the traveller's own speed is taken.


class Fix(NamedTuple):
    """A fix, with its point in metres."""

    time: float
    lat: float
    lon: float
    mode: str
    point: Point


class SpikeFilter:
    """Holds back a fix that is too far for the present speed, until the next one settles it.

    Attributes
    ----------
    false_start : bool
        Whether the last call showed the very first fix to be the spike.
    """

    def __init__(self) -> None:
        self._last: Fix | None = None
        self._doubtful: Fix | None = None
        self._speed = 0.0
        self._n_passed = 0
        self.false_start = False

    def push(self, time: float, lat: float, lon: float, mode: str) -> list[Fix]:
        """Take a fix, later than all before it, and return those that can now be trusted."""
        fix = Fix(time, lat, lon, mode, to_point(lat, lon))
        last, doubtful = self._last, self._doubtful
        passed = []
        self._doubtful, self.false_start = None, False
        if last and doubtful and _apart(fix, doubtful) < _apart(fix, last):
            onward = _speed_between(doubtful, fix)
            self.false_start = self._n_passed == 1 and not _within_reach(last, doubtful, onward)
            passed.append(self._accept(doubtful))
        if self._last is None or _within_reach(self._last, fix, self._speed):
            passed.append(self._accept(fix))
        else:
            self._doubtful = fix
        return passed

    def _accept(self, fix: Fix) -> Fix:
        if self._last:
            self._speed = _speed_between(self._last, fix)
        self._last = fix
        self._n_passed += 1
        return fix


def without_spikes(trip: Trip) -> Trip:
    """Return `trip` without its single spikes."""
    spikes = SpikeFilter()
    times: list[float] = []
    for fix in trip:
        passed = spikes.push(*fix)
        if spikes.false_start:
            times.clear()
        times += [good.time for good in passed]
    return trip if len(times) == len(trip) else trip[np.searchsorted(trip.time, times)]


def goes_somewhere(trip: Trip) -> bool:
    """Return whether `trip` is more than the drift of a receiver at rest."""
    return _reach(trip) > SHORTEST_TRIP


def split_trips(recording: Trip) -> list[Trip]:
    """Split a recording at each five-minute gap, or stay within 100 m, and drop its spikes.

    A gap that was crossed at travel speed, as in a tunnel, stays in its trip.

    Parameters
    ----------
    recording : Trip
        Fixes that may span many trips.

    Returns
    -------
    list of Trip
        The stretches that get 200 m from their start. The last is kept however short it is if it
        follows a gap or has left a stay, as it may be a trip that has just begun.
    """
    stretches = _between_pauses(recording)
    trips = []
    for stretch in stretches:
        bounds = [0, *_arrivals_and_departures(stretch.time, stretch.points), len(stretch) - 1]
        pieces = [stretch[a : b + 1] for a, b in zip(bounds[::2], bounds[1::2], strict=True)]
        moving = [piece for piece in pieces if goes_somewhere(piece)]
        trips += moving
        last = pieces[-1]
        has_begun = not moving or _reach(last) > STAY_RADIUS
        if stretch is stretches[-1] and has_begun and not goes_somewhere(last):
            trips.append(last)
    return trips


def _between_pauses(recording: Trip) -> list[Trip]:
    """Return the stretches between the gaps that were not spent travelling, without spikes."""
    gaps = np.flatnonzero(np.diff(recording.time) >= PAUSE) + 1
    # Spikes go first, since a receiver's first fix after a gap is often far off.
    pieces = [without_spikes(recording[a:b]) for a, b in pairwise([0, *gaps, len(recording)])]
    stretches = [[pieces[0].time]]
    for before, after in pairwise(pieces):
        if not _travelled_between(before, after):
            stretches.append([])
        stretches[-1].append(after.time)
    return [recording[recording.time.searchsorted(np.concatenate(times))] for times in stretches]


def _travelled_between(before: Trip, after: Trip) -> bool:
    """Tell whether the gap between two stretches was spent on the way from one to the other."""
    seconds = after.time[0] - before.time[-1]
    metres = math.dist(before[-1:].points[0], after[:1].points[0])
    if metres <= SHORTEST_TRIP:
        return False
    if metres / seconds >= (_TUNNEL_SPEED if seconds <= _LONGEST_TUNNEL else _LONG_HAUL_SPEED):
        return True
    # Someone on foot is slower than that, so ask if their own pace left them time to stay.
    entering = before[before.time >= before.time[-1] - _PACE_SPAN]
    leaving = after[after.time <= after.time[0] + _PACE_SPAN]
    pace = max(_pace(entering), _pace(leaving))
    return pace > 0 and seconds - metres / pace < min(PAUSE, seconds / 2)


def _pace(trip: Trip) -> float:
    return _reach(trip) / (trip.time[-1] - trip.time[0]) if len(trip) > 1 else 0.0


def _arrivals_and_departures(time: Floats, points: Floats) -> Iterator[int]:
    later = np.searchsorted(time, time + PAUSE)
    long_enough = np.flatnonzero(later < len(time))
    back_near = distances(points[later[long_enough]], points[long_enough]) <= STAY_RADIUS
    resume = 0
    for first in long_enough[back_near].tolist():
        if first < resume:
            continue
        stop = later[first] + 1
        if distances(points[first:stop], points[first]).max() > STAY_RADIUS:
            continue
        # The first fix is on the way in, up to a radius short, so centre the stay afresh.
        centre = np.median(points[first:stop], axis=0)
        while stop < len(time) and math.dist(points[stop], centre) <= STAY_RADIUS:
            stop += 1
        offsets = distances(points[first:stop], centre)
        there = first + np.flatnonzero(offsets <= max(STAY_RADIUS / 4, offsets.min()))
        yield from (int(there[0]), int(there[-1]))
        resume = stop


def _reach(trip: Trip) -> float:
    points = trip.points
    return float(distances(points, points[0]).max())


def _apart(fix: Fix, other: Fix) -> float:
    return math.dist(fix.point, other.point)


def _speed_between(before: Fix, after: Fix) -> float:
    return _apart(before, after) / (after.time - before.time)


def _within_reach(before: Fix, after: Fix, speed: float) -> bool:
    """Allow 50 m of noise, and speeding up by half and then by 20 m/s."""
    return _apart(before, after) <= 50.0 + (after.time - before.time) * (20.0 + 1.5 * speed)
