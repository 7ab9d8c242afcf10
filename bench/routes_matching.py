"""Measure map matching on simulated drives over a real OpenStreetMap extract.

    python bench/routes_matching.py EXTRACT.osm.pbf

The drives follow the extract's own nodes and one-way streets, not fastmix's simplified roads.
A segment is the stretch between two junctions, in the direction driven.
"""

import argparse
import time
from collections import Counter
from itertools import pairwise

import numpy as np
import osmium
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from fastmix.routes import Trip, read_map

METRES_PER_DEGREE = 111_195
STREETS = ("motorway", "trunk", "primary", "secondary", "tertiary", "unclassified", "residential")


class Town:
    def __init__(self, path):
        position, links, uses = {}, set(), Counter()
        for way in osmium.FileProcessor(path).with_locations():
            kind = way.tags.get("highway", "").removesuffix("_link")
            if not way.is_way() or kind not in STREETS or way.tags.get("area") == "yes":
                continue
            nodes = [node for node in way.nodes if node.location.valid()]
            position |= {node.ref: (node.lat, node.lon) for node in nodes}
            direction = way.tags.get("oneway", "yes" if "junction" in way.tags else "no")
            for a, b in pairwise(node.ref for node in way.nodes):
                if a in position and b in position:
                    links |= {"yes": {(a, b)}, "-1": {(b, a)}}.get(direction, {(a, b), (b, a)})
        for link in {frozenset(link) for link in links}:
            uses.update(link)
        self.junctions = {node for node, count in uses.items() if count != 2}
        self.ids = np.array(sorted(position))
        degrees = np.array([position[node] for node in self.ids])
        self.scale = METRES_PER_DEGREE * np.array([1, np.cos(np.radians(degrees[:, 0].mean()))])
        self.metres = degrees * self.scale
        self.tails, self.heads = np.searchsorted(self.ids, sorted(links)).T
        self.lengths = np.linalg.norm(self.metres[self.tails] - self.metres[self.heads], axis=1)

    def route(self, random):
        """Return a way of a kilometre or more. Random costs make it a plausible detour."""
        while True:
            costs = self.lengths * random.lognormal(0, 0.7, len(self.lengths)) + 1e-6
            graph = csr_array((costs, (self.tails, self.heads)), (len(self.ids),) * 2)
            source, target = random.choice(len(self.ids), 2)
            before = dijkstra(graph, indices=source, return_predecessors=True)[1]
            path = [target]
            while before[path[-1]] >= 0:
                path.append(before[path[-1]])
            if np.linalg.norm(np.diff(self.metres[path], axis=0), axis=1).sum() > 1000:
                return path[::-1]

    def drive(self, path, interval, noise, random):
        steps = np.linalg.norm(np.diff(self.metres[path], axis=0), axis=1)
        reached = np.r_[0, np.cumsum(steps / random.uniform(5, 14, len(steps)))]
        clock = np.r_[np.arange(0, reached[-1], interval), reached[-1]]
        exact = np.stack([np.interp(clock, reached, axis) for axis in self.metres[path].T], axis=1)
        return Trip(clock, *((exact + random.normal(0, noise, exact.shape)) / self.scale).T)

    def segments(self, osm_ids):
        return set(pairwise(node for node in osm_ids.tolist() if node in self.junctions))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extract")
    parser.add_argument("--drives", type=int, default=200)
    parser.add_argument("--noise", type=float, default=10, help="metres, on each axis")
    options = parser.parse_args()
    town, road_map = Town(options.extract), read_map(options.extract)
    print(
        "seconds between fixes, segments recovered, matched segments that were driven, µs per fix"
    )
    for interval in (1, 5, 15, 30):
        random = np.random.default_rng(0)
        driven = matched = recovered = fixes = seconds = 0
        for _ in range(options.drives):
            path = town.route(random)
            trip = town.drive(path, interval, options.noise, random)
            began = time.process_time()
            roads = road_map.match(trip)
            seconds += time.process_time() - began
            truth = town.segments(town.ids[path])
            found = town.segments(road_map.osm_ids[np.r_[roads[:1, 0], roads[:, 1]]])
            driven, matched = driven + len(truth), matched + len(found)
            recovered, fixes = recovered + len(truth & found), fixes + len(trip)
        rates = f"{recovered / driven:.1%}, {recovered / matched:.1%}"
        print(f"{interval}, {rates}, {1e6 * seconds / fixes:.0f}")


if __name__ == "__main__":
    main()
