"""Finding the places where trips end."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial import KDTree

from fastmix.routes._geo import Floats, Integers

# Linkage takes memory quadratic in the ends, so beyond this many it sees an even sample.
_MOST_LINKED = 4000
_MOST_PLACES = 300


def find_places(ends: Floats, radius: float, min_visits: int) -> tuple[Floats, Integers]:
    """Cluster trips' last points by average linkage.

    Returns
    -------
    centres : ndarray of shape (n_places, 3)
        The places, the most visited first.
    place_of : ndarray of shape (n_trips,)
        Each trip's place, or ``n_places`` if it ends elsewhere.
    """
    sample = ends[:: 1 + len(ends) // _MOST_LINKED]
    clusters = np.zeros(len(sample), np.intp)
    if len(sample) > 1:
        clusters = fcluster(linkage(sample, "average"), radius, "distance")
    if len(sample) < len(ends):
        alone = clusters.max() + 1 + np.arange(len(ends))
        neighbour = nearest_within(sample, ends, radius)
        clusters = np.where(neighbour < len(sample), np.append(clusters, 0)[neighbour], alone)
    _, first, clusters, visits = np.unique(
        clusters, return_index=True, return_inverse=True, return_counts=True
    )
    kept = np.lexsort((first, -visits))[: min(_MOST_PLACES, (visits >= min_visits).sum())]
    numbers = np.full(len(visits), len(kept))
    numbers[kept] = np.arange(len(kept))
    centres = np.array([ends[clusters == cluster].mean(axis=0) for cluster in kept])
    return centres.reshape(-1, 3), numbers[clusters]


def nearest_within(centres: Floats, points: Floats, radius: float) -> Integers:
    """Return the centre nearest each point, or ``len(centres)`` where none is within `radius`."""
    return KDTree(centres).query(points, distance_upper_bound=radius)[1]
