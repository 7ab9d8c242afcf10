"""What keeps a Gaussian's covariances sound: a prior with floors, or a ridge.

Either way the M-step is (scatter + added scatter) / (count + imagined rows).
Pickles of `Gaussian` name this module and its `Prior`, so neither can move.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core import starts
from fastmix._core.conjugate import MeanPrior
from fastmix._core.covariance import LEAST_SHARE, Form, Shape, default_units
from fastmix._core.dataset import Data
from fastmix._core.parameters import COLUMNS, Layout, NotNegative, Parameters, Positive, Role
from fastmix._core.parts import ROW_WEIGHT
from fastmix._core.statistics import NO_DATA
from fastmix._core.validation import Array, broadcast, check_number, least
from fastmix._kernels import kernels
from fastmix.families._floors import rounding_floors

FLAT_MEANS = MeanPrior(0.0, 0.0)

FLOOR = "variance floor"
_GUARDS = {FLOOR: Positive((COLUMNS,), Role.FIXED), ROW_WEIGHT: Positive((), Role.FIXED)}
TRUSTED_ROWS = 10  # a component with this many has a spread of its own

# Defaults that are variances, for columns in ordinary units.
DEFAULT_RIDGE = 1e-6
_STARTING_PADDING = 1e-3
_MOST_MIN_COVAR = 0.1  # of a column's variance. A larger floor was written for other units.
_SWAMPED = 10  # times the default ridge: a column with less variance gets a smaller one

# A variance below this share of the squared values is within their rounding, so it is zero.
_ROUNDING = 1e-29
_ABOVE_ROUNDING = 1e3
# Where columns are nearly dependent, each direction keeps this share of the data's variance,
# but no more than the second share of the component's own.
_KEPT_OF_DATA, _MOST_KEPT_OF_OWN = 1e-10, 1e-8


def _floors(spread: starts.Spread) -> Array:
    floors = rounding_floors(spread.gaps)
    return np.where(floors > NO_DATA, floors, DEFAULT_RIDGE)


class Soundness(NamedTuple):
    """Which covariances need no repair. `kernels.CompiledGaussian` says what each bound means."""

    floors: Array | float
    most_inflation: float
    rounding: float = 0.0
    data_variances: Array | float = 0.0


class Regulariser:
    """The steps of a Gaussian M-step that depend on how it is regularised.

    A search for the highest likelihood adds the parameter "variance floor".
    """

    def layout(self) -> Layout:
        """Return the constraints on what `defaults` returns."""
        raise NotImplementedError

    def defaults(self, form: Form, variances: Array) -> Parameters:
        """Check the settings, and scale the defaults to the columns' `variances`."""
        raise NotImplementedError

    def floors_for(self, data: Data) -> Parameters:
        """Return a floor under each column's variances, from the precision it was recorded with."""
        return {FLOOR: _floors(starts.spread_of(data))}

    def ridge(self, parameters: Parameters) -> kernels.RidgeUpdate | None:
        """Return what pads the statistics before anything is estimated from them."""
        return None

    def mean_prior(self, shape: Shape) -> MeanPrior:
        """Return the prior on means of the given shape."""
        return FLAT_MEANS

    def pseudo_rows(
        self, parameters: Parameters, form: Form, shape: Shape
    ) -> tuple[Array | float, Array | float]:
        """Return the compact scatter and the number of rows that the prior adds."""
        return 0.0, 0.0

    def is_fading(self, parameters: Parameters) -> bool:
        """Return whether the prior is a default that only starved components still need."""
        return False

    def least_scatter(self, parameters: Parameters, form: Form) -> Array | float:
        """Return scatter that the M-step adds to each column, so that less does not matter."""
        return 0.0

    def covariances(
        self, parameters: Parameters, form: Form, scatter: Array, counts: Array, weights: Array
    ) -> Parameters:
        """Return sound covariances near `scatter` / `counts`, and their factors.

        `weights` are those of each component's real rows.
        """
        raise NotImplementedError

    def soundness(self, parameters: Parameters, form: Form) -> Soundness:
        """Return bounds within which `covariances` returns the plain ratio."""
        raise NotImplementedError

    def first_covariances(
        self, parameters: Parameters, form: Form, pooled: Array, shape: Shape
    ) -> Parameters:
        """Return covariances for means of the given shape that all equal one `pooled` one."""
        raise NotImplementedError


