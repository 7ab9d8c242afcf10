"""What HMMs with Gaussian emissions share: covariances, the k-means start and sampling."""

from typing import Any

import numpy as np

from fastmix._core import kmeans, starts
from fastmix._core.covariance import Shape, Structure, default_units, structure_of
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import GaussianEmission
from fastmix._core.independent import overall_moments
from fastmix._core.statistics import NO_DATA, Moments
from fastmix._core.validation import Array, as_floats, as_table, check_number, least
from fastmix.base._fitting import AbstractHMM
from fastmix.base._parameters import Fitting, Sampler


class ContinuousHMM(AbstractHMM):
    """An HMM with means and covariances, which it stores in compact form."""

    covariance_type: str
    min_covar: float | None = None
    means_: Any

    _random_chain = False

    @property
    def _structure(self) -> Structure:
        return structure_of(self.covariance_type)

    @property
    def _lead(self) -> Shape:
        return (self.n_components,)

    @property
    def _covars_(self) -> Array:
        """The compact covariances, under the name that hmmlearn's subclasses use."""
        if "covars_" not in self.__dict__:
            raise AttributeError(f"{type(self).__name__} has no attribute 'covars_' yet.")
        return self.__dict__["covars_"]

    @_covars_.setter
    def _covars_(self, covariances: Array) -> None:
        self.__dict__["covars_"] = covariances

    @property
    def covars_(self) -> Array:
        """The covariances as matrices, shape (n_components, n_features, n_features).

        Assign that form, or the compact one: (K, D) if diagonal, (K,) if spherical and (D, D)
        if tied.
        """
        compact = np.asarray(self._covars_)
        if self.covariance_type != "spherical":
            return self._structure.matrices(compact, self._lead, compact.shape[-1])
        d = np.shape(self.means_)[-1] if hasattr(self, "means_") else getattr(self, "n_features", 1)
        return self._structure.matrices(_one_variance_each(compact), self._lead, d)

    @covars_.setter
    def covars_(self, value: Any) -> None:
        structure, array = self._structure, as_floats("covars_", value).copy()
        d = array.shape[-1] if array.ndim else 1
        if array.shape == (self.n_components, d, d) and structure.name != "full":
            compact = structure.from_matrices(array)
            if not np.allclose(structure.matrices(compact, self._lead, d), array, 1e-9, 0):
                raise ValueError(f"These matrices are not {structure.name!r} covariances.")
            array = compact
        elif structure.name == "spherical":
            array = _one_variance_each(array)
        self._covars_ = structure.check("covars_", array, self._lead, d)

    def _inspect(self, data: Data) -> None:
        super()._inspect(data)
        structure_of(self.covariance_type)
        check_number("min_covar", self.min_covar, optional=True)
        self.data_variances_ = self._column_variances(data)

    @property
    def _units(self) -> Array:
        return default_units(self.data_variances_)

    def _check_emission(self) -> dict[str, Any]:
        means = as_table("means_", self._fitted("means_"), self._lead)
        covariances = self._fitted("_covars_")
        if self.covariance_type == "spherical" and len(self._lead) == 1:
            covariances = _one_variance_each(np.asarray(covariances))
        shape = self._structure.shape(self._lead, means.shape[-1])
        return {"means_": means, "covars_": as_floats("covars_", covariances, shape)}

    def _components(
        self, missing: bool, log_weights: Any = 0.0, **options: Any
    ) -> GaussianEmission:
        checked, structure = ContinuousHMM._check_emission(self), self._structure
        factors = structure.checked_factors("covars_", checked["covars_"])
        return GaussianEmission(
            structure, checked["means_"], factors, log_weights, missing=missing, **options
        )

    def _clusters(self, fitting: Fitting) -> kmeans.Clustering:
        """Cluster the rows: as well as possible at first, and differently for each restart."""
        rows = starts.starting_rows(fitting.data, self.n_components, fitting.random_state)
        if rows.n_rows < self.n_components:
            raise ValueError(
                f"X has {rows.n_rows} rows, too few to start {self.n_components} states from."
            )
        return self._cluster(rows, fitting)

    def _cluster(self, rows: Dataset, fitting: Fitting) -> kmeans.Clustering:
        if fitting.restart:
            return kmeans.kmeans(rows, self.n_components, fitting.random_state, max_iter=2)
        return starts.thorough_kmeans(rows, self.n_components, fitting.random_state)

    def _starting_covariance(self, data: Data, clusters: kmeans.Clustering | None) -> Array:
        """Return compact covariances that all equal the spread within clusters, or overall."""
        structure, d = self._structure, data.n_features
        if clusters is None:
            moments = overall_moments(data, structure.cross)
        else:
            moments = clusters.statistics(structure.cross).moments
        weight = moments.weights.sum()
        pooled = moments.scatter.sum(axis=0, keepdims=True) / (
            weight - 1 if weight >= 2 else weight
        )
        padding = 1e-3 * self._units if self.min_covar is None else np.full(d, self.min_covar)
        one = structure.pool(pooled) + structure.from_variances(padding)
        covariances = one + np.zeros(structure.shape(self._lead, d))
        return self._safe(covariances, np.zeros((*self._lead, d)), None)

    def _safe(self, covariances: Array, means: Array, previous: Array | None) -> Array:
        """Return covariances that respect `min_covar` and are positive definite."""
        structure, d = self._structure, means.shape[-1]
        if self.min_covar:
            covariances = structure.floored(covariances, self.min_covar)
        # A variance within the rounding of the data is zero. It gets a small one instead, but
        # never more than it had, so that the likelihood cannot fall.
        variances = structure.variances(covariances, self._lead, d)
        rounding = 1e-29 * (means * means + self.data_variances_)
        collapsed = variances <= rounding
        if np.count_nonzero(collapsed):
            rescue = np.maximum(1e-6 * self._units, 1e3 * rounding)
            if previous is not None:
                rescue = np.minimum(rescue, structure.variances(previous, self._lead, d))
            covariances = structure.replace_variances(covariances, collapsed, rescue)
        if not structure.cross:
            return covariances
        return structure.conditioned(covariances, 1e-10 * self.data_variances_, 1e-8)[0]

    def _update_covariances(self, scatter: Array, weights: Array, moments: Moments) -> None:
        """Set covariances to compact `scatter / weights`, except where there were no rows."""
        previous = np.asarray(self._covars_)
        if least(moments.weights) > NO_DATA and least(weights) > 0:
            covariances = scatter / weights
        else:
            seen = (self._structure.pool_counts(moments.weights) > NO_DATA) & (weights > 0)
            covariances = np.where(seen, scatter / np.where(seen, weights, 1), previous)
        safe = self._safe(covariances, np.asarray(self.means_), previous)
        if safe is not covariances and self._structure.cross and not self.min_covar:
            # A repaired matrix is no longer the best one, and may be worse than the last.
            worse = self._misfit(safe, covariances) > self._misfit(previous, covariances)
            safe = np.where(worse[..., None, None], previous, safe)
        self._covars_ = safe

    def _misfit(self, matrices: Array, spread: Array) -> Array:
        """Return -2 log-likelihood a row, less a constant, of rows with the given spread."""
        factors = self._structure.factors(matrices)
        distances = (spread @ factors * factors).sum(axis=(-2, -1))
        return distances - 2 * np.log(factors.diagonal(0, -2, -1)).sum(axis=-1)

    def _emission_sampler(self) -> Sampler:
        checked = ContinuousHMM._check_emission(self)
        means, d = checked["means_"], checked["means_"].shape[-1]
        covariances = self._structure.check("covars_", checked["covars_"], self._lead, d)
        matrices = self._structure.matrices(covariances, self._lead, d)
        roots = structure_of("full").roots(matrices, self._lead, d)
        return lambda at, random_state: means[at] + random_state.standard_normal(d) @ roots[at]

    def _count_emission_parameters(self) -> dict[str, int]:
        d = np.shape(self.means_)[-1]
        return {"m": int(np.prod(self._lead)) * d, "c": self._structure.n_parameters(self._lead, d)}

    def impute(self, X: Any, lengths: Any = None) -> Array:
        """Replace each NaN by its mean given the rest of its sequence.

        Parameters
        ----------
        X, lengths
            As in `score`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A float64 copy.
        """
        return self._impute(X, lengths)


def _one_variance_each(array: Array) -> Array:
    """Reduce spherical variances that are repeated for each column, as hmmlearn allows."""
    if array.ndim < 2:
        return array
    rows = array.reshape(len(array), -1)
    if not np.allclose(rows, rows[:, :1], 1e-9, 0):
        raise ValueError("Spherical covars_ must have one variance for each state.")
    return rows[:, 0]
