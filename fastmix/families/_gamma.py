"""The family of positive numbers."""

import dataclasses
import math

import numpy as np
from scipy import optimize, stats
from scipy.special import digamma

from fastmix._core.conjugate import log_slopes
from fastmix._core.dataset import Data
from fastmix._core.marginals import Marginal, WithZeros
from fastmix._core.parameters import COLUMNS, STATES, Layout, Parameters, Positive, Probability
from fastmix._core.parts import Batch, Family, Frozen, Regressors, Sampler
from fastmix._core.statistics import NO_DATA, Summary
from fastmix._core.support import Support
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix._public import public
from fastmix.families._clustered import Floored, averages, in_each_state
from fastmix.families._coefficients import Regressible
from fastmix.families._columnwise_emissions import GammaEmission
from fastmix.families._linked import LinkedRegression
from fastmix.families._regularisers import FLOOR
from fastmix.families._special import gamma_gap, gamma_shape

_TINY = float(np.finfo(float).tiny)
_POSITIVE = Support("positive numbers, or zero_mass=True for zeros", lowest=_TINY)
_NOT_NEGATIVE = Support("numbers that are not negative", lowest=0)
# Past this, a state's values agree to five digits, and the sums no longer tell their spread.
_MOST_SHAPE = 1e10
_ON_FLOOR = 1 - 1e-9  # allows for rounding


@public("fastmix.families")
@dataclasses.dataclass(kw_only=True)
class Gamma(Floored, Regressible):
    """Columns of independent positive numbers, with the parameters "means" and "shapes".

    The variance is ``mean**2 / shape``. In a column of rounded values, it stays above the
    "variance floor".

    Parameters
    ----------
    columns : str, int or list of those, optional
        The columns to model, by name or position. By default, all that nothing else uses.
    zero_mass : bool, default=False
        Whether exact zeros have "zero_probabilities" of their own. The other parameters then
        describe the positive values.
    inputs : str, int or list of those, optional
        With them, each column has a log-linear regression in each state, whose "intercepts" and
        "coefficients" take the place of "means".
    offset : str or int, optional
        A column that is added to the linear predictor, as the logarithm of an exposure is.
    shared : str, int or list of those, optional
        Those of the inputs that have one coefficient for all the states.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import Mixture
    >>> from fastmix.families import Gamma
    >>> X = np.random.default_rng(0).gamma(5, [0.2] * 500 + [2] * 500)[:, None]
    >>> model = Mixture(2, Gamma(), random_state=0).fit(X)
    >>> model.parameters_["means"].ravel().round()
    array([ 1., 10.])
    """

    zero_mass: bool = False

    @property
    def support(self) -> Support:
        return _NOT_NEGATIVE if self.zero_mass else _POSITIVE

    def reads_one_column(self) -> bool:
        return self.is_regression()

    def resolved(self, *, n_columns: int, regressors: Regressors, n_categories: int) -> Family:
        if regressors.is_empty:
            return self
        return GammaRegression(regressors=regressors, has_zeros=self.zero_mass)

    def layout(self) -> Layout:
        shape = (STATES, COLUMNS)
        layout: Layout = {"means": Positive(shape), "shapes": Positive(shape)}
        if self.zero_mass:
            layout["zero_probabilities"] = Probability(shape, evidence="exposures")
        return layout | super().layout()

    def neutral(self, given: Parameters, data: Data, n_states: int) -> Parameters:
        means = in_each_state(np.where(data.means > 0, data.means, 1.0), n_states)
        neutral = {"means": means, "shapes": np.ones_like(means)}
        if self.zero_mass:
            neutral["zero_probabilities"] = np.full(means.shape, 0.5)
        return neutral

    def features(self, X: Array) -> Array:
        return np.cbrt(X)  # which is nearly Gaussian (Wilson and Hilferty, 1931)

    def peaks(self, parameters: Parameters, summary: Summary) -> tuple[Array, Array, Array]:
        means, shapes = parameters["means"], parameters["shapes"]
        return _peaks(summary["positives"], means, shapes, self.floors(parameters))

    def is_constant(self, parameters: Parameters) -> Array:
        return parameters["shapes"].min(axis=0) >= _MOST_SHAPE

    def _zero_probabilities(self, parameters: Parameters) -> Array:
        if self.zero_mass:
            return parameters["zero_probabilities"]
        return np.zeros_like(parameters["means"])

    def pack(self, parameters: Parameters, *, missing: bool) -> GammaEmission:
        zero_probabilities = self._zero_probabilities(parameters)
        return GammaEmission(parameters["means"], parameters["shapes"], zero_probabilities)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        positives, previous = summary["positives"], parameters["means"]
        found = np.maximum(averages(summary["totals"], positives, previous), _TINY)
        means = previous.copy() if "means" in frozen else found.copy()
        logs = averages(summary["logs"], positives, np.log(means))
        shapes = np.minimum(gamma_shape(np.log(means) - logs + (found / means - 1)), _MOST_SHAPE)
        is_seen, deviations = positives > NO_DATA, np.sqrt(self.floors(parameters))
        if "shapes" not in frozen:  # otherwise no state can shrink
            for k, j in np.argwhere(is_seen & (np.sqrt(shapes) * deviations > means)):
                if "means" not in frozen:
                    means[k, j] = _mean_on_floor(found[k, j], logs[k, j], deviations[j])
                shapes[k, j] = max((means[k, j] / deviations[j]) ** 2, _TINY)
        updated = {"means": means, "shapes": np.where(is_seen, shapes, parameters["shapes"])}
        if self.zero_mass:
            zeros, previous = summary["zeros"], parameters["zero_probabilities"]
            updated["zero_probabilities"] = averages(zeros, zeros + positives, previous)
        return {name: value for name, value in updated.items() if name not in frozen}

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        means, shapes, positives = parameters["means"], parameters["shapes"], summary["positives"]
        excess, zeros = summary["totals"] / means - positives, self._zero_probabilities(parameters)
        levels = np.log(shapes / means) - digamma(shapes)
        return {
            "means": shapes * excess / means,
            "shapes": positives * levels + summary["logs"] - excess,
            "zero_probabilities": log_slopes(summary["zeros"], zeros)
            - log_slopes(positives, 1 - zeros),
        }

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        means, shapes = parameters["means"][:, column], parameters["shapes"][:, column]
        positive = stats.gamma(shapes, scale=means / shapes)
        return WithZeros(positive, self._zero_probabilities(parameters)[:, column])

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        means, shapes = parameters["means"], parameters["shapes"]
        exposures = counts[:, None] * np.ones_like(means)
        zeros = exposures * self._zero_probabilities(parameters)
        positives = exposures - zeros
        return {
            "positives": positives,
            "totals": positives * means,
            "logs": positives * (np.log(means / shapes) + digamma(shapes)),
            "zeros": zeros,
            "exposures": exposures,
        }

    def sampler(self, parameters: Parameters) -> Sampler:
        means, shapes = parameters["means"], parameters["shapes"]
        zero_probabilities = self._zero_probabilities(parameters)

        def draw(states: int | Array, random_state: np.random.RandomState) -> Array:
            values = random_state.gamma(shapes[states], means[states] / shapes[states])
            is_positive = random_state.random_sample(values.shape) >= zero_probabilities[states]
            return np.maximum(values, _TINY) * is_positive

        return draw


