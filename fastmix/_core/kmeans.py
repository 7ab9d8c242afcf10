"""k-means starts. Seeding draws the same random numbers as scikit-learn, to the same effect."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmix._core.dataset import Dataset
from fastmix._core.gaussian_emission import moments_about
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
        return assignment.summary(moments_about(self.centres, cross))["moments"]


def seed(data: Dataset, n_clusters: int, random_state: np.random.RandomState) -> Array:
    """Return k-means++ centres. A cluster with labelled rows starts at their mean instead."""
    centres, known = _labelled_means(data, n_clusters)
    n_trials = 2 + int(math.log(n_clusters))  # as in scikit-learn
    return complete(data, centres, known, n_trials, random_state)


def complete(
    data: Dataset, centres: Array, known: Array, n_trials: int, random_state: np.random.RandomState
) -> Array:
    """Fill in the centres that are not `known`, each with the best of `n_trials` rows."""
    n_clusters = len(centres)
    seeding = kernels.Seeding(data.rows, n_trials)
    tasks = spans(data.n_rows, _work_per_row(data, n_trials))
    order = np.argsort(~known, kind="stable").tolist()
    for step, cluster in enumerate(order):
        if step == 0 and not known[cluster]:
            centres[cluster] = data.X[_draw_row(data, random_state)]
        if step == 0 or known[cluster]:
            seeding.propose(centres[cluster])
        parallel_map(lambda span: seeding.weigh(*span), tasks)
        drawing_next = step + 1 < n_clusters and not known[order[step + 1]]
        row = seeding.choose(random_state.random_sample(n_trials if drawing_next else 0))
        if row >= 0:
            centres[cluster] = data.X[row]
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


class _Lloyd:
    """Each row's cluster, and each cluster's sum, weight and number of rows."""

    def __init__(self, data: Dataset, n_clusters: int) -> None:
        self.data, self.origin = data, np.ascontiguousarray(data.means)
        self.clusters = np.full(data.n_rows, -1, np.int32)
        self.sums = np.zeros((n_clusters, data.n_features + 2))
        self.tasks = spans(data.n_rows, _work_per_row(data, n_clusters))
        # The bounds that src_cython/independent/lloyd.pxi describes.
        self.drifts = np.zeros(n_clusters)
        self.limits: Array | None = None

    def assign(self, centres: Array, distances: Array | None = None) -> float:
        """Move every row to its nearest centre, and return the inertia."""
        return self._reassign(centres, None, lambda moves, span: moves.all_rows(*span, distances))

    def assign_doubtful(self, centres: Array) -> None:
        """Do `assign` sooner, by passing over the rows that cannot have moved."""
        if self.limits is None:
            self.limits = np.empty(self.data.n_rows)
            self._reassign(centres, self.limits, lambda moves, span: moves.all_rows(*span))
        else:
            self._reassign(centres, self.limits, lambda moves, span: moves.doubtful_rows(*span))

    def _reassign(
        self,
        centres: Array,
        limits: Array | None,
        visit: Callable[[kernels.Reassignment, tuple[int, int]], float],
    ) -> float:
        def run(span: tuple[int, int]) -> tuple[float, Array]:
            moves = kernels.Reassignment(
                self.data.rows,
                centres,
                self.origin,
                self.clusters,
                drifts=self.drifts,
                limits=limits,
            )
            return visit(moves, span), moves.changes

        total = 0.0
        for part, changes in parallel_map(run, self.tasks):
            total += part
            self.sums += changes
        return total

    def refilled(self, centres: Array) -> Array:
        """Return the sums after giving each empty cluster one of the worst-fitting rows."""
        empty, sums = np.flatnonzero(self.sums[:, -1] == 0), self.sums.copy()
        distances = np.empty(self.data.n_rows)
        self.assign(centres, distances)
        weights = np.ones(len(distances)) if self.data.weights is None else self.data.weights
        distances[weights == 0] = 0
        farthest = np.argpartition(distances, -len(empty))[-len(empty) :][::-1]
        for cluster, row in zip(empty, farthest, strict=True):
            if distances[row]:
                sums[cluster] = [*weights[row] * (self.data.X[row] - self.origin), weights[row], 1]
                sums[self.clusters[row]] -= sums[cluster]
        return sums


def lloyd(data: Dataset, centres: Array, max_iter: int = _MAX_ITER) -> Clustering:
    """Refine `centres` by Lloyd's algorithm."""
    state, centres = _Lloyd(data, len(centres)), centres.copy()
    tolerance = TOLERANCE * float(data.variances.sum()) / data.n_features
    row_work = _work_per_row(data, len(centres))
    bounded = row_work >= _LEAST_BOUNDED_ROW_WORK and data.n_rows * row_work >= _LEAST_BOUNDED_WORK
    inertia: float | None = state.assign(centres)
    for iteration in range(1, max_iter + 1):
        sums = state.sums if state.sums[:, -1].all() else state.refilled(centres)
        movement = kernels.move_centres(sums, state.origin, centres, state.drifts)
        if movement:
            inertia = None
        if movement <= tolerance or iteration == max_iter:
            break
        if bounded:
            state.assign_doubtful(centres)
        else:
            inertia = state.assign(centres)
    if inertia is None:
        inertia = state.assign(centres)
    return Clustering(centres, state.clusters, inertia, data)


def kmeans(
    data: Dataset, n_clusters: int, random_state: np.random.RandomState, max_iter: int = _MAX_ITER
) -> Clustering:
    """Return the clusters of one run, as scikit-learn's KMeans finds them."""
    return lloyd(data, seed(data, n_clusters, random_state), max_iter)


def distances_to(data: Dataset, centres: Array) -> Array:
    """Return each row's squared distance to the nearest centre."""
    distances = np.empty(data.n_rows)
    _Lloyd(data, len(centres)).assign(centres, distances)
    return distances
