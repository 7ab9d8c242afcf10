"""Accelerated EM: SQUAREM (Varadhan and Roland, 2008) on the sufficient statistics."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from fastmix._core.dataset import Data
from fastmix._core.model import Model, Step
from fastmix._core.parameters import Parameters
from fastmix._core.stepper import stepper_for
from fastmix._kernels.interrupt import check_interrupt

_GROWTH = 4  # of the longest leap allowed, after each one that succeeds at that length
# If a plain step gains this share of the tolerance, even a hundred more would not matter.
_NEGLIGIBLE = 0.01
_PATIENCE = 10  # iterations at its present pace in which a challenger must catch up


def _log_likelihood(step: Step) -> float:
    return step.log_likelihood


@dataclasses.dataclass
class Rules:
    """What an estimator asks of the search.

    Parameters
    ----------
    n_iter : int
        The most iterations in any run.
    tol : float
        The fit that is returned has converged when two iterations gain less than this in total.
    n_init : int
        How many of the model's own starts to try, at the least.
    measure : callable
        What the history records of a step, as a total over the rows.
    report : callable, optional
        Is given each entry of the returned fit's history, as soon as that fit is chosen.
    cautious : bool
        Whether to refuse a likelier mixture that overlaps more, unless it suits the data.
    row_weight : float
        The sample weight that counts as one row.
    margin : float
        The nats by which a fit must be better, to replace another.
    progress : bool
    """

    n_iter: int
    tol: float
    n_init: int = 1
    measure: Callable[[Step], float] = _log_likelihood
    report: Callable[[float], None] | None = None
    cautious: bool = False
    row_weight: float = 1.0
    margin: float = 1.0
    progress: bool = False


class Ascent:
    """One run from one start. An iteration is two steps of EM, a leap, and a step from there.

    A leap that lowers the objective is undone. `history` may begin with that of an earlier run,
    and `tick` is called for each pass over the rows.
    """

    def __init__(
        self,
        model: Model,
        start: Parameters,
        data: Data,
        rules: Rules,
        *,
        tick: Callable[[], None],
        history: Sequence[float] = (),
    ) -> None:
        self.model, self.data, self.rules, self.tick = model, data, rules, tick
        self.n_passes = 0
        self._stepper = stepper_for(model, start, data)
        self._count_pass()
        self.last = self._stepper.step(start)
        self.objective = self._stepper.objective(self.last)
        self.history = [*history, rules.measure(self.last)]
        self._gains: list[float] = []
        self._last_plain_gain, self._longest = math.inf, float(_GROWTH)

    @property
    def parameters(self) -> Parameters:
        """The parameters so far."""
        return self.last.after

    def has_converged(self, tol: float) -> bool:
        """Return whether more iterations would gain less than about `tol`."""
        if not self._gains or not abs(self.history[-1] - self.history[-2]) < tol:
            return False
        return self._is_still(tol) or self._has_settled(tol)

    def _is_still(self, tol: float) -> bool:
        return abs(self._last_plain_gain) < _NEGLIGIBLE * tol

    def _has_settled(self, tol: float) -> bool:
        return len(self._gains) > 1 and abs(self._gains[-1]) + abs(self._gains[-2]) < tol

    def run(
        self,
        tol: float,
        *,
        to_beat: float = -math.inf,
        enough: float = math.inf,
        report: Callable[[float], None] | None = None,
    ) -> None:
        """Iterate until converged or out of iterations.

        Stop sooner if the objective has no hope of `to_beat`, or has reached `enough`.
        """
        while len(self.history) < self.rules.n_iter and not self.has_converged(tol):
            is_hopeless = (
                len(self._gains) > 1 and self.objective + _PATIENCE * self._gains[-1] < to_beat
            )
            if is_hopeless or self.objective > enough:
                return
            before = self.objective
            self._iterate(tol)
            self._gains.append(self.objective - before)
            self.history.append(self.rules.measure(self.last))
            if report is not None:
                report(self.history[-1])

    def _count_pass(self) -> None:
        check_interrupt()
        self.tick()
        self.n_passes += 1

    def _plain_step(self) -> None:
        before = self.objective
        self._count_pass()
        self.last = self._stepper.following(self.last)
        self.objective = self._stepper.objective(self.last)
        self._last_plain_gain = self.objective - before

    def _iterate(self, tol: float) -> None:
        steps, gains = [self.last], []
        for _ in range(2):
            self._plain_step()
            if self._is_still(tol):
                return
            steps.append(self.last)
            gains.append(self._last_plain_gain)
        if min(gains) <= 0:
            return
        # Gains shrink by the square of EM's rate r, and 1 / (1 - r) steps remain.
        rate = math.sqrt(gains[1] / gains[0])
        length = self._longest if rate >= 1 else min(1 / (1 - rate), self._longest)
        if self._leap(steps, length):
            if length == self._longest:
                self._longest *= _GROWTH
        else:
            self._longest = max(length / _GROWTH, 2)

    def _leap(self, steps: list[Step], length: float) -> bool:
        """Step from extrapolated statistics, and return whether that was an improvement."""
        self._count_pass()
        try:
            step = self._stepper.leap(steps, length)
            with np.errstate(all="ignore"):
                objective = self._stepper.objective(step)
        except ValueError:  # it left the space of parameters, or ruled out the data
            return False
        if not objective >= self.objective:
            return False
        self.last, self.objective = step, objective
        return True
