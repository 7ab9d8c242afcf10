"""Starts beyond plain k-means: rows with gaps, a thorough search, and one that ignores outliers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from fastmix._core.dataset import Data, Dataset
from fastmix._core.independent import Assignment
from fastmix._core.kmeans import TOLERANCE, Clustering, complete, distances_to, kmeans, lloyd
from fastmix._core.support import ranges_of
from fastmix._core.validation import Array, as_random_state
from fastmix._kernels import kernels

_SWAP_TRIALS = 32  # rows tried as the new place of a centre
_ROWS_TO_FILL = 10_000
_LEAST_DONORS, _DONORS_PER_CLUSTER = 200, 20
_ROWS_TO_SORT = 20_000
_STRETCH_ROWS = 4  # and two for each column: few, so that states differ by chance
_SHARED_OUT = 0.01  # of each row, among all the states of a start

_ROWS_FOR_SPREAD = 4_000
_UNROUNDED_GAP = 0.1  # deviations, at the most: sparse values lie far apart, but are exact
_TWO_VALUES = 1e-6  # the share of a variance that rounding explains
_GROSS = 9  # times a typical squared distance: three times as far
_TRIMMED_SHARES = (0.05, 0.25)


def clusters(
    data: Data,
    n_clusters: int,
    random_state: np.random.RandomState,
    restart: int,
    *,
    method: Callable[[Dataset, int, np.random.RandomState, int], Clustering] | None = None,
) -> Clustering:
    """Cluster a sample of the rows for a start, by default with `varied_kmeans`."""
    rows = starting_rows(data, n_clusters, random_state)
    if rows.n_rows < n_clusters:
        raise ValueError(f"X has {rows.n_rows} rows, too few to start {n_clusters} states from.")
    return (method or varied_kmeans)(rows, n_clusters, random_state, restart)


def few_rows(data: Data, random_state: np.random.RandomState) -> Dataset:
    """Return rows that are few enough to copy several times."""
    rows = data.sample(random_state)
    return rows.draw(_ROWS_TO_SORT, random_state) if rows.n_rows > _ROWS_TO_SORT else rows


def soft_clusters(
    rows: Dataset,
    features: Callable[[Array], Array],
    n_clusters: int,
    random_state: np.random.RandomState,
    restart: int,
) -> Assignment:
    """Share `rows` among k-means clusters of their `features`, whatever the units of those.

    Every other restart takes `random_stretches` instead, since states such as lines that cross
    are not clusters.
    """
    if restart % 2:
        return random_stretches(rows, n_clusters, random_state)
    X = np.asarray(rows.X, float)
    own = rows.replace(X=features(np.where(np.isnan(X), rows.means, X)), accept="finite")
    standard = (own.X - own.means) / np.sqrt(np.where(own.variances > 0, own.variances, 1))
    found = varied_kmeans(own.replace(X=standard), n_clusters, random_state, restart)
    return softened(rows, found.clusters, n_clusters)


def random_stretches(
    rows: Dataset, n_states: int, random_state: np.random.RandomState
) -> Assignment:
    """Give each state a few neighbouring rows, and one row's worth of all the others."""
    n = rows.n_rows
    shares, size = np.full((n, n_states), 1 / n), _STRETCH_ROWS + 2 * rows.n_features
    for state, first in enumerate(random_state.randint(n, size=n_states)):
        shares[np.arange(first, first + size) % n, state] = 1
    if rows.labels is not None:
        labelled = rows.labels >= 0
        shares[labelled] = np.eye(n_states)[rows.labels[labelled]]
    return Assignment(rows, n_states, responsibilities=shares)


def softened(rows: Dataset, states: Array, n_states: int) -> Assignment:
    """Give every state a little of each row, so that none starts with a probability of zero."""
    if rows.labels is not None:
        states = np.where(rows.labels < 0, states, rows.labels)
    shares = (1 - _SHARED_OUT) * np.eye(n_states) + _SHARED_OUT / n_states
    return Assignment(rows, n_states, responsibilities=shares[states])


def varied_kmeans(
    rows: Dataset, n_clusters: int, random_state: np.random.RandomState, restart: int
) -> Clustering:
    """Cluster as well as possible at first, and roughly, so differently, for each restart."""
    if restart:
        return kmeans(rows, n_clusters, random_state, max_iter=2)
    return thorough_kmeans(rows, n_clusters, random_state)


