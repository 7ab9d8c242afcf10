"""Cutting sequences into blocks, and getting the messages between blocks exactly right.

See src_cython/chains/checkpoints.pxi for the method: guess, check, mend and redo.
"""

import itertools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fastmix._core.dataset import Dataset
from fastmix._core.emissions import Emission
from fastmix._core.threads import parallel_map, ranges
from fastmix._core.validation import Array
from fastmix._kernels import kernels

Result = TypeVar("Result")

FORWARD, BACKWARD = 0, 1

_CHECKPOINT_BYTES = 2**25  # blocks grow with the data, so that their messages fit in about this
_CHECKPOINT_BYTES_PER_STATE = 64  # four messages a block, with a mantissa and an exponent
_FEW_STATES = 8  # fewer take as much room as this many
# Rows in a block, so that its messages stay in the L2 cache.
_BLOCK_ROWS, _FEW_STATES_BLOCK_ROWS = 1024, 2048
_SEGMENTED_BLOCK_CELLS = 32_768  # likewise, in rows times states, for blocks that run in segments
_SEGMENTED_BLOCK_WORK = 2_000_000  # in multiplications; blocks of costly rows stay short, to share
_LONGEST_WHOLE = 25_000  # rows, past which the cache misses of one block outweigh Python's time
_LEAST_WARM_UP = 96  # rows, in which an ordinary chain forgets where it began
_N_TRIALS = 6  # of a warm-up's length
_BLOCKS_PER_TRIAL = 8  # at the least, so that trials cost little beside the pass
_MOST_STALE_SHARE = 1 / 8  # of tasks; if more are done again, the next pass warms up for longer
_RECURSIONS = 3  # forward, backward and the count of transitions
_WORK_PER_ROW = 100  # in multiplications, for what costs the same in any model
_WHOLE = np.zeros(2, np.uint8)  # neither edge of a lone block lies inside a sequence


