"""Accelerated EM: SQUAREM (Varadhan and Roland, 2008) on the sufficient statistics."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from fastmix._core.dataset import Data
from fastmix._core.model import Model, Step
from fastmix._core.parameters import Parameters
from fastmix._core.statistics import Moments, Summary
from fastmix._core.validation import Array
from fastmix._kernels.interrupt import check_interrupt

_GROWTH = 4  # of the longest leap allowed, after each one that succeeds at that length
_LEAST_KEPT = 0.1  # of a statistic that cannot be negative, so that no leap makes a zero
# If a plain step gains this share of the tolerance, even a hundred more would not matter.
_NEGLIGIBLE = 0.01
_PATIENCE = 10  # iterations at its present pace in which a challenger must catch up


def _log_likelihood(step: Step) -> float:
    return step.statistics.log_likelihood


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
        self.last, self.objective = self._step(start)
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
        if abs(self._last_plain_gain) < _NEGLIGIBLE * tol:
            return True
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

    def _step(self, parameters: Parameters) -> tuple[Step, float]:
        check_interrupt()
        self.tick()
        self.n_passes += 1
        step = self.model.step(parameters, self.data)
        return step, self.model.objective(step)

    def _iterate(self, tol: float) -> None:
        steps, gains = [self.last], []
        for _ in range(2):
            before = self.objective
            self.last, self.objective = self._step(self.parameters)
            self._last_plain_gain = self.objective - before
            if abs(self._last_plain_gain) < _NEGLIGIBLE * tol:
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
        statistics = [step.statistics for step in steps]
        try:
            with np.errstate(all="ignore"):
                leapt = dataclasses.replace(
                    statistics[-1],
                    structure=_extrapolated([found.structure for found in statistics], length),
                    family=_extrapolated([found.family for found in statistics], length),
                )
                step, objective = self._step(self.model.update(self.parameters, leapt))
        except ValueError:  # it left the space of parameters, or ruled out the data
            return False
        if not objective >= self.objective:
            return False
        self.last, self.objective = step, objective
        return True


def _extrapolated(summaries: list[Summary], length: float) -> Summary:
    leapt: Summary = {}
    for name, last in summaries[-1].items():
        values = [summary[name] for summary in summaries]
        if isinstance(last, Moments):
            weights, means, scatter = zip(*values, strict=True)
            ahead = _keeping_sign(scatter, length)
            if last.cross:  # products of two columns may change their sign
                ahead = np.where(np.eye(ahead.shape[-1]), ahead, _ahead(scatter, length))
            leapt[name] = Moments(_keeping_sign(weights, length), _ahead(means, length), ahead)
        else:
            leapt[name] = _keeping_sign(values, length)
    return leapt


def _ahead(values: Sequence[Array], length: float) -> Array:
    first, second, third = values
    change = second - first
    return first + 2 * length * change + length * length * (third - second - change)


def _keeping_sign(values: Sequence[Array], length: float) -> Array:
    ahead, last = _ahead(values, length), values[-1]
    return np.where(last < 0, ahead, np.maximum(ahead, _LEAST_KEPT * last))
