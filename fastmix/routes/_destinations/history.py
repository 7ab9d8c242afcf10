"""Past trips as steps: all that a saved model keeps of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmix._io.expected import ArrayOf, check_holds
from fastmix.routes._cleaning import Fix
from fastmix.routes._destinations.steps import NO_ROAD, Stepper
from fastmix.routes._geo import Floats, Integers
from fastmix.routes._road_map import RoadMap
from fastmix.routes._trip import Trip


class History(NamedTuple):
    """Trips, and their roads laid end to end. Saved files hold these fields by name."""

    departures: Floats  # (n_trips,), Unix seconds
    starts: Floats  # (n_trips, 2), latitude and longitude
    ends: Floats  # (n_trips, 2)
    lengths: Integers  # (n_trips,), at least 1
    roads: np.ndarray  # (n_steps, 2), nodes; a trip's first step has NO_ROAD
    modes: np.ndarray  # (n_steps,), -1 for unknown

    def check(self, n_trips: int, n_modes: int) -> None:
        """Raise if a loaded history's arrays do not fit together."""
        n_steps = int(self.lengths.sum())
        check_holds(
            self,
            departures=ArrayOf((n_trips,), "f"),
            starts=ArrayOf((n_trips, 2)),
            ends=ArrayOf((n_trips, 2)),
            lengths=ArrayOf((n_trips,), "i", least=1),
            roads=ArrayOf((n_steps, 2), "i"),
            modes=ArrayOf((n_steps,), "i", least=-1, most=n_modes - 1),
        )


class Trace(NamedTuple):
    """One trip's roads. Nothing in it is learned, so it serves every fold of an evaluation."""

    trip: Trip
    roads: np.ndarray  # (n_steps, 2)
    fixes: Integers  # (n_steps,), the fix that settled each road


def trace(trip: Trip, road_map: RoadMap | None) -> Trace:
    """Follow a whole trip that has no spikes."""
    stepper = Stepper(road_map)
    roads, fixes = [NO_ROAD], [0]
    for i, (fix, point) in enumerate(zip(trip, trip.points.tolist(), strict=True)):
        steps = stepper.push(Fix(*fix, point), -1)
        for step in steps + stepper.finish() if i == len(trip) - 1 else steps:
            if step.road != roads[-1]:
                roads.append(step.road)
                fixes.append(i)
    return Trace(trip, np.array(roads, np.int64), np.array(fixes))


def history_of(traces: Sequence[Trace], modes: Sequence[Integers]) -> History:
    """Join traces, given the mode at each of their fixes."""
    trips = [trace.trip for trace in traces]
    step_modes = [by_fix[trace.fixes] for trace, by_fix in zip(traces, modes, strict=True)]
    return History(
        departures=np.array([trip.time[0] for trip in trips]),
        starts=np.array([(trip.lat[0], trip.lon[0]) for trip in trips]),
        ends=np.array([(trip.lat[-1], trip.lon[-1]) for trip in trips]),
        lengths=np.array([len(trace.roads) for trace in traces]),
        roads=np.concatenate([trace.roads for trace in traces]),
        modes=np.concatenate(step_modes).astype(np.int8),
    )
