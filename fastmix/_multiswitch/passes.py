"""Exact inference in a multiswitch HMM whose parameters are fixed."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.dataset import Data
from fastmix._core.parameters import Parameters
from fastmix._core.parts import Family
from fastmix._core.statistics import Summary
from fastmix._core.validation import Array, log
from fastmix._kernels import kernels
from fastmix._multiswitch.stream import PackedStream, StreamCounts

_BLOCK_CELLS = 1 << 19  # Steps times states in a block of whole sequences.
_IMPOSSIBLE = "has probability zero under this model"


@dataclasses.dataclass
class Sequences(Data):
    """Whole sequences of symbols, laid end to end."""

    X: Array  # (n_steps, n_streams)
    bounds: Array  # (n_sequences + 1,)
    starts: Array | None = None  # (n_sequences, n_states), in place of the model's
    allowed: np.ndarray | None = None  # (n_steps, n_states)
    number: int = 0  # Of the first sequence, for messages.

    labels: Array | None = None  # (n_steps,), if `allowed` came from known states

    weights = None
    accept = "finite"

    def in_memory(self) -> Any:
        """Return these sequences."""
        return self

    def blocks(self, n_states: int) -> Iterator["Sequences"]:
        """Cut between sequences, at places that do not depend on the number of threads."""
        # A block returns K x K counts, so it should hold many more than K steps.
        size = max(_BLOCK_CELLS // n_states, 8 * n_states)
        cuts = np.flatnonzero(np.diff(self.bounds[:-1] // size, prepend=-1)).tolist()
        for a, b in zip(cuts, [*cuts[1:], len(self.bounds) - 1], strict=True):
            rows = slice(self.bounds[a], self.bounds[b])
            yield Sequences(
                self.X[rows],
                self.bounds[a : b + 1] - self.bounds[a],
                None if self.starts is None else self.starts[a:b],
                None if self.allowed is None else self.allowed[rows],
                a,
            )

    def previous(self) -> Array:
        """Return the row before each, with -1 where a sequence starts."""
        previous = np.roll(self.X, 1, axis=0)
        previous[self.bounds[:-1]] = -1
        return previous


class Counts(NamedTuple):
    """What an E-step finds in one block."""

    score: float
    starts: Array
    incoming: Array
    streams: list[StreamCounts]


class SwitchingFamily(Family):
    """A family whose streams also pick the transitions."""

    def packed_streams(self, parameters: Parameters) -> list[PackedStream]:
        """Return the streams, ready for the kernels."""
        raise NotImplementedError

    def summary(
        self, streams: Sequence[PackedStream], counts: Sequence[Sequence[StreamCounts]]
    ) -> Summary:
        """Add up each stream's counts from all the blocks."""
        raise NotImplementedError


class SwitchingChain:
    """The parameters in the kernels' layout, and the algorithms on one block of sequences."""

    def __init__(
        self, start: Array, matrices: Array, ties: Array, streams: Sequence[PackedStream]
    ) -> None:
        self.start, self.matrices, self.streams = start, matrices, streams
        self.n_states = len(start)
        self.incoming = np.ascontiguousarray(matrices.transpose(0, 2, 1))
        identity = (matrices == np.eye(self.n_states)).all(axis=(1, 2))
        self.matrix_of = np.where(np.append(identity, True)[ties], -1, ties).ravel()

    def evidence(self, X: Array, previous: Array) -> tuple[Array, Array]:
        """Return the log evidence and the tuple of switches, for each step and state."""
        lattice = np.zeros((len(X), self.n_states))
        switches = np.zeros(lattice.shape, np.intc)
        for m, stream in enumerate(self.streams):
            stream.add_evidence(X[:, m], previous[:, m], lattice, switches)
        return lattice, switches

    def scores(self, block: Sequences) -> Array:
        """Return each sequence's log score."""
        return self._forward(block)[0]

    def filter(self, block: Sequences) -> Array:
        """Return the state probabilities given each step and those before it."""
        scores, lattice, _ = self._forward(block)
        _refuse_impossible(scores, block)
        return np.exp(lattice, out=lattice)

    def smooth(self, block: Sequences) -> tuple[Array, Array, Array, Array]:
        """Return the scores, the posteriors, the switches and the expected transitions."""
        scores, lattice, switches = self._forward(block)
        _refuse_impossible(scores, block)
        transitions = np.zeros_like(self.incoming)
        kernels.multiswitch_smooth(
            block.bounds, self.incoming, self.matrix_of, switches, lattice, transitions
        )
        return scores, lattice, switches, transitions

    def count(self, block: Sequences) -> Counts:
        """Return the block's expected counts."""
        scores, posteriors, switches, transitions = self.smooth(block)
        previous = block.previous()
        streams = [
            self.streams[m].count(block.X[:, m], previous[:, m], posteriors, switches)
            for m in reversed(range(len(self.streams)))
        ]
        starts = posteriors[block.bounds[:-1]].sum(axis=0)
        return Counts(float(scores.sum()), starts, transitions, streams[::-1])

    def viterbi(self, block: Sequences) -> tuple[Array, Array]:
        """Return the log score of each sequence's best path, and the paths."""
        lattice, switches = self.evidence(block.X, block.previous())
        path, scores = np.empty(len(lattice), np.intp), np.empty(len(block.bounds) - 1)
        kernels.multiswitch_viterbi(
            self._log_starts(block), block.bounds, log(self.incoming), self.matrix_of,
            switches, lattice, path, scores,
        )  # fmt: skip
        _refuse_impossible(scores, block)
        return scores, path

    def sample(
        self, n_steps: int, start: Array, random: np.random.RandomState
    ) -> tuple[Array, Array]:
        """Draw each step's state, switches and symbols in proportion to their joint weight."""
        X, states = np.empty((n_steps, len(self.streams)), np.int64), np.empty(n_steps, np.intp)
        each_state = np.arange(self.n_states)
        for t in range(n_steps):
            previous = X[t - 1].tolist() if t else [-1] * len(self.streams)
            if t:
                transitions = np.vstack(
                    [self.matrices[:, states[t - 1]], each_state == states[t - 1]]
                )
                masses = [s.switch_masses(u) for s, u in zip(self.streams, previous, strict=True)]
                weights = transitions[self.matrix_of]
            else:
                masses = [stream.totals(-1) for stream in self.streams]
                weights = np.tile(start, (len(self.matrix_of), 1))
            weights = weights.reshape(*map(len, masses), self.n_states)
            for axis, mass in enumerate(masses):
                weights *= mass.reshape(len(mass), *[1] * (len(masses) - 1 - axis), -1)
            *switches, states[t] = np.unravel_index(_draw(weights.ravel(), random), weights.shape)
            for m, stream in enumerate(self.streams):
                chosen, entries = (table[:, states[t]] for table in stream.after(previous[m]))
                X[t, m] = _draw(entries * (chosen == switches[m]), random)
        return X, states

    def _forward(self, block: Sequences) -> tuple[Array, Array, Array]:
        lattice, switches = self.evidence(block.X, block.previous())
        if block.allowed is not None:
            lattice[~block.allowed] = -np.inf
        scores = np.empty(len(block.bounds) - 1)
        kernels.multiswitch_forward(
            self._log_starts(block), False, block.bounds, self.incoming, self.matrix_of,
            switches, lattice, np.empty(self.n_states), scores,
        )  # fmt: skip
        return scores, lattice, switches

    def _log_starts(self, block: Sequences) -> Array:
        if block.starts is None:
            return np.tile(log(self.start), (len(block.bounds) - 1, 1))
        return log(np.ascontiguousarray(block.starts))


