"""EM for every model: the Python side of the loop in ``src_cython/loop/``, and its results."""

from collections.abc import Sequence
from typing import NamedTuple

from fastmix._core.dataset import Data, Dataset
from fastmix._core.model import Model, Step
from fastmix._core.online import Memory, remember
from fastmix._core.packing import Packing
from fastmix._core.parameters import Parameters
from fastmix._core.statistics import Statistics
from fastmix._core.threads import is_one_task
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix._kernels.interrupt import check_interrupt

Climb = kernels.Climb

# Starts often reach one optimum in different orders. Rounding must not choose among them.
_ROUNDING = 1e-12
_PYTHON_WORK = 2_000_000  # multiplications that take as long as the Python of one step
_FEWEST_TASKS = 3  # times the least pass that threads share, for them to make up for that Python


class Fit(NamedTuple):
    """EM from one start."""

    start: Parameters
    last: Step | None  # None if there was no iteration
    history: list[float]
    converged: bool

    @property
    def parameters(self) -> Parameters:
        """The parameters at the end."""
        return self.start if self.last is None else self.last.after

    def memory(self, model: Model) -> Memory | None:
        """Return what online EM needs in order to continue."""
        return None if self.last is None else remember(model, self.start, self.last)


class _Start(NamedTuple):
    after: Parameters


class Loop(kernels.Loop):
    """Steps of a model on some data, from starts that have the fixed parameters of `template`.

    A pass that is too small to gain from threads is compiled, if the model's parts are. Most
    methods here do what the kernels leave undone, and only they call them.

    Attributes
    ----------
    arithmetic, work : int
        About how many multiplications a step takes, and what it costs with its Python.
    """

    def __init__(self, model: Model, data: Data, template: Parameters) -> None:
        self.model, self.data, self.template = model, data, template
        self.rows = rows = model.essential(data)
        self.work = self.arithmetic = rows.n_rows * model.work_per_row(template)
        compiled = None
        if isinstance(rows, Dataset) and is_one_task(self.work // _FEWEST_TASKS):
            compiled = model.compiled(template, rows)
        if compiled is None:
            self.work += _PYTHON_WORK
        super().__init__(compiled)
        if compiled is not None:
            self.packing = Packing(
                compiled.statistic_shapes, compiled.family_shapes, data.total_weight
            )

    def begin(self, iterate: kernels.Iterate, start: Parameters) -> None:
        """Make `start` the parameters after an iterate."""
        if self.compiled is None:
            iterate.step = _Start(start)
        else:
            iterate.after = {**start, **self.model.family.derived(start)}

    def update(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        """Do the model's M-step, compiled if the statistics are all that a pass would give."""
        compiled, structure, family = self.compiled, statistics.structure, statistics.family
        if (
            compiled is not None
            and structure.keys() == compiled.statistic_shapes.keys()
            and family.keys() == compiled.family_shapes.keys()
        ):
            before = {**parameters, **self.model.family.derived(parameters)}
            if after := compiled.updated(before, structure, family):
                return before | after
        return self.model.update(parameters, statistics)

    def step_of(self, iterate: kernels.Iterate) -> Step:
        """Return an iterate's arrays by name."""
        if self.compiled is None:
            return iterate.step
        before, after = self._named(iterate.before), self._named(iterate.after)
        return Step(before, self._statistics(iterate), after)

    def complete(self, iterate: kernels.Iterate, source: kernels.Iterate) -> None:
        """Take the step after `source`, or only its M-step if it has its statistics."""
        check_interrupt()
        before, iterate.step = self._after(source), None
        if iterate.has_statistics:
            statistics = self._statistics(iterate)
        else:
            statistics = self.model.expect(before, self.rows)
        after = self.model.maximise(before, statistics, self.rows)
        iterate.log_likelihood = statistics.log_likelihood
        if self.compiled is None:
            iterate.step = Step(before, statistics, after)
        else:
            iterate.statistics = self.packing.flat(statistics)
            self.begin(iterate, after)

    def complete_leap(
        self, start: kernels.Iterate, iterates: Sequence[kernels.Iterate], length: float
    ) -> None:
        """Do an M-step from where the statistics of three successive steps are headed."""
        if self.compiled is None:
            self.packing = Packing.like(iterates[-1].step.statistics)
            first, second, third = (self.packing.flat(one.step.statistics) for one in iterates)
        else:
            first, second, third = (one.statistics for one in iterates)
        ahead = kernels.extrapolated(first, second, third, self.signs(), length)
        statistics = self.packing.statistics(ahead)
        self.begin(start, self.model.update(self._after(iterates[-1]), statistics))

    def log_prior(self, iterate: kernels.Iterate) -> float:
        """Return that of the parameters before a step."""
        before = iterate.step.before if self.compiled is None else self._named(iterate.before)
        return self.model.log_prior(before)

    def signs(self) -> Array:
        """Return which statistics may change their sign."""
        return self.packing.signs()

    def _named(self, own: Parameters) -> Parameters:
        return {**self.template, **own}

    def _after(self, iterate: kernels.Iterate) -> Parameters:
        return iterate.step.after if self.compiled is None else self._named(iterate.after)

    def _statistics(self, iterate: kernels.Iterate) -> Statistics:
        return self.packing.statistics(iterate.statistics, iterate.log_likelihood)


def is_better(objective: float, than: float) -> bool:
    """Return whether a restart is better than an earlier one by more than rounding."""
    return objective - than > _ROUNDING * abs(objective)
