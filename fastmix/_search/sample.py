"""The rows on which large data are searched."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmix._core import independent
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission
from fastmix._core.parameters import Parameters
from fastmix._core.validation import Array
from fastmix._search import numbering
from fastmix._search.settings import Effort, Task

_MOST_ROWS = 50_000  # twice this is still searched whole, and is what Dask may bring to the client
_STRETCH = 250  # rows of a sequence that are kept together
_N_STRETCHES = 8  # of the most outlying, which hold any rare bursts
_RARE_ROWS = 30  # a state or label with fewer in the sample is given up to this many more
_CHUNK_ROWS = 1 << 17


def searched_rows(
    task: Task,
    effort: Effort,
    parameters: Parameters,
    generator: Callable[[], np.random.RandomState],
) -> Dataset:
    """Return all the rows or, of large data, random ones and those that `parameters` find odd."""
    model, data = task.model, task.data
    if data.n_rows <= 2 * effort.sample_rows or not model.structure.can_be_sampled:
        return data.in_memory()
    for_states = effort.sample_rows_per_state * model.n_states
    for_parameters = effort.sample_rows_per_parameter * sum(model.n_free(parameters).values())
    size = min(max(effort.sample_rows, for_states, for_parameters), _MOST_ROWS)
    if data.n_rows <= 2 * size:
        return data.in_memory()
    if not model.structure.sequential:
        unusual = _unusual_rows(task, parameters, size, 1, effort.n_outlying)
        return _weighted_rows(data, unusual, size, generator())
    unusual = _unusual_rows(task, parameters, size, _STRETCH, _N_STRETCHES)
    is_ordered = numbering.is_ordered(model, parameters)
    return _stretches(data, unusual, size, generator(), whole_sequences=is_ordered)


class _Survey(NamedTuple):
    """What one pass finds of the rows that a random sample would miss."""

    n_rows: int
    counts: Array  # of the rows nearest each state
    examples: list[Array]  # some of those rows' numbers, for each state
    outlying: Array  # the numbers of the least likely rows
    scores: Array  # and their log-densities

    def then(self, later: "_Survey") -> "_Survey":
        pairs = zip(self.examples, later.examples, strict=True)
        examples = [np.r_[first, second + self.n_rows][:_RARE_ROWS] for first, second in pairs]
        outlying = np.r_[self.outlying, later.outlying + self.n_rows]
        scores = np.r_[self.scores, later.scores]
        worst = np.argsort(scores, kind="stable")[: max(len(self.scores), len(later.scores))]
        counts, n_rows = self.counts + later.counts, self.n_rows + later.n_rows
        return _Survey(n_rows, counts, examples, outlying[worst], scores[worst])


def _survey(emission: Emission, stretch: int, n_outlying: int, part: Dataset) -> _Survey:
    """Find rare states, and the least likely row of each of the worst stretches."""

    def of_chunk(rows: Dataset) -> _Survey:
        states = independent.nearest_states(emission, rows)
        if rows.weights is not None:
            states[rows.weights == 0] = -1
        counts = np.bincount(states + 1, minlength=emission.n_states + 1)[1:]
        # A state that is common here has no need of examples from here.
        examples = [
            np.flatnonzero(states == state)[:_RARE_ROWS]
            if count < rows.n_rows / 100
            else states[:0]
            for state, count in enumerate(counts)
        ]
        scores = independent.rows("log_likelihood", emission, rows)
        scores[states < 0] = np.inf
        lowest = (
            np.minimum.reduceat(scores, np.arange(0, rows.n_rows, stretch))
            if stretch > 1
            else scores
        )
        limit = np.partition(lowest, min(n_outlying, len(lowest)) - 1)[:n_outlying].max()
        at = np.flatnonzero(lowest <= limit)
        at = at[np.argsort(lowest[at], kind="stable")[:n_outlying]]
        if stretch > 1:
            at = np.array(
                [first + scores[first : first + stretch].argmin() for first in at * stretch]
            )
        return _Survey(rows.n_rows, counts, examples, at, scores[at])

    chunks = (part.take(slice(at, at + _CHUNK_ROWS)) for at in range(0, part.n_rows, _CHUNK_ROWS))
    return functools.reduce(_Survey.then, map(of_chunk, chunks))


def _unusual_rows(
    task: Task, parameters: Parameters, size: int, stretch: int, n_outlying: int
) -> Array:
    """Return the least likely rows, and some of each rare state and of each label."""
    model, data = task.model, task.data
    emission = model.family.pack(parameters, missing=data.accept == "missing")
    survey = functools.reduce(
        _Survey.then, data.map(functools.partial(_survey, emission, stretch, n_outlying))
    )
    rare = np.flatnonzero(survey.counts * (size / data.n_rows) < _RARE_ROWS)
    chosen = [survey.outlying, *(survey.examples[state] for state in rare)]
    if data.labels is not None:
        for state in range(model.n_states):
            labelled = np.flatnonzero(data.labels == state)
            chosen.append(labelled[:: len(labelled) // _RARE_ROWS + 1])
    return np.concatenate(chosen)


def _weighted_rows(
    data: Data, unusual: Array, size: int, random_state: np.random.RandomState
) -> Dataset:
    """Return rows whose weights stand for all the data. An unusual one stands only for itself."""
    drawn = data.random_rows(size, random_state)
    chosen, times = np.unique(np.r_[drawn, unusual], return_counts=True)
    rows, weights = data.take(chosen), times * (data.total_weight / size)
    at = np.searchsorted(chosen, unusual)
    weights[at] = 1 if rows.weights is None else rows.weights[at]
    return rows.replace(weights=weights)


def _stretches(
    data: Data,
    unusual: Array,
    size: int,
    random_state: np.random.RandomState,
    *,
    whole_sequences: bool,
) -> Dataset:
    """Return stretches of the sequences or, if their beginnings matter, `whole_sequences`."""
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
