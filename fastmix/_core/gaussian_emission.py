"""Gaussian and Student-t components, packed for the kernels."""

import copy
import math

import numpy as np
from scipy.special import betaln, digamma, gammaln

from fastmix._core.covariance import Form
from fastmix._core.emissions import EXP_WORK, Emission, Unpacked
from fastmix._core.statistics import NO_DATA, Moments, Summary, add_spread
from fastmix._core.validation import Array
from fastmix._kernels import kernels

LOG_2PI = math.log(2 * math.pi)

NARROW = 8  # columns up to which each component's own products cost little
# A tied model's short cuts subtract large numbers. They are taken only while that costs at most
# three digits: with means this many deviations from their centre, and this ratio of scatters.
_FARTHEST_TO_WHITEN, _FARTHEST_TO_POOL = 1000, 30
_MOST_CANCELLATION = 1e3
_LEAST_SINGLE_COLUMNS = 64  # narrower rows gain little from float32 lanes
_MOST_SINGLE_SCALE = 2.0**60  # of a precision factor or its inverse, well inside float32's range
_FARTHEST_TO_SHARE_PIVOT = 10  # deviations; it costs two of the three digits that moments may lose


class GaussianEmission(Emission):
    """Gaussian or Student-t components.

    Parameters
    ----------
    form : Form
    means : array of shape (K, d), or (K, M, d) for M components in each state
    factors : array
        Upper Cholesky factors of the precisions, compact.
    log_weights : array or float
        Added to each component's log-density.
    dof : array of shape (K,), optional
        Degrees of freedom, for Student-t components.
    missing : bool
        Whether rows may have missing cells.

    Attributes
    ----------
    added_scatter : array or float
        What the M-step will add to each column's scatter, so that less does not matter.
    """

    def __init__(
        self,
        form: Form,
        means: Array,
        factors: Array,
        log_weights: Array | float = 0.0,
        *,
        dof: Array | None = None,
        missing: bool = False,
    ) -> None:
        shape, d = means.shape[:-1], means.shape[-1]
        super().__init__(len(means), d)
        self.component_shape, self.cross, self.missing = shape, form.cross, missing
        self.added_scatter: Array | float = 0.0
        self.dof = None if dof is None else np.ascontiguousarray(dof)
        self.pivots = self.means = np.ascontiguousarray(means).reshape(-1, d)
        n = len(self.means)
        self.sums_size = n * d * (d if self.cross else 2)
        self.work_per_row = self.sums_size + n * (d + EXP_WORK)
        peaks = np.add(form.log_volumes(factors, d), log_weights, out=np.empty(shape))
        self.offsets = peaks.reshape(n, 1) + normalisers(d, dof, missing)
        self.form = form.name
        self.centre: Array | None = None
        self.pooling = False  # whether to sum products for all components together
        self.single = False  # whether densities are computed in float32 lanes
        if self.form == "tied" and (missing or means.ndim > 2 or not self._whiten(factors)):
            self.form, factors = "full", form.matrices(factors, shape, d)
        if missing and not self.cross:
            self.form, factors = "diag", form.variances(factors, shape, d)
        packed = np.ascontiguousarray(factors)
        if self.cross:
            packed = kernels.transposed(packed.reshape(-1, d, d))
        self.factors = packed.reshape(1 if self.form == "tied" else n, -1)

    def _whiten(self, factor: Array) -> bool:
        """Arrange to whiten each row once, unless means lie so far apart that digits would go."""
        centre = self.means.mean(axis=0)
        shifts = self.means - centre
        if (np.abs(shifts) @ np.abs(factor)).max() > _FARTHEST_TO_WHITEN:
            return False
        self.centre, self.means = centre, shifts @ factor
        if self.n_columns > NARROW and np.abs(shifts * factor.diagonal()).max() < _FARTHEST_TO_POOL:
            self.pooling = True
            self.sums_size = factor.size + 2 * shifts.size
            self.work_per_row = 2 * self.sums_size + EXP_WORK * self.n_states
        return True

    def __copy__(self) -> "GaussianEmission":
        # The default goes through pickling, which costs as much as a small pass.
        emission = object.__new__(GaussianEmission)
        vars(emission).update(vars(self))
        return emission

    def unpooled(self) -> "GaussianEmission":
        emission = copy.copy(self)
        if self.pooling:
            emission.pooling = False
            emission.work_per_row = emission.sums_size = self.pivots.size * self.n_columns
        return emission

    def of_state(self, state: int) -> "GaussianEmission":
        """Return the `unpooled` emission of one state alone, to serve as a kernel."""
        emission, own = self.unpooled(), slice(state, state + 1)
        emission.means, emission.pivots = self.means[own], self.pivots[own]
        emission.offsets = self.offsets[own]
        emission.factors = self.factors if self.form == "tied" else self.factors[own]
        emission.dof = None if self.dof is None else self.dof[own]
        return emission

    def weighted(self, log_weights: Array) -> "GaussianEmission":
        # The kernel adds an offset and counts the rows anyway, so weights cost it nothing.
        emission = copy.copy(self)
        emission.offsets = self.offsets + log_weights[:, None]
        return emission

    def for_float32(self) -> "GaussianEmission":
        d, is_plain = self.n_columns, self.dof is None and len(self.component_shape) == 1
        if d < _LEAST_SINGLE_COLUMNS or self.missing or self.form == "tied" or not is_plain:
            return self
        scales = self.factors[:, :: d + 1] if self.cross else self.factors
        if not 1 / _MOST_SINGLE_SCALE < scales.min() <= scales.max() < _MOST_SINGLE_SCALE:
            return self
        emission = copy.copy(self)
        emission.single, emission.work_per_row = True, self.work_per_row // 2
        if not self.cross:
            centre = self.means.mean(axis=0)
            if (np.abs(self.means - centre) * scales).max() < _FARTHEST_TO_SHARE_PIVOT:
                emission.pivots = np.tile(centre, (self.n_states, 1))
        return emission

    def take_counts(self, summary: Summary) -> Array:
        return summary["counts"]

    def kernel(self) -> kernels.Emission:
        components = kernels.Gaussian(
            form=self.form,
            means=self.means,
            factors=self.factors,
            offsets=self.offsets,
            pivots=self.pivots,
            cross=self.cross and not self.pooling,
            centre=self.centre,
            dof=self.dof,
            missing=self.missing,
        )
        if self.single:
            return (kernels.SingleFull if self.cross else kernels.SingleDiagonal)(components)
        if len(self.component_shape) == 1:
            return components
        return kernels.Grouped(components, self.component_shape[1])

    def unpack(self, sums: Array) -> Unpacked:
        shape, cross = self.component_shape, self.cross and not self.pooling
        centred = kernels.centre_sums(sums, self.pivots, cross, added_scatter=self.added_scatter)
        counts, weights, means, scatter = (
            centred.counts,
            centred.weights,
            centred.means,
            centred.scatter,
        )
        lost_precision = centred.lost_precision
        if centred.pooled is not None:
            scatter, cancelled = self._pooled_scatter(centred.pooled, weights, means)
            lost_precision |= cancelled
        if len(shape) > 1:
            counts, weights, means, scatter = (
                array.reshape(shape + array.shape[1:])
                for array in (counts, weights, means, scatter)
            )
        summary = {"counts": counts, "moments": Moments(weights, means, scatter)}
        if self.dof is not None:
            half = (self.dof + self.n_columns) / 2
            summary["tails"] = centred.tails + counts * (digamma(half) - np.log(half))
        gap_entropy = float(centred.gap_entropy.sum()) if self.missing else 0.0
        if not lost_precision:
            return Unpacked(summary, gap_entropy)
        recentred = self.unpooled()
        recentred.pivots = centred.means.copy()
        return Unpacked(summary, gap_entropy, recentred)

    def _pooled_scatter(self, overall: Array, weights: Array, means: Array) -> tuple[Array, bool]:
        """Take the scatter between components from that of all rows, and say if digits went.

        Only its total matters to a tied covariance, so each component gets a share by weight.
        """
        between = np.zeros((1, self.n_columns, self.n_columns))
        within = overall - add_spread(between, weights, means - self.centre)[0]
        cancelled = bool((overall.diagonal() > _MOST_CANCELLATION * within.diagonal()).any())
        return np.multiply.outer(weights / max(weights.sum(), NO_DATA), within), cancelled


