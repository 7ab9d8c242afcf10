"""The methods `fit` and `partial_fit` of every HMM with hmmlearn's interface."""

from typing import TypeVar

from numpy.typing import ArrayLike

from fastmix._estimator import fitting
from fastmix._estimator.input import lengths_by_name
from fastmix.base._fitter import ChainFitter
from fastmix.base._hooks import AbstractHMM

Estimator = TypeVar("Estimator", bound=AbstractHMM)


@lengths_by_name
def fit(
    self: Estimator,
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    progress: bool = False,
) -> Estimator:
    """Estimate the parameters by EM. A fit that fails leaves the model as it was.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The sequences, one after another: an array, a data frame, a memory map or a Dask array.
    lengths : array-like of shape (n_sequences,), optional
        The number of rows in each. By default `X` is one sequence.
    sample_weight : array-like of shape (n_samples,), optional
        A row of weight w counts as w readings taken during one step of the chain: its
        density is raised to the power w. A step of weight zero passes unobserved.
    labels : array-like of shape (n_samples,), optional
        Each row's known state, or -1 where it is unknown.
    progress : bool, default=False
        Whether to show a progress bar. It needs the ``progress`` extra.

    Returns
    -------
    self
    """
    reading = {"lengths": lengths, "sample_weight": sample_weight, "labels": labels}
    fitting.fit(ChainFitter(self), X, progress, stacklevel=4, sequential=True, **reading)
    return self


@lengths_by_name
def partial_fit(
    self: Estimator,
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Estimator:
    """Learn from one more batch of sequences, by stepwise EM.

    A model without parameters is fitted to the batch, so the first should visit every state.

    Parameters
    ----------
    X, lengths, sample_weight, labels
        As in `fit`. Each batch begins new sequences.

    Returns
    -------
    self
    """
    reading = {"lengths": lengths, "sample_weight": sample_weight, "labels": labels}
    fitting.partial_fit(ChainFitter(self), X, sequential=True, **reading)
    return self
