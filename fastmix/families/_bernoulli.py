"""The family of zeros and ones."""

import dataclasses

import numpy as np
from scipy import stats

from fastmix._core.conjugate import log_slopes
from fastmix._core.dataset import Data
from fastmix._core.independent import Assignment
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import COLUMNS, STATES, Layout, Parameters, Probability
from fastmix._core.parts import Columns, Family, Frozen, Sampler
from fastmix._core.statistics import Summary
from fastmix._core.support import Support
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix._public import public
from fastmix.families._categorical import softened
from fastmix.families._clustered import Clustered
from fastmix.families._columnwise_emissions import BernoulliEmission
from fastmix.families._linked import LinkedRegression


class Successes(Clustered):
    """Columns that count the ones among some trials, with the "probabilities" of a one."""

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
        With them, each column has a logistic regression in each state, whose parameters are
        "intercepts" and "coefficients".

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

    inputs: Columns = None

    support = Support("0 or 1", 0, 1, whole=True)

    def reads_one_column(self) -> bool:
        return self.has_inputs()

    def resolved(self, *, n_columns: int, n_inputs: int, n_categories: int) -> Family:
        return LinkedRegression(logistic=True, n_inputs=n_inputs) if n_inputs else self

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
