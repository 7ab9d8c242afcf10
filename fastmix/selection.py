"""Choosing the number of components, the covariance type or any other parameter."""

import inspect
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.model_selection import KFold, ParameterGrid
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted

from fastmix._collapse import find_collapse
from fastmix._core.dataset import as_bounds
from fastmix._core.threads import parallel_map
from fastmix._core.validation import check_integer, check_option
from fastmix._progress import progress_bar

__all__ = ["ModelSelector"]

_CRITERIA = ("bic", "aic", "icl", "heldout")

# The estimators' own defaults often stop on a plateau, further from the optimum than the
# candidates are from each other.
_STARTS = 10
_MAX_ITERATIONS = 1000
_TOLERANCE_PER_ROW = 1e-6


class ModelSelector(MetaEstimatorMixin, BaseEstimator):
    """Fit a mixture or HMM for each setting in a grid, in parallel, and keep the best.

    Unless `estimator` or the grid changes them from their defaults, each candidate gets 10 starts
    (``n_init``), up to 1,000 iterations (``max_iter``, ``n_iter``) and a tolerance of 1e-6 for
    each row (``tol``). A candidate that fails or collapses is reported and never chosen.

    Parameters
    ----------
    estimator : estimator
        A fastmix mixture or HMM. Its ``random_state`` makes the selection repeatable.
    param_grid : dict or list of dict
        Parameter names and the values to try, as for scikit-learn's ``GridSearchCV``.
    criterion : {"bic", "aic", "icl", "heldout"}, default="bic"
        What to minimise. ICL is the BIC of the data joined with their likeliest states, so it
        prefers components that do not overlap. "heldout" is -2 times the cross-validated
        log-likelihood, and the only choice for variational models.
    cv : int, default=5
        The number of folds for "heldout". A mixture's rows are shuffled. An HMM holds out whole
        sequences or, if they are fewer than the folds, stretches of them.
    progress : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    best_estimator_ : estimator
        The chosen model, fitted on all the data.
    best_params_ : dict
        Its setting of the grid.
    best_score_ : float
        Its criterion.
    best_index_ : int
        Its place in `table_`.
    table_ : list of dict
        A row for each candidate, ready for ``pandas.DataFrame``: ``params``; ``status`` ("ok",
        "collapsed" or "failed") and its ``reason``; ``converged``; ``log_likelihood``,
        ``n_parameters``, ``bic``, ``aic``, ``icl`` and ``heldout``, NaN where not computed.
    """

    best_estimator_: Any

    def __init__(
        self,
        estimator: BaseEstimator,
        param_grid: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        criterion: str = "bic",
        *,
        cv: int = 5,
        progress: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.criterion = criterion
        self.cv = cv
        self.progress = progress

    def fit(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Self:
        """Fit every candidate and choose one.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data.
        lengths : array-like of shape (n_sequences,), optional
            For an HMM, the lengths of the sequences in `X`. Ignored for a mixture.

        Returns
        -------
        ModelSelector
            This selector.

        Raises
        ------
        ValueError
            If every candidate fails or collapses.
        """
        self._check_parameters()
        data = _checked_data(X, lengths, is_chain=hasattr(self.estimator, "decode"))
        grid = list(ParameterGrid(self.param_grid))
        if not grid:
            raise ValueError("param_grid holds no candidate.")
        # Everything random is drawn here, so that the threads' order cannot matter.
        generator = check_random_state(clone(self.estimator).get_params().get("random_state"))
        seeds = generator.randint(2**31 - 1, size=_STARTS).tolist()
        folds = list(_folds(data, self.cv, seeds[0])) if self.criterion == "heldout" else []
        candidates = [(params, _starts(self.estimator, params, seeds, data)) for params in grid]

        ticks, lock = iter(progress_bar(grid, "Candidates", show=self.progress)), threading.Lock()
        next(ticks)

        def evaluate(candidate: tuple[dict[str, Any], list[Any]]) -> tuple[Any, dict[str, Any]]:
            outcome = _evaluate(*candidate, data, folds)
            with lock:
                next(ticks, None)
            return outcome

        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            models, table = zip(*parallel_map(evaluate, candidates), strict=True)
        best = _choose(table, self.criterion)
        self.table_, self.best_index_, self.best_estimator_ = list(table), best, models[best]
        self.best_params_, self.best_score_ = grid[best], table[best][self.criterion]
        return self

    def predict(self, X: ArrayLike, lengths: ArrayLike | None = None) -> np.ndarray:
        """Return the chosen model's component or state for each row.

        Parameters
        ----------
        X, lengths : array-like
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        return self._delegate("predict", X, lengths)

    def predict_proba(self, X: ArrayLike, lengths: ArrayLike | None = None) -> np.ndarray:
        """Return the chosen model's posterior probabilities for each row.

        Parameters
        ----------
        X, lengths : array-like
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The probabilities.
        """
        return self._delegate("predict_proba", X, lengths)

    def score(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return the chosen model's score.

        Parameters
        ----------
        X, lengths : array-like
            As for `fit`.

        Returns
        -------
        float
            The log-likelihood: a mixture's mean, or an HMM's total.
        """
        return self._delegate("score", X, lengths)

    def _delegate(self, method: str, X: ArrayLike, lengths: ArrayLike | None) -> Any:
        check_is_fitted(self)
        arguments = (X, lengths) if hasattr(self.best_estimator_, "decode") else (X,)
        return getattr(self.best_estimator_, method)(*arguments)

    def _check_parameters(self) -> None:
        name = type(self.estimator).__name__
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "score_samples"):
            raise ValueError(f"estimator must be a mixture or HMM, got {self.estimator!r}.")
        check_option("criterion", self.criterion, _CRITERIA)
        if self.criterion != "heldout" and not hasattr(self.estimator, "bic"):
            raise ValueError(f"{name} has no {self.criterion.upper()}. Use criterion='heldout'.")
        check_integer("cv", self.cv, 2)


class _Data(NamedTuple):
    """Rows as the user gave them, so that a model learns a data frame's column names."""

    X: Any
    lengths: np.ndarray | None  # None for a mixture

    @property
    def arguments(self) -> tuple[Any, ...]:
        return (self.X,) if self.lengths is None else (self.X, self.lengths)

    def subset(self, chosen: np.ndarray) -> "_Data":
        """Return the rows at rising indices. A sequence is cut wherever rows are left out."""
        X = _safe_indexing(self.X, chosen)
        if self.lengths is None:
            return _Data(X, None)
        sequences = np.searchsorted(self.lengths.cumsum(), chosen, side="right")
        cuts = np.flatnonzero((np.diff(sequences) > 0) | (np.diff(chosen) > 1)) + 1
        return _Data(X, np.diff(np.r_[0, cuts, len(chosen)]))


class _CollapseError(ValueError):
    """A fit whose likelihood cannot be compared with others."""


def _checked_data(X: ArrayLike, lengths: ArrayLike | None, *, is_chain: bool) -> _Data:
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    rows = check_array(X, ensure_all_finite="allow-nan", input_name="X")
    kept = X if hasattr(X, "columns") else rows
    if not is_chain:
        return _Data(kept, None)
    bounds = as_bounds([len(rows)] if lengths is None else lengths, len(rows))
    return _Data(kept, np.diff(np.asarray(bounds)))


def _folds(data: _Data, n_folds: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices to train on and to hold out."""
    indices = np.arange(len(data.X))
    if data.lengths is None:
        yield from KFold(n_folds, shuffle=True, random_state=seed).split(indices)
    elif len(data.lengths) < n_folds:
        yield from KFold(n_folds).split(indices)
    else:
        starts = np.r_[0, data.lengths.cumsum()]
        for first, stop in pairwise(starts[np.arange(n_folds + 1) * len(data.lengths) // n_folds]):
            yield np.delete(indices, slice(first, stop)), indices[first:stop]


def _starts(estimator: Any, params: dict[str, Any], seeds: list[int], data: _Data) -> list[Any]:
    """Return a candidate's unfitted models, one for each start."""
    model = clone(estimator).set_params(**params)
    current, signature = model.get_params(), inspect.signature(type(model)).parameters

    def is_free(name: str) -> bool:
        return name in signature and name not in params and current[name] == signature[name].default

    # A plain mixture's tolerance is on the mean over rows, and the other models' on the total.
    is_on_mean = data.lengths is None and hasattr(model, "bic")
    tolerance = _TOLERANCE_PER_ROW * (1 if is_on_mean else len(data.X))
    thorough = {"max_iter": _MAX_ITERATIONS, "n_iter": _MAX_ITERATIONS, "tol": tolerance}
    model.set_params(**{name: value for name, value in thorough.items() if is_free(name)})
    # Separate starts, unlike n_init, let a sound fit win over a collapsed one that scores higher.
    if is_free("n_init") and "random_state" not in params:
        return [clone(model).set_params(random_state=seed) for seed in seeds]
    return [model.set_params(random_state=seeds[0]) if is_free("random_state") else model]


def _evaluate(
    params: dict[str, Any], starts: list[Any], data: _Data, folds: list[Any]
) -> tuple[Any, dict[str, Any]]:
    """Return a candidate's best model, or None, and its row of the table."""
    row = {"params": params, "status": "ok", "reason": "", "converged": False}
    row |= dict.fromkeys(("log_likelihood", "n_parameters", *_CRITERIA), np.nan)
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
    except (ValueError, ArithmeticError) as error:
        status = "collapsed" if isinstance(error, _CollapseError) else "failed"
        return None, row | {"status": status, "reason": str(error)}
    return model, row


def _best_fit(starts: list[Any], data: _Data) -> tuple[Any, float]:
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
        problem = _CollapseError(collapse)
    raise problem


def _collapse(model: Any, data: _Data) -> str | None:
    rows = np.asarray(data.X)
    if getattr(model, "missing", None) == "marginalize" and hasattr(model, "covariance_type"):
        rows = np.asarray(model.impute(*data.arguments))
    return find_collapse(model, rows, model.predict_proba(*data.arguments))


def _log_likelihood(model: Any, data: _Data) -> float:
    total = float(model.score(*data.arguments)) * (len(data.X) if data.lengths is None else 1)
    if not np.isfinite(total):
        raise ValueError("some rows have probability zero, which a prior above 1 would prevent")
    return total


def _held_out(starts: list[Any], data: _Data, train: np.ndarray, test: np.ndarray) -> float:
    model, _ = _best_fit(starts, data.subset(train))
    return _log_likelihood(model, data.subset(test))


def _information_criteria(model: Any, log_likelihood: float, data: _Data) -> dict[str, Any]:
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


def _choose(table: Sequence[dict[str, Any]], criterion: str) -> int:
    sound = [index for index, row in enumerate(table) if row["status"] == "ok"]
    if not sound:
        reasons = {row["reason"]: row["params"] for row in reversed(table)}
        listed = "".join(f"\n  {params}: {reason}" for reason, params in reasons.items())
        raise ValueError(f"Every candidate failed or collapsed.{listed}")
    if 2 * len(sound) < len(table):
        rejected = next(row for row in table if row["status"] != "ok")
        message = (
            f"Only {len(sound)} of {len(table)} candidates could be compared; see table_. "
            f"With {rejected['params']}, {rejected['reason']}. Outliers and repeated values are "
            "the usual causes of collapse."
        )
        warnings.warn(message, FitFailedWarning, stacklevel=3)
    best = min(sound, key=lambda index: table[index][criterion])
    if not table[best]["converged"]:
        message = f"The chosen model, {table[best]['params']}, did not converge."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return best
