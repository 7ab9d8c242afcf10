"""Emission families: parameters packed for the kernels, and their sums unpacked.

These objects are built anew from public attributes for each pass. They are small and can be
pickled, so they also travel to other processes.
"""

import copy
import math
from typing import Any

import numpy as np
from scipy.special import betaln, digamma, gammaln, polygamma

from fastmix._core.covariance import STRUCTURES, Structure
from fastmix._core.statistics import NO_DATA, Moments, Statistics, add_spread
from fastmix._core.validation import Array, aligned, as_positive, broadcast, log
from fastmix._kernels import kernels

LOG_2PI = math.log(2 * math.pi)
_NARROW = 8  # columns up to which each component's own products cost little
DOF_RANGE = (0.5, 1000.0)

Unpacked = tuple[Statistics, "Emission | None"]


class Emission:
    """Log-densities given as the rows themselves, and the base of every other family."""

    def __init__(self, n_states: int, n_columns: int) -> None:
        self.n_states, self.n_columns = n_states, n_columns
        self.work_per_row = n_states * (n_columns + 20)  # roughly, in multiplications
        self.sums_size = n_states * n_columns

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = {name: aligned(value) for name, value in state.items()}

    def kernel(self) -> Any:
        """Return a kernel object for one thread."""
        return kernels.Given(self.n_states)

    def statistics(self, sums: Array) -> Unpacked:
        """Unpack the kernels' sums. If rounding spoilt them, add a family to repeat the pass."""
        return Statistics(), None

    def unpooled(self) -> "Emission":
        """Return the family, with sums that hold for each state and not only in total."""
        return self

    def most_tasks(self, n_rows: int) -> int:
        """Return how many copies of the sums are worth their memory (256 MB) and their merging."""
        if self.sums_size < 4096:
            return n_rows
        return max(min(2**25 // self.sums_size, n_rows // 1024), 2)


class CategoricalEmission(Emission):
    """Symbols, from log-probabilities of shape (K, n_symbols)."""

    def __init__(self, log_probabilities: Array) -> None:
        super().__init__(len(log_probabilities), 1)
        self.log_probabilities, self.sums_size = log_probabilities, log_probabilities.size

    def kernel(self) -> Any:
        return kernels.Categorical(self.log_probabilities)

    def statistics(self, sums: Array) -> Unpacked:
        return Statistics(totals=sums), None


class CountEmission(Emission):
    """Poisson counts from rates of shape (K, d), or multinomial counts from shares."""

    def __init__(self, rates: Array, *, multinomial: bool) -> None:
        super().__init__(*rates.shape)
        self.rates, self.multinomial = np.ascontiguousarray(rates), multinomial

    def kernel(self) -> Any:
        return kernels.Counts(self.rates, self.multinomial)

    def statistics(self, sums: Array) -> Unpacked:
        return Statistics(totals=sums[:, : self.n_columns], counts=sums[:, self.n_columns :]), None


class GaussianEmission(Emission):
    """Gaussian or Student-t components.

    Parameters
    ----------
    structure : Structure
    means : array of shape (K, d), or (K, M, d) for M components in each state
    factors : array
        Upper Cholesky factors of the precisions, compact.
    log_weights : array or float
        Added to each component's log-density.
    dof : array of shape (K,), optional
        Degrees of freedom, for Student-t components.
    missing : bool
        Whether rows may have missing cells.
    cushion : array or float
        Scatter that the M-step will add to each column, so that less does not matter.
    """

    def __init__(
        self,
        structure: Structure,
        means: Array,
        factors: Array,
        log_weights: Any = 0.0,
        *,
        dof: Array | None = None,
        missing: bool = False,
        cushion: Any = 0.0,
    ) -> None:
        self.lead, d = means.shape[:-1], means.shape[-1]
        super().__init__(len(means), d)
        self.cross, self.cushion = structure.cross, cushion
        self.dof = None if dof is None else np.ascontiguousarray(dof)
        self.pivots = self.means = np.ascontiguousarray(means).reshape(-1, d)
        n = len(self.means)
        self.sums_size = n * d * (d if self.cross else 2)
        self.work_per_row = self.sums_size + n * (d + 20)
        peaks = np.add(structure.log_volumes(factors, d), log_weights, out=np.empty(self.lead))
        self.offsets = peaks.reshape(n, 1) + _normalisers(d, dof, missing)
        self.form, self.centre, self.missing = structure.name, None, missing
        self.pooling = False  # whether to sum products for all components together
        if self.form == "tied" and (missing or means.ndim > 2 or not self._whiten(factors)):
            self.form, factors = "full", structure.matrices(factors, self.lead, d)
        if missing and not self.cross:
            self.form, factors = "diag", structure.variances(factors, self.lead, d)
        packed = np.ascontiguousarray(factors.swapaxes(-1, -2) if self.cross else factors)
        self.factors = packed.reshape(1 if self.form == "tied" else n, -1)

    def _whiten(self, factor: Array) -> bool:
        """Arrange to whiten each row once, unless means lie so far apart that digits would go."""
        centre = self.means.mean(axis=0)
        shifts = self.means - centre
        if (np.abs(shifts) @ np.abs(factor)).max() > 1000:
            return False
        self.centre, self.means = centre, shifts @ factor
        if self.n_columns > _NARROW and np.abs(shifts * factor.diagonal()).max() < 30:
            self.pooling = True
            self.sums_size = factor.size + 2 * shifts.size
            self.work_per_row = 2 * self.sums_size + 20 * self.n_states
        return True

    def unpooled(self) -> "GaussianEmission":
        family = copy.copy(self)
        if self.pooling:
            family.pooling = False
            family.work_per_row = family.sums_size = self.pivots.size * self.n_columns
        return family

    def kernel(self) -> Any:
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
        return components if len(self.lead) == 1 else kernels.Grouped(components, self.lead[1])

    def statistics(self, sums: Array) -> Unpacked:
        cross = self.cross and not self.pooling
        centred = kernels.centre_sums(sums, self.pivots, cross, added_scatter=self.cushion)
        means, scatter, spoilt = centred.means, centred.scatter, centred.lost_precision
        counts, weights = centred.counts.reshape(self.lead), centred.weights.reshape(self.lead)
        if centred.pooled is not None:
            scatter, lossy = self._pooled_scatter(centred.pooled, weights, means)
            spoilt |= lossy
        if len(self.lead) > 1:
            means = means.reshape(*self.lead, -1)
            scatter = scatter.reshape(self.lead + scatter.shape[1:])
        statistics = Statistics(counts=counts, moments=Moments(weights, means, scatter))
        if self.dof is not None:
            half = (self.dof + self.n_columns) / 2
            statistics.tails = centred.tails + counts * (digamma(half) - np.log(half))
        if self.missing:
            statistics.entropy = float(centred.gap_entropy.sum())
        if not spoilt:
            return statistics, None
        recentred = self.unpooled()
        recentred.pivots = means.reshape(self.pivots.shape).copy()
        return statistics, recentred

    def _pooled_scatter(self, overall: Array, weights: Array, means: Array) -> tuple[Array, bool]:
        """Take the scatter between components from that of all rows, and say if digits went.

        Only its total matters to a tied covariance, so each component gets a share by weight.
        """
        d = self.n_columns
        between = np.zeros((1, d, d))
        within = overall - add_spread(between, weights, means - self.centre)[0]
        lossy = bool((overall.diagonal() > 1e3 * within.diagonal()).any())
        return np.multiply.outer(weights / max(weights.sum(), NO_DATA), within), lossy


def moments_about(pivots: Array, cross: bool) -> GaussianEmission:
    """Return a family that serves only to sum rows whose states are known."""
    emission = GaussianEmission(STRUCTURES["spherical"], pivots, np.ones(len(pivots)))
    if cross:
        emission.cross, emission.sums_size = True, pivots.size * pivots.shape[1]
        emission.work_per_row += emission.sums_size
    return emission


def _normalisers(d: int, dof: Array | None, missing: bool) -> Any:
    """Return the log-density at the centre of a unit component with 0, 1, ... cells missing."""
    observed: Any = np.arange(d, -1, -1.0) if missing else d
    if dof is None:
        return -0.5 * LOG_2PI * observed
    half, dof = np.maximum(observed, 1) / 2, dof[:, None]
    # betaln keeps the ratio of gamma functions precise when dof is huge.
    return (gammaln(half) - betaln(dof / 2, half) - half * np.log(np.pi * dof)) * (observed > 0)


def starting_dof(dof: Any, n_components: int) -> Array:
    """Check the degrees of freedom that a user gave, and return one for each component."""
    return as_positive("dof", broadcast("dof", dof, (n_components,)), (n_components,))


def updated_dof(statistics: Statistics, dof: Array) -> Array:
    """Return the degrees of freedom that maximise the expected log-likelihood."""
    seen = statistics.counts > NO_DATA
    target = np.maximum(-1 - statistics.tails / np.where(seen, statistics.counts, np.inf), 1e-6)
    half = 0.5 / target  # a lower bound, from which Newton's method rises to the root
    for _ in range(8):
        half = half - (log(half) - digamma(half) - target) / (1 / half - polygamma(1, half))
    return np.where(seen, np.clip(2 * half, *DOF_RANGE), dof)
