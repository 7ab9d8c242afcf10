"""The search, in order.

1. Large data are searched on a sample, which keeps their unusual rows.
2. The first fit is plain EM's, if the search only repairs, or else the model's own start.
3. Default priors and ridges that swamp a state are eased.
4. Other starts are tried: more if they meet rival optima or, in a repair, only where the columns'
   units differ.
5. Moves split one state and merge two, until none wins or the budget is spent. A repair splits
   only at a valley or a spike, and also goes on with EM where components overlap.
6. A trial wins if it gains a margin, without more collapse and without spoiling the clusters.
7. The winner converges on all the rows, where moves too small for the sample are tried too.
"""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterable

import numpy as np

from fastmix._core.em import Fit
from fastmix._core.independent import Assignment
from fastmix._core.parameters import Parameters
from fastmix._core.parts import ROW_WEIGHT
from fastmix._core.validation import copied
from fastmix._search import finish, judge, numbering
from fastmix._search.judge import Candidate
from fastmix._search.moves import Move, moves_from
from fastmix._search.sample import searched_rows
from fastmix._search.settings import Effort, Incumbent, Task
from fastmix._search.starts import Proposal, Starts
from fastmix._search.trials import Tick, Trials

_ROUGH_START = 2  # the restart that is quickest to make


def search(task: Task, incumbent: Incumbent | None, tick: Tick) -> Fit | None:
    """Return the best fit that is found, converged on all the rows.

    A repair returns None unless it clearly beats the `incumbent`. `tick` is called in each
    iteration.
    """
    model, effort = task.model, task.effort
    assert effort is not None
    fixed = {} if effort.repairs else dict(model.family.guard.floors(task.data))
    if (not effort.repairs or task.row_weight != 1) and ROW_WEIGHT in model.layout():
        fixed[ROW_WEIGHT] = np.array(task.row_weight)
    if fixed:
        task = dataclasses.replace(task, defaults={**task.defaults, **fixed})
    with np.errstate(all="ignore"):  # a trial may fail
        if incumbent is None:
            found = _Search(task, effort, tick)
            found.explore()
            return found.finished()
        start = {**incumbent.fit.parameters, **fixed}
        # With one state, only what is hidden can make EM slow: gaps, or the weights of tails.
        is_solved = model.n_states == 1 and len(incumbent.fit.history) <= 2
        if is_solved or not _has_room(task, start):
            return None
        found = _Search(task, effort, tick, start, incumbent.work)
        if not found.is_sampled:
            found.trials.loop = incumbent.loop
        found.repair()
        return found.finished()


def _has_room(task: Task, parameters: Parameters) -> bool:
    """Return whether there are enough rows for every state to be trusted."""
    fewest = task.model.n_states * task.model.family.guard.fewest_rows(parameters)
    return task.data.total_weight / task.row_weight >= fewest


