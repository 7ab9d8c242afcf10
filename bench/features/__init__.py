"""The features that ``python -m bench features`` times, with a module for each table."""

import time
from collections.abc import Callable
from typing import NamedTuple

from bench.timing import Run


class Case(NamedTuple):
    """One cell of a table."""

    n_rows: int
    # Maps a number of rows to fastmix's job and the one beside it, which may be None.
    jobs: Callable
    limit: float | None = None  # the least gain over a peer, or the most cost over a counterpart


class Feature(NamedTuple):
    title: str
    beside: str  # a peer, or the feature's plain counterpart
    cases: tuple[Case, ...]


class Call:
    """A job that times a function. For a fit, `score` maps its value to the log-likelihood."""

    def __init__(self, function, score=lambda value: 0):
        self._function, self._score = function, score

    def __call__(self):
        start = time.process_time()
        value = self._function()
        seconds = time.process_time() - start
        self.log_likelihood = self._score(value)
        return Run([seconds], {})
