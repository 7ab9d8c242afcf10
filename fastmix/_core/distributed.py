"""Rows in a Dask array. Each pass is one task for each block, on Dask's own scheduler."""

import copy
import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastmix._core.dataset import Data, Dataset, Result, as_readable
from fastmix._core.validation import Array
from fastmix._extras import require

# A fit that is not given its start brings at most about this many rows to the client.
SAMPLE_ROWS = 100_000


def is_dask_array(X: Any) -> bool:
    """Tell a Dask array without importing Dask."""
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(X, module.Array)


class DaskDataset(Data):
    """A Dask array, in blocks of whole rows and, if `sequential`, of whole sequences."""

    def __init__(
        self,
        X: Any,
        weights: Array | None,
        labels: Array | None,
        bounds: Array | None,
        accept: str,
        sequential: bool,
    ) -> None:
        self.weights, self.labels, self.accept = weights, labels, accept
        self.bounds = np.array((0, X.shape[0]), np.int64) if bounds is None else bounds
        edges = np.cumsum((0, *X.chunks[0]))
        if sequential:
            edges = self.bounds[np.searchsorted(self.bounds, edges)]
        self.edges = np.unique(edges).tolist()
        self.X = X.rechunk((tuple(np.diff(self.edges).tolist()), X.shape[1]))
        self.sequential = sequential

    @functools.cached_property
    def _details(self) -> list[Any]:
        """Each block's first row, weights, labels and bounds, sent to the workers only once."""
        dask, details = require("dask", "dask"), []
        for start, stop in itertools.pairwise(self.edges):
            first, last = np.searchsorted(self.bounds, (start, stop))
            bounds = self.bounds[first : last + 1] - start if self.sequential else None
            details.append((start, *self._annotations(slice(start, stop)), bounds, self.accept))
        if self.weights is None and self.labels is None:
            return details
        return list(dask.persist(*(dask.delayed(tuple)(block) for block in details)))

    def _tasks(self, function: Callable[[Dataset], Any]) -> list[Any]:
        dask = require("dask", "dask")
        shared = dask.delayed(_Call(function))  # so that the graph holds the parameters once
        blocks = zip(self.X.to_delayed().ravel(), self._details, strict=True)
        return [dask.delayed(_run)(shared, block, details) for block, details in blocks]

    def map(self, function: Callable[[Dataset], Result]) -> list[Result]:
        """Apply `function` to each block, wherever it lies."""
        return list(require("dask", "dask").compute(*self._tasks(function)))

    def parts(self) -> Iterator[Dataset]:
        """Bring each block to this process in turn."""
        for start, stop in itertools.pairwise(self.edges):
            own = np.union1d(self.bounds.clip(start, stop), (start, stop)) - start
            yield self.take(slice(start, stop)).replace(bounds=own)

    def map_rows(
        self, function: Callable[[Dataset], tuple[float, Array]], dtype: DTypeLike, *row_shape: int
    ) -> tuple[Any, Any]:
        """Return the total and the rows as Dask arrays, which are not yet computed."""
        array = require("dask.array", "dask")
        tasks = self._tasks(copy.deepcopy(function))  # the model may be edited meanwhile
        totals = [array.from_delayed(task[0], (), float) for task in tasks]
        rows = [
            array.from_delayed(task[1], (size, *row_shape), dtype)
            for task, size in zip(tasks, self.X.chunks[0], strict=True)
        ]
        return array.stack(totals).sum(), array.concatenate(rows)

    def sample(self, random_state: np.random.RandomState) -> Dataset:
        """Bring a sample of the rows to this process."""
        if self.n_rows <= SAMPLE_ROWS:
            return self.take(slice(None))
        return self.draw(SAMPLE_ROWS, random_state)

    def of_columns(self, columns: slice) -> "DaskDataset":
        """Return the same rows with only some of the columns."""
        X = self.X[:, columns]
        return DaskDataset(X, self.weights, self.labels, self.bounds, self.accept, self.sequential)

    def take(self, index: Array | slice) -> Dataset:
        """Bring some of the rows to this process, as one sequence."""
        rows = as_readable(self.X[index].compute())
        return Dataset(rows, *self._annotations(index), accept=self.accept)


class _Call:
    """Hides a function's arguments from Dask, which would search them for tasks."""

    def __init__(self, function: Callable[[Dataset], Any]) -> None:
        self.function = function


def _run(call: _Call, block: Array, details: tuple[Any, ...]) -> Any:
    start, *arguments = details
    try:
        return call.function(Dataset(as_readable(np.asanyarray(block)), *arguments))
    except ValueError as error:  # kernels count rows from the start of their block
        message = re.sub(r"(?<=at row )\d+", lambda row: str(start + int(row[0])), str(error))
        error.args = (message,)
        raise
