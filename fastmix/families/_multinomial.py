"""The family of multinomial counts."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from fastmix._core.conjugate import normalised
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import ONE_COLUMN_OF_COUNTS, CountEmission
from fastmix._core.independent import labelled_rows
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import COLUMNS, STATES, Layout, NotNegative, Parameters, Role
from fastmix._core.parts import Columns, Family, Frozen, Sampler, Start
from fastmix._core.statistics import Summary
from fastmix._core.support import COUNTS
from fastmix._core.tables import Table
from fastmix._core.validation import Array
from fastmix._public import public

_TABLE = Table("probabilities", (STATES, COLUMNS))
_LEAST_COUNT = 1e-3  # so that a row without trials has shares too
_BLOCK_ROWS = 65_536  # totals are found for this many rows at a time


@public("fastmix.families")
@dataclasses.dataclass(kw_only=True)
class Multinomial(Family):
    """Counts of each symbol in a number of trials, with the parameter "probabilities".

    If all training rows have the same total, it is kept as "trials", for sampling. A row may
    be missing only as a whole.

    Parameters
    ----------
    columns : list of str or int, optional
        One for each symbol. By default, all that nothing else uses.
    n_trials : int or array-like of shape (n_rows,), optional
        What each training row sums to. By default, anything.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import Mixture
    >>> from fastmix.families import Multinomial
    >>> chances = np.repeat([[0.2, 0.3, 0.5], [0.8, 0.1, 0.1]], 200, axis=0)
    >>> X = np.random.default_rng(0).multinomial(20, chances)
    >>> model = Mixture(2, Multinomial(), random_state=0).fit(X)
    >>> model.parameters_["probabilities"].round(1)
    array([[0.2, 0.3, 0.5],
           [0.8, 0.1, 0.1]])
    """

    inputs: Columns = dataclasses.field(default=None, init=False, repr=False)  # it has no link
    n_trials: ArrayLike | None = None

    support = COUNTS
    has_mean = False  # a missing row has lost its number of trials

    def layout(self) -> Layout:
        return _TABLE.layout(evidence="totals") | {"trials": NotNegative((), Role.FIXED)}

    def defaults(self, data: Data, n_states: int) -> Parameters:
        if data.n_features == 1:
            raise ValueError(ONE_COLUMN_OF_COUNTS)
        data.check_cells()
        ranges = np.array(data.map(_range_of_totals))
        lowest, highest = ranges[:, 0].min(), ranges[:, 1].max()
        if self.n_trials is not None:
            declared = np.ravel(self.n_trials)
            if len(declared) > 1:
                agree = np.array_equal(np.sum(data.X, axis=1, dtype=float), declared)
            else:
                agree = lowest == highest == declared[0]
            if not agree:
                raise ValueError(
                    "Total count for each sample should add up to the number of trials"
                )
        return {"trials": np.array(lowest)} if lowest == highest else {}

    def start(self, given: Parameters, start: Start) -> Parameters:
        """Start at random, moved toward any labelled rows."""
        if "probabilities" in given:
            return {}
        shape = (start.n_states, start.data.n_features)
        shares = normalised(start.random_state.random_sample(shape))
        labelled = labelled_rows(start.data, start.n_states, start.random_state)
        if labelled is not None:
            totals = labelled.summary(CountEmission(shares, multinomial=True))["totals"]
            shares = normalised(shares + totals)
        return {"probabilities": shares}

    def pack(self, parameters: Parameters, *, missing: bool) -> CountEmission:
        return CountEmission(parameters["probabilities"], multinomial=True)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        return {} if "probabilities" in frozen else _TABLE.update(parameters, summary["totals"])

    def features(self, X: Array) -> Array:
        return np.sqrt(normalised(np.maximum(X + 0.5, _LEAST_COUNT)))

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        return _TABLE.gradient(parameters, summary["totals"])

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        trials = X.sum(axis=1, keepdims=True)
        if np.isnan(trials).any():
            trials = np.where(
                np.isnan(trials), self._common_trials(parameters, "a forecast"), trials
            )
        return stats.binom(trials, normalised(parameters["probabilities"])[:, column])

    def _common_trials(self, parameters: Parameters, purpose: str) -> int:
        trials = parameters.get("trials") if self.n_trials is None else self.n_trials
        if trials is None or len(np.unique(trials)) != 1:
            raise ValueError(f"For {purpose}, a single n_trials must be given")
        return int(np.ravel(trials)[0])

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        trials = parameters.get("trials", 1.0)
        return {"totals": trials * counts[:, None] * parameters["probabilities"]}

    def sampler(self, parameters: Parameters) -> Sampler:
        n_trials = self._common_trials(parameters, "sampling")
        shares = normalised(parameters["probabilities"])

        def draw(states: int | Array, random_state: np.random.RandomState) -> Array:
            if isinstance(states, np.ndarray):
                return np.array([draw(state, random_state) for state in states.tolist()])
            return random_state.multinomial(n_trials, shares[states])

        return draw


def _range_of_totals(data: Dataset) -> tuple[float, float]:
    lowest, highest = np.inf, -np.inf
    for start in range(0, data.n_rows, _BLOCK_ROWS):
        totals = np.einsum("ij->i", data.X[start : start + _BLOCK_ROWS], dtype=float)
        lowest, highest = (
            np.fmin.reduce(totals, initial=lowest),
            np.fmax.reduce(totals, initial=highest),
        )
    return lowest, highest
