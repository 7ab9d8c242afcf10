"""The family of zeros and ones."""

import dataclasses

import numpy as np
from scipy import stats
from scipy.special import expit

from fastmix._core.conjugate import log_slopes
from fastmix._core.dataset import Data
from fastmix._core.independent import Assignment
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import COLUMNS, STATES, Layout, Parameters, Probability
from fastmix._core.parts import Family, Frozen, Regressors, Sampler
from fastmix._core.statistics import Summary
from fastmix._core.support import Support
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix._public import public
from fastmix.families._categorical import softened
from fastmix.families._clustered import Clustered
from fastmix.families._coefficients import Regressible
from fastmix.families._columnwise_emissions import BernoulliEmission
from fastmix.families._linked import LinkedRegression


class Successes(Clustered, Regressible):
    """Columns that count the ones among some trials, with the "probabilities" of a one."""

    def reads_one_column(self) -> bool:
        return self.is_regression()

    def layout(self) -> Layout:
        return {"probabilities": Probability((STATES, COLUMNS), evidence="exposures")}

    def pack(self, parameters: Parameters, *, missing: bool) -> BernoulliEmission:
        return BernoulliEmission(parameters["probabilities"])

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Summary:
        summary = super().summarise(parameters, assignment)
        return {name: softened(counts) for name, counts in summary.items()}

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        if "probabilities" in frozen:
            return {}
        ones, previous = summary["ones"], parameters["probabilities"]
        rule = kernels.RateUpdate(previous.shape, 0.0, 0.0)
        return {"probabilities": rule.apply(ones, ones + summary["zeros"], previous)}

    def _compiled(self, parameters: Parameters, frozen: Frozen) -> kernels.CompiledBernoulli:
        kernel = self.pack(parameters, missing=False).kernel()
        return kernels.CompiledBernoulli(kernel, "probabilities" in frozen)

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        ones = parameters["probabilities"]
        slopes = log_slopes(summary["ones"], ones) - log_slopes(summary["zeros"], 1 - ones)
        return {"probabilities": slopes}

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        probabilities = parameters["probabilities"]
        exposures = counts[:, None] * np.ones_like(probabilities)
        ones = exposures * probabilities
        return {"ones": ones, "zeros": exposures - ones, "exposures": exposures}


@public("fastmix.families")
@dataclasses.dataclass(kw_only=True)
class Bernoulli(Successes):
    """Columns of independent zeros and ones, with the parameter "probabilities" of a one.

    Parameters
    ----------
    columns : str, int or list of those, optional
        The columns to model, by name or position. By default, all that nothing else uses.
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
    >>> from fastmix.families import Bernoulli
    >>> chances = np.repeat([[0.1] * 6, [0.8] * 6], 500, axis=0)
    >>> X = np.random.default_rng(0).random(chances.shape) < chances
    >>> model = Mixture(2, Bernoulli(), random_state=0).fit(X)
    >>> model.parameters_["probabilities"].mean(axis=1).round(1)
    array([0.1, 0.8])
    """

    support = Support("0 or 1", 0, 1, whole=True)

    def resolved(self, *, n_columns: int, regressors: Regressors, n_categories: int) -> Family:
        return (
            self if regressors.is_empty else LogisticRegression(regressors=regressors, n_trials=1)
        )

    def neutral(self, given: Parameters, data: Data, n_states: int) -> Parameters:
        return {"probabilities": np.full((n_states, data.n_features), 0.5)}

    def compiled(
        self, parameters: Parameters, frozen: Frozen, *, missing: bool
    ) -> kernels.CompiledBernoulli | None:
        return self._compiled(parameters, frozen) if type(self) is Bernoulli else None

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        return stats.bernoulli(parameters["probabilities"][:, column])

    def sampler(self, parameters: Parameters) -> Sampler:
        probabilities = parameters["probabilities"]
        return lambda states, random_state: random_state.binomial(1, probabilities[states])


@dataclasses.dataclass(kw_only=True)
class LogisticRegression(LinkedRegression):
    """Successes whose log-odds are linear, among `n_trials` or else a row's last column."""

    n_trials: int | None

    def link(self, parameters: Parameters) -> kernels.Link:
        return kernels.BinomialLink(self.n_trials or 0)

    def distribution(self, predictors: Array, dispersions: Array, X: Array) -> Marginal:
        return stats.binom(trials_in(X, self.n_trials), expit(predictors))

    def responses(
        self, predictors: Array, dispersions: Array, X: Array, random_state: np.random.RandomState
    ) -> Array:
        trials = np.asarray(trials_in(X, self.n_trials), np.int64)
        return random_state.binomial(trials, expit(predictors))

    def levelled(self, X: Array) -> Array:
        return X[:, 0] if self.n_trials == 1 else angles(X[:, :1], trials_in(X, self.n_trials))

    def level(self, data: Data) -> float:
        return 0.0


def trials_in(X: Array, n_trials: int | None) -> Array | int:
    """Return the number of trials of all rows, or else the last column of `X`."""
    return n_trials or X[:, -1:]


def angles(successes: Array, trials: Array | int) -> Array:
    """Return a transform whose variance is about the same for any probability (Anscombe, 1948)."""
    shares = (successes + 3 / 8) / (np.maximum(trials, 0) + 3 / 4)
    return np.arcsin(np.sqrt(np.clip(shares, 0, 1)))
