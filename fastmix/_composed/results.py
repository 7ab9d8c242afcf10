"""A composed model's samples and imputations, in the form of the user's own table."""

from typing import Any

import numpy as np

from fastmix._composed.composition import Composed, ComposedBinding, fitted_categories
from fastmix._composed.frames import library_of, new_frame, with_columns
from fastmix._composed.table import Reader, as_table
from fastmix._core.distributed import is_dask_array
from fastmix._core.support import CODES
from fastmix._core.validation import Array


def read_inputs(binding: ComposedBinding, inputs: Any, n_rows: int) -> dict[int, Array]:
    """Return, by their positions, the columns of the table `inputs` that a sample needs."""
    design = binding.design
    modelled = {column for term in design.terms for column in term.columns}
    needed = sorted({use.column for use in design.uses} - modelled)
    return _read_columns(binding, inputs, needed, n_rows)


def chain_inputs(binding: ComposedBinding, inputs: Any, n_rows: int) -> Array:
    """Return the columns of the table `inputs` on which the transitions depend."""
    needed = binding.design.structure_inputs
    columns = _read_columns(binding, inputs, needed, n_rows)
    return np.array([columns[column] for column in needed]).reshape(len(needed), n_rows).T


def _read_columns(
    binding: ComposedBinding, inputs: Any, needed: list[int], n_rows: int
) -> dict[int, Array]:
    design = binding.design
    if not needed:
        return {}
    if inputs is None:
        names = [design.labels[column] for column in needed]
        raise ValueError(f"Give inputs=, a table like X with the columns {names}.")
    reader = Reader(as_table(inputs), design, type(binding.estimator).__name__)
    if reader.n_rows != n_rows:
        raise ValueError(
            f"inputs has {reader.n_rows} rows, but needs one for each of {n_rows} steps."
        )
    columns = {column: reader.column(column).numbers().astype(float) for column in needed}
    for column, values in columns.items():
        if not np.isfinite(values).all():
            row = np.isfinite(values).argmin()
            raise ValueError(f"Column {design.labels[column]!r} has {values[row]} at row {row}.")
    return columns


def draw_table(
    binding: ComposedBinding,
    states: Array,
    inputs: dict[int, Array],
    random_state: np.random.RandomState,
) -> Any:
    """Draw a row from each of the `states`, and return a table that the model can read."""
    design, estimator, columns = binding.design, binding.estimator, dict(inputs)
    categories = fitted_categories(estimator)
    for i in design.in_causal_order(design.terms):
        term, factor = design.terms[i], binding.factors[i]
        given = np.array([columns[c] for c in term.inputs], float).reshape(-1, len(states)).T
        drawn = factor.family.draw(factor.own(binding), states, given, random_state)
        drawn = np.reshape(drawn, (len(states), len(term.columns)))
        if term.family.support is CODES:
            drawn = categories[design.labels[term.columns[0]]][drawn]
        columns.update(zip(term.columns, drawn.T, strict=True))
    if design.sequence is not None:
        columns.setdefault(design.sequence, np.zeros(len(states), np.int64))
    if estimator.frame_library_ is not None and isinstance(design.labels[0], str):
        named = {design.labels[column]: columns[column] for column in sorted(columns)}
        return new_frame(estimator.frame_library_, named)
    unused = np.full(len(states), np.nan)
    return np.column_stack([columns.get(column, unused) for column in range(len(design.labels))])


def with_gaps_filled(estimator: Composed, X: Any, imputed: Any, rows: Array | slice) -> Any:
    """Return a copy of `X` whose modelled `rows` take the values of the engine's table."""
    design, X = estimator.__fastmix_design__(), as_table(X)
    reader = Reader(X, design, type(estimator).__name__)
    filled = {}
    for term, span in zip(design.terms, design.spans, strict=True):
        for j, column in enumerate(term.columns, span.start):
            cells = reader.column(column)
            if not cells.missing.any():
                continue
            if not term.family.has_mean:
                raise ValueError(
                    f"Column {cells.label!r} has missing values, but {type(term.family).__name__} "
                    "has no mean with which to impute them."
                )
            filled[reader.position(column)] = values = cells.numbers().astype(float)
            values[rows] = imputed[:, j]
    if library_of(X):
        return with_columns(X, filled)
    out = X.astype(float if reader.is_numeric else object)
    out = out.copy() if is_dask_array(out) else out
    for position, values in filled.items():
        out[:, position] = values
    return out
