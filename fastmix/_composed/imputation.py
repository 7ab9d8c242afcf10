"""Filling the gaps of a user's table with a composed model's means."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._composed.composition import Composed, ComposedBinding
from fastmix._composed.design import Term
from fastmix._composed.table import Reader
from fastmix._core import independent
from fastmix._core.dataset import Dataset
from fastmix._core.distributed import is_dask_array
from fastmix._core.emissions import Emission
from fastmix._core.parameters import Parameters
from fastmix._core.parts import Family
from fastmix._core.validation import Array, log
from fastmix._estimator.frames import library_of, with_columns
from fastmix.families._coefficients import INPUT_MEANS
from fastmix.families._product import shares


def with_gaps_filled(estimator: Composed, X: Any, imputed: Any, *lengths: ArrayLike | None) -> Any:
    """Return a copy of the table `X`, whose gaps take the values of the engine's table `imputed`.

    That table lacks the rows that serve only as lags, and has no mean where a lag or an input is
    missing too. Such gaps are predicted afterwards, from the values that were filled in.
    """
    binding = estimator.__fastmix__()
    design, reader = binding.design, Reader(X, binding.design, type(estimator).__name__)
    bounds = reader.bounds(*lengths or [None])
    steps = np.arange(reader.n_rows) - bounds[:-1].repeat(np.diff(bounds))
    is_modelled = steps >= design.n_conditioned
    posteriors = functools.cache(functools.partial(_posteriors, estimator, X, *lengths))
    parameters, filled = shares(binding.factors, binding), dict[int, Array]()
    for i in design.in_causal_order(design.terms):
        term, factor = design.terms[i], binding.factors[i]
        is_missing = np.column_stack([reader.column(column).missing for column in term.columns])
        if not is_missing.any():
            continue
        if not term.family.has_mean:
            label = design.labels[term.columns[is_missing.any(axis=0).argmax()]]
            raise ValueError(
                f"Column {label!r} has missing values, but {type(term.family).__name__} has no "
                "mean with which to impute them."
            )
        cells = np.column_stack([reader.column(c).numbers().astype(float) for c in term.columns])
        has_gap = np.asarray(is_missing.any(axis=1))
        is_done = has_gap & is_modelled
        for lag in range(1, term.family.lags + 1):
            is_done[lag:] &= ~has_gap[:-lag]
        for column in term.inputs:
            is_done &= ~reader.column(column).missing
        first = factor.span.start
        cells[is_done] = np.asarray(imputed[:, first : first + cells.shape[1]])[
            is_done[is_modelled]
        ]
        if len(left := np.flatnonzero(has_gap & ~is_done)):
            inputs = _inputs(binding, reader, term, filled, left)
            _predict(cells, left, inputs, steps, posteriors, factor.family, parameters[i], term)
        filled |= {c: cells[:, j] for j, c in enumerate(term.columns) if is_missing[:, j].any()}
    return _replaced(reader, {reader.position(column): filled[column] for column in filled})


def _posteriors(estimator: Any, *arguments: Any) -> Array:
    lenient = copy.copy(estimator)
    lenient.missing = "marginalize"
    return np.asarray(lenient.predict_proba(*arguments))


def _inputs(
    binding: ComposedBinding, reader: Reader, term: Term, filled: dict[int, Array], rows: Array
) -> Array:
    """Return a term's regressors in some rows, or raise if one is still missing."""
    design, columns = binding.design, {}
    for column in term.inputs:
        if column in filled and design.labels[column] not in design.levels:
            columns[column] = filled[column][rows]
        else:
            columns[column] = reader.input(column)[rows]
        if (is_missing := np.isnan(columns[column])).any():
            raise ValueError(
                f"Column {design.labels[column]!r} has a missing value (NaN) at row "
                f"{rows[is_missing.argmax()]}, but impute needs it as an input."
            )
    return design.regressors(term.inputs, columns, len(rows))


def _predict(
    cells: Array,
    rows: Array,
    inputs: Array,
    steps: Array,
    posteriors: Callable[[], Array],
    family: Family,
    parameters: Parameters,
    term: Term,
) -> None:
    """Fill in some `rows` of `cells`, each after those that it needs as lags."""
    emission, lags = family.pack(parameters, missing=True), np.arange(1, term.family.lags + 1)
    # As in a sample, the lags before a sequence's first row are the training data's means.
    usual = parameters.get(INPUT_MEANS, np.full(emission.n_columns - cells.shape[1], np.nan))
    usual = usual[inputs.shape[1] :].reshape(len(lags), cells.shape[1])
    at = np.arange(len(rows))
    begins_run = np.diff(rows, prepend=-np.inf) > len(lags)
    depths = at - np.maximum.accumulate(at * begins_run)
    for chosen in np.split(np.argsort(depths, kind="stable"), np.bincount(depths).cumsum()[:-1]):
        own = rows[chosen]
        is_inside = (lags <= steps[own, None])[..., None]
        earlier = np.where(is_inside, cells[np.maximum(own[:, None] - lags, 0)], usual)
        table = np.hstack((cells[own], inputs[chosen], earlier.reshape(len(own), -1)))
        means = _means(emission, table, posteriors()[own])[:, : cells.shape[1]]
        cells[own] = np.where(np.isnan(cells[own]), means, cells[own])


def _means(emission: Emission, table: Array, posteriors: Array) -> Array:
    """Return the rows of `table` imputed in each state, and averaged by the `posteriors`."""
    rows = Dataset(table, accept="missing")
    each = [
        independent.rows("imputed", emission.weighted(only), rows)
        for only in log(np.eye(emission.n_states))
    ]
    return np.einsum("nk,knd->nd", posteriors, each)


def _replaced(reader: Reader, columns: dict[int, Array]) -> Any:
    X = reader.X
    if library_of(X):
        return with_columns(X, columns)
    out = X.astype(float if reader.is_numeric else object)
    out = out.copy() if is_dask_array(out) else out
    for position, values in columns.items():
        out[:, position] = values
    return out
