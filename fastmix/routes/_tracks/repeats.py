"""Joining the copies of a trip that was recorded or exported more than once."""

from collections.abc import Sequence

import numpy as np

from fastmix.routes._geo import distances
from fastmix.routes._trip import Trip

_SAME_PLACE = 50.0  # Metres by which two receivers, or two roundings of the time, may differ.
_ROUNDING = 1.0  # Seconds. Some formats keep only whole ones.


def without_repeats(groups: Sequence[Sequence[Trip]]) -> list[Trip]:
    """Return each trip once, in order of start. The trips of one group are known to differ."""
    ordered = [(trip, number) for number, group in enumerate(groups) for trip in group]
    ordered.sort(key=lambda pair: pair[0].time[0])
    if len(groups) == 1:
        return [trip for trip, _ in ordered]
    kept: list[tuple[Trip, set[int]]] = []
    under_way: list[int] = []
    for trip, group in ordered:
        under_way = [i for i in under_way if kept[i][0].time[-1] + _ROUNDING >= trip.time[0]]
        for i in under_way:
            earlier, its_groups = kept[i]
            if its_groups != {group} and _are_one(earlier, trip):
                # On a tie, the group that was given first is kept.
                pair = (earlier, trip) if min(its_groups) <= group else (trip, earlier)
                kept[i] = _joined(*pair), its_groups | {group}
                break
        else:
            under_way.append(len(kept))
            kept.append((trip, {group}))
    return [trip for trip, _ in kept]


def _are_one(trip: Trip, other: Trip) -> bool:
    """Tell whether two trips are in the same places at the same times, for half of the shorter."""
    start, end = max(trip.time[0], other.time[0]), min(trip.time[-1], other.time[-1])
    if end - start + _ROUNDING < min(np.ptp(trip.time), np.ptp(other.time)) / 2:
        return False
    # The times are those of the sparser trip, since its straight lines would cut corners.
    shared = [t.time[(start <= t.time) & (t.time <= end)] for t in (trip, other)]
    times = min((part for part in shared if len(part)), key=len, default=[start])
    ours, theirs = (
        np.transpose([np.interp(times, t.time, axis) for axis in t.points.T]) for t in (trip, other)
    )
    return bool(np.quantile(distances(ours, theirs), 0.75) < _SAME_PLACE)


def _joined(trip: Trip, other: Trip) -> Trip:
    """Return the trip with more fixes, and any ends or modes that only the other has."""
    if len(other) > len(trip):
        trip, other = other, trip
    ends = (other.time < trip.time[0] - _ROUNDING) | (other.time > trip.time[-1] + _ROUNDING)
    time, lat, lon = (
        np.r_[getattr(trip, part), getattr(other, part)[ends]] for part in ("time", "lat", "lon")
    )
    modes = None
    for source in (other, trip):
        if source.modes is not None:
            latest = source.modes[(np.searchsorted(source.time, time, "right") - 1).clip(0)]
            modes = latest if modes is None else np.where(latest != "", latest, modes)
    return Trip(time, lat, lon, modes, name=trip.name, source=trip.source)
