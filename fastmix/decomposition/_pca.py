"""The PCA estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from fastmix._core.dataset import as_readable
from fastmix._core.distributed import is_dask_array
from fastmix._core.validation import Seed, check_integer, check_option
from fastmix._estimator.input import read_table
from fastmix._estimator.protocol import all_or_nothing
from fastmix._io.expected import ArrayOf, check_holds
from fastmix._public import public
from fastmix.decomposition._axes import principal_axes
from fastmix.decomposition._blocks import centred_blocks

_FLOATS = [np.float64, np.float32]
_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
_TIE = 1e-8  # loadings this close in size count as equal, so rounding cannot pick their sign


@public("fastmix.decomposition")
class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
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
        Accepted as in scikit-learn, and without effect: `X` is never changed, and the result is
        always exact and the same.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Unit directions by falling variance. The first of the largest entries of each is positive.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        The variance along each component, and its share of the total.
    singular_values_ : ndarray of shape (n_components,)
        Those of the centred data.
    mean_ : ndarray of shape (n_features,)
        The mean of each column, in float64.
    covariance_factor_ : ndarray of shape (n_axes, n_features)
        ``F.T @ F`` is the covariance of the data, dropped components included. F is square or,
        for wide data and for a few components of many columns, is a rotation of the centred rows.
    total_variance_ : float
        The sum of the columns' variances.
    noise_variance_ : float
        The mean variance of the dropped components.
    n_components_, n_samples_, n_features_in_ : int
        The sizes of the fit.

    Examples
    --------
    >>> from fastmix.decomposition import PCA
    >>> pca = PCA(n_components=1).fit([[0, 3], [2, 6], [5, 13], [5, 11], [8, 22]])
    >>> pca.explained_variance_ratio_.round(3)
    array([0.994])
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
        random_state: Seed = None,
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
        with all_or_nothing(self):
            _fit(self, X)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Centre the rows and project them on the components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The coordinates, scaled if `whiten` is set.
        """
        check_is_fitted(self)
        rows = _as_floats(read_table(self, X, reset=False))
        projection = self.components_.T / _scales(self)
        mean = self.mean_.astype(rows.dtype)
        scores = np.empty((len(rows), self.n_components_), rows.dtype)
        weights = np.ascontiguousarray(projection, rows.dtype)
        with np.errstate(invalid="ignore"):
            for place, block in centred_blocks(rows, mean):
                np.matmul(block, weights, out=scores[place])
        if rows.dtype != self.mean_.dtype:  # what rounding took from the mean
            scores -= ((self.mean_ - mean) @ projection).astype(rows.dtype)
        if not np.isfinite(scores[:, 0]).all():  # any NaN or infinity reaches every score
            check_array(rows, input_name="X")
        return scores

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Map the output of `transform` back to the data's space.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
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
        rows = scores @ (_scales(self)[:, None] * self.components_).astype(scores.dtype)
        rows += self.mean_.astype(scores.dtype)
        return rows

    def rotate(self, X: ArrayLike) -> np.ndarray:
        """Turn the rows about the origin onto the components, without centring or whitening.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The coordinates.
        """
        check_is_fitted(self)
        return check_array(_as_floats(read_table(self, X, reset=False))) @ self.components_.T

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_loaded(self) -> None:
        kept, columns = self.n_components_, self.n_features_in_
        check_holds(
            self,
            mean_=ArrayOf((columns,)),
            components_=ArrayOf((kept, columns)),
            explained_variance_=ArrayOf((kept,), least=0),
            covariance_factor_=ArrayOf(("axes", columns)),
        )

    @property
    def _n_features_out(self) -> int:
        return self.n_components_


def _fit(pca: PCA, X: ArrayLike) -> None:
    check_integer("ddof", pca.ddof, 0)
    check_option("svd_solver", pca.svd_solver, _SOLVERS)
    if not isinstance(pca.whiten, bool | np.bool_):
        raise ValueError(f"whiten must be True or False, got {pca.whiten!r}.")
    rows = _as_floats(read_table(pca, X, reset=True))
    check_array(rows, ensure_all_finite=False, ensure_min_samples=pca.ddof + 1)
    most = min(rows.shape)
    pca.mean_, factor, axes = principal_axes(rows, _wanted(pca.n_components, most))
    sizes = np.abs(axes.directions)
    largest = (sizes >= (1 - _TIE) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    signs = np.sign(np.take_along_axis(axes.directions, largest[:, None], axis=1))
    kept, divisor = len(axes.squares), len(rows) - pca.ddof

    pca.n_components_, pca.n_samples_ = kept, len(rows)
    pca.components_ = (signs * axes.directions).astype(rows.dtype, copy=False)
    pca.total_variance_ = float(axes.squares.sum() + axes.dropped) / divisor
    pca.explained_variance_ = axes.squares / divisor
    pca.explained_variance_ratio_ = pca.explained_variance_ / (pca.total_variance_ or 1.0)
    pca.singular_values_ = np.sqrt(axes.squares)
    pca.noise_variance_ = float(axes.dropped) / divisor / (most - kept) if kept < most else 0.0
    pca.covariance_factor_ = np.multiply(factor, divisor**-0.5, out=factor)


def _wanted(n_components: float | None, most: int) -> int | float:
    """Return a count of components as an int, or a share of the variance as a float."""
    if n_components is None:
        return most
    if isinstance(n_components, int | np.integer) and 1 <= n_components <= most:
        return int(n_components)
    if isinstance(n_components, float | np.floating) and 0 < n_components < 1:
        return float(n_components)
    raise ValueError(
        f"n_components must be a count from 1 to min(n_samples, n_features)={most}, "
        f"or a share between 0 and 1, got {n_components!r}."
    )


def _as_floats(table: Any) -> np.ndarray:
    rows = as_readable(table.compute() if is_dask_array(table) else table)
    return rows if rows.dtype in _FLOATS else rows.astype(np.float64)


def _scales(pca: PCA) -> np.ndarray:
    variances = pca.explained_variance_
    return np.where(bool(pca.whiten) & (variances > 0), np.sqrt(variances), 1.0)
