"""Whether a mixture's likelihood can be trusted to find its clusters.

On heavy-tailed or skewed clusters, the likeliest Gaussian mixture merges neighbours and spends the
freed components on a broad background. A fit that overlaps more than scikit-learn's is therefore
taken only if it suits the data.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

from fastmix._core.parameters import Parameters, Role
from fastmix._core.validation import as_random_state
from fastmix._search.ascent import Ascent
from fastmix._search.contest import Contest, Standing
from fastmix.families import Gaussian, Student

_STUDENT_ITERATIONS = 8
_FIRST_DOF = 6.0


class Caution:
    """Judges a contest's best fit against `held`, the fit that it would replace."""

    def __init__(
        self,
        contest: Contest,
        held: Parameters,
        standing: Standing,
        can_be_split: Callable[[], bool],
    ) -> None:
        self.contest, self.held, self.standing = contest, held, standing
        self.can_be_split = can_be_split
        n_rows = contest.rows.total_weight / contest.rules.row_weight
        # What one more parameter for each component may gain by chance, according to the BIC.
        self._chance = contest.model.n_states * math.log(n_rows) / 2 * contest.margin

    def suits_the_data(self) -> bool:
        """Return whether neither heavy tails nor a split would explain the rows clearly better."""
        return not self.has_heavy_tails() and not self.can_be_split()

    def allows(self) -> bool:
        """Return whether the best fit may replace the one that is held."""
        contest = self.contest
        if contest.standing.sharpness < self.standing.sharpness:
            return self.suits_the_data()
        if not self.has_heavy_tails():
            return True
        bar = contest.standing.objective
        ours = self._reached(self._with_tails(contest.best.parameters), bar)
        return ours > self._reached(self._held_with_tails, bar) + self._chance

    def has_heavy_tails(self) -> bool:
        """Return whether as many Student components are clearly likelier than the best fit."""
        contest = self.contest
        if contest.model.family.is_heavy_tailed:  # and so they do it no harm
            return False
        bar = contest.standing.objective + self._chance
        return (
            self._reached(self._held_with_tails, bar) > bar
            or self._reached(self._afresh_with_tails, bar) > bar
        )

    @functools.cached_property
    def _held_with_tails(self) -> Ascent | None:
        return self._with_tails(self.held)

    @functools.cached_property
    def _afresh_with_tails(self) -> Ascent | None:
        # The held fit may have spent components on single outliers, which this start leaves out.
        layout = self.contest.model.layout()
        fixed = {
            name: value for name, value in self.held.items() if layout[name].role is Role.FIXED
        }
        return self._with_tails(fixed)

    def _with_tails(self, start: Parameters) -> Ascent | None:
        """Begin a run of Student components from a start, once complete."""
        contest, family = self.contest, self.contest.model.family
        assert isinstance(family, Gaussian)
        student = Student(
            covariance=family.covariance,
            regulariser=family.regulariser,
            dof=_FIRST_DOF,
            fit_dof=True,
        )
        model = dataclasses.replace(contest.model, family=student)
        rules = dataclasses.replace(contest.rules, n_iter=_STUDENT_ITERATIONS)
        start = {**start, "dof": student.first_dof(model.n_states)}
        try:
            start = model.start(start, contest.rows, as_random_state(0), restart=1)
            return Ascent(model, start, contest.rows, rules, tick=contest.tick)
        except ValueError:  # without a ridge, a component can collapse
            return None

    def _reached(self, ascent: Ascent | None, to_beat: float) -> float:
        """Go on with a run while it has hope of `to_beat`, and return its log-likelihood."""
        if ascent is None:
            return -math.inf
        try:
            ascent.run(self.contest.tol, to_beat=to_beat)
        except ValueError:  # likewise
            return -math.inf
        last = ascent.last
        return ascent.objective - ascent.model.family.unearned(last.before, last.statistics.family)
