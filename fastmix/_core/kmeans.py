"""k-means starts. Seeding draws the same random numbers as scikit-learn, to the same effect."""

import math
from typing import NamedTuple

import numpy as np

from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import moments_about
from fastmix._core.independent import assigned_statistics
from fastmix._core.statistics import Statistics
from fastmix._core.threads import parallel_map, spans
from fastmix._core.validation import Array
from fastmix._kernels import kernels

_MAX_ITER = 300
_TOLERANCE = 1e-4  # on the squared movement of the centres, relative to the mean variance
_ROWS_TO_FILL = 10_000
_TRIMMED_SHARES = (0.05, 0.25)


class Clustering(NamedTuple):
    """Centres (K, d), each row's int32 cluster, and the rows with the weights that were used."""

    centres: Array
    clusters: Array
    inertia: float
    data: Dataset

    def statistics(self, cross: bool) -> Statistics:
        """Return the moments of each cluster."""
        emission = moments_about(self.centres, cross)
        return assigned_statistics(emission, self.data, states=self.clusters)


def starting_rows(data: Data, n_clusters: int, random_state: np.random.RandomState) -> Dataset:
    """Return complete rows in memory, from which to start a fit."""
    sample = data.sample(random_state)
    if sample.accept != "missing":
        return sample
    if not np.isnan(sample.X).any():
        return sample.but(accept="finite")
    if sample.n_rows > _ROWS_TO_FILL:
        sample = sample.take(sample._draw(_ROWS_TO_FILL, random_state))
    X = _filled(sample, max(200, 20 * n_clusters), random_state)
    return sample.but(X=np.where(np.isnan(X), data.means, X), accept="finite")


