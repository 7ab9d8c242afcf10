"""One fit of an HMM, on values: a search, or EM from each of its own starts."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmix import _search
from fastmix._core.dataset import Data
from fastmix._core.em import Run, best_of, run_em
from fastmix._core.model import Model, Step
from fastmix._core.parameters import Parameters
from fastmix._core.stepper import Stepper, stepper_for
from fastmix._core.validation import check_flag
from fastmix.base._monitor import ConvergenceMonitor, shortcut_for


class Attempt(NamedTuple):
    """One start, and what takes the steps from it."""

    stepper: Stepper
    start: Parameters


@dataclasses.dataclass
class ChainFit:
    """A fit that is ready to run. It stops by the rule of `monitor`, which it does not change.

    Attributes
    ----------
    first : Attempt or None
        The first start, unless there is a search.
    """

    model: Model
    defaults: Parameters
    given: Parameters
    data: Data
    random_state: np.random.RandomState
    _: dataclasses.KW_ONLY
    monitor: ConvergenceMonitor
    measure: Callable[[Step], float]
    n_iter: int
    n_init: int
    search: bool
    progress: bool

    def __post_init__(self) -> None:
        check_flag("search", self.search)
        is_searched = self.search and _search.is_worthwhile(self.model, self.given, self.n_iter)
        self.first = None if is_searched else self._start(0)

    def run(self) -> tuple[Run, ConvergenceMonitor]:
        """Return the best run, and a new monitor that has seen the `measure` of its steps."""
        if self.first is None:
            return self._search()
        return best_of(self.n_init, self._run_from, lambda pair: pair[0].objective(self.model))

    def _new_monitor(self) -> ConvergenceMonitor:
        return ConvergenceMonitor(self.monitor.tol, self.monitor.n_iter, self.monitor.verbose)

    def _search(self) -> tuple[Run, ConvergenceMonitor]:
        monitor = self._new_monitor()
        rules = _search.Rules(
            self.n_iter,
            monitor.tol,
            self.n_init,
            measure=self.measure,
            report=monitor.report,
            progress=self.progress,
        )
        found = _search.search(
            self.model, self.defaults, self.given, self.data, self.random_state, rules
        )
        return found.run, monitor

    def _start(self, restart: int) -> Attempt:
        settings = {**self.defaults, **self.given}
        start = self.model.start(settings, self.data, self.random_state, restart)
        return Attempt(stepper_for(self.model, start, self.data), start)

    def _run_from(self, restart: int) -> tuple[Run, ConvergenceMonitor]:
        stepper, start = self._start(restart) if restart or self.first is None else self.first
        monitor = self._new_monitor()

        def has_converged(step: Step) -> bool:
            monitor.report(self.measure(step))
            return monitor.converged

        run = run_em(
            stepper,
            start,
            n_iter=self.n_iter,
            has_converged=has_converged,
            shortcut=shortcut_for(monitor),
            progress=self.progress,
        )
        return run, monitor
