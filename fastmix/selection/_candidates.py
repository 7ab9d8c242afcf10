"""Fitting and scoring one candidate."""

import inspect
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from fastmix.selection._collapse import CollapseError, find_collapse
from fastmix.selection._data import Data

CRITERIA = ("bic", "aic", "icl", "heldout")

# The estimators' own defaults often stop on a plateau, further from the optimum than the
# candidates are from each other.
_MAX_ITERATIONS = 1000
_TOLERANCE_PER_ROW = 1e-6


class Outcome(NamedTuple):
    """What became of a candidate."""

    model: Any  # None if it was rejected
    row: dict[str, Any]  # of the selector's table
    size: tuple[Any, Any]  # states, and components in each
    collapsed_onto: np.ndarray | None = None  # row numbers


def starts_of(estimator: Any, params: dict[str, Any], seeds: list[int], data: Data) -> list[Any]:
    """Return a candidate's unfitted models, one for each start."""
    model = clone(estimator).set_params(**params)
    current, signature = model.get_params(), inspect.signature(type(model)).parameters

    def is_free(name: str) -> bool:
        return name in signature and name not in params and current[name] == signature[name].default

    # A plain mixture's tolerance is on the mean over rows, and the other models' on the total.
    is_on_mean = data.lengths is None and hasattr(model, "bic")
    tolerance = _TOLERANCE_PER_ROW * (1 if is_on_mean else len(data.X))
    thorough = {"max_iter": _MAX_ITERATIONS, "n_iter": _MAX_ITERATIONS, "tol": tolerance}
    if "n_features" in signature:  # A fold may lack the highest symbol.
        thorough["n_features"] = int(np.nan_to_num(data.rows).max()) + 1
    model.set_params(**{name: value for name, value in thorough.items() if is_free(name)})
    # Separate starts, unlike n_init, let a sound fit win over a collapsed one that scores higher.
    if is_free("n_init") and "random_state" not in params:
        return [clone(model).set_params(random_state=seed) for seed in seeds]
    return [model.set_params(random_state=seeds[0]) if is_free("random_state") else model]


def evaluate(params: dict[str, Any], starts: list[Any], data: Data, folds: list[Any]) -> Outcome:
    """Fit a candidate from each of its starts, and score the best."""
    size = getattr(starts[0], "n_components", 1), getattr(starts[0], "n_mix", 1)
    row = {"params": params, "status": "ok", "reason": "", "converged": False}
    row |= dict.fromkeys(("log_likelihood", "n_parameters", *CRITERIA), np.nan)
    try:
        model, log_likelihood = _best_fit(starts, data)
        row["converged"] = bool(
            model.converged_ if data.lengths is None else model.monitor_.converged
        )
        row["log_likelihood"] = log_likelihood
        if hasattr(model, "bic"):
            row |= _information_criteria(model, log_likelihood, data)
        if folds:
            row["heldout"] = -2 * sum(_held_out(starts, data, *fold) for fold in folds)
    except CollapseError as error:
        row |= {"status": "collapsed", "reason": str(error)}
        return Outcome(None, row, size, error.members)
    except (ValueError, ArithmeticError) as error:
        return Outcome(None, row | {"status": "failed", "reason": str(error)}, size)
    return Outcome(model, row, size)


def _best_fit(starts: list[Any], data: Data) -> tuple[Any, float]:
    """Return the likeliest sound fit and its log-likelihood, or raise why there is none."""
    fits, problem = [], ValueError()
    for start in starts:
        try:
            model = clone(start).fit(*data.arguments)
            fits.append((model, _log_likelihood(model, data)))
        except ValueError as error:
            problem = error
    for model, log_likelihood in sorted(fits, key=lambda fit: -fit[1]):
        # A variational model's priors prevent collapse, and it empties components on purpose.
        if not hasattr(model, "bic") or (collapse := _collapse(model, data)) is None:
            return model, log_likelihood
        problem = collapse
    raise problem


def _collapse(model: Any, data: Data) -> CollapseError | None:
    rows = data.rows
    if getattr(model, "missing", None) == "marginalize" and hasattr(model, "covariance_type"):
        rows = np.asarray(model.impute(*data.arguments))
    return find_collapse(model, rows, model.predict_proba(*data.arguments))


def _log_likelihood(model: Any, data: Data) -> float:
    total = float(model.score(*data.arguments)) * (len(data.X) if data.lengths is None else 1)
    if not np.isfinite(total):
        raise ValueError("some rows have probability zero, which a prior above 1 would prevent")
    return total


def _held_out(starts: list[Any], data: Data, train: np.ndarray, test: np.ndarray) -> float:
    try:
        model, _ = _best_fit(starts, data.subset(train))
    except CollapseError as error:
        raise CollapseError(str(error), train[error.members]) from None
    return _log_likelihood(model, data.subset(test))


def _information_criteria(model: Any, log_likelihood: float, data: Data) -> dict[str, Any]:
    if data.lengths is None:
        joint = log_likelihood + np.log(model.predict_proba(data.X).max(axis=1)).sum(dtype=float)
    else:
        joint, _ = model.decode(*data.arguments, algorithm="viterbi")
    bic = float(model.bic(*data.arguments))
    return {
        "n_parameters": model.n_parameters(),
        "bic": bic,
        "aic": float(model.aic(*data.arguments)),
        "icl": bic + 2 * float(log_likelihood - joint),
    }
