"""The family of successes among a number of trials."""

import dataclasses

import numpy as np
from scipy import stats

from fastmix._core.dataset import Data
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import COLUMNS, Parameters, Sizes
from fastmix._core.parts import Column, Family, Frozen, Regressors
from fastmix._core.statistics import Summary
from fastmix._core.support import COUNTS, Support
from fastmix._core.validation import Array, check_integer
from fastmix._kernels import kernels
from fastmix._public import public
from fastmix.families._bernoulli import LogisticRegression, Successes, angles, trials_in
from fastmix.families._columnwise_emissions import BinomialEmission


@public("fastmix.families")
@dataclasses.dataclass(kw_only=True)
class Binomial(Successes):
    """Independent columns of successes among some trials, with the "probabilities" of a success.

    Parameters
    ----------
    columns : str, int or list of those, optional
        The columns to model, by name or position. By default, all that nothing else uses.
    trials : str or int, optional
        The column that holds each row's number of trials.
    n_trials : int, optional
        The number of trials, if every row has the same. Give either this or `trials`.
    inputs : str, int or list of those, optional
        With them, each column has a logistic regression in each state, whose "intercepts" and
        "coefficients" take the place of "probabilities".
    offset : str or int, optional
        A column that is added to the linear predictor, as the logarithm of an exposure is.
    shared : str, int or list of those, optional
        Those of the inputs that have one coefficient for all the states.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import Mixture
    >>> from fastmix.families import Binomial
    >>> X = np.random.default_rng(0).binomial(12, [0.2] * 500 + [0.8] * 500)[:, None]
    >>> model = Mixture(2, Binomial(n_trials=12), random_state=0).fit(X)
    >>> model.parameters_["probabilities"].ravel().round(1)
    array([0.2, 0.8])
    """

    trials: Column | None = None
    n_trials: int | None = None
    n_columns: int = dataclasses.field(default=1, repr=False)  # without that of the trials

    @property
    def support(self) -> Support:
        if self.n_trials is None:
            return COUNTS
        return Support(f"whole numbers from 0 to n_trials={self.n_trials}", 0, self.n_trials, True)

    def known_columns(self) -> dict[str, Column]:
        if (self.trials is None) == (self.n_trials is None):
            raise ValueError(
                "Binomial needs either trials, the column of each row's number of trials, or "
                "n_trials, the number in every row."
            )
        if self.trials is not None:
            return super().known_columns() | {"trials": self.trials}
        check_integer("n_trials", self.n_trials, 1)
        return super().known_columns()

    def resolved(self, *, n_columns: int, regressors: Regressors, n_categories: int) -> Family:
        if regressors.is_empty:
            return dataclasses.replace(self, n_columns=n_columns)
        return LogisticRegression(regressors=regressors, n_trials=self.n_trials)

    def fixed_sizes(self) -> Sizes:
        return {COLUMNS: self.n_columns}

    def neutral(self, given: Parameters, data: Data, n_states: int) -> Parameters:
        return {"probabilities": np.full((n_states, self.n_columns), 0.5)}

    def features(self, X: Array) -> Array:
        return angles(X[:, : self.n_columns], trials_in(X, self.n_trials))

    def pack(self, parameters: Parameters, *, missing: bool) -> BinomialEmission:
        return BinomialEmission(parameters["probabilities"], self.n_trials or 0)

    def compiled(
        self, parameters: Parameters, frozen: Frozen, *, missing: bool
    ) -> kernels.CompiledBernoulli | None:
        return self._compiled(parameters, frozen) if type(self) is Binomial else None

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        return stats.binom(trials_in(X, self.n_trials), parameters["probabilities"][:, column])

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        return super().implied_summary(parameters, counts * (self.n_trials or 1))

    def edited_summary(
        self, parameters: Parameters, past: Summary, counts: Array, edited: frozenset[str]
    ) -> Summary:
        """Keep the earlier rows' trials, which say how firmly they hold each probability."""
        return super().implied_summary(parameters, past["exposures"].mean(axis=1))

    def draw(
        self,
        parameters: Parameters,
        states: Array,
        inputs: Array,
        random_state: np.random.RandomState,
    ) -> Array:
        trials = np.asarray(trials_in(inputs, self.n_trials), np.int64)
        return random_state.binomial(trials, parameters["probabilities"][states])