def starting_rows(data: Data, n_clusters: int, random_state: np.random.RandomState) -> Dataset:
    """Return complete rows in memory, from which to start a fit."""
    sample = data.sample(random_state)
    if sample.accept != "missing":
        return sample
    n_incomplete = np.count_nonzero(np.isnan(sample.X).any(axis=1))
    if not n_incomplete:
        return sample.replace(accept="finite")
    if n_incomplete > _ROWS_TO_FILL:
        sample = sample.draw(_ROWS_TO_FILL, random_state)
    X = _filled(sample, max(_LEAST_DONORS, _DONORS_PER_CLUSTER * n_clusters), random_state)
    return sample.replace(X=np.where(np.isnan(X), data.means, X), accept="finite")


def filled_rows(rows: Dataset, random_state: np.random.RandomState) -> Array:
    """Return all the rows as float64, with a plausible value in each gap."""
    X = np.asarray(rows.X, float)
    if rows.accept != "missing" or not np.isnan(X).any():
        return X
    filled = _filled(rows, _LEAST_DONORS, random_state)
    return np.where(np.isnan(filled), column_spread(X).medians, filled)


class Spread(NamedTuple):
    """What outliers cannot change about each column."""

    medians: Array
    middle_ranges: Array  # between the first and the last decile
    # The precision of the values: the first decile of the steps between distinct ones, which is
    # zero in a constant column, and small beside the deviation of one that is not rounded.
    gaps: Array
    is_rounded: Array  # whether it has two values, or most of them repeat, the commonest apart
    n_values: Array


