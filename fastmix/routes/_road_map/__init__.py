"""Road networks and map matching. Pickles name `RoadMap` by this package."""

from fastmix.routes._road_map.osm import read_map
from fastmix.routes._road_map.roads import RoadMap

__all__ = ["RoadMap", "read_map"]
