"""Scoring, prediction and sampling, for every mixture."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import Tags

from fastmix._core import independent
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission
from fastmix._core.gaussian_emission import unpacked_log_densities
from fastmix._core.validation import Array, Seed, as_random_state
from fastmix._estimator import groups
from fastmix._estimator.binding import Binding, cached, require
from fastmix._estimator.input import read_data
from fastmix._estimator.memory import migrated
from fastmix._estimator.protocol import State, parameter_names, refuse_ignored_overrides
from fastmix._io.model_files import with_new_parameters
from fastmix._kernels import kernels
from fastmix._reports import methods, renumbering
from fastmix.families import Gaussian
from fastmix.structures import Independent

_FEW_ROWS = 16  # they take less time one by one than a large model takes to check and pack


class MixtureModel(DensityMixin, BaseEstimator):
    """What a mixture with parameters can say of rows."""

    _get_param_names: Any = classmethod(parameter_names)

    n_components: int
    random_state: Seed
    weights_: Array

    def __fastmix__(self) -> Binding[Array]:
        """Return the model that the settings describe, with the attributes as its parameters."""
        raise NotImplementedError

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        refuse_ignored_overrides(cls)

    def __setstate__(self, state: State) -> None:
        super().__setstate__(migrated(with_new_parameters(type(self), state)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = getattr(self, "missing", None) == "marginalize"
        return tags

    summary = methods.summary_of_rows
    residuals = methods.residuals_of_rows
    score_components = methods.score_components_of_rows
    relative_entropy = methods.relative_entropy_of_rows
    class_probabilities = methods.class_probabilities
    reorder = renumbering.reorder
    align_to = renumbering.align_to

    def fit_predict(self, X: ArrayLike, y: object = None, **fit_params: Any) -> Array:
        """Fit, and return each row's likeliest component under the fitted model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        **fit_params
            The keywords of `fit`. Rows with `labels` keep them.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        found = self.fit(X, y, **fit_params).predict(X)
        if fit_params.get("labels") is None:
            return found
        data = read_data(self, X, sequential=False, labels=fit_params["labels"])
        labels = -1 if data.labels is None else data.for_every_row(data.labels)
        return np.where(labels < 0, found, labels)

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's likeliest component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return _each_row(self, "best", X, np.int64)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return each component's probability for each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        return _each_row(self, "responsibilities", X)

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's log-density.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return _each_row(self, "log_likelihood", X)

    def score(
        self, X: ArrayLike, y: object = None, *, sample_weight: ArrayLike | None = None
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
        if sample_weight is None and _is_single(self, X):  # agree with score_samples to the bit
            return float(self.score_samples(X).mean())
        total, data = total_score(self, X, sample_weight)
        return total / data.total_weight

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
        return _each_row(self, "imputed", X, np.float64)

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
        require(self, "weights_")
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise ValueError(
                f"Invalid value for 'n_samples': {n_samples} . The sampling requires at least "
                "one sample."
            )
        binding = self.__fastmix__()
        structure, draw = binding.model.structure, binding.model.family.sampler(binding)
        assert isinstance(structure, Independent)
        return structure.sample(binding, n_samples, draw, as_random_state(self.random_state))


def aic(self: MixtureModel, X: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return Akaike's information criterion. Lower is better.

    Parameters
    ----------
    X, sample_weight
        As in `score`.

    Returns
    -------
    float
    """
    return 2 * (self.n_parameters() - total_score(self, X, sample_weight)[0])


def bic(self: MixtureModel, X: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return the Bayesian information criterion. Lower is better.

    Parameters
    ----------
    X, sample_weight
        As in `score`.

    Returns
    -------
    float
    """
    log_likelihood, data = total_score(self, X, sample_weight)
    size = groups.count(data) if data.is_grouped else data.total_weight
    return self.n_parameters() * math.log(size) - 2 * log_likelihood


def total_score(
    estimator: MixtureModel, X: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[float, Data]:
    """Return the total log-likelihood of the rows, and the rows as they were read."""
    require(estimator, "weights_")
    data = read_data(estimator, X, sequential=False, sample_weight=sample_weight)
    if data.is_grouped:
        return float(groups.scores(estimator.__fastmix__(), data).sum()), data
    return independent.log_likelihood(*_ready(estimator, data)), data


def _ready(
    estimator: MixtureModel, data: Data, *, needs_cells: bool = False
) -> tuple[Emission, Data]:
    """Return an emission that includes the weights, and the rows for it to read."""
    if data.n_rows <= _FEW_ROWS and isinstance(data, Dataset) and not needs_cells:
        scores = _unpacked_scores(estimator, data)
        if scores is not None:
            n = scores.shape[1]
            return Emission(n, n), Dataset(scores, data.weights, accept="any")
    return _packed(estimator, data.accept == "missing"), data


def _unpacked_scores(estimator: MixtureModel, data: Dataset) -> Array | None:
    """Return weighted log-densities straight from the attributes of a model too large to cache.

    Anything unusual gives None, and is left to the checks that come with packing.
    """
    means = getattr(estimator, "means_", None)
    factors = getattr(estimator, "precisions_cholesky_", None)
    if type(means) is not np.ndarray or type(factors) is not np.ndarray:
        return None
    if max(means.nbytes, factors.nbytes) <= kernels.MOST_FINGERPRINT_BYTES:
        return None
    binding = estimator.__fastmix__()
    family, log_weights = binding.model.family, binding.model.structure.pack(binding)
    if not isinstance(family, Gaussian) or family.is_heavy_tailed:
        return None
    densities = unpacked_log_densities(family.form, means, factors, data.X, len(log_weights))
    if densities is None:
        return None
    return densities + (log_weights + family.score_offsets(binding, data.n_features))


@cached
def _packed(estimator: MixtureModel, missing: bool) -> Emission:
    binding = estimator.__fastmix__()
    structure = binding.model.structure
    assert isinstance(structure, Independent)
    return structure.weighted(binding, binding.model.family.pack(binding, missing=missing))


def _is_single(estimator: MixtureModel, X: ArrayLike) -> bool:
    """Return whether both the model and the rows are float32, as results then are."""
    means = getattr(estimator, "means_", None)
    return all(getattr(array, "dtype", None) == np.float32 for array in (means, X))


def _each_row(
    estimator: MixtureModel, what: str, X: ArrayLike, dtype: DTypeLike | None = None
) -> Array:
    require(estimator, "weights_")
    data = read_data(estimator, X, sequential=False, missing=what == "imputed")
    if data.is_grouped:
        return groups.each_row(estimator.__fastmix__(), what, data)
    if dtype is None:
        dtype = np.float32 if _is_single(estimator, data.X) else np.float64
    emission, data = _ready(estimator, data, needs_cells=what == "imputed")
    return independent.rows(what, emission, data, dtype)