@dataclasses.dataclass
class Prior(Regulariser):
    """A prior on the means, and floors under the variances. By default it is flat.

    A component without rows keeps its parameters.

    Parameters
    ----------
    means, means_weight : float or array-like
        The prior mean, and how many rows it is worth.
    min_covar : float, optional
        A floor on the eigenvalues, unless it exceeds a tenth of some column's variance. By default
        they are only kept positive.
    """

    means: ArrayLike = 0
    means_weight: ArrayLike = 0
    min_covar: float | None = None

    def layout(self) -> Layout:
        return {"data variances": NotNegative((COLUMNS,), Role.FIXED), **_GUARDS}

    def defaults(self, form: Form, variances: Array) -> Parameters:
        check_number("min_covar", self.min_covar, optional=True)
        return {"data variances": variances}

    def floors_for(self, data: Data) -> Parameters:
        spread = starts.spread_of(data)
        # One fill value would otherwise set the scale of every default.
        ranges = np.maximum(spread.middle_ranges, spread.gaps)
        variances = {"data variances": np.minimum(data.variances, ranges * ranges)}
        has_floor = self._min_covar(variances) is not None
        return variances if has_floor else {**variances, FLOOR: _floors(spread)}

    def _min_covar(self, parameters: Parameters) -> float | None:
        if self.min_covar is None:
            return None
        variances = parameters["data variances"]
        is_swamped = (variances > 0) & (_MOST_MIN_COVAR * variances < self.min_covar)
        return None if np.count_nonzero(is_swamped) else self.min_covar

    def mean_prior(self, shape: Shape) -> MeanPrior:
        if isinstance(self.means_weight, int | float) and not self.means_weight:
            return FLAT_MEANS
        return MeanPrior(broadcast("means_prior", self.means, shape), self.mean_weights(shape))

    def mean_weights(self, shape: Shape) -> Array:
        """Return the weight of each component's prior mean."""
        return broadcast("means_weight", self.means_weight, shape[:-1])

    def covariances(
        self, parameters: Parameters, form: Form, scatter: Array, counts: Array, weights: Array
    ) -> Parameters:
        previous = parameters["covariances"]
        if least(weights) > NO_DATA and least(counts) > 0:
            best = scatter / counts
        else:
            seen = (form.pool_counts(weights) > NO_DATA) & (counts > 0)
            best = np.where(seen, scatter / np.where(seen, counts, 1), previous)
        if FLOOR in parameters:
            best = form.above(best, form.factors(best), parameters[FLOOR])[0]
        sound, factors = self._sound(parameters, form, best, parameters["means"], previous)
        if sound is not best and form.cross and not self._min_covar(parameters):
            # A repaired matrix is no longer the best one, and may be worse than the last.
            d, old_factors = best.shape[-1], form.factors(previous)
            fits = [form.log_likelihoods(root, best, 1.0, d) for root in (factors, old_factors)]
            worse = fits[0] < fits[1]
            sound, factors = np.where(worse, previous, sound), np.where(worse, old_factors, factors)
        return {"covariances": sound, "factors": factors}

    def first_covariances(
        self, parameters: Parameters, form: Form, pooled: Array, shape: Shape
    ) -> Parameters:
        min_covar = self._min_covar(parameters)
        if min_covar is None:
            padding = _STARTING_PADDING * default_units(parameters["data variances"])
        else:
            padding = np.full(shape[-1], min_covar)
        padded = pooled + form.from_variances(padding) + np.zeros(form.shape(shape[:-1], shape[-1]))
        if FLOOR in parameters:
            padded = form.above(padded, form.factors(padded), parameters[FLOOR])[0]
        sound, factors = self._sound(parameters, form, padded, np.zeros(shape), previous=None)
        return {"covariances": sound, "factors": factors}

    def soundness(self, parameters: Parameters, form: Form) -> Soundness:
        floors: Array | float = self._min_covar(parameters) or 0.0
        if FLOOR in parameters:
            floors = np.maximum(form.least_of(parameters[FLOOR]), floors)
        return Soundness(floors, 1 / _MOST_KEPT_OF_OWN, _ROUNDING, parameters["data variances"])

    def _sound(
        self,
        parameters: Parameters,
        form: Form,
        covariances: Array,
        means: Array,
        previous: Array | None,
    ) -> tuple[Array, Array]:
        """Return covariances that respect `min_covar` and are positive definite, and factors."""
        component_shape, d = means.shape[:-1], means.shape[-1]
        data_variances = parameters["data variances"]
        if min_covar := self._min_covar(parameters):
            covariances = form.floored(covariances, min_covar)
        rounding = _ROUNDING * (means * means + data_variances)
        collapsed = form.variances(covariances, component_shape, d) <= rounding
        if np.count_nonzero(collapsed):
            small = DEFAULT_RIDGE * default_units(data_variances)
            rescue = np.maximum(small, _ABOVE_ROUNDING * rounding)
            if previous is not None:  # never more than it had, so that the likelihood cannot fall
                rescue = np.minimum(rescue, form.variances(previous, component_shape, d))
            covariances = form.replace_variances(covariances, collapsed, rescue)
        return form.conditioned(covariances, _KEPT_OF_DATA * data_variances, _MOST_KEPT_OF_OWN)


