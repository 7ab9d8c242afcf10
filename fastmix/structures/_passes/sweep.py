"""Passes over chains whose transitions depend on inputs, or whose stays have durations.

Scores and posteriors come from overlapping segments where those can be proved right. Otherwise, and
for all else, a task sweeps whole sequences. It goes forward and keeps only the message at each
block's edge, then takes the blocks again from the last, and goes back over each. See
src_cython/chains/sweep.pxi.
"""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from fastmix._core.dataset import Dataset
from fastmix._core.emissions import EXP_WORK, Emission
from fastmix._core.expectation import Sums, check_possible, total
from fastmix._core.independent import gaps_as_zeros
from fastmix._core.statistics import Summary
from fastmix._core.threads import parallel_map, ranges
from fastmix._core.validation import Array, aligned
from fastmix._kernels import kernels
from fastmix.structures._passes.blocks import block_edges
from fastmix.structures._passes.chain import Chain
from fastmix.structures._passes.overlaps import Overlaps, Recursion

Result = TypeVar("Result")

_BLOCK_ROWS = 2048  # so that what the way back needs stays in the L2 cache
_BLOCK_CELLS = 2**20  # for the moves' shares or the paths' uniforms: fewer rows if there are many
_LEAST_LOCKSTEP_ROWS = 256  # fewer are swept sooner than they are cut into segments
# In lockstep: the fewest rows in a warm-up, and what a step takes besides its states and moves.
_LEAST_WARM_UP, _FURTHER_VECTORS = 32, 6
_WORK_PER_MOVE = 200  # in multiplications, for all of a pass


class Task(NamedTuple):
    """One thread's kernel objects, and blocks that share no sequence with other tasks."""

    sweep: kernels.Sweep
    moves: kernels.Moves
    stays: kernels.Stays | None
    emission: kernels.Emission
    blocks: list[tuple[int, int]]
    is_continued: list[bool]  # whether each block's last sequence runs into the next

    def advance(self, **uses: Array) -> None:
        """Go forward over every block."""
        for start, stop in self.blocks:
            self.sweep.advance(start, stop, **uses)

    def descending(self) -> Iterator[tuple[int, int]]:
        """Yield the blocks from the last, each just after the way forward over it."""
        messages = {}
        for (start, stop), is_continued in zip(self.blocks, self.is_continued, strict=True):
            if is_continued:
                self.sweep.advance(start, stop)
                messages[stop] = self.sweep.save()
        for start, stop in reversed(self.blocks):
            if start in messages:
                self.sweep.restore(messages.pop(start))
            self.sweep.advance(start, stop)
            yield start, stop

    def smooth(self, uses: kernels.Uses) -> tuple[Any, Summary, list[Array]] | None:
        """Put the posteriors to their uses. Return any sums of the emission, moves and stays."""
        if uses.with_sums:
            self.sweep.begin_sums()
        for start, stop in self.descending():
            self.sweep.smooth(start, stop, uses)
        if not uses.with_sums:
            return None
        stays = [] if self.stays is None else [self.stays.sums()]
        return self.emission.sums(), self.moves.sums(), stays


class FirstStates(Protocol):
    """Probabilities of the first state that depend on a sequence's first row."""

    def logs(self, rows: Dataset) -> Array:
        """Return their logarithms, for each sequence."""

    def summary(self, rows: Dataset, starts: Array) -> Summary:
        """Return their statistics, from the posteriors of each sequence's first row."""


