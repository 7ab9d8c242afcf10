"""Turning fixes into steps from road to road.

A road is a directed pair of nodes. On a map the nodes are junctions and bends. Elsewhere they
are H3 hexagons about 130 m across, so a road is the crossing from one cell into the next.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastmix._extras import require
from fastmix.routes._cleaning import Fix
from fastmix.routes._geo import Floats, to_points
from fastmix.routes._road_map import RoadMap
from fastmix.routes._road_map.matching import Road

NO_ROAD: Road = (-1, -1)

_RESOLUTION = 10  # Saved models hold cells of this size.
_JITTER = 30.0  # Metres to move before the cell may change, so that drift is not travel.
_STRIDE = 40.0
_LONGEST_GUESS = 5000.0  # The cells between two fixes are filled in up to this distance.
_LAG = 3  # Fixes that map matching waits before it settles a road.


class Step(NamedTuple):
    """What is known after a change of road, cell or mode. An unknown mode is -1."""

    road: Road
    cell: int
    mode: int


class Stepper:
    """Follows one trip."""

    def __init__(self, road_map: RoadMap | None) -> None:
        self._h3 = require("h3.api.basic_int", "routes")
        self._matcher = None if road_map is None else road_map.matcher(_LAG)
        self._fix: Fix | None = None
        self._last = Step(NO_ROAD, -1, -1)

    def push(self, fix: Fix, mode: int) -> list[Step]:
        """Return the steps that `fix` adds. Most fixes add none."""
        road, cell, _ = self._last
        cells, adjoining = self._cells_to(fix)
        steps = []
        if self._matcher:
            settled = self._matcher.push(fix.time, fix.point)
            steps = [Step(matched, cell, mode) for matched in settled]
            road = settled[-1] if settled else road
        if adjoining and not (self._matcher and self._matcher.on_map):
            steps += [Step(crossing, crossing[1], mode) for crossing in pairwise([cell, *cells])]
        else:
            steps += [Step(road, entered, mode) for entered in cells]
        if not steps and mode != self._last.mode:
            steps = [Step(road, cell, mode)]
        if steps:
            self._last = steps[-1]
        return steps

    def finish(self) -> list[Step]:
        """Return the steps that map matching still holds back."""
        roads = self._matcher.finish() if self._matcher else []
        return [self._last._replace(road=road) for road in roads]

    def _cells_to(self, fix: Fix) -> tuple[list[int], bool]:
        """Return the cells entered on the way to `fix`, and whether they join the last one."""
        before, here = self._fix, self._last.cell
        metres = math.dist(fix.point, before.point) if before else math.inf
        if metres < _JITTER:
            return [], False
        self._fix = fix
        cell = self._h3.latlng_to_cell(fix.lat, fix.lon, _RESOLUTION)
        if cell == here:
            return [], False
        if not before or metres > _LONGEST_GUESS:
            return [cell], False
        if self._h3.are_neighbor_cells(here, cell):
            return [cell], True
        cells, n_strides = [here], int(metres / _STRIDE) + 1
        for i in range(1, n_strides):
            ends = zip(before.point, fix.point, strict=True)
            x, y, z = (a + (b - a) * i / n_strides for a, b in ends)
            lat, lon = math.atan2(z, math.hypot(x, y)), math.atan2(y, x)
            cells.append(self._h3.latlng_to_cell(math.degrees(lat), math.degrees(lon), _RESOLUTION))
        return [b for a, b in pairwise([*cells, cell]) if a != b], True


def locate(nodes: np.ndarray, road_map: RoadMap | None) -> Floats:
    """Return the points of `nodes`. H3 numbers are far above those of any map's nodes."""
    h3 = require("h3.api.basic_int", "routes")
    mapped = np.empty((0, 2)) if road_map is None else road_map.nodes
    degrees = [mapped[n] if n < len(mapped) else h3.cell_to_latlng(n) for n in nodes.tolist()]
    return to_points(*np.reshape(degrees, (-1, 2)).T)
