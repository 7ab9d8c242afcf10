"""Fitting and scoring one candidate."""

import copy
import inspect
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from fastmix.selection._collapse import CollapseError, check_collapse
from fastmix.selection._data import Data, Fold

CRITERIA = ("bic", "aic", "icl", "heldout")

_MOST_ITERATIONS = 1000


class Outcome(NamedTuple):
    """What became of a candidate."""

    model: BaseEstimator | None  # None if it was rejected
    row: dict[str, Any]  # of the selector's table
    size: tuple[int, int]  # states, and components in each
    collapsed_onto: np.ndarray | None = None  # row numbers


def candidate(
    estimator: BaseEstimator, params: dict[str, Any], seed: int, data: Data
) -> BaseEstimator:
    """Return an unfitted model, with the selector's choices where the user has made none."""
    model = clone(estimator).set_params(**params)
    current, signature = model.get_params(), inspect.signature(type(model)).parameters
    choices: dict[str, object] = {"random_state": seed}
    if "max_iter" in signature and "init_params" in signature:
        # Criteria compare maximum likelihoods, which scikit-learn's own run need not be.
        choices |= {"search": "likelihood", "max_iter": _MOST_ITERATIONS}
    if "n_features" in signature:  # A fold may lack the highest symbol.
        choices["n_features"] = int(np.nan_to_num(data.rows).max()) + 1
    for name, value in choices.items():
        if (
            name in signature
            and name not in params
            and _is_default(current[name], signature[name].default)
        ):
            model.set_params(**{name: value})
    return model


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def evaluate(
    params: dict[str, Any], unfitted: BaseEstimator, data: Data, folds: list[Fold]
) -> Outcome:
    """Fit a candidate, and score it."""
    size = getattr(unfitted, "n_components", 1), getattr(unfitted, "n_mix", 1)
    row = {"params": params, "status": "ok", "reason": "", "converged": False}
    row |= dict.fromkeys(("log_likelihood", "n_parameters", *CRITERIA), np.nan)
    try:
        model, _ = _sound_fit(unfitted, data)
        row["converged"] = bool(
            model.converged_ if hasattr(model, "converged_") else model.monitor_.converged
        )
        row["log_likelihood"] = log_likelihood = _log_likelihood(model, data)
        if hasattr(model, "bic"):
            row |= _information_criteria(model, log_likelihood, data)
        if folds:
            row["heldout"] = -2 * sum(_held_out(unfitted, data, fold) for fold in folds)
    except CollapseError as error:
        row |= {"status": "collapsed", "reason": str(error)}
        return Outcome(None, row, size, error.members)
    except (ValueError, ArithmeticError) as error:
        return Outcome(None, row | {"status": "failed", "reason": str(error)}, size)
    return Outcome(model, row, size)


def _sound_fit(unfitted: BaseEstimator, data: Data) -> tuple[BaseEstimator, np.ndarray]:
    """Return the fit and its posteriors, or raise if it has collapsed."""
    model = clone(unfitted).fit(*data.arguments)
    posteriors = model.predict_proba(*data.arguments)
    # A variational model's priors prevent collapse, and it empties components on purpose.
    if hasattr(model, "bic"):
        check_collapse(model, data, posteriors)
    return model, posteriors


def _log_likelihood(model: BaseEstimator, data: Data) -> float:
    total = float(model.score(*data.arguments)) * (1 if data.is_chain else len(data.X))
    if not np.isfinite(total):
        raise ValueError("some rows have probability zero, which a prior above 1 would prevent")
    return total


def _held_out(unfitted: BaseEstimator, data: Data, fold: Fold) -> float:
    try:
        model, posteriors = _sound_fit(unfitted, data.subset(fold.train))
    except CollapseError as error:
        raise CollapseError(str(error), fold.train[error.members]) from None
    if fold.cuts_sequences:  # a stretch can begin in any state, as often as that state occurs
        model = copy.deepcopy(model)
        model.startprob_ = posteriors.mean(axis=0)
    return _log_likelihood(model, data.subset(fold.test))


def _information_criteria(
    model: BaseEstimator, log_likelihood: float, data: Data
) -> dict[str, Any]:
    if data.is_chain:
        joint, _ = model.decode(*data.arguments, algorithm="viterbi")
    else:
        joint = log_likelihood + np.log(model.predict_proba(data.X).max(axis=1)).sum(dtype=float)
    bic = float(model.bic(*data.arguments))
    return {
        "n_parameters": model.n_parameters(),
        "bic": bic,
        "aic": float(model.aic(*data.arguments)),
        "icl": bic + 2 * float(log_likelihood - joint),
    }
