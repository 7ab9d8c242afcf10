"""The data of a selection, and its folds."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import KFold
from sklearn.utils import _safe_indexing

from fastmix._components import as_rows
from fastmix._core.dataset import as_bounds


class Fold(NamedTuple):
    """The rows to train on, and those to hold out."""

    train: np.ndarray
    test: np.ndarray
    cuts_sequences: bool = False


class Data(NamedTuple):
    """Rows as the user gave them, so that a model learns a data frame's column names."""

    X: Any
    lengths: np.ndarray | None  # None for a mixture

    @property
    def is_chain(self) -> bool:
        return self.lengths is not None

    @property
    def arguments(self) -> tuple[Any, ...]:
        return (self.X,) if self.lengths is None else (self.X, self.lengths)

    @property
    def rows(self) -> np.ndarray:
        return as_rows(self.X)

    def subset(self, chosen: np.ndarray) -> "Data":
        """Return the rows at rising indices. A sequence is cut wherever rows are left out."""
        X = _safe_indexing(self.X, chosen)
        if self.lengths is None:
            return Data(X, None)
        sequences = np.searchsorted(self.lengths.cumsum(), chosen, side="right")
        cuts = np.flatnonzero((np.diff(sequences) > 0) | (np.diff(chosen) > 1)) + 1
        return Data(X, np.diff(np.r_[0, cuts, len(chosen)]))

    def folds(self, n_folds: int, seed: int) -> Iterator[Fold]:
        """Yield folds of rows, of whole sequences or, if those are too few, of stretches."""
        indices = np.arange(len(self.X))
        if self.lengths is None:
            for train, test in KFold(n_folds, shuffle=True, random_state=seed).split(indices):
                yield Fold(train, test)
        elif len(self.lengths) < n_folds:
            for train, test in KFold(n_folds).split(indices):
                yield Fold(train, test, cuts_sequences=True)
        else:
            starts = np.r_[0, self.lengths.cumsum()]
            for first, stop in pairwise(
                starts[np.arange(n_folds + 1) * len(self.lengths) // n_folds]
            ):
                yield Fold(np.delete(indices, slice(first, stop)), indices[first:stop])


def checked_data(X: ArrayLike, lengths: ArrayLike | None, *, is_chain: bool) -> Data:
    kept: Any = X if hasattr(X, "columns") else as_rows(X)
    if not is_chain:
        return Data(kept, None)
    bounds = as_bounds([len(kept)] if lengths is None else lengths, len(kept))
    return Data(kept, np.diff(np.asarray(bounds)))
