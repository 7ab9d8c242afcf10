"""The steps of the search, in order."""

import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from fastmix._core.dataset import Data
from fastmix._core.em import Run
from fastmix._core.model import Model, Step
from fastmix._core.online import reopened
from fastmix._core.parameters import Parameters, Role
from fastmix._core.parts import ROW_WEIGHT, Structure
from fastmix._progress import progress_bar
from fastmix._search.ascent import Ascent, Rules
from fastmix._search.caution import Caution
from fastmix._search.contest import Contest, Proposal
from fastmix._search.features import Features
from fastmix._search.moves import Moves
from fastmix._search.openings import Openings, matching_numbers
from fastmix._search.sample import LEAST_ROWS, draw_sample, sample_size
from fastmix._search.secant import ascent_for_large_data

FEWEST_ITERATIONS = 10  # under a lower limit, the user is counting steps
_TOL, _TOL_ON_A_SAMPLE = 0.1, 0.5  # of the margin; enough to tell optima that far apart
_N_ROUGH_STARTS, _N_RANDOM_STARTS = 3, 4
_MOST_PASSES, _MOST_PASSES_ON_A_SAMPLE, _PASSES_PER_STATE = 600, 250, 15
_MOVES_PER_ROUND = 3
_MANY_AGREEING = 2  # other starts that reached the best fit
_SAME_CLUSTERS = 0.99  # share of the rows on which two fits agree
_MUCH_WEAKER = 0.025  # a prior that had to shrink this far had more than doubled a deviation
_MOST_REPEATS = 1e9  # whole weights below this count rows


class Found(NamedTuple):
    """The fit that a search returns, and its history on all the rows since its start."""

    run: Run
    history: list[float]


def is_worthwhile(model: Model, given: Parameters, n_iter: int) -> bool:
    """Return whether to search: not after a complete start, nor under a tiny limit."""
    return n_iter >= FEWEST_ITERATIONS and not model.is_started(given)


def row_weight(data: Data) -> float:
    """Return the sample weight that counts as one row, for models that ignore the weights' unit."""
    weights = data.weights
    if weights is None or (weights.max() < _MOST_REPEATS and not (weights % 1).any()):
        return 1.0
    return data.total_weight / np.count_nonzero(weights)


def search(
    model: Model,
    defaults: Parameters,
    given: Parameters,
    data: Data,
    random_state: np.random.RandomState,
    rules: Rules,
    *,
    holder: Found | None = None,
) -> Found:
    """Return the best fit that is found, converged on all the rows.

    Parameters
    ----------
    model : Model
    defaults : Parameters
        The result of ``model.defaults(data)``.
    given : Parameters
        The user's starting values and priors.
    data : Data
    random_state : RandomState
    rules : Rules
    holder : Found, optional
        A finished fit, which is returned as it is unless another is clearly better.
    """
    guards = {**model.family.guards(data), ROW_WEIGHT: np.array(rules.row_weight)}
    guards = {name: value for name, value in guards.items() if name in model.layout()}
    with _ticks(rules.progress) as tick:
        plan = _Plan(model, {**defaults, **guards, **given}, given, data, random_state, rules, tick)
        if holder is None:
            return plan.from_scratch()
        return plan.against(holder, guards)


@contextmanager
def _ticks(show: bool) -> Iterator[Callable[[], None]]:
    """Yield a function that advances a progress bar from any thread."""
    passes, lock = iter(progress_bar(itertools.count(), "EM", show=show)), threading.Lock()

    def tick() -> None:
        with lock:
            next(passes)

    try:
        yield tick
    finally:
        getattr(passes, "close", lambda: None)()


