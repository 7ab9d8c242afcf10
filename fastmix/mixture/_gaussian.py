"""The Gaussian mixture, fitted by maximum likelihood."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.dataset import Data
from fastmix._core.emissions import GaussianEmission
from fastmix._core.estimator import public
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array, as_floats
from fastmix.mixture._base import BaseMixture


@public("fastmix.mixture")
class GaussianMixture(BaseMixture):
    """A mixture of Gaussians, fitted by EM.

    With the same arguments and `random_state`, it gives scikit-learn's components.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one matrix for all, a diagonal for each, or one variance.
    tol : float, default=1e-3
        EM stops when the mean log-likelihood changes by less than this.
    reg_covar : float, optional
        Added to each variance. By default 1e-6, or less for columns in small units.
    max_iter : int, default=100
    n_init : int, default=1
        The number of starts, of which the best is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
    weights_init : array-like of shape (n_components,), optional
    means_init : array-like of shape (n_components, n_features), optional
    precisions_init : array-like, optional
        Shaped like `covariances_`.
    random_state : int or RandomState, optional
    warm_start : bool, default=False
        Whether `fit` continues from the fitted parameters.
    verbose : int, default=0
    verbose_interval : int, default=10
        The number of iterations between messages.
    missing : {"error", "marginalize"}, default="error"
        Whether NaN is an error, or a missing value to integrate over.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Of shape (K, D, D) if full, (D, D) if tied, (K, D) if diagonal and (K,) if spherical.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log-likelihood before the last M-step.
    lower_bounds_ : list of float
        The same for each iteration.
    reg_covar_ : ndarray of shape (n_features,)
        What was added to each column's variances.
    statistics_ : dict
        The sufficient statistics from which `partial_fit` continues.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only after fitting a data frame.
    """

    weights_init: ArrayLike | None
    means_init: ArrayLike | None
    precisions_init: ArrayLike | None

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | None = None,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        missing: str = "error",
    ) -> None:
        self._store(locals())

    def _given_start(self, d: int) -> dict[str, Array]:
        """Return the attributes that the ``*_init`` parameters fix."""
        given, lead, structure = {}, (self.n_components,), self._structure
        if self.weights_init is not None:
            given["weights_"] = _checked_weights(self.weights_init, lead)
        if self.means_init is not None:
            given["means_"] = as_floats("means", self.means_init, (*lead, d)).copy()
        if self.precisions_init is not None:
            name = f"{structure.name} precision"
            precisions = structure.check(name, self.precisions_init, lead, d)
            given["covariances_"] = structure.invert(precisions)
            given["precisions_cholesky_"] = structure.factors_of_precisions(precisions)
        return given

    def _initialize(self, data: Data, random_state: np.random.RandomState, thorough: bool) -> None:
        given = self._given_start(data.n_features)
        if len(given) < 4:
            super()._initialize(data, random_state, thorough)
        self.__dict__.update(given)

    def _start_from(self, statistics: Statistics) -> None:
        self._maximize(statistics, covariances=self.precisions_init is None)

    def _update(self, statistics: Statistics) -> float:
        self._maximize(statistics, covariances=True)
        return statistics.log_likelihood / statistics.weight

    def _maximize(self, statistics: Statistics, covariances: bool) -> None:
        counts, moments = self._padded(statistics)
        self.weights_, self.means_ = counts / counts.sum(), moments.means
        if covariances:
            structure = self._structure
            self._set_covariances(structure.pool(moments.scatter) / structure.pool_counts(counts))

    def _emission(self, missing: bool, cushion: Any = 0.0) -> GaussianEmission:
        return self._components(missing=missing, cushion=cushion)

    def _publish(self, data: Data) -> None:
        super()._publish(data)
        if data.X.dtype != np.float32 or self._is_nearly_singular():
            return
        names = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")
        if all(getattr(self, name).max() < np.finfo(np.float32).max for name in names):
            for name in names:
                setattr(self, name, getattr(self, name).astype(np.float32))

    def _is_nearly_singular(self) -> bool:
        """Whether rounding to float32 could leave a covariance that is not positive definite."""
        if not self._structure.cross:
            return False
        return np.einsum("...ii,...ii->...", self.covariances_, self.precisions_).max() > 1e7

    def n_parameters(self) -> int:
        """Return the number of free parameters, as `aic` and `bic` count them.

        Returns
        -------
        int
        """
        n_components, d = np.shape(self._fitted("means_"))
        return self._structure.n_parameters((n_components,), d) + n_components * (d + 1) - 1

    def aic(self, X: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """Return Akaike's information criterion. Lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        return -2 * self._total_score(X, sample_weight)[0] + 2 * self.n_parameters()

    def bic(self, X: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion. Lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        total, weight = self._total_score(X, sample_weight)
        return -2 * total + self.n_parameters() * math.log(weight)


def _checked_weights(value: Any, shape: tuple[int]) -> Array:
    weights = as_floats("weights", value, shape).copy()
    if weights.min() < 0 or weights.max() > 1:
        # scikit-learn's wording, which programs match, has the two names the wrong way round.
        raise ValueError(
            "The parameter 'weights' should be in the range [0, 1], but got "
            f"max value {weights.min():.5f}, min value {weights.max():.5f} "
            "(the smallest weight, then the largest)"
        )
    if abs(weights.sum() - 1) > 1e-6:
        raise ValueError(
            "The parameter 'weights' should be normalized, but got "
            f"sum(weights) = {weights.sum():.5f}"
        )
    return weights