def column_spread(X: Array, most_rows: int = _ROWS_FOR_SPREAD) -> Spread:
    """Describe each column from evenly spaced rows, passing over NaN."""
    columns = np.array(X[:: len(X) // most_rows + 1].T, float, order="C")
    columns.sort()  # NaN sorts last
    medians, ranges, gaps, n_values, repeats = kernels.describe_sorted(columns)
    return Spread(medians, ranges, gaps, (repeats > 0.5) | (n_values == 2), n_values)


def robust_variances(data: Data) -> Array:
    """Return each column's variance or, if outliers inflate that, its squared middle range."""
    variances, rows = data.variances, data.sample(np.random.RandomState(0))
    kept = rows.X if rows.weights is None else rows.X[rows.weights > 0]
    squares = np.square(column_spread(kept, _ROWS_TO_SORT).middle_ranges)
    return np.where(squares > 0, np.minimum(variances, squares), variances)


def spread_of(data: Data) -> Spread:
    """Describe each column from a sample, however rarely it leaves its usual value."""
    if "spread" in data.hints:
        return data.hints["spread"]
    variances, is_sampled = data.variances, data.n_rows > _ROWS_FOR_SPREAD  # it checks the cells
    if is_sampled:
        rows = data.take(_distinct(data.random_rows(_ROWS_FOR_SPREAD - 1, as_random_state(0))))
    else:
        rows = data.in_memory()
    spread = column_spread(rows.X if rows.weights is None else rows.X[rows.weights > 0])
    gaps, is_rounded = spread.gaps, spread.is_rounded
    if is_sampled and np.count_nonzero(is_unseen := (spread.n_values <= 2) & (variances > 0)):
        # Only a column of two values has as much variance as its range and its mean allow.
        lowest, highest = ranges_of(data.without_repeats())[:2]
        is_flag = variances > (1 - _TWO_VALUES) * (data.means - lowest) * (highest - data.means)
        gaps = np.where(is_unseen, highest - lowest, gaps)
        is_rounded = np.where(is_unseen, is_flag, is_rounded)
    if data.weights is not None and not (data.weights % 1).any():  # they count repeats
        is_rounded = is_rounded | (data.total_weight >= 2 * np.count_nonzero(data.weights))
    gaps = np.where(is_rounded, gaps, np.minimum(gaps, _UNROUNDED_GAP * np.sqrt(variances)))
    data.hints["spread"] = spread = spread._replace(gaps=gaps, is_rounded=is_rounded)
    return spread


def _distinct(numbers: Array) -> Array:
    """Do `numpy.unique`, whose hashing takes ten times as long."""
    ordered = np.sort(numbers)
    return ordered[np.r_[True, ordered[1:] > ordered[:-1]]]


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


def thorough_kmeans(
    data: Dataset, n_clusters: int, random_state: np.random.RandomState
) -> Clustering:
    """Return clusters that moving one centre elsewhere does not improve.

    Lloyd's algorithm can leave two centres in one cluster and none in another. Such swaps mend
    that more surely than ten restarts do, for less work.
    """
    best = kmeans(data, n_clusters, random_state)
    if n_clusters == 1 or data.labels is not None:  # labels tie each centre to its place
        return best
    for _ in range(2 * n_clusters):
        centres, _, freed = _merge_a_pair(best)
        known = np.arange(n_clusters) != freed
        trial = lloyd(data, complete(data, centres, known, _SWAP_TRIALS, random_state))
        if not trial.inertia < (1 - TOLERANCE) * best.inertia:
            break
        best = trial
    return best


def _merge_a_pair(found: Clustering) -> tuple[Array, int, int]:
    """Merge the two clusters that cost least (Ward). Return centres, the one kept and the other."""
    centres = found.centres.copy()
    sizes = kernels.tally(found.clusters, found.data.weights, len(centres))
    return centres, *kernels.merge_cheapest_pair(centres, sizes)


def trimmed_kmeans(
    data: Dataset, n_clusters: int, random_state: np.random.RandomState, n_init: int = 3
) -> Clustering:
    """Return clusters that outliers have neither seeded nor pulled. Outliers get no weight.

    Plain k-means++ prefers far rows, and would spend centres on them. Runs here leave out a
    share of the farthest rows, and the one with the best heavy-tailed likelihood wins.
    """
    weights = np.ones(data.n_rows) if data.weights is None else data.weights
    labelled, typical = np.zeros((2, data.n_rows), bool)
    if data.labels is not None:
        labelled, typical = data.labels >= 0, typical_rows(data.X, data.labels)
    from_median = _from_median(data.X)

    def within(distances: Array, share: float, slack: float = 1) -> Dataset:
        limit = slack * np.quantile(distances[weights > 0], 1 - share, method="higher")
        return data.replace(weights=weights * np.where(labelled, typical, distances <= limit))

    def run(share: float) -> tuple[float, Clustering]:
        found = kmeans(within(from_median, share), n_clusters, random_state, max_iter=10)
        for _ in range(3):
            found = lloyd(within(distances_to(data, found.centres), share), found.centres, 10)
        distances = distances_to(data, found.centres)
        scale = max(float(np.median(distances[weights > 0])), 1e-300)
        d = data.n_features
        tails = np.log(scale + distances * d / 4) - math.log(scale)
        cost = d * math.log(scale) + (d + 4) * np.average(tails, weights=weights)
        return cost, found._replace(data=within(distances, share, slack=_GROSS))

    runs = (run(share) for share in _TRIMMED_SHARES for _ in range(n_init))
    best = min(runs, key=lambda pair: pair[0])[1]
    best = lloyd(best.data, best.centres)
    for _ in range(n_clusters - 1 if data.labels is None else 0):
        better = _readmit_a_clump(best, weights, random_state)
        if better is None:
            break
        best = better
    return best


def typical_rows(X: Array, states: Array) -> Array:
    """Return which complete rows lie near the others of their state. -1 is no state."""
    typical = np.zeros(len(X), bool)
    for state in np.unique(states[states >= 0]):
        members = states == state
        distances = _from_median(X[members])
        typical[members] = distances <= _GROSS * np.quantile(distances, 0.75)
    return typical


def _from_median(X: Array) -> Array:
    return distances_to(Dataset(X), np.median(X, axis=0).astype(float)[None])


def _readmit_a_clump(
    found: Clustering, weights: Array, random_state: np.random.RandomState
) -> Clustering | None:
    """Give a spare centre to left-out rows that lie together: they are a rare state.

    A centre is spare if it shares a cluster with another. Otherwise the rows stay outliers.
    """
    data, kept = found.data, np.asarray(found.data.weights) > 0
    left_out = np.flatnonzero(~kept & (weights > 0))
    fewest = max(10, data.n_rows // 500)
    if len(left_out) < fewest:
        return None
    centres, staying, freed = _merge_a_pair(found)
    pair = kept & np.isin(found.clusters, (staying, freed))
    axis = found.centres[freed] - found.centres[staying]
    offsets = (data.X[pair] - found.centres[found.clusters[pair]]) @ axis
    # The halves of one Gaussian lie 2.7 of their own deviations apart.
    if axis @ axis > 3 * np.sqrt(np.mean(offsets * offsets)):
        return None
    radius = 4 * np.quantile(distances_to(data, found.centres)[kept], 0.95)
    tried = data.X[random_state.choice(left_out, _SWAP_TRIALS)].astype(float)
    near = cdist(tried, data.X[left_out], "sqeuclidean") <= radius
    clump = left_out[near[near.sum(axis=1).argmax()]]
    if len(clump) < fewest or not np.ptp(data.X[clump], axis=0).any():  # one value is a filler
        return None
    kept[clump], centres[freed] = True, data.X[clump].mean(axis=0, dtype=float)
    return lloyd(data.replace(weights=weights * kept), centres)
