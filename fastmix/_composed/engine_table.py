"""Turning a table of numbers into the checked rows that the engine reads."""

import functools
from typing import Any

import numpy as np

from fastmix._composed.design import Design, Use
from fastmix._composed.table import BLOCK_ROWS, Numbers, unseen_category
from fastmix._core.dataset import MOST_COPIED_CELLS, Data, Dataset, as_readable
from fastmix._core.distributed import DaskDataset, is_dask_array
from fastmix._core.support import CODES, ranges_of
from fastmix._core.validation import Array
from fastmix._core.view import Pick, View
from fastmix._kernels import kernels

_FEW_CELLS = 10_000  # NumPy copies or checks these sooner than a pass of the kernels can begin


def engine_rows(
    numbers: Numbers,
    design: Design,
    bounds: Array,
    *,
    weights: Array | None,
    labels: Array | None,
    accept: str,
    sequential: bool,
    for_training: bool,
) -> Data:
    """Return the engine's table, without the rows that are conditioned on."""
    p = design.n_conditioned
    view = View.of_sequences(numbers.source, numbers.picks, bounds, p)
    if p:
        if not len(view):
            raise ValueError(
                f"The longest sequence has {np.diff(bounds).max()} rows, but with {p} lags it "
                f"needs at least {p + 1}."
            )
        if weights is not None or labels is not None:
            modelled = view.source_rows(np.arange(len(view)))
            weights = None if weights is None else weights[modelled]
            labels = None if labels is None else labels[modelled]
    data: Data
    if is_dask_array(numbers.source):
        X = _dask_rows(numbers, design, bounds, accept, sequential)
        data = DaskDataset(X, weights, labels, view.bounds, accept, sequential)
    else:
        X = checked(view, design, accept, weights=weights, for_training=for_training)
        data = Dataset(X, weights, labels, view.bounds, accept)
        if accept == "finite":
            data.rows.trust()
    data.n_conditioned, data.table_bounds = p, bounds
    return data


def _dask_rows(
    numbers: Numbers, design: Design, bounds: Array, accept: str, sequential: bool
) -> Any:
    """Return a Dask array whose blocks are selected and checked when they are computed."""
    blocks = DaskDataset(numbers.source, None, None, bounds, accept, sequential)
    edges = np.array(blocks.edges)
    if design.n_conditioned:
        n_modelled = np.maximum(np.diff(bounds) - design.n_conditioned, 0)
        edges = np.cumsum([0, *n_modelled])[np.searchsorted(bounds, edges)]
    return blocks.X.map_blocks(
        functools.partial(_dask_block, numbers.picks, design, bounds, accept),
        chunks=(tuple(np.diff(edges).tolist()), len(numbers.picks)),
        meta=np.empty((0, 0)),
    )


def _dask_block(
    picks: list[Pick],
    design: Design,
    bounds: Array,
    accept: str,
    block: Array,
    block_info: Any = None,
) -> Array:
    start, stop = block_info[0]["array-location"][0]
    own = np.union1d(bounds[(start <= bounds) & (bounds <= stop)], (start, stop)) - start
    view = View.of_sequences(as_readable(np.asanyarray(block)), picks, own, design.n_conditioned)
    return np.asarray(checked(view, design, accept, first_row=start) if len(view) else view, float)


def checked(
    view: View,
    design: Design,
    accept: str,
    *,
    weights: Array | None = None,
    for_training: bool = False,
    first_row: int = 0,
    begins: bool = True,
) -> Any:
    """Return the view's cells in the form that is quickest to read, or raise for a bad one.

    `begins` says whether the view's first row begins a sequence.
    """
    X: Any = view.as_slice()
    if X is None:
        X = _quickest_form(view)
    bad = _first_bad_column(X, design, accept, for_training)
    if bad is not None and (design.uses[bad].is_input or weights is not None):
        X = np.array(X, np.float64)
        _fill_unread_cells(X, design, accept, weights, view.bounds[0 if begins else 1 : -1])
        bad = _first_bad_column(X, design, accept, for_training)
    if bad is not None:
        raise _bad_cell(X, view, bad, design, accept, first_row)
    _check_trials(X, view, design, weights, first_row)
    return X


def _quickest_form(view: Any) -> Any:
    n_cells = len(view) * len(view.picks)
    if n_cells <= _FEW_CELLS or not view.can_be_gathered():
        return view[:]
    if n_cells <= MOST_COPIED_CELLS:
        return kernels.copy_of_rows(Dataset(view, accept="any").rows)
    return view


