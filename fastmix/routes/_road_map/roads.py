"""A road network."""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastmix._io.expected import ArrayOf, check_holds
from fastmix.routes._cleaning import without_spikes
from fastmix.routes._geo import Floats, Integers, to_points
from fastmix.routes._road_map.matching import Matcher, Network
from fastmix.routes._trip import Trip


class RoadMap(BaseEstimator):
    """Straight roads between junctions and bends. `read_map` makes one.

    Parameters
    ----------
    nodes : ndarray of shape (n_nodes, 2)
        Latitude and longitude.
    roads : ndarray of shape (n_roads, 2)
        The node at each end of each road.
    one_way : ndarray of bool of shape (n_roads,)
        Whether traffic goes only from the first node to the second.
    osm_ids : ndarray of shape (n_nodes,)
        OpenStreetMap's number for each node, or 0 for one that was added to cut a long road.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.routes import RoadMap, Trip
    >>> nodes = np.array([[60.170, 24.9], [60.171, 24.9], [60.172, 24.9]])
    >>> street = RoadMap(nodes, np.array([[0, 1], [1, 2]]), np.zeros(2, bool), np.zeros(3, int))
    >>> southward = np.linspace(nodes[2], nodes[0], 12)[1:-1]
    >>> street.match(Trip(1_704_096_000 + 2 * np.arange(10), *southward.T))
    array([[2, 1],
           [1, 0]])
    """

    def __init__(
        self, nodes: Floats, roads: Integers, one_way: np.ndarray, osm_ids: np.ndarray
    ) -> None:
        self.nodes = nodes
        self.roads = roads
        self.one_way = one_way
        self.osm_ids = osm_ids

    def match(self, trip: Trip) -> Integers:
        """Return the roads that `trip` most likely took.

        Parameters
        ----------
        trip : Trip
            The fixes. Those with no road within 50 m are left out.

        Returns
        -------
        ndarray of shape (n_roads, 2)
            The nodes at which it entered and left each road, in order.
        """
        matcher = self.matcher(lag=None)
        trip = without_spikes(trip)
        fixes = zip(trip.time.tolist(), trip.points.tolist(), strict=True)
        roads = [road for time, point in fixes for road in matcher.push(time, point)]
        return np.array(roads + matcher.finish(), np.intp).reshape(-1, 2)

    def matcher(self, lag: int | None) -> Matcher:
        """Return an online matcher, which settles each road `lag` fixes late or at the end."""
        return Matcher(self._network, lag)

    @cached_property
    def _network(self) -> Network:
        return Network(to_points(*self.nodes.T), self.roads, self.one_way)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _check_loaded(self) -> None:
        check_holds(
            self,
            nodes=ArrayOf(("nodes", 2)),
            roads=ArrayOf(("roads", 2), "iu", least=0, most=len(self.nodes) - 1),
            one_way=ArrayOf(("roads",), "biu"),
            osm_ids=np.ndarray,
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.get_params()

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"<RoadMap: {len(self.roads)} roads>"
