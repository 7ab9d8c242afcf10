"""k-means starts. Seeding draws the same random numbers as scikit-learn, to the same effect."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastmix._core.dataset import Dataset
from fastmix._core.gaussian_emission import MomentsAbout
from fastmix._core.independent import Assignment
from fastmix._core.statistics import Moments
from fastmix._core.threads import parallel_map, spans
from fastmix._core.validation import Array
from fastmix._kernels import kernels

_MAX_ITER = 300  # as in scikit-learn
TOLERANCE = 1e-4  # on the squared movement of the centres, relative to the mean variance
# In multiplications: what a row costs besides its distances, and each of its cells to load.
_WORK_PER_ROW = 20
_WORK_PER_CELL = 4
# Bounds cost more than they save in a smaller pass, or where a row's distances take less work.
_LEAST_BOUNDED_WORK = 1_000_000
_LEAST_BOUNDED_ROW_WORK = 100


class Clustering(NamedTuple):
    """Centres (K, d), each row's int32 cluster, and the rows with the weights that were used."""

    centres: Array
    clusters: Array
    inertia: float
    data: Dataset

    def moments(self, cross: bool) -> Moments:
        """Return the moments of each cluster."""
        assignment = Assignment(self.data, len(self.centres), states=self.clusters)
        return assignment.summary(MomentsAbout(self.centres, cross))["moments"]


def seed(data: Dataset, n_clusters: int, random_state: np.random.RandomState) -> Array:
    """Return k-means++ centres. A cluster with labelled rows starts at their mean instead."""
    centres, known = _labelled_means(data, n_clusters)
    n_trials = 2 + int(math.log(n_clusters))  # as in scikit-learn
    return complete(data, centres, known, n_trials, random_state)


def complete(
    data: Dataset, centres: Array, known: Array, n_trials: int, random_state: np.random.RandomState
) -> Array:
    """Fill in the centres that are not `known`, each with the best of `n_trials` rows."""
    order = sorted(range(len(known)), key=known.tolist().__getitem__, reverse=True)
    n_known = int(np.count_nonzero(known))
    if not n_known:
        centres[0], n_known = data.X[_draw_row(data, random_state)], 1
    uniforms = random_state.random_sample((len(centres) - n_known) * n_trials)
    tasks = spans(data.n_rows, _work_per_row(data, n_trials))
    seeding = kernels.Seeding(data.rows, n_trials)
    seeding.complete(centres, order, n_known, uniforms, tasks, parallel_map)
    return centres


def _work_per_row(data: Dataset, n_centres: int) -> int:
    return _WORK_PER_ROW + (n_centres + _WORK_PER_CELL) * data.n_features


def _draw_row(data: Dataset, random_state: np.random.RandomState) -> int:
    uniform = random_state.random_sample()
    if data.weights is None:
        return int(uniform * data.n_rows)
    running = np.cumsum(data.weights)
    return int(np.searchsorted(running / running[-1], uniform, side="right"))


def _labelled_means(data: Dataset, n_clusters: int) -> tuple[Array, Array]:
    centres = np.zeros((n_clusters, data.n_features))
    if data.labels is None:
        return centres, np.zeros(n_clusters, bool)
    found = Clustering(centres, data.labels.astype(np.int32), 0.0, data).moments(False)
    return found.means, found.weights > 0


def _lloyd_from(data: Dataset, centres: Array) -> kernels.Lloyd:
    tasks = spans(data.n_rows, _work_per_row(data, len(centres)))
    return kernels.Lloyd(data.rows, np.array(centres, order="C"), data.means, tasks, parallel_map)


def _refilled(data: Dataset, state: kernels.Lloyd) -> Array:
    """Return the sums after giving each empty cluster one of the worst-fitting rows."""
    empty, sums = np.flatnonzero(state.sums[:, -1] == 0), state.sums.copy()
    distances = state.squared_distances()
    weights = np.ones(len(distances)) if data.weights is None else data.weights
    distances[weights == 0] = 0
    farthest = np.argpartition(distances, -len(empty))[-len(empty) :][::-1]
    for cluster, row in zip(empty, farthest, strict=True):
        if distances[row]:
            sums[cluster] = [*weights[row] * (data.X[row] - data.means), weights[row], 1]
            sums[state.clusters[row]] -= sums[cluster]
    return sums


def lloyd(data: Dataset, centres: Array, max_iter: int = _MAX_ITER) -> Clustering:
    """Refine `centres` by Lloyd's algorithm."""
    state = _lloyd_from(data, centres)
    tolerance = TOLERANCE * float(data.variances.sum()) / data.n_features
    row_work = _work_per_row(data, len(centres))
    bounded = row_work >= _LEAST_BOUNDED_ROW_WORK and data.n_rows * row_work >= _LEAST_BOUNDED_WORK
    state.refine(max_iter, tolerance, bounded, functools.partial(_refilled, data))
    return Clustering(state.centres, state.clusters, state.inertia, data)


def kmeans(
    data: Dataset, n_clusters: int, random_state: np.random.RandomState, max_iter: int = _MAX_ITER
) -> Clustering:
    """Return the clusters of one run, as scikit-learn's KMeans finds them."""
    return lloyd(data, seed(data, n_clusters, random_state), max_iter)


def distances_to(data: Dataset, centres: Array) -> Array:
    """Return each row's squared distance to the nearest centre."""
    return _lloyd_from(data, centres).squared_distances()
