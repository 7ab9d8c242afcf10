"""What labelled trips show of how often each mode is used, where, and after which other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmix._extras import require
from fastmix.routes._geo import Floats, Integers

# Two rings of H3 cells about 50 m across reach about 100 m. Saved models hold cells of this size.
_RESOLUTION = 11
_RINGS = 2
_SHARE_POWER = 0.5  # The transitions favour common modes too, so their share counts for less.
_PLACE_PRIOR = 15.0  # Trips' worth of the overall shares that every place starts with.
_CHAIN_PRIOR = 2.0  # The same for the first mode, and for the modes that follow each mode.
_STAY_PRIOR = 20.0  # Windows' worth of keeping to a mode, so that a rare one lasts too.


class LabelledWindows(NamedTuple):
    """The windows of one trip that have one label throughout, in order."""

    states: Integers  # (n_windows,), the mode
    features: Floats  # (n_windows, 3)
    cells: Integers  # (n_windows,), where each ends


class Habits(NamedTuple):
    """How often and where each state was used. Saved files hold these fields by name."""

    shares: Floats  # (n_states,), of the labelled windows
    cells: Integers  # (n_cells,), sorted
    n_trips: Integers  # (n_cells, n_states), that used the state in or near the cell

    def log_weights(self, cells: Integers) -> Floats:
        """Return what to add to each state's log density in `cells`, as (n_windows, n_states)."""
        rows = np.minimum(self.cells.searchsorted(cells), len(self.cells) - 1)
        nearby = self.n_trips[rows] * (self.cells[rows] == cells)[:, None]
        return _SHARE_POWER * np.log(self.shares) + np.log(nearby / self.shares + _PLACE_PRIOR)


def cells_at(lat: Sequence[float] | Floats, lon: Sequence[float] | Floats) -> Integers:
    """Return the cell of each position."""
    h3 = require("h3.api.basic_int", "routes")
    cells = [h3.latlng_to_cell(*degrees, _RESOLUTION) for degrees in zip(lat, lon, strict=True)]
    return np.array(cells, np.int64)


def count_habits(trips: Sequence[LabelledWindows], n_states: int) -> Habits:
    """Count the windows of each state, and the trips that used it near each cell."""
    h3 = require("h3.api.basic_int", "routes")
    cells, states = [], []
    for trip in trips:
        for state in np.unique(trip.states):
            visited = set(trip.cells[trip.states == state].tolist())
            around = {near for cell in visited for near in h3.grid_disk(cell, _RINGS)}
            cells.append(np.fromiter(around, np.int64))
            states.append(np.full(len(around), state))
    known, rows = np.unique(np.concatenate(cells), return_inverse=True)
    n_trips = np.zeros((len(known), n_states), np.int32)
    np.add.at(n_trips, (rows, np.concatenate(states)), 1)
    n_windows = np.bincount(np.concatenate([trip.states for trip in trips]))
    return Habits(shares=n_windows / n_windows.sum(), cells=known, n_trips=n_trips)


def count_chain(trips: Sequence[LabelledWindows], shares: Floats) -> tuple[Floats, Floats]:
    """Return the probabilities of a trip's first state, and of the transitions between windows."""
    starts = _CHAIN_PRIOR * shares
    transitions = _CHAIN_PRIOR * shares + _STAY_PRIOR * np.eye(len(shares))
    for trip in trips:
        starts[trip.states[:1]] += 1
        np.add.at(transitions, (trip.states[:-1], trip.states[1:]), 1)
    return starts / starts.sum(), transitions / transitions.sum(axis=1, keepdims=True)