class _Plan:
    def __init__(
        self,
        model: Model,
        settings: Parameters,
        given: Parameters,
        data: Data,
        random_state: np.random.RandomState,
        rules: Rules,
        tick: Callable[[], None],
    ) -> None:
        self.model, self.settings, self.given, self.data = model, settings, given, data
        self.random_state, self.rules, self.tick = random_state, rules, tick
        self._last_moves: tuple[Ascent, Moves] | None = None

    def from_scratch(self) -> Found:
        """Search, beginning with the user's hints or else the model's own start."""
        # On large data, the own start need only be rough: it shows which rows are unusual.
        is_large = self.data.n_rows > 2 * LEAST_ROWS
        template = self.model.start(self.settings, self.data, self.random_state, 2 * is_large)
        self._prepare(template, template)
        contest, openings = self.contest, self.openings
        own: list[Proposal] = [lambda: template]
        if is_large:
            own = [*openings.own(self.settings, self.data, range(1)), *own]
        # What comes first keeps its numbering unless it is clearly beaten.
        first, *others = [*openings.guided(), *own]
        try:
            contest.begin(first())
        except ValueError:  # a guess may rule out some rows where the own start does not
            contest.begin(template)
        self._explore(others)
        self._reconsider_refused(None)
        return self._finish(self._on_all_rows(self._in_users_order(contest.best)))

    def against(self, holder: Found, guards: Parameters) -> Found:
        """Search for a fit that is clearly better than the holder's, under the same guards."""
        model, rules = self.model, self.rules
        held = {**holder.run.parameters, **guards}
        held = {**held, **model.family.guarded(held)}
        template = (
            model.start(self.settings, self.data, self.random_state, 1) if self.given else held
        )
        self._prepare(template, held)
        contest = self.contest
        # A run that has spent most of its iterations is repeated with leaps, so that it can end.
        goes_on = 2 * len(holder.history) <= rules.n_iter
        start = held if goes_on else {**holder.run.start, **guards}
        history = holder.history if goes_on else []
        step = model.step(held, contest.rows)
        standing = contest.judge(step, model.objective(step))
        try:
            contest.begin(start, () if self.is_sampled else history)
        except ValueError:  # without a ridge, converging further can end in a collapse
            return holder
        first = contest.best
        self._explore(self.openings.guided())
        caution = Caution(contest, held, standing, self._can_be_split) if rules.cautious else None
        self._reconsider_refused(caution)
        if self._only_eases_a_prior(held):
            contest.crown(first)
        is_continued = self.is_sampled and contest.best is first
        if is_continued:  # a sample is too small to say how far the holder has to go
            best = self._ascent_on_all_rows(start, history)
        else:
            best = self._on_all_rows(self._in_users_order(contest.best))
        if self.is_sampled:
            step = model.step(held, self.data) if not (is_continued and goes_on) else best.last
            standing = contest.judge(step, model.objective(step))

        def is_better() -> bool:
            return contest.is_likelier(contest.judge(best.last, best.objective), than=standing)

        # Caution is asked as soon as it matters, and before the cost of converging on all rows.
        best.run(
            rules.tol,
            to_beat=standing.merit + contest.margin,
            enough=standing.objective + 2 * contest.margin,
        )
        if not is_better() or (caution is not None and not caution.allows()):
            return holder
        best.run(rules.tol)
        return self._finish(best) if is_better() else holder

    def _only_eases_a_prior(self, held: Parameters) -> bool:
        """Return whether the best fit has the held clusters, under priors that did little harm."""
        model, rows, best = self.model, self.contest.rows, self.contest.best.parameters
        fixed = [
            name for name, constraint in model.layout().items() if constraint.role is Role.FIXED
        ]
        eased = [
            name for name in fixed if name in held and not np.array_equal(held[name], best[name])
        ]
        if not eased or any(best[name].max() < _MUCH_WEAKER * held[name].max() for name in eased):
            return False
        ours, theirs = (
            model.structure.posteriors(p, model.family, rows).argmax(axis=1) for p in (best, held)
        )
        return bool(
            np.mean(matching_numbers(ours, theirs, model.n_states)[ours] == theirs) > _SAME_CLUSTERS
        )

    def _prepare(self, template: Parameters, best_guess: Parameters) -> None:
        """Choose the rows to search on, and describe them."""
        model, data, rules = self.model, self.data, self.rules
        self.template = template
        zeros = {name: template[name] == 0 for name in model.structure.layout() if name in template}
        self.is_ordered = not self._is_symmetric(zeros)
        size = sample_size(model, template)
        self.is_sampled = data.n_rows > 2 * size and model.structure.can_be_sampled
        if self.is_sampled:
            rows = draw_sample(
                model,
                best_guess,
                data,
                self.random_state,
                size=size,
                whole_sequences=self.is_ordered,
            )
            scale = rows.total_weight / data.total_weight
            unit = rules.row_weight if rows.weights is not None else 1.0
            rules = dataclasses.replace(rules, tol=rules.tol * scale, row_weight=unit)
        else:
            rows = data.in_memory()
        tol = _TOL_ON_A_SAMPLE if self.is_sampled else _TOL
        self.contest = Contest(
            model, rows, rules, template=template, given=self.given, tol=tol, tick=self.tick
        )
        self.features = None
        if model.family.symbols(rows) is None:
            self.features = Features(model.family, rows, self.random_state)
            if rows.accept == "missing":
                self.contest.complete_rows = rows.replace(X=self.features.cells, accept="finite")
        self.openings = Openings(
            self.contest, self.features, self.random_state, is_ordered=self.is_ordered
        )

    def _is_symmetric(self, parameters: Parameters) -> bool:
        """Return whether no renumbering of the states changes these parameters."""
        states = np.arange(self.model.n_states)
        for order in (np.roll(states, 1), np.r_[states[:2][::-1], states[2:]]):  # which make all
            renumbered = self.model.reordered(parameters, order)
            if not all(np.array_equal(renumbered[name], parameters[name]) for name in parameters):
                return False
        return True

    def _explore(self, first_proposals: Sequence[Proposal]) -> None:
        """Try other starts, and then moves."""
        model, contest, openings = self.model, self.contest, self.openings
        if model.n_states * model.family.n_mix == 1:
            return
        extra = openings.own(self.settings, self.data, range(1, self.rules.n_init))
        n_rows = contest.rows.total_weight / contest.rules.row_weight
        has_room = n_rows >= model.n_states * model.family.fewest_rows(self.template)
        if not has_room or (self.features is not None and not self.features.values.size):
            contest.challenge([*first_proposals, *extra])
            return
        if model.family.weakened_priors(
            contest.best.parameters, contest.best.last.statistics.family
        ):
            contest.challenge([openings.from_states(contest.states(self.random_state)[0])])
        contest.challenge([*first_proposals, *openings.designed(), *extra])
        if (looser := model.structure.loosened()) is not None:
            contest.challenge([functools.partial(self._by_way_of, looser)])
        if self.features is None:
            n_init = self.rules.n_init
            contest.challenge(
                openings.own(self.settings, self.data, range(n_init, n_init + _N_RANDOM_STARTS))
            )
            return
        if not self.is_sampled:
            for proposal in openings.rough(_N_ROUGH_STARTS):
                if not contest.n_agreeing:
                    contest.challenge([proposal])
        self._move()

    def _by_way_of(self, looser: Structure) -> Parameters:
        """Return the start that the best fit under a looser structure gives."""
        model, rows = dataclasses.replace(self.model, structure=looser), self.contest.rows
        rules = dataclasses.replace(self.contest.rules, tol=self.contest.tol, report=None)
        plan = _Plan(model, self.settings, self.given, rows, self.random_state, rules, self.tick)
        found = plan.from_scratch().run.parameters
        return {name: found[name] for name in self.model.layout() if name in found} | {**self.given}

    def _moves(self) -> Moves | None:
        """Return the moves from the best fit, which are worked out once for each."""
        if self.features is None or not self.features.values.size:
            return None
        if self._last_moves is not None and self._last_moves[0] is self.contest.best:
            return self._last_moves[1]
        states, posteriors = self.contest.states(self.random_state)
        moves = Moves(
            self.features,
            states,
            posteriors,
            sequential=self.model.structure.sequential,
            cross=self.model.family.is_correlated,
            heavy_tailed=self.model.family.is_heavy_tailed,
        )
        self._last_moves = self.contest.best, moves
        return moves

    def _move(self) -> None:
        """Split and merge, unless that would disturb the user's numbering."""
        model, contest = self.model, self.contest
        if model.n_states == 1 or self.is_ordered or not self._is_symmetric(self.given):
            return
        budget = _MOST_PASSES_ON_A_SAMPLE if self.is_sampled else _MOST_PASSES
        budget += contest.n_passes + _PASSES_PER_STATE * model.n_states
        # Moves then gain a few nats at most, and seldom. More starts ask for more care.
        is_confirmed = contest.n_agreeing >= _MANY_AGREEING and self.rules.n_init == 1
        while contest.n_passes < budget and (moves := self._moves()):
            if is_confirmed and moves.fit_is_plausible():
                return
            is_confirmed = False
            moved = moves.best(may_empty=model.family.is_variational)
            proposals = [self.openings.from_states(states) for states in moved[:_MOVES_PER_ROUND]]
            if not contest.challenge(proposals[:1]) and not contest.challenge(proposals[1:]):
                return

    def _can_be_split(self) -> bool:
        moves = self._moves()
        return moves is None or moves.has_clear_split()

    def _reconsider_refused(self, caution: Caution | None) -> None:
        """Follow the likelihood alone from a fit that was refused, and keep what suits the data."""
        contest, likelier = self.contest, self.contest.refused
        if likelier is None or likelier.objective < contest.standing.objective + contest.margin:
            return
        careful, contest.is_wary = contest.best, False
        contest.crown(likelier)
        if caution is None or not caution.has_heavy_tails():
            self._move()
        if self._can_be_split() if caution is None else not caution.suits_the_data():
            contest.crown(careful)

    def _in_users_order(self, best: Ascent) -> Ascent:
        """Renumber the states if they have drifted from those of the starting values."""
        model, contest, numbering = self.model, self.contest, self.openings.numbering
        if numbering is None or contest.rows.labels is not None or self.is_ordered or model.frozen:
            return best
        if len(np.unique(numbering)) < model.n_states:
            return best
        states = model.structure.posteriors(best.parameters, model.family, contest.rows).argmax(
            axis=1
        )
        order = np.argsort(matching_numbers(states, numbering, model.n_states))
        if np.array_equal(order, np.arange(model.n_states)):
            return best
        start = model.reordered(best.parameters, order)
        history = best.history[: self.rules.n_iter - 2]
        return Ascent(model, start, contest.rows, contest.rules, tick=self.tick, history=history)

    def _on_all_rows(self, best: Ascent) -> Ascent:
        """Return a run on all the rows that continues `best`."""
        if not self.is_sampled:
            return best
        # A symbol or transition that the sample lacks must not be ruled out.
        start = reopened(self.model, best.parameters, best.last.statistics, allowed=self.template)
        return self._ascent_on_all_rows(start)

    def _ascent_on_all_rows(self, start: Parameters, history: Sequence[float] = ()) -> Ascent:
        ascent = ascent_for_large_data(self.model, start)
        return ascent(self.model, start, self.data, self.rules, tick=self.tick, history=history)

    def _finish(self, best: Ascent) -> Found:
        report = self.rules.report
        if report is not None:
            for value in best.history:
                report(value)
        best.rules = self.rules
        best.run(self.rules.tol, report=report)
        model, last = self.model, best.last
        before, statistics, after = last.before, last.statistics, last.after
        hedged = model.structure.hedged(statistics.structure)
        if hedged is not statistics.structure:
            opened = reopened(model, before, statistics, allowed=self.template)
            after = {**after, **model.structure.update(opened, hedged, model.frozen)}
            statistics = dataclasses.replace(statistics, structure=hedged)
        run = Run(
            self.template, Step(before, statistics, after), best.has_converged(self.rules.tol)
        )
        return Found(run, best.history)
