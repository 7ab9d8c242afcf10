"""Passes over rows whose states are independent: mixtures, and rows of known state."""

import functools
from typing import Any

import numpy as np

from fastmix._core.covariance import STRUCTURES
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission, GaussianEmission, moments_about
from fastmix._core.expectation import Sums, check_possible, expect, total
from fastmix._core.statistics import Moments, Statistics
from fastmix._core.threads import parallel_map, spans
from fastmix._core.validation import Array
from fastmix._kernels import kernels


def _spans(emission: Emission, data: Dataset) -> list[tuple[int, int]]:
    return spans(data.n_rows, emission.work_per_row, emission.most_tasks(data.n_rows))


def collect(
    emission: Emission, data: Dataset, *, with_sums: bool = True, with_entropy: bool = False
) -> Sums:
    """Return a mixture's sums. The family's log-densities include the mixing weights."""

    def run(span: tuple[int, int]) -> Sums:
        kernel = emission.kernel()
        return Sums(*kernels.mixture_sums(kernel, data.rows, *span, with_sums, with_entropy))

    return total(parallel_map(run, _spans(emission, data)))


def log_likelihood(emission: Emission, data: Data) -> float:
    """Return a mixture's total log-likelihood."""
    return total(data.map(functools.partial(collect, emission, with_sums=False))).log_likelihood


def collect_assigned(
    emission: Emission,
    data: Dataset,
    *,
    states: Array | None = None,
    responsibilities: Array | None = None,
) -> Sums:
    """Return the sums of rows with known int32 `states` or `responsibilities`, or in one state."""

    def run(span: tuple[int, int]) -> Sums:
        kernel = emission.kernel()
        return Sums(
            emission=kernels.assigned_sums(kernel, data.rows, *span, states, responsibilities)
        )

    return total(parallel_map(run, _spans(emission, data)))


def assigned_statistics(emission: Emission, data: Data, **assignment: Any) -> Statistics:
    """Return the statistics of rows assigned as `collect_assigned` describes."""
    return expect(functools.partial(collect_assigned, **assignment), emission.unpooled(), data)


def overall_moments(data: Data, cross: bool) -> Moments:
    """Return the moments of all the rows as one component.

    Missing cells count as independent draws with their column's mean and variance.
    """
    variances = data.variances
    if not cross:
        weights = np.array([data.total_weight])
        return Moments(weights, data.means[None], data.total_weight * variances[None])
    if data.accept == "missing":
        factors = np.diag(np.maximum(variances, 1e-300) ** -0.5)[None]
        emission = GaussianEmission(STRUCTURES["full"], data.means[None], factors, missing=True)
    else:
        emission = moments_about(data.means[None], cross)
    return assigned_statistics(emission, data).moments


def _rows(what: str, emission: Emission, dtype: Any, data: Dataset) -> tuple[float, Array]:
    if what == "imputed":
        out = gaps_as_zeros(data)
    else:
        out = np.empty((data.n_rows, *_row_shape(what, emission)), dtype)
    impossible = parallel_map(
        lambda span: kernels.mixture_rows(emission.kernel(), data.rows, *span, what, out),
        spans(data.n_rows, emission.work_per_row),
    )
    if what != "log_likelihood" and any(impossible):
        check_possible(-np.inf)
    return 0.0, out


def _row_shape(what: str, emission: Emission) -> tuple[int, ...]:
    if what in ("best", "log_likelihood"):
        return ()
    return (emission.n_columns if what == "imputed" else emission.n_states,)


def rows(what: str, emission: Emission, data: Data, dtype: Any = np.float64) -> Array:
    """Return a result for each row.

    `what` is "log_densities", "responsibilities", "log_likelihood", "best" or "imputed".
    """
    function = functools.partial(_rows, what, emission, dtype)
    return data.map_rows(function, dtype, *_row_shape(what, emission))[1]


def gaps_as_zeros(data: Dataset) -> Array:
    """Return a float64 copy of the rows, to which kernels add the means of missing cells."""
    out = np.array(data.X, np.float64, order="C")
    out[np.isnan(out)] = 0
    return out
