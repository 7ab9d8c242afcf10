"""The hidden states, and how often each used each road."""

import numpy as np
from scipy.sparse import csr_array

from fastmix.routes._destinations.context import Context
from fastmix.routes._destinations.history import History
from fastmix.routes._destinations.steps import locate
from fastmix.routes._geo import Floats, Integers, Point, distances, to_points
from fastmix.routes._places import nearest_within
from fastmix.routes._road_map import RoadMap
from fastmix.routes._road_map.matching import Road

_MOST_ORIGINS = 200  # Pairs of origin and destination with legs of their own.
_LARGEST_TABLE = 10_000_000  # Roads times legs. Past it, the least used roads count as unseen.
_WAY_BACK = 0.3  # What a trip from a place counts for, driven backwards, as a way to it.
_LEG_PRIOR = 12.0  # Trips' worth of its destination's roads that each leg starts with.
_PLACE_PRIOR = 0.5  # Trips' worth of all roads that each destination starts with.
_ANY_ROAD = 0.3  # Trips' worth of use that even an unseen road has.
_TRUST_IN_CONTEXT = 0.85  # The rest of a new leg's chance comes from all trips alike.
_ALWAYS_ELSEWHERE = 0.002


class Legs:
    """Groups past trips into legs: stretches with one destination, origin and transport mode.

    Trips to no place share the destination "elsewhere", whose number is ``n_places``. Trips from
    a rare origin are pooled. The last leg goes elsewhere in any mode, and may have no trips.

    Attributes
    ----------
    destination, mode : ndarray of shape (n_legs,)
        Each leg's place, and its mode or -1.
    nodes : ndarray of shape (n_nodes, 3)
        The point of each node that has been visited.
    roads : ndarray of shape (n_roads, 2)
        The known roads, as rows of `nodes`. A road's symbol is its row here, and ``n_roads``
        stands for any other road.
    opposite : ndarray of shape (n_roads,)
        The symbol of each road's other direction.
    counts : sparse array of shape (n_roads, n_legs)
        The trips, weighted by recency, that used each road on each leg.
    trip, leg, symbol : ndarray of shape (n_steps,)
        Whose each step of the history is.
    """

    def __init__(
        self,
        history: History,
        places: Floats,
        place_of: Integers,
        radius: float,
        round_trips: bool,
        timezone: str,
        road_map: RoadMap | None,
    ) -> None:
        self.places, self.place_of, self.n_places = places, place_of, len(places)
        self._radius, self._round_trips = radius, round_trips
        starts = to_points(*history.starts.T)
        self.context = Context(starts, history.departures, timezone)
        self.longest_trip = float(distances(starts, to_points(*history.ends.T)).max())
        self._origin = nearest_within(places, starts, radius)
        self.trip = np.repeat(np.arange(len(starts)), history.lengths)
        self.first_steps = np.cumsum(history.lengths) - history.lengths
        self._group(history.modes)
        self._number_roads(history.roads, road_map)
        self._trips_on = _once_each(self.leg, self.trip, (self.n_legs, len(starts)))
        self.counts = self._count(self.symbol, self.leg, self.n_legs)

    def symbol_of(self, road: Road) -> int:
        """Return the symbol of `road`."""
        return self._symbols.get(road, len(self.roads))

    def chances(self, start: Point, time: float | None) -> tuple[Floats, Floats]:
        """Return the chance of each leg at the start of a trip, and when its plan changes."""
        weights, recency = self.context.weights(start, time), self.context.recency
        first = np.bincount(self.leg[self.first_steps], weights, self.n_legs)
        usual = recency / recency.sum()
        later = self._trips_on @ (_TRUST_IN_CONTEXT * weights + (1 - _TRUST_IN_CONTEXT) * usual)
        if not self._round_trips:
            away = distances(self.places, start)
            if away.min() <= self._radius:
                home = self.destination == away.argmin()
                first[home] = later[home] = 0.0
        first[-1] += _ALWAYS_ELSEWHERE
        later[-1] += _ALWAYS_ELSEWHERE
        return first / first.sum(), later / later.sum()

    def by_destination(self, chances: Floats) -> Floats:
        """Sum the chances of legs into those of the places and, last, elsewhere."""
        return np.bincount(self.destination, chances, self.n_places + 1)

    def frequencies(self) -> Floats:
        """Return the share of each leg's trips that use each symbol, as (n_legs, n_symbols).

        A leg borrows from all trips to its destination, and they from all trips.
        """
        recency, n_ends = self.context.recency, self.n_places + 1
        backward = np.append(self.opposite, len(self.roads))[self.symbol]
        toward = self._count(self.symbol, self.place_of[self.trip], n_ends)
        toward += _WAY_BACK * self._count(backward, self._origin[self.trip], n_ends)
        uses = np.pad(toward.toarray(), ((0, 1), (0, 0))).T
        trips = np.bincount(self.place_of, recency, n_ends)
        trips = trips + _WAY_BACK * np.bincount(self._origin, recency, n_ends)
        overall = (uses.sum(axis=0) + _ANY_ROAD) / trips.sum()
        by_place = (uses + _PLACE_PRIOR * overall) / (trips + _PLACE_PRIOR)[:, None]
        by_leg = _LEG_PRIOR * by_place[self.destination]
        by_leg[:, :-1] += self.counts.T
        return by_leg / (self._trips_on @ recency + _LEG_PRIOR)[:, None]

    def _group(self, modes: np.ndarray) -> None:
        n_ends = self.n_places + 1
        pairs, pair_of, sizes = np.unique(
            self.place_of * n_ends + self._origin, return_inverse=True, return_counts=True
        )
        common = np.argsort(-sizes, kind="stable")[: min(_MOST_ORIGINS, (sizes > 1).sum())]
        own = np.isin(pair_of, common) & (self.place_of < self.n_places)
        pair = np.where(own, pairs[pair_of], self.place_of * n_ends + self.n_places)
        n_modes = int(modes.max()) + 2
        # Counting modes down puts the unknown one, and so the leg that always exists, last.
        keys = pair[self.trip] * n_modes + (n_modes - 2 - modes.astype(np.intp))
        keys, leg = np.unique(np.append(keys, n_ends**2 * n_modes - 1), return_inverse=True)
        self.leg, self.n_legs = leg[:-1], len(keys)
        self.destination, self.mode = keys // n_modes // n_ends, n_modes - 2 - keys % n_modes

    def _number_roads(self, roads: np.ndarray, road_map: RoadMap | None) -> None:
        real = roads[:, 0] >= 0
        names, ends = np.unique(roads[real].ravel(), return_inverse=True)
        ends = ends.reshape(-1, 2)
        links, link_of, uses = np.unique(
            ends.min(axis=1) * len(names) + ends.max(axis=1),
            return_inverse=True,
            return_counts=True,
        )
        kept = np.sort(np.argsort(-uses, kind="stable")[: _LARGEST_TABLE // (2 * self.n_legs)])
        forward = np.stack(np.divmod(links[kept], len(names)), axis=1)
        self.nodes = locate(names, road_map)
        self.roads = np.stack([forward, forward[:, ::-1]], axis=1).reshape(-1, 2)
        self.opposite = np.arange(len(self.roads)) ^ 1
        self._symbols = {(a, b): i for i, (a, b) in enumerate(names[self.roads].tolist())}
        numbers = np.full(len(links), len(self.roads))
        numbers[kept] = 2 * np.arange(len(kept))
        self.symbol = np.full(len(roads), len(self.roads))
        self.symbol[real] = np.minimum(
            numbers[link_of] + (ends[:, 0] > ends[:, 1]), len(self.roads)
        )

    def _count(self, symbols: Integers, groups: Integers, n_groups: int) -> csr_array:
        """Sum the recency of the trips that have each symbol in each group."""
        n_roads, recency = len(self.roads), self.context.recency
        known = symbols < n_roads
        cells = symbols[known] * n_groups + groups[known]
        cells, trips = np.divmod(np.unique(cells * len(recency) + self.trip[known]), len(recency))
        return csr_array((recency[trips], np.divmod(cells, n_groups)), (n_roads, n_groups))


def _once_each(rows: Integers, columns: Integers, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows)), (rows, columns)), shape).sign()
