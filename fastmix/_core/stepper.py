"""Steps of EM for one model on one set of rows.

Any model can take them in Python. On small data that time is nearly all the interpreter's, so the
common models take them in a compiled loop, which leaves to Python any step that is not routine.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import EXP_WORK
from fastmix._core.model import Model, Step
from fastmix._core.parameters import Parameters
from fastmix._core.statistics import Moments, Statistics, Summary
from fastmix._core.threads import is_one_task
from fastmix._kernels import kernels

_WORK_PER_ROW = 100  # in multiplications, for what costs the same in any model


class Shortcut(NamedTuple):
    """Which steps a stopping rule need not see: those whose log-likelihood rises by `least_gain`.

    `record` is given their log-likelihoods instead. `previous` is that before the first step.
    """

    least_gain: float
    record: Callable[[list[float]], None]
    previous: float = -math.inf


class Stepper:
    """Takes each step in Python."""

    def __init__(self, model: Model, data: Data) -> None:
        self.model, self.data = model, data

    def step(self, parameters: Parameters) -> Step:
        """Do one iteration from these parameters."""
        return self.model.step(parameters, self.data)

    def following(self, step: Step) -> Step:
        """Do the iteration after `step`."""
        return self.step(step.after)

    def steps(self, start: Parameters, n_iter: int, shortcut: Shortcut | None) -> Iterator[Step]:
        """Take `n_iter` steps, and yield each that the `shortcut` does not spare."""
        step = None
        for _ in range(n_iter):
            step = self.step(start) if step is None else self.following(step)
            yield step

    def objective(self, step: Step) -> float:
        """Return what EM raises, as it stood before `step`."""
        return self.model.objective(step)

    def leap(self, steps: Sequence[Step], length: float) -> Step:
        """Do one iteration from where the statistics of three successive steps are headed."""
        statistics = [step.statistics for step in steps]
        with np.errstate(all="ignore"):
            leapt = dataclasses.replace(
                statistics[-1],
                structure=extrapolated([found.structure for found in statistics], length),
                family=extrapolated([found.family for found in statistics], length),
            )
            return self.step(self.model.update(steps[-1].after, leapt))


class CompiledStepper(Stepper):
    """Takes steps in a `loop`, for parameters whose fixed ones are those of `template`."""

    def __init__(
        self, model: Model, data: Dataset, loop: kernels.Loop, template: Parameters
    ) -> None:
        super().__init__(model, data)
        self.loop, self.template = loop, template
        self.ahead: kernels.Iterate | None = None  # where `run_ahead` got to

    def step(self, parameters: Parameters) -> Step:
        return self._completed(self.loop.advance(self.source(parameters), 1, math.inf))

    def following(self, step: Step) -> Step:
        return self._completed(self.loop.advance(self._resumed(step), 1, math.inf))

    def steps(self, start: Parameters, n_iter: int, shortcut: Shortcut | None) -> Iterator[Step]:
        if shortcut is None:
            yield from super().steps(start, n_iter, None)
            return
        step = None
        while n_iter > 0:
            iterate, self.ahead = self.ahead, None
            if iterate is None:
                source = (
                    self.source(start, shortcut.previous) if step is None else self._resumed(step)
                )
                iterate = self.loop.advance(source, n_iter, shortcut.least_gain)
            skipped = iterate.skipped()
            n_iter -= len(skipped) + 1
            shortcut.record(skipped)
            step = self._completed(iterate)
            yield step

    def objective(self, step: Step) -> float:
        return super().objective(step) if self.loop.has_prior else step.log_likelihood

    def leap(self, steps: Sequence[Step], length: float) -> Step:
        iterates = [step.iterate for step in steps if isinstance(step, _CompiledStep)]
        if len(iterates) < len(steps):
            return super().leap(steps, length)
        first, second, third = iterates
        start = self.loop.leap(first, second, third, length)
        if start is None:  # the steps needed no repair, so a leap that does has overshot
            raise ValueError("The leap leads to covariances that would need a repair.")
        return self._completed(self.loop.advance(start, 1, math.inf))

    def source(self, parameters: Parameters, previous: float = -math.inf) -> kernels.Iterate:
        """Return what the loop can advance from. `previous` is the log-likelihood so far."""
        return self.loop.start({**parameters, **self.model.family.derived(parameters)}, previous)

    def _resumed(self, step: Step) -> kernels.Iterate:
        if isinstance(step, _CompiledStep):
            return step.iterate
        return self.source(step.after, step.log_likelihood)

    def _completed(self, iterate: kernels.Iterate) -> Step:
        """Return the step, after doing in Python whatever the loop left undone."""
        step = _CompiledStep(iterate, self.template, self.data.total_weight)
        if iterate.is_complete:
            return step
        if not iterate.has_statistics:
            return super().step(step.before)
        return Step(step.before, step.statistics, self.model.update(step.before, step.statistics))


class _CompiledStep(Step):
    """A step that makes its arrays only if they are asked for, which few are."""

    def __init__(self, iterate: kernels.Iterate, template: Parameters, weight: float) -> None:
        self.iterate, self.template, self.weight = iterate, template, weight

    @property
    def log_likelihood(self) -> float:
        return self.iterate.log_likelihood

    def __getattr__(self, name: str) -> Any:
        if name == "statistics":
            structure, family = self.iterate.summaries()
            if "scatter" in family:
                moments = Moments(family["counts"].copy(), family["means"], family["scatter"])
                family = {"counts": family["counts"], "moments": moments}
            self.statistics = Statistics(structure, family, self.weight, self.log_likelihood)
        elif name in ("before", "after"):
            setattr(self, name, {**self.template, **self.iterate.parameters(after=name == "after")})
        return object.__getattribute__(self, name)


def stepper_for(model: Model, start: Parameters, data: Data) -> Stepper:
    """Return the quickest way to take steps from parameters like `start`."""
    if not isinstance(data, Dataset) or data.accept != "finite":
        return Stepper(model, data)
    # Each value of the parameters takes part in about two multiplications a row.
    n_values = sum([array.size for array in start.values()])
    if not is_one_task(data.n_rows * (2 * n_values + EXP_WORK * model.n_states + _WORK_PER_ROW)):
        return Stepper(model, data)
    family = model.family.compiled(start, data.n_features, model.frozen)
    if family is None:
        return Stepper(model, data)
    loop = model.structure.compiled(family, data, model.n_states, model.frozen)
    return Stepper(model, data) if loop is None else CompiledStepper(model, data, loop, start)


def run_ahead(steppers: Iterable[Stepper], n_iter: int, least_gain: float) -> None:
    """Take the steps that a shortcut spares from each stepper's start, all in one call.

    Their `steps` must then be asked for with the same limit and gain.
    """
    compiled = [stepper for stepper in steppers if isinstance(stepper, CompiledStepper)]
    sources = [stepper.source(stepper.template) for stepper in compiled]
    reached = kernels.advance_each(sources, n_iter, least_gain)
    for stepper, iterate in zip(compiled, reached, strict=True):
        stepper.ahead = iterate


def extrapolated(summaries: list[Summary], length: float) -> Summary:
    """Return where three successive summaries are headed, if `length` steps remain."""

    def ahead(values: Sequence[Any], *, is_signed: bool = False) -> Any:
        return kernels.extrapolated(values[0], values[1], values[2], length, is_signed)

    leapt: Summary = {}
    for name, last in summaries[-1].items():
        values = [summary[name] for summary in summaries]
        if isinstance(last, Moments):
            weights, means, scatters = zip(*values, strict=True)
            scatter = ahead(scatters)
            if last.cross:  # products of two columns may change their sign
                is_square = np.eye(scatter.shape[-1])
                scatter = np.where(is_square, scatter, ahead(scatters, is_signed=True))
            leapt[name] = Moments(ahead(weights), ahead(means, is_signed=True), scatter)
        else:
            leapt[name] = ahead(values)
    return leapt