def _filled(rows: Dataset, n_donors: int, random_state: np.random.RandomState) -> Array:
    """Fill each gap from the nearest of some random rows, by the columns that both have.

    Column means would make clusters of their own, and the complete rows may lack a whole state.
    """
    X = np.asarray(rows.X, float)
    seen, filled = ~np.isnan(X), X.copy()
    incomplete = np.flatnonzero(~seen.all(axis=1))
    donors = random_state.permutation(len(X))[:n_donors]
    for part in np.array_split(incomplete, len(incomplete) * len(donors) // 2**16 + 1):
        squares, shared = np.zeros((2, len(part), len(donors)))
        for column in X.T:
            differences = np.square(column[part, None] - column[donors])
            squares += np.fmax(differences, 0)
            shared += differences >= 0
        distances = np.divide(squares, shared, out=np.full_like(squares, 1e300), where=shared > 0)
        for j, has in enumerate(seen.T):
            lacking = ~has[part]
            nearest = np.where(has[donors], distances[lacking], np.inf).argmin(axis=1)
            filled[part[lacking], j] = X[donors[nearest], j]
    return filled


def seed(
    data: Dataset, n_clusters: int, random_state: np.random.RandomState, effort: int = 1
) -> Array:
    """Return k-means++ centres, from `effort` times the usual number of candidates for each.

    A cluster with labelled rows starts at their mean instead.
    """
    centres, known = _labelled_means(data, n_clusters)
    n_trials = effort * (2 + int(math.log(n_clusters)))
    seeding = kernels.Seeding(data.rows, n_trials)
    tasks = spans(data.n_rows, 10 + data.n_features * (n_trials + 4))
    order = np.argsort(~known, kind="stable").tolist()
    for step, cluster in enumerate(order):
        if step == 0 and not known[cluster]:
            centres[cluster] = data.X[_draw_row(data, random_state)]
        if step == 0 or known[cluster]:
            seeding.propose(centres[cluster])
        parallel_map(lambda span: seeding.weigh(*span), tasks)
        drawing_next = step + 1 < n_clusters and not known[order[step + 1]]
        row = seeding.choose(random_state.random_sample(n_trials * drawing_next))
        if row >= 0:
            centres[cluster] = data.X[row]
    return centres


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
    found = Clustering(centres, data.labels.astype(np.int32), 0.0, data).statistics(False)
    return found.moments.means, found.counts > 0


class _Lloyd:
    """Each row's cluster, and each cluster's sum, weight and number of rows."""

    def __init__(self, data: Dataset, n_clusters: int) -> None:
        self.data, self.origin = data, np.ascontiguousarray(data.means)
        self.clusters = np.full(data.n_rows, -1, np.int32)
        self.sums = np.zeros((n_clusters, data.n_features + 2))
        self.tasks = spans(data.n_rows, 20 + (n_clusters + 4) * data.n_features)

    def assign(self, centres: Array, distances: Array | None = None) -> float:
        inertia = 0.0
        for part, change in parallel_map(
            lambda span: kernels.reassign(
                self.data.rows, *span, centres, self.origin, self.clusters, distances
            ),
            self.tasks,
        ):
            inertia += part
            self.sums += change
        return inertia

    def refilled(self, centres: Array) -> Array:
        """Return the sums after giving each empty cluster one of the worst-fitting rows."""
        empty, sums = np.flatnonzero(self.sums[:, -1] == 0), self.sums.copy()
        distances = np.empty(self.data.n_rows)
        self.assign(centres, distances)
        weights = np.ones(len(distances)) if self.data.weights is None else self.data.weights
        distances[weights == 0] = 0
        farthest = np.argpartition(distances, -len(empty))[: -len(empty) - 1 : -1]
        for cluster, row in zip(empty, farthest, strict=True):
            if distances[row]:
                sums[cluster] = [*weights[row] * (self.data.X[row] - self.origin), weights[row], 1]
                sums[self.clusters[row]] -= sums[cluster]
        return sums


def lloyd(data: Dataset, centres: Array, max_iter: int = _MAX_ITER) -> Clustering:
    """Refine `centres` by Lloyd's algorithm."""
    state, centres = _Lloyd(data, len(centres)), centres.copy()
    tolerance = _TOLERANCE * float(data.variances.sum()) / data.n_features
    inertia = state.assign(centres)
    for _ in range(max_iter):
        sums = state.sums if state.sums[:, -1].all() else state.refilled(centres)
        movement = kernels.move_centres(sums, state.origin, centres)
        if movement:
            inertia = state.assign(centres)
        if movement <= tolerance:
            break
    return Clustering(centres, state.clusters, inertia, data)


def kmeans(
    data: Dataset, n_clusters: int, random_state: np.random.RandomState, max_iter: int = _MAX_ITER
) -> Clustering:
    """Return the clusters of one run, as scikit-learn's KMeans finds them."""
    return lloyd(data, seed(data, n_clusters, random_state), max_iter)


def thorough_kmeans(
    data: Dataset, n_clusters: int, random_state: np.random.RandomState
) -> Clustering:
    """Return the best of three runs from careful seeds: about as good as the best of ten plain."""
    runs = (lloyd(data, seed(data, n_clusters, random_state, effort=3)) for _ in range(3))
    return min(runs, key=lambda run: run.inertia)


def trimmed_kmeans(
    data: Dataset, n_clusters: int, random_state: np.random.RandomState, n_init: int = 3
) -> Clustering:
    """Return clusters that outliers have neither seeded nor pulled. Outliers get no weight.

    Plain k-means++ prefers far rows, and would spend centres on them. Runs here leave out a
    share of the farthest rows, and the one with the best heavy-tailed likelihood wins.
    """
    weights = np.ones(data.n_rows) if data.weights is None else data.weights
    median = np.median(data.X, axis=0).astype(float)[None]
    from_median = _distances(data.but(labels=None), median)  # labels would name other centres

    def within(distances: Array, share: float, slack: float = 1) -> Dataset:
        limit = slack * np.quantile(distances[weights > 0], 1 - share, method="higher")
        return data.but(weights=weights * (distances <= limit))

    def run(share: float) -> tuple[float, Clustering]:
        found = kmeans(within(from_median, share), n_clusters, random_state, max_iter=10)
        for _ in range(3):
            found = lloyd(within(_distances(data, found.centres), share), found.centres, 10)
        distances = _distances(data, found.centres)
        scale = max(float(np.median(distances[weights > 0])), 1e-300)
        d = data.n_features
        tails = np.log(scale + distances * d / 4) - math.log(scale)
        cost = d * math.log(scale) + (d + 4) * np.average(tails, weights=weights)
        return cost, found._replace(data=within(distances, share, slack=9))

    runs = (run(share) for share in _TRIMMED_SHARES for _ in range(n_init))
    best = min(runs, key=lambda pair: pair[0])[1]
    return lloyd(best.data, best.centres)


def _distances(data: Dataset, centres: Array) -> Array:
    distances = np.empty(data.n_rows)
    _Lloyd(data, len(centres)).assign(centres, distances)
    return distances
