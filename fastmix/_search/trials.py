"""Runs from other starts, the best fit so far, and the work that may still be spent."""

import math
from collections.abc import Callable

from fastmix._core.dataset import Data, Dataset
from fastmix._core.em import Climb, Loop
from fastmix._core.parameters import Parameters, Role
from fastmix._search.judge import Candidate
from fastmix._search.settings import Effort, Task

Tick = Callable[[float], object] | None


class Trials:
    """Climbs on `data`, whose results are judged on `rows`: all of them, or the sample.

    Attributes
    ----------
    unit : float
        How many rows each of the data's stands for.
    work : float
        The multiplications that have been spent.
    loop : Loop or None
        The latest, which serves again for starts that have its fixed parameters.
    """

    def __init__(self, task: Task, effort: Effort, data: Data, rows: Dataset, tick: Tick) -> None:
        self.task, self.effort, self.data, self.rows, self.tick = task, effort, data, rows, tick
        self.unit = 1.0 if data is task.data else data.total_weight / task.row_weight / data.n_rows
        self.work = 0.0
        self.loop: Loop | None = None
        layout = task.model.layout()
        self._fixed = [name for name in layout if layout[name].role is Role.FIXED]

    def fixed(self, parameters: Parameters) -> Parameters:
        """Return the parameters that EM leaves alone."""
        return {name: parameters[name] for name in self._fixed if name in parameters}

    def margin(self, nats: float) -> float:
        """Return a margin in the sample weights' unit, and wider by the noise of a sample."""
        for_rows = self.effort.margin_per_row * self.rows.n_rows * self.unit
        return max(nats * math.sqrt(self.unit), for_rows) * self.task.row_weight

    def loop_for(self, start: Parameters) -> Loop:
        """Return a loop that has the fixed parameters of `start`."""
        if self.loop is not None:
            for name in self._fixed:
                if start.get(name) is not self.loop.template.get(name):
                    break
            else:
                return self.loop
        self.loop = Loop(self.task.model, self.data, start)
        return self.loop

    def climb(self, start: Parameters) -> Climb:
        """Return a climb that has yet to take a step."""
        return Climb(self.loop_for(start), start, self.task.measure, self.tick)

    def standing(self, parameters: Parameters) -> Candidate:
        """Return a fit to all the rows, as it stands on the data."""
        standing = Candidate(self.climb(parameters), self.rows, parameters)
        if self.unit > 1:
            n_free = sum(self.task.model.n_free(parameters).values())
            standing.head_start = n_free * (self.unit - 1) / 2 * self.task.row_weight
        return standing

    def run(
        self,
        start: Parameters,
        *,
        to_beat: float = -math.inf,
        most_work: float = math.inf,
        tol_per_row: float | None = None,
    ) -> Candidate:
        """Climb from a start until it converges, has no hope of `to_beat` or has spent enough."""
        task, effort, weight = self.task, self.effort, self.data.total_weight
        tol = max(effort.tol * task.row_weight, (tol_per_row or effort.tol_per_row) * weight)
        if not effort.repairs:
            tol = max(tol, task.tol * weight / task.data.total_weight)
        climb = self.climb(start)
        trial = Candidate(climb, self.rows)
        # A repair must be quick. Otherwise a small table deserves as many passes in any model.
        work = trial.loop.work if effort.repairs else trial.loop.arithmetic
        care = max(effort.cheap_work / trial.loop.work, 1)
        climb.accelerate(task.n_iter, tol / care, to_beat, effort.patience * care, most_work / work)
        self.work += (climb.n_passes + 1) * work  # the start took a pass too
        return trial
