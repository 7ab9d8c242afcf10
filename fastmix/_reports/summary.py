"""The table of estimates, standard errors and confidence intervals."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from fastmix._composed.names import entry_names
from fastmix._core.parameters import Role
from fastmix._estimator.binding import Binding
from fastmix._extras import require
from fastmix._reports.columns import (
    axis_labels,
    check_known_densities,
    fitted_binding,
    read_rows,
)
from fastmix._reports.information import Uncertainty, uncertainty

COLUMNS = ["estimate", "std_error", "lower", "upper"]
_MOST_SHORTFALL = 0.5  # in log-likelihood: the maximum is then one standard error away


def reach_of(level: float) -> float:
    """Return how many standard errors an interval reaches to either side."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, got {level!r}.")
    return ndtri((1 + level) / 2)


def uncertainty_of(binding: Binding, X: Any, what: str, **reading: Any) -> Uncertainty:
    """Return that of a fit to `X`, for the report `what`. The keywords are those of `read_data`."""
    if any(name.endswith(" posterior") for name in binding.layout):
        raise ValueError(
            f"{type(binding.estimator).__name__} is fitted by variational inference, so it has no "
            "standard errors. Its posterior describes the uncertainty."
        )
    check_known_densities(binding, what)
    parameters, data = dict(binding), read_rows(binding, X, **reading)
    parameters = {**binding.model.defaults(data), **parameters}  # they may have been set by hand
    found = uncertainty(binding.pinned_model(), parameters, data)
    if (shortfall := found.shortfall) > _MOST_SHORTFALL:
        warnings.warn(
            f"The log-likelihood of X could still rise by about {shortfall:.3g}, but standard "
            "errors hold at its maximum. Use the training data, and fit with a smaller tol or "
            "more iterations. A variance that has collapsed onto its floor has this effect too.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return found


def summary(estimator: BaseEstimator, X: Any, level: float, **reading: Any) -> Any:
    """Do the work of ``summary``. `X` is read with the keywords of `read_data`."""
    reach, binding, pandas = (
        reach_of(level),
        fitted_binding(estimator),
        require("pandas", "reports"),
    )
    errors = uncertainty_of(binding, X, "summary", **reading).of_parameters()
    learned = {
        name: binding[name] for name, kind in binding.layout.items() if kind.role is Role.LEARNED
    }
    labels = axis_labels(binding)
    names, tables = [], []
    for name, estimates in learned.items():
        constraint, spread = binding.layout[name], errors.get(name, np.full_like(estimates, np.nan))
        with np.errstate(all="ignore"):  # values on a bound have no logarithm, and no error
            ends = [constraint.shifted(estimates, side * reach * spread) for side in (-1, 1)]
        shown = constraint.distinct(estimates)
        tables.append(np.stack([estimates, spread, *ends], axis=-1)[shown])
        names += entry_names(binding.attributes[name].name, constraint.shape, shown, labels)
    return pandas.DataFrame(
        np.concatenate(tables),
        index=pandas.Index(names, name="parameter"),
        columns=COLUMNS,
    )
