"""The HMM whose states emit mixtures of Gaussians."""

import bisect
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core import kmeans, starts
from fastmix._core.conjugate import MeanPrior, dirichlet_mode
from fastmix._core.covariance import Shape
from fastmix._core.dataset import Dataset
from fastmix._core.emissions import GaussianEmission
from fastmix._core.estimator import public
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array, as_distributions, broadcast, check_integer, log
from fastmix.base import BaseHMM
from fastmix.base._inference import cumulative_shares
from fastmix.base._parameters import Fitting, Sampler
from fastmix.hmm._continuous import ContinuousHMM


@public("fastmix.hmm")
class GMMHMM(ContinuousHMM, BaseHMM):
    """A hidden Markov model whose states emit mixtures of Gaussians.

    Parameters and attributes that are not listed here are those of `GaussianHMM`. The letter of
    the mixing weights is "w".

    Parameters
    ----------
    n_mix : int, default=1
        The number of components in each state.
    weights_prior : float or array-like of shape (n_components, n_mix), default=1.0
        Dirichlet concentrations.
    means_prior : float or array-like of shape (n_components, n_mix, n_features), default=0.0
    means_weight : float or array-like of shape (n_components, n_mix), default=0.0
    covars_prior, covars_weight : float or array-like, optional
        For full and tied covariances, an inverse Wishart's scale and degrees of freedom. For
        diagonal and spherical ones, an inverse gamma's shape and scale. By default, flat.
    covariance_type : {"diag", "full", "tied", "spherical"}, default="diag"
        Tied covariances are shared within each state.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components, n_mix)
    means_ : ndarray of shape (n_components, n_mix, n_features)
    covars_ : ndarray
        Of shape (K, M, D, D) if full, (K, D, D) if tied, (K, M, D) if diagonal and (K, M) if
        spherical.
    """

    n_mix: int
    weights_prior: Any
    means_prior: Any
    means_weight: Any
    covars_prior: Any
    covars_weight: Any
    weights_: Array

    covars_: Any = ContinuousHMM._covars_  # compact, and checked when it is used

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float | None = None,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        weights_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0.0,
        means_weight: ArrayLike = 0.0,
        covars_prior: ArrayLike | None = None,
        covars_weight: ArrayLike | None = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
        *,
        n_init: int = 1,
        missing: str = "error",
    ) -> None:
        self._store(locals())

    @property
    def _lead(self) -> Shape:
        check_integer("n_mix", self.n_mix, 1)
        return (self.n_components, self.n_mix)

    def _init_emission(self, fitting: Fitting) -> None:
        self._check_not_negative("means_weight")
        clusters = None
        if self._needs_init("w", "weights_"):
            self.weights_ = np.full(self._lead, 1 / self.n_mix)
        if self._needs_init("m", "means_"):
            clusters = self._clusters(fitting)
            self.means_ = np.array(
                [self._split(clusters, state, fitting) for state in range(self.n_components)]
            )
        if self._needs_init("c", "covars_"):
            self._covars_ = self._starting_covariance(fitting.data, clusters)

    def _cluster(self, rows: Dataset, fitting: Fitting) -> kmeans.Clustering:
        # These fits have many close optima. Sorted rows reach the same in any order of sequences.
        return super()._cluster(rows.take(np.argsort(rows.X[:, 0], kind="stable")), fitting)

    def _split(self, clusters: kmeans.Clustering, state: int, fitting: Fitting) -> Array:
        """Return the means of one state's components."""
        members = clusters.clusters == state
        if clusters.data.weights is not None:
            members &= clusters.data.weights > 0
        if members.sum() >= self.n_mix:
            rows = clusters.data.take(members).but(labels=None)
            return starts.thorough_kmeans(rows, self.n_mix, fitting.random_state).centres
        noise = fitting.random_state.standard_normal((self.n_mix, fitting.data.n_features))
        return clusters.centres[state] + noise * np.sqrt(self.data_variances_) / 10

    def _weights(self) -> Array:
        return as_distributions("weights_", self._fitted("weights_"), self._lead)

    def _check_emission(self) -> dict[str, Any]:
        return super()._check_emission() | {"weights_": self._weights()}

    def _emission(self, missing: bool) -> GaussianEmission:
        return self._components(missing, log(self._weights()))

    def _update_emission(self, statistics: Statistics) -> None:
        moments, lead = statistics.moments, self._lead
        prior = MeanPrior(
            broadcast("means_prior", self.means_prior, moments.means.shape),
            broadcast("means_weight", self.means_weight, lead),
        )
        if "w" in self.params:
            concentration = broadcast("weights_prior", self.weights_prior, lead)
            self.weights_ = dirichlet_mode(statistics.counts, concentration, self._weights())
        if "m" in self.params:
            self.means_ = prior.updated(moments, np.asarray(self.means_))
        if "c" in self.params:
            scatter = self._structure.pool(prior.scatter(moments, np.asarray(self.means_)))
            added, imagined = self._covariance_prior(scatter.shape, moments.means.shape[-1])
            counts = self._structure.pool_counts(statistics.counts) + imagined
            self._update_covariances(scatter + added, counts, moments)

    def _covariance_prior(self, shape: Shape, d: int) -> tuple[Any, Any]:
        """Return what the prior adds to the scatter and to the counts."""
        structure = self._structure
        prior, weight = self.covars_prior, self.covars_weight
        if structure.cross:
            added = 0.0 if prior is None else broadcast("covars_prior", prior, shape)
            if weight is None:
                return added, 0.0
            n_means = self.n_mix if structure.name == "tied" else 1
            dof = broadcast("covars_weight", weight, shape[:-2])
            return added, (dof + n_means + d + 1)[..., None, None]
        n_values = d if structure.name == "spherical" else 1  # that each row adds to a variance
        added = 0.0 if weight is None else 2 * broadcast("covars_weight", weight, shape) / n_values
        if prior is None:
            return added, 0.0
        return added, 1 + 2 * (broadcast("covars_prior", prior, shape) + 1) / n_values

    def _emission_sampler(self) -> Sampler:
        gaussian: Any = super()._emission_sampler()
        cumulative = cumulative_shares(self._weights())

        def draw(state: int, random_state: np.random.RandomState) -> Array:
            component = bisect.bisect(cumulative[state], random_state.random_sample())
            return gaussian((state, component), random_state)

        return draw

    def _count_emission_parameters(self) -> dict[str, int]:
        return super()._count_emission_parameters() | {"w": self.n_components * (self.n_mix - 1)}
