"""The one fit, on values: plain EM from each start, the search, or both in turn."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from fastmix._core.dataset import Data
from fastmix._core.em import Climb, Fit, Loop, is_better
from fastmix._kernels import kernels
from fastmix._progress import progress_bar
from fastmix._search import Incumbent, Task, search
from fastmix._search.trials import Tick

FEWEST_ITERATIONS = 10  # under a lower limit, the user is counting steps, and there is no search
_MOST_REPEATS = 1e9  # whole weights below this count rows
_SAME_FIT = 0.05  # nats; a repair that gains less over a closely converged run is that run


def fit(task: Task) -> Fit:
    """Return the best fit."""
    is_fixed = task.n_iter < FEWEST_ITERATIONS or task.model.is_started(task.given)
    effort = None if is_fixed else task.effort
    with _ticks(task.progress) as tick:
        if effort is None:
            return _plain(task, task.tol, tick)[0]
        if effort.repairs:
            assert task.usual_tol is not None
            asked, usual = _plain(task, task.usual_tol, tick)
            found = search(task, usual, tick)
            if found is None or _has_caught_up(task, asked, usual.fit, found):
                return asked
        else:
            found = search(task, None, tick)
    assert found is not None
    task.watcher.searched(found.history)
    return found


def _has_caught_up(task: Task, asked: Fit, usual: Fit, repaired: Fit) -> bool:
    """Return whether plain EM, under a tolerance below the usual, did as well as the repair."""
    reached = repaired.history[-1] - _SAME_FIT * task.row_weight
    return usual.history[-1] < reached <= asked.history[-1]


def _plain(task: Task, usual_tol: float, tick: Tick) -> tuple[Fit, Incumbent]:
    """Run EM from each start. Return the first of the best, under both tolerances."""
    model, data, settings = task.model, task.data, {**task.defaults, **task.given}
    best: dict[float, tuple[float, Fit]] = {}
    loop, work = None, 0
    for restart in range(task.n_init):
        report = _both(task.watcher.begin(restart), tick)
        start = (
            task.start() if task.start else model.start(settings, data, task.random_state, restart)
        )
        loop = loop or Loop(model, data, start)
        climb = Climb(loop, start, task.measure, report, task.previous)
        for tol in sorted({task.tol, usual_tol}, reverse=True):
            converged = climb.iterate(task.n_iter, tol, task.rounding, task.projects)
            history, reached = climb.history, 0.0
            if task.n_init > 1 and history:
                reached = climb.objective if task.measure is None else history[-1]
            if not restart or is_better(reached, than=best[tol][0]):
                best[tol] = reached, Fit(start, climb.last, history, converged)
            if tol == usual_tol:
                work += climb.n_passes * loop.work
            if tol == task.tol:
                task.watcher.end(converged)
                climb.report = tick
    assert loop is not None
    return best[task.tol][1], Incumbent(best[usual_tol][1], loop, work / task.n_init)


class Run:
    """Plain EM from a task's complete start, which can `advance` together with others."""

    def __init__(self, task: Task) -> None:
        self.task, model, data = task, task.model, task.data
        self.start = model.start({**task.defaults, **task.given}, data, task.random_state)
        self.climb = Climb(Loop(model, data, self.start), self.start, task.measure)

    def finished(self) -> Fit:
        """Take any steps that remain."""
        task, climb = self.task, self.climb
        has_converged = climb.iterate(task.n_iter, task.tol, task.rounding)
        return Fit(self.start, climb.last, climb.history, has_converged)


def advance(runs: list[Run]) -> None:
    """Take the steps of runs that have the same rules, in one call without the GIL."""
    if runs:
        task, climbs = runs[0].task, [run.climb for run in runs]
        with suppress(ValueError):  # which the run that failed raises again when it is finished
            kernels.iterate_each(climbs, task.n_iter, task.tol, task.rounding)


def _both(first: Tick, second: Tick) -> Tick:
    if first is None or second is None:
        return first or second

    def report(value: float) -> None:
        first(value)
        second(value)

    return report


@contextmanager
def _ticks(show: bool) -> Iterator[Tick]:
    """Yield a function that advances a progress bar, if one is to be shown."""
    if not show:
        yield None
        return
    iterations = iter(progress_bar(itertools.count(), "EM", show=True))
    try:
        yield lambda _: next(iterations)
    finally:
        iterations.close()  # type: ignore[attr-defined]


def row_weight(data: Data) -> float:
    """Return the sample weight that counts as one row, for models that ignore the weights' unit."""
    weights = data.weights
    if weights is None or (weights.max() < _MOST_REPEATS and not (weights % 1).any()):
        return 1.0
    return data.total_weight / np.count_nonzero(weights)
