"""Converging the best fit on all the rows."""

import dataclasses

from fastmix._core.em import Climb, Fit, Loop
from fastmix._core.model import Step
from fastmix._core.online import reopened
from fastmix._core.parameters import Parameters
from fastmix._search import secant
from fastmix._search.judge import Candidate
from fastmix._search.settings import Effort, Task
from fastmix._search.trials import Tick


def converged(task: Task, effort: Effort, best: Candidate, template: Parameters, tick: Tick) -> Fit:
    """Return the fit that continues `best`. Only the zeros of `template` are meant to stay."""
    model, climb, tol = task.model, best.climb, task.tol
    if task.usual_tol is not None and effort.repairs:
        closer = effort.final_tol * task.data.total_weight
        tol = min(tol, closer) if tol < task.usual_tol else closer
    if best.loop.data is not task.data:
        # A symbol or transition that the sample lacks must not be ruled out.
        start = reopened(model, best.step.after, best.step.statistics, allowed=template)
        loop = Loop(model, task.data, start)
        if secant.suits(loop):
            return _hedged(task, secant.converge(task, start, tol, tick)._replace(start=template))
        climb = Climb(loop, start, task.measure, tick)
    has_converged = climb.accelerate(task.n_iter, tol)
    return _hedged(task, Fit(template, climb.last, climb.history, has_converged))


def _hedged(task: Task, fit: Fit) -> Fit:
    """Allow for first states that no training sequence began in, if that costs little."""
    assert fit.last is not None
    model, before, statistics = task.model, fit.last.before, fit.last.statistics
    hedged = model.structure.hedged(statistics.structure)
    if hedged is statistics.structure:
        return fit
    if (hedged["starts"] - statistics.structure["starts"]).sum() > task.most_hedging:
        return fit
    opened = reopened(model, before, statistics, allowed=fit.start)
    frozen = model.frozen.union(model.pinned)
    after = {**fit.parameters, **model.structure.update(opened, hedged, frozen)}
    return fit._replace(last=Step(before, dataclasses.replace(statistics, structure=hedged), after))
