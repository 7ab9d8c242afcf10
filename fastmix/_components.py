"""What the tools read, in one form: any fitted model's Gaussian components, and its data."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array


class Components(NamedTuple):
    """M components for each of K states, in D dimensions. M is 1 except in a ``GMMHMM``."""

    weights: np.ndarray  # (K, M), within each state
    means: np.ndarray  # (K, M, D)
    covariances: np.ndarray  # (K, M, D, D)


def gaussian_components(model: Any) -> Components:
    """Return the components of a fitted Gaussian or Student mixture or HMM."""
    means = np.asarray(model.means_, dtype=float)
    if means.ndim == 3:
        covariances = np.asarray(model.covars_, dtype=float)
        if model.covariance_type == "tied":
            covariances = covariances[:, None]
        matrices = _as_matrices(covariances, model.covariance_type, means.shape)
        return Components(np.asarray(model.weights_, dtype=float), means, matrices)
    if hasattr(model, "covariances_"):
        covariances = np.asarray(model.covariances_, dtype=float)
        matrices = _as_matrices(covariances, model.covariance_type, means.shape)
    else:
        matrices = np.asarray(model.covars_, dtype=float)
    return Components(np.ones((len(means), 1)), means[:, None], matrices[:, None])


def as_rows(X: ArrayLike) -> np.ndarray:
    """Return a table as an array of numbers, with NaN for its missing or masked cells."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    return check_array(X, ensure_all_finite="allow-nan", input_name="X")


def _as_matrices(compact: np.ndarray, covariance_type: str, shape: tuple[int, ...]) -> np.ndarray:
    n_features = shape[-1]
    if covariance_type in ("diag", "spherical"):
        return compact.reshape(*shape[:-1], -1, 1) * np.eye(n_features)
    return np.broadcast_to(compact, (*shape, n_features))
