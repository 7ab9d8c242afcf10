"""Principal component analysis."""

from typing import Any, Self

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from fastmix._core.dataset import Dataset, as_readable
from fastmix._core.distributed import is_dask_array
from fastmix._core.independent import overall_moments
from fastmix._core.validation import Seed, check_integer, check_option
from fastmix._estimator.input import read_table
from fastmix._estimator.protocol import all_or_nothing

__all__ = ["PCA"]
from fastmix._io.expected import ArrayOf, check_holds

_FLOATS = [np.float64, np.float32]
_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
_EPSILON = np.finfo(np.float64).eps
_TIE = 1e-8  # loadings this close in size count as equal, so rounding cannot pick their sign
_ORDINARY_RATIO = 1e4  # of columns' spreads, up to which a plain SVD keeps them all accurate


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
        Accepted as in scikit-learn, and without effect: `X` is never changed, and the one solver
        is direct and has no randomness.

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
    covariance_factor_ : ndarray of shape (min(n_samples, n_features), n_features)
        ``F.T @ F`` is the covariance of the data, dropped components included.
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
        rows = _checked(self, X)
        scores = (rows - self.mean_) @ (self.components_.T / _scales(self))
        return scores.astype(rows.dtype, copy=False)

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
        rows = (scores * _scales(self)) @ self.components_ + self.mean_
        return rows.astype(scores.dtype, copy=False)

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
        return _checked(self, X) @ self.components_.T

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
    table = _in_memory(read_table(pca, X, reset=True))
    rows = check_array(table, dtype=_FLOATS, ensure_min_samples=pca.ddof + 1)
    pca.mean_, factor = _scatter_factor(rows)
    singular_values, axes = _principal_axes(factor)
    sizes = np.abs(axes)
    largest = (sizes >= (1 - _TIE) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    axes *= np.sign(np.take_along_axis(axes, largest[:, None], axis=1))
    variances = singular_values**2 / (len(rows) - pca.ddof)

    pca.total_variance_ = float(variances.sum())
    shares = variances / (pca.total_variance_ or 1.0)
    kept = _count_components(pca.n_components, shares)
    pca.n_components_, pca.n_samples_ = kept, len(rows)
    pca.components_ = axes[:kept].astype(rows.dtype)
    pca.explained_variance_ = variances[:kept]
    pca.explained_variance_ratio_ = shares[:kept]
    pca.singular_values_ = singular_values[:kept]
    pca.noise_variance_ = float(variances[kept:].mean()) if kept < len(variances) else 0.0
    pca.covariance_factor_ = np.sqrt(variances)[:, None] * axes


def _count_components(wanted: float | None, shares: np.ndarray) -> int:
    most = len(shares)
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


def _in_memory(table: Any) -> np.ndarray:
    return as_readable(table.compute()) if is_dask_array(table) else table


def _checked(pca: PCA, X: ArrayLike) -> np.ndarray:
    check_is_fitted(pca)
    return check_array(_in_memory(read_table(pca, X, reset=False)), dtype=_FLOATS)


def _scales(pca: PCA) -> np.ndarray:
    variances = pca.explained_variance_
    return np.where(bool(pca.whiten) & (variances > 0), np.sqrt(variances), 1.0)


def _principal_axes(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the singular values, with zero for those that are only rounding, and their axes."""
    spreads = np.hypot.reduce(factor, axis=0)
    varying = spreads > 0
    if not varying.any() or spreads.max() <= _ORDINARY_RATIO * spreads[varying].min():
        _, values, axes = np.linalg.svd(factor, full_matrices=False)
        values[values < values[0] * max(factor.shape) * _EPSILON] = 0
        return values, axes
    # A plain SVD is accurate only relative to the widest column. After pivoted QR, it is for
    # each of them (Drmač, 2017). The rank is judged with all columns on one scale.
    triangle, order = scipy.linalg.qr(factor, mode="r", pivoting=True)
    _, values, axes = scipy.linalg.svd(triangle, full_matrices=False, lapack_driver="gesvd")
    values[np.linalg.matrix_rank(factor[:, varying] / spreads[varying]) :] = 0
    return values, axes[:, np.argsort(order)]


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
