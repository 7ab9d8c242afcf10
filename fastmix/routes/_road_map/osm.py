"""Reading the roads of an OpenStreetMap extract."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice, pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastmix._extras import require
from fastmix.routes._geo import Floats, Point, distances, to_degrees, to_point
from fastmix.routes._road_map.roads import RoadMap
from fastmix.routes._trip import Trip

if TYPE_CHECKING:
    from osmium.io import File, FileBuffer
    from osmium.osm import Location, TagList, Way

_MAIN_ROADS = ("motorway", "trunk", "primary", "secondary", "tertiary")
_MINOR_ROADS = ("unclassified", "residential", "living_street", "service", "road", "busway")
_STREETS = frozenset([*_MAIN_ROADS, *(f"{kind}_link" for kind in _MAIN_ROADS), *_MINOR_ROADS])
_PATHS = frozenset(["footway", "path", "pedestrian", "cycleway", "track", "steps", "bridleway"])
_RAILS = frozenset(["rail", "light_rail", "subway", "tram", "narrow_gauge", "monorail"])
_BEND = 4.0  # Metres that a road may stray from the straight line that stands for it.
_LONGEST_ROAD = 150.0
_BOX = 2000.0  # Ways are kept if they touch a box of this size beside one that holds a fix.
_LARGEST_FILE = 2 * 2**30


class _MappedWay(NamedTuple):
    ids: list[int]
    points: list[Point | None]  # None for a node that the extract lacks.
    direction: str  # The value of OpenStreetMap's "oneway" tag.


class _Way(NamedTuple):
    ids: list[int]
    points: Floats
    one_way: bool


def read_map(
    path: str | os.PathLike[str], *, near: Sequence[Trip] | None = None, paths: bool = False
) -> RoadMap:
    """Read the roads of an OpenStreetMap extract.

    Parameters
    ----------
    path : path
        A local ``.osm.pbf`` or ``.osm`` file.
    near : sequence of Trip, optional
        Keep only the roads that come within about 2 km of these trips.
    paths : bool, default=False
        Whether to read footpaths, cycleways and railways as well as streets.

    Returns
    -------
    RoadMap
        The roads.
    """
    osmium = require("osmium", "routes")
    file = Path(path)
    if file.stat().st_size > _LARGEST_FILE:
        raise ValueError(f"{path}: it is over {_LARGEST_FILE >> 30} GB. Use a smaller region.")
    boxes = None if near is None else _boxes_around(near)
    try:
        located = _located_ways(_source(file), paths)
        ways = [part for way in located for part in _parts(way, boxes)]
    except (RuntimeError, osmium.InvalidLocationError) as error:
        raise ValueError(f"{path}: it is not a readable OpenStreetMap file ({error}).") from None
    road_map = _straight_roads(ways)
    if not len(road_map.roads):
        raise ValueError(f"{path}: it has no roads{'' if near is None else ' near these trips'}.")
    return road_map


def _source(file: Path) -> "File | FileBuffer":
    osmium = require("osmium", "routes")
    # osmium would fetch a name that looks like a URL, and an absolute path never does.
    name = str(file.absolute())
    try:
        return osmium.io.File(name.encode("mbcs") if os.name == "nt" else name)
    except UnicodeEncodeError:  # on Windows, osmium opens only names that fit the code page
        return osmium.io.FileBuffer(file.read_bytes(), "".join(file.suffixes[-2:]))


def _boxes_around(trips: Sequence[Trip]) -> set[tuple[float, ...]]:
    held = {tuple(box) for trip in trips for box in np.unique(trip.points // _BOX, axis=0).tolist()}
    steps = list(product((-1, 0, 1), repeat=3))
    return {(x + i, y + j, z + k) for x, y, z in held for i, j, k in steps}


def _wanted(tags: "TagList", paths: bool) -> bool:
    kind = tags.get("highway")
    on_paths = paths and (kind in _PATHS or tags.get("railway") in _RAILS)
    return tags.get("area") != "yes" and (kind in _STREETS or on_paths)


def _located_ways(file: "File | FileBuffer", paths: bool) -> Iterator[_MappedWay]:
    """Yield the ways that are wanted, wherever in the file their nodes are."""
    osmium = require("osmium", "routes")
    ways = osmium.FileProcessor(file, osmium.osm.WAY)
    ways = ways.with_filter(osmium.filter.KeyFilter("highway", "railway"))
    # Overpass may write positions within the ways, or else the nodes after them.
    if not any(node.location.valid() for way in islice(ways, 1) for node in way.nodes):
        locations = osmium.NodeLocationsForWays(osmium.index.create_map("flex_mem"))
        locations.ignore_errors()
        with osmium.io.Reader(file, osmium.osm.NODE) as nodes:
            osmium.apply(nodes, locations)
        ways = ways.with_filter(locations)
    new_nodes = cache(partial(_new_nodes, file))
    for way in ways:
        if _wanted(way.tags, paths):
            points = [
                _point(node.location) or (new_nodes().get(node.ref) if node.ref < 0 else None)
                for node in way.nodes
            ]
            yield _MappedWay([node.ref for node in way.nodes], points, _direction(way))


def _new_nodes(file: "File | FileBuffer") -> dict[int, Point | None]:
    """Return the nodes that an editor numbered below zero, which osmium's index leaves out."""
    osmium = require("osmium", "routes")
    nodes = osmium.FileProcessor(file, osmium.osm.NODE)
    return {node.id: _point(node.location) for node in nodes if node.id < 0}


