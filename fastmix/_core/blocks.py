"""Cutting sequences into blocks, and getting the messages between blocks exactly right.

See src_cython/chains/checkpoints.pxi for the method: guess, check, mend and redo.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmix._core.dataset import Dataset
from fastmix._core.emissions import Emission
from fastmix._core.threads import parallel_map, ranges
from fastmix._core.validation import Array
from fastmix._kernels import kernels

FORWARD, BACKWARD = 0, 1

_CHECKPOINT_BYTES = 2**25  # blocks grow with the data, so that their messages fit in about this
_LEAST_WARM_UP = 96
_N_PROBES = 6
_WHOLE = np.zeros(2, np.uint8)  # neither edge of a lone block lies inside a sequence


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
            self.edges, self.joined = data.bounds[:: len(data.bounds) - 1].copy(), _WHOLE
        else:
            if "edges" not in data.hints:
                data.hints["edges"] = _edges(data.bounds, self.block_rows)
            self.edges, self.joined = data.hints["edges"]
        self.split = n > self.block_rows and self.joined.any()
        self.points = kernels.Checkpoints(chain, data.bounds, self.edges, self.joined, finals)
        work = n * (emission.work_per_row + 3 * n_states * n_states + 100)
        self.tasks = ranges(len(self.edges) - 1, work, emission.most_tasks(n))

    def trellis(self) -> Any:
        """Return a kernel object for one thread."""
        return kernels.Trellis(self.emission.kernel(), self.data.rows, self.points)

    def run(self, visit: Callable[..., Any], *directions: int) -> list[Any]:
        """Call ``visit(trellis, first, stop, warm_up)`` on ranges of blocks until all are exact.

        With both directions, a fifth argument may ask for the range in descending order.
        """
        tasks = self.tasks
        if not self.split:
            return parallel_map(lambda task: visit(self.trellis(), *task, 0), tasks)
        warm_up = self._warm_up()
        if not warm_up and BACKWARD in directions:
            return self._meet_in_the_middle(visit)
        results: list[Any] = [None] * len(tasks)
        if warm_up:
            results = parallel_map(lambda task: visit(self.trellis(), *task, warm_up), tasks)
        jobs = [(direction, *span) for span in self.stretches() for direction in directions]
        self._mend([job for job in jobs if not self.points.is_consistent(*job)])
        if self.points.done.all():
            return results
        stale = [i for i, task in enumerate(tasks) if not self.points.done[slice(*task)].all()]
        if warm_up and 8 * len(stale) > len(tasks):
            self.data.hints["warm_up"] = 2 * warm_up
        redone = parallel_map(lambda i: visit(self.trellis(), *tasks[i], 0), stale)
        for i, result in zip(stale, redone, strict=True):
            results[i] = result
        return results

    def _mend(self, jobs: list[tuple[int, int, int]]) -> None:
        parallel_map(lambda job: self.trellis().mend(*job), jobs)

    def _warm_up(self) -> int:
        """Return from how many rows to guess messages, or zero if the chain does not forget.

        A few trials decide. The choice changes the speed, and results only by rounding.
        """
        trellis, joined = self.trellis(), np.flatnonzero(self.joined)
        trials = joined[:: max(len(joined) // _N_PROBES, 8)].tolist()
        rows = self.data.hints.get("warm_up", _LEAST_WARM_UP)
        while 2 * rows <= self.block_rows:
            if all(trellis.forgets(block, rows) for block in trials):
                return rows
            rows *= 2
        return 0

    def _meet_in_the_middle(self, visit: Callable[..., Any]) -> list[Any]:
        """Sweep in from both ends without guessing, then let each sweep finish the other half."""
        sweeps, halves = [], []
        for first, stop in self.stretches():
            middle = (first + stop) // 2
            if middle > first:
                sweeps += [(FORWARD, first, middle + 1), (BACKWARD, middle - 1, stop)]
                halves.append((first, middle, 0, True))
            halves.append((middle, stop, 0, False))
        self._mend(sweeps)
        return parallel_map(lambda half: visit(self.trellis(), *half), halves)

    def stretches(self) -> list[tuple[int, int]]:
        """Return ranges of blocks that share no sequence, about one for each task."""
        cuts = np.flatnonzero(self.joined == 0)
        edges = cuts[np.searchsorted(cuts, [0, *(stop for _, stop in self.tasks)])].tolist()
        return list(itertools.pairwise(dict.fromkeys(edges)))

    def score(self) -> float:
        """Return the log-probability of all the sequences."""
        scores = self.scores()
        return float(scores[0] if len(scores) == 1 else scores.sum())

    def scores(self) -> Array:
        """Return the log-probability of each sequence."""
        scores = self.points.scores
        if self.split:
            owners = np.searchsorted(self.data.bounds, self.edges[:-1], side="right") - 1
            firsts = np.flatnonzero(np.diff(owners, prepend=-1))
            scores = scores.copy()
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
