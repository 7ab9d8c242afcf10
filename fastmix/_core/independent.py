"""Passes over rows whose states are independent: mixtures, and rows of known state."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastmix._core.covariance import FORMS
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission
from fastmix._core.expectation import Sums, check_possible, expect, total
from fastmix._core.gaussian_emission import GaussianEmission, MomentsAbout
from fastmix._core.statistics import Moments, Summary
from fastmix._core.threads import parallel_map, spans
from fastmix._core.validation import Array
from fastmix._kernels import kernels

_LEAST_VARIANCE = 1e-300  # stands in for that of a constant column


def _spans(emission: Emission, data: Dataset) -> list[tuple[int, int]]:
    return spans(data.n_rows, emission.work_per_row, emission.most_tasks(data.n_rows))


def collect(
    emission: Emission, data: Dataset, *, with_sums: bool = True, with_entropy: bool = False
) -> Sums:
    """Return a mixture's sums. The emission includes the mixing weights."""

    def run(span: tuple[int, int]) -> Sums:
        kernel = emission.kernel()
        return Sums(*kernels.mixture_sums(kernel, data.rows, *span, with_sums, with_entropy))

    return total(parallel_map(run, _spans(emission, data)))


def log_likelihood(emission: Emission, data: Data) -> float:
    """Return a mixture's total log-likelihood."""
    emission.check_columns(data.n_features)
    return total(data.map(functools.partial(collect, emission, with_sums=False))).log_likelihood


class Assignment(NamedTuple):
    """Rows with known `states`, where -1 is none, or with `responsibilities` of shape (n, K).

    Where a state has several components, `parts` says which of them each row belongs to.
    """

    rows: Dataset
    n_states: int
    states: Array | None = None
    responsibilities: Array | None = None
    parts: Array | None = None

    def summary(self, emission: Emission) -> Summary:
        """Return the sums of `emission` over each state's rows."""
        states = None if self.states is None else np.ascontiguousarray(self.states, np.int32)
        collect = functools.partial(
            _collect_assigned, states=states, responsibilities=self.responsibilities
        )
        return expect(collect, emission.unpooled(), self.rows)[1]

    def likeliest(self) -> Array:
        """Return each row's state."""
        if self.responsibilities is not None:
            return self.responsibilities.argmax(axis=1)
        return np.asarray(self.states, np.int64)

    def counts(self) -> Array:
        """Return the weight of each state's rows."""
        weights = self.rows.weights
        if self.responsibilities is None:
            return kernels.tally(
                np.ascontiguousarray(self.states, np.int32), weights, self.n_states
            )
        if weights is None:
            return self.responsibilities.sum(axis=0)
        return weights @ self.responsibilities


def labelled_rows(
    data: Data, n_states: int, random_state: np.random.RandomState
) -> Assignment | None:
    """Return a sample's labelled rows, if there are any, for a start that is otherwise random.

    Without them, the many other rows would settle the states before the labels could.
    """
    if data.labels is None:
        return None
    rows = data.sample(random_state)
    return Assignment(rows, n_states, states=rows.labels)


def _collect_assigned(
    emission: Emission,
    data: Dataset,
    *,
    states: Array | None = None,
    responsibilities: Array | None = None,
) -> Sums:
    """Return the sums of rows with known `states` or `responsibilities`, or else in one state."""

    def run(span: tuple[int, int]) -> Sums:
        kernel = emission.kernel()
        return Sums(
            emission=kernels.assigned_sums(kernel, data.rows, *span, states, responsibilities)
        )

    return total(parallel_map(run, _spans(emission, data)))


def overall_moments(data: Data, cross: bool) -> Moments:
    """Return the moments of all the rows as one component.

    Missing cells count as independent draws with their column's mean and variance.
    """
    variances = data.variances
    if not cross:
        weights = np.array([data.total_weight])
        return Moments(weights, data.means[None], data.total_weight * variances[None])
    emission: Emission
    if data.accept == "missing":
        factors = np.diag(np.maximum(variances, _LEAST_VARIANCE) ** -0.5)[None]
        emission = GaussianEmission(FORMS["full"], data.means[None], factors, missing=True)
    else:
        emission = MomentsAbout(data.means[None], cross)
    return expect(_collect_assigned, emission, data)[1]["moments"]


def _rows(what: str, emission: Emission, dtype: DTypeLike, data: Dataset) -> tuple[float, Array]:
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


def rows(what: str, emission: Emission, data: Data, dtype: DTypeLike = np.float64) -> Array:
    """Return a result for each row.

    `what` is "log_densities", "responsibilities", "log_likelihood", "best" or "imputed".
    """
    emission.check_columns(data.n_features)
    function = functools.partial(_rows, what, emission, dtype)
    return data.map_rows(function, dtype, *_row_shape(what, emission))[1]


def nearest_states(emission: Emission, data: Dataset) -> Array:
    """Return the state in which each row is likeliest, or -1 if it is impossible in all."""
    out = np.empty(data.n_rows, np.int64)
    parallel_map(
        lambda span: kernels.mixture_rows(emission.kernel(), data.rows, *span, "best", out),
        spans(data.n_rows, emission.work_per_row),
    )
    return out


def gaps_as_zeros(data: Dataset) -> Array:
    """Return a float64 copy of the rows, to which kernels add the means of missing cells."""
    out = np.array(data.X, np.float64, order="C")
    out[np.isnan(out)] = 0
    return out
