"""The best fit so far, and the rules by which another replaces it."""

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from fastmix._core import independent
from fastmix._core.dataset import Dataset
from fastmix._core.independent import Assignment
from fastmix._core.model import Model, Step
from fastmix._core.online import reopened
from fastmix._core.parameters import Parameters
from fastmix._core.threads import parallel_map
from fastmix._core.validation import Array, log
from fastmix._search.ascent import Ascent, Rules

# In rows times states. Below this, passes are mostly Python, and threads would wait on each other.
_WORTH_THREADS = 20_000
# Rows that gain this many nats from another fit were outliers, unless they are over this share.
_OUTLIERS_GAIN, _MOST_OUTLIERS = 10.0, 0.1

Proposal = Callable[[], Parameters]


@dataclasses.dataclass
class Standing:
    """How good a fit is."""

    objective: float
    merit: float  # the objective, less what components gain by lying on a floor
    n_small: int  # components with too few rows to be trusted
    sharpness: float  # the merit less the entropy of the responsibilities, in a cautious search


class Contest:
    """Runs on the same rows. `template` has every parameter, and `given` are the user's own."""

    def __init__(
        self,
        model: Model,
        rows: Dataset,
        rules: Rules,
        *,
        template: Parameters,
        given: Parameters,
        tol: float,
        tick: Callable[[], None],
    ) -> None:
        self.model, self.rows, self.rules, self.tick = model, rows, rules, tick
        self.template, self.given = template, given
        self.complete_rows = rows  # with gaps filled, if the family has features to fill them by
        self.margin = rules.margin * rules.row_weight
        self.tol = max(tol * self.margin, rules.tol)
        self.is_wary = True  # of fits that are likelier for the wrong reason
        self.best: Ascent
        self.standing = Standing(-math.inf, -math.inf, model.n_states * rows.n_rows, -math.inf)
        self.refused: Ascent | None = None  # the likeliest fit that only caution ruled out
        self.n_passes = self.n_agreeing = 0

    def begin(self, start: Parameters, history: Sequence[float] = ()) -> None:
        """Converge the first start. Its errors are the user's, so they are raised."""
        first = Ascent(self.model, start, self.rows, self.rules, tick=self.tick, history=history)
        first.run(self.tol)
        self.n_passes += first.n_passes
        self.crown(first)

    def crown(self, ascent: Ascent) -> None:
        """Make a run the best."""
        self.best, self.standing = ascent, self.judge(ascent.last, ascent.objective)
        self.n_agreeing = 0

    def judge(self, step: Step, objective: float) -> Standing:
        """Return the standing of the parameters before a step."""
        family, summary = self.model.family, step.statistics.family
        merit = objective - family.unearned(step.before, summary)
        entropy = 0.0
        if self.rules.cautious:
            entropy = self.model.structure.entropy(step.before, family, self.rows)
        return Standing(objective, merit, family.count_small(step.before, summary), merit - entropy)

    def is_likelier(self, standing: Standing, than: Standing) -> bool:
        """Return whether a fit is clearly better than another, leaving caution aside."""
        return standing.merit > than.merit + self.margin and standing.n_small <= than.n_small

    def challenge(self, proposals: Sequence[Proposal]) -> bool:
        """Run from each proposal, and return whether one has become the best."""
        to_beat = self.standing.merit + self.margin

        def run(proposal: Proposal) -> Ascent | None:
            rows = copy.copy(self.rows)
            rows.hints = {}  # what one run learns must not change another's rounding
            try:
                with np.errstate(all="ignore"):
                    ascent = Ascent(self.model, proposal(), rows, self.rules, tick=self.tick)
                    ascent.run(self.tol, to_beat=to_beat)
            except ValueError:  # such as a start that rules out some rows
                return None
            return ascent

        if self.rows.n_rows * self.model.n_states < _WORTH_THREADS:
            runs = [run(proposal) for proposal in proposals]
        else:
            runs = parallel_map(run, proposals)
        holder = self.best
        for ascent in filter(None, runs):
            self.n_passes += ascent.n_passes
            self._consider(ascent)
        return self.best is not holder

    def _consider(self, ascent: Ascent) -> None:
        if abs(ascent.objective - self.standing.objective) < self.margin:
            self.n_agreeing += 1
        if not ascent.objective > self.standing.merit + self.margin:
            return
        standing = self.judge(ascent.last, ascent.objective)
        if not self.is_likelier(standing, than=self.standing):
            return
        if not self.is_wary or self._does_no_harm(ascent, standing):
            self.best, self.standing, self.n_agreeing = ascent, standing, 0
        elif self.refused is None or ascent.objective > self.refused.objective:
            self.refused = ascent

    def _does_no_harm(self, ascent: Ascent, standing: Standing) -> bool:
        if self.rules.cautious and not standing.sharpness > self.standing.sharpness:
            return False
        if not self.model.family.is_heavy_tailed:
            return True
        # Such a model is meant to leave outliers alone, and not to merge states for their sake.
        gains = self._row_scores(ascent) - self._row_scores(self.best)
        weights = np.ones(len(gains)) if self.rows.weights is None else self.rows.weights
        were_outliers = (gains > _OUTLIERS_GAIN) & (weights > 0)
        if weights[were_outliers].sum() > _MOST_OUTLIERS * weights.sum():
            return True
        rest = standing.merit - gains[were_outliers] @ weights[were_outliers]
        return bool(rest > self.standing.merit + self.margin)

    def _row_scores(self, ascent: Ascent) -> Array:
        """Return each row's log-density, as if the states were independent."""
        model, before, statistics = self.model, ascent.last.before, ascent.last.statistics
        emission = model.family.pack(before, missing=self.rows.accept == "missing")
        log_shares = log(model.structure.shares(statistics.structure))
        return independent.rows("log_likelihood", emission.weighted(log_shares), self.rows)

    def assignment(self, components: Array) -> Assignment:
        """Return the assignment of each row to a component, and so to a state."""
        n_mix = self.model.family.n_mix
        return Assignment(
            self.complete_rows, self.model.n_states, components // n_mix, parts=components % n_mix
        )

    def parameters_of(self, components: Array) -> Parameters:
        """Return the start that one M-step makes of an assignment. What the user gave stays."""
        model, template = self.model, self.template
        statistics = model.summarise(template, self.assignment(components))
        priors = model.family.weakened_priors(template, statistics.family)
        template = {**template, **priors, **self.given}
        holding = dataclasses.replace(model, frozen=model.frozen | self.given.keys())
        start = holding.update(template, statistics)
        return {**reopened(holding, start, statistics, allowed=template), **self.given}

    def states(self, random_state: np.random.RandomState) -> tuple[Array, Array]:
        """Draw each row's state from the best fit's posteriors, and return those too.

        The likeliest states would cut off each component's tails, and so overrate every split.
        """
        posteriors = self.model.structure.posteriors(
            self.best.parameters, self.model.family, self.rows
        )
        thresholds = np.cumsum(posteriors[:, :-1], axis=1)
        states = (thresholds < random_state.random_sample((len(posteriors), 1))).sum(axis=1)
        return self.with_labels(states), posteriors

    def with_labels(self, states: Array) -> Array:
        """Return `states`, except where a row is labelled."""
        labels = self.rows.labels
        return states if labels is None else np.where(labels < 0, states, labels)
