"""Fitting a composed model: to a whole table, or to one batch after another."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastmix import _search
from fastmix._composed.composition import Composed
from fastmix._core import online
from fastmix._core.dataset import Data
from fastmix._core.em import Run, run_em
from fastmix._core.model import Model, Step
from fastmix._core.parameters import STATES, Parameters
from fastmix._core.stepper import stepper_for
from fastmix._core.validation import Array, as_random_state, check_flag, check_integer, check_number
from fastmix._estimator.input import read_data
from fastmix._estimator.memory import read_memory, write_memory
from fastmix._estimator.protocol import all_or_nothing
from fastmix.families._clustered import Clustered
from fastmix.families._product import Product

_SAFETY = 0.1  # of `tol`, since what EM has still to gain is only estimated
# A small table has many optima within a nat of each other, and further starts cost it little.
_FEW_ROWS, _STARTS_FOR_FEW_ROWS, _MARGIN_FOR_FEW_ROWS = 1000, 17, 0.05
_STARTS_WITHOUT_CLUSTERS = 6  # the search's own moves suit Gaussian clusters best
# Values closer than this share of their range count as equal when states are ordered, since
# fits from different seeds differ by that much.
_TIE = 1e-4


def fit(estimator: Composed, X: ArrayLike, progress: bool, **reading: Any) -> None:
    """Fit to `X`, which is read with the keywords of `read_data`."""
    with all_or_nothing(estimator):
        _check_settings(estimator)
        _fit(estimator, read_data(estimator, X, reset=True, **reading), progress=progress)
    if estimator.max_iter and not estimator.converged_:
        warnings.warn(
            f"{type(estimator).__name__} did not converge in {estimator.max_iter} iterations. "
            "Increase max_iter or tol.",
            ConvergenceWarning,
            stacklevel=4 if reading["sequential"] else 3,  # an HMM's method has a wrapper
        )


def partial_fit(estimator: Composed, X: ArrayLike, **reading: Any) -> None:
    """Take one step of online EM toward `X`, or fit to it if it is the first batch."""
    with all_or_nothing(estimator):
        _check_settings(estimator)
        is_first = not hasattr(estimator, "parameters_")
        data = read_data(estimator, X, reset=is_first, **reading)
        if is_first:
            _fit(estimator, data, progress=False)
            return
        binding = estimator.__fastmix__()
        binding.check_learned(binding.model.frozen)
        parameters = dict(binding)
        memory = read_memory(binding, parameters)
        step, memory = online.learn(binding.model, parameters, memory, data)
        binding.write(step.after)
        write_memory(binding, memory)


def _check_settings(estimator: Composed) -> None:
    check_integer("n_components", estimator.n_components, 1)
    check_integer("max_iter", estimator.max_iter, 0)
    check_number("tol", estimator.tol)
    check_flag("search", estimator.search)


def _fit(estimator: Composed, data: Data, *, progress: bool) -> None:
    binding = estimator.__fastmix__()
    model, init = binding.model, binding.given()
    if data.n_rows < model.n_states and not init:
        raise ValueError(
            f"X has too few rows to fit: n_samples = {data.n_rows}, but n_components = "
            f"{model.n_states}."
        )
    run, n_iter, log_likelihood = _maximise(estimator, model, init, data, progress)
    parameters, memory = run.parameters, run.memory(model)
    if n_iter:
        model.structure.check_fit(parameters, model.family, data, frozenset(init))
    is_numbered = model.structure.numbers_states() or model.family.numbers_states()
    is_numbered |= any(STATES in binding.layout[name].shape for name in init)
    if not is_numbered and data.labels is None:
        order = _standard_order(model, parameters)
        parameters = model.reordered(parameters, order)
        memory = None if memory is None else online.reordered(model, memory, order)
    estimator.log_likelihood_ = log_likelihood
    estimator.converged_, estimator.n_iter_ = run.converged, n_iter
    binding.replace(parameters)
    write_memory(binding, memory)


def _maximise(
    estimator: Composed, model: Model, init: Parameters, data: Data, progress: bool
) -> tuple[Run, int, float]:
    """Return the best run of EM, its number of iterations, and its log-likelihood at the end."""
    defaults, random_state = model.defaults(data), as_random_state(estimator.random_state)
    row_weight = _search.row_weight(data)
    tol, n_iter = estimator.tol * min(row_weight, 1), estimator.max_iter
    history: list[float] = []
    if estimator.search and _search.is_worthwhile(model, init, n_iter):
        rules = _search.Rules(n_iter, _SAFETY * tol, row_weight=row_weight, progress=progress)
        if data.n_rows <= _FEW_ROWS:
            rules.n_init, rules.margin = _STARTS_FOR_FEW_ROWS, _MARGIN_FOR_FEW_ROWS
        elif isinstance(model.family, Clustered | Product):
            rules.n_init = _STARTS_WITHOUT_CLUSTERS
        run, history = _search.search(model, defaults, init, data, random_state, rules)
        log_likelihood = model.expect(run.parameters, data).log_likelihood
        # A search allows for unseen starts. With very many sequences, that costs too much.
        if log_likelihood > history[-1] - tol / 2 or len(history) >= n_iter:
            return run, len(history), log_likelihood
        start = run.parameters
    else:
        start = model.start({**defaults, **init}, data, random_state)
    objectives = [-math.inf, -math.inf]

    def has_converged(step: Step) -> bool:
        objectives.append(stepper.objective(step))
        gain, gain_before = objectives[-1] - objectives[-2], objectives[-2] - objectives[-3]
        # Gains shrink geometrically, which says how much is still to come (Aitken).
        rate = gain / gain_before if gain_before > gain > 0 else 1.0
        return gain <= _SAFETY * tol * (1 - rate)

    left = n_iter - len(history)
    stepper = stepper_for(model, start, data)
    run = run_em(stepper, start, n_iter=left, has_converged=has_converged, progress=progress)
    log_likelihood = model.expect(run.parameters, data).log_likelihood
    return run, len(history) + len(objectives) - 2, log_likelihood


def _standard_order(model: Model, parameters: Parameters) -> Array:
    """Return the states in ascending order of the families' parameters, the first deciding."""
    n = model.n_states
    tables = [parameters[name].reshape(n, -1) for name in online.telling_parameters(model)]
    ranks = np.zeros(n, np.int64)
    for values in (column for table in tables for column in table.T):
        ascending = np.sort(values)
        is_apart = np.diff(ascending) > _TIE * (ascending[-1] - ascending[0])
        own = np.searchsorted(ascending[1:][is_apart], values, side="right")
        ranks = np.unique(ranks * n + own, return_inverse=True)[1]
        if ranks.max() == n - 1:
            break
    return np.argsort(ranks, kind="stable")
