"""The groups of a mixture's rows, which the engine reads as sequences."""

import dataclasses

import numpy as np

from fastmix._composed.engine_table import engine_rows
from fastmix._composed.table import Reader
from fastmix._core.dataset import Data
from fastmix._core.distributed import is_dask_array
from fastmix._core.validation import Array


@dataclasses.dataclass
class Groups:
    """The group of each row of a table. Groups are numbered in the order of their first rows.

    Attributes
    ----------
    numbers : ndarray of shape (n_rows,)
    firsts : ndarray of shape (n_groups,)
        Each group's first row.
    """

    reader: Reader

    def __post_init__(self) -> None:
        assert self.reader.design.group is not None
        edges, ids = self.reader.runs(self.reader.design.group)
        known: dict[object, int] = {}
        numbers = np.array([known.setdefault(name, len(known)) for name in ids])
        self.ids, self.are_together = list(known), len(known) == len(ids)
        self.numbers = numbers.repeat(np.diff(edges))
        self.firsts = edges[np.unique(numbers, return_index=True)[1]]

    def check_weight_inputs(self) -> None:
        """Raise if an input of the weights differs between the rows of a group."""
        design = self.reader.design
        for column in design.start_inputs:
            cells = self.reader.input(column)
            if (differs := abs(cells - cells[self.firsts][self.numbers]) > 0).any():
                raise ValueError(
                    f"Column {design.labels[column]!r} {self._disagreement(differs, self.firsts)}, "
                    "but a group has one set of weights. Give weight_inputs a value for the whole "
                    "group, such as its first or its mean."
                )

    def shared_labels(self, labels: Array) -> Array:
        """Return labels in which one known row makes its whole group known."""
        rows = self.firsts.copy()
        known = np.flatnonzero(labels >= 0)[::-1]
        rows[self.numbers[known]] = known
        shared = labels[rows][self.numbers]
        if (differs := (labels >= 0) & (labels != shared)).any():
            raise ValueError(
                f"labels {self._disagreement(differs, rows)}, but a group has one component."
            )
        return shared

    def _disagreement(self, differs: Array, references: Array) -> str:
        row = differs.argmax()
        group = self.numbers[row]
        return f"differs between rows {references[group]} and {row} of group {self.ids[group]!r}"


def grouped_rows(
    reader: Reader, *, weights: Array | None, labels: Array | None, accept: str, for_training: bool
) -> Data:
    """Return the engine's table, with a sequence for each group."""
    groups = Groups(reader)
    groups.check_weight_inputs()
    if is_dask_array(reader.X) and not groups.are_together:
        raise ValueError(
            "In a Dask array, the rows of each group must be together, so that one worker has "
            "them. Sort the rows by group."
        )
    bounds = np.concatenate(([0], np.bincount(groups.numbers).cumsum()))
    data = engine_rows(  # in the user's order, so that errors name the user's rows
        reader.numbers(weights),
        reader.design,
        bounds,
        weights=weights,
        labels=None if labels is None else groups.shared_labels(labels),
        accept=accept,
        sequential=True,
        for_training=for_training,
    )
    if not groups.are_together:
        order = np.argsort(groups.numbers, kind="stable")
        data = data.take(order).replace(bounds=bounds)
        data.table_rows = order
    data.is_grouped = True
    return data