@dataclasses.dataclass
class Ridge(Regulariser):
    """scikit-learn's regulariser: `size` is added to each variance.

    A component without rows has its mean at zero.

    Parameters
    ----------
    size : float or None
        None is 1e-6, or less for columns in small units. Under a floor it also gives way to any
        component that has enough rows.
    is_default : bool
        Whether the size was not chosen for these data, so that it may change where it does harm.
    """

    size: float | None = None
    is_default: bool = False

    def layout(self) -> Layout:
        return {"ridge": NotNegative((COLUMNS,), Role.FIXED), **_GUARDS}

    def defaults(self, form: Form, variances: Array) -> Parameters:
        check_number("reg_covar", self.size, optional=True)
        if self.size is None:
            return {"ridge": DEFAULT_RIDGE * default_units(variances)}
        ridge = np.full(len(variances), float(self.size))
        if self.is_default and least(variances) < _SWAMPED * self.size:
            ridge = np.where(variances < _SWAMPED * ridge, ridge * default_units(variances), ridge)
        return {"ridge": ridge}

    def ridge(self, parameters: Parameters) -> kernels.RidgeUpdate:
        trusted_count = math.inf
        if self.size is None and FLOOR in parameters:
            trusted_count = TRUSTED_ROWS * float(parameters.get(ROW_WEIGHT, 1.0))
        return kernels.RidgeUpdate(parameters["ridge"], trusted_count)

    def soundness(self, parameters: Parameters, form: Form) -> Soundness:
        floors = form.least_of(parameters[FLOOR]) if FLOOR in parameters else 0.0
        return Soundness(floors, most_inflation=1 / LEAST_SHARE)

    def least_scatter(self, parameters: Parameters, form: Form) -> Array:
        return parameters[FLOOR] if FLOOR in parameters else parameters["ridge"]

    def covariances(
        self, parameters: Parameters, form: Form, scatter: Array, counts: Array, weights: Array
    ) -> Parameters:
        covariances = scatter / counts
        if self.size == 0:  # the user asks for no help, so a singular covariance is an error
            factors = form.factors(covariances)
        else:
            covariances, factors = form.conditioned(covariances, 0.0, LEAST_SHARE)
        if FLOOR in parameters:
            covariances, factors = form.above(covariances, factors, parameters[FLOOR])
        if math.isnan(least(factors)):
            raise ValueError(
                "Fitting the mixture model failed because some components have ill-defined "
                "empirical covariance (for instance caused by singleton or collapsed samples). "
                "Try to decrease the number of components, increase reg_covar, or scale the "
                "input data."
            )
        return {"covariances": covariances, "factors": factors}

    def first_covariances(
        self, parameters: Parameters, form: Form, pooled: Array, shape: Shape
    ) -> Parameters:
        padded = pooled + form.from_variances(parameters["ridge"])
        covariances = padded + np.zeros(form.shape(shape[:-1], shape[-1]))
        covariances, factors = form.conditioned(covariances, 0.0, LEAST_SHARE)
        return {"covariances": covariances, "factors": factors}
