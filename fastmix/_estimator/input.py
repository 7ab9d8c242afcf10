"""Reading the arguments of an estimator's methods."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from fastmix._core.dataset import Data, Dataset, as_bounds, as_labels, as_readable, as_weights
from fastmix._core.distributed import DaskDataset, is_dask_array
from fastmix._core.validation import Array, check_option
from fastmix._estimator import frames

Method = TypeVar("Method", bound=Callable[..., object])

_LEAST_READING = 0.1  # if no weight reaches this, they are shares of some total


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
        sample_weight = as_readings(sample_weight)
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
    if getattr(estimator, "__fastmix_symbols__", False):
        X, lengths = _as_column_of_symbols(X, lengths)
    X = read_table(estimator, X, reset=reset, any_names=sequential)
    weights = as_weights(sample_weight, len(X))
    states = as_labels(labels, len(X), estimator.n_components)
    bounds = as_bounds(lengths, len(X))
    if is_dask_array(X):
        return DaskDataset(X, weights, states, bounds, accept, sequential)
    return Dataset(as_readable(X), weights, states, bounds, accept)


def as_readings(sample_weight: ArrayLike | None) -> ArrayLike | None:
    """Return a chain's weights as numbers of readings. Shares are scaled to a mean of one.

    Taken as they are, they would leave each row too little evidence to tell the states apart.
    """
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, np.float64)
    if not (weights.size and weights.min() >= 0 and 0 < weights.max() < 1):
        return weights  # `as_weights` names any fault
    if weights.max() < _LEAST_READING or np.isclose(weights.sum(), 1):
        return weights / weights.sum() * np.count_nonzero(weights)
    return weights


def _refuse_list_of_sequences(X: object) -> None:
    if not isinstance(X, list | tuple) or not len(X) or not np.ndim(X[0]):
        return
    if np.ndim(X[0]) > 1 or len(set(map(operator.length_hint, X))) > 1:
        raise ValueError(
            "X is a list of sequences, but must be one table. Join them, and give their lengths: "
            "np.concatenate(sequences), lengths=[len(sequence) for sequence in sequences]."
        )


def _as_column_of_symbols(X: Any, lengths: ArrayLike | None) -> tuple[Any, ArrayLike | None]:
    """Turn a single row of symbols into a column, as hmmlearn does."""
    if not isinstance(X, np.ndarray | list | tuple) or getattr(X, "ndim", 2) != 2 or len(X) != 1:
        return X, lengths
    is_one_sequence = lengths is None or np.array_equal(lengths, [1])
    return np.asanyarray(X).T, None if is_one_sequence else lengths


def read_table(estimator: BaseEstimator, X: Any, *, reset: bool, any_names: bool = False) -> Any:
    """Return `X` as a NumPy or Dask array, after checking or, with `reset`, noting its columns.

    Columns must have the names that they had in the fit, as in scikit-learn. With `any_names`
    they may have others, as in hmmlearn, but none may have moved.
    """
    fitted = vars(estimator)
    if is_plain(X) and "feature_names_in_" not in fitted:
        return _of_fitted_width(estimator, X, reset=reset)
    if is_dask_array(X):
        if np.isnan(X.size):
            X = X.copy().compute_chunk_sizes()
        stand_in = np.broadcast_to(np.zeros((), X.dtype), X.shape)  # it takes no memory
        read_table(estimator, stand_in, reset=reset, any_names=any_names)
        return X
    X = as_readable(X) if isinstance(X, np.ma.MaskedArray) else frames.collected(X)
    labels, rows = frames.labels_of(X) or [], _plain_rows(X)
    n_named = sum(isinstance(label, str) for label in labels)
    names = list(map(str, labels)) if n_named else []
    expected = names if reset else list(fitted.get("feature_names_in_", ()))
    if any_names:
        _refuse_moved_columns(names, expected)
        rows = check_array(X, ensure_all_finite=False, input_name="X") if rows is None else rows
    # scikit-learn's validation costs more than a small prediction does, so only doubt goes there.
    elif rows is None or names != expected or (names and len(set(labels)) != n_named):
        rows = validate_data(estimator, X, reset=reset, ensure_all_finite=False)
        _refuse_moved_columns(names, expected)  # its older versions cannot read polars' names
        return rows
    if reset and names:
        estimator.feature_names_in_ = np.array(names, object)
    elif reset:
        fitted.pop("feature_names_in_", None)
    return _of_fitted_width(estimator, rows, reset=reset)


def is_plain(X: object) -> bool:
    """Return whether `X` is an array with rows and columns of numbers."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiu"


def _plain_rows(X: Any) -> Array | None:
    """Return an array, a frame or a list of rows as a plain array, if it is simply that."""
    if frames.library_of(X) in ("pandas", "polars"):
        X = X.to_numpy()
    elif isinstance(X, list | tuple):
        X = np.asarray(X)
    return X if is_plain(X) else None


def _refuse_moved_columns(names: list[str], expected: list[str]) -> None:
    known = set(expected)
    if any(name in known for name, old in zip(names, expected, strict=False) if name != old):
        raise ValueError(
            f"The feature names of X are in another order than in the fit. X has {names}, but the "
            f"model was fitted to {expected}. To match columns by position, pass X.to_numpy()."
        )


def _of_fitted_width(estimator: BaseEstimator, X: Array, *, reset: bool) -> Array:
    if reset:
        estimator.n_features_in_ = X.shape[1]
    check_width(type(estimator).__name__, X, vars(estimator).get("n_features_in_", X.shape[1]))
    return X


def check_width(model_name: str, X: Any, n_columns: int) -> None:
    """Raise, in scikit-learn's words, unless `X` has that many columns."""
    if X.shape[1] != n_columns:
        raise ValueError(
            f"X has {X.shape[1]} features, but {model_name} is expecting {n_columns} features "
            "as input."
        )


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
