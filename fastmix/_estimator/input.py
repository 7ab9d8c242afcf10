"""Reading the arguments of an estimator's methods."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fastmix._core.dataset import Data, Dataset, as_bounds, as_labels, as_readable, as_weights
from fastmix._core.distributed import DaskDataset, is_dask_array
from fastmix._core.validation import check_option

Method = TypeVar("Method", bound=Callable[..., object])


def marginalizes(estimator: BaseEstimator) -> bool:
    """Return whether an estimator takes NaN for a missing value."""
    missing = getattr(estimator, "missing", "error")
    check_option("missing", missing, ("error", "marginalize"))
    return missing == "marginalize"


def read_data(
    estimator: BaseEstimator,
    X: Any,
    *,
    sequential: bool,
    lengths: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    reset: bool = False,
    missing: bool = False,
) -> Data:
    """Check input. `reset` notes its columns, and `missing` accepts NaN whatever the model does."""
    accept = "missing" if marginalizes(estimator) or missing else "finite"
    if sequential:
        _refuse_list_of_sequences(X)
    if hasattr(estimator, "__fastmix_read__"):  # a composed model chooses among the columns
        return estimator.__fastmix_read__(
            X,
            sequential=sequential,
            lengths=lengths,
            sample_weight=sample_weight,
            labels=labels,
            reset=reset,
            accept=accept,
        )
    X = read_table(estimator, X, reset=reset)
    weights = as_weights(sample_weight, len(X))
    states = as_labels(labels, len(X), estimator.n_components)
    bounds = as_bounds(lengths, len(X))
    if is_dask_array(X):
        return DaskDataset(X, weights, states, bounds, accept, sequential)
    return Dataset(as_readable(X), weights, states, bounds, accept)


def _refuse_list_of_sequences(X: object) -> None:
    if not isinstance(X, list | tuple) or not len(X):
        return
    is_ragged = np.ndim(X[0]) == 1 and any(np.size(row) != len(X[0]) for row in X)
    if np.ndim(X[0]) > 1 or is_ragged:
        raise ValueError(
            "X is a list of sequences, but must be one table. Join them, and give their lengths: "
            "np.concatenate(sequences), lengths=[len(sequence) for sequence in sequences]."
        )


def read_table(estimator: BaseEstimator, X: Any, *, reset: bool) -> Any:
    """Return `X` as a NumPy or Dask array, after checking or, with `reset`, noting its columns."""
    # scikit-learn's validation costs more than a small prediction does.
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiu"
    if is_plain and "feature_names_in_" not in vars(estimator):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if vars(estimator).get("n_features_in_", X.shape[1]) == X.shape[1]:
            return X
    if is_dask_array(X):
        if np.isnan(X.size):
            X = X.copy().compute_chunk_sizes()
        stand_in = np.broadcast_to(np.zeros((), X.dtype), X.shape)  # it takes no memory
        read_table(estimator, stand_in, reset=reset)
        return X
    if isinstance(X, np.ma.MaskedArray):
        X = as_readable(X)
    return validate_data(estimator, X, reset=reset, ensure_all_finite=False)


def lengths_by_name(method: Method) -> Method:
    """Let ``method(self, X, lengths)`` take `lengths` by name from a ``Pipeline``.

    A pipeline also passes its `y` second, which is then dropped.
    """

    @functools.wraps(method)
    def wrapper(self: BaseEstimator, *arguments: object, **keywords: object) -> object:
        if "lengths" in keywords and len(arguments) == 2:
            arguments = arguments[:1]
        return method(self, *arguments, **keywords)

    return cast(Method, wrapper)
