"""What all estimators share: reading input, and changing nothing when a fit fails."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from fastmix._core.dataset import Data, Dataset, as_bounds, as_labels, as_readable, as_weights
from fastmix._core.distributed import DaskDataset, is_dask_array
from fastmix._core.validation import check_option
from fastmix._kernels import kernels

Class = TypeVar("Class", bound=type)
Packed = TypeVar("Packed")

# For each model: a fingerprint of its attributes, and what was packed from them. Checking and
# packing would otherwise take most of a small prediction's time.
_packed: weakref.WeakKeyDictionary[Any, tuple[Any, dict[Any, Any]]] = weakref.WeakKeyDictionary()
_NOT_PARAMETERS = frozenset(
    ("monitor_", "statistics_", "learned_zeros_", "lower_bounds_", "random_state")
)


def public(module: str) -> Callable[[Class], Class]:
    """Give a class its public path, so that pickles outlive the file it is written in."""

    def rename(cls: Class) -> Class:
        cls.__module__ = module
        return cls

    return rename


class Estimator(BaseEstimator):
    """A scikit-learn estimator whose public attributes are its whole state."""

    missing = "error"
    n_components: Any
    _sequential = False  # whether the order of rows matters
    _expects_outliers = False

    # Private methods of the peers that a subclass might override, but that nothing here calls.
    _absent_hooks: tuple[str, ...] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in cls._absent_hooks:
            if name in vars(cls):
                raise TypeError(
                    f"{cls.__name__} overrides {name}, which fastmix never calls: its kernels do "
                    "that step. See 'Subclasses' in docs/switching.md."
                )

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments, given as its ``locals()``, as attributes."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags

    def _fitted(self, name: str) -> Any:
        """Return an attribute that `fit` or the user should have set."""
        try:
            return getattr(self, name)
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with "
                f"appropriate arguments before using this estimator. It lacks {name}."
            ) from None

    def _cached(self, purpose: Any, pack: Callable[[], Packed]) -> Packed:
        """Return ``pack()``, or its last result if no attribute has changed by a bit since."""
        fingerprint = kernels.fingerprint(self.__dict__, _NOT_PARAMETERS)
        if fingerprint is None or not type(self).__module__.startswith("fastmix."):
            return pack()  # a subclass may keep its parameters anywhere
        known = _packed.get(self)
        if known is None or known[0] != fingerprint:
            known = _packed[self] = (fingerprint, {})
        if purpose not in known[1]:
            known[1][purpose] = pack()
        return known[1][purpose]

    def _data(
        self,
        X: Any,
        lengths: Any = None,
        sample_weight: Any = None,
        labels: Any = None,
        *,
        reset: bool = False,
        missing: bool = False,
    ) -> Data:
        """Check input. `reset` notes its columns; `missing` accepts NaN whatever the model does."""
        check_option("missing", self.missing, ("error", "marginalize"))
        accept = "missing" if missing or self.missing == "marginalize" else "finite"
        distributed = is_dask_array(X)
        X = self._table(X.compute_chunk_sizes() if distributed and np.isnan(X.size) else X, reset)
        details = (
            as_weights(sample_weight, len(X)),
            as_labels(labels, len(X), self.n_components),
            as_bounds(lengths, len(X)),
            accept,
        )
        if distributed:
            return DaskDataset(X, *details, self._sequential)
        return Dataset(as_readable(X), *details)

    def _table(self, X: Any, reset: bool) -> Any:
        if isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(float), np.nan)
        if is_dask_array(X):  # an array that costs nothing stands in for it
            self._table(np.broadcast_to(np.zeros((), X.dtype), X.shape), reset)
            return X
        # scikit-learn's validation costs more than a small prediction does.
        plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiu"
        if plain and "feature_names_in_" not in self.__dict__:
            if reset:
                self.n_features_in_ = X.shape[1]
            if self.__dict__.get("n_features_in_", X.shape[1]) == X.shape[1]:
                return X
        return validate_data(self, X, reset=reset, ensure_all_finite=False)

    def _column_variances(self, data: Data) -> Any:
        """Return the variances that scale the defaults, which expected outliers do not inflate."""
        variances = data.variances
        if not self._expects_outliers:
            return variances
        rows = data.sample(np.random.RandomState(0))
        kept = rows.X if rows.weights is None else rows.X[rows.weights > 0]
        if not len(kept):
            return variances
        kept = np.sort(kept[:: len(kept) // 20_000 + 1], axis=0).astype(float)  # NaN sorts last
        ends = np.multiply.outer((0.1, 0.9), np.count_nonzero(kept == kept, axis=0)).astype(int)
        spreads = np.square(np.diff(np.take_along_axis(kept, ends, axis=0), axis=0)[0])
        return np.where(spreads > 0, np.minimum(variances, spreads), variances)

    def _check_columns(self, data: Data, expected: int) -> None:
        if data.n_features != expected:
            raise ValueError(
                f"X has {data.n_features} features, but {type(self).__name__} is expecting "
                f"{expected} features as input."
            )

    def _snapshot(self) -> list[tuple[Any, dict[str, Any]]]:
        # The user may hold the monitor, so it is put back in place rather than replaced.
        owners = (self, self.monitor_) if hasattr(self, "monitor_") else (self,)
        return [(owner, _detached(owner.__dict__)) for owner in owners]

    def _restore(self, snapshot: list[tuple[Any, dict[str, Any]]]) -> None:
        for owner, attributes in snapshot:
            vars(owner).clear()
            vars(owner).update(_detached(attributes))

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Undo every change to the estimator if the block fails or is interrupted."""
        snapshot = self._snapshot()
        try:
            with np.errstate(under="ignore"):
                yield
        except BaseException:
            self._restore(snapshot)
            raise


def _detached(attributes: dict[str, Any]) -> dict[str, Any]:
    """Copy what a fit, or a subclass's hook, may change in place."""
    copies = dict(attributes)
    for name, value in attributes.items():
        if isinstance(value, deque) or (isinstance(value, np.ndarray) and name.endswith("_")):
            copies[name] = value.copy()
    return copies