def _check_trials(
    X: Any, view: View, design: Design, weights: Array | None, first_row: int
) -> None:
    """Raise for successes above their trials, in a row that has weight."""
    for term, span in zip(design.terms, design.spans, strict=True):
        if design.uses[span.stop - 1].setting != "trials":
            continue
        for first in range(0, len(X), BLOCK_ROWS):
            rows = slice(first, first + BLOCK_ROWS)
            block = X[:, span][rows]
            is_over = block[:, : len(term.columns)] > block[:, -1:]
            if weights is not None:
                is_over &= weights[rows, None] > 0
            if is_over.any():
                i, j = np.argwhere(is_over)[0]
                raise ValueError(
                    f"Column {design.labels[term.columns[j]]!r} has {block[i, j]:.0f} successes at "
                    f"row {first_row + int(view.source_rows(first + i))}, but column "
                    f"{design.labels[term.inputs[-1]]!r} has only {block[i, -1]:.0f} trials."
                )


def check_modelled_columns(view: View, design: Design, accept: str) -> None:
    """Raise for a bad cell in the modelled columns of a view, whatever its lags and inputs."""
    X = view[:]
    for term, span in zip(design.terms, design.spans, strict=True):
        for j in range(span.start, span.start + len(term.columns)):
            if _is_bad(X[:, j], design.uses[j], accept).any():
                raise _bad_cell(X, view, j, design, accept, 0)


def _first_bad_column(X: Any, design: Design, accept: str, for_training: bool) -> int | None:
    is_small = isinstance(X, np.ndarray) and X.size <= _FEW_CELLS
    if is_small and design.takes_any_number and np.isfinite(X).all():
        return None
    ranges = ranges_of(Dataset(X, accept="any"))
    for j, use in enumerate(design.uses):
        refuses_gaps = use.is_input or accept != "missing"
        if (refuses_gaps and ranges.gaps[j]) or not ranges.fit(j, use.support):
            return j
        if for_training and ranges.lowest[j] > ranges.highest[j]:
            raise ValueError(f"Column {design.labels[use.column]!r} of X has no observed value.")
    return None


def _fill_unread_cells(
    X: Array, design: Design, accept: str, weights: Array | None, firsts: Array
) -> None:
    """Put harmless values where the likelihood reads none, since the kernels read every cell."""
    for term, span in zip(design.terms, design.spans, strict=True):
        own, d = X[:, span], len(term.columns)
        if accept == "missing":
            # A row whose lag was lost has no density, so it passes as if it were missing too.
            own[np.isnan(own[:, d + design.width(term.inputs) :]).any(axis=1), :d] = np.nan
            unread = np.flatnonzero(np.isnan(own[:, :d]).all(axis=1))
            if design.uses[span.stop - 1].setting == "trials":
                own[unread[np.isnan(own[unread, -1])], -1] = 0
            _fill_gaps(own[:, d:], unread)
        for cells, use in zip(own.T, design.uses[span], strict=True) if weights is not None else ():
            is_bad = _is_bad(cells, use, accept)
            cells[is_bad & (weights == 0)] = cells[is_bad.argmin()]
    if not design.start_has_inputs:  # no transition leads into a sequence's first row
        _fill_gaps(X[:, design.structure_span], firsts)
    if design.start_inputs and design.start_name == "start":
        _fill_gaps(X[:, design.start_span], np.delete(np.arange(len(X)), firsts))


def _fill_gaps(inputs: Array, rows: Array) -> None:
    """Fill in some rows with the columns' means, which leaves those and the ranges as they are."""
    for cells in inputs.T:
        present = cells[np.isfinite(cells)]
        typical = present[0] + (present - present[0]).mean() if len(present) else 0.0
        cells[rows[np.isnan(cells[rows])]] = typical


def _is_bad(cells: Array, use: Use, accept: str) -> Array:
    return use.support.excludes(cells) | ((use.is_input or accept != "missing") & np.isnan(cells))


def _bad_cell(X: Any, view: View, j: int, design: Design, accept: str, first_row: int) -> Exception:
    """Return the error for the first bad cell in column j of `X`, which holds the view's cells."""
    use, pick = design.uses[j], view.picks[j]
    for first in range(0, len(X), BLOCK_ROWS):
        is_bad = _is_bad(X[:, j : j + 1][first : first + BLOCK_ROWS][:, 0], use, accept)
        if is_bad.any():
            break
    row = int(view.source_rows(first + is_bad.argmax())) - pick.lag
    value, label = view.source[row, pick.source].item(), design.labels[use.column]
    where = f"at row {first_row + row}"
    if value == value and use.support is CODES:
        return unseen_category(label, value, first_row + row)
    if value == value:
        needs = use.support.description
        return ValueError(f"Column {label!r} has {value} {where}, but {use.reader} needs {needs}.")
    if use.is_input and not use.lag:
        return ValueError(
            f"Column {label!r} has a missing value (NaN) {where}, but {use.reader} needs it as "
            "an input. Fill it in, or leave the row out."
        )
    return ValueError(
        f"Column {label!r} has a missing value (NaN) {where}. Remove it, or have the model "
        "treat it as missing with missing='marginalize'."
    )
