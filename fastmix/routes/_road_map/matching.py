"""Map matching, after Newson and Krumm (2009).

A fix is near its road, and the way between two fixes is about as long as the straight line.
Each fix has its own few candidate roads, so this Viterbi search runs on lists, not on the
fixed states of the chain kernels.
"""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from fastmix.routes._geo import Floats, Integers, distances

Road = tuple[int, int]  # The nodes at which it is entered and left.

_NOISE = 10.0  # The standard deviation of a fix, in metres.
_REACH = 50.0  # Roads further than this from a fix are not considered.
_SPACING = 35.0  # A fix closer than this to the one before adds more noise than news.
_SMOOTHING = 2.0  # Seconds over which frequent fixes are averaged.
_DETOUR = 10.0  # Metres of detour that cost one nat, between close fixes.
_WRONG_WAY = 3.0  # Maps err and people walk, so wrong ways are longer, not closed.
_U_TURN = 60.0  # Metres added for turning back.
_MOST_ROADS = 10
_BEAM = 15.0  # Nats behind the best at which a candidate is dropped.
_LONGEST_GAP = 3000.0
_MOST_REMEMBERED = 2_000_000


class _Candidate(NamedTuple):
    cost: float
    road: Road
    along: float
    length: float
    stretch: float
    before: "_Candidate | None"


class Network:
    """The searches that matching needs: roads near a point, and ways between nodes."""

    def __init__(self, points: Floats, roads: Integers, one_way: np.ndarray) -> None:
        self._roads = roads
        self._one_way = one_way
        self._starts = points[roads[:, 0]]
        lines = points[roads[:, 1]] - self._starts
        self._lengths = np.maximum(distances(lines, 0), 1e-3)
        self._headings = lines / self._lengths[:, None]
        self._middles = KDTree(self._starts + lines / 2)
        self._search_radius = _REACH + self._lengths.max() / 2
        self._exits: list[list[tuple[int, float]]] = [[] for _ in points]
        back = np.where(one_way, _WRONG_WAY, 1.0) * self._lengths
        for (a, b), onward, backward in zip(
            roads.tolist(), self._lengths.tolist(), back.tolist(), strict=True
        ):
            self._exits[a].append((b, onward))
            self._exits[b].append((a, backward))
        self._searches: dict[int, tuple[float, dict[int, tuple[float, int]]]] = {}
        self._n_remembered = 0

    def near(self, point: Sequence[float]) -> list[_Candidate]:
        """Return both directions of the roads nearest `point`, costed by their distance."""
        found = np.array(self._middles.query_ball_point(point, self._search_radius), np.intp)
        offsets = np.asarray(point) - self._starts[found]
        headings, lengths = self._headings[found], self._lengths[found]
        along = np.minimum(np.maximum((offsets * headings).sum(axis=1), 0), lengths)
        strays = distances(offsets, along[:, None] * headings)
        best = np.argsort(strays, kind="stable")[:_MOST_ROADS]
        columns = (self._roads[found], self._one_way[found], strays, along, lengths)
        candidates = []
        for (a, b), one_way, stray, at, length in zip(
            *(column[best].tolist() for column in columns), strict=True
        ):
            if stray <= _REACH:
                cost = 0.5 * (stray / _NOISE) ** 2
                stretch = _WRONG_WAY if one_way else 1.0
                candidates.append(_Candidate(cost, (a, b), at, length, 1.0, None))
                candidates.append(_Candidate(cost, (b, a), length - at, length, stretch, None))
        return candidates

    def reachable(self, source: int, limit: float) -> dict[int, tuple[float, int]]:
        """Return each node's distance from `source` and the node before it, to at least `limit`."""
        searched, settled = self._searches.get(source, (-1.0, {}))
        if searched >= limit:
            return settled
        limit, settled, queue = 1.5 * limit, {}, [(0.0, source, -1)]
        while queue:
            metres, node, before = heapq.heappop(queue)
            if node not in settled:
                settled[node] = metres, before
                for onward, length in self._exits[node]:
                    if metres + length <= limit and onward not in settled:
                        heapq.heappush(queue, (metres + length, onward, node))
        if self._n_remembered > _MOST_REMEMBERED:
            self._searches, self._n_remembered = {}, 0
        self._searches[source] = limit, settled
        self._n_remembered += len(settled)
        return settled


