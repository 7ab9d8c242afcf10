"""The numbers behind the plots of `fastmix.plot`, for any fitted mixture or HMM."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastmix._composed.composition import ComposedBinding
from fastmix._composed.results import regressors_of
from fastmix._core.marginals import Continuous, Discrete, WithZeros
from fastmix._core.validation import Array
from fastmix._estimator.binding import Binding
from fastmix._estimator.frames import Label
from fastmix._reports.columns import (
    check_known_densities,
    densities_and_rows,
    fitted_binding,
    markov_of,
    modelled_columns,
    read_rows,
)
from fastmix._reports.probabilities import estimates, transitions_at
from fastmix._reports.residuals import residuals_of
from fastmix._reports.summary import reach_of, uncertainty_of
from fastmix.families._angles import Angles, wrapped

_N_TYPICAL_ROWS = 400  # of each state, over whose inputs its density is averaged


class Observed:
    """One modelled column of some data. By default it is the model's first.

    Attributes
    ----------
    label : str or int
    cells : ndarray
        Its value, or its category's position, in each modelled row. Angles lie from -π to π.
    bounds : ndarray
        Each sequence's first modelled row, then their number.
    categories : ndarray or None
    is_continuous, has_zero_mass : bool
    """

    def __init__(
        self, model: BaseEstimator, X: Any, column: Label | None, lengths: ArrayLike | None
    ) -> None:
        binding = fitted_binding(model)
        check_known_densities(binding, "A plot")
        if lengths is not None:
            markov_of(binding)
        columns = modelled_columns(binding)
        self._column = columns[_position(column, [own.label for own in columns], "modelled column")]
        self._binding = binding
        self._emission, self._data = densities_and_rows(binding, X, lengths=lengths)
        self._data.check_cells()
        self.label, self.categories = self._column.label, self._column.categories
        self.bounds = self._data.bounds
        j = self._column.span.start + self._column.position
        self.cells = np.asarray(self._data.X[:, j], float)
        if np.isnan(self.cells).all():
            raise ValueError(f"Column {self.label!r} of X has no observed value.")
        marginal = self._column.marginal(self._rows(np.zeros(1, int)))
        self.is_continuous = isinstance(marginal, Continuous)
        self.has_zero_mass = isinstance(marginal, WithZeros)
        if isinstance(marginal, Angles):
            self.cells = wrapped(self.cells)

    def _rows(self, index: Array) -> Array:
        return np.asarray(self._data.take(index).X, float)

    def residuals(self) -> Array:
        """Return the residual of each cell."""
        return residuals_of(self._binding, [self._column], self._emission, self._data)[:, 0]

    def densities(self, posteriors: Array, grid: Array) -> Array:
        """Return each state's density or probability on a grid, times its share of the cells."""
        weights = (
            np.asarray(posteriors)[self._data.places_in_table()] * ~np.isnan(self.cells)[:, None]
        )
        found = np.zeros((weights.shape[1], len(grid)))
        # Evenly spaced rows could fall in step with a periodic input.
        jitter = np.random.default_rng(0).random(_N_TYPICAL_ROWS)
        levels = (np.arange(_N_TYPICAL_ROWS) + jitter) / _N_TYPICAL_ROWS
        for state, running in enumerate(weights.cumsum(axis=0).T):
            if running[-1] > 0:
                typical = self._rows(np.searchsorted(running, levels * running[-1]))
                marginal = self._column.marginal(typical)
                if isinstance(marginal, Continuous):
                    logs = marginal.logpdf(grid[:, None, None])
                else:
                    assert isinstance(marginal, Discrete)
                    logs = marginal.logpmf(grid[:, None, None])
                with np.errstate(under="ignore"):
                    found[state] = np.exp(logs[..., state]).mean(axis=1) * running[-1]
        return found / weights.sum()


class Transitions(NamedTuple):
    """Transition matrices, shape (len(grid), K, K), along one input."""

    label: Label
    grid: Array
    matrices: Array
    bounds: tuple[Array, ...]  # of any intervals: the lower and the upper


def transitions(
    model: BaseEstimator,
    X: Any,
    column: Label | None,
    n_points: int,
    lengths: ArrayLike | None,
    level: float | None,
) -> Transitions:
    """Return the transitions over an input's range in `X`, or up to its longest time step."""
    binding = fitted_binding(model)
    if isinstance(binding, ComposedBinding) and binding.design.time is not None:
        design = binding.design
        label = design.labels[binding.design.time]
        _position(column, [label], "column of times")
        label = f"Elapsed {design.time_unit or label}"
        grid = np.linspace(0, read_rows(binding, X, lengths=lengths).X[:, -1].max(), n_points)
        inputs = grid[:, None]
    else:
        label, grid, inputs = _along_an_input(binding, X, column, n_points)
    matrices = transitions_at(binding, inputs)
    if level is None:
        with np.errstate(under="ignore"):
            return Transitions(label, grid, matrices(binding), ())
    reach, uncertainty = reach_of(level), uncertainty_of(binding, X, "A plot", lengths=lengths)
    values, _, *bounds = estimates(matrices, uncertainty, reach)
    return Transitions(label, grid, values, tuple(bounds))


def _along_an_input(
    binding: Binding, X: Any, column: Label | None, n_points: int
) -> tuple[Label, Array, Array]:
    """Return an input's name, its range, and regressors with the others at their means."""
    if not isinstance(binding, ComposedBinding) or not binding.design.structure_inputs:
        markov_of(binding)
        raise ValueError("The model has no transition_inputs or time. Use transition_matrix.")
    design = binding.design
    labels = [design.name(use) for use in design.uses[design.structure_span]]
    # An input with levels stands for the first of them that has a coefficient.
    columns = [design.labels[use.column] for use in design.uses[design.structure_span]]
    column = labels[columns.index(column)] if column in columns else column
    j = _position(column, labels, "transition input")
    values = regressors_of(binding, X, design.structure_inputs, may_lack=True)
    inputs = np.tile(values.mean(axis=0), (n_points, 1))
    inputs[:, j] = np.linspace(values[:, j].min(), values[:, j].max(), n_points)
    return labels[j], inputs[:, j], inputs


def stay_probabilities(model: BaseEstimator, longest: int) -> Array:
    """Return the probability that a stay has 1, 2, ... rows, shape (n_states, longest)."""
    binding = fitted_binding(model)
    with np.errstate(under="ignore"):
        return markov_of(binding).stay_probabilities(binding, longest)


def complete_stays(model: BaseEstimator, X: Any, lengths: ArrayLike | None) -> tuple[Array, Array]:
    """Return the state and the length of each decoded stay that its sequence does not cut off."""
    data = read_rows(fitted_binding(model), X, lengths=lengths)
    states = np.asarray(model.predict(X, lengths))[data.is_modelled()]
    edges = np.union1d(np.flatnonzero(np.diff(states)) + 1, data.bounds)
    is_complete = ~np.isin(edges[1:], data.bounds)
    return states[edges[:-1]][is_complete], np.diff(edges)[is_complete]


def _position(column: Label | None, labels: Sequence[Label], kind: str) -> int:
    if column is None:
        return 0
    if not isinstance(column, str | Integral) or column not in labels:
        raise ValueError(f"The model has no {kind} {column!r}. It has {list(labels)}.")
    return labels.index(column)
