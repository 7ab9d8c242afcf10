"""State probabilities for rows as they arrive."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core import independent
from fastmix._core.dataset import Dataset
from fastmix._core.emissions import Emission
from fastmix._core.expectation import check_possible
from fastmix._core.validation import Array, check_integer, log
from fastmix._kernels import kernels
from fastmix.structures._passes.chain import Chain

MOST_LAG = 1_000_000  # a chain that never forgets costs this many steps a row


class Stream:
    """Online filtering of an endless sequence, in constant memory.

    An HMM's ``stream`` method makes it, and it keeps the parameters that the model had then. Any
    chunking of the rows gives the same answers. If `update` raises an error, the stream's state is
    unchanged. Use it from one thread at a time.

    Attributes
    ----------
    lag : int
        How many later rows each answer waits for and takes into account.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import HMM
    >>> X = np.random.default_rng(0).normal(np.repeat([2, 8] * 5, 50))[:, None]
    >>> stream = HMM(2, random_state=0).fit(X).stream()
    >>> stream.update([2.1]).round(2)
    array([[1., 0.]])
    >>> stream.update([[7.9], [8.3]]).round(2)
    array([[0., 1.],
           [0., 1.]])
    """

    def __init__(
        self,
        chain: Chain,
        emission: Emission,
        lag: int,
        *,
        accept: str,
        read: Callable[[ArrayLike], Array],
    ) -> None:
        check_integer("lag", lag, 0)
        if lag > MOST_LAG:
            raise ValueError(f"lag must be at most {MOST_LAG:,}, got {lag}.")
        self.lag, self._accept, self._read, self._emission = int(lag), accept, read, emission
        self._waiting = np.empty((0, emission.n_columns))
        self._chain, self._kernel = chain, None
        # The last update's rows and probabilities, and those of the row before, if there was one.
        self._latest: tuple[Array, Array, Array | None] = (self._waiting, self._waiting, None)
        if not chain.start_has_inputs:  # otherwise the first row makes the kernel
            self._kernel = chain.streamer(emission, self.lag, self._waiting)

    def update(self, X: ArrayLike) -> Array:
        """Take one row or a chunk of rows, and return the state probabilities that are now due.

        Parameters
        ----------
        X : array-like of shape (n_features,) or (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_due, n_components)
            One row for each row of `X`, except that the answers run `lag` rows behind.
        """
        rows = self._read(X)
        self._emission.check_columns(rows.shape[1])
        if not self.lag:
            due = self._answer(rows, len(rows))
            _, filtered, before = self._latest
            # Copies, since the caller may reuse both. The surprise is computed only if asked for.
            self._latest = rows.copy(), due.copy(), filtered[-1:] if len(filtered) else before
            return due
        rows = np.concatenate((self._waiting, rows))
        due = self._answer(rows, max(len(rows) - self.lag, 0))
        self._waiting = rows[len(due) :].copy()
        return due

    @property
    def surprise(self) -> Array:
        """For each row of the last `update`, minus its log-density given all the rows before it.

        A sequence's values sum to minus its `score`. It needs a lag of zero, and no durations.
        """
        if self.lag:
            raise ValueError("Only a stream with lag=0 has a surprise. Run one beside this one.")
        rows, filtered, before = self._latest
        if not len(rows):
            return np.empty(0)
        with np.errstate(under="ignore"):
            first = self._chain.next_states(before, rows[:1])
            predicted = np.vstack([first, self._chain.next_states(filtered[:-1], rows[1:])])
            densities = independent.rows(
                "log_densities", self._emission, Dataset(rows, accept=self._accept)
            )
            return -np.logaddexp.reduce(log(predicted) + densities, axis=1)

    def flush(self) -> Array:
        """Answer for the rows that are still waiting, from the rows so far.

        The sequence may go on afterwards.

        Returns
        -------
        ndarray of shape (n_waiting, n_components)
        """
        due = self._answer(self._waiting, len(self._waiting))
        self._waiting = self._waiting[:0]
        return due

    def _answer(self, rows: Array, n_due: int) -> Array:
        out = np.empty((n_due, self._emission.n_states))
        if len(rows):
            kernel = self._kernel or self._chain.streamer(self._emission, self.lag, rows)
            if not kernel.update(kernels.Rows(rows, None, None, self._accept), out):
                check_possible(-np.inf)
            self._kernel = kernel
        return out
