"""The variational HMM with Gaussian emissions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.conjugate import MeanPrior, NormalWishart, expected_density_gap
from fastmix._core.emissions import LOG_2PI, GaussianEmission
from fastmix._core.estimator import public
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array, as_positive, as_table, broadcast
from fastmix.base import VariationalBaseHMM
from fastmix.base._parameters import Fitting
from fastmix.hmm._continuous import ContinuousHMM


@public("fastmix.vhmm")
class VariationalGaussianHMM(ContinuousHMM, VariationalBaseHMM):
    """A Gaussian HMM with a Normal-Wishart posterior for each state, which empties unneeded ones.

    Parameters and attributes that are not listed here are those of `fastmix.hmm.GaussianHMM`.
    Scoring and decoding use point estimates. The bound in ``monitor_`` leaves out the constant
    -n_samples * n_features * log(2 pi) / 2.

    Parameters
    ----------
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    startprob_prior, transmat_prior : float or array-like, optional
        Dirichlet concentrations. By default 1 / n_components.
    means_prior : array-like of shape (n_components, n_features), optional
        By default the mean of the data.
    beta_prior : float or array-like of shape (n_components,), optional
        How many rows `means_prior` is worth. By default 1.
    dof_prior : float or array-like of shape (n_components,), optional
        The Wishart's degrees of freedom. By default n_features.
    scale_prior : array-like, optional
        Its inverse scale, in compact form. By default 1e-3 on the diagonal, or less for columns
        in small units.

    Attributes
    ----------
    means_prior_, means_posterior_ : ndarray of shape (n_components, n_features)
    beta_prior_, beta_posterior_ : ndarray of shape (n_components,)
    dof_prior_, dof_posterior_ : ndarray of shape (n_components,), or a float if tied
    scale_prior_, scale_posterior_ : ndarray
    startprob_prior_, startprob_posterior_, transmat_prior_, transmat_posterior_ : ndarray
    """

    means_prior: Any
    beta_prior: Any
    dof_prior: Any
    scale_prior: Any

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        means_prior: ArrayLike | None = None,
        beta_prior: ArrayLike | None = None,
        dof_prior: ArrayLike | None = None,
        scale_prior: ArrayLike | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 100,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        n_init: int = 1,
        missing: str = "error",
    ) -> None:
        self._store(locals())

    @property
    def means_(self) -> Array:  # type: ignore[override]
        """The posterior means, shape (n_components, n_features)."""
        return self.means_posterior_

    @property
    def _dof_shape(self) -> tuple[int, ...]:
        return () if self.covariance_type == "tied" else self._lead

    def _per_scale(self, dof: Any) -> Any:
        """Shape degrees of freedom to multiply compact matrices."""
        return self._structure.pool_counts(np.atleast_1d(dof))

    def _init_priors(self, fitting: Fitting) -> None:
        structure, d = self._structure, self.n_features
        priors = {
            "means": ("m", fitting.data.means, (*self._lead, d)),
            "beta": ("m", 1.0, self._lead),
            "dof": ("c", d, self._dof_shape),
            "scale": (
                "c",
                structure.from_variances(1e-3 * self._units),
                structure.shape(self._lead, d),
            ),
        }
        for name, (code, default, shape) in priors.items():
            if code in self.init_params or not hasattr(self, f"{name}_prior_"):
                given = getattr(self, f"{name}_prior")
                prior = broadcast(f"{name}_prior", default if given is None else given, shape)
                setattr(self, f"{name}_prior_", prior[()])

    def _init_emission(self, fitting: Fitting) -> None:
        self._init_priors(fitting)
        prior, clusters = self._distribution("prior"), None
        counts = np.full(self._lead, fitting.data.total_weight / self.n_components)
        if self._needs_init("m", "means_posterior_"):
            clusters = self._clusters(fitting)
            self.means_posterior_ = clusters.centres
            found = np.bincount(clusters.clusters, clusters.data.weights, self.n_components)
            counts = found * (fitting.data.total_weight / found.sum())
        if clusters is not None or not hasattr(self, "beta_posterior_"):
            self.beta_posterior_ = prior.mean_precisions + counts
        if self._needs_init("c", "scale_posterior_") or not hasattr(self, "dof_posterior_"):
            self.dof_posterior_ = prior.dof + (counts if self._dof_shape else counts.sum())
        if "c" in self.init_params or not hasattr(self, "scale_posterior_"):
            # Broad states compete for the rows, which lets the spare ones empty.
            covariances = self._starting_covariance(fitting.data, None)
            self.scale_posterior_ = covariances * self._per_scale(self.dof_posterior_)
        posterior = self._distribution("posterior")
        self._covars_ = posterior.scales / self._per_scale(posterior.dof)

    def _distribution(self, which: str) -> NormalWishart:
        """Return the checked prior or posterior."""

        def named(name: str) -> tuple[str, Any]:
            return f"{name}_{which}_", self._fitted(f"{name}_{which}_")

        means = as_table(*named("means"), self._lead)
        d = means.shape[1]
        if d != getattr(self, "n_features", d):
            raise ValueError(f"means_{which}_ has {d} features, but X has {self.n_features}.")
        dof = as_positive(*named("dof"), self._dof_shape)
        if dof.min() <= d - 1:
            raise ValueError(f"dof_{which}_ must be greater than n_features - 1 = {d - 1}.")
        scales = self._structure.check(*named("scale"), self._lead, d)
        return NormalWishart(means, as_positive(*named("beta"), self._lead), dof[()], scales)

    def _check_emission(self) -> dict[str, Any]:
        checked = super()._check_emission()
        return {"means_posterior_": checked["means_"], "covars_": checked["covars_"]}

    def _emission(self, missing: bool) -> GaussianEmission:
        return self._components(missing)

    def _expected_emission(self, missing: bool) -> GaussianEmission:
        structure, (means, beta, dof, scales) = self._structure, self._distribution("posterior")
        d = means.shape[1]
        return GaussianEmission(
            structure,
            means,
            structure.factors(scales / self._per_scale(dof)),
            expected_density_gap(dof, beta, d) + d * LOG_2PI / 2,
            missing=missing,
            cushion=structure.variances(self._distribution("prior").scales, self._lead, d),
        )

    def _update_emission(self, statistics: Statistics) -> None:
        prior, moments, counts = self._distribution("prior"), statistics.moments, statistics.counts
        mean_prior, structure = MeanPrior(prior.means, prior.mean_precisions), self._structure
        if "m" in self.params:
            self.beta_posterior_ = prior.mean_precisions + counts
            self.means_posterior_ = mean_prior.updated(moments)
        if "c" in self.params:
            self.dof_posterior_ = prior.dof + (counts if self._dof_shape else counts.sum())
            scatter = structure.pool(mean_prior.scatter(moments, self.means_posterior_))
            self.scale_posterior_ = structure.conditioned(prior.scales + scatter, 0.0, 1e-13)[0]
            self._covars_ = self.scale_posterior_ / self._per_scale(self.dof_posterior_)

    def _divergence(self) -> float:
        posterior, prior = self._distribution("posterior"), self._distribution("prior")
        return super()._divergence() + posterior.divergence(prior, self._structure)
