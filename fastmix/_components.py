"""What the tools read, in one form: any fitted model's Gaussian components, and its data."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from sklearn.utils.validation import check_array

from fastmix._estimator.frames import Label
from fastmix._reports.spreads import continuous_groups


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


def composed_components(model: Any) -> tuple[Components, list[Label]]:
    """Return those of a composed model's Gaussian and Student columns, and the columns' names."""
    groups = [
        own for own in continuous_groups(model) if own.is_gaussian and "means" in own.parameters
    ]
    if not groups:
        raise ValueError(
            f"This {type(model).__name__} has no Gaussian or Student columns with fixed means to "
            "draw. Use plot.densities."
        )
    means = np.hstack([group.parameters["means"] for group in groups])
    blocks = zip(*(group.covariances(len(means)) for group in groups), strict=True)
    matrices = np.array([block_diag(*own) for own in blocks])
    components = Components(np.ones((len(means), 1)), means[:, None], matrices[:, None])
    return components, [label for group in groups for label in group.labels]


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