class MultiswitchFilter:
    """Filters one endless sequence in constant memory. `MultiswitchHMM.stream` makes one.

    Attributes
    ----------
    score : float
        The log score of the rows so far.
    """

    def __init__(self, model: SwitchingChain, start: Array) -> None:
        self._model = model
        self._n_symbols = [packed.stream.n_symbols for packed in model.streams]
        self._logs, self._chances = log(start)[None], start.copy()
        self._previous = np.full((1, len(model.streams)), -1, np.int64)
        self._bounds, self._score = np.zeros(2, np.intp), np.zeros(1)
        self._started = False
        self.score = 0.0

    def update(self, X: ArrayLike) -> Array:
        """Take the next rows, and return the state probabilities after each.

        If it raises an error, the filter is as it was.

        Parameters
        ----------
        X : array-like of shape (n_streams,) or (n_steps, n_streams)
            One row, or several.

        Returns
        -------
        ndarray of shape (n_steps, n_components)
        """
        X = np.asarray(X)
        rows = check_symbols(X.reshape(1, -1) if X.ndim < 2 else X, self._n_symbols)
        model, previous = self._model, self._previous
        if len(rows) != 1:
            if not len(rows):
                return np.empty((0, model.n_states))
            previous = np.vstack([previous, rows[:-1]])
        lattice, switches = model.evidence(rows, previous)
        self._bounds[1], chances = len(rows), self._chances.copy()
        kernels.multiswitch_forward(
            self._logs, self._started, self._bounds, model.incoming, model.matrix_of,
            switches, lattice, chances, self._score,
        )  # fmt: skip
        if self._score[0] == -np.inf:
            raise ValueError(f"The sequence {_IMPOSSIBLE}.")
        self._logs, self._chances, self._previous = lattice[-1:].copy(), chances, rows[-1:].copy()
        self._started = True
        self.score += float(self._score[0])
        return np.exp(lattice)


def check_symbols(X: np.ndarray, n_symbols: Sequence[int | None]) -> Array:
    """Return `X` as 64-bit integers, if each column holds its stream's symbols or -1."""
    if X.ndim != 2 or X.shape[1] != len(n_symbols):
        raise ValueError(
            f"X must have one column for each of the {len(n_symbols)} streams, got shape {X.shape}."
        )
    if X.dtype.kind not in "bi" and not (
        X.dtype.kind in "uf" and (np.abs(X) < 2**63).all() and (np.floor(X) == X).all()
    ):
        raise ValueError("X must hold whole numbers, with -1 for a missing observation.")
    X = X.astype(np.int64, copy=False)
    extremes = X if len(X) < 3 else np.array([X.min(axis=0), X.max(axis=0)])
    for row in extremes.tolist():
        for m, symbol in enumerate(row):
            if symbol < -1 or symbol >= (n_symbols[m] or np.inf):
                known = f"0 to {count - 1}" if (count := n_symbols[m]) else "numbers from 0"
                raise ValueError(
                    f"Stream {m} has the symbol {symbol}. Use {known}, or -1 if missing."
                )
    return X


def _refuse_impossible(scores: Array, block: Sequences) -> None:
    if np.isneginf(scores).any():
        labelled = "" if block.allowed is None else " and its labels"
        raise ValueError(f"Sequence {block.number + scores.argmin()} {_IMPOSSIBLE}{labelled}.")


def _draw(weights: Array, random: np.random.RandomState) -> int:
    cumulative = np.cumsum(weights)
    if not cumulative[-1] > 0:
        raise ValueError("The sample has reached a state and symbols that nothing can follow.")
    return int(np.searchsorted(cumulative / cumulative[-1], random.random_sample(), "right"))
