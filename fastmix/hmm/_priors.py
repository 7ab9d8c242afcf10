"""hmmlearn's two ways of stating a prior on covariances, as scatter and imagined rows."""

import dataclasses
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastmix import _unedited
from fastmix._core.covariance import Form, Shape, are_ordinary, default_units
from fastmix._core.parameters import Parameters
from fastmix._core.statistics import outer
from fastmix._core.validation import Array, broadcast, check_not_negative, check_number, spread
from fastmix.families._regularisers import FLOOR, Prior

_DEFAULT_SCATTER = 1e-2  # for columns in ordinary units


@dataclasses.dataclass
class _CovarsPrior(Prior):
    covars_prior: ArrayLike | None = None
    covars_weight: ArrayLike | None = None

    def defaults(self, form: Form, variances: Array) -> Parameters:
        check_not_negative("means_weight", self.means_weight)
        return super().defaults(form, variances)


class GaussianPrior(_CovarsPrior):
    """`covars_prior` is added to each entry of the scatter. `covars_weight` is its dof."""

    def defaults(self, form: Form, variances: Array) -> Parameters:
        check_number("covars_weight", self.covars_weight)
        if not form.cross or np.asarray(self.covars_prior).ndim < 2:
            check_not_negative("covars_prior", self.covars_prior)
        return super().defaults(form, variances)

    def mean_weights(self, shape: Shape) -> Array:
        return broadcast("means_weight", self.means_weight, shape)[:, 0]

    def pseudo_rows(
        self, parameters: Parameters, form: Form, shape: Shape
    ) -> tuple[Array | float, float]:
        n_states, d = shape
        dof = float(np.asarray(self.covars_weight))
        imagined = max(dof - (d if form.cross else 1), 0)
        if self.covars_prior is not None:
            whole = form.shape((n_states,), d) if form.cross else shape
            added = spread("covars_prior", self.covars_prior, whole)
        elif are_ordinary(parameters["data variances"]):
            added = _DEFAULT_SCATTER
        else:
            units = default_units(parameters["data variances"])
            added = _DEFAULT_SCATTER * (outer(np.sqrt(units), True) if form.cross else units)
        is_per_column = isinstance(added, np.ndarray) and not form.cross
        return form.pool(np.asarray(added)) if is_per_column else added, imagined

    def is_fading(self, parameters: Parameters) -> bool:
        return self.covars_prior is None and FLOOR in parameters

    def least_scatter(self, parameters: Parameters, form: Form) -> Array | float:
        if self.covars_prior is not None or form.cross or FLOOR in parameters:
            return 0.0
        if are_ordinary(parameters["data variances"]):
            return _DEFAULT_SCATTER
        return _DEFAULT_SCATTER * default_units(parameters["data variances"])


class GroupsPrior(_CovarsPrior):
    """An inverse Wishart's scale and dof or, if diagonal, an inverse gamma's shape and scale."""

    def pseudo_rows(
        self, parameters: Parameters, form: Form, shape: Shape
    ) -> tuple[Array | float, Array | float]:
        n_states, n_mix, d = shape
        compact = form.shape((n_states, n_mix), d)
        added: Array | float = 0.0
        imagined: Array | float = 0.0
        if form.cross:
            if self.covars_prior is not None:
                added = broadcast("covars_prior", self.covars_prior, compact)
            if self.covars_weight is not None:
                n_means = n_mix if form.name == "tied" else 1
                dof = broadcast("covars_weight", self.covars_weight, compact[:-2])
                imagined = (dof + n_means + d + 1)[..., None, None]
            return added, imagined
        n_values = d if form.name == "spherical" else 1  # that each row adds to a variance
        if self.covars_weight is not None:
            added = 2 * broadcast("covars_weight", self.covars_weight, compact) / n_values
        if self.covars_prior is not None:
            imagined = (
                1 + 2 * (broadcast("covars_prior", self.covars_prior, compact) + 1) / n_values
            )
        return added, imagined


Kind = TypeVar("Kind", bound=_CovarsPrior)


def prior_of(estimator: BaseEstimator, kind: type[Kind]) -> Kind:
    """Return the prior that an estimator's settings describe."""
    is_unset = _unedited.is_hmmlearns_default(estimator.min_covar)
    return kind(
        means=estimator.means_prior,
        means_weight=estimator.means_weight,
        min_covar=None if is_unset else estimator.min_covar,
        covars_prior=estimator.covars_prior,
        covars_weight=estimator.covars_weight,
    )
