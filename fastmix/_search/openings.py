"""Other starts: each is a way to assign the rows to states."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment

from fastmix._core import independent, kmeans, starts
from fastmix._core.dataset import Data, Dataset
from fastmix._core.parameters import Parameters
from fastmix._core.validation import Array, as_random_state
from fastmix._search.contest import Contest, Proposal
from fastmix._search.features import Features, contexts, indicators, moving_mean

_ROUGH_ITERATIONS = 2
_MOST_TO_SWAP = 24  # states up to which every swap of two numbers is tried

Grouping = Callable[[np.random.RandomState], Array]


class Openings:
    """Proposes starts for a contest. `features` is None if the rows are symbols."""

    def __init__(
        self,
        contest: Contest,
        features: Features | None,
        random_state: np.random.RandomState,
        *,
        is_ordered: bool,
    ) -> None:
        self.contest, self.features, self.random_state = contest, features, random_state
        self.model, self.rows, self.is_ordered = contest.model, contest.rows, is_ordered
        # The numbering that the user has in mind, by row, with -1 where nothing says.
        self.numbering = self.rows.labels
        has_emissions = any(name in contest.given for name in self.model.family.layout())
        if self.numbering is None and has_emissions:
            self.numbering = self._nearest(contest.template)

    def guided(self) -> list[Proposal]:
        """Return the starts that follow the user's labels, starting values or zeros."""
        groupings: list[Grouping] = []
        if self.rows.labels is not None:
            groupings.append(self._like_labelled_rows)
        elif self.numbering is not None:
            groupings.append(lambda _: np.maximum(np.asarray(self.numbering), 0))
        if self.is_ordered:
            groupings.append(lambda _: self._renumbered(self._time_slices()))
        return [self._proposal(grouping) for grouping in groupings]

    def designed(self) -> list[Proposal]:
        """Return a start from thorough k-means on each view of the rows."""
        features, family = self.features, self.model.family
        views: list[Callable[[], Array]] = []
        if features is None:
            symbols, bounds = np.asarray(family.symbols(self.rows)), self.rows.bounds
            if self.model.structure.sequential:
                views.append(lambda: contexts(symbols, bounds))
                views.append(lambda: np.sqrt(moving_mean(indicators(symbols), bounds)))
        else:
            views.append(lambda: features.values)
            if self.model.structure.sequential:
                views += [lambda: features.levels, lambda: features.loudness]
        proposals = [self._proposal(functools.partial(self._clusters, view)) for view in views]
        if family.is_heavy_tailed and features is not None:
            proposals.insert(0, self._proposal(self._clusters_without_outliers))
        if family.n_mix > 1 and features is not None:
            proposals.append(self._proposal(self._components_by_context))
        return proposals

    def rough(self, n_starts: int) -> list[Proposal]:
        """Return starts from barely refined k-means, which differ from each other."""
        features = self.features
        if features is None:
            return []

        def grouping(random_state: np.random.RandomState) -> Array:
            rows, n = Dataset(features.values, self.rows.weights), self.model.n_states
            return self._renumbered(
                kmeans.kmeans(rows, n, random_state, _ROUGH_ITERATIONS).clusters
            )

        return [self._proposal(grouping) for _ in range(n_starts)]

    def own(self, settings: Parameters, data: Data, restarts: range) -> list[Proposal]:
        """Return the model's own starts from `settings`: its defaults and what the user gave."""
        # A sample may lack the highest symbol, and random starts cost little on all the data.
        rows = data if self.features is None else self.rows
        start = functools.partial(self.model.start, settings, rows)
        return [self._seeded(functools.partial(start, restart=restart)) for restart in restarts]

    def from_states(self, states: Array) -> Proposal:
        """Return the start from an assignment."""
        return self._proposal(lambda _: states)

    def _seeded(self, start: Callable[[np.random.RandomState], Parameters]) -> Proposal:
        seed = int(self.random_state.randint(2**31))  # now, so that threads' order cannot matter
        return lambda: start(as_random_state(seed))

    def _proposal(self, grouping: Grouping) -> Proposal:
        def start(random_state: np.random.RandomState) -> Parameters:
            states = self.contest.with_labels(grouping(random_state).astype(np.int64))
            return self.contest.parameters_of(self._subdivided(states, random_state))

        return self._seeded(start)

    def _kmeans(
        self, values: Array, weights: Array | None, n: int, random_state: np.random.RandomState
    ) -> Array:
        return starts.thorough_kmeans(Dataset(values, weights), n, random_state).clusters

    def _clusters(self, view: Callable[[], Array], random_state: np.random.RandomState) -> Array:
        n = self.model.n_states
        return self._renumbered(self._kmeans(view(), self.rows.weights, n, random_state))

    def _clusters_without_outliers(self, random_state: np.random.RandomState) -> Array:
        assert self.features is not None
        rows, n = Dataset(self.features.values, self.rows.weights), self.model.n_states
        return self._renumbered(starts.trimmed_kmeans(rows, n, random_state, n_init=1).clusters)

    def _subdivided(self, states: Array, random_state: np.random.RandomState) -> Array:
        """Return each row's component, where a state has several."""
        n_mix, weights = self.model.family.n_mix, self.rows.weights
        components = states * n_mix
        if n_mix > 1 and self.features is not None:
            for state in range(self.model.n_states):
                members = np.flatnonzero(states == state)
                if len(members) >= n_mix:
                    own = None if weights is None else weights[members]
                    values = self.features.values[members]
                    components[members] += self._kmeans(values, own, n_mix, random_state)
        return components

    def _components_by_context(self, random_state: np.random.RandomState) -> Array:
        """Cluster the rows into components, and group those into states by when they occur."""
        assert self.features is not None
        n, weights = self.model.n_states, self.rows.weights
        found = self._kmeans(
            self.features.values, weights, n * self.model.family.n_mix, random_state
        )
        context = contexts(found.astype(np.int64), self.rows.bounds)
        return self._renumbered(self._kmeans(context, weights, n, random_state))

    def _nearest(self, parameters: Parameters) -> Array:
        return self.model.family.nearest_states(parameters, self.rows)

    def _like_labelled_rows(self, random_state: np.random.RandomState) -> Array:
        """Give each row the state whose labelled rows it resembles, or else the own start's."""
        labels, template = np.asarray(self.rows.labels), self.contest.template
        is_named = np.bincount(labels + 1, minlength=self.model.n_states + 1)[1:] > 0
        nearest = np.maximum(self._nearest(template), 0)
        if self.model.family.n_mix > 1:
            return nearest
        states = np.where((labels < 0) & ~is_named[nearest], nearest, labels)
        summary = self.model.family.summarise(template, self.contest.assignment(states))
        fitted = self.model.family.update(template, summary, frozenset(self.contest.given))
        found = self._nearest({**template, **fitted})
        return np.where(found < 0, nearest, found)

    def _time_slices(self) -> Array:
        bounds = self.rows.bounds
        lengths = np.diff(bounds)
        elapsed = np.arange(self.rows.n_rows) - np.repeat(bounds[:-1], lengths)
        return elapsed * self.model.n_states // np.repeat(lengths, lengths)

    def _renumbered(self, states: Array) -> Array:
        """Number the states as the user's labels, emissions or structure do."""
        n = self.model.n_states
        if self.numbering is not None:
            return matching_numbers(states, self.numbering, n)[states]
        if not self.is_ordered and not self.contest.given:
            return states
        if self.is_ordered:
            states = matching_numbers(states, self._time_slices(), n)[states]
        if n > _MOST_TO_SWAP:
            return states
        structure, template = self.model.structure, self.contest.template
        summary = structure.summarise(independent.Assignment(self.rows, n, states))
        order = np.arange(n)
        highest = structure.agreement(template, summary)
        for _ in range(n):
            before = highest
            for pair in map(list, itertools.combinations(range(n), 2)):
                swapped = order.copy()
                swapped[pair] = order[pair[::-1]]
                agreement = structure.agreement(template, structure.reordered(summary, swapped))
                if agreement > highest:
                    order, highest = swapped, agreement
            if highest == before:
                break
        return np.argsort(order)[states]


def matching_numbers(states: Array, numbering: Array, n_states: int) -> Array:
    """Return the number for each state that agrees with `numbering` in the most rows."""
    known = numbering >= 0
    pairs = np.bincount(states[known] * n_states + numbering[known], minlength=n_states**2)
    return linear_sum_assignment(pairs.reshape(n_states, n_states), maximize=True)[1]