class MomentsAbout(Emission):
    """An emission that serves only to sum complete rows whose states are known, about `pivots`."""

    def __init__(self, pivots: Array, cross: bool) -> None:
        n, d = pivots.shape
        super().__init__(n, d)
        self.pivots, self.cross = np.ascontiguousarray(pivots), cross
        self.sums_size = n * d * (d if cross else 2)
        self.work_per_row += self.sums_size

    def kernel(self) -> kernels.Emission:
        return kernels.PlainMoments(self.pivots, self.cross)

    def unpack(self, sums: Array) -> Unpacked:
        found = kernels.centre_sums(sums, self.pivots, self.cross, 0.0)
        moments = Moments(found.weights, found.means, found.scatter)
        recentred = MomentsAbout(found.means, self.cross) if found.lost_precision else None
        return Unpacked({"counts": found.counts, "moments": moments}, 0.0, recentred)


def unpacked_log_densities(
    form: Form, means: Array, factors: Array, X: Array, n_components: int
) -> Array | None:
    """Return the log-densities of a few rows, from unchecked parameters that are not copied.

    Returns None unless the rows are complete, and the parameters valid and plainly laid out.
    """
    d = X.shape[1]
    if means.shape != (n_components, d) or factors.shape != form.shape((n_components,), d):
        return None
    if means.dtype != factors.dtype or means.dtype not in (np.float32, np.float64):
        return None
    if not all(array.flags.c_contiguous and array.flags.aligned for array in (means, factors)):
        return None
    flat = factors.reshape(1 if form.name == "tied" else n_components, -1)
    return kernels.unpacked_log_densities(np.ascontiguousarray(X, float), means, flat, form.name)


def normalisers(d: int, dof: Array | None, missing: bool) -> Array | float:
    """Return the log-density at the centre of a unit component with 0, 1, ... cells missing."""
    observed = np.arange(d, -1, -1.0) if missing else d
    if dof is None:
        return -0.5 * LOG_2PI * observed
    half, dof = np.maximum(observed, 1) / 2, dof[:, None]
    # betaln keeps the ratio of gamma functions precise when dof is huge.
    return (gammaln(half) - betaln(dof / 2, half) - half * np.log(np.pi * dof)) * (observed > 0)
