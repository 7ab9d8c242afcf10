"""Finding states that mean the same activity for several people.

People differ more than some activities do, above all in how the sensor sits. So each recording
is searched alone, and its states are matched with the others' on features that hardly depend on
the sensor's orientation.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from fastmix._progress import progress_bar
from fastmix.sensors._descriptors import MOVEMENT, TILT
from fastmix.sensors._discovery import search
from fastmix.sensors._discovery.free_living import balanced_sample
from fastmix.sensors._discovery.matching import Matching, StateSets, best_matching
from fastmix.sensors._features import FeatureScaler, is_orientation_free
from fastmix.sensors._recording import Floats, Integers
from fastmix.sensors._windows import stretch_lengths, window_step

# A further state is worth having if it explains this share of the variance between all states.
WORTHWHILE_SHARE = 0.025

_MOST_VARIANCE_BETWEEN = 0.3  # Cohorts give under 0.2, and a file for each activity over 0.7.
_LEAST_MOVEMENT = 1.5  # In m/s². Still postures alone differ only in orientation.
_FEWEST_WINDOWS, _MOST_WINDOWS = 20, 4000  # For one recording's search.
# Several short searches, all matched at once, vary less with the seed than one long one.
_SEARCHES, _STARTS_PER_SEARCH, _MOST_SETS = 4, 2, 64
_JOINING_PENALTY = 0.7
_DISTINCT = 10.0  # The squared Mahalanobis distance at which two states get half that penalty.
# The states are known by now, so the covariance needs far less added than in a search.
_RIDGE = 0.03


@dataclass(frozen=True)
class _OwnStates:
    """The states from one search of one recording, with its windows on the shared scale."""

    rows: Floats
    path: Integers
    separations: Floats


def is_cohort(features: Any) -> bool:
    """Return whether there are several recordings that each hold a similar range of movement."""
    recording = features.index.get_level_values("recording").to_numpy()
    movement = features[MOVEMENT].groupby(recording)
    if TILT[0] not in features or np.count_nonzero(movement.size() >= _FEWEST_WINDOWS) < 2:
        return False
    if movement.quantile(0.9).median() <= _LEAST_MOVEMENT:
        return False
    scaled = FeatureScaler(orientation_free=True).fit_transform(features)
    free = scaled[[name for name in scaled if is_orientation_free(name)]]
    between = free.groupby(recording).transform("mean").var().sum()
    return bool(between < _MOST_VARIANCE_BETWEEN * free.var().sum())


def shared_states(
    features: Any,
    scaler: FeatureScaler,
    *,
    n_states: int | None,
    free_living: bool,
    random: np.random.RandomState,
    progress: bool,
) -> search.States | None:
    """Return states on the scale of `scaler`, or None if the recordings hold too few."""
    recordings = [own for _, own in features.groupby(level="recording", sort=False)]
    recordings = [own for own in recordings if len(own) >= _FEWEST_WINDOWS]
    n_searches = int(np.clip(_MOST_SETS // len(recordings), 1, _SEARCHES))
    found: list[_OwnStates] = []
    for own in progress_bar(recordings, "Finding states", show=progress):
        if len(own) > _MOST_WINDOWS:
            own = balanced_sample(own, _MOST_WINDOWS, favour_movement=False)
        rows = scaler.transform(own).to_numpy()
        own_scale = FeatureScaler(orientation_free=free_living).fit_transform(own)
        found += [_search_one(own_scale, rows, random) for _ in range(n_searches)]
    sets = _state_sets(found)
    gains: list[float] = []
    if n_states:
        matching = best_matching(sets, n_states, random)
    else:
        matching, gains = _choose_matching(sets, random)
    if matching is None:
        return None
    paths = [clusters[own.path] for clusters, own in zip(matching.clusters, found, strict=True)]
    means, covariance = _moments([own.rows for own in found], paths)
    return search.States(means, covariance, gains, matched=True)


def _search_one(scaled: Any, rows: Floats, random: np.random.RandomState) -> _OwnStates:
    own_rows, lengths = np.ascontiguousarray(scaled), stretch_lengths(scaled.index)
    step = window_step(scaled.index)
    found = search.search(own_rows, lengths, step, None, _STARTS_PER_SEARCH, random, False)
    path = search.student_hmm(found.means[-1], found.covariance).predict(own_rows, lengths)
    used, path = np.unique(path, return_inverse=True)
    centres = search.whitened(found.means[-1][used], found.covariance)
    distances = cdist(centres, centres, "sqeuclidean")
    return _OwnStates(rows, path, _JOINING_PENALTY * distances / (distances + _DISTINCT))


def _state_sets(found: list[_OwnStates]) -> StateSets:
    """Describe each state by its medians, and weigh it by its share of its recording."""
    n_sets, size = len(found), max(len(own.separations) for own in found)
    points = np.zeros((n_sets, size, found[0].rows.shape[1]))
    shares, separations = np.zeros((n_sets, size)), np.zeros((n_sets, size, size))
    for number, own in enumerate(found):
        n_own = len(own.separations)
        points[number, :n_own] = [np.median(own.rows[own.path == s], axis=0) for s in range(n_own)]
        shares[number, :n_own] = np.bincount(own.path) / len(own.path) / n_sets
        separations[number, :n_own, :n_own] = own.separations
    points -= np.tensordot(shares, points)
    variance = np.tensordot(shares, points**2).sum()
    return StateSets(points / np.sqrt(variance or 1), shares, separations)


def _choose_matching(
    sets: StateSets, random: np.random.RandomState
) -> tuple[Matching | None, list[float]]:
    """Add clusters while they are worthwhile. Also return what each one tried would explain."""
    found: list[Matching] = []
    gains: list[float] = []
    for n_clusters in range(1, search.MOST_CHOSEN_STATES + 1):
        matching = best_matching(sets, n_clusters, random)
        if matching is None:
            break
        if found:
            gains.append((found[-1].cost - matching.cost) / (found[0].cost or 1))
        found.append(matching)
        if len(gains) > 1 and max(gains[-2:]) < WORTHWHILE_SHARE:
            break
    worthwhile = [number for number, gain in enumerate(gains, 1) if gain >= WORTHWHILE_SHARE]
    return found[max(worthwhile, default=0)], gains


def _moments(rows: list[Floats], paths: list[Integers]) -> tuple[Floats, Floats]:
    """Return the states' means, and the covariance that they share."""
    n_states = max(path.max() for path in paths) + 1
    members = [np.eye(n_states)[path] for path in paths]
    counts = np.sum([own.sum(axis=0) for own in members], axis=0)
    means = np.sum([own.T @ X for own, X in zip(members, rows, strict=True)], axis=0)
    means /= counts[:, None]
    residuals = (X - means[path] for X, path in zip(rows, paths, strict=True))
    scatter = sum(residual.T @ residual for residual in residuals)
    return means, scatter / counts.sum() + _RIDGE * np.eye(means.shape[1])
