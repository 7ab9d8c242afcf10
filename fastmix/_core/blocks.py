"""Cutting sequences into blocks, and getting the messages between blocks exactly right.

See src_cython/trellis.pxi for the method: guess, check, mend and redo.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from fastmix._core.dataset import Dataset
from fastmix._core.emissions import Emission
from fastmix._core.threads import parallel_map, task_count
from fastmix._core.validation import Array
from fastmix._kernels import kernels

FORWARD, BACKWARD = 0, 1

_CHECKPOINT_BYTES = 2**25  # blocks grow with the data, so that their messages fit in about this


@dataclasses.dataclass
class _WarmUp:
    """How many rows to guess messages from. It changes the speed, and results only by rounding."""

    rows: int = 96
    passes_to_skip: int = 0

    def failed(self, block_rows: int) -> None:
        if 2 * self.rows > block_rows:
            self.passes_to_skip = 16
        else:
            self.rows = min(4 * self.rows, block_rows)


class Blocks:
    """One pass of a chain over the sequences in `data`."""

    def __init__(self, chain: Any, emission: Emission, data: Dataset, finals: Any = None) -> None:
        self.chain, self.emission, self.data = chain, emission, data
        n, n_states = data.n_rows, emission.n_states
        # A block's lattices should stay in the L2 cache.
        self.block_rows = max(
            2048 if n_states <= 8 else 1024, n * 64 * max(n_states, 8) // _CHECKPOINT_BYTES
        )
        if n <= self.block_rows:
            self.edges, self.joined = np.array((0, n), np.int64), np.zeros(2, np.uint8)
        else:
            if "edges" not in data.hints:
                data.hints["edges"] = _edges(data.bounds, self.block_rows)
            self.edges, self.joined = data.hints["edges"]
        self.split = n > self.block_rows and self.joined.any()
        self.points = kernels.Checkpoints(chain, data.bounds, self.edges, self.joined, finals)
        n_blocks = len(self.edges) - 1
        work = n * (emission.work_per_row + 3 * n_states * n_states + 100)
        n_tasks = task_count(work, min(n_blocks, emission.most_tasks(n)))
        self.task_edges = [n_blocks * task // n_tasks for task in range(n_tasks + 1)]

    def trellis(self) -> Any:
        """Return a kernel object for one thread."""
        return kernels.Trellis(self.emission.kernel(), self.data.rows, self.points)

    def run(self, visit: Callable[[Any, int, int, int], Any], *directions: int) -> list[Any]:
        """Call ``visit(trellis, first, stop, warm_up)`` on ranges of blocks until all are exact."""
        tasks = list(itertools.pairwise(self.task_edges))
        if not self.split:
            return parallel_map(lambda task: visit(self.trellis(), *task, 0), tasks)
        results: list[Any] = [None] * len(tasks)
        warm_up = self.data.hints.setdefault("warm_up", _WarmUp())
        guessing = not warm_up.passes_to_skip and self._can_forget()
        warm_up.passes_to_skip = max(warm_up.passes_to_skip - 1, 0)
        if guessing:
            results = parallel_map(lambda task: visit(self.trellis(), *task, warm_up.rows), tasks)
        parallel_map(
            lambda job: self.trellis().mend(job[0], *job[1]),
            [
                (direction, stretch)
                for stretch in self.stretches()
                for direction in directions
                if not self.points.is_consistent(direction, *stretch)
            ],
        )
        if self.points.done.all():
            return results
        stale = [i for i, task in enumerate(tasks) if not self.points.done[slice(*task)].all()]
        if guessing and 8 * len(stale) > len(tasks):
            warm_up.failed(self.block_rows)
        redone = parallel_map(lambda i: visit(self.trellis(), *tasks[i], 0), stale)
        for i, result in zip(stale, redone, strict=True):
            results[i] = result
        return results

    def stretches(self) -> list[tuple[int, int]]:
        """Return ranges of blocks that share no sequence, about one for each task."""
        cuts = np.flatnonzero(self.joined == 0)
        edges = cuts[np.searchsorted(cuts, self.task_edges)].tolist()
        return list(itertools.pairwise(dict.fromkeys(edges)))

    def _can_forget(self) -> bool:
        """Whether every state leads to every other; otherwise guesses are not worth making."""
        if self.chain.scaled:
            return True
        moves = np.asarray(self.chain.log_transitions) > -np.inf
        return bool(moves.all()) or connected_components(moves, connection="strong")[0] == 1

    def scores(self) -> Array:
        """Return the log-probability of each sequence."""
        scores = self.points.scores
        if self.split:
            owners = np.searchsorted(self.data.bounds, self.edges[:-1], side="right") - 1
            firsts = np.flatnonzero(np.diff(owners, prepend=-1))
            scores[owners[firsts]] += np.add.reduceat(self.points.continued, firsts)
        return scores


def _edges(bounds: Array, block_rows: int) -> tuple[Array, Array]:
    """Return edges of blocks, and which lie inside a sequence: only ones longer than a block."""
    edges = np.arange(0, bounds[-1], block_rows)
    sequences = np.searchsorted(bounds, edges, side="right") - 1
    starts, stops = bounds[sequences], bounds[sequences + 1]
    joined = (stops - starts > block_rows) & (edges > starts)
    edges, first = np.unique(np.where(joined, edges, starts), return_index=True)
    return np.append(edges, bounds[-1]), np.append(joined[first], False).astype(np.uint8)
