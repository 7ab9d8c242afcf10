"""Clustering many recordings' states into activities that they share.

This is weighted k-means with two changes. Joining two states of one recording is penalised by
how distinct they are in it, since what a person does differently is seldom one activity. And each
feature counts less the more it varies within the clusters, which is mostly between people.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from fastmix.sensors._recording import Floats, Integers

_STARTS = 60
_MOST_ROUNDS = 30
_SHARED_VARIANCE = 1.5  # Times the mean variance, so that no feature's weight grows without bound.
_TINY = 1e-12


@dataclass(frozen=True)
class StateSets:
    """Sets of states, each found in one recording, and padded to one size with shares of zero.

    Attributes
    ----------
    points : ndarray of shape (n_sets, n_states, n_features)
        Each state's features, scaled so that the weighted variances sum to 1.
    shares : ndarray of shape (n_sets, n_states)
        The states' weights, which sum to 1.
    separations : ndarray of shape (n_sets, n_states, n_states)
        The squared distance that is charged for joining two states, by Ward's rule.
    """

    points: Floats
    shares: Floats
    separations: Floats


@dataclass(frozen=True)
class Matching:
    """Each state's cluster, with shape (n_sets, n_states), and the cost of the whole."""

    clusters: Integers
    cost: float


def best_matching(
    sets: StateSets, n_clusters: int, random: np.random.RandomState
) -> Matching | None:
    """Return the best of many starts, or None if none of them fills every cluster."""
    found = [_descend(sets, _start(sets, n_clusters, random), n_clusters) for _ in range(_STARTS)]
    full = [one for one in found if len(np.unique(one.clusters[sets.shares > 0])) == n_clusters]
    return min(full, key=lambda matching: matching.cost, default=None)


def _start(sets: StateSets, n_clusters: int, random: np.random.RandomState) -> Integers:
    """Return the clusters around weighted k-means++ seeds."""
    points, shares = sets.points.reshape(sets.shares.size, -1), sets.shares.ravel()
    distances = np.empty((n_clusters, len(points)))
    odds = shares
    for cluster in range(n_clusters):
        seed = points[random.choice(len(points), p=odds / odds.sum())]
        distances[cluster] = np.square(points - seed).sum(axis=1)
        odds = shares * (distances[: cluster + 1].min(axis=0) + _TINY)
    return distances.argmin(axis=0).reshape(sets.shares.shape)


def _descend(sets: StateSets, clusters: Integers, n_clusters: int) -> Matching:
    for _ in range(_MOST_ROUNDS):
        costs = _distance_costs(sets, clusters, n_clusters)
        if not _improve(sets, clusters, costs):
            break
    sums, weights, _ = _joins(sets, clusters, n_clusters)
    distance = np.take_along_axis(costs, clusters[..., None], axis=2).sum()
    return Matching(clusters, float(distance + _ward(sums, weights).sum()))


def _distance_costs(sets: StateSets, clusters: Integers, n_clusters: int) -> Floats:
    """Return each state's weighted squared distance from each cluster's centre."""
    points, shares = sets.points.reshape(sets.shares.size, -1), sets.shares.ravel()
    members = np.eye(n_clusters)[clusters.ravel()] * shares[:, None]
    centres = members.T @ points / (members.sum(axis=0)[:, None] + _TINY)
    variances = shares @ np.square(points - centres[clusters.ravel()])
    divisors = variances + _SHARED_VARIANCE * variances.mean() + _TINY
    divisors /= np.exp(np.log(divisors).mean())
    distances = cdist(points, centres, "sqeuclidean", w=1 / divisors)
    return (distances * shares[:, None]).reshape(*clusters.shape, n_clusters)


def _joins(sets: StateSets, clusters: Integers, n_clusters: int) -> tuple[Floats, Floats, Floats]:
    """Return the parts of Ward's loss for each set and cluster.

    They are the weighted separations summed over pairs, the total weight, and each state's
    weighted separation from the cluster's members.
    """
    members = np.eye(n_clusters)[clusters] * sets.shares[..., None]
    to_members = sets.separations @ members
    return (members * to_members).sum(axis=1) / 2, members.sum(axis=1), to_members


def _ward(sums: Floats, weights: Floats) -> Floats:
    # An emptied cluster is left with rounding errors in both.
    return np.where(weights > _TINY, sums / np.maximum(weights, _TINY), 0)


def _improve(sets: StateSets, clusters: Integers, costs: Floats) -> bool:
    """Make each set's best move or swap until none helps. Return whether any did."""
    n_sets, n_states, n_clusters = costs.shape
    each, improved = np.arange(n_sets), False
    while True:
        moves, swaps = _changes_in_cost(sets, clusters, costs)
        changes = np.hstack([moves.reshape(n_sets, -1), swaps.reshape(n_sets, -1)])
        best = changes.argmin(axis=1)
        helped = np.flatnonzero(changes[each, best] < -_TINY)
        if not len(helped):
            return improved
        improved = True
        for own in helped:
            if best[own] < n_states * n_clusters:
                state, cluster = divmod(best[own], n_clusters)
                clusters[own, state] = cluster
            else:
                pair = list(divmod(best[own] - n_states * n_clusters, n_states))
                clusters[own, pair] = clusters[own, pair[::-1]]


def _changes_in_cost(sets: StateSets, clusters: Integers, costs: Floats) -> tuple[Floats, Floats]:
    """Return the change from moving each state to each cluster, and from swapping each pair."""
    n_sets, n_states, n_clusters = costs.shape
    sums, weights, to_members = _joins(sets, clusters, n_clusters)
    losses, share = _ward(sums, weights), sets.shares[..., None]
    # Indexed by these, an array has state i's own cluster at [set, i, 0].
    each, state, own = np.arange(n_sets)[:, None, None], np.arange(n_states), clusters[..., None]
    sums_without = sums[each, own] - share * to_members[each, state[:, None], own]
    weights_without = weights[each, own] - share
    leaving = -losses[each, own] - costs[each, state[:, None], own]

    entering = _ward(sums[:, None] + share * to_members, weights[:, None] + share) - losses[:, None]
    moves = leaving + _ward(sums_without, weights_without) + entering + costs
    moves[each, state[:, None], own] = 0

    # At [set, i, j]: the change in state i's cluster when state j takes its place.
    other_share = sets.shares[:, None]
    added = other_share * (to_members[each, state, own] - share * sets.separations)
    replaced = _ward(sums_without + added, weights_without + other_share)
    half = leaving + replaced + costs[each, state, own]
    return moves, np.where(own == clusters[:, None], 0, half + half.swapaxes(1, 2))
