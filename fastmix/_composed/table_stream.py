"""A composed HMM's stream, whose rows have the columns of the training table."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._composed.design import Design, no_such_column
from fastmix._composed.engine_table import check_modelled_columns, checked
from fastmix._composed.table import Reader, as_table
from fastmix._core.dataset import as_readable
from fastmix._core.validation import Array
from fastmix._core.view import Pick, View
from fastmix._estimator.frames import as_label, library_of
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
        self._initial, self._name = binding["initial"], type(estimator).__name__
        self._has_begun, self._n_unmodelled = False, 0  # among the last update's rows
        self._recent = np.empty((0, len(self._design.uses)))  # the last rows, without their lags
        self._last_time: Array | None = None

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
        design, X = self._design, _as_rows(X, self._design)
        if not X.shape[0]:
            self._n_unmodelled = 0
            return super().update(self._recent[:0])
        reader = Reader(as_table(X), design, self._name)
        steps = reader.steps(np.array((0, reader.n_rows)), self._last_time)
        due = self._take(*reader.numbers(steps=steps))
        self._last_time = None if steps is None else reader.times[-1:].copy()
        return due

    def _take(self, source: Any, picks: list[Pick]) -> Array:
        design = self._design
        p, n_recent = design.n_conditioned, len(self._recent)
        unlagged = [pick._replace(lag=0) for pick in picks]
        view = View(as_readable(np.asarray(source)), unlagged, np.array((0, len(source))), 0)
        if not p:
            return self._advance(view, 0)
        check_modelled_columns(view, design, self._accept)  # which later rows will need as lags
        rows = np.concatenate((self._recent, view[:]))
        picks = [Pick(j, use.lag) for j, use in enumerate(design.uses)]
        due = self._advance(View.of_sequences(rows, picks, np.array((0, len(rows))), p), -n_recent)
        self._recent = rows[max(len(rows) - p, 0) :].copy()
        self._n_unmodelled = n_conditioned = len(self._recent) - n_recent
        return (
            np.vstack((np.tile(self._initial, (n_conditioned, 1)), due)) if n_conditioned else due
        )

    @property
    def surprise(self) -> Array:
        """As for any stream. It is zero for the rows that serve only as lags."""
        return np.concatenate([np.zeros(self._n_unmodelled), super().surprise])

    def _advance(self, view: View, first_row: int) -> Array:
        if not len(view):
            return super().update(self._recent[:0])
        begins = not self._has_begun
        X = checked(view, self._design, self._accept, first_row=first_row, begins=begins)
        due = super().update(np.asarray(X, float))
        self._has_begun = True
        return due


def _as_rows(X: Any, design: Design) -> Any:
    """Return a chunk as it is, and one row as a table."""
    if library_of(X):
        return X
    keys = list(X.keys()) if hasattr(X, "keys") else []
    labels = [as_label(key) for key in keys]
    if labels and design.is_matched_by_name(labels):
        row, known = (
            np.full((1, len(design.labels)), None, object),
            dict(zip(labels, keys, strict=True)),
        )
        for use in design.uses:
            if design.labels[use.column] not in known:
                raise no_such_column(design.labels[use.column], labels)
            row[0, use.column] = X[known[design.labels[use.column]]]
        return row
    if isinstance(X, list | tuple) and len(X):
        return as_table(X if np.ndim(X[0]) else [X])
    X = np.asanyarray(X)
    return X if X.ndim > 1 else X.reshape(1, -1) if X.size else X.reshape(0, 1)
