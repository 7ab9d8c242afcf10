"""A composed model's samples, in the form of the user's own table, and the inputs they need."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._composed.cells import as_objects, column_of
from fastmix._composed.composition import ComposedBinding
from fastmix._composed.design import Design
from fastmix._composed.table import Reader, as_table, input_cells
from fastmix._core.support import CODES
from fastmix._core.validation import Array
from fastmix._core.view import LARGEST_EXACT, View
from fastmix._estimator.frames import new_frame
from fastmix.families._product import shares

# By the positions of columns: their numbers or, if they have levels, their positions among those.
Inputs = dict[int, Array]


def read_inputs(binding: ComposedBinding, inputs: Any, n_rows: int, *, begins: bool) -> Inputs:
    """Return the columns of the table `inputs` that a sample or a forecast needs, but not times.

    A sample `begins` a sequence, so its first row has a start and no transition.
    """
    design = binding.design
    modelled = {column for term in design.terms for column in term.columns}
    of_families = {column for term in design.terms for column in term.inputs} - modelled
    rows_read = [
        (of_families, slice(0, None)),
        (design.structure_inputs, slice(int(begins and not design.start_has_inputs), None)),
        (design.start_inputs * begins, slice(0, 1 if design.start_name == "start" else None)),
    ]
    needed = sorted({column for own, _ in rows_read for column in own})
    columns = _read_columns(binding, inputs, needed, n_rows)
    for own, rows in rows_read:
        for column in own:
            _check_finite(design, column, columns[column], rows)
    for use in design.uses:
        values = columns.get(use.column, np.empty(0))
        if use.setting and (is_bad := use.support.excludes(values)).any():
            raise ValueError(
                f"Column {design.labels[use.column]!r} has {values[is_bad][0]} at row "
                f"{is_bad.argmax()}, but {use.reader} needs {use.support.description}."
            )
    return columns


def chain_inputs(binding: ComposedBinding, inputs: Any, n_rows: int) -> Array:
    """Return the regressors of the transitions, from the table `inputs`."""
    return regressors_of(binding, inputs, binding.design.structure_inputs, n_rows)


def regressors_of(
    binding: ComposedBinding,
    inputs: Any,
    needed: list[int],
    n_rows: int | None = None,
    *,
    may_lack: bool = False,
) -> Array:
    """Return the regressors that some columns of the table `inputs` make.

    With `may_lack`, rows with a missing one are left out.
    """
    if n_rows is None:
        inputs = as_table(inputs)
        n_rows = inputs.shape[0]
    design, columns = binding.design, _read_columns(binding, inputs, needed, n_rows)
    if may_lack:
        is_whole = ~np.isnan(list(columns.values())).any(axis=0)
        columns = {column: values[is_whole] for column, values in columns.items()}
        n_rows = int(is_whole.sum())
    for column, values in columns.items():
        _check_finite(design, column, values, slice(0, None))
    return design.regressors(needed, columns, n_rows)


def future_steps(
    binding: ComposedBinding, X: Any, lengths: ArrayLike | None, inputs: Any, n_rows: int
) -> Array:
    """Return the steps from each sequence of `X` through its times in `inputs`, as a column."""
    assert binding.design.time is not None
    past = Reader(as_table(X), binding.design, type(binding.estimator).__name__)
    lasts = past.times[past.bounds(lengths)[1:] - 1]
    future = reader_of_inputs(binding, inputs, [binding.design.time], n_rows)
    steps = future.steps(np.arange(0, n_rows + 1, n_rows // len(lasts)), lasts)
    return np.asarray(steps)[:, None]


def reader_of_inputs(
    binding: ComposedBinding, inputs: Any, needed: list[int], n_rows: int
) -> Reader:
    """Return the reader of the table `inputs`, which must have some columns."""
    design = binding.design
    if inputs is None:
        names = [design.labels[column] for column in needed]
        raise ValueError(f"Give inputs=, a table like X with the columns {names}.")
    reader = Reader(as_table(inputs), design, type(binding.estimator).__name__)
    if reader.n_rows != n_rows:
        raise ValueError(
            f"inputs has {reader.n_rows} rows, but needs one for each of {n_rows} steps."
        )
    return reader


def _read_columns(binding: ComposedBinding, inputs: Any, needed: list[int], n_rows: int) -> Inputs:
    if not needed:
        return {}
    reader = reader_of_inputs(binding, inputs, needed, n_rows)
    return {column: reader.input(column) for column in needed}


def _check_finite(design: Design, column: int, values: Array, rows: slice) -> None:
    if not (is_finite := np.isfinite(values[rows])).all():
        row = rows.start + is_finite.argmin()
        raise ValueError(f"Column {design.labels[column]!r} has {values[row]} at row {row}.")


def as_input(design: Design, column: int, drawn: Array) -> Array:
    """Return the values that a family drew for a column, as `read_inputs` would."""
    label = design.labels[column]
    values = design.categories[label][drawn] if label in design.categories else drawn
    return input_cells(column_of(values, label), design)


def last_rows(binding: ComposedBinding, X: Any, lengths: ArrayLike | None) -> Array:
    """Return each sequence's last row of the engine's table, with the gaps that `X` has."""
    reader = Reader(as_table(X), binding.design, type(binding.estimator).__name__)
    bounds, p = reader.bounds(lengths), binding.design.n_conditioned
    source, picks = reader.numbers(steps=reader.steps(bounds))
    rows = bounds[1:, None] + np.arange(-p - 1, 0)
    tails = np.asarray(source[rows.ravel()])
    return View(tails, picks, np.arange(len(rows) + 1), p)[:]


def draw_table(
    binding: ComposedBinding,
    states: Array,
    inputs: Inputs,
    random_state: np.random.RandomState,
    kept: Inputs,
) -> Any:
    """Draw a row from each of the `states`, and return a table that the model can read.

    It also has the columns that are `kept` as they are, such as times or the ids of groups.
    """
    design, known = binding.design, dict(inputs)
    columns = {column: _as_given(design, column, values) for column, values in inputs.items()}
    columns |= kept
    parameters = shares(binding.factors, binding)
    are_inputs = {column for term in design.terms for column in term.inputs}
    for i in design.in_causal_order(design.terms):
        term, given = design.terms[i], design.regressors(design.terms[i].inputs, known, len(states))
        drawn = binding.factors[i].family.draw(parameters[i], states, given, random_state)
        for column, cells in zip(term.columns, np.reshape(drawn, (len(states), -1)).T, strict=True):
            is_coded = term.family.support is CODES
            columns[column] = design.categories_of(column)[cells] if is_coded else cells
            if column in are_inputs:
                known[column] = as_input(design, column, cells)
    if design.sequence is not None:
        columns.setdefault(design.sequence, np.zeros(len(states), np.int64))
    library = binding.estimator.frame_library_
    if library is not None and design.has_names:
        return new_frame(library, {design.labels[c]: columns[c] for c in sorted(columns)})
    unused = np.full(len(states), np.nan)
    return _side_by_side([columns.get(column, unused) for column in range(len(design.labels))])


def _as_given(design: Design, column: int, values: Array) -> Array:
    levels = design.levels.get(design.labels[column])
    if levels is None:
        return values
    is_missing = np.isnan(values)
    cells = levels[np.where(is_missing, 0, values).astype(np.intp)]
    return np.where(is_missing, np.array(None), cells) if is_missing.any() else cells


def _side_by_side(columns: list[Array]) -> Array:
    if any(cells.dtype.kind in "mM" for cells in columns):
        return np.column_stack([as_objects(cells) for cells in columns])
    table = np.column_stack(columns)
    integers = (cells for cells in columns if cells.dtype.kind in "iu")
    if table.dtype.kind == "f" and any(abs(cells).max() >= LARGEST_EXACT for cells in integers):
        return np.column_stack([cells.astype(object) for cells in columns])
    return table
