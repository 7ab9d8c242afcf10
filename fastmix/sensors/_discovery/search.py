"""Finding states: fit more than are wanted, drop the fleeting ones and merge the rest.

Changes of posture and handling of the phone fill a third of a real recording. Asked for K
states, a model spends several on them. Given spare states, it gives them their own, which
are then known by their short runs.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from fastmix._progress import progress_bar
from fastmix.hmm import StudentHMM
from fastmix.mixture import GaussianMixture
from fastmix.sensors._recording import Floats, Integers
from fastmix.sensors._windows import stretch_lengths, window_step

# Added to every variance of the scaled features. Many features are nearly copies of others,
# and without it their tiny differences would decide the states.
RIDGE = 0.5
# A state is worth having if it explains this much variance per window. Being per window, the
# rule gives the same answer for a recording and for ten of it, which BIC does not.
WORTHWHILE_GAIN = 0.4
MOST_CHOSEN_STATES = 16

_SPARE_STATES = 5
_STEADY_SHARE = 0.8
_LASTING_SECONDS = 7.5
_WINDOWS_PER_STATE = 5
_SMALLEST_SHARE = 0.01  # A rare state counts for this much, so that a long day cannot hide it.
_STAY = 0.95


@dataclass(frozen=True)
class Hierarchy:
    """Nested sets of states. Entry k − 1 of each list is for k states."""

    means: list[Floats]
    gains: list[float]  # What the k-th state explains; infinite for the first.
    covariance: Floats


@dataclass(frozen=True)
class States:
    """The states to use, and the evidence for their number, from the second state on."""

    means: Floats
    covariance: Floats
    gains: list[float]
    matched: bool = False  # Whether they were found in each recording alone, and then matched.


def steady_windows(X: Floats, n_states: int) -> NDArray[np.bool_]:
    """Return which windows are most like their neighbours, or all if too few are."""
    change = np.linalg.norm(X - _smoothed(X, 7), axis=1)
    # The local limit keeps half of an activity that is restless all the way through.
    limit = np.maximum(np.quantile(change, _STEADY_SHARE), _smoothed(change[:, None], 15)[:, 0])
    steady = change <= limit
    return steady | (steady.sum() < 2 * n_states)


def runs(path: Integers, lengths: Integers) -> tuple[Integers, Integers]:
    """Return the first window and the length of each run of one state in one stretch."""
    firsts = np.union1d(np.flatnonzero(np.diff(path)) + 1, np.cumsum(lengths) - lengths)
    return firsts, np.diff(firsts, append=len(path))


def absorb_short_runs(path: Integers, distances: Floats, shortest: float) -> None:
    """Give each run under `shortest` windows to its nearer neighbour, the shortest first."""
    while True:
        firsts, sizes = runs(path, np.array([len(path)]))
        if len(sizes) == 1 or sizes.min() >= shortest:
            return
        changed = -2
        for run in np.flatnonzero(sizes == sizes.min()).tolist():
            if run > changed + 1:  # A run beside a changed one may have grown.
                window = slice(firsts[run], firsts[run] + sizes[run])
                sides = path[[i for i in (window.start - 1, window.stop) if 0 <= i < len(path)]]
                path[window] = sides[distances[window, sides].sum(axis=0).argmin()]
                changed = run


def sticky_transitions(n_states: int) -> Floats:
    """Return a transition matrix that favours staying, and no other move."""
    moves = (1 - np.eye(n_states)) * (1 - _STAY) / max(n_states - 1, 1)
    return moves + np.diag(1 - moves.sum(axis=1))


def student_hmm(means: Floats, covariance: Floats, **settings: Any) -> Any:
    """Return an HMM with these states, ready to decode or to be refined."""
    model = StudentHMM(len(means), covariance_type="tied", init_params="", **settings)
    model.n_features = means.shape[1]
    model.startprob_ = np.full(len(means), 1 / len(means))
    model.transmat_ = sticky_transitions(len(means))
    model.means_, model.covars_ = means.copy(), covariance
    return model


def refine(means: Floats, X: Floats, lengths: Integers, **fit_options: Any) -> Any:
    """Fit an HMM to `X`, from these means."""
    identity = np.eye(X.shape[1])
    model = student_hmm(
        means,
        (RIDGE + 0.2) * identity,
        params="tmc",
        transmat_prior=1.1,
        covars_prior=RIDGE * len(X) * identity,
        n_iter=15,
        tol=1e-3 * len(X),
    )
    with quiet_fits():
        return model.fit(X, lengths, **fit_options)


@contextmanager
def quiet_fits() -> Iterator[None]:
    """Hush warnings that do not apply: fits stop early on purpose, and RIDGE keeps them sound."""
    logger = logging.getLogger("fastmix.scarce_data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            yield
    finally:
        logger.setLevel(level)


def cluster_centres(X: Floats, n_clusters: int, random: np.random.RandomState) -> Floats:
    """Return the centres of a k-means clustering."""
    if n_clusters == 1:
        return X.mean(axis=0, keepdims=True)
    start = GaussianMixture(
        n_clusters, covariance_type="spherical", max_iter=0, random_state=random
    )
    with quiet_fits():
        return start.fit(X).means_


def find_states(
    scaled: Any, n_states: int | None, n_init: int, random: np.random.RandomState, progress: bool
) -> States:
    """Return `n_states` states of a data frame of scaled features, or as many as are worthwhile."""
    rows, lengths = np.ascontiguousarray(scaled, np.float64), stretch_lengths(scaled.index)
    found = search(rows, lengths, window_step(scaled.index), n_states, n_init, random, progress)
    worthwhile = np.flatnonzero(np.array(found.gains) >= WORTHWHILE_GAIN)
    n_states = n_states or worthwhile[-1] + 1
    return States(found.means[n_states - 1], found.covariance, found.gains[1:])


def search(
    X: Floats,
    lengths: Integers,
    step: float,
    n_states: int | None,
    n_init: int,
    random: np.random.RandomState,
    progress: bool,
) -> Hierarchy:
    """Return nested sets of states, from one up to at least `n_states`, if that is given.

    `step` is the time from one window to the next.
    """
    fewest = n_states or 1
    steady = steady_windows(X, fewest)
    lasting = min(max(_LASTING_SECONDS / step, 3), float(np.median(lengths)))
    kept = np.add.reduceat(steady.astype(np.intp), np.cumsum(lengths) - lengths)
    rows, kept, starts_from = X[steady], kept[kept > 0], _smoothed(X, 5)[steady]
    wanted = n_states + _SPARE_STATES if n_states else MOST_CHOSEN_STATES
    n_fitted = max(fewest, min(wanted, len(rows) // _WINDOWS_PER_STATE))
    fits = (
        refine(cluster_centres(starts_from, n_fitted, random), rows, kept)
        for _ in progress_bar(range(n_init), "Finding states", show=progress)
    )
    best = max(fits, key=lambda model: model.score(rows, kept))
    means, path = _drop_fleeting(best.means_, best.covars_[0], X, lengths, fewest, lasting)
    counts = np.bincount(path[steady], minlength=len(means)) + 1e-3
    return _merge(means, counts / counts.sum(), best.covars_[0])


def whitened(points: Floats, covariance: Floats) -> Floats:
    """Return `points` in coordinates where distance is the Mahalanobis distance."""
    return points @ np.linalg.inv(np.linalg.cholesky(covariance)).T


def cheapest_merge(points: Floats, weights: Any) -> tuple[list[int], float]:
    """Return the pair whose union adds least to the sum of squares (Ward's rule), and how much."""
    loss = cdist(points, points, "sqeuclidean") / np.add.outer(1 / weights, 1 / weights)
    np.fill_diagonal(loss, np.inf)
    return list(divmod(int(loss.argmin()), len(loss))), float(loss.min())


def merged_means(means: Floats, weights: Any, pair: list[int]) -> Floats:
    """Return the means with the pair's union last, in place of the pair."""
    union = weights[pair] @ means[pair] / weights[pair].sum()
    return np.array([*(mean for state, mean in enumerate(means) if state not in pair), union])


def _smoothed(X: Floats, n_windows: int) -> Floats:
    # SciPy's one-dimensional filter is many times faster than its general one.
    n_windows = min(n_windows, len(X))
    return np.column_stack([median_filter(column, n_windows, mode="mirror") for column in X.T])


def _drop_fleeting(
    means: Floats, covariance: Floats, X: Floats, lengths: Integers, fewest: int, lasting: float
) -> tuple[Floats, Integers]:
    """Return the states that last, and the path through them.

    They go one at a time: an activity that flickers between two states lasts once one is gone.
    """
    while True:
        path = student_hmm(means, covariance).predict(X, lengths)
        firsts, sizes = runs(path, lengths)
        occupancy = np.bincount(path, minlength=len(means))
        usual_run = np.bincount(path[firsts], sizes**2, len(means)) / occupancy.clip(1)
        if len(means) <= fewest or usual_run.min() >= lasting:
            return means, path
        means = np.delete(means, usual_run.argmin(), axis=0)


def _merge(means: Floats, shares: Floats, covariance: Floats) -> Hierarchy:
    """Merge, again and again, the two states whose union loses the least."""
    levels, gains = [means], []
    while len(means) > 1:
        pair, loss = cheapest_merge(whitened(means, covariance), shares.clip(_SMALLEST_SHARE))
        means = merged_means(means, shares, pair)
        shares = np.append(np.delete(shares, pair), shares[pair].sum())
        levels.append(means)
        gains.append(loss)
    return Hierarchy(levels[::-1], [np.inf, *gains[::-1]], covariance)
