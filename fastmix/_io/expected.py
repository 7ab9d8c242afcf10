"""What a loaded model must hold, for the models whose parameters no layout describes.

Such a class defines ``_check_loaded``, which `fastmix.load` calls.
"""

import math
from collections.abc import Mapping
from types import UnionType
from typing import Any, NamedTuple

import numpy as np


class ArrayOf(NamedTuple):
    """An array of finite numbers. Axes of the same name have the same length."""

    shape: tuple[int | str, ...]
    kinds: str = "fiu"  # of NumPy's dtypes
    least: float = -math.inf
    most: float = math.inf

    def matches(self, value: object, sizes: dict[str, int]) -> bool:
        """Return whether `value` is such an array. `sizes` gains the lengths of new axes."""
        if not isinstance(value, np.ndarray):
            return False
        if value.dtype.kind not in self.kinds or value.ndim != len(self.shape):
            return False
        shape = [
            sizes.setdefault(axis, length) if isinstance(axis, str) else axis
            for axis, length in zip(self.shape, value.shape, strict=True)
        ]
        in_range = np.isfinite(value) & (value >= self.least) & (value <= self.most)
        return tuple(shape) == value.shape and bool(in_range.all())


class Names(NamedTuple):
    """A list of strings, as long as the axis of that name."""

    axis: str

    def matches(self, value: object, sizes: dict[str, int]) -> bool:
        """Return whether `value` is such a list. `sizes` gains its length if the axis is new."""
        if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
            return False
        return sizes.setdefault(self.axis, len(value)) == len(value)


def check_holds(holder: Any, **expected: ArrayOf | Names | type | UnionType) -> None:
    """Raise unless the attributes of `holder`, or its items if it is a dict, are as expected."""
    sizes: dict[str, int] = {}
    for name, kind in expected.items():
        value = holder[name] if isinstance(holder, Mapping) else getattr(holder, name)
        if isinstance(kind, ArrayOf | Names):
            is_sound = kind.matches(value, sizes)
        else:
            is_sound = isinstance(value, kind)
        if not is_sound:
            raise ValueError(f"{name} has the wrong type, shape or values")