class Matcher:
    """Matches one trip's fixes as they come.

    Attributes
    ----------
    on_map : bool
        Whether the last fix had a road near it.
    """

    def __init__(self, network: Network, lag: int | None) -> None:
        self._network = network
        self._lag = lag
        self._time = -math.inf
        self._smooth: Sequence[float] = (0.0, 0.0, 0.0)
        self._point: Sequence[float] | None = None
        self._skipped: Sequence[float] | None = None
        self._candidates: list[_Candidate] = []
        self._limits: list[float] = []  # The search limit that led to each unsettled fix.
        self._road: Road | None = None
        self.on_map = False

    def push(self, time: float, point: Sequence[float]) -> list[Road]:
        """Take a fix, and return the roads that it settles."""
        kept = math.exp((self._time - time) / _SMOOTHING)
        point = [new + kept * (old - new) for new, old in zip(point, self._smooth, strict=True)]
        self._time, self._smooth = time, point
        if self._point is not None and math.dist(point, self._point) < _SPACING:
            self._skipped = point
            return []
        return self._advance(point)

    def finish(self) -> list[Road]:
        """Return the roads that are not settled yet."""
        return (self._advance(self._skipped) if self._skipped else []) + self._close()

    def _advance(self, point: Sequence[float]) -> list[Road]:
        straight = math.inf if self._point is None else math.dist(point, self._point)
        self._point, self._skipped = point, None
        near = self._network.near(point)
        self.on_map = bool(near)
        limit = 2 * (straight + _REACH)
        linked = self._linked(near, straight, limit) if straight < _LONGEST_GAP else []
        roads = [] if linked else self._close()
        candidates = linked or near
        if candidates:
            worst = min(candidate.cost for candidate in candidates) + _BEAM
            self._candidates = [candidate for candidate in candidates if candidate.cost < worst]
            self._limits.append(limit)
        if self._lag is not None and len(self._limits) > self._lag:
            roads += self._settle(1)
        return roads

    def _linked(self, near: list[_Candidate], straight: float, limit: float) -> list[_Candidate]:
        """Return the candidates that can be reached, each with its cheapest predecessor."""
        scale = _DETOUR + 0.1 * straight
        sources = [
            (before, self._network.reachable(before.road[1], limit)) for before in self._candidates
        ]
        linked = []
        for own, road, along, length, stretch, _ in near:
            best, chosen = math.inf, None
            for before, reachable in sources:
                if before.road == road:
                    metres = (along - before.along) * stretch
                elif (way := reachable.get(road[0])) and way[0] <= limit:
                    metres = (before.length - before.along) * before.stretch
                    metres += way[0] + along * stretch
                    if road[0] == before.road[0] or road[1] == way[1] or road[1] == before.road[0]:
                        metres += _U_TURN
                else:
                    continue
                cost = before.cost + abs(metres - straight) / scale
                if cost < best:
                    best, chosen = cost, before
            if chosen:
                linked.append(_Candidate(best + own, road, along, length, stretch, chosen))
        return linked

    def _close(self) -> list[Road]:
        roads = self._settle(len(self._limits)) if self._limits else []
        self._candidates, self._road = [], None
        return roads

    def _settle(self, n_fixes: int) -> list[Road]:
        """Follow the best path through the oldest unsettled fixes, and drop its rivals there."""
        depth = len(self._limits)
        path = _lineage(min(self._candidates, key=lambda c: c.cost), depth)[:n_fixes]
        roads = []
        for candidate, limit in zip(path, self._limits, strict=False):
            if candidate.road != self._road:
                if self._road:
                    roads += self._between(self._road[1], candidate.road[0], limit)
                roads.append(candidate.road)
                self._road = candidate.road
        self._candidates = [
            rival for rival in self._candidates if _lineage(rival, depth)[n_fixes - 1] is path[-1]
        ]
        del self._limits[:n_fixes]
        return roads

    def _between(self, source: int, target: int, limit: float) -> list[Road]:
        reachable = self._network.reachable(source, limit)
        roads = []
        while target != source:
            roads.append((reachable[target][1], target))
            target = roads[-1][0]
        return roads[::-1]


def _lineage(candidate: _Candidate, depth: int) -> list[_Candidate]:
    """Return the last `depth` candidates on the path to `candidate`, the oldest first."""
    path = [candidate]
    while len(path) < depth and (before := path[-1].before):
        path.append(before)
    return path[::-1]
