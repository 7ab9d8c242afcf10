"""Tables like a user's, whose modelled cells are drawn afresh from a fitted model."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastmix._composed.composition import ComposedBinding
from fastmix._composed.table import Reader
from fastmix._core.conjugate import drawn_states
from fastmix._core.dataset import Dataset
from fastmix._core.support import CODES
from fastmix._core.validation import Array
from fastmix._estimator.binding import Binding
from fastmix._estimator.frames import library_of, with_columns
from fastmix._reports.columns import (
    check_known_densities,
    fitted_binding,
    read_rows,
)
from fastmix._reports.drawing import carry_lags, draw_rows, drawn_cells
from fastmix.structures import Independent
from fastmix.structures._passes.sweep import as_swept, unobserved


class Replicates:
    """Draws copies of `X` that keep its gaps, and every cell that the model does not describe.

    Parameters
    ----------
    model : estimator
    X : frame or ndarray
    rows : ndarray of int
        The numbers of the rows in `X` that the model was fitted to. The others stay as they are.
    fitted_to : frame or ndarray
        Those rows.
    **reading
        Their `lengths`.
    """

    def __init__(
        self, model: BaseEstimator, X: Any, rows: Array, fitted_to: Any, **reading: Any
    ) -> None:
        self._binding, self._X = fitted_binding(model), X
        check_known_densities(self._binding, "A bootstrap")
        data = read_rows(self._binding, fitted_to, **reading)
        self._modelled = rows[data.places_in_table()]
        self._data = data.in_memory()

    def draw(self, n_tables: int, random_state: np.random.RandomState) -> list[Any]:
        """Return some tables."""
        binding, data = self._binding, self._data
        states = _prior_states(binding, data, n_tables, random_state)
        tables = np.tile(np.asarray(data.X[:], float), (n_tables, 1, 1))
        if not isinstance(binding, ComposedBinding):
            family, d = binding.model.family, data.n_features
            cells = drawn_cells(
                family, dict(binding), states.ravel(), tables.reshape(-1, d), d, random_state
            )
            return [self._with(self._plain_columns(own)) for own in cells.reshape(tables.shape)]
        for step, at in enumerate(_steps(data, has_lags=binding.design.n_conditioned > 0)):
            rows = tables[:, at].reshape(-1, data.n_features)
            if step:
                carry_lags(binding.design, tables[:, at - 1].reshape(rows.shape), rows)
            draw_rows(binding, states[:, at].ravel(), rows, random_state)
            tables[:, at] = rows.reshape(n_tables, len(at), -1)
        reader = Reader(self._X, binding.design, type(binding.estimator).__name__)
        coded = [reader.position(use.column) for use in binding.design.uses if use.support is CODES]
        return [self._with(self._named_columns(binding, reader, own), coded) for own in tables]

    def _plain_columns(self, cells: Array) -> dict[int, Array]:
        gaps = np.isnan(np.asarray(self._data.X, float))
        return dict(enumerate((np.where(gaps, np.nan, cells) if gaps.any() else cells).T))

    def _named_columns(
        self, binding: ComposedBinding, reader: Reader, rows: Array
    ) -> dict[int, Array]:
        design, columns = binding.design, {}
        for term, span in zip(design.terms, design.spans, strict=True):
            for j, column in enumerate(term.columns, span.start):
                observed, drawn = reader.column(column), rows[:, j]
                if term.family.support is CODES:
                    drawn = design.categories_of(column)[drawn.astype(np.intp)]
                    present = observed.present.astype(drawn.dtype)
                else:
                    present = observed.numbers()[~observed.missing]
                cells = np.empty(reader.n_rows, drawn.dtype)
                cells[~observed.missing] = present
                cells[self._modelled] = drawn
                if observed.missing.any():
                    gap = np.array(None if cells.dtype == object else np.nan)
                    cells = np.where(observed.missing, gap, cells)
                columns[reader.position(column)] = cells
        return columns

    def _with(self, columns: dict[int, Array], coded: Collection[int] = ()) -> Any:
        if library_of(self._X):
            return with_columns(self._X, columns, coded=coded)
        is_text = self._X.dtype.kind in "US"
        table = self._X.astype(object if is_text else np.result_type(self._X, *columns.values()))
        for position, cells in columns.items():
            table[:, position] = cells
        return table


def _prior_states(
    binding: Binding, data: Dataset, n_tables: int, random_state: np.random.RandomState
) -> Array:
    """Draw a state for each table and row, given only the rows' inputs and sequences."""
    structure, n_states = binding.model.structure, binding.model.n_states
    if isinstance(structure, Independent):
        uniforms = random_state.random_sample((n_tables, data.n_rows))
        return drawn_states(structure.shares_at(binding, data.X), uniforms)
    blank, rows = unobserved(n_states, np.nan_to_num(np.asarray(data.X[:], float)))
    chain = as_swept(structure.pack(binding))
    return chain.sample_paths(blank, rows.replace(bounds=data.bounds), n_tables, random_state)


def _steps(data: Dataset, *, has_lags: bool) -> Iterator[Array]:
    """Yield the rows that can be drawn together: with lags, one from each sequence at a time."""
    if not has_lags:
        yield np.arange(data.n_rows)
        return
    at, stops = data.bounds[:-1], data.bounds[1:]
    while (is_left := at < stops).any():
        at, stops = at[is_left], stops[is_left]
        yield at
        at = at + 1
