"""Pseudo-residuals: where each value lies in its distribution, given the earlier rows."""

import functools
from typing import Any

import numpy as np
from scipy.special import logsumexp, ndtri_exp, softmax
from sklearn.base import BaseEstimator

from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission
from fastmix._core.marginals import log_tails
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
from fastmix.structures._passes.chain import Chain

_BLOCK_CELLS = 2**18  # so that SciPy's many temporary arrays stay small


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
    structure = binding.model.structure.pack(binding)
    return np.concatenate(data.map(functools.partial(_of_part, columns, structure, emission)))


def _of_part(
    columns: list[Modelled], structure: Chain | Array, emission: Emission, data: Dataset
) -> Array:
    """Return the residuals of some rows, under a chain or a mixture's log-weights."""
    if isinstance(structure, Chain):
        shares = structure.predicted(emission, data)[1]
    else:
        data.check_cells()
        shares = np.broadcast_to(softmax(structure), (data.n_rows, emission.n_states))
    found = np.empty((data.n_rows, len(columns)))
    size = max(_BLOCK_CELLS // max(emission.n_states, data.n_features), 1)

    def fill(first: int) -> None:
        block = slice(first, first + size)
        rows, log_shares = np.asarray(data.X[block], float), log(shares[block])
        with np.errstate(under="ignore"):
            for j, column in enumerate(columns):
                found[block, j] = _normal_scores(column, rows, log_shares)

    parallel_map(fill, range(0, data.n_rows, size))
    return found


def _normal_scores(column: Modelled, rows: Array, log_shares: Array) -> Array:
    observed = ~np.isnan(column.cells(rows))
    rows, log_shares = rows[observed], log_shares[observed]
    marginal, cells = column.marginal(rows), column.cells(rows)[:, None]
    tails = log_tails(marginal, wrapped(cells) if isinstance(marginal, Angles) else cells)
    below, above = (logsumexp(tail + log_shares, axis=1) for tail in tails)
    # The smaller tail has the digits.
    scores = np.full(len(observed), np.nan)
    scores[observed] = ndtri_exp(np.minimum(below, above)) * np.where(below < above, 1, -1)
    return scores
