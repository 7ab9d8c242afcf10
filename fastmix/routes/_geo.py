"""Positions as points on a sphere, in metres.

Straight lines between such points need no projection, so the poles and the 180th meridian are
ordinary places. Within 100 km a chord is shorter than its arc by about a metre at most.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

EARTH_RADIUS = 6_371_008.8

# For the reader only: NumPy's stubs lose the element type in too many operations.
Floats = NDArray[Any]
Integers = NDArray[Any]
Point = tuple[float, float, float]


def to_point(lat: float, lon: float) -> Point:
    """Return the point at one latitude and longitude, without NumPy's cost per call."""
    lat, lon = math.radians(lat), math.radians(lon)
    across = EARTH_RADIUS * math.cos(lat)
    return across * math.cos(lon), across * math.sin(lon), EARTH_RADIUS * math.sin(lat)


def to_points(lat: ArrayLike, lon: ArrayLike) -> Floats:
    """Return the points, of shape (..., 3), at latitudes and longitudes in degrees."""
    lat, lon = np.radians(lat), np.radians(lon)
    return EARTH_RADIUS * np.stack(
        [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1
    )


def to_degrees(points: Floats) -> Floats:
    """Return the latitude and longitude, of shape (..., 2), straight above or below `points`."""
    x, y, z = np.moveaxis(points, -1, 0)
    return np.degrees(np.stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)], axis=-1))


def distances(points: Floats, others: ArrayLike) -> Floats:
    """Return the metres between points, broadcast against each other."""
    offsets = points - np.asarray(others)
    return np.sqrt((offsets * offsets).sum(axis=-1))


def east_and_north(points: Floats, centre: Floats) -> Floats:
    """Return `points` on a flat map around `centre`, keeping their distance and bearing from it."""
    lat, lon = np.radians(to_degrees(centre))
    up = to_points(*to_degrees(centre)) / EARTH_RADIUS
    east = np.array([-np.sin(lon), np.cos(lon), 0.0])
    north = np.array([-np.sin(lat) * np.cos(lon), -np.sin(lat) * np.sin(lon), np.cos(lat)])
    flat = np.stack([points @ east, points @ north], axis=-1)
    angle = np.arctan2(np.linalg.norm(flat, axis=-1), points @ up)
    return flat / np.sinc(angle / np.pi)[..., None]
