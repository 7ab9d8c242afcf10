"""Other starts: each is a way to assign the rows to states, or one of the model's own."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from fastmix._core import kmeans, starts
from fastmix._core.dataset import Dataset
from fastmix._core.em import Loop
from fastmix._core.independent import Assignment
from fastmix._core.online import reopened
from fastmix._core.parameters import Parameters
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix._search import blocks, numbering
from fastmix._search.features import Features, contexts, indicators, moving_mean
from fastmix._search.settings import Task

_ROUGH_ITERATIONS, _VIEW_ITERATIONS = 2, 10  # of k-means

# Returns parameters, or None if they would repeat an earlier start.
Proposal = Callable[[], Parameters | None]


class Starts:
    """Proposes starts on some `rows`. `template` has every parameter, and follows the best fit's.

    Attributes
    ----------
    features : Features or None
        None if the rows are symbols.
    is_ordered : bool
        Whether the structure's zeros tell the states apart.
    """

    def __init__(
        self,
        task: Task,
        rows: Dataset,
        template: Parameters,
        generator: Callable[[], np.random.RandomState],
        loop_for: Callable[[Parameters], Loop],
    ) -> None:
        self.loop_for = loop_for
        self.task, self.model, self.rows, self.template = task, task.model, rows, template
        self.generator, self.given, family = generator, task.given, task.model.family
        self.symbols = family.symbols(rows)
        self.features = None
        if self.symbols is None:
            self.features = Features(family, rows, starts.spread_of(task.data))
        self.is_ordered = numbering.is_ordered(self.model, template)
        # The state that the user has in mind for each row, with -1 where nothing says.
        self.intended = rows.labels
        if self.intended is None and self.given and self.given.keys() & family.layout().keys():
            self.intended = family.nearest_states(template, rows)
        self.fixed: Parameters = {}  # defaults that the search has changed
        self._seen: set[tuple[int, ...]] = set()

    def guided(self) -> Iterator[Proposal]:
        """Yield the starts that follow the user's labels, starting values or zeros."""
        if self.rows.labels is not None:
            yield lambda: self.from_states(self._like_labelled_rows())
        elif (intended := self.intended) is not None:
            yield lambda: self.from_states(np.maximum(intended, 0))
        if self.is_ordered:
            yield lambda: self.renumbered(numbering.time_slices(self.rows, self.model.n_states))
        if self.is_ordered and self.intended is None:
            yield from self._in_blocks()

    def _in_blocks(self) -> Iterator[Proposal]:
        own, bounds = blocks.blocks_of(self.model, self.template), self.rows.bounds
        if not 1 < len(own) < len(bounds):
            return
        if self.features is not None:
            values = self.features.standard
        else:
            values = contexts(np.asarray(self.symbols), bounds)

        def cluster(rows: Array, n: int) -> Array:
            return kmeans.kmeans(Dataset(rows), n, self.generator(), _VIEW_ITERATIONS).clusters

        def start(n_kinds: int) -> Parameters:
            states = blocks.states_in_blocks(values, bounds, own, n_kinds, cluster)
            return self.from_states(
                numbering.suiting_the_structure(self.model, self.template, self.rows, states)
            )

        # The blocks may all have the same kinds of row, or each have its own.
        for n_kinds in [len(own[0]), self.model.n_states] * len(own):
            yield functools.partial(start, n_kinds)

    def own(self, restart: int) -> Parameters:
        """Return one of the model's own starts."""
        # A sample may lack the highest symbol, and random starts cost little on all the data.
        rows = self.task.data if self.features is None else self.rows
        settings = {**self.task.defaults, **self.fixed, **self.given}
        return self.model.start(settings, rows, self.generator(), restart)

    def further(self, first_restart: int, draws_early: bool) -> Iterator[Proposal]:
        """Yield a start from each view of the rows, and then ever more that are partly random."""
        own = (functools.partial(self.own, restart) for restart in itertools.count(first_restart))
        if self.model.n_states * self.model.family.n_mix == 1:
            yield from own
        for grouping in self._groupings():
            yield lambda grouping=grouping: self.renumbered(grouping())  # type: ignore[misc]
            if draws_early:
                yield self.at_random
        while True:
            yield next(own)
            if self.features is not None:
                yield from (
                    self.from_few_rows,
                    self.at_random,
                    self.from_few_rows,
                    self.in_standard_units,
                )

    def _groupings(self) -> Iterator[Callable[[], Array]]:
        features, symbols, bounds = self.features, self.symbols, self.rows.bounds
        is_chain, n = self.model.structure.sequential, self.model.n_states
        if features is None:
            if is_chain and symbols is not None:
                yield lambda: self._kmeans(contexts(symbols, bounds))
                yield lambda: self._kmeans(np.sqrt(moving_mean(indicators(symbols), bounds)))
            return
        if self.model.family.n_mix > 1:
            yield lambda: self._by_context(features.standard)
        if self.model.family.is_heavy_tailed:
            rows = Dataset(features.standard, self.rows.weights)
            yield lambda: starts.trimmed_kmeans(rows, n, self.generator(), n_init=1).clusters
        if is_chain:
            yield lambda: self._kmeans(features.levels())
            yield lambda: self._kmeans(features.loudness())
        yield lambda: self._kmeans(features.standard)

    def _kmeans(
        self, values: Array, n: int = 0, n_iter: int = _VIEW_ITERATIONS, rows: Array | None = None
    ) -> Array:
        weights = self.rows.weights
        if rows is not None:
            values, weights = values[rows], None if weights is None else weights[rows]
        data = Dataset(values, weights)
        return kmeans.kmeans(data, n or self.model.n_states, self.generator(), n_iter).clusters

    def in_standard_units(self) -> Parameters | None:
        """Return a start from barely refined k-means, which differs each time."""
        assert self.features is not None
        return self.renumbered(self._kmeans(self.features.standard, n_iter=_ROUGH_ITERATIONS))

    def at_random(self) -> Parameters | None:
        """Return a start from a random assignment, since states such as lines are not clusters."""
        return self.renumbered(self.generator().randint(self.model.n_states, size=self.rows.n_rows))

    def from_few_rows(self) -> Parameters | None:
        """Return a start in which each state has just enough random rows to be determined."""
        if self.is_ordered or self.given or self.intended is not None:
            return self.at_random()  # the numbering needs every row's state
        n, n_each = self.model.n_states, self.rows.n_features + 1
        chosen = self.generator().permutation(self.rows.n_rows)[: n * n_each]
        states = np.full(self.rows.n_rows, -1, np.int32)
        states[chosen] = np.arange(len(chosen)) % n
        return self.from_states(states)

    def _by_context(self, values: Array) -> Array:
        """Cluster the rows into components, and group those into states by when they occur."""
        found = self._kmeans(values, self.model.n_states * self.model.family.n_mix)
        return self._kmeans(contexts(found.astype(np.int64), self.rows.bounds))

    def _like_labelled_rows(self) -> Array:
        """Give each row the state whose labelled rows it resembles, or else the own start's."""
        family, labels, template = self.model.family, np.asarray(self.rows.labels), self.template
        is_named = np.bincount(labels + 1, minlength=self.model.n_states + 1)[1:] > 0
        nearest = np.maximum(family.nearest_states(template, self.rows), 0)
        if family.n_mix > 1:
            return nearest
        states = np.where((labels < 0) & ~is_named[nearest], nearest, labels)
        summary = family.summarise(template, self.assignment(states))
        fitted = family.update(template, summary, frozenset(self.given))
        found = family.nearest_states({**template, **fitted}, self.rows)
        return np.where(found < 0, nearest, found)

    def renumbered(self, states: Array) -> Parameters | None:
        """Return the start from new states, numbered as the user's hints number them."""
        n = self.model.n_states
        signature = kernels.grouping_key(states := states.astype(np.int32, copy=False), n)
        if signature in self._seen:
            return None
        self._seen.add(signature)
        if self.intended is not None:
            return self.from_states(numbering.matching_numbers(states, self.intended, n)[states])
        if self.is_ordered:
            slices = numbering.time_slices(self.rows, n)
            states = numbering.matching_numbers(states, slices, n)[states]
        if self.is_ordered or self.given:
            states = numbering.suiting_the_structure(self.model, self.template, self.rows, states)
        return self.from_states(states)

    def assignment(self, states: Array) -> Assignment:
        """Return the assignment of the rows to states and, within those, to components."""
        n_mix, rows, parts = self.model.family.n_mix, self.rows, None
        if self.features is not None:
            rows = self.features.complete
        if n_mix > 1 and self.features is not None:
            parts = np.zeros(len(states), np.int64)
            for state in range(self.model.n_states):
                members = np.flatnonzero(states == state)
                if len(members) >= n_mix:
                    parts[members] = self._kmeans(self.features.standard, n_mix, rows=members)
        return Assignment(rows, self.model.n_states, states, parts=parts)

    def from_states(self, states: Array) -> Parameters:
        """Return the start that one M-step makes of an assignment. What the user gave stays."""
        model, labels, template = self.model, self.rows.labels, {**self.template, **self.fixed}
        states = states if labels is None else np.where(labels < 0, states, labels)
        states = model.structure.possible_states(states, self.rows, model.n_states)
        assignment = self.assignment(states)
        statistics = model.summarise(template, assignment)
        template.update(model.family.guard.eased(template, statistics.family, assignment))
        if self.given:
            template.update(self.given)
            model = dataclasses.replace(model, frozen=model.frozen | self.given.keys())
            start = model.update(template, statistics)
        else:
            start = self.loop_for(template).update(template, statistics)
        return {**reopened(model, start, statistics, allowed=template), **self.given}
