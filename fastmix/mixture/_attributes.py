"""Where a mixture keeps each parameter."""

import numpy as np
from sklearn.base import BaseEstimator

from fastmix._core.covariance import Form
from fastmix._core.model import Model, Step
from fastmix._core.parameters import Parameters
from fastmix._core.validation import Array
from fastmix._estimator.binding import Attribute, Binding

_ROUNDED = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")
# Past this sum of variance inflations, float32 could leave a covariance indefinite.
_MOST_INFLATION = 1e7


def _write_concentration(estimator: BaseEstimator, posterior: Array) -> None:
    estimator.weight_concentration_ = posterior if posterior.ndim == 1 else tuple(posterior)


ATTRIBUTES = {
    "weights": Attribute("weights_"),
    "means": Attribute("means_"),
    "covariances": Attribute("covariances_"),
    "factors": Attribute("precisions_cholesky_"),
    "ridge": Attribute("reg_covar_"),
    "variance floor": Attribute("variance_floor_", is_optional=True),
    "dof": Attribute("dof_"),
    "weights posterior": Attribute("weight_concentration_", write=_write_concentration),
    "weights prior": Attribute("weight_concentration_prior_"),
    "mean precisions": Attribute("mean_precision_"),
    "wishart dof": Attribute("degrees_of_freedom_"),
    "means prior": Attribute("mean_prior_"),
    "mean precisions prior": Attribute("mean_precision_prior_"),
    "scales prior": Attribute("covariance_prior_"),
    "wishart dof prior": Attribute("degrees_of_freedom_prior_"),
}


class MixtureBinding(Binding[Array]):
    """The binding of a mixture with scikit-learn's attributes."""

    keeps_float32 = True

    def __init__(self, estimator: BaseEstimator, model: Model[Array]) -> None:
        super().__init__(estimator, model, ATTRIBUTES, sizes={})

    def given(self, n_columns: int) -> Parameters:
        """Return the starting values that the estimator's settings fix."""
        return {}

    def lower_bound(self, step: Step) -> float:
        """Return what ``lower_bounds_`` records of a step."""
        return step.log_likelihood / step.statistics.weight


def write_precisions(estimator: BaseEstimator, form: Form, parameters: Parameters) -> None:
    """Set the one attribute that iterations have no use for."""
    estimator.precisions_ = form.precisions(parameters["factors"])


def round_to_float32(estimator: BaseEstimator, form: Form) -> None:
    """Make the fitted arrays float32, unless that would spoil them."""
    if form.cross:
        inflation = np.einsum("...ii,...ii->...", estimator.covariances_, estimator.precisions_)
        if inflation.max() > _MOST_INFLATION:
            return
    if all(getattr(estimator, name).max() < np.finfo(np.float32).max for name in _ROUNDED):
        for name in _ROUNDED:
            setattr(estimator, name, getattr(estimator, name).astype(np.float32))
