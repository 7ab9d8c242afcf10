"""Densities for HMM subclasses, with the interface of ``hmmlearn.stats``."""

from numpy.typing import ArrayLike
from sklearn.utils import check_array

from fastmix._core.validation import Array, as_floats
from fastmix.hmm import GaussianHMM

__all__ = ["log_multivariate_normal_density"]


def log_multivariate_normal_density(
    X: ArrayLike, means: ArrayLike, covars: ArrayLike, covariance_type: str = "diag"
) -> Array:
    """Return each row's log-density under each of several Gaussians.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    means : array-like of shape (n_components, n_features)
    covars : array-like
        Positive definite, and of shape (K, D, D) if full, (D, D) if tied, (K, D) if diagonal and
        (K,) if spherical.
    covariance_type : {"diag", "full", "tied", "spherical"}, default="diag"

    Returns
    -------
    ndarray of shape (n_samples, n_components)
    """
    means = as_floats("means", means)
    if means.ndim != 2:
        raise ValueError(f"means must have shape (n_components, n_features), got {means.shape}.")
    states = GaussianHMM(len(means), covariance_type)
    states.means_, states.covars_ = means, covars
    return states._compute_log_likelihood(check_array(X, ensure_all_finite=False))
