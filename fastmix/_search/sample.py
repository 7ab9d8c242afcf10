"""The rows on which large data are searched."""

import functools
from typing import NamedTuple

import numpy as np

from fastmix._core import independent
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission
from fastmix._core.model import Model
from fastmix._core.parameters import Parameters
from fastmix._core.validation import Array

LEAST_ROWS, _ROWS_PER_STATE, _ROWS_PER_PARAMETER = 10_000, 200, 5
_MOST_ROWS = 50_000  # twice this is still searched whole, and is what Dask may bring to the client
_STRETCH = 250  # rows of a sequence that are kept together
_RARE_ROWS = 30  # a state or label with fewer in the sample is given up to this many more
_N_OUTLYING = 8  # stretches, which hold any rare bursts
_CHUNK_ROWS = 1 << 17


def sample_size(model: Model, parameters: Parameters) -> int:
    """Return how many rows tell a model's optima apart."""
    n_free = sum(model.n_free(parameters).values())
    wanted = max(LEAST_ROWS, _ROWS_PER_STATE * model.n_states, _ROWS_PER_PARAMETER * n_free)
    return min(wanted, _MOST_ROWS)


class _Survey(NamedTuple):
    """What one pass finds of the rows that a random sample would miss."""

    n_rows: int
    counts: Array  # of the rows nearest each state
    examples: list[Array]  # some of those rows' numbers, for each state
    outlying: Array  # the number of the least likely row of each stretch, with its log-density

    def then(self, later: "_Survey") -> "_Survey":
        pairs = zip(self.examples, later.examples, strict=True)
        examples = [np.r_[first, second + self.n_rows][:_RARE_ROWS] for first, second in pairs]
        outlying = np.r_[self.outlying, later.outlying + np.array([self.n_rows, 0])]
        outlying = outlying[np.argsort(outlying[:, 1], kind="stable")[:_N_OUTLYING]]
        return _Survey(self.n_rows + later.n_rows, self.counts + later.counts, examples, outlying)


def _survey(emission: Emission, sequential: bool, part: Dataset) -> _Survey:
    chunks = (part.take(slice(at, at + _CHUNK_ROWS)) for at in range(0, part.n_rows, _CHUNK_ROWS))
    return functools.reduce(_Survey.then, (_survey_chunk(emission, sequential, c) for c in chunks))


def _survey_chunk(emission: Emission, sequential: bool, rows: Dataset) -> _Survey:
    states = independent.nearest_states(emission, rows)
    if rows.weights is not None:
        states[rows.weights == 0] = -1
    counts = np.bincount(states + 1, minlength=emission.n_states + 1)[1:]
    # A state that is common here has no need of examples from here.
    examples = [
        np.flatnonzero(states == state)[:_RARE_ROWS]
        if 0 < count < rows.n_rows / 100
        else states[:0]
        for state, count in enumerate(counts)
    ]
    outlying = np.empty((0, 2))
    if sequential:
        scores = np.where(states < 0, np.inf, independent.rows("log_likelihood", emission, rows))
        firsts = np.arange(0, rows.n_rows, _STRETCH)
        worst = firsts[np.argsort(np.minimum.reduceat(scores, firsts), kind="stable")[:_N_OUTLYING]]
        at = np.array([first + scores[first : first + _STRETCH].argmin() for first in worst])
        outlying = np.c_[at, scores[at]]
    return _Survey(rows.n_rows, counts, examples, outlying)


def _unusual_rows(model: Model, parameters: Parameters, data: Data, size: int) -> Array:
    """Return rows of rare states, of each label and, in sequences, of bursts."""
    emission = model.family.pack(parameters, missing=data.accept == "missing")
    sequential = model.structure.sequential
    survey = functools.reduce(
        _Survey.then, data.map(functools.partial(_survey, emission, sequential))
    )
    rare = np.flatnonzero(survey.counts * (size / data.n_rows) < _RARE_ROWS)
    chosen = [survey.outlying[:, 0].astype(np.int64), *(survey.examples[state] for state in rare)]
    if data.labels is not None:
        for state in range(model.n_states):
            labelled = np.flatnonzero(data.labels == state)
            chosen.append(labelled[:: len(labelled) // _RARE_ROWS + 1])
    return np.concatenate(chosen)


def draw_sample(
    model: Model,
    parameters: Parameters,
    data: Data,
    random_state: np.random.RandomState,
    *,
    size: int,
    whole_sequences: bool,
) -> Dataset:
    """Return about `size` random rows, and those that `parameters` show to be unusual.

    Sequences are kept in stretches or, if their beginnings matter, as `whole_sequences`.
    """
    unusual = _unusual_rows(model, parameters, data, size)
    if not model.structure.sequential:
        rows = data.take(np.union1d(data.random_rows(size, random_state), unusual))
        return rows.replace(weights=None)  # they were drawn in proportion to their weights
    edges = data.bounds
    if not whole_sequences:
        edges = np.union1d(edges, np.arange(0, data.n_rows, _STRETCH))
    lengths = np.diff(edges)
    pieces = random_state.permutation(len(lengths))
    if data.weights is not None:
        pieces = pieces[np.add.reduceat(data.weights, edges[:-1])[pieces] > 0]
    pieces = pieces[: np.searchsorted(np.cumsum(lengths[pieces]), size) + 1]
    pieces = np.union1d(pieces, np.searchsorted(edges, unusual, side="right") - 1)
    # Leaving rows out of a very long sequence keeps the order of its states.
    stride = lengths[pieces].sum() // (2 * _MOST_ROWS) + 1 if whole_sequences else 1
    kept = [np.arange(edges[piece], edges[piece + 1], stride) for piece in pieces]
    bounds = np.cumsum([0, *map(len, kept)], dtype=np.int64)
    return data.take(np.concatenate(kept)).replace(bounds=bounds)
