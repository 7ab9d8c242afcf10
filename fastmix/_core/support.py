"""The values that a family can model, and the values that a table holds."""

import math
from typing import NamedTuple

import numpy as np

from fastmix._core.dataset import Data, Dataset
from fastmix._core.threads import parallel_map, spans
from fastmix._core.validation import Array
from fastmix._kernels import kernels

_LARGEST = float(np.finfo(float).max)
_WORK_PER_CELL = 8  # in multiplications


class Support(NamedTuple):
    """The values that a family can model. Any other is refused by its column and row.

    Parameters
    ----------
    description : str
        Completes the sentence "The family needs ...".
    lowest, highest : float, optional
        The least and the greatest value, which are both allowed. By default there is no bound.
    whole : bool, default=False
        Whether only whole numbers are allowed.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.families import Support
    >>> die = Support("whole numbers from 1 to 6", lowest=1, highest=6, whole=True)
    >>> die.excludes(np.array([3, 2.5, 7]))
    array([False,  True,  True])
    """

    description: str
    lowest: float = -_LARGEST
    highest: float = _LARGEST
    whole: bool = False

    def excludes(self, values: Array) -> Array:
        """Return which values lie outside. NaN does not."""
        outside = (values < self.lowest) | (values > self.highest) | np.isinf(values)
        return outside | (values > np.floor(values)) if self.whole else outside


REALS = Support("finite numbers")
COUNTS = Support("whole numbers from 0 to 2**62", 0, 2.0**62, whole=True)
# The positions of a column's values among its categories.
CODES = Support("categories", 0, whole=True)


class Ranges(NamedTuple):
    """Each column's least and greatest number, and whether it has NaN, and fractions."""

    lowest: Array
    highest: Array
    gaps: Array
    fractions: Array

    def fit(self, column: int, support: Support) -> bool:
        """Return whether all the numbers of a column lie in `support`."""
        lowest, highest = self.lowest[column], self.highest[column]
        if lowest == -math.inf or highest == math.inf or (support.whole and self.fractions[column]):
            return False
        return bool(lowest >= support.lowest and highest <= support.highest)


def ranges_of(data: Data) -> Ranges:
    """Return what the columns hold."""
    return _joined(data.map(_ranges_of_part))


def _ranges_of_part(data: Dataset) -> Ranges:
    def measure(span: tuple[int, int]) -> Ranges:
        return Ranges(*kernels.column_ranges(data.rows, *span))

    return _joined(parallel_map(measure, spans(data.n_rows, _WORK_PER_CELL * data.n_features)))


def _joined(parts: list[Ranges]) -> Ranges:
    if len(parts) == 1:
        return parts[0]
    lowest, highest, gaps, fractions = map(np.array, zip(*parts, strict=True))
    return Ranges(lowest.min(axis=0), highest.max(axis=0), gaps.max(axis=0), fractions.max(axis=0))
