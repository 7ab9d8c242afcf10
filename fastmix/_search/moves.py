"""Split-and-merge moves, which ``src_cython/search/`` finds and ranks."""

from typing import NamedTuple

from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix._search.features import Features
from fastmix._search.judge import Candidate
from fastmix._search.settings import Effort

_WIDEST_CORRELATED = 64  # columns up to which states are described by whole matrices
_FEWEST_ROWS = 10  # of a part, whatever the family needs


class Move(NamedTuple):
    """One state cut in two, and another pair merged."""

    gain: float  # that the cut is expected to bring
    loss: float  # and the merge
    n_moved: float  # rows
    is_evident: bool  # whether the cut is at a valley or a spike, and not at a mere hint
    states: Array

    def is_worth_trying(self, effort: Effort) -> bool:
        """Return whether the move is expected to gain enough."""
        bar = effort.worth + effort.worth_per_row * self.n_moved + effort.worth_per_loss * self.loss
        return self.gain - self.loss > bar


def moves_from(
    best: Candidate, features: Features, effort: Effort, row_weight: float
) -> list[Move]:
    """Return the moves for the best cuts, the most promising first. Gains count rows."""
    family, rows, classes = best.model.family, best.rows, best.classes
    values = features.dithered
    ranked = kernels.rank_moves(
        values,
        None if rows.weights is None else rows.weights / row_weight,
        classes.states,
        classes.posteriors,
        n_moves=effort.n_moves + 1,
        fewest=max(family.guard.fewest_rows(best.parameters), _FEWEST_ROWS),
        takes_hints=not effort.repairs,
        cross=family.is_correlated and values.shape[1] <= _WIDEST_CORRELATED,
        sequential=best.model.structure.sequential,
        trims=family.is_heavy_tailed,
    )
    return sorted(map(Move._make, ranked), key=lambda move: move.loss - move.gain)
