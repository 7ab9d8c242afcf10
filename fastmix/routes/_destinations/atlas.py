"""The known roads as a graph: the way ahead, and whether a trip has left them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from fastmix.routes._destinations.legs import Legs
from fastmix.routes._geo import Floats, Integers, Point, distances, to_degrees

_NEAR_A_ROAD = 200.0
_ANY_ROAD_COST = 0.1  # For 100 m, on top of minus the log of the share of trips that use it.
_OFF_ROAD_COST = 20.0


class Atlas:
    """Searches the roads of past trips."""

    def __init__(self, legs: Legs, smooth: bool) -> None:
        self._legs = legs
        self._smooth = smooth
        self._tree = KDTree(legs.nodes)
        self._frequencies = legs.frequencies()[:, :-1].astype(np.float32)
        self._hundreds = distances(*legs.nodes[legs.roads.T]) / 100
        self._ways_to = lru_cache(32)(self._search)

    def is_unknown(self, points: Sequence[Point]) -> bool:
        """Return whether most of `points` are away from every past trip."""
        return bool(np.mean(self._tree.query(points)[0] > _NEAR_A_ROAD) > 0.5)

    def route(self, point: Point, leg: int) -> Floats:
        """Return the latitudes and longitudes from `point` to the end of `leg`'s usual way."""
        legs = self._legs
        costs, onward = self._ways_to(leg)
        costs = costs + _OFF_ROAD_COST * distances(legs.nodes, point) / 100
        path = [int(costs.argmin())] if np.isfinite(costs).any() else []
        while path and onward[path[-1]] >= 0:
            path.append(onward[path[-1]])
        way = legs.nodes[np.array(path, np.intp)]
        if self._smooth:  # The centres of cells zigzag, and the crossings between them less so.
            way = (way[1:] + way[:-1]) / 2
        return to_degrees(np.vstack([point, way, legs.places[legs.destination[leg]]]))

    def _search(self, leg: int) -> tuple[Floats, Integers]:
        """Return each node's cost to reach the leg's destination, and the node to go on to."""
        legs, n_nodes = self._legs, len(self._legs.nodes)
        last_steps = np.append(legs.first_steps[1:], len(legs.symbol)) - 1
        arrivals = legs.symbol[last_steps[legs.place_of == legs.destination[leg]]]
        goals = np.unique(legs.roads[arrivals[arrivals < len(legs.roads)], 1])
        if not len(goals):
            return np.full(n_nodes, np.inf), np.full(n_nodes, -1)
        rarity = -np.log(np.minimum(self._frequencies[leg], 1))
        costs = (_ANY_ROAD_COST + rarity) * self._hundreds + 1e-9
        tails, heads = legs.roads.astype(np.int32).T
        backward = csr_array((costs, (heads, tails)), (n_nodes, n_nodes))
        return dijkstra(backward, indices=goals, min_only=True, return_predecessors=True)[:2]
