"""Principal component analysis."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from fastmix._core.dataset import Dataset, as_readable
from fastmix._core.estimator import Estimator
from fastmix._core.independent import overall_moments
from fastmix._core.validation import check_integer, check_option

__all__ = ["PCA"]

_FLOATS = [np.float64, np.float32]
_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
_EPSILON = np.finfo(np.float64).eps


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Principal component analysis, with scikit-learn's interface and signs.

    Parameters
    ----------
    n_components : int or float, optional
        How many components to keep or, between 0 and 1, the share of the variance to exceed.
        By default all are kept.
    whiten : bool, default=False
        Scale the transformed columns to unit variance. One with no variance is left unscaled.
    ddof : int, default=1
        Variances are divided by ``n_samples - ddof``. Use 0 for the population covariance.
    copy, svd_solver, random_state : optional
        Accepted as in scikit-learn, and without effect: `X` is never changed, and the one solver
        is direct and has no randomness.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        Unit directions by falling variance. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components_,)
        The variance along each component, and its share of the total.
    singular_values_ : ndarray of shape (n_components_,)
        Those of the centred data.
    mean_ : ndarray of shape (n_features,)
        The mean of each column, in float64.
    covariance_factor_ : ndarray of shape (min(n_samples, n_features), n_features)
        ``F.T @ F`` is the covariance of the data, dropped components included.
    total_variance_ : float
        The sum of the columns' variances.
    noise_variance_ : float
        The mean variance of the dropped components.
    n_components_, n_samples_, n_features_in_ : int
        The sizes of the fit.
    """

    mean_: np.ndarray
    components_: np.ndarray
    explained_variance_: np.ndarray
    explained_variance_ratio_: np.ndarray
    covariance_factor_: np.ndarray
    n_components_: int

    def __init__(
        self,
        n_components: float | None = None,
        *,
        whiten: bool = False,
        ddof: int = 1,
        copy: bool = True,
        svd_solver: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.ddof = ddof
        self.copy = copy
        self.svd_solver = svd_solver
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find the principal axes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data.
        y : object
            Ignored.

        Returns
        -------
        PCA
            This estimator.
        """
        with self._transaction():
            self._fit(X)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Centre the rows and project them on the components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The coordinates, scaled if `whiten` is set.
        """
        rows = self._checked(X)
        scores = (rows - self.mean_) @ (self.components_.T / self._scales())
        return scores.astype(rows.dtype, copy=False)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Map the output of `transform` back to the data's space.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components_)
            The coordinates.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The rows, without what the dropped components held.
        """
        check_is_fitted(self)
        scores = check_array(X, dtype=_FLOATS)
        if scores.shape[1] != self.n_components_:
            raise ValueError(
                f"X has {scores.shape[1]} columns, but this PCA has {self.n_components_} "
                "components."
            )
        rows = (scores * self._scales()) @ self.components_ + self.mean_
        return rows.astype(scores.dtype, copy=False)

    def rotate(self, X: ArrayLike) -> np.ndarray:
        """Turn the rows about the origin onto the components, without centring or whitening.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The coordinates.
        """
        return self._checked(X) @ self.components_.T

    def variance_along(self, direction: ArrayLike) -> Any:
        """Return the variance of the fitted data along any direction.

        Divide it by `total_variance_` for the share that the direction keeps.

        Parameters
        ----------
        direction : array-like of shape (n_features,) or (n_directions, n_features)
            Vectors of any length but zero.

        Returns
        -------
        float or ndarray of shape (n_directions,)
            The variance of the data's projection on each direction.
        """
        check_is_fitted(self)
        vectors = check_array(direction, dtype=np.float64, ensure_2d=False, input_name="direction")
        if vectors.shape[-1] != self.n_features_in_:
            raise ValueError(
                f"A direction needs {self.n_features_in_} entries, got {vectors.shape[-1]}."
            )
        lengths = np.hypot.reduce(vectors, axis=-1, keepdims=True)
        if not lengths.all():
            raise ValueError("A direction cannot be all zeros.")
        return np.square((vectors / lengths) @ self.covariance_factor_.T).sum(axis=-1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _fit(self, X: ArrayLike) -> None:
        check_integer("ddof", self.ddof, 0)
        check_option("svd_solver", self.svd_solver, _SOLVERS)
        if not isinstance(self.whiten, bool | np.bool_):
            raise ValueError(f"whiten must be True or False, got {self.whiten!r}.")
        rows = check_array(
            self._table(X, reset=True), dtype=_FLOATS, ensure_min_samples=self.ddof + 1
        )
        self.mean_, factor = _scatter_factor(rows)
        _, singular_values, axes = np.linalg.svd(factor, full_matrices=False)
        singular_values[singular_values < singular_values[0] * max(factor.shape) * _EPSILON] = 0
        axes *= np.sign(np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1))
        variances = singular_values**2 / (len(rows) - self.ddof)

        self.total_variance_ = float(variances.sum())
        shares = variances / (self.total_variance_ or 1.0)
        kept = self._count_components(shares)
        self.n_components_, self.n_samples_ = kept, len(rows)
        self.components_ = axes[:kept].astype(rows.dtype)
        self.explained_variance_ = variances[:kept]
        self.explained_variance_ratio_ = shares[:kept]
        self.singular_values_ = singular_values[:kept]
        self.noise_variance_ = float(variances[kept:].mean()) if kept < len(variances) else 0.0
        self.covariance_factor_ = np.sqrt(variances)[:, None] * axes

    def _count_components(self, shares: np.ndarray) -> int:
        wanted, most = self.n_components, len(shares)
        if wanted is None:
            return most
        if isinstance(wanted, int | np.integer) and 1 <= wanted <= most:
            return int(wanted)
        if isinstance(wanted, float | np.floating) and 0 < wanted < 1:
            return min(int(np.searchsorted(shares.cumsum(), wanted, side="right")) + 1, most)
        raise ValueError(
            f"n_components must be a count from 1 to min(n_samples, n_features)={most}, "
            f"or a share between 0 and 1, got {wanted!r}."
        )

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return check_array(self._table(X, reset=False), dtype=_FLOATS)

    def _scales(self) -> np.ndarray:
        variances = self.explained_variance_
        return np.where(self.whiten & (variances > 0), np.sqrt(variances), 1.0)


def _scatter_factor(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and a small F for which ``F.T @ F`` is the centred rows' scatter."""
    if len(rows) <= rows.shape[1]:
        # The scatter of wide data would be larger than the data.
        mean = Dataset(as_readable(rows)).means
        centred = rows - mean
        # The mean's rounding would otherwise pass for a component, which whitening blows up.
        return mean, centred - centred.mean(axis=0)
    _, (mean,), (scatter,) = overall_moments(Dataset(as_readable(rows)), cross=True)
    # Factoring the correlations keeps a column in small units accurate beside one in large units.
    spreads = np.sqrt(np.diag(scatter))
    divisors = np.where(spreads > 0, spreads, 1.0)
    values, vectors = np.linalg.eigh(scatter / np.outer(divisors, divisors))
    values[values < values[-1] * len(values) * 16 * _EPSILON] = 0
    return mean, np.sqrt(values)[:, None] * vectors.T * spreads
