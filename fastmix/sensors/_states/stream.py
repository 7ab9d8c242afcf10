"""The state and the anomaly of rows as they arrive."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix.sensors._recording import Floats, Integers
from fastmix.sensors._states.decoding import Model, as_evidence, judge_frames, sticky_chain
from fastmix.sensors._states.signal import LONGEST_BRIDGE, Scaling, Signal


class StateStream:
    """Follows an endless log in constant memory. `StateDetector.stream` makes it.

    Any chunking of the rows gives the same answers. If `update` raises an error, the stream is
    unchanged. Use it from one thread at a time.

    Attributes
    ----------
    delay : int
        The most rows by which the answers run behind.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.sensors import StateDetector
    >>> X = np.random.default_rng(0).normal(np.repeat([2, 8] * 5, 100), 0.5)[:, None]
    >>> stream = StateDetector().fit(X).stream()
    >>> states, anomaly = stream.update(X[98 : 102 + stream.delay])
    >>> states
    array([0, 0, 1, 1])
    """

    def __init__(
        self, model: Model, n_states: int, scaling: Scaling, lag: int, read: Callable[[Any], Floats]
    ) -> None:
        self._model, self._n_states, self._scaling, self._read = model, n_states, scaling, read
        self._context = model.reach + LONGEST_BRIDGE
        lag_frames = -(-lag // model.hop)
        self.delay = self._context + (lag_frames + 1) * model.hop - 1
        self._chain = sticky_chain(n_states).stream(lag_frames)
        self._rows: Floats | None = None  # from a whole frame on, and far enough back for context
        self._n_judged = 0  # the frames of those rows that are already in the chain
        self._anomalies = np.empty(0)  # of the frames that wait there
        self._is_over = False

    def update(self, X: ArrayLike) -> tuple[Integers, Floats]:
        """Take one row or a chunk of rows, and return the answers that are now due.

        Parameters
        ----------
        X : frame or array-like of shape (n_channels,) or (n_samples, n_channels)
            With one channel, a flat array is a chunk.

        Returns
        -------
        states : ndarray of shape (n_due,)
            The states of the earliest rows that had no answer yet. Often there are none.
        anomaly : ndarray of shape (n_due,)
            Their anomalies, as `StateDetector.anomaly` gives them.
        """
        if self._is_over:
            raise ValueError("This stream was flushed, which ended it. Begin another.")
        rows = self._read(X)
        rows = rows if self._rows is None else np.concatenate([self._rows, rows])
        hop = self._model.hop
        n_ready = max((len(rows) - self._context) // hop, self._n_judged)
        probabilities = self._judge(rows, n_ready)
        n_spent = max(n_ready - -(-self._context // hop), 0)
        self._rows, self._n_judged = rows[n_spent * hop :].copy(), n_ready - n_spent
        return self._answers(probabilities)

    def flush(self) -> tuple[Integers, Floats]:
        """End the stream, and answer for the rows that are still waiting.

        Returns
        -------
        states, anomaly : ndarray of shape (n_waiting,)
        """
        rows = np.empty((0, 0)) if self._rows is None else self._rows
        probabilities = self._judge(rows, max(-(-len(rows) // self._model.hop), self._n_judged))
        states, anomaly = self._answers(np.vstack([probabilities, self._chain.flush()]))
        self._rows, self._is_over = None, True
        n_real = len(states) - -len(rows) % self._model.hop
        return states[:n_real], anomaly[:n_real]

    def _judge(self, rows: Floats, n_frames: int) -> Floats:
        """Pass the new frames to the chain, and return the probabilities that it has ready."""
        if n_frames == self._n_judged:
            return np.empty((0, self._n_states))
        signal = Signal(rows, np.array([0, len(rows)]), self._scaling)
        frames = (self._n_judged, n_frames)
        scores, anomaly = judge_frames(self._model, signal, (0, len(rows)), frames)
        self._anomalies = np.concatenate([self._anomalies, anomaly])
        return self._chain.update(as_evidence(scores))

    def _answers(self, probabilities: Floats) -> tuple[Integers, Floats]:
        anomaly, self._anomalies = np.split(self._anomalies, [len(probabilities)])
        hop = self._model.hop
        return np.repeat(probabilities.argmax(axis=1), hop), np.repeat(anomaly, hop)
