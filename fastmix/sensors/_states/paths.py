"""Summaries of a path through the states."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmix.sensors._recording import Floats, Integers


class Groups(NamedTuple):
    """Each point's state, and each state's number of points and their mean."""

    path: Integers
    sizes: Integers
    means: Any


def grouped(points: Any, path: Integers) -> Groups:
    """Return the states that a path visits, renumbered without gaps."""
    sizes = np.bincount(path)
    path, sizes = (np.cumsum(sizes > 0) - 1)[path], sizes[sizes > 0]
    members = (path == np.arange(len(sizes))[:, None]).astype(points.dtype)
    return Groups(path, sizes, members @ points / sizes[:, None].astype(points.dtype))


def mean_stay(path: Integers) -> float:
    """Return the mean length of a run of one state."""
    return len(path) / (np.count_nonzero(path[1:] != path[:-1]) + 1)


def mean_stays(states: Groups) -> Floats:
    """Return the mean length of a run of each state."""
    entered = states.path[np.flatnonzero(np.diff(states.path, prepend=-1))]
    return states.sizes / np.bincount(entered)


def separation(points: Floats, states: Groups, pair: Sequence[int]) -> float:
    """Return the distance between two states, in deviations along the line that joins them.

    The two halves of a normal distribution score 2.7, however many points there are.
    """
    direction = states.means[pair[0]] - states.means[pair[1]]
    along = points @ direction
    variance = sum(along[states.path == state].var() for state in pair) / 2
    return float(direction @ direction / np.sqrt(variance + 1e-12))


def is_cyclic(states: Groups, longest: int) -> bool:
    """Return whether a path repeats itself with a period of at most `longest` points."""
    path, chance = states.path, np.square(states.sizes / len(states.path)).sum()
    lags = range(1, min(longest, len(path) // 4) + 1)
    agreement = np.array([np.mean(path[lag:] == path[:-lag]) for lag in lags])
    rebound = agreement - np.minimum.accumulate(agreement).clip(chance)
    return bool(rebound.max(initial=0) > (1 - chance) / 2)