class SweptChain(Chain):
    """A chain whose passes are sweeps. Subclasses give it inputs or durations."""

    first_states: FirstStates | None = None  # in the place of `log_start`
    n_inputs = 0  # of the transitions

    def __reduce__(self) -> tuple[object, ...]:  # type: ignore[override]
        return object.__new__, (type(self),), vars(self)

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__ = {name: aligned(value) for name, value in state.items()}

    def starting_with(self, log_start: Array) -> Self:
        """Return the chain with other probabilities for the first state."""
        chain = copy.copy(self)
        chain.log_start, chain.first_states, chain.start_has_inputs = log_start, None, False
        return chain

    def next_states(self, before: Array | None, rows: Array) -> Array:
        if before is None:
            return np.exp(self.log_starts(Dataset(rows, accept="any")))
        return super().next_states(before, rows)

    def moves(self) -> kernels.Moves:
        """Return the transitions, for one thread."""
        return kernels.Moves(log_transitions=self.log_transitions)

    def stays(self) -> kernels.Stays | None:
        """Return the durations, for one thread, or None if there is a transition at each step."""
        return None

    def row_matrices(self) -> kernels.RowMatrices:
        """Return the transitions as the lanes take them, for one thread."""
        return kernels.SameMatrices(self.log_transitions)

    def recursion(self) -> Recursion:
        """Return how the chain runs in lockstep."""
        n, n_moves = len(self.log_start), int(np.count_nonzero(self.log_transitions > -np.inf))
        return Recursion(
            lambda n_steps: kernels.LaneMoves(matrices=self.row_matrices(), capacity=n_steps),
            group=1,
            least_warm_up=_LEAST_WARM_UP,
            vectors_per_step=2 * n + n_moves + self.n_inputs + _FURTHER_VECTORS,
            work_per_row=2 * EXP_WORK * n_moves,
        )

    def log_starts(self, rows: Dataset) -> Array:
        """Return the first state's log-probabilities: one row for all sequences, or one each."""
        return self.log_start[None] if self.first_states is None else self.first_states.logs(rows)

    def summary(self, rows: Dataset, starts: Array, moves: Summary, stays: list[Array]) -> Summary:
        """Return the structure's summary, from each sequence's start and the kernels' sums."""
        return moves

    def streamer(self, emission: Emission, lag: int, rows: Array) -> kernels.SweepStreamer:
        first = Dataset(rows[:1], accept="any")
        return kernels.SweepStreamer(
            emission.kernel(),
            first.rows,
            log_start=self.log_starts(first)[0],
            moves=self.moves(),
            stays=self.stays(),
            lag=lag,
        )

    def run(
        self,
        emission: Emission,
        data: Dataset,
        visit: Callable[[Task], Result],
        *,
        best: bool = False,
        n_paths: int = 0,
    ) -> tuple[Array, list[Result]]:
        """Return each sequence's score, and what `visit` makes of each task.

        Random paths take their numbers from one generator, so with `n_paths` there is one task.
        """
        n_moves = int(np.count_nonzero(self.log_transitions > -np.inf))
        tiles = _BLOCK_CELLS // max(n_moves, n_paths * kernels.PATH_UNIFORMS) // kernels.TILE_ROWS
        block_rows = min(max(tiles, 1) * kernels.TILE_ROWS, _BLOCK_ROWS)
        edges, joined = block_edges(data.bounds, block_rows)
        work = 0 if n_paths else data.n_rows * (emission.work_per_row + _WORK_PER_MOVE * n_moves)
        tasks = ranges(len(edges) - 1, work, emission.most_tasks(data.n_rows))
        cuts = np.flatnonzero(joined == 0)
        cuts = np.unique(cuts[np.searchsorted(cuts, [0, *(stop for _, stop in tasks)])])
        scores, log_starts = np.empty(len(data.bounds) - 1), self.log_starts(data)

        def work_on(span: tuple[int, int]) -> Result:
            own = edges[span[0] : span[1] + 1]
            moves, stays, kernel = self.moves(), self.stays(), emission.kernel()
            sweep = kernels.Sweep(
                kernel,
                data.rows,
                bounds=data.bounds,
                log_starts=log_starts,
                scores=scores,
                moves=moves,
                stays=stays,
                capacity=np.diff(own).max(),
                best=best,
            )
            is_continued = joined[span[0] + 1 : span[1] + 1].tolist()
            blocks = list(itertools.pairwise(own.tolist()))
            return visit(Task(sweep, moves, stays, kernel, blocks, is_continued))

        return scores, parallel_map(work_on, itertools.pairwise(cuts.tolist()))

    def collect(self, emission: Emission, data: Dataset, out: Array | None = None) -> Sums:
        """Return the sums of an E-step, whose ``transitions`` are the structure's `summary`."""
        starts = np.empty((len(data.bounds) - 1, emission.n_states))
        scores, parts = self._go_back(emission, data, kernels.Uses(starts=starts, out=out))
        score = _possible(scores)
        sums = total([Sums(emission=own, transitions=moves) for own, moves, _ in parts])
        stays = [counts for *_, own in parts for counts in own]
        summary = self.summary(data, starts, sums.transitions, stays)
        if self.first_states is not None:
            summary |= self.first_states.summary(data, starts)
        return sums._replace(log_likelihood=score, starts=starts.sum(axis=0), transitions=summary)

    def scores(self, emission: Emission, data: Dataset) -> Array:
        found = self._in_lockstep(emission, data, kernels.Uses())
        return (found or self.run(emission, data, Task.advance))[0]

    def filtered(self, emission: Emission, data: Dataset) -> tuple[float, Array]:
        out = np.empty((data.n_rows, emission.n_states))
        return self._go_forward(emission, data, filtered=out), out

    def predicted(self, emission: Emission, data: Dataset) -> tuple[float, Array]:
        out = np.empty((data.n_rows, emission.n_states))
        return self._go_forward(emission, data, predicted=out), out

    def final(self, emission: Emission, data: Dataset) -> Array:
        finals = np.empty((len(data.bounds) - 1, emission.n_states))
        self._go_forward(emission, data, finals=finals)
        return finals

    def last_messages(self, emission: Emission, data: Dataset) -> list[kernels.Message]:
        """Return the message that leaves each sequence."""

        def visit(task: Task) -> list[kernels.Message]:
            messages = []
            for start, stop in task.blocks:
                first, last = np.searchsorted(data.bounds, (start, stop), side="right")
                for end in data.bounds[first:last].tolist():
                    task.sweep.advance(start, end)
                    messages.append(task.sweep.save())
                    start = end
                if start < stop:
                    task.sweep.advance(start, stop)
            return messages

        scores, parts = self.run(emission, data, visit)
        _possible(scores)
        return list(itertools.chain.from_iterable(parts))

    def posteriors(self, emission: Emission, data: Dataset) -> tuple[float, Array]:
        out = np.empty((data.n_rows, emission.n_states))
        return _possible(self._go_back(emission, data, kernels.Uses(out=out))[0]), out

    def imputed(self, emission: Emission, data: Dataset) -> tuple[float, Array]:
        out = gaps_as_zeros(data)  # which is added to, so no row may be taken twice
        smooth = functools.partial(Task.smooth, uses=kernels.Uses(imputed=out))
        return _possible(self.run(emission, data, smooth)[0]), out

    def modes(self, emission: Emission, data: Dataset) -> tuple[float, Array]:
        path = np.empty(data.n_rows, np.int64)
        _possible(self._go_back(emission, data, kernels.Uses(modes=path))[0])
        return float(self.scores(emission, data.replace(labels=path)).sum()), path

    def viterbi(self, emission: Emission, data: Dataset) -> tuple[float, Array]:
        paths = np.empty((1, data.n_rows), np.int64)
        trace = functools.partial(_trace, paths, None)
        return float(self.run(emission, data, trace, best=True)[0].sum()), paths[0]

    def sample_paths(
        self, emission: Emission, data: Dataset, n_paths: int, random_state: np.random.RandomState
    ) -> Array:
        """Draw states from their posterior, shape (n_paths, n_rows)."""
        paths = np.empty((n_paths, data.n_rows), np.int64)
        trace = functools.partial(_trace, paths, random_state)
        _possible(self.run(emission, data, trace, n_paths=n_paths)[0])
        return paths

    def resumed(self, inputs: Array) -> kernels.Sweep:
        """Return a sweep that takes a restored message on through unobserved rows of `inputs`."""
        blank, steps = unobserved(len(self.log_start), inputs)
        return kernels.Sweep(
            blank.kernel(),
            steps.rows,
            bounds=np.array([-1, len(inputs)], np.int64),  # the sequence has begun already
            log_starts=self.log_start[None],
            scores=np.empty(1),
            moves=self.moves(),
            stays=self.stays(),
            capacity=len(inputs),
            best=False,
        )

    def paths_after(
        self,
        message: kernels.Message,
        inputs: Array,
        n_paths: int,
        random_state: np.random.RandomState,
    ) -> Array:
        """Draw the states that follow a sequence's last message, shape (n_paths, len(inputs))."""
        sweep, n_steps = self.resumed(inputs), len(inputs)
        sweep.restore(message)
        sweep.advance(0, n_steps)
        paths = np.empty((n_paths, n_steps), np.min_scalar_type(len(self.log_start)))
        size = max(_BLOCK_CELLS // (n_steps * kernels.PATH_UNIFORMS), 1)
        for batch in np.split(paths, range(size, n_paths, size)):
            drawn, places = np.empty(batch.shape, np.int64), np.zeros((len(batch), 2), np.int64)
            uniforms = random_state.random_sample((*batch.shape, kernels.PATH_UNIFORMS))
            sweep.trace(0, n_steps, drawn, places, uniforms)
            batch[:] = drawn
        return paths

    def _go_forward(self, emission: Emission, data: Dataset, **uses: Array) -> float:
        return _possible(self.run(emission, data, lambda task: task.advance(**uses))[0])

    def _go_back(
        self, emission: Emission, data: Dataset, uses: kernels.Uses
    ) -> tuple[Array, list[Any]]:
        found = self._in_lockstep(emission, data, uses)
        return found or self.run(emission, data, functools.partial(Task.smooth, uses=uses))

    def _in_lockstep(
        self, emission: Emission, data: Dataset, uses: kernels.Uses
    ) -> tuple[Array, list[Any]] | None:
        if data.n_rows < _LEAST_LOCKSTEP_ROWS:
            return None
        return Overlaps(self.recursion(), emission, data, self.log_starts(data)).run(uses)


def unobserved(n_states: int, inputs: Array) -> tuple[Emission, Dataset]:
    """Return densities and rows that say nothing of the states, but have these `inputs`."""
    rows = np.hstack((np.zeros((len(inputs), n_states)), inputs))
    return Emission(n_states, rows.shape[1]), Dataset(rows, accept="any")


def _trace(paths: Array, random_state: np.random.RandomState | None, task: Task) -> None:
    places, uniforms = np.zeros((len(paths), 2), np.int64), None
    for start, stop in task.descending():
        if random_state is not None:
            uniforms = random_state.random_sample((len(paths), stop - start, kernels.PATH_UNIFORMS))
        task.sweep.trace(start, stop, paths, places, uniforms)


def _possible(scores: Array) -> float:
    score = float(scores.sum())
    check_possible(score)
    return score


def as_swept(chain: Chain) -> SweptChain:
    """Return any chain as one whose passes are sweeps, which can draw paths."""
    if isinstance(chain, SweptChain):
        return chain
    return SweptChain(chain.log_start, chain.log_transitions)
