"""Searching only the candidates that can win, when a `Mixture` is chosen by BIC on large data.

Most of an exhaustive selection goes on searches of models with too many components. Instead:

1. Each candidate gets a short run of EM, from a partition that all those of its size share.
2. Up to two sizes past the best so far, the candidate with the most parameters is searched. So are
   the best three of all, any within `_MARGIN` of the best, and the best with one component more or
   less.
3. If a search finds a clearly likelier fit, the others of its size start again from its partition.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, clone

from fastmix._core.threads import parallel_map
from fastmix._reports.comparison import scores_of
from fastmix._reports.spreads import is_composed
from fastmix.selection._candidates import Outcome, fit_measures, information_criteria, new_row
from fastmix.selection._collapse import check_collapse
from fastmix.selection._data import Data

FEWEST_ROWS = 5000
_ROWS_PER_PARAMETER = 20  # with fewer, a search gains too much over a short run to do without
_SIZES_AHEAD, _N_FINALISTS = 2, 3
_MARGIN = 10.0  # in BIC
_STAGES = (4, 8, 16, 32)  # iterations of a short run, after each of which it may be given up
_HOPE = 4  # times the last stage's gain, which a run may still make
_SETTLED = 1.0  # a gain in BIC that ends a run

Result = TypeVar("Result")


def can_be_screened(models: Sequence[BaseEstimator], data: Data) -> bool:
    """Return whether the candidates are composed mixtures that search, and the rows are many."""
    return (
        len(data.numbers) >= FEWEST_ROWS
        and len(models) > _N_FINALISTS
        and not data.is_chain
        and data.labels is None
        and all(
            is_composed(model)
            and model.search
            and model.init is None
            and isinstance(model.n_components, int | np.integer)
            for model in models
        )
    )


class Screening:
    """The outcomes of all the candidates. ``search(index)`` gives that of a whole search."""

    def __init__(
        self,
        grid: list[dict[str, Any]],
        models: list[BaseEstimator],
        data: Data,
        search: Callable[[int], Outcome],
    ) -> None:
        self._grid, self._models, self._data, self._search = grid, models, data, search
        self._rough: dict[int, Outcome] = {}
        self._searched: dict[int, Outcome] = {}

    def run(self, tick: Callable[[], None]) -> list[Outcome]:
        """Return an outcome for each candidate. `tick` is called once for each."""
        indices = range(len(self._models))
        n_past_best = 0
        for _, same in itertools.groupby(sorted(indices, key=self._size), self._size):
            group, before = list(same), self._to_beat()
            self._screen(group, self._first_partition(group))
            self._settle([i for i in group if not self._is_trusted(i)])
            waiting = [i for i in group if i in self._rough]
            if waiting and n_past_best < _SIZES_AHEAD:
                self._settle([max(waiting, key=lambda i: self._rough[i].row["n_parameters"])])
            self._settle([i for i in self._ranked()[:1] if i in self._rough])
            n_past_best = 0 if self._to_beat() < before else n_past_best + 1
            for _ in group:
                tick()
        while finalists := self._finalists():
            self._settle(finalists)
        return [self._outcome(i) for i in indices]

    def _finalists(self) -> list[int]:
        """Return the candidates that are close to winning, and have not been searched."""
        ranked = self._ranked()
        return [
            i
            for rank, i in enumerate(ranked)
            if i in self._rough
            and (
                rank < _N_FINALISTS or self._bic(i) < self._to_beat() or self._adjoins(i, ranked[0])
            )
        ]

    def _adjoins(self, first: int, second: int) -> bool:
        """Return whether two candidates differ only by one component."""
        rests = {repr(self._grid[i] | {"n_components": None}) for i in (first, second)}
        return abs(self._size(first) - self._size(second)) == 1 and len(rests) == 1

    def _size(self, index: int) -> int:
        return self._models[index].n_components

    def _outcome(self, index: int) -> Outcome:
        return self._searched.get(index) or self._rough[index]

    def _bic(self, index: int) -> float:
        return self._outcome(index).row["bic"]

    def _ranked(self) -> list[int]:
        known = sorted([*self._searched, *self._rough])
        return sorted((i for i in known if not math.isnan(self._bic(i))), key=self._bic)

    def _to_beat(self) -> float:
        """Return the BIC that a candidate must reach to be worth a search."""
        sound = (own.row["bic"] for own in self._searched.values() if own.model is not None)
        return min(sound, default=math.inf) + _MARGIN

    def _is_trusted(self, index: int) -> bool:
        if index not in self._rough:
            return False
        n_parameters = self._rough[index].row["n_parameters"]
        return len(self._data.numbers) >= _ROWS_PER_PARAMETER * n_parameters

    def _first_partition(self, group: list[int]) -> np.ndarray | None:
        begun = (_attempt(_begun, self._models[index], self._data, None) for index in group)
        return next((model.predict(self._data.X) for model in begun if model is not None), None)

    def _screen(self, group: list[int], partition: np.ndarray | None) -> None:
        """Give some candidates a short run, and keep it if it is their best."""
        data, to_beat = self._data, self._to_beat()
        begun = parallel_map(lambda i: _attempt(_begun, self._models[i], data, partition), group)
        models = {i: model for i, model in zip(group, begun, strict=True) if model is not None}
        sizes = {i: model.n_parameters() for i, model in models.items()}
        if not models:
            return
        # None of the others can be much likelier than the one with the most parameters.
        widest = max(sizes, key=sizes.__getitem__)
        lowest = _attempt(_short_run, models[widest], data, math.inf) or -math.inf
        per_parameter = math.log(len(data.numbers) if data.weights is None else data.weights.sum())

        def finish(index: int) -> Outcome:
            saved = (sizes[widest] - sizes[index]) * per_parameter
            if index != widest and lowest - saved < to_beat:
                _short_run(models[index], data, to_beat)
            return _screened(self._grid[index], models[index], data)

        outcomes = parallel_map(lambda index: _attempt(finish, index), list(models))
        for index, outcome in zip(models, outcomes, strict=True):
            if outcome and (index not in self._rough or outcome.row["bic"] < self._bic(index)):
                self._rough[index] = outcome

    def _settle(self, chosen: list[int]) -> None:
        """Search some candidates, and share any partition that the short runs missed."""
        outcomes = parallel_map(self._search, chosen)
        before = [self._rough.pop(index, None) for index in chosen]
        self._searched.update(zip(chosen, outcomes, strict=True))
        for index, outcome, rough in zip(chosen, outcomes, before, strict=True):
            if outcome.model is None or (rough and rough.row["bic"] < self._bic(index) + _MARGIN):
                continue
            # Those that would be in the running if they were as likely as this fit.
            gap = self._to_beat() + 2 * outcome.row["log_likelihood"]
            hopeful = [
                i
                for i, (_, row, *_) in self._rough.items()
                if self._size(i) == self._size(index)
                and row["bic"] + 2 * row["log_likelihood"] < gap
            ]
            if hopeful:
                self._screen(hopeful, outcome.model.predict(self._data.X))


def _attempt(function: Callable[..., Result], *arguments: Any) -> Result | None:
    try:
        return function(*arguments)
    except (ValueError, ArithmeticError):  # only a search can say if a candidate fails or collapses
        return None


def _begun(unfitted: BaseEstimator, data: Data, partition: np.ndarray | None) -> BaseEstimator:
    model = clone(unfitted).set_params(search=False, max_iter=1, tol=0, n_init=1)
    return model.fit(data.X, labels=partition, **data.keywords)


def _short_run(model: BaseEstimator, data: Data, to_beat: float) -> float:
    """Go on with EM until it settles or has no hope of `to_beat`. Return the BIC to hope for."""
    bic = model.bic(data.X, **data.keywords)
    for n_iter in _STAGES:
        model.set_params(max_iter=n_iter, init=model.parameters_).fit(data.X, **data.keywords)
        before, bic = bic, model.bic(data.X, **data.keywords)
        hoped = bic - _HOPE * (before - bic)
        if before - bic < _SETTLED or hoped > to_beat:
            break
    return hoped


def _screened(params: dict[str, Any], model: BaseEstimator, data: Data) -> Outcome:
    scores = scores_of(model, data.X, **data.keywords)
    check_collapse(model, data, scores)
    row = new_row(params) | information_criteria(model.n_parameters(), scores)
    row |= fit_measures(scores) | {"screened": True}
    return Outcome(model, row, (model.n_components, 1))
