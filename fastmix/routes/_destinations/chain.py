"""The multiswitch HMM whose states are legs.

Three streams feed it, and each has a switch:

- the road: stay, forward, or reverse (the leg has used it, but only the other way);
- the cell: stay, or how far the leg's destination is and how directly the move nears it;
- the transport mode, if there is one: same or change.

It uses the published score, in which only the ratios between states matter at each step. The
tables hold weights, not plain frequencies: successive roads say much the same thing, so taking
each at face value would make the filter sure too soon.
"""

import math
from functools import lru_cache

import numpy as np

from fastmix._extras import require
from fastmix.hmm import MultiswitchHMM, SwitchedStream
from fastmix.routes._destinations.legs import Legs
from fastmix.routes._destinations.steps import NO_ROAD, Step
from fastmix.routes._geo import Floats, Integers, Point, distances, to_point

REPLAN = 0.15  # The chance, at each new cell, that the leg is drawn afresh.

_STAY, _FORWARD, _REVERSE = range(3)
_ROAD_SWITCH_WEIGHTS = (1.0, 1.0, 0.9)
_ROAD_POWER = 0.1

_WANDER, _OUT_OF_RANGE, _FIRST_APPROACH = 1, 2, 3
_RANGES = 50.0 * 2 ** (np.arange(15) / 2)  # Metres. Beyond the last, distance says nothing.
_DIRECTNESS = np.linspace(-0.9, 0.9, 7)  # Metres nearer the destination for each metre moved.
_RANGE_BOUNDS = np.sqrt(_RANGES[1:] * _RANGES[:-1])
_DIRECTNESS_BOUNDS = (_DIRECTNESS[1:] + _DIRECTNESS[:-1]) / 2
_NEARNESS_POWER = 0.15
_DIRECTNESS_GAIN = 0.2
_PASSING = 0.8  # The weight that a place loses when a trip moves straight away from it,
_PASSING_RANGE = 300.0  # fading over this distance. Having been there, it did not stop.
_WANDERING = (1400.0, 0.7)  # The range and directness that stand for a trip to no known place.
_OUT_OF_RANGE_WEIGHT = 0.05

_SAME, _CHANGE = range(2)
_OTHER_MODE = (0.5, 0.05)  # The weight of a leg in another mode, by switch.


