"""The base of families that start from one M-step on clusters of the rows."""

import numpy as np

from fastmix._core import starts
from fastmix._core.dataset import Data
from fastmix._core.independent import Assignment
from fastmix._core.parameters import COLUMNS, Layout, NotNegative, Parameters, Positive, Role
from fastmix._core.parts import ROW_WEIGHT, Batch, Collapse, Family, Guard, Start
from fastmix._core.statistics import NO_DATA, Summary
from fastmix._core.validation import Array
from fastmix.families._floors import has_ties, revised_floors, rounding_floors
from fastmix.families._regularisers import FLOOR, TRUSTED_ROWS

_FAIR_SHARE = 1 / 3  # of an average state's rows


class Clustered(Family):
    """A family whose M-step needs parameters from which to measure the rows."""

    def neutral(self, given: Parameters, data: Data, n_states: int) -> Parameters:
        """Return parameters that suit all the rows, and are the same in every state."""
        raise NotImplementedError

    def start(self, given: Parameters, start: Start) -> Parameters:
        """Fit the states to clusters: those of the values that are given, or else of k-means."""
        neutral = self.neutral(given, start.data, start.n_states)
        first, layout = {**neutral, **given}, self.layout()
        hints = frozenset(n for n in given if n in layout and layout[n].role is Role.LEARNED)
        if any(layout[name].role is Role.LEARNED for name in neutral.keys() - hints):
            rows, n = starts.few_rows(start.data, start.random_state), start.n_states
            if hints:
                assignment = starts.softened(rows, self.nearest_states(first, rows), n)
            else:
                assignment = starts.soft_clusters(
                    rows, self.features, n, start.random_state, start.restart
                )
            first.update(fitted_to(self, assignment, first, hints))
        return {name: value for name, value in first.items() if name not in given}


class Peaked(Clustered):
    """A family whose likelihood has no bound, since a state can shrink onto a few rows."""

    def layout(self) -> Layout:
        return {ROW_WEIGHT: Positive((), Role.FIXED)}

    def peaks(self, parameters: Parameters, summary: Summary) -> tuple[Array, Array, Array]:
        """Return, for each state and column, what tells whether it has shrunk.

        That is the weight of its rows, its log-density at its peak apart from a constant, and
        whether only a limit keeps that from rising.
        """
        raise NotImplementedError

    def fewest_rows(self, parameters: Parameters) -> int:
        """Return how many rows a state needs to be trusted."""
        return TRUSTED_ROWS

    def floors_for(self, data: Data) -> Parameters:
        """Return the fixed parameters that keep the likelihood bounded."""
        return {}

    @property
    def guard(self) -> Guard:
        return PeakGuard(self)


class PeakGuard(Guard):
    """Credits a state that is small or at a limit with the peak of the narrowest other one."""

    def __init__(self, family: Peaked) -> None:
        self.family = family

    def floors(self, data: Data) -> Parameters:
        return self.family.floors_for(data)

    def fewest_rows(self, parameters: Parameters) -> int:
        return self.family.fewest_rows(parameters)

    def collapse(self, parameters: Parameters, summary: Summary) -> Collapse:
        counts, peaks, is_limited = self.family.peaks(parameters, summary)
        fewest = self.fewest_rows(parameters) * parameters.get(ROW_WEIGHT, 1.0)
        # In a table of a few dozen rows, a fair share of them is as much as any state has.
        is_small = counts < np.clip(_FAIR_SHARE * counts.mean(axis=0), fewest / 2, fewest)
        is_sound = ~(is_limited | is_small)
        highest = np.where(is_sound, peaks, -np.inf).max(axis=0)
        gains = np.maximum(peaks - np.where(is_sound.any(axis=0), highest, peaks), 0)
        return Collapse(int(np.count_nonzero(is_small.all(axis=1))), float((counts * gains).sum()))


class Floored(Peaked):
    """Independent columns, whose states are no narrower than the rounding of their values.

    A floor of zero is that of a column which is not rounded.
    """

    def layout(self) -> Layout:
        return {FLOOR: NotNegative((COLUMNS,), Role.FIXED), **super().layout()}

    def defaults(self, data: Data, n_states: int) -> Parameters:
        return {FLOOR: _floors_of(data)}

    def is_constant(self, parameters: Parameters) -> Array:
        """Return the columns in which every state has shrunk onto one value."""
        raise NotImplementedError

    def floors(self, parameters: Parameters) -> Array:
        """Return each column's floor. Models that earlier versions saved have none."""
        return parameters.get(FLOOR, np.zeros(parameters["means"].shape[1]))

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch
    ) -> tuple[Parameters, Summary]:
        floors, was_constant = self.floors(parameters), self.is_constant(parameters)
        return {FLOOR: revised_floors(floors, was_constant, batch.data, _floors_of)}, past


def _floors_of(data: Data) -> Array:
    # A row with a weight may stand for repeats.
    is_rounded = True if data.weights is not None else has_ties(data)
    return rounding_floors(starts.spread_of(data).gaps) * is_rounded


def fitted_to(
    family: Family, assignment: Assignment, parameters: Parameters, frozen: frozenset[str]
) -> Parameters:
    """Return the M-step of a sample, with no zero that would rule out the other rows."""
    summary = family.summarise(parameters, assignment)
    found = dict(family.update(parameters, summary, frozen))
    for name, constraint in family.layout().items():
        if isinstance(constraint, NotNegative) and constraint.evidence and name in found:
            everywhere = np.ones(found[name].shape, bool)
            found[name] = constraint.raised(found[name], everywhere, summary[constraint.evidence])
    return found


def averages(totals: Array, weights: Array, previous: Array) -> Array:
    """Return `totals` over `weights`. Where there are no data, the `previous` values stay."""
    seen = weights > NO_DATA
    return np.where(seen, totals / np.where(seen, weights, 1), previous)


def in_each_state(values: Array, n_states: int) -> Array:
    """Return a copy of the `values` for each state."""
    return np.repeat(values[None], n_states, axis=0)
