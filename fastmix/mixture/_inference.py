"""Scoring, prediction and sampling, for every mixture."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin

from fastmix._core import independent
from fastmix._core.covariance import Structure, structure_of
from fastmix._core.dataset import Data
from fastmix._core.emissions import GaussianEmission
from fastmix._core.estimator import Estimator
from fastmix._core.validation import (
    Array,
    as_floats,
    as_random_state,
    as_table,
    log,
)


class MixtureInference(DensityMixin, Estimator):
    """What a mixture with parameters can say of rows."""

    covariance_type: str
    random_state: Any

    weights_: Array
    means_: Array
    covariances_: Array
    precisions_cholesky_: Array
    reg_covar_: Array

    def _emission(self, missing: bool, cushion: Any = 0.0) -> GaussianEmission:
        """Pack the parameters as they stand, without checking them."""
        raise NotImplementedError

    def _cushion(self) -> Array:
        """Return the scatter that the M-step adds to each column."""
        return self.reg_covar_

    @property
    def _structure(self) -> Structure:
        return structure_of(self.covariance_type)

    def _checked_parameters(self) -> dict[str, Array]:
        """Return the attributes that densities need, checked and as float64."""
        weights = as_floats("weights_", self._fitted("weights_"))
        if weights.ndim != 1 or not weights.size or weights.min() < 0:
            raise ValueError("weights_ must be a one-dimensional array without negative values.")
        means = as_table("means_", self._fitted("means_"), weights.shape)
        factors = self._structure.as_factors(
            "precisions_cholesky_",
            self._fitted("precisions_cholesky_"),
            weights.shape,
            means.shape[1],
        )
        return {"weights_": weights, "means_": means, "precisions_cholesky_": factors}

    def _checked_emission(self, data: Data, learning: bool = False) -> GaussianEmission:
        def pack() -> GaussianEmission:
            checked = object.__new__(type(self))
            checked.__dict__ = self.__dict__ | self._checked_parameters()
            return checked._emission(data.accept == "missing", self._cushion() if learning else 0.0)

        emission = self._cached((data.accept, learning), pack)
        self._check_columns(data, emission.n_columns)
        return emission

    def _components(self, log_weights: Array | None = None, **options: Any) -> GaussianEmission:
        log_weights = log(self.weights_) if log_weights is None else log_weights
        return GaussianEmission(
            self._structure, self.means_, self.precisions_cholesky_, log_weights, **options
        )

    def _is_single(self, X: Any) -> bool:
        """Whether both the model and the rows are float32, as results then are."""
        arrays = (self._fitted("means_"), X)
        return all(getattr(array, "dtype", None) == np.float32 for array in arrays)

    def _rows(self, what: str, X: ArrayLike, dtype: Any = None) -> Array:
        self._fitted("means_")
        data = self._data(X, missing=what == "imputed")
        dtype = dtype or (np.float32 if self._is_single(data.X) else np.float64)
        return independent.rows(what, self._checked_emission(data), data, dtype)

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's likeliest component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._rows("best", X, np.int64)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return each component's probability for each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        return self._rows("responsibilities", X)

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's log-density.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._rows("log_likelihood", X)

    def score(
        self, X: ArrayLike, y: Any = None, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean log-density of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        if sample_weight is None and self._is_single(X):  # agree with score_samples to the bit
            return float(self.score_samples(X).mean())
        total, weight = self._total_score(X, sample_weight)
        return total / weight

    def _total_score(self, X: ArrayLike, sample_weight: Any) -> tuple[float, float]:
        self._fitted("means_")
        data = self._data(X, None, sample_weight)
        return independent.log_likelihood(self._checked_emission(data), data), data.total_weight

    def impute(self, X: ArrayLike) -> Array:
        """Replace each NaN by its mean given the rest of its row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A float64 copy.
        """
        return self._rows("imputed", X, np.float64)

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw rows from the mixture, grouped by component.

        Parameters
        ----------
        n_samples : int, default=1

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        y : ndarray of shape (n_samples,)
            Each row's component.
        """
        weights = as_floats("weights_", self._fitted("weights_"))
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise ValueError(
                f"Invalid value for 'n_samples': {n_samples} . The sampling requires at least "
                "one sample."
            )
        means = as_table("means_", self._fitted("means_"), weights.shape)
        structure, lead, d = self._structure, weights.shape, means.shape[1]
        covariances = as_floats("covariances_", self.covariances_, structure.shape(lead, d))
        random_state = as_random_state(self.random_state)
        counts = random_state.multinomial(n_samples, weights / weights.sum())
        components = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
        noise = [
            random_state.standard_normal((count, d)) @ root
            for count, root in zip(counts, structure.roots(covariances, lead, d), strict=True)
        ]
        stretch = self._stretch(components, random_state)
        return means[components] + np.concatenate(noise) * stretch, components

    def _stretch(self, components: Array, random_state: np.random.RandomState) -> Any:
        """Return the factor on each sampled row's Gaussian noise."""
        return 1.0
