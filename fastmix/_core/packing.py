"""Named arrays as one flat array, which is how the loop and its leaps see them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastmix._core.statistics import Moments, Statistics, Summary
from fastmix._core.validation import Array
from fastmix._kernels import kernels

# The shape of each array by name. That of `Moments` is a list of their three shapes.
Shapes = Mapping[str, Any]


def shapes_of(summary: Summary) -> Shapes:
    """Return the shapes of a summary's arrays."""
    return {
        name: [part.shape for part in value] if isinstance(value, Moments) else np.shape(value)
        for name, value in summary.items()
    }


def flattened(shapes: Shapes, named: Mapping[str, Any]) -> Array:
    """Return the arrays that `shapes` names, one after another."""
    return kernels.flattened((dict(shapes),), (named,))


def unflattened(shapes: Shapes, flat: Array) -> dict[str, Any]:
    """Undo `flattened`."""
    return kernels.unflattened((dict(shapes),), flat, Moments)[0]


class Packing:
    """The order of a model's statistics: those of the `structure`, then those of the `family`."""

    def __init__(self, structure: Shapes, family: Shapes, weight: float) -> None:
        self.structure, self.family, self.weight = structure, family, weight

    @classmethod
    def like(cls, statistics: Statistics) -> "Packing":
        """Return the packing of statistics that have the shapes of these."""
        return cls(shapes_of(statistics.structure), shapes_of(statistics.family), statistics.weight)

    def flat(self, statistics: Statistics) -> Array:
        """Return both summaries in one array."""
        summaries = statistics.structure, statistics.family
        return kernels.flattened((self.structure, self.family), summaries)

    def statistics(self, flat: Array, log_likelihood: float = 0.0) -> Statistics:
        """Undo `flat`."""
        structure, family = kernels.unflattened((self.structure, self.family), flat, Moments)
        return Statistics(structure, family, self.weight, log_likelihood)

    def signs(self) -> Array:
        """Return one where an entry may change its sign: a mean, or a product of two columns."""
        return np.frombuffer(b"".join(self._signs()), np.uint8)

    def _signs(self) -> Iterator[bytes]:
        for shape in (*self.structure.values(), *self.family.values()):
            if not isinstance(shape, list):
                yield b"\0" * math.prod(shape)
                continue
            n, d = math.prod(shape[0]), shape[1][-1]
            is_diagonal = shape[2] == shape[1]
            scatter = b"\0" * d if is_diagonal else (b"\0" + b"\1" * d) * (d - 1) + b"\0"
            yield b"\0" * n + b"\1" * (n * d) + scatter * n