class _Search:
    best: Candidate

    def __init__(
        self,
        task: Task,
        effort: Effort,
        tick: Tick,
        incumbent: Parameters | None = None,
        work: float = 0,
    ) -> None:
        self.task, self.model, self.effort, self.incumbent = task, task.model, effort, incumbent
        self._generator = task.random_state if incumbent is None else None
        self.is_large = task.data.n_rows > 2 * effort.sample_rows
        if incumbent is None or task.given:
            settings, restart = {**task.defaults, **task.given}, self.is_large * _ROUGH_START
            self.template = self.model.start(settings, task.data, self.generator(), restart)
        else:
            self.template = incumbent
        rows = searched_rows(task, effort, incumbent or self.template, self.generator)
        self.is_sampled = rows.n_rows < task.data.n_rows
        self.trials = Trials(task, effort, rows if self.is_sampled else task.data, rows, tick)
        self.starts = Starts(task, rows, self.template, self.generator, self.trials.loop_for)
        passes = effort.passes + effort.passes_per_state * self.model.n_states
        pass_work = (task.data if work else rows).n_rows * self.model.work_per_row(self.template)
        self.grant = self.allowed = work + effort.work + passes * pass_work
        self.endings: list[Candidate] = []  # of the trials
        self.unbeaten: Candidate | None = None  # the incumbent, as it stands on those rows
        self.is_freed = False  # from a 0/1 column, which may cost likelihood

    def generator(self) -> np.random.RandomState:
        if self._generator is None:  # the user's is left as plain EM would leave it
            self._generator = copied(self.task.random_state)
        return self._generator

    @property
    def left(self) -> float:
        return self.allowed - self.trials.work

    def explore(self) -> None:
        """Look for the highest likelihood."""
        starts, task, effort = self.starts, self.task, self.effort
        own = [functools.partial(starts.own, 0)] * self.is_large + [lambda: self.template]
        relaxed = self._by_relaxed_structure()
        restarts = [functools.partial(starts.own, restart) for restart in range(1, task.n_init)]
        self._begin([*starts.guided(), *relaxed, *own, *restarts])
        is_solved = self.model.n_states == 1 and self.best.climb.n_iterations <= 2
        labels = task.data.labels
        is_solved |= labels is not None and self.model.family.n_mix == 1 and labels.min() >= 0
        if relaxed or is_solved or not _has_room(task, self.template):
            return
        self._ease()
        self._try_starts(starts.further(task.n_init, effort.draws_early), effort.starts_work)
        self.allowed = self.trials.work + self.grant
        self._move()
        for rival in self._optima()[1 : 1 + int(effort.rivals_per_state * self.model.n_states)]:
            self._move(source=rival)

    def repair(self) -> None:
        """Look for evidence of a gross fault in the incumbent, and mend it."""
        assert self.incumbent is not None and self.task.usual_tol is not None
        effort, rows = self.effort, self.trials.rows
        self.best = self.unbeaten = self.trials.standing(self.incumbent)
        self.endings.append(self.best)
        self._ease()
        self._free_from_flags()
        for proposal in self.starts.guided():
            self._challenge(proposal, effort.margin)
        if self._has_mixed_units():
            self._try_starts(itertools.repeat(self.starts.in_standard_units), self.grant / 2)
        self._move()
        if self.task.tol > self.task.usual_tol:  # the user means EM to stop early
            return
        is_hidden = rows.accept == "missing" or self.model.n_states == 1
        if is_hidden or self.best.overlap() > effort.least_overlap:
            self._leave_plateau()

    def finished(self) -> Fit | None:
        """Converge on all the rows, and try there the moves that a sample cannot judge."""
        task, effort, rows = self.task, self.effort, self.trials.rows
        if not self.is_sampled:
            return None if self.best is self.unbeaten else self._converged(self.best)
        sample, self.trials = self.trials, Trials(task, effort, task.data, rows, self.trials.tick)
        fit = None if self.best is self.unbeaten else self._converged(self.best)
        if self.model.structure.sequential:
            return fit
        if self.incumbent is not None:
            self.best = self.trials.standing(self.incumbent)
            if fit is not None and fit.last is not None and not self.is_freed:
                bar = self.best.objective + self.trials.margin(effort.margin)
                fit = fit if self.model.objective(fit.last) > bar else None
        if fit is not None:
            self.best = self.trials.standing(fit.parameters)
        whole = self.best
        self.allowed = max(self.allowed - sample.work, effort.passes * whole.loop.work)
        self._move(most_gain=effort.sample_noise * sample.unit)
        return fit if self.best is whole else self._converged(self.best)

    def _converged(self, best: Candidate) -> Fit:
        return finish.converged(self.task, self.effort, best, self.template, self.trials.tick)

    def _begin(self, proposals: Iterable[Proposal]) -> None:
        """Try these starts. The first that works keeps its numbering, unless clearly beaten."""
        errors, remaining = [], iter(proposals)
        for proposal in remaining:
            try:
                if (start := proposal()) is not None:
                    self.best = self.trials.run(start)
                    break
            except ValueError as error:  # a guess may rule out some rows
                errors.append(error)
        else:
            raise errors[-1]
        self.endings.append(self.best)
        for proposal in remaining:
            self._challenge(proposal, self.effort.margin)

    def _try_starts(self, proposals: Iterable[Proposal], most_work: float) -> None:
        """Try a few starts, and more while they meet rival optima and `most_work` is not spent."""
        effort = self.effort
        per_rival = effort.least_starts * (effort.for_lines if self.model.family.has_lines else 1)
        for n_tried, proposal in enumerate(itertools.islice(proposals, effort.most_starts)):
            is_owed = n_tried < effort.least_starts and not effort.repairs
            if not is_owed and (
                self.trials.work >= most_work
                or n_tried >= effort.least_starts + per_rival * (len(self._optima()) - 1)
            ):
                return
            self._challenge(proposal, effort.margin)

    def _challenge(self, proposal: Proposal, margin: float) -> bool:
        """Run from a start, and return whether it has become the best."""
        best, effort, margin = self.best, self.effort, self.trials.margin(margin)
        most_work = self.left if effort.repairs else math.inf
        try:
            if (start := proposal()) is None:
                return False
            trial = self.trials.run(
                start, to_beat=judge.bar(best, margin, effort), most_work=most_work
            )
        except ValueError:  # such as a start that rules out some rows
            return False
        self.endings.append(trial)
        if not judge.is_likelier(trial, best, margin, effort):
            return False
        if judge.is_blurred(trial, best, margin, effort):
            return False
        if judge.gains_only_on_outliers(trial, best, margin) and self._has_evidence(trial):
            return False
        self._set_best(trial)
        return True

    def _set_best(self, best: Candidate) -> None:
        self.best, self.starts.fixed = best, self.trials.fixed(best.parameters)

    def _optima(self) -> list[Candidate]:
        """Return the best fit, and the distinct endings that come near enough to rival it."""
        optima, apart = [self.best], self.trials.margin(self.effort.apart)
        last = self.best.objective
        lowest = last - self.trials.margin(self.effort.rivalry)
        reached = [(ending.objective, ending) for ending in self.endings]
        for objective, ending in sorted(reached, key=operator.itemgetter(0), reverse=True):
            if lowest < objective < last - apart:
                optima.append(ending)
                last = objective
        return optima

    def _by_relaxed_structure(self) -> list[Proposal]:
        """Return the starts that the best fits under a simpler structure give, if there is one."""
        model, task, rows = self.model, self.task, self.trials.rows
        if model.n_states == 1 or (structure := model.structure.relaxed()) is None:
            return []
        own = model.family.layout().keys()
        relaxed = dataclasses.replace(
            task,
            model=dataclasses.replace(model, structure=structure, frozen=model.frozen & own),
            data=rows,
            defaults={name: task.defaults[name] for name in own & task.defaults.keys()},
            given={name: task.given[name] for name in own & task.given.keys()},
        )
        effort = dataclasses.replace(self.effort, sample_rows=rows.n_rows)
        found = _Search(relaxed, effort, self.trials.tick)
        found.explore()

        def converted(fit: Candidate) -> Parameters | None:
            states = fit.classes.posteriors.argmax(axis=1)
            if task.given.keys() - own or self.starts.is_ordered > found.starts.is_ordered:
                return self.starts.renumbered(states)
            emissions = {name: value for name, value in fit.step.after.items() if name in own}
            return {**self.starts.from_states(states), **emissions}

        return [functools.partial(converted, fit) for fit in found._optima()[: effort.n_moves]]

    def _ease(self) -> None:
        """Start again under weaker defaults, if those swamp a state."""
        best, guard, features = self.best, self.model.family.guard, self.starts.features
        if features is not None and guard.may_be_swamped(best.parameters):
            rows = Assignment(features.complete, self.model.n_states, best.classes.states)
            if guard.eased(best.parameters, best.step.statistics.family, rows):
                proposal = functools.partial(self.starts.from_states, best.classes.states)
                self._challenge(proposal, self.effort.margin)

    def _free_from_flags(self) -> None:
        """Widen a 0/1 column that has captured the states, and keep that only if a move wins."""
        captured = self.best
        widened = self.model.family.guard.widened(captured.parameters, self.task.data)
        if widened:
            start = self.model.update({**captured.parameters, **widened}, captured.step.statistics)
            self._set_best(freed := self.trials.standing(start))
            self._move()
            self.is_freed = self.best is not freed
            self._set_best(self.best if self.is_freed else captured)

    def _has_mixed_units(self) -> bool:
        variances = sorted(filter(None, self.task.data.variances.tolist())) or [0.0]
        ratio, median = self.effort.units_ratio, variances[(len(variances) - 1) // 2]
        return self.model.n_states > 1 and variances[-1] > ratio * median

    def _moves(self, fit: Candidate) -> list[Move]:
        """Return the moves from a fit, unless they would disturb the user's numbering."""
        starts = self.starts
        if starts.features is None or self.model.n_states == 1 or starts.is_ordered:
            return []
        if not numbering.is_symmetric(self.model, self.task.given):
            return []
        if fit.moves is None:
            self.trials.work += 2 * fit.rows.n_rows * self.model.work_per_row(self.template)
            fit.moves = moves_from(fit, starts.features, self.effort, self.task.row_weight)
        return fit.moves

    def _has_evidence(self, fit: Candidate) -> bool:
        return any(move.is_evident for move in self._moves(fit))

    def _move(self, source: Candidate | None = None, most_gain: float | None = None) -> None:
        """Split and merge, at first from any `source`, until no move wins.

        With `most_gain`, only evidence that promises less counts.
        """
        while self.left > 0:
            moves, source = self._moves(source or self.best), None
            moves = [move for move in moves if move.is_worth_trying(self.effort)]
            if most_gain is not None:
                moves = [move for move in moves if move.is_evident and move.gain < most_gain]
            for move in moves[: self.effort.n_moves]:
                proposal = functools.partial(self.starts.from_states, move.states)
                if self.left > 0 and self._challenge(proposal, self.effort.move_margin):
                    self._earn(move.is_evident * self.grant)
                    break
            else:
                return

    def _earn(self, work: float) -> None:
        self.allowed = max(self.allowed, self.trials.work) + work

    def _leave_plateau(self) -> None:
        """Go on with EM. That blurs even sound clusters, so only evidence of a fault refuses it."""
        best, effort, trials = self.best, self.effort, self.trials
        margin = max(trials.margin(effort.margin), effort.plateau_margin * trials.data.total_weight)
        if self.left <= 0:
            return
        try:
            trial = trials.run(best.parameters, most_work=self.left, tol_per_row=effort.plateau_tol)
        except ValueError:  # without a ridge, converging further can end in a collapse
            return
        if not judge.is_likelier(trial, best, margin, effort):
            return
        if not (judge.is_blurred(trial, best, margin, effort) and self._has_evidence(trial)):
            self._set_best(trial)
            self._earn(self.grant)
        self._move(source=trial)
