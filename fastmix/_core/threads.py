"""A thread pool for kernels that release the GIL.

How work is cut up and merged never depends on the number of threads, so results do not either.
"""

import contextvars
import functools
import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

import joblib

from fastmix._core.validation import check_integer
from fastmix._kernels import interrupt, kernels

Item = TypeVar("Item")
Result = TypeVar("Result")

# In multiplications. A smaller task would cost about as much to hand over as to do.
_TASK_WORK = 6_000_000
_MOST_TASKS = 64

_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)
_available_cores = functools.cache(joblib.cpu_count)


def thread_count() -> int:
    """Return how many threads a call made here would use."""
    if limit := _limit.get():
        return limit
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(setting) if setting.isdecimal() else 0) or _available_cores()


@contextmanager
def threads(n_threads: int) -> Iterator[None]:
    """Set how many threads fastmix uses inside a ``with`` block, in the calling thread.

    Parameters
    ----------
    n_threads : int
        Overrides ``OMP_NUM_THREADS`` and the number of cores. Results do not depend on it.
    """
    check_integer("n_threads", n_threads, 1)
    token = _limit.set(int(n_threads))
    try:
        yield
    finally:
        _limit.reset(token)


class _Job(Generic[Item, Result]):
    """Items that any thread may claim. `finished` is released after the last, or a failure."""

    def __init__(self, function: Callable[[Item], Result], items: list[Item]) -> None:
        self.function, self.items = function, items
        self.results: dict[int, Result] = {}
        self.failures: list[BaseException] = []
        self.unclaimed = itertools.count()
        self.n_finished = itertools.count(1)
        self.finished = threading.Semaphore(0)

    def work(self) -> None:
        try:
            interrupt.current.failures = self.failures
            while not self.failures and (index := next(self.unclaimed)) < len(self.items):
                self.results[index] = self.function(self.items[index])
                if next(self.n_finished) == len(self.items):
                    self.finished.release()
        except BaseException as error:
            self.failures.append(error)
            self.finished.release()
        finally:
            interrupt.current.failures = None


class _Pool:
    def __init__(self) -> None:
        self.requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.size = 0

    def invite(self, job: _Job[Item, Result], n_helpers: int) -> None:
        with suppress(RuntimeError):  # no memory or quota for another thread: fewer will do
            while self.size < n_helpers:
                threading.Thread(target=self.serve, name="fastmix", daemon=True).start()
                self.size += 1
        for _ in range(min(n_helpers, self.size)):
            self.requests.put(functools.partial(contextvars.copy_context().run, job.work))

    def serve(self) -> None:
        while True:
            self.requests.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=functools.partial(_Pool.__init__, _pool))


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return ``[function(item) for item in items]``. Nested calls run in their own thread."""
    items = list(items)
    if len(items) == 1:
        return [function(items[0])]
    if not items or interrupt.current.failures is not None or thread_count() == 1:
        return [function(item) for item in items]
    job = _Job(function, items)
    try:
        _pool.invite(job, min(thread_count(), len(items)) - 1)
        job.work()
        while not job.finished.acquire(timeout=0.2):  # Windows delivers Ctrl-C between waits
            pass
    except BaseException as error:
        job.failures.insert(0, error)
    if job.failures:
        raise job.failures[0]
    return [job.results[index] for index in range(len(items))]


def is_one_task(work: int) -> bool:
    """Return whether so many multiplications are too few to share among threads."""
    return work < 2 * _TASK_WORK


def ranges(n_items: int, work: int, most: int = _MOST_TASKS) -> list[tuple[int, int]]:
    """Cut items into a range for each task. A power of two of them shares out evenly."""
    if is_one_task(work):
        return [(0, n_items)]
    # Each task starts with empty sums and takes the GIL twice, so past eight they grow first.
    wanted = max(min(work // _TASK_WORK, 8), work // (8 * _TASK_WORK))
    most = min(most, n_items, _MOST_TASKS)
    n_tasks = 1 << max(min(wanted, most).bit_length() - 1, 0)
    whole = 8 * n_tasks
    cuts = [*range(0, whole + 1, 8)]
    if 8 <= n_tasks <= most // 2:  # the last ones are shorter, so that threads finish together
        cuts[-3:] = [whole - left for left in (16, 12, 8, 6, 4, 3, 2, 1, 0)]
    return list(itertools.pairwise(dict.fromkeys(n_items * cut // whole for cut in cuts)))


def spans(n_rows: int, work_per_row: int, most: int = _MOST_TASKS) -> list[tuple[int, int]]:
    """Cut rows into a range of whole tiles for each task."""
    if is_one_task(n_rows * work_per_row):
        return [(0, n_rows)]
    tile = kernels.TILE_ROWS
    tiles = ranges(-(-n_rows // tile), n_rows * work_per_row, most)
    return [(first * tile, min(stop * tile, n_rows)) for first, stop in tiles]
