"""The family of overdispersed counts."""

import dataclasses

import numpy as np
from scipy import stats

from fastmix._core.conjugate import log_slopes
from fastmix._core.dataset import Data
from fastmix._core.independent import Assignment
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import COLUMNS, STATES, Layout, NotNegative, Parameters, Positive
from fastmix._core.parts import Family, Frozen, Regressors, Sampler
from fastmix._core.statistics import Summary
from fastmix._core.support import COUNTS
from fastmix._core.validation import Array, check_flag
from fastmix._kernels import kernels
from fastmix._public import public
from fastmix.families._clustered import Clustered, averages, in_each_state
from fastmix.families._coefficients import Regressible
from fastmix.families._columnwise_emissions import (
    LEAST_EXCESS,
    MOST_DISPERSION,
    NegativeBinomialEmission,
)
from fastmix.families._linked import LinkedRegression


@public("fastmix.families")
@dataclasses.dataclass(kw_only=True)
class NegativeBinomial(Clustered, Regressible):
    """Independent overdispersed counts, with the parameters "means" and "dispersions".

    The variance is ``mean + dispersion * mean**2``, so a dispersion near zero gives a Poisson.

    Parameters
    ----------
    columns : str, int or list of those, optional
        The columns to model, by name or position. By default, all that nothing else uses.
    inputs : str, int or list of those, optional
        With them, each column has a log-linear regression in each state, whose "intercepts" and
        "coefficients" take the place of "means".
    offset : str or int, optional
        A column that is added to the linear predictor, as the logarithm of an exposure is.
    shared : str, int or list of those, optional
        Those of the inputs that have one coefficient for all the states.
    zero_inflated : bool, default=False
        Whether each state has "zero_probabilities" of a further zero, whatever its inputs.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import Mixture
    >>> from fastmix.families import NegativeBinomial
    >>> X = np.random.default_rng(0).negative_binomial(2, 0.2, size=(5000, 1))
    >>> model = Mixture(1, NegativeBinomial(), random_state=0).fit(X)
    >>> model.parameters_["means"].round(), model.parameters_["dispersions"].round(1)
    (array([[8.]]), array([[0.5]]))
    """

    zero_inflated: bool = False

    support = COUNTS

    def reads_one_column(self) -> bool:
        check_flag("zero_inflated", self.zero_inflated)
        return self.is_regression() or self.zero_inflated

    def resolved(self, *, n_columns: int, regressors: Regressors, n_categories: int) -> Family:
        if regressors.is_empty and not self.zero_inflated:
            return self
        return NegativeBinomialRegression(regressors=regressors, has_zeros=self.zero_inflated)

    def layout(self) -> Layout:
        return {
            "means": NotNegative((STATES, COLUMNS), evidence="exposures"),
            "dispersions": Positive((STATES, COLUMNS)),
        }

    def neutral(self, given: Parameters, data: Data, n_states: int) -> Parameters:
        means = in_each_state(data.means, n_states)
        return {"means": means, "dispersions": np.ones_like(means)}

    def features(self, X: Array) -> Array:
        return np.log1p(np.maximum(X, -0.5))

    def pack(self, parameters: Parameters, *, missing: bool) -> NegativeBinomialEmission:
        return NegativeBinomialEmission(parameters["means"], parameters["dispersions"])

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Summary:
        # A dispersion is measured about the mean, so the first pass finds that.
        first = super().summarise(parameters, assignment)
        means = averages(first["totals"], first["exposures"], parameters["means"])
        return super().summarise({"means": means, "dispersions": np.ones_like(means)}, assignment)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        totals = {"means": summary["totals"], "dispersions": summary["dispersions"]}
        return {
            name: averages(total, summary["exposures"], parameters[name])
            for name, total in totals.items()
            if name not in frozen
        }

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        means = parameters["means"]
        slopes = log_slopes(summary["totals"], means) - summary["exposures"]
        return {"means": slopes / (1 + parameters["dispersions"] * means)}

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        return _distribution(parameters["means"][:, column], parameters["dispersions"][:, column])

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        means = parameters["means"]
        exposures = counts[:, None] * np.ones_like(means)
        dispersions = exposures * parameters["dispersions"]
        return {"exposures": exposures, "totals": exposures * means, "dispersions": dispersions}

    def sampler(self, parameters: Parameters) -> Sampler:
        means, dispersions = parameters["means"], parameters["dispersions"]
        return lambda states, random_state: _drawn(means[states], dispersions[states], random_state)


class NegativeBinomialRegression(LinkedRegression):
    """Overdispersed counts whose mean's logarithm is linear."""

    dispersion_name = "dispersions"

    def link(self, parameters: Parameters) -> kernels.Link:
        return kernels.NegativeBinomialLink(least_excess=LEAST_EXCESS, most=MOST_DISPERSION)

    def distribution(self, predictors: Array, dispersions: Array, X: Array) -> Marginal:
        return _distribution(np.exp(predictors), dispersions)

    def responses(
        self, predictors: Array, dispersions: Array, X: Array, random_state: np.random.RandomState
    ) -> Array:
        return _drawn(np.exp(predictors), dispersions, random_state)

    def levelled(self, X: Array) -> Array:
        return np.log1p(np.maximum(self.per_exposure(X), -0.5))


def _distribution(means: Array, dispersions: Array) -> Marginal:
    return stats.nbinom(1 / dispersions, 1 / (1 + dispersions * means))


def _drawn(means: Array, dispersions: Array, random_state: np.random.RandomState) -> Array:
    return random_state.poisson(random_state.gamma(1 / dispersions, dispersions * means))