class LegChain:
    """Builds the tables once, and the HMM of each trip from them and its context."""

    def __init__(self, legs: Legs, n_modes: int) -> None:
        self._legs = legs
        self._n_modes = n_modes if n_modes > 1 else 0
        self._range = max(2 * legs.longest_trip, 10_000.0)
        self._cell_to_degrees = require("h3.api.basic_int", "routes").cell_to_latlng
        self._view_from = lru_cache(4096)(self._view_from_cell)

        used = np.pad(legs.counts.toarray() > 0, ((0, 1), (0, 0)))
        against = used[np.append(legs.opposite, -1)] & ~used
        self._direction = np.where(against, _REVERSE, _FORWARD).astype(np.int8)
        roads = _with_remainder(legs.frequencies() ** _ROAD_POWER)
        approach = _approach_weights()
        self._streams = [
            SwitchedStream(roads.shape[1], self._road_switch, 3, first=_FORWARD, tables=[-1, 0, 0]),
            SwitchedStream(None, self._approach_switch, len(approach)),
        ]
        self._tables = [roads[None], None]
        weights = [np.array(_ROAD_SWITCH_WEIGHTS), approach]
        # The identity serves while the cell and mode stay, so standing still changes nothing.
        self._ties = np.zeros((3, len(approach)), np.intp)
        self._ties[:, _STAY] = -1
        self._same_mode = (legs.mode[:, None] == legs.mode) | (legs.mode[:, None] < 0)
        self._same_mode |= legs.mode < 0
        if self._n_modes:
            self._streams.append(SwitchedStream(n_modes + 1, _mode_switch, 2))
            fits = (legs.mode[:, None] == np.arange(n_modes)) | (legs.mode[:, None] < 0)
            self._tables.append(
                np.array([_with_remainder(np.where(fits, 1.0, other)) for other in _OTHER_MODE])
            )
            weights.append(np.ones(2))
            self._ties = np.stack([self._ties, np.ones_like(self._ties)], axis=-1)
            self._successors = self._learn_successors()
        self._switch_priors = [weight / weight.sum() for weight in weights]

    def for_trip(self, start: Point, time: float) -> MultiswitchHMM:
        """Return the HMM of a trip that leaves `start` at `time`."""
        legs = self._legs
        first, later = legs.chances(start, time)
        metres = np.append(distances(legs.places, start), _WANDERING[0])[legs.destination]
        too_far = metres > self._range
        replanned = _rows(np.where(self._same_mode, 1.0, 0.1) * later)
        transitions = [(1 - REPLAN) * np.eye(legs.n_legs) + REPLAN * replanned]
        if self._n_modes:
            replanned = _rows(np.where(legs.mode[:, None] == legs.mode, 0.1, 1.0) * later)
            transitions.append(_rows(self._successors + REPLAN * replanned))
        model = MultiswitchHMM(legs.n_legs, self._streams, transitions=self._ties)
        model.startprob_ = _rows(np.where(too_far, 1e-4, 1.0) * first)
        model.transmat_ = np.array(transitions)
        model.emissionprob_, model.switchprob_ = self._tables, self._switch_priors
        return model

    def observation(self, step: Step) -> tuple[int, ...]:
        """Return what each stream sees of `step`."""
        road = -1 if step.road == NO_ROAD else self._legs.symbol_of(step.road)
        return (road, step.cell, step.mode) if self._n_modes else (road, step.cell)

    def _road_switch(self, states: Integers, road: Integers, before: Integers) -> Integers:
        # Every unseen road has one symbol, so a repeat of it is no stay.
        moved = (road != before) | (road == len(self._legs.roads))
        return self._direction[road[:, 0]] * moved

    def _approach_switch(self, states: Integers, cell: Integers, before: Integers) -> Integers:
        switches = np.zeros((len(cell), len(states)), np.intp)
        for row, new, old in zip(switches, cell.flat, before.flat, strict=True):
            if new != old:
                point, metres, by_range, aimed = self._view_from(int(new))
                old_point, old_metres, _, _ = self._view_from(int(old))
                bounds = _DIRECTNESS_BOUNDS * math.dist(point, old_point)
                row[:] = by_range + aimed * bounds.searchsorted(old_metres - metres)
        return switches

    def _view_from_cell(self, cell: int) -> tuple[Point, Floats, Integers, Integers]:
        """Return a cell's point and, by leg, its range, first switch and need of directness."""
        legs = self._legs
        point = to_point(*self._cell_to_degrees(cell))
        metres = distances(legs.places, point).take(legs.destination, mode="clip")
        switches = _FIRST_APPROACH + len(_DIRECTNESS) * _RANGE_BOUNDS.searchsorted(metres)
        switches[metres > self._range] = _OUT_OF_RANGE
        switches[legs.destination == legs.n_places] = _WANDER
        return point, metres, switches, switches >= _FIRST_APPROACH

    def _learn_successors(self) -> Floats:
        """Return the chance of each leg after a change of mode from each other."""
        legs = self._legs
        changes = np.flatnonzero((np.diff(legs.leg) != 0) & (np.diff(legs.trip) == 0))
        alike = legs.destination[:, None] == legs.destination
        counts = _rows(alike * np.where(legs.mode[:, None] == legs.mode, 0.1, 1.0))
        np.add.at(counts, (legs.leg[changes], legs.leg[changes + 1]), 1.0)
        return (1 - REPLAN) * _rows(counts)


def _mode_switch(states: Integers, mode: Integers, before: Integers) -> Integers:
    return mode != before


def _approach_weights() -> Floats:
    def weight(metres: Floats | float, directness: Floats | float) -> Floats:
        passing = 1 - _PASSING * (1 - directness) / 2 * np.exp(-((metres / _PASSING_RANGE) ** 2))
        return (
            passing * (metres + 100.0) ** -_NEARNESS_POWER * np.exp(_DIRECTNESS_GAIN * directness)
        )

    wander = weight(*_WANDERING)
    aimed = weight(_RANGES[:, None], _DIRECTNESS).ravel()
    return np.concatenate([[wander, wander, _OUT_OF_RANGE_WEIGHT * wander], aimed])


def _with_remainder(weights: Floats) -> Floats:
    """Scale all rows by one factor, and add a symbol that is never seen to make each sum to 1."""
    scaled = weights / (1.001 * weights.sum(axis=1).max())
    return np.column_stack([scaled, 1 - scaled.sum(axis=1)])


def _rows(weights: Floats) -> Floats:
    return weights / weights.sum(axis=-1, keepdims=True)
