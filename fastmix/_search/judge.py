"""Whether one fit is clearly better than another."""

from typing import Any, NamedTuple

import numpy as np

from fastmix._core import independent
from fastmix._core.dataset import Dataset
from fastmix._core.em import Climb, Loop
from fastmix._core.model import Model, Step
from fastmix._core.parameters import Parameters
from fastmix._core.parts import Collapse
from fastmix._core.validation import Array, log
from fastmix._kernels import kernels
from fastmix._search.settings import Effort

# Rows that gain this many nats from another fit were outliers, unless they are over this share.
_OUTLIERS_GAIN, _MOST_OUTLIERS = 10.0, 0.1


class Classes(NamedTuple):
    """How a fit shares out the rows that are searched."""

    posteriors: Array
    states: Array  # drawn from them
    doubt: float  # minus the sum of the logarithms of each row's highest posterior


class Candidate:
    """Where a climb stands. What is costly to know about it is found when first asked for.

    `head_start` is added to its objective: what any fit to a sample gains over one to all the rows.
    """

    def __init__(self, climb: Climb, rows: Dataset, start: Parameters | None = None) -> None:
        loop = climb.loop
        assert isinstance(loop, Loop)
        self.climb, self.loop, self.rows, self._start = climb, loop, rows, start
        self.head_start = 0.0
        self.moves: list[Any] | None = None  # once the search has found them
        self._step: Step | None = None
        self._classes: Classes | None = None
        self._collapse: Collapse | None = None

    @property
    def model(self) -> Model:
        """The model that climbs."""
        return self.loop.model

    @property
    def objective(self) -> float:
        """The log-likelihood and log prior of `parameters`."""
        if not self.climb.n_passes:
            self.climb.accelerate(1, 0.0)
        return self.climb.objective + self.head_start

    @property
    def step(self) -> Step:
        """The step from `parameters`."""
        if self._step is None:
            self.climb.accelerate(1, 0.0)
            self._step = self.climb.last
        return self._step

    @property
    def parameters(self) -> Parameters:
        """Those that are judged."""
        return self.step.before if self._start is None else self._start

    @property
    def classes(self) -> Classes:
        """The posteriors of the rows that are searched."""
        if self._classes is None:
            model, rows = self.model, self.rows
            posteriors = model.structure.posteriors(self.parameters, model.family, rows)
            states, doubt = kernels.draw_states(posteriors, rows.weights)
            if rows.labels is not None:
                states = np.where(rows.labels < 0, states, rows.labels).astype(np.int32)
            self._classes = Classes(posteriors, states, doubt)
        return self._classes

    @property
    def collapse(self) -> Collapse:
        """How far its states have collapsed."""
        if self._collapse is None:
            guard = self.model.family.guard
            self._collapse = guard.collapse(self.parameters, self.step.statistics.family)
        return self._collapse

    @property
    def merit(self) -> float:
        """The objective, less what states owe to a floor or a ridge."""
        return self.objective - self.collapse.penalty

    def overlap(self) -> float:
        """Return the greatest share of a state's rows that other states lay claim to."""
        return kernels.greatest_overlap(self.classes.posteriors, self.rows.weights)

    def row_scores(self) -> Array:
        """Return each row's log-density, as if the states were independent."""
        model, rows = self.model, self.rows
        emission = model.family.pack(self.parameters, missing=rows.accept == "missing")
        log_shares = log(model.structure.shares(self.step.statistics.structure))
        return independent.rows("log_likelihood", emission.weighted(log_shares), rows)


def bar(best: Candidate, margin: float, effort: Effort) -> float:
    """Return the objective that a challenger needs. A repair is never less likely."""
    return margin + (best.objective if effort.repairs else best.merit)


def is_likelier(challenger: Candidate, best: Candidate, margin: float, effort: Effort) -> bool:
    """Return whether a challenger gains more than the margin, and not by collapsing."""
    return (
        challenger.objective > bar(best, margin, effort)
        and challenger.merit > best.merit + margin
        and challenger.collapse.n_small <= best.collapse.n_small
    )


def is_blurred(challenger: Candidate, best: Candidate, margin: float, effort: Effort) -> bool:
    """Return whether a likelier repair makes worse clusters.

    On heavy-tailed or skewed clusters, the likeliest mixture merges neighbours and spends the freed
    components on a broad background. Doubt then rises by much of what the likelihood does.
    """
    allowed = margin + effort.doubt_share * (challenger.merit - best.merit)
    return effort.repairs and challenger.classes.doubt - best.classes.doubt >= allowed


def gains_only_on_outliers(challenger: Candidate, best: Candidate, margin: float) -> bool:
    """Return whether a model that is meant to leave outliers alone wins by giving them a state."""
    if not best.model.family.is_heavy_tailed:
        return False
    gains, weights = challenger.row_scores() - best.row_scores(), best.rows.weights
    weights = np.ones(len(gains)) if weights is None else weights
    were_outliers = (gains > _OUTLIERS_GAIN) & (weights > 0)
    if weights[were_outliers].sum() > _MOST_OUTLIERS * weights.sum():
        return False
    return challenger.merit - gains[were_outliers] @ weights[were_outliers] <= best.merit + margin
