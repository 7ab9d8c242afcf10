"""A structure's probabilities at given inputs, with intervals by the delta method."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator

from fastmix._composed.composition import ComposedBinding
from fastmix._composed.results import regressors_of
from fastmix._composed.times import as_steps
from fastmix._core.parameters import Parameters
from fastmix._core.validation import Array
from fastmix._estimator.binding import Binding
from fastmix._extras import require
from fastmix._reports.columns import fitted_binding, markov_of
from fastmix._reports.information import Uncertainty
from fastmix._reports.summary import COLUMNS, reach_of, uncertainty_of
from fastmix.structures import Independent
from fastmix.structures._driven import Driven
from fastmix.structures._markov import long_run_shares
from fastmix.structures._shares import LogitShares

# From parameters to distributions along the last axis: one set, or one for each row of inputs.
Probabilities = Callable[[Parameters], Array]

_ROUNDING = 1e-9  # a smaller error in log-odds is that of a value which nothing moves


def transitions_at(binding: Binding, regressors: Array | None) -> Probabilities:
    """Return the matrices into rows with these inputs or time steps, or else the usual one."""
    structure = markov_of(binding)

    def matrices(parameters: Parameters) -> Array:
        chain = structure.pack(parameters)
        logs = chain.log_transitions if regressors is None else chain.log_matrices(regressors)
        return np.exp(logs)

    return matrices


def _long_run_at(binding: Binding, regressors: Array | None) -> Probabilities:
    structure = markov_of(binding)
    if not isinstance(structure, Driven):
        return structure.long_run
    matrices = transitions_at(binding, regressors)
    return lambda parameters: long_run_shares(parameters["initial"], matrices(parameters))


def _first_states_at(binding: Binding, regressors: Array | None) -> Probabilities:
    """Return a mixture's weights, or the probabilities of a chain's first state."""
    structure = binding.model.structure
    if isinstance(structure, LogitShares):
        logit = structure.logit
        own = binding[logit.centres] if regressors is None else regressors
        rows = np.pad(np.atleast_2d(own), ((0, 0), (0, logit.n_later)))
        shape = (*own.shape[:-1], -1)
        return lambda parameters: structure.shares_at(parameters, rows).reshape(shape)
    if isinstance(structure, Independent):
        return lambda parameters: structure.shares_at(parameters, np.empty((1, 0)))[0]
    return lambda parameters: np.exp(structure.pack(parameters).log_start)


def estimates(
    probabilities: Probabilities, uncertainty: Uncertainty, reach: float
) -> tuple[Array, Array, Array, Array]:
    """Return the values, their errors, and bounds that lie `reach` errors away in log-odds."""

    def log_odds(parameters: Parameters) -> Array:
        found = probabilities(parameters)
        # Adding up the others keeps the digits that one minus a value would lose.
        return np.log(found) - np.log(found @ (1 - np.eye(found.shape[-1])))

    with np.errstate(all="ignore"):  # zero and one have no log-odds, and no error
        values, centres = probabilities(uncertainty.estimate), log_odds(uncertainty.estimate)
        errors = uncertainty.of_function(log_odds)
        errors = np.where(errors > _ROUNDING, errors, np.nan)
        lower, upper = expit(centres - reach * errors), expit(centres + reach * errors)
        return values, errors * values * expit(-centres), lower, upper


def report(
    estimator: BaseEstimator,
    kind: str,
    X: Any,
    level: float,
    inputs: Any,
    elapsed: Any = None,
    **reading: Any,
) -> Any:
    """Return the frame of one `kind` of probabilities: transition, stationary, start or class."""
    reach, binding = reach_of(level), fitted_binding(estimator)
    pandas, structure = require("pandas", "reports"), binding.model.structure
    if kind == "start" and isinstance(structure, Driven) and structure.is_stationary:
        kind = "stationary"
    is_first = kind in ("start", "class")
    regressors, points = _regressors(binding, inputs, kind, is_first=is_first), {}
    if regressors is not None:
        points["row"] = np.arange(len(regressors))
    if kind == "transition" and (steps := _steps(binding, elapsed)) is not None:
        regressors, points = steps[:, None], {"elapsed": np.ravel(elapsed)}
    if kind == "stationary":
        _check_forgets_start_inputs(binding)
    at = _first_states_at if is_first else transitions_at if kind == "transition" else _long_run_at
    uncertainty = uncertainty_of(binding, X, f"{kind}_probabilities", **reading)
    columns = estimates(at(binding, regressors), uncertainty, reach)

    names = {"transition": ("from", "to"), "class": ("component",)}.get(kind, ("state",))
    axes = points | dict.fromkeys(names, np.arange(binding.model.n_states))
    index = pandas.MultiIndex.from_product(list(axes.values()), names=list(axes))
    index = index.get_level_values(0) if len(axes) == 1 else index
    return pandas.DataFrame(np.reshape(columns, (len(COLUMNS), -1)).T, index, COLUMNS)


def _regressors(binding: Binding, inputs: Any, kind: str, *, is_first: bool) -> Array | None:
    if inputs is None:
        return None
    if isinstance(binding, ComposedBinding):
        design = binding.design
        if needed := design.start_inputs if is_first else design.structure_inputs:
            return regressors_of(binding, inputs, needed)
    setting = {"class": "weight", "start": "start"}.get(kind, "transition")
    raise ValueError(f"These inputs are only for a model with {setting}_inputs.")


def _steps(binding: Binding, elapsed: ArrayLike | None) -> Array | None:
    if not isinstance(binding, ComposedBinding) or binding.design.time is None:
        if elapsed is not None:
            raise ValueError("elapsed is only for a model with time. Others move a row at a time.")
        return None
    if elapsed is None:
        raise ValueError("In continuous time, transitions depend on the time step. Give elapsed=.")
    return as_steps("elapsed", elapsed, binding.design.time_unit)


def _check_forgets_start_inputs(binding: Binding) -> None:
    if isinstance(binding.model.structure, LogitShares):
        each = _long_run_at(binding, None)({**binding, "initial": np.eye(binding.model.n_states)})
        if not np.allclose(each, each[0]):
            raise ValueError(
                "Where this chain ends depends on where it begins, which start_inputs decide. So "
                "it has no stationary distribution of its own."
            )
