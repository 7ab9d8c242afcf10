"""Searching only the candidates that can win, when a mixture is chosen by BIC on large data.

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
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from fastmix._core.threads import parallel_map
from fastmix._reports.comparison import scores_of
from fastmix.selection._candidates import Outcome, information_criteria, new_row
from fastmix.selection._collapse import check_collapse
from fastmix.selection._data import Data

FEWEST_ROWS = 5000
_ROWS_PER_PARAMETER = 20  # with fewer, a search gains too much over a short run to do without
_SIZES_AHEAD, _N_FINALISTS = 2, 3
_MARGIN = 10.0  # in BIC
_STAGES = (4, 8, 16, 32)  # iterations of a short run, after each of which it may be given up
_HOPE = 4  # times the last stage's gain, which a run may still make
_SETTLED = 1.0  # a gain in BIC that ends a run

_STARTING_VALUES = ("init", "weights_init", "means_init", "precisions_init")


def can_be_screened(models: Sequence[BaseEstimator], data: Data) -> bool:
    """Return whether the candidates are mixtures that search, and the rows are many."""
    return (
        len(data.numbers) >= FEWEST_ROWS
        and len(models) > _N_FINALISTS
        and not data.is_chain
        and data.labels is None
        and all(
            getattr(model, "search", False)
            and isinstance(model.n_components, int | np.integer)
            and all(getattr(model, name, None) is None for name in _STARTING_VALUES)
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
        for index in group:
            try:
                model = _quick(self._models[index]).fit(self._data.X, **self._data.keywords)
                return model.predict(self._data.X)
            except (ValueError, ArithmeticError):
                continue
        return None

    def _screen(self, group: list[int], partition: np.ndarray | None) -> None:
        """Give some candidates a short run, and keep it if it is their best."""
        to_beat = self._to_beat()

        def attempt(index: int) -> Outcome | None:
            try:
                model = _short_run(self._models[index], self._data, partition, to_beat)
                return _screened(self._grid[index], model, self._data)
            except (ValueError, ArithmeticError):  # only a search can say if it fails or collapses
                return None

        for index, outcome in zip(group, parallel_map(attempt, group), strict=True):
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


def _quick(unfitted: BaseEstimator) -> BaseEstimator:
    settings = {"search": False, "max_iter": 1, "tol": 0, "n_init": 1}
    return clone(unfitted).set_params(**{k: v for k, v in settings.items() if hasattr(unfitted, k)})


def _short_run(
    unfitted: BaseEstimator, data: Data, partition: np.ndarray | None, to_beat: float
) -> BaseEstimator:
    """Run EM from a partition, until it settles or has no hope of the BIC `to_beat`."""
    model = _quick(unfitted).fit(data.X, labels=partition, **data.keywords)
    bic = model.bic(data.X, **data.keywords)
    for n_iter in _STAGES:
        resume = {"init": model.parameters_} if hasattr(model, "init") else {"warm_start": True}
        model.set_params(max_iter=n_iter, **resume).fit(data.X, **data.keywords)
        before, bic = bic, model.bic(data.X, **data.keywords)
        if before - bic < max(_SETTLED, (bic - to_beat) / _HOPE):
            break
    return model


def _screened(params: dict[str, Any], model: BaseEstimator, data: Data) -> Outcome:
    scores = scores_of(model, data.X, **data.keywords)
    check_collapse(model, data, scores)
    row = new_row(params) | information_criteria(model.n_parameters(), scores)
    row |= {"screened": True, "log_likelihood": scores.log_likelihood}
    return Outcome(model, row, (model.n_components, 1))
