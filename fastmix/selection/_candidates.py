"""Fitting and scoring one candidate."""

import copy
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from fastmix._components import as_rows
from fastmix._core.validation import arguments_of
from fastmix._reports.comparison import Scores, scores_of
from fastmix.selection._collapse import CollapseError, check_collapse
from fastmix.selection._data import Data, Fold

CRITERIA = ("bic", "aic", "icl", "heldout")

_MOST_ITERATIONS = 1000


class Outcome(NamedTuple):
    """What became of a candidate."""

    model: BaseEstimator | None  # None if it was rejected
    row: dict[str, Any]  # of the selector's table
    size: tuple[int, int]  # states, and components in each
    collapse: CollapseError | None = None


def candidate(
    estimator: BaseEstimator, params: dict[str, Any], seed: int, data: Data
) -> BaseEstimator:
    """Return an unfitted model, with the selector's choices where the user has made none."""
    return with_choices(clone(estimator).set_params(**params), seed, data, kept=params)


def with_choices(
    model: BaseEstimator, seed: int, data: Data, kept: Collection[str] = ()
) -> BaseEstimator:
    """Set those settings that comparisons need, unless the user has or they are to be `kept`."""
    current, signature = model.get_params(deep=False), arguments_of(model)
    choices: dict[str, object] = {"random_state": seed}
    if "max_iter" in signature and "init_params" in signature:
        # Criteria compare maximum likelihoods, which scikit-learn's own run need not be.
        choices |= {"search": "likelihood", "max_iter": _MOST_ITERATIONS}
    if "n_features" in signature:  # A fold may lack the highest symbol.
        choices["n_features"] = int(np.nan_to_num(as_rows(data.X)).max()) + 1
    for name, value in choices.items():
        if (
            name in signature
            and name not in kept
            and _is_default(current[name], signature[name].default)
        ):
            model.set_params(**{name: value})
    return model


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def new_row(params: dict[str, Any]) -> dict[str, Any]:
    """Return a candidate's row of the selector's table, with nothing yet computed."""
    row = {"params": params, "status": "ok", "reason": "", "converged": False, "screened": False}
    return row | dict.fromkeys(
        ("log_likelihood", "n_parameters", *CRITERIA, "relative_entropy"), np.nan
    )


def evaluate(
    params: dict[str, Any],
    unfitted: BaseEstimator,
    data: Data,
    folds: list[Fold],
    comparable: Callable[[Data], Data],
) -> Outcome:
    """Fit a candidate and score it, on the rows that `comparable` leaves."""
    size = getattr(unfitted, "n_components", 1), getattr(unfitted, "n_mix", 1)
    row = new_row(params)
    try:
        model, scores = sound_fit(unfitted, comparable(data))
        row["converged"] = bool(
            model.converged_ if hasattr(model, "converged_") else model.monitor_.converged
        )
        row |= fit_measures(scores)
        if hasattr(model, "bic"):
            row |= information_criteria(model.n_parameters(), scores)
        if folds:
            row["heldout"] = -2 * sum(_held_out(unfitted, data, f, comparable) for f in folds)
    except CollapseError as error:
        row |= {"status": "collapsed", "reason": str(error)}
        return Outcome(None, row, size, error.with_traceback(None))  # which holds the posteriors
    except (ValueError, ArithmeticError) as error:
        return Outcome(None, row | {"status": "failed", "reason": str(error)}, size)
    return Outcome(model, row, size)


def sound_fit(unfitted: BaseEstimator, data: Data) -> tuple[BaseEstimator, Scores]:
    """Return the fit and its scores, or raise if it has collapsed."""
    model = clone(unfitted).fit(data.X, **data.keywords)
    scores = scores_of(model, data.X, **data.keywords)
    # A variational model's priors prevent collapse, and it empties components on purpose.
    if hasattr(model, "bic"):
        check_collapse(model, data, scores)
    return model, scores


def _held_out(
    unfitted: BaseEstimator, data: Data, fold: Fold, comparable: Callable[[Data], Data]
) -> float:
    if fold.cuts_sequences and getattr(unfitted, "start_inputs", None) is not None:
        raise ValueError(
            "start_inputs describe where a sequence begins, so each fold must hold whole "
            "sequences. Use no more folds than there are sequences"
        )
    model, scores = sound_fit(unfitted, comparable(data.share(fold.train)))
    if fold.cuts_sequences:  # a stretch can begin in any state, as often as that state occurs
        model = copy.deepcopy(model)
        model.startprob_ = scores.posteriors.mean(axis=0)
    test = comparable(data.share(fold.test))._replace(labels=None)
    if test.is_chain:
        total = float(model.score(test.X, **test.keywords))
    elif scores.rows.is_grouped:
        total = scores_of(model, test.X, **test.keywords).log_likelihood
    else:  # a Bayesian mixture's own score is an expectation, and not a density
        each = getattr(model, "score_predictive", model.score_samples)(test.X).astype(float)
        total = float(each.sum() if test.weights is None else each @ test.weights)
    if not np.isfinite(total):
        raise ValueError("some rows have probability zero, which a prior above 1 would prevent")
    return total


def fit_measures(scores: Scores) -> dict[str, Any]:
    """Return the columns of the selector's table that every model has."""
    return {"log_likelihood": scores.log_likelihood, "relative_entropy": scores.relative_entropy()}


def information_criteria(n_parameters: int, scores: Scores) -> dict[str, Any]:
    """Return those columns of the selector's table."""
    penalty = n_parameters * math.log(scores.sample_size)
    return {
        "n_parameters": n_parameters,
        "bic": penalty - 2 * scores.log_likelihood,
        "aic": 2 * (n_parameters - scores.log_likelihood),
        "icl": penalty - 2 * scores.joint,
    }
