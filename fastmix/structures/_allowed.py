"""Transition matrices in which only some transitions exist."""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastmix._core.conjugate import normalised
from fastmix._core.parameters import STATES, Layout, Parameters, Shape, Simplex, Sizes
from fastmix._core.tables import Table
from fastmix._core.validation import Array, as_floats


def as_allowed(
    allowed: ArrayLike | sparse.sparray, n_states: int, *, needs_ways_out: bool = True
) -> Array:
    """Check the setting `allowed`, and return it as a boolean matrix."""
    # A sparse matrix is checked before it takes the room of a dense one.
    matrix = (
        sparse.coo_array(allowed) if sparse.issparse(allowed) else as_floats("allowed", allowed)
    )
    if matrix.shape != (n_states, n_states):
        raise ValueError(
            f"allowed must have the shape ({n_states}, {n_states}), a row and a column for each "
            f"state, but has the shape {matrix.shape}."
        )
    values = matrix if isinstance(matrix, np.ndarray) else as_floats("allowed", matrix.toarray())
    if values.min() < 0:
        raise ValueError(f"allowed must not be negative, but holds {values.min():g}.")
    if needs_ways_out and not values.any(axis=1).all():
        raise ValueError(
            f"allowed has no transition out of state {values.any(axis=1).argmin()}. For a state "
            "that is never left, allow the transition to itself."
        )
    return values > 0


def tells_states_apart(allowed: Array) -> bool:
    """Return whether some renumbering of the states would change which transitions exist."""
    stays, moves = np.diagonal(allowed), allowed[~np.eye(len(allowed), dtype=bool)]
    return bool(stays.any() != stays.all() or (moves.any() and not moves.all()))


def check_zeros(name: str, is_used: Array, allowed: Array) -> None:
    """Raise if a parameter `is_used` for a transition that it cannot have."""
    if (is_used & ~allowed).any():
        source, target = np.argwhere(is_used & ~allowed)[0]
        raise ValueError(
            f"{name} must be zero from state {source} to state {target}, since the model's "
            "settings leave nothing to fit there."
        )


@dataclasses.dataclass(kw_only=True)
class RestrictedSimplex(Simplex):
    """Rows of probabilities that are zero outside `allowed`."""

    allowed: Array

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        check_zeros(name, array != 0, self.allowed)
        return super().check_values(name, array, sizes)

    def n_free(self, shape: tuple[int, ...]) -> int:
        return int(self.allowed.sum()) - len(self.allowed)

    def distinct(self, array: Array) -> Array:
        return self.allowed

    def raised(self, array: Array, allowed: Array, counts: Array) -> Array:
        return super().raised(array, allowed & self.allowed, counts)


@dataclasses.dataclass(kw_only=True)
class AllowedTransitions(Table):
    """A table of transition probabilities that are zero outside `allowed`."""

    name: str = "transitions"
    shape: Shape = (STATES, STATES)
    allowed: Array

    def layout(self, evidence: str | None = None) -> Layout:
        return {self.name: RestrictedSimplex(self.shape, evidence=evidence, allowed=self.allowed)}

    def start(self, given: Parameters, shares: Callable[[], Array], n_rows: float) -> Parameters:
        return super().start(given, lambda: normalised(shares() * self.allowed), n_rows)

    def update(self, parameters: Parameters, counts: Array) -> Parameters:
        return super().update(parameters, counts * self.allowed)
