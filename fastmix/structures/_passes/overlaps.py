"""Cutting the sequences of a chain with inputs or durations into segments that overlap.

See src_cython/chains/overlaps.pxi for the method: guess, check and redo. Positions here are steps,
which are the rows and the padding that brings each sequence to whole groups.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmix._core.dataset import Dataset
from fastmix._core.emissions import Emission
from fastmix._core.threads import parallel_map, ranges
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix.structures._passes.blocks import block_edges

_OVERLAPS_PER_SEGMENT = 32  # so that its two warm-ups add little
_LEAST_OVERLAPS_PER_SEGMENT = 2  # with fewer, trials that fail would cost as much as a sweep
_MOST_CELLS = 2**23  # of one thread's workspace: 64 MB
_USUAL_CELLS = 2**20  # of its own steps. Past 32 MB, each allocation has its pages zeroed anew.
_N_TRIALS = 4  # of a warm-up's length
_PASSES_BETWEEN_TRIALS = 8  # once two agree, and while no guess is wrong. They use one thread.
_EVEN_BLOCKS = 4  # the number of blocks is a multiple of this, or a power of two, to share evenly


class Recursion(NamedTuple):
    """How a chain runs in lockstep."""

    lanes: Callable[[int], kernels.Lanes]  # makes one thread's workspace for so many steps
    group: int  # steps
    least_warm_up: int  # whole groups, and so is its half
    vectors_per_step: int  # in the workspace
    work_per_row: int  # roughly, in multiplications


class Overlaps:
    """One pass of a chain over the sequences in `data`."""

    def __init__(
        self, recursion: Recursion, emission: Emission, data: Dataset, log_starts: Array
    ) -> None:
        self.recursion, self.emission, self.data = recursion, emission, data
        self.log_starts, group = log_starts, recursion.group
        self.lengths = -(-np.diff(data.bounds) // group) * group
        self.bounds = data.bounds if group == 1 else np.r_[0, self.lengths.cumsum()]
        self.n_steps, self.longest = int(self.bounds[-1]), int(self.lengths.max())
        self.most_steps = _MOST_CELLS // (recursion.vectors_per_step * kernels.N_LANES)

    def run(self, uses: kernels.Uses) -> tuple[Array, list[Any]] | None:
        """Return each sequence's score, and each task's sums of the emission and of the lanes.

        None says that the chain must be swept: the lanes would be idle, or cannot be proved right.
        """
        hint = f"warm-ups of {self.recursion.group} and {self.most_steps}"
        usual, n_left = self.data.hints.pop(hint, (None, 0))
        if not n_left:
            before, usual = usual, self._warm_ups()
            n_left = _PASSES_BETWEEN_TRIALS if np.array_equal(before, usual) else 1
        size = self._segment_steps(usual.sum() or 2 * self.recursion.least_warm_up)
        edges = block_edges(self.bounds, size if usual.any() else max(size, self.longest))[0]
        starts, stops = edges[:-1], edges[1:]
        if 2 * self.n_steps < kernels.N_LANES * (stops - starts).max():
            return None
        # Segments that run together should be equally long.
        tasks = self._tasks(np.argsort(starts - stops, kind="stable"))
        seams = kernels.Seams(len(starts), len(self.lengths))
        warm_ups, is_stale = usual[:, None].repeat(len(starts), axis=1), np.ones(len(starts), bool)
        sums: dict[int, Any] = {}
        while is_stale.any():
            segments = self._overlapping(starts, stops, *warm_ups)
            stale = [i for i, task in enumerate(tasks) if is_stale[task].any()]
            found = self._take(segments, [tasks[i] for i in stale], seams, uses)
            if found is None:
                return None
            sums.update(zip(stale, found[0], strict=True))
            # A segment guesses the message at its start, and the posterior at its end.
            is_wrong = np.stack((np.r_[False, found[1][0]], np.r_[found[1][1], False]))
            warm_ups[is_wrong] *= 2
            is_stale = is_wrong[0] | is_wrong[1]
            if warm_ups.max() > size:
                return None
        if usual.any() and (warm_ups == usual[:, None]).all():
            self.data.hints[hint] = usual, n_left - 1
        owners = np.searchsorted(self.bounds, starts, side="right") - 1
        np.add.at(seams.scores, owners, seams.continued)
        return seams.scores, [sums[i] for i in range(len(tasks))]

    def _segment_steps(self, overlap: int) -> int:
        """Return how many steps a segment should own, so that every lane has one."""
        usual = self.most_steps * _USUAL_CELLS // _MOST_CELLS
        least = 2 * _LEAST_OVERLAPS_PER_SEGMENT * int(overlap)
        wanted = min(_OVERLAPS_PER_SEGMENT * int(overlap), max(usual, least), self.most_steps // 2)
        wanted = max(wanted, 1)
        n_blocks = -(-self.n_steps // (kernels.N_LANES * wanted))
        multiple = min(1 << (n_blocks - 1).bit_length(), _EVEN_BLOCKS)
        n_segments = -(-n_blocks // multiple) * multiple * kernels.N_LANES
        return -(-self.n_steps // (n_segments * self.recursion.group)) * self.recursion.group

    def _warm_ups(self) -> Array:
        """Return how far to run before and after a segment, or zeros to keep the sequences whole.

        A few trials decide, which succeed if half of each is enough. The choice changes the speed,
        and results only by rounding.
        """
        warm_ups, group = np.full(2, self.recursion.least_warm_up), self.recursion.group
        first = self.bounds[self.lengths.argmax()]
        shares = (np.arange(_N_TRIALS) + 1) / (_N_TRIALS + 1)
        points = (first + (shares * (self.longest // group)).astype(np.int64) * group).repeat(2)
        while True:
            overlap = warm_ups.sum()
            size = self._segment_steps(overlap)
            if not self.longest > size >= _LEAST_OVERLAPS_PER_SEGMENT * overlap:
                return np.zeros(2, np.int64)
            halved = warm_ups[:, None] // np.tile([[1, 2], [2, 1]], _N_TRIALS)
            segments = self._overlapping(points, points, *halved)
            seams = kernels.Seams(len(points), len(self.lengths))
            found = self._take(segments, [np.arange(len(points))], seams, kernels.Uses())
            is_wrong = np.ones(2, bool) if found is None else found[1][:, ::2].any(axis=1)
            if not is_wrong.any():
                return warm_ups
            warm_ups[is_wrong] *= 2

    def _overlapping(self, starts: Array, stops: Array, before: Array, after: Array) -> Array:
        """Return segments that reach so far beyond their own steps, within those sequences."""
        firsts = self.bounds[np.searchsorted(self.bounds, starts, side="right") - 1]
        ends = self.bounds[np.searchsorted(self.bounds, stops)]
        return np.stack(
            (np.maximum(starts - before, firsts), starts, stops, np.minimum(stops + after, ends)), 1
        )

    def _rows(self, steps: Array) -> Array:
        """Return the row at each of these first steps of a group."""
        later = np.maximum(np.searchsorted(self.bounds, steps), 1)
        rows = self.data.bounds[later] - (self.bounds[later] - steps)
        return np.maximum(rows, 0)

    def _tasks(self, order: Array) -> list[Array]:
        """Share out whole blocks, of a segment for each lane."""
        n_rows, n_lanes = self.data.n_rows, kernels.N_LANES
        work = n_rows * (self.emission.work_per_row + self.recursion.work_per_row)
        n_blocks, most = -(-len(order) // n_lanes), self.emission.most_tasks(n_rows)
        spans = ranges(n_blocks, work, most)
        if 1 < len(spans) < n_blocks <= min(2 * len(spans), most):  # some would have twice the work
            spans = [(block, block + 1) for block in range(n_blocks)]
        return [order[first * n_lanes : stop * n_lanes] for first, stop in spans]

    def _take(
        self, segments: Array, tasks: list[Array], seams: kernels.Seams, uses: kernels.Uses
    ) -> tuple[list[Any], Array] | None:
        """Return the tasks' sums, and which segments then disagree with the next."""
        longest, rows = int((segments[:, -1] - segments[:, 0]).max()), self._rows(segments)
        capacity = longest + -longest % kernels.N_LANES
        if capacity > self.most_steps:
            return None
        has_failed = threading.Event()

        def work_on(task: Array) -> Any:
            if has_failed.is_set():
                return None
            emission, lanes = self.emission.kernel(), self.recursion.lanes(capacity)
            overlaps = kernels.Overlaps(
                emission,
                self.data.rows,
                bounds=self.data.bounds,
                log_starts=self.log_starts,
                segments=rows,
                lanes=lanes,
                seams=seams,
            )
            if not overlaps.run(task, uses):
                return has_failed.set()
            return (emission.sums(), *lanes.sums()) if uses.with_sums else None

        sums = parallel_map(work_on, tasks)
        return None if has_failed.is_set() else (sums, seams.wrong(self.recursion.lanes(capacity)))
