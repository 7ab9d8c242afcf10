"""The HMM with Gaussian emissions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.conjugate import MeanPrior
from fastmix._core.emissions import GaussianEmission
from fastmix._core.estimator import public
from fastmix._core.statistics import Statistics, outer
from fastmix._core.validation import Array, broadcast, check_number, least
from fastmix.base import BaseHMM
from fastmix.base._parameters import Fitting
from fastmix.hmm._continuous import ContinuousHMM

# The prior is spread over at least this many rows, or it would inflate a starved state without end.
_FEWEST_ROWS = 1e-5
_FLAT = MeanPrior(0.0, np.zeros(1))


@public("fastmix.hmm")
class GaussianHMM(ContinuousHMM, BaseHMM):
    """A hidden Markov model with Gaussian emissions.

    Parameters and attributes that are not listed here are those of `fastmix.base.BaseHMM`. The
    emissions' letters are "m" for the means and "c" for the covariances.

    Parameters
    ----------
    covariance_type : {"diag", "full", "tied", "spherical"}, default="diag"
    min_covar : float, optional
        A floor on the variances, or the eigenvalues. By default they are only kept positive.
    means_prior : float or array-like of shape (n_components, n_features), default=0
    means_weight : float, default=0
        How many rows `means_prior` is worth.
    covars_prior : float or array-like, optional
        Added to every entry of the scatter. By default 1e-2, or less for columns in small units.
    covars_weight : float, default=1
        The prior's degrees of freedom.
    missing : {"error", "marginalize"}, default="error"
        Whether NaN is an error, or a missing value to integrate over.

    Attributes
    ----------
    means_ : ndarray of shape (n_components, n_features)
    covars_ : ndarray of shape (n_components, n_features, n_features)
    data_variances_ : ndarray of shape (n_features,)
        Those of the training data, which set the scale of the defaults.
    """

    means_prior: Any
    means_weight: Any
    covars_prior: Any
    covars_weight: Any

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float | None = None,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0,
        means_weight: ArrayLike = 0,
        covars_prior: ArrayLike | None = None,
        covars_weight: float = 1,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        n_init: int = 1,
        missing: str = "error",
    ) -> None:
        self._store(locals())

    def _init_emission(self, fitting: Fitting) -> None:
        check_number("covars_weight", self.covars_weight)
        self._check_not_negative("means_weight")
        if np.ndim(self.covars_prior) < 2 or not self._structure.cross:
            self._check_not_negative("covars_prior")
        clusters = None
        if self._needs_init("m", "means_"):
            clusters = self._clusters(fitting)
            self.means_ = clusters.centres
        if self._needs_init("c", "covars_"):
            if clusters is None and self._expects_outliers:  # they would swamp the overall spread
                clusters = self._clusters(fitting)
            self._covars_ = self._starting_covariance(fitting.data, clusters)

    def _emission(self, missing: bool) -> GaussianEmission:
        return self._components(missing)

    def _expected_emission(self, missing: bool) -> GaussianEmission:
        emission = self._emission(missing)
        if self.covars_prior is None and not emission.cross:
            emission.cushion = 1e-2 * self._units
        return emission

    def _covariance_prior(self, shape: tuple[int, ...]) -> Array:
        if self.covars_prior is None:
            units = self._units
            return 1e-2 * (outer(np.sqrt(units), True) if self._structure.cross else units)
        return broadcast("covars_prior", self.covars_prior, shape)

    def _mean_prior(self, n: int, d: int) -> MeanPrior:
        if type(self.means_weight) is int and not self.means_weight:
            return _FLAT
        weights = broadcast("means_weight", self.means_weight, (n, d))[:, 0]
        return MeanPrior(broadcast("means_prior", self.means_prior, (n, d)), weights)

    def _update_emission(self, statistics: Statistics) -> None:
        moments, structure = statistics.moments, self._structure
        n, d = moments.means.shape
        prior = self._mean_prior(n, d)
        if "m" in self.params:
            self.means_ = prior.updated(moments, np.asarray(self.means_))
        if "c" in self.params:
            scatter = structure.pool(prior.scatter(moments, np.asarray(self.means_)))
            if structure.cross:
                added = self._covariance_prior(scatter.shape)
            else:
                added = structure.pool(self._covariance_prior((n, d)))
            imagined = max(self.covars_weight - (d if structure.cross else 1), 0)
            counts = structure.pool_counts(statistics.counts) + imagined
            if least(counts) < _FEWEST_ROWS:
                added = added * np.minimum(counts / _FEWEST_ROWS, 1)
            self._update_covariances(scatter + added, counts, moments)
