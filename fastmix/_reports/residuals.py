"""Pseudo-residuals: where each value lies in its distribution, given the earlier rows."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logsumexp, ndtri, ndtri_exp
from sklearn.base import BaseEstimator

from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission
from fastmix._core.marginals import Discrete, Marginal, cdf, log_tails
from fastmix._core.parameters import Parameters
from fastmix._core.threads import parallel_map
from fastmix._core.validation import Array, log
from fastmix._estimator.binding import Binding
from fastmix._reports.columns import (
    Modelled,
    check_known_densities,
    densities_and_rows,
    fitted_binding,
    frame_like,
    in_all_rows,
    modelled_columns,
)
from fastmix.families._angles import Angles, wrapped
from fastmix.structures import Independent
from fastmix.structures._passes.chain import Chain

_BLOCK_CELLS = 2**18  # so that SciPy's many temporary arrays stay small
_PLAIN_RANGE = (1e-200, 0.99)  # of the probability below a value
_ON_THE_CUT = 1e-6  # radians from ±π, which covers the rounding of float32
_COARSEST_ROUNDING = np.pi / 4  # to eight points of the compass


def residuals(estimator: BaseEstimator, X: Any, **reading: Any) -> Any:
    """Do the work of ``residuals``. `X` is read with the keywords of `read_data`."""
    binding = fitted_binding(estimator)
    check_known_densities(binding, "residuals")
    columns = modelled_columns(binding)
    emission, data = densities_and_rows(binding, X, **reading)
    found = in_all_rows(data, residuals_of(binding, columns, emission, data), conditioned=np.nan)
    return frame_like(X, {column.label: found[:, j] for j, column in enumerate(columns)})


def residuals_of(
    binding: Binding, columns: list[Modelled], emission: Emission, data: Data
) -> Array:
    """Return the residuals of the modelled rows, shape (n_rows, len(columns))."""
    structure = binding.model.structure
    if isinstance(structure, Independent):
        predict = functools.partial(_weights, structure, dict(binding))
    else:
        predict = functools.partial(_predicted, structure.pack(binding), emission)
    return np.concatenate(data.map(functools.partial(_of_part, columns, predict)))


def _weights(structure: Independent, parameters: Parameters, data: Dataset) -> Array:
    data.check_cells()
    weights = structure.shares_at(parameters, data.X)
    return np.broadcast_to(weights, (data.n_rows, weights.shape[1]))


def _predicted(chain: Chain, emission: Emission, data: Dataset) -> Array:
    return chain.predicted(emission, data)[1]


def _of_part(columns: list[Modelled], predict: Callable[[Dataset], Array], data: Dataset) -> Array:
    """Return the residuals of some rows, whose states `predict` foresees."""
    shares = predict(data)
    found = np.empty((data.n_rows, len(columns)))
    size = max(_BLOCK_CELLS // max(shares.shape[1], data.n_features), 1)
    insets = [_inset_from_the_cut(column, data) for column in columns]

    def fill(first: int) -> None:
        block = slice(first, first + size)
        rows = np.asarray(data.X[block], float)
        with np.errstate(under="ignore"):
            for j, (column, inset) in enumerate(zip(columns, insets, strict=True)):
                cells = (
                    column.cells(rows) if inset is None else _off_the_cut(column.cells(rows), inset)
                )
                found[block, j] = _normal_scores(column, rows, cells, shares[block])

    parallel_map(fill, range(0, data.n_rows, size))
    return found


def _normal_scores(column: Modelled, rows: Array, cells: Array, shares: Array) -> Array:
    if not (observed := ~np.isnan(cells)).all():
        scores = np.full(len(cells), np.nan)
        scores[observed] = _normal_scores(column, rows[observed], cells[observed], shares[observed])
        return scores
    below = np.einsum("ik,ik->i", shares, _below(column.marginal(rows), cells))
    scores = ndtri(below)
    # Elsewhere, a plain probability may have lost digits, which the logarithm of a tail keeps.
    far = np.flatnonzero(~((below > _PLAIN_RANGE[0]) & (below < _PLAIN_RANGE[1])))
    if len(far):
        tails = log_tails(column.marginal(rows[far]), cells[far, None])
        below, above = (logsumexp(tail + log(shares[far]), axis=1) for tail in tails)
        scores[far] = ndtri_exp(np.minimum(below, above)) * np.where(below < above, 1, -1)
    return scores


def _below(marginal: Marginal, cells: Array) -> Array:
    """Return each state's probability below each cell, with half of any step there."""
    if not isinstance(marginal, Discrete):
        return cdf(marginal, cells[:, None])
    index: Array | slice = slice(None)
    if np.ndim(marginal.logpmf(np.zeros(1))) == 1:  # alike for all rows, so a count is done once
        cells, index = np.unique(cells, return_inverse=True)
    return (cdf(marginal, cells[:, None]) - np.exp(marginal.logpmf(cells[:, None])) / 2)[index]


def _inset_from_the_cut(column: Modelled, data: Dataset) -> float | None:
    """Return how far from ±π an angle that was rounded to it lies, or None for other columns.

    The circle is cut there, so the angle itself would have an infinite residual. It stands for
    those nearer to it than to the next recorded angle, and the middle of them takes its place.
    """
    if not isinstance(column.marginal(np.empty((0, data.n_features))), Angles):
        return None
    angles = np.asarray(data.X[:, column.span.start + column.position], float)
    distances = np.pi - np.abs(wrapped(angles))
    return distances[distances > _ON_THE_CUT].min(initial=_COARSEST_ROUNDING) / 4


def _off_the_cut(angles: Array, inset: float) -> Array:
    angles = wrapped(angles)
    is_on_it = np.pi - np.abs(angles) <= _ON_THE_CUT
    return np.where(is_on_it, np.copysign(np.pi - inset, angles), angles)