class Blocks:
    """One pass of a chain over the sequences in `data`."""

    def __init__(
        self,
        chain: kernels.PackedChain,
        emission: Emission,
        data: Dataset,
        finals: Array | None = None,
    ) -> None:
        self.chain, self.emission, self.data = chain, emission, data
        n = data.n_rows
        self.block_rows = _BLOCK_ROWS if n <= _BLOCK_ROWS else _block_rows(n, chain, emission)
        if n <= self.block_rows:
            self.edges, self.joined = np.array((0, n), np.int64), _WHOLE
        else:
            hint = f"edges of {self.block_rows}"
            if hint not in data.hints:
                data.hints[hint] = block_edges(data.bounds, self.block_rows)
            self.edges, self.joined = data.hints[hint]
        self.split = n > self.block_rows and self.joined.any()
        self.forgets = True  # within a segment, unless trials show otherwise
        self.points = kernels.Checkpoints(chain, data.bounds, self.edges, self.joined, finals)
        work = n * (emission.work_per_row + _RECURSIONS * chain.work_per_step + _WORK_PER_ROW)
        self.tasks = ranges(len(self.edges) - 1, work, emission.most_tasks(n))

    def trellis(self) -> kernels.Trellis:
        """Return a kernel object for one thread."""
        return kernels.Trellis(
            self.emission.kernel(), self.data.rows, self.points, forgets=self.forgets
        )

    def run(self, visit: Callable[..., Result], *directions: int) -> list[Result]:
        """Call ``visit(trellis, first, stop, warm_up)`` on ranges of blocks until all are exact.

        With both directions, a fifth argument may ask for the range in descending order.
        """
        tasks = self.tasks
        if not self.split:
            return parallel_map(lambda task: visit(self.trellis(), *task, 0), tasks)
        warm_up = self._warm_up()
        # A trial succeeds if half of its warm-up is enough.
        self.forgets = 0 < warm_up // 2 <= self.block_rows // kernels.N_LANES
        if not warm_up and BACKWARD in directions:
            return self._meet_in_the_middle(visit)
        results: dict[tuple[int, int], Result] = {}
        if warm_up:
            guessed = parallel_map(lambda task: visit(self.trellis(), *task, warm_up), tasks)
            results.update(zip(tasks, guessed, strict=True))
        jobs = [(direction, *span) for span in self.stretches() for direction in directions]
        self._mend([job for job in jobs if not self.points.is_consistent(*job)])
        if not self.points.done.all():
            stale = [task for task in tasks if not self.points.done[slice(*task)].all()]
            if warm_up and len(stale) > _MOST_STALE_SHARE * len(tasks):
                self.data.hints["warm_up"] = 2 * warm_up
            redone = parallel_map(lambda task: visit(self.trellis(), *task, 0), stale)
            results.update(zip(stale, redone, strict=True))
        return [results[task] for task in tasks]

    def _mend(self, jobs: list[tuple[int, int, int]]) -> None:
        parallel_map(lambda job: self.trellis().mend(*job), jobs)

    def _warm_up(self) -> int:
        """Return from how many rows to guess messages, or zero if the chain does not forget.

        A few trials decide. The choice changes the speed, and results only by rounding.
        """
        trellis, joined = self.trellis(), np.flatnonzero(self.joined)
        trials = joined[:: max(len(joined) // _N_TRIALS, _BLOCKS_PER_TRIAL)].tolist()
        rows = self.data.hints.get("warm_up", _LEAST_WARM_UP)
        while 2 * rows <= self.block_rows:
            if all(trellis.forgets(block, rows) for block in trials):
                return rows
            rows *= 2
        return 0

    def _meet_in_the_middle(self, visit: Callable[..., Result]) -> list[Result]:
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
        if len(self.data.bounds) == 2:
            return [(0, len(self.edges) - 1)]
        cuts = np.flatnonzero(self.joined == 0)
        edges = cuts[np.searchsorted(cuts, [0, *(stop for _, stop in self.tasks)])].tolist()
        return list(itertools.pairwise(dict.fromkeys(edges)))

    def score(self) -> float:
        """Return the log-probability of all the sequences."""
        scores = self.points.scores
        score = scores[0] if len(scores) == 1 else scores.sum()
        return float(score + self.points.continued.sum() if self.split else score)

    def scores(self) -> Array:
        """Return the log-probability of each sequence."""
        scores = self.points.scores
        if self.split:
            owners = np.searchsorted(self.data.bounds, self.edges[:-1], side="right") - 1
            firsts = np.flatnonzero(np.diff(owners, prepend=-1))
            scores = scores.copy()
            scores[owners[firsts]] += np.add.reduceat(self.points.continued, firsts)
        return scores


def _block_rows(n_rows: int, chain: kernels.PackedChain, emission: Emission) -> int:
    """Return how many rows to put in a block: whole tiles."""
    n_states = chain.n_states
    least = _FEW_STATES_BLOCK_ROWS if n_states <= _FEW_STATES else _BLOCK_ROWS
    if kernels.suits_segments(chain):
        most = min(
            _SEGMENTED_BLOCK_CELLS // n_states, _SEGMENTED_BLOCK_WORK // emission.work_per_row
        )
        least *= max(most // least, 1)
    checkpoint_bytes = _CHECKPOINT_BYTES_PER_STATE * max(n_states, _FEW_STATES)
    n_tiles = n_rows * checkpoint_bytes // _CHECKPOINT_BYTES // kernels.TILE_ROWS
    return max(least, n_tiles * kernels.TILE_ROWS)


def block_edges(bounds: Array, block_rows: int) -> tuple[Array, Array]:
    """Return edges of blocks, and which lie inside a sequence: only ones longer than a block."""
    edges = np.arange(0, bounds[-1], block_rows)
    sequences = np.searchsorted(bounds, edges, side="right") - 1
    starts, stops = bounds[sequences], bounds[sequences + 1]
    joined = (stops - starts > block_rows) & (edges > starts)
    edges, first = np.unique(np.where(joined, edges, starts), return_index=True)
    return np.append(edges, bounds[-1]), np.append(joined[first], False).astype(np.uint8)


def whole_sequence_edges(bounds: Array) -> Array | None:
    """Return edges of blocks that split no sequence, or None if a sequence is too long for that."""
    if len(bounds) == 2:
        return bounds if bounds[1] <= _LONGEST_WHOLE else None
    longest = int(np.diff(bounds).max())
    if longest > _LONGEST_WHOLE:
        return None
    return block_edges(bounds, max(longest, _FEW_STATES_BLOCK_ROWS))[0]
