"""What all regressions share: their settings, and the constraint on their coefficients."""

import dataclasses
import math

import numpy as np
from scipy import sparse

from fastmix._core import charts
from fastmix._core.parameters import Real, Sizes
from fastmix._core.parts import Column, Columns, Family
from fastmix._core.validation import Array

INPUT_MEANS = "input means"


@dataclasses.dataclass(eq=False, kw_only=True)
class Regressible(Family):
    """A family that `inputs` or an `offset` turn into a regression."""

    offset: Column | None = None
    shared: Columns = None

    def is_regression(self) -> bool:
        """Return whether the settings name inputs or an offset."""
        return self.has_inputs() or self.offset is not None

    def known_columns(self) -> dict[str, Column]:
        return {} if self.offset is None else {"offset": self.offset}

    def shared_inputs(self) -> Columns:
        return self.shared


@dataclasses.dataclass
class Coefficients(Real):
    """Slopes by state and, last, by input. Those of the `shared` inputs are equal in all states."""

    shared: tuple[int, ...] = ()

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        for j in self.shared:
            if (array[..., j] != array[0, ..., j]).any():
                raise ValueError(
                    f"Input {j} of {name} is shared, so it needs one value in all the states, but "
                    f"it has {array[..., j].tolist()}."
                )
        return array

    def n_free(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape) - (shape[0] - 1) * math.prod(shape[1:-1]) * len(self.shared)

    def chart(self, array: Array) -> charts.Chart:
        owners = np.arange(array.size).reshape(array.shape)
        owners[..., self.shared] = owners[0][..., self.shared]
        free, coordinates = np.unique(owners.ravel(), return_inverse=True)
        directions = sparse.csr_array((np.ones(array.size), (np.arange(array.size), coordinates)))
        return charts.Chart(array, directions, np.full(len(free), math.inf))
