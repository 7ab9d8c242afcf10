"""Helpers for HMM subclasses, with the interface of ``hmmlearn.utils``."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from fastmix._core.covariance import form_of
from fastmix._core.validation import Array

__all__ = ["fill_covars", "log_normalize", "normalize"]


def normalize(a: Array, axis: int | None = None) -> None:
    """Scale an array in place so that it sums to one.

    Parameters
    ----------
    a : ndarray of float
        Any part that sums to zero is left as it is.
    axis : int, optional
        The axis to sum along. By default, the whole array sums to one.
    """
    totals = np.asarray(a).sum(axis, keepdims=True)
    a /= np.where(totals == 0, 1, totals)


def log_normalize(a: Array, axis: int | None = None) -> None:
    """Shift an array of logarithms in place so that its exponentials sum to one.

    Parameters
    ----------
    a : ndarray of float
        Any part that is all −∞ is left as it is, unless it is a single value, which becomes zero.
    axis : int, optional
        The axis to sum along. By default, the whole array.
    """
    if axis is not None and a.shape[axis] == 1:  # the only outcome is certain
        a[...] = 0
        return
    with np.errstate(under="ignore", divide="ignore"):
        totals = logsumexp(a, axis, keepdims=True)
    a -= np.where(totals == -np.inf, 0, totals)


def fill_covars(
    covars: ArrayLike, covariance_type: str = "full", n_components: int = 1, n_features: int = 1
) -> Array:
    """Return a whole covariance matrix for each state.

    Parameters
    ----------
    covars : array-like
        Of shape (K, D, D) if full, (D, D) if tied, (K, D) if diagonal and (K,) if spherical.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    n_components : int, default=1
        The number of states, K. Only a tied covariance needs it.
    n_features : int, default=1
        The number of columns, D. Only spherical covariances need it.

    Returns
    -------
    ndarray of shape (K, D, D)
    """
    form, compact = form_of(covariance_type), np.asarray(covars, float)
    if form.name == "spherical":
        compact = np.atleast_1d(compact)
        compact = compact.reshape(len(compact), -1)[:, 0]  # hmmlearn repeats them for each column
    n_states = n_components if form.name == "tied" else len(compact)
    d = n_features if form.name == "spherical" else compact.shape[-1]
    return form.matrices(compact, (n_states,), d)
