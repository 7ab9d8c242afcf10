"""The base of families that start from one M-step on clusters of the rows."""

import numpy as np

from fastmix._core import independent, starts
from fastmix._core.dataset import Data
from fastmix._core.independent import Assignment
from fastmix._core.parameters import NotNegative, Parameters, Role
from fastmix._core.parts import Family, Start
from fastmix._core.statistics import NO_DATA
from fastmix._core.validation import Array


class Clustered(Family):
    """A family whose M-step needs parameters from which to measure the rows."""

    def neutral(self, given: Parameters, data: Data, n_states: int) -> Parameters:
        """Return parameters that suit all the rows, and are the same in every state."""
        raise NotImplementedError

    def features(self, X: Array) -> Array:
        """Return real columns in which the states of complete rows look roughly Gaussian."""
        return X

    def start(self, given: Parameters, start: Start) -> Parameters:
        """Fit the states to clusters: those of the values that are given, or else of k-means."""
        neutral = self.neutral(given, start.data, start.n_states)
        first, layout = {**neutral, **given}, self.layout()
        hints = frozenset(n for n in given if n in layout and layout[n].role is Role.LEARNED)
        if any(layout[name].role is Role.LEARNED for name in neutral.keys() - hints):
            rows, n = start.data.sample(start.random_state), start.n_states
            if hints:
                emission = self.pack(first, missing=rows.accept == "missing")
                scores = independent.rows("log_densities", emission, rows)
                assignment = starts.softened(rows, scores.argmax(axis=1), n)
            else:
                assignment = starts.soft_clusters(
                    rows, self.features, n, start.random_state, start.restart
                )
            first.update(fitted_to(self, assignment, first, hints))
        return {name: value for name, value in first.items() if name not in given}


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
