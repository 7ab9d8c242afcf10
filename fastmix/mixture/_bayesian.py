"""The Gaussian mixture with conjugate priors, fitted by variational inference."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core import conjugate
from fastmix._core.dataset import Data
from fastmix._core.emissions import GaussianEmission
from fastmix._core.estimator import public
from fastmix._core.independent import overall_moments
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array, as_floats, as_positive, check_number, check_option
from fastmix.mixture._base import BaseMixture
from fastmix.mixture._uncertainty import Uncertainty
from fastmix.mixture._weights import WEIGHT_PRIORS, DirichletWeights


@public("fastmix.mixture")
class BayesianGaussianMixture(Uncertainty, BaseMixture):
    """A Gaussian mixture with a posterior over its parameters, which empties unneeded components.

    With the same arguments and `random_state`, it gives scikit-learn's components. Parameters
    and attributes that are not listed here are those of `GaussianMixture`.

    Parameters
    ----------
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior : float, optional
        Smaller values favour fewer components. By default 1 / n_components.
    mean_precision_prior : float, optional
        How many rows `mean_prior` is worth. By default 1.
    mean_prior : array-like of shape (n_features,), optional
        By default the mean of the data.
    degrees_of_freedom_prior : float, optional
        Of the Wishart prior. By default n_features.
    covariance_prior : float or array-like, optional
        Shaped like one component's covariance. By default that of the data.

    Attributes
    ----------
    weight_concentration_ : ndarray of shape (n_components,), or a pair of them for the process
    mean_precision_ : ndarray of shape (n_components,)
    degrees_of_freedom_ : ndarray of shape (n_components,), or a float if tied
    lower_bound_ : float
        The variational bound after the last M-step, as a total and without its constants.
    weight_concentration_prior_, mean_precision_prior_, degrees_of_freedom_prior_ : float
    mean_prior_, covariance_prior_ : ndarray
    """

    weight_concentration_prior_type: str
    weight_concentration_prior: float | None
    mean_precision_prior: float | None
    mean_prior: ArrayLike | None
    degrees_of_freedom_prior: float | None
    covariance_prior: ArrayLike | None

    _bound_needs_entropy = True

    def __init__(
        self,
        *,
        n_components: int = 1,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | None = None,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: ArrayLike | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        missing: str = "error",
    ) -> None:
        self._store(locals())

    @property
    def _weights(self) -> DirichletWeights:
        kind = self.weight_concentration_prior_type
        check_option("weight_concentration_prior_type", kind, WEIGHT_PRIORS)
        return WEIGHT_PRIORS[kind]

    def _resolve_defaults(self, data: Data) -> None:
        super()._resolve_defaults(data)
        d = data.n_features
        for name in ("weight_concentration", "mean_precision", "degrees_of_freedom"):
            prior = f"{name}_prior"
            check_number(prior, getattr(self, prior), positive=True, optional=True)
        self.weight_concentration_prior_ = self.weight_concentration_prior or 1 / self.n_components
        self.mean_precision_prior_ = self.mean_precision_prior or 1.0
        self.degrees_of_freedom_prior_ = self.degrees_of_freedom_prior or d
        if self.degrees_of_freedom_prior_ <= d - 1:
            raise ValueError(
                f"The parameter 'degrees_of_freedom_prior' should be greater than {d - 1}, "
                f"but got {self.degrees_of_freedom_prior_:.3f}."
            )
        mean = data.means if self.mean_prior is None else self.mean_prior
        self.mean_prior_ = as_floats("means", mean, (d,)).copy()
        self.covariance_prior_ = self._covariance_prior(data)

    def _covariance_prior(self, data: Data) -> Any:
        structure = self._structure
        if self.covariance_prior is not None:
            name = f"{structure.name} covariance_prior"
            return structure.check(name, self.covariance_prior, (), data.n_features).copy()[()]
        # Weights that sum to about one are shares, not counts of rows.
        divisor = data.total_weight - 1 if data.total_weight >= 2 else data.total_weight
        scatter = overall_moments(data, structure.cross).scatter
        prior = structure.pool(scatter).reshape(structure.shape((), data.n_features)) / divisor
        # A constant column's prior would be zero, and an empty component's variance with it.
        return prior + structure.from_variances(self.reg_covar_ * (data.variances == 0))

    def _cushion(self) -> Array:
        prior = np.asarray(self.covariance_prior_)
        return self.reg_covar_ + (prior.diagonal() if prior.ndim == 2 else prior)

    def _update(self, statistics: Statistics) -> float:
        counts, moments = self._padded(statistics)
        structure, d = self._structure, moments.means.shape[1]
        self.weight_concentration_ = self._weights.update(counts, self.weight_concentration_prior_)
        prior = conjugate.MeanPrior(self.mean_prior_, np.float64(self.mean_precision_prior_))
        self.mean_precision_ = prior.weights + counts
        self.means_ = prior.updated(moments)
        scatter = structure.pool(prior.scatter(moments, self.means_))
        dof = self.degrees_of_freedom_prior_ + counts
        if structure.name == "tied":  # scikit-learn's convention: an average component's worth
            scatter, dof = scatter / len(counts), dof.mean()
            self._set_covariances((self.covariance_prior_ + scatter) / dof)
        else:
            self._set_covariances((self.covariance_prior_ + scatter) / structure.pool_counts(dof))
        self.degrees_of_freedom_ = dof
        volumes = structure.log_volumes(self.precisions_cholesky_, d) - d / 2 * np.log(dof)
        components = conjugate.wishart_log_normaliser(dof, volumes, d)
        components = components - d / 2 * np.log(self.mean_precision_)
        weights = self._weights.log_normaliser(self.weight_concentration_)
        return statistics.entropy + weights + float(components.sum())

    def _emission(self, missing: bool, cushion: Any = 0.0) -> GaussianEmission:
        log_weights = self._weights.expected_log(self.weight_concentration_)
        gap = conjugate.expected_density_gap(
            self.degrees_of_freedom_, self.mean_precision_, self.means_.shape[1]
        )
        return self._components(log_weights + gap, missing=missing, cushion=cushion)

    def _publish(self, data: Data) -> None:
        super()._publish(data)
        self.weights_ = self._weights.mean(self.weight_concentration_)

    def _checked_parameters(self) -> dict[str, Array]:
        checked = super()._checked_parameters()
        lead = checked["weights_"].shape
        shapes = {
            "weight_concentration_": (*self._weights.lead, *lead),
            "mean_precision_": lead,
            "degrees_of_freedom_": () if self.covariance_type == "tied" else lead,
        }
        for name, shape in shapes.items():
            checked[name] = as_positive(name, self._fitted(name), shape)
        return checked
