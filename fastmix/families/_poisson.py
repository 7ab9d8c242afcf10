"""The family of Poisson counts."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from fastmix._core.conjugate import log_slopes
from fastmix._core.dataset import Data
from fastmix._core.emissions import CountEmission
from fastmix._core.independent import labelled_rows
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import COLUMNS, STATES, Layout, NotNegative, Parameters
from fastmix._core.parts import Family, Frozen, Regressors, Sampler, Start
from fastmix._core.statistics import Summary
from fastmix._core.support import COUNTS
from fastmix._core.validation import Array, check_flag, check_not_negative, spread
from fastmix._kernels import kernels
from fastmix._public import public
from fastmix.families._coefficients import Regressible
from fastmix.families._linked import LinkedRegression

# A start has no rate of zero, which would rule out a count for ever.
_LEAST_MEAN = 1e-100
_LEAST_VARIANCE = 1e-6


@public("fastmix.families")
@dataclasses.dataclass(kw_only=True)
class Poisson(Regressible):
    """Columns of independent counts, with the parameter "rates".

    Parameters
    ----------
    columns : str, int or list of those, optional
        The columns to model, by name or position. By default, all that nothing else uses.
    inputs : str, int or list of those, optional
        With them, each column has a log-linear regression in each state, whose "intercepts" and
        "coefficients" take the place of "rates".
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
    >>> from fastmix.families import Poisson
    >>> X = np.random.default_rng(0).poisson([2] * 500 + [12] * 500)[:, None]
    >>> model = Mixture(2, Poisson(), random_state=0).fit(X)
    >>> model.parameters_["rates"].ravel().round()
    array([ 2., 12.])
    """

    zero_inflated: bool = False
    # A gamma prior: the total count seen in a number of imagined rows, and that number.
    prior_total: ArrayLike = dataclasses.field(default=0.0, repr=False)
    prior_rows: ArrayLike = dataclasses.field(default=0.0, repr=False)

    support = COUNTS

    def reads_one_column(self) -> bool:
        check_flag("zero_inflated", self.zero_inflated)
        return self.is_regression() or self.zero_inflated

    def resolved(self, *, n_columns: int, regressors: Regressors, n_categories: int) -> Family:
        if regressors.is_empty and not self.zero_inflated:
            return self
        return PoissonRegression(regressors=regressors, has_zeros=self.zero_inflated)

    def layout(self) -> Layout:
        return {"rates": NotNegative((STATES, COLUMNS), evidence="exposures")}

    def defaults(self, data: Data, n_states: int) -> Parameters:
        check_not_negative("lambdas_prior", self.prior_total)
        check_not_negative("lambdas_weight", self.prior_rows)
        return {}

    def _prior(self, shape: tuple[int, ...]) -> tuple[Array | float, Array | float]:
        return (
            spread("lambdas_prior", self.prior_total, shape),
            spread("lambdas_weight", self.prior_rows, shape),
        )

    def start(self, given: Parameters, start: Start) -> Parameters:
        """Start from gamma draws with each column's mean and variance, and any labelled rows."""
        if "rates" in given:
            return {}
        means = np.maximum(start.data.means, _LEAST_MEAN)
        shapes = np.maximum(means * means / np.maximum(start.data.variances, _LEAST_VARIANCE), 1)
        rates = start.random_state.gamma(shapes, means / shapes, (start.n_states, len(means)))
        labelled = labelled_rows(start.data, start.n_states, start.random_state)
        if labelled is not None:
            found = labelled.summary(CountEmission(rates, multinomial=False))
            rates = (rates + found["totals"]) / (1 + found["exposures"])
        return {"rates": rates}

    def pack(self, parameters: Parameters, *, missing: bool) -> CountEmission:
        return CountEmission(parameters["rates"], multinomial=False)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        if "rates" in frozen:
            return {}
        rates = parameters["rates"]
        return {"rates": self._rule(rates).apply(summary["totals"], summary["exposures"], rates)}

    def _rule(self, rates: Array) -> kernels.RateUpdate:
        return kernels.RateUpdate(rates.shape, *self._prior(rates.shape))

    def compiled(
        self, parameters: Parameters, frozen: Frozen, *, missing: bool
    ) -> kernels.CompiledPoisson | None:
        if type(self) is not Poisson:
            return None
        return kernels.CompiledPoisson(self._rule(parameters["rates"]), "rates" in frozen)

    def log_prior(self, parameters: Parameters) -> float:
        rates = parameters["rates"]
        prior_total, prior_rows = self._prior(rates.shape)
        logs = np.log(np.where(rates > 0, rates, 1.0))
        return float((prior_total * logs - prior_rows * rates).sum())

    def features(self, X: Array) -> Array:
        return np.sqrt(np.maximum(X + 0.5, 0))  # whose variance is about the same for any rate

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        return {"rates": log_slopes(summary["totals"], parameters["rates"]) - summary["exposures"]}

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        return stats.poisson(parameters["rates"][:, column])

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        rates = parameters["rates"]
        exposures = counts[:, None] * np.ones_like(rates)
        return {"totals": exposures * rates, "exposures": exposures}

    def sampler(self, parameters: Parameters) -> Sampler:
        rates = parameters["rates"]
        return lambda states, random_state: random_state.poisson(rates[states])


class PoissonRegression(LinkedRegression):
    """Counts whose log-rate is linear."""

    mean_name = "rates"

    def link(self, parameters: Parameters) -> kernels.Link:
        return kernels.PoissonLink()

    def distribution(self, predictors: Array, dispersions: Array, X: Array) -> Marginal:
        return stats.poisson(np.exp(predictors))

    def responses(
        self, predictors: Array, dispersions: Array, X: Array, random_state: np.random.RandomState
    ) -> Array:
        return random_state.poisson(np.exp(predictors))

    def levelled(self, X: Array) -> Array:
        return np.sqrt(np.abs(self.per_exposure(X) + 0.5))
