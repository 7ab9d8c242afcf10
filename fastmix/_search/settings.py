"""What an estimator asks of a fit, and how hard the search tries."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmix._core.dataset import Data
from fastmix._core.em import Fit, Loop
from fastmix._core.model import Model, Step
from fastmix._core.parameters import Parameters


@dataclasses.dataclass(frozen=True, kw_only=True)
class Effort:
    """The settings of a search. Gains are in nats, and a pass is one E-step."""

    # Whether plain EM runs first, and its fit stands unless there is evidence against it.
    repairs: bool

    # A trial stops once it gains less than the larger of these, in all and for each row,
    tol: float = 0.0
    tol_per_row: float
    patience: int = 10  # or once so many more iterations at its pace would not be enough.
    # Where a pass takes fewer multiplications than this, trials are that many times more careful.
    cheap_work: float = 0.0

    margin: float  # by which another start must win,
    move_margin: float  # and a move
    margin_per_row: float = 0.0  # at the least

    least_starts: int  # and as many more for each rival optimum that they meet,
    rivalry: float = 10.0  # which is one that falls short of the best by less than this,
    apart: float = 1.0  # and differs from the others by this,
    for_lines: int = 3  # (times as many for regressions)
    most_starts: int  # up to this many,
    starts_work: float = math.inf  # or this many multiplications
    draws_early: bool = False  # whether a random assignment follows each view of the rows

    n_moves: int = 3  # tried from each fit
    rivals_per_state: float = 0.0  # from which moves are tried too
    # A move is tried if its split is expected to gain more than its merge loses: by this, by this
    # for each row that it moves, and by this share of the loss.
    worth: float = 0.0
    worth_per_row: float = 0.0
    worth_per_loss: float = 0.0

    # Moves have a budget, which each one that rests on evidence and wins earns again. It is the
    # work of one run of plain EM, these further passes, passes for each state, and multiplications.
    passes: int
    passes_per_state: int = 0
    work: float = 0.0

    # Only for repairs:
    units_ratio: float = 25.0  # of the largest variance to the median, which calls for other starts
    least_overlap: float = 0.08  # of any state, from which EM may have stopped on a plateau
    plateau_tol: float = 1e-5  # for each row, to which it then goes on
    plateau_margin: float = 1e-3  # for each row, which that must gain: scikit-learn's tolerance
    final_tol: float = 3e-5  # for each row, to which a repaired fit converges
    doubt_share: float = 0.5  # of a gain, by which doubt may rise

    # The search runs on a sample if there are twice as many rows as the largest of these.
    sample_rows: int = 10_000
    sample_rows_per_state: int = 200
    sample_rows_per_parameter: int = 5
    n_outlying: int = 128  # of a mixture's least likely rows, which the sample always has
    sample_noise: float = 6.0  # for each row that one stands for: a gain that it cannot judge


REPAIR = Effort(
    repairs=True,
    tol_per_row=1e-4,
    margin=2.0,
    move_margin=6.0,
    least_starts=3,
    most_starts=8,
    worth_per_loss=0.25,  # to exchange one real distinction for another is no repair
    passes=5,
    work=8e6,
)
LIKELIHOOD = Effort(
    repairs=False,
    tol=0.1,
    tol_per_row=1e-5,
    margin=1.0,
    move_margin=1.0,
    margin_per_row=5e-5,
    least_starts=2,
    most_starts=4,
    n_moves=2,
    worth=-5.0,
    worth_per_row=-0.05,
    passes=200,
    passes_per_state=15,
)
# A small table has many optima within a nat of each other, and further starts cost it little.
THOROUGH = dataclasses.replace(
    LIKELIHOOD,
    tol=0.01,
    patience=20,
    cheap_work=3e5,
    margin=0.05,
    move_margin=0.05,
    least_starts=7,
    draws_early=True,
    apart=0.25,
    most_starts=64,
    starts_work=8e7,
    n_moves=6,
    rivals_per_state=0.25,
    passes=400,
)


class Incumbent(NamedTuple):
    """The fit that a repair must beat, the loop that made it, and the work of one run."""

    fit: Fit
    loop: Loop
    work: float


class Watcher:
    """Is told how a fit goes, to print that. This one is silent."""

    def begin(self, restart: int) -> Callable[[float], None] | None:
        """Return what is to be given each entry of the history of a run of plain EM."""
        return None

    def end(self, converged: bool) -> None:
        """Note how that run ended."""

    def searched(self, history: list[float]) -> None:
        """Note the history of a fit that the search returns."""


@dataclasses.dataclass
class Task:
    """One fit, on values.

    Parameters
    ----------
    model, data, random_state
    defaults : Parameters
        The result of ``model.defaults(data)``.
    given : Parameters
        The user's starting values and priors.
    n_iter : int
        The most iterations in any run.
    tol, rounding, projects
        When a run has converged, as in `Climb.iterate`. `tol` is a total over the rows.
    usual_tol : float, optional
        For repairs: where plain EM would stop by default. Repairs begin there whatever `tol` is, so
        that a smaller one never gives a worse fit.
    previous : float
        What stands before the history, if the fit continues another.
    measure : callable, optional
        What the history records of a step, if not its log-likelihood.
    n_init : int
        How many of the model's own starts to try, at the least.
    start : callable, optional
        Returns the start of each run of plain EM, if not the model's own.
    effort : Effort, optional
        How to search, if at all.
    row_weight : float
        The sample weight that counts as one row.
    most_hedging : float
        The log-likelihood that may be given up to allow for first states that were not seen.
    watcher : Watcher
    progress : bool
    """

    model: Model
    data: Data
    defaults: Parameters
    given: Parameters
    random_state: np.random.RandomState
    _: dataclasses.KW_ONLY
    n_iter: int
    tol: float
    rounding: float = 0.0
    projects: bool = False
    usual_tol: float | None = None
    previous: float = -math.inf
    measure: Callable[[Step], float] | None = None
    n_init: int = 1
    start: Callable[[], Parameters] | None = None
    effort: Effort | None = None
    row_weight: float = 1.0
    most_hedging: float = math.inf
    watcher: Watcher = Watcher()  # noqa: RUF009  (it has no state)
    progress: bool = False
