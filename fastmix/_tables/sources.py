"""Finding out that a table mixes the rows of several people, animals or devices."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmix._tables.reading import heading_key

_BEINGS = "user|person|participant|subject|individual|animal|athlete|travell?er"
_THINGS = "device|sensor|tag|collar|tracker|logger|vehicle|veh|vessel|car"
_ENDING = "(local)?(id|identifier|name|number|no|serial)?"
_MEASUREMENT = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*([eE].*)?")
_FEWEST_CHANGES, _LEAST_CHANGING_SHARE = 10, 0.2
_MOST_SEPARATE_LENGTH = 1 / 3  # Of the path through all the rows. For one source it is near 1.


def naming_beings(headings: Iterable[str]) -> list[str]:
    """Return the headings, such as ``user_id``, that name a person or an animal."""
    return [h for h in headings if re.fullmatch(f"({_BEINGS}){_ENDING}", heading_key(h))]


def naming_things(headings: Iterable[str]) -> list[str]:
    """Return the headings, such as ``device_id``, that name a device or a vehicle."""
    pattern = f"({_THINGS}){_ENDING}|sensortype"
    return [h for h in headings if re.fullmatch(pattern, heading_key(h))]


def separates_sources(cells: ArrayLike, points: NDArray[np.float64]) -> bool:
    """Return whether rows in time order alternate between the sources that a column tells apart.

    Whatever the column is called, the path through all the points then jumps to and fro, and is
    far longer than the paths of the column's values together.
    """
    values, codes = np.unique(np.asarray(cells, str), return_inverse=True)
    # With few rows for each value, the separate paths are short because they have few steps.
    if len(values) > len(codes) / 3 or any(map(_MEASUREMENT.fullmatch, values)):
        return False
    n_changes = np.count_nonzero(np.diff(codes))
    if n_changes < max(len(values) + _FEWEST_CHANGES, _LEAST_CHANGING_SHARE * len(codes)):
        return False
    order = np.argsort(codes, kind="stable")
    together, apart = (np.linalg.norm(np.diff(p, axis=0), axis=1) for p in (points, points[order]))
    return bool(apart[np.diff(codes[order]) == 0].sum() < _MOST_SEPARATE_LENGTH * together.sum())