class GammaRegression(LinkedRegression, Floored):
    """Positive numbers whose mean's logarithm is linear.

    The floor bounds the variance at the mean of a state's responses.
    """

    dispersion_name = "shapes"
    with_zeros = WithZeros

    def link(self, parameters: Parameters) -> kernels.Link:
        return kernels.GammaLink(floor=parameters[FLOOR].item(), most_shape=_MOST_SHAPE)

    def distribution(self, predictors: Array, dispersions: Array, X: Array) -> Marginal:
        return stats.gamma(dispersions, scale=np.exp(predictors) / dispersions)

    def responses(
        self, predictors: Array, dispersions: Array, X: Array, random_state: np.random.RandomState
    ) -> Array:
        return np.maximum(random_state.gamma(dispersions, np.exp(predictors) / dispersions), _TINY)

    def levelled(self, X: Array) -> Array:
        return np.cbrt(self.per_exposure(X))

    def level(self, data: Data) -> float:
        return math.log(data.means[0] or 1.0)

    def layout(self) -> Layout:
        return super().layout() | Floored.layout(self)

    def defaults(self, data: Data, n_states: int) -> Parameters:
        floors = Floored.defaults(self, data.of_columns(slice(1)), n_states)
        return {**super().defaults(data, n_states), **floors}

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch
    ) -> tuple[Parameters, Summary]:
        floors = Floored.resumed(self, parameters, past, batch.of_columns(slice(1)))[0]
        revised, past = super().resumed(parameters, past, batch)
        return {**revised, **floors}, past

    def floors(self, parameters: Parameters) -> Array:
        return parameters[FLOOR]

    def is_constant(self, parameters: Parameters) -> Array:
        return parameters["shapes"].min(keepdims=True) >= _MOST_SHAPE

    def fewest_rows(self, parameters: Parameters) -> int:
        return super().fewest_rows(parameters) + self.regressors.n_inputs

    def peaks(self, parameters: Parameters, summary: Summary) -> tuple[Array, Array, Array]:
        positives, shapes = summary["exposures"] - summary["zeros"], parameters["shapes"]
        means = averages(summary["totals"], positives, np.zeros_like(shapes))
        return _peaks(positives[:, None], means[:, None], shapes[:, None], parameters[FLOOR])


def _peaks(counts: Array, means: Array, shapes: Array, floors: Array) -> tuple[Array, Array, Array]:
    on_floor = np.sqrt(shapes * floors) > _ON_FLOOR * means
    return counts, np.log(shapes) / 2, on_floor | (shapes >= _MOST_SHAPE)


def _mean_on_floor(average: float, average_log: float, deviation: float) -> float:
    """Return the likeliest mean among gammas with that standard deviation, which is too wide.

    The shape grows with the mean, so the mean lies above the rows' `average`. Leaving it there
    could lower the likelihood from one iteration to the next.
    """

    def slope(log_mean: float) -> float:
        excess = math.expm1(math.log(average) - log_mean)
        shape = max(math.exp(2 * (log_mean - math.log(deviation))), _TINY)
        return excess + 2 * (gamma_gap(shape) - (log_mean - average_log + excess))

    lowest, highest = math.log(average), math.log(average + 2 * deviation)
    if not slope(lowest) > 0 > slope(highest):  # they differ only by rounding
        return average
    return math.exp(optimize.brentq(slope, lowest, highest, xtol=1e-15))
