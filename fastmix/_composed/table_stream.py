"""A composed HMM's stream, whose rows have the columns of the training table."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._composed.composition import fitted_categories
from fastmix._composed.design import Design, no_such_column
from fastmix._composed.frames import library_of
from fastmix._composed.table import Reader, as_table, checked
from fastmix._core.validation import Array
from fastmix._core.view import Pick, View
from fastmix._estimator.input import marginalizes
from fastmix._estimator.sequences import SequenceModel
from fastmix._estimator.stream import Stream


class TableStream(Stream):
    """A stream that selects, codes and lags the columns of its rows.

    Rows that serve only as lags are answered at once, with the start probabilities.
    """

    def __init__(self, estimator: SequenceModel, lag: int) -> None:
        missing, binding = marginalizes(estimator), estimator.__fastmix__()
        chain, emission, _ = binding.pack(missing)
        accept = "missing" if missing else "finite"
        super().__init__(chain, emission, lag, accept=accept, read=np.asarray)
        self._design: Design = estimator.__fastmix_design__()
        self._categories, self._initial = fitted_categories(estimator), binding["initial"]
        self._name = type(estimator).__name__
        self._recent = np.empty((0, len(self._design.uses)))  # the last rows, without their lags

    def update(self, X: ArrayLike) -> Array:
        """Take one row or a chunk of rows, and return the state probabilities that are now due.

        Parameters
        ----------
        X : frame, array-like, dict or series
            A chunk, or one row. It needs no sequence id.

        Returns
        -------
        ndarray of shape (n_due, n_components)
            One row for each row of `X`, except that the answers run `lag` rows behind.
        """
        p, n_recent = self._design.n_conditioned, len(self._recent)
        if not p:
            return super().update(self._unlagged(X))
        rows = np.concatenate((self._recent, self._unlagged(X)))
        picks = [Pick(j, use.lag) for j, use in enumerate(self._design.uses)]
        due = super().update(View(rows, picks, np.array((0, max(len(rows) - p, 0))), p)[:])
        self._recent = rows[max(len(rows) - p, 0) :].copy()
        n_conditioned = len(self._recent) - n_recent
        return (
            np.vstack((np.tile(self._initial, (n_conditioned, 1)), due)) if n_conditioned else due
        )

    def _unlagged(self, X: Any) -> Array:
        """Return the checked cells that each column of the engine's table takes from `X`."""
        X = _as_rows(X, self._design)
        if not X.shape[0]:
            return self._recent[:0]
        source, picks = Reader(as_table(X), self._design, self._name).numbers(self._categories)
        unlagged = [pick._replace(lag=0) for pick in picks]
        view = View(np.asarray(source), unlagged, np.array((0, len(source))), 0)
        return np.asarray(checked(view, self._design, self._accept), float)


def _as_rows(X: Any, design: Design) -> Any:
    """Return a chunk as it is, and one row as a table."""
    if library_of(X):
        return X
    names = list(X.keys()) if hasattr(X, "keys") else []
    if any(isinstance(name, str) for name in names) and isinstance(design.labels[0], str):
        row = np.full((1, len(design.labels)), None, object)
        for use in design.uses:
            if design.labels[use.column] not in names:
                raise no_such_column(design.labels[use.column], names)
            row[0, use.column] = X[design.labels[use.column]]
        return row
    X = np.array(X, object) if np.asarray(X).dtype.kind in "US" else np.asanyarray(X)
    return X if X.ndim > 1 else X.reshape(1, -1)