def _point(location: "Location") -> Point | None:
    return to_point(location.lat, location.lon) if location.valid() else None


def _direction(way: "Way") -> str:
    implied = way.tags.get("junction") == "roundabout" or way.tags.get("highway") == "motorway"
    return way.tags.get("oneway") or ("yes" if implied else "no")


def _parts(way: _MappedWay, boxes: set[tuple[float, ...]] | None) -> Iterator[_Way]:
    """Yield the stretches of `way` whose nodes the extract holds, pointing with the traffic."""
    direction = way.direction
    runs: list[list[tuple[int, Point]]] = [[]]
    for node, point in zip(way.ids, way.points, strict=True):
        if point:
            runs[-1].append((node, point))
        else:
            runs.append([])
    for run in runs:
        if len(run) > 1 and (
            boxes is None or any((x // _BOX, y // _BOX, z // _BOX) in boxes for _, (x, y, z) in run)
        ):
            ids, points = zip(*(run[::-1] if direction == "-1" else run), strict=True)
            yield _Way(list(ids), np.array(points), direction in ("yes", "true", "1", "-1"))


def _straight_roads(ways: list[_Way]) -> RoadMap:
    uses = Counter(node for way in ways for node in way.ids)
    numbers: dict[int, int] = {}
    points: list[Floats] = []
    osm_ids: list[int] = []
    roads: dict[tuple[int, int], bool] = {}

    def node_at(point: Floats, osm_id: int = 0) -> int:
        number = numbers.setdefault(osm_id, len(points)) if osm_id else len(points)
        if number == len(points):
            points.append(point)
            osm_ids.append(osm_id)
        return number

    for way in ways:
        last = len(way.ids) - 1
        junctions = [i for i, node in enumerate(way.ids) if uses[node] > 1 or i in (0, last)]
        for a, b in pairwise(_with_bends(way.points, junctions)):
            start, end = way.points[a], way.points[b]
            n_pieces = int(distances(start, end) // _LONGEST_ROAD) + 1
            cuts = [node_at(start + (end - start) * i / n_pieces) for i in range(1, n_pieces)]
            for road in pairwise([node_at(start, way.ids[a]), *cuts, node_at(end, way.ids[b])]):
                if road[::-1] in roads:
                    roads[road[::-1]] = False
                elif road[0] != road[1]:
                    roads[road] = roads.get(road, True) and way.one_way
    return RoadMap(
        to_degrees(np.reshape(points, (-1, 3))),
        np.array(list(roads), np.int32).reshape(-1, 2),
        np.array(list(roads.values()), bool),
        np.array(osm_ids, np.int64),
    )


def _with_bends(points: Floats, junctions: list[int]) -> list[int]:
    """Add to `junctions` the points that Douglas and Peucker's simplification keeps."""
    kept, spans = list(junctions), list(pairwise(junctions))
    while spans:
        a, b = spans.pop()
        if b - a < 2:
            continue
        line, offsets = points[b] - points[a], points[a + 1 : b] - points[a]
        along = np.clip(offsets @ line / max(line @ line, 1e-9), 0, 1)
        strays = distances(offsets, along[:, None] * line)
        if strays.max() > _BEND:
            bend = a + 1 + int(strays.argmax())
            kept.append(bend)
            spans += [(a, bend), (bend, b)]
    return sorted(kept)
