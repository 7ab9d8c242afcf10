"""Single entries of a parameter that keep their values while the others are fitted."""

import numpy as np

from fastmix._core import charts
from fastmix._core.parameters import Constraint, Simplex
from fastmix._core.validation import Array


class Pins:
    """The entries of `value` in a `mask`, each of which at most one coordinate moves.

    Whatever else that coordinate moves follows, as a covariance's mirror image does.

    Attributes
    ----------
    count : int
        How many free parameters they remove.
    """

    def __init__(self, constraint: Constraint, value: Array, mask: Array) -> None:
        self.constraint, self.value, self.mask = constraint, value, mask
        entries, directions = np.flatnonzero(mask), constraint.chart(value).directions
        movers = directions[entries].tocoo()
        columns, firsts = np.unique(movers.col, return_index=True)
        self._leaders = entries[movers.row[firsts]]
        self._moves = directions[:, columns] * (1 / movers.data[firsts])
        self.count = len(columns) + len(entries) - movers.nnz  # those on a bound have no coordinate

    def restored(self, array: Array) -> Array:
        """Return `array` with the entries put back."""
        found, wanted = (self._moves @ own.ravel()[self._leaders] for own in (array, self.value))
        return np.where(
            self.mask, self.value, (array.ravel() - found + wanted).reshape(array.shape)
        )

    def chart(self, array: Array) -> charts.Chart:
        """Return coordinates around `array` that leave the entries alone."""
        whole = self.constraint.chart(array)
        free = np.flatnonzero(self.mask.ravel() @ abs(whole.directions) == 0)
        return charts.Chart(array, whole.directions[:, free], whole.room[free])


class SimplexPins(Pins):
    """Probabilities, which leave the rest of their row to share what remains."""

    def __init__(self, constraint: Constraint, value: Array, mask: Array) -> None:
        self.constraint, self.value, self.mask = constraint, value, mask
        n_free = constraint.distinct(value).sum(axis=-1) - 1
        self.count = int(np.minimum(mask.sum(axis=-1), n_free).sum())

    def restored(self, array: Array) -> Array:
        first, rest = np.where(self.mask, 0.0, self.value), np.where(self.mask, 0.0, array)
        rest = np.where(rest.any(axis=-1, keepdims=True), rest, first)
        totals = rest.sum(axis=-1, keepdims=True)
        rest = rest / np.where(totals > 0, totals, 1) * first.sum(axis=-1, keepdims=True)
        return np.where(self.mask.any(axis=-1, keepdims=True), rest + self.mask * self.value, array)

    def chart(self, array: Array) -> charts.Chart:
        rest = charts.on_simplex(np.where(self.mask, 0.0, array))
        return charts.Chart(array, rest.directions, rest.room)


def pins_of(constraint: Constraint, value: Array, mask: Array) -> Pins | None:
    """Return the pins of some entries, or None if the constraint ties those to too many others."""
    if isinstance(constraint, Simplex):
        return SimplexPins(constraint, value, mask)
    chart = constraint.chart(value)
    n_movers = np.diff(chart.directions.indptr).reshape(value.shape)
    # Without a bound, an entry lacks a coordinate only to settle a symmetry that pins would break.
    is_settled = np.isinf(chart.room).all() and not n_movers[constraint.distinct(value)].all()
    if isinstance(chart, charts.CurvedChart) or n_movers[mask].max() > 1:
        return None
    return None if is_settled and len(chart.room) else Pins(constraint, value, mask)
