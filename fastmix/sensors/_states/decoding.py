"""From a model's scores to a state for each row, a piece of the log at a time."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastmix._core.threads import parallel_map, thread_count
from fastmix.hmm import GaussianHMM
from fastmix.sensors._discovery.search import absorb_short_runs
from fastmix.sensors._recording import Floats, Integers
from fastmix.sensors._states.signal import Signal, Span

# Nats for a change of state. The likeliest path does not depend on it, since scores are scaled
# to match. A stream's probabilities do, and with so large a value they follow that path.
_SWITCH = 20.0
_PIECE_CELLS, _PIECE_FRAMES = 1 << 17, 1 << 12
_MARGIN_SHARE = 16  # A piece is decoded with this part of its length more on each side.


class Model(Protocol):
    """What both kinds of model offer. They judge the rows in frames."""

    @property
    def hop(self) -> int:
        """The rows in a frame."""

    @property
    def reach(self) -> int:
        """The rows on each side of a frame that bear on it."""

    def judge(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return each frame's score in each state, where a change costs one, and its anomaly."""


class Piece(NamedTuple):
    """The results for consecutive rows of one sequence."""

    first: int  # the row's number in the whole log
    states: Integers
    anomaly: Floats


@cache
def sticky_chain(n_states: int) -> Any:
    """Return an HMM in which every change of state costs the same, for rows from `as_evidence`.

    Its means are the unit vectors, so a row's log-density in a state is its value in that state's
    column, but for a term that all the states share.
    """
    weights = np.where(np.eye(n_states), 1, np.exp(-_SWITCH))
    model = GaussianHMM(n_states, covariance_type="spherical")
    model.startprob_, model.transmat_ = np.full(n_states, 1 / n_states), weights / weights[0].sum()
    model.means_, model.covars_ = np.eye(n_states), np.ones(n_states)
    return model


def as_evidence(scores: Floats) -> Floats:
    """Return scores in the nats of `sticky_chain`."""
    return _SWITCH * scores


def best_path(scores: Floats) -> Integers:
    """Return the states whose scores have the greatest sum, less one for each change."""
    if scores.shape[1] == 1:
        return np.zeros(len(scores), np.intp)
    return sticky_chain(scores.shape[1]).predict(as_evidence(scores))


def nearest_path(points: Floats, means: Floats, switch: float) -> Integers:
    """Return the states of least total squared distance, if each change adds `switch`."""
    return best_path(points @ (2 / switch * means.T) - np.square(means).sum(axis=1) / switch)


def judge_frames(
    model: Model, signal: Signal, sequence: Span, frames: Span
) -> tuple[Floats, Floats]:
    """Return the scores and the anomalies of a range of a sequence's frames."""
    first, stop = frames[0] * model.hop - model.reach, frames[1] * model.hop + model.reach
    return model.judge(signal.standardised(sequence, first, stop))


def decode(model: Model, signal: Signal, min_stay: int) -> Iterator[Piece]:
    """Yield the results for all the rows, in order."""
    hop = model.hop
    # A cut may move by half a frame at each end of a stay.
    shortest = -(-min_stay // hop) + (hop > 1) if min_stay > 1 else 1
    size = _PIECE_FRAMES if hop > 1 else _PIECE_CELLS // len(signal.scaling.channels)
    size = max(size, 4 * _MARGIN_SHARE * shortest)

    def piece(job: tuple[Span, int]) -> Piece:
        sequence, frame = job
        n_rows = sequence[1] - sequence[0]
        low = max(frame - size // _MARGIN_SHARE, 0)
        high = min(frame + size + size // _MARGIN_SHARE, -(-n_rows // hop))
        scores, anomaly = judge_frames(model, signal, sequence, (low, high))
        path = best_path(scores)
        if shortest > 1:
            absorb_short_runs(path, -scores, shortest)
        own = slice((frame - low) * hop, min((frame + size) * hop, n_rows) - low * hop)
        states = _row_states(path, scores, hop)[own]
        return Piece(sequence[0] + frame * hop, states, np.repeat(anomaly, hop)[own])

    jobs = [
        (sequence, frame)
        for sequence in signal.sequences
        for frame in range(0, -(-(sequence[1] - sequence[0]) // hop), size)
    ]
    at_once = min(thread_count(), 4)  # which bounds the memory
    for first in range(0, len(jobs), at_once):
        yield from parallel_map(piece, jobs[first : first + at_once])


def _row_states(path: Integers, scores: Floats, hop: int) -> Integers:
    """Change state where the scores, drawn as lines between the frames' centres, cross."""
    if hop == 1:
        return path
    last = np.flatnonzero(np.diff(path))
    old, new = path[last], path[last + 1]
    lead, lag = scores[last, old] - scores[last, new], scores[last + 1, new] - scores[last + 1, old]
    crossing = (lead / np.maximum(lead + lag, 1e-12)).clip(0, 1)
    cuts = np.round((last + 0.5 + crossing) * hop).astype(np.intp)
    return np.repeat(np.r_[path[0], new], np.diff(cuts, prepend=0, append=len(path) * hop))
