"""The search over a grid, and the choice."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fastmix._core.threads import parallel_map
from fastmix._core.validation import check_integer, check_option
from fastmix._io.expected import check_holds
from fastmix._progress import progress_bar
from fastmix._public import public
from fastmix.selection._candidates import CRITERIA, Outcome, candidate, evaluate
from fastmix.selection._collapse import gross_outliers
from fastmix.selection._data import Data, checked_data

_MOST_REPEATS = 5  # One search finds no more outliers than its largest candidate has components.


@public("fastmix.selection")
class ModelSelector(MetaEstimatorMixin, BaseEstimator):
    """Fit a mixture or HMM for each setting in a grid, in parallel, and keep the best.

    Each candidate searches for its likeliest fit. Unless `estimator` or the grid changes them, a
    scikit-learn mixture gets ``search="likelihood"`` and ``max_iter=1000``. A candidate that
    fails or collapses is reported and never chosen.

    If the search is cut short because all larger candidates collapse onto a few gross outliers,
    it is repeated without those rows, with a warning.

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
        The chosen model, fitted on all the data but `outliers_`.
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
    outliers_ : ndarray of int
        The rows that were left out, usually none.
    n_features_in_ : int
        The number of columns in the training data.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, after fitting a data frame.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from fastmix import GaussianMixture
    >>> from fastmix.selection import ModelSelector
    >>> X, _ = make_blobs(300, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
    >>> selector = ModelSelector(GaussianMixture(random_state=0), {"n_components": [1, 2, 3, 4]})
    >>> selector.fit(X).best_params_
    {'n_components': 3}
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

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, *, lengths: ArrayLike | None = None
    ) -> Self:
        """Fit every candidate and choose one.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data.
        y : array-like, optional
            Ignored for a mixture. For an HMM it stands for `lengths`, as in hmmlearn.
        lengths : array-like of shape (n_sequences,), optional
            For an HMM, the lengths of the sequences in `X`.

        Returns
        -------
        ModelSelector
            This selector.

        Raises
        ------
        ValueError
            If every candidate fails or collapses.
        """
        _check_parameters(self)
        data = checked_data(
            X, y if lengths is None else lengths, is_chain=hasattr(self.estimator, "decode")
        )
        grid = list(ParameterGrid(self.param_grid))
        if not grid:
            raise ValueError("param_grid holds no candidate.")
        # Everything random is drawn here, so that the threads' order cannot matter.
        generator = check_random_state(clone(self.estimator).get_params().get("random_state"))
        seed = int(generator.randint(2**31 - 1))
        outliers = np.empty(0, np.intp)
        outcomes = _try_all(self, grid, seed, data)
        for _ in range(_MOST_REPEATS):
            suspects = _obstacles(outcomes, self.criterion)
            # A composed model's columns may be words, counts or ids, which have no outliers.
            if not suspects or hasattr(self.estimator, "emission"):
                break
            kept = np.delete(np.arange(len(data.X)), outliers)
            found = gross_outliers(data.rows, [kept[members] for members in suspects])
            if not len(found):
                break
            outliers = np.union1d(outliers, found)
            outcomes = _try_all(self, grid, seed, data.subset(np.setdiff1d(kept, found)))

        table = [outcome.row for outcome in outcomes]
        best = _choose(table, self.criterion)
        if len(outliers):
            message = (
                f"Candidates collapsed onto gross outliers, so {len(outliers)} of {len(data.X)} "
                "rows were left out; see outliers_. A Student model would withstand them."
            )
            warnings.warn(message, FitFailedWarning, stacklevel=2)
        self.table_, self.best_index_, self.best_estimator_ = table, best, outcomes[best].model
        self.best_params_, self.best_score_ = grid[best], table[best][self.criterion]
        self.outliers_ = outliers
        validate_data(self, data.X, skip_check_array=True)  # notes the columns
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
        return _delegate(self, "predict", X, lengths)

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
        return _delegate(self, "predict_proba", X, lengths)

    def score(
        self, X: ArrayLike, y: ArrayLike | None = None, *, lengths: ArrayLike | None = None
    ) -> float:
        """Return the chosen model's score.

        Parameters
        ----------
        X, y, lengths : array-like
            As for `fit`.

        Returns
        -------
        float
            The log-likelihood: a mixture's mean, or an HMM's total.
        """
        return _delegate(self, "score", X, y if lengths is None else lengths)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags

    def _check_loaded(self) -> None:
        check_holds(self, estimator=BaseEstimator, best_estimator_=BaseEstimator)


def _try_all(
    selector: ModelSelector, grid: list[dict[str, Any]], seed: int, data: Data
) -> list[Outcome]:
    folds = list(data.folds(selector.cv, seed)) if selector.criterion == "heldout" else []
    models = [candidate(selector.estimator, params, seed, data) for params in grid]
    ticks, lock = iter(progress_bar(grid, "Candidates", show=selector.progress)), threading.Lock()
    next(ticks)

    def run(index: int) -> Outcome:
        outcome = evaluate(grid[index], models[index], data, folds)
        with lock:
            next(ticks, None)
        return outcome

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return parallel_map(run, range(len(grid)))


def _delegate(selector: ModelSelector, method: str, X: ArrayLike, lengths: ArrayLike | None) -> Any:
    check_is_fitted(selector)
    arguments = (X, lengths) if hasattr(selector.best_estimator_, "decode") else (X,)
    return getattr(selector.best_estimator_, method)(*arguments)


def _check_parameters(selector: ModelSelector) -> None:
    estimator, criterion = selector.estimator, selector.criterion
    if isinstance(estimator, type) or not hasattr(estimator, "score_samples"):
        raise ValueError(f"estimator must be a mixture or HMM, got {estimator!r}.")
    check_option("criterion", criterion, CRITERIA)
    if criterion != "heldout" and not hasattr(estimator, "bic"):
        name = type(estimator).__name__
        raise ValueError(f"{name} has no {criterion.upper()}. Use criterion='heldout'.")
    check_integer("cv", selector.cv, 2)


def _obstacles(outcomes: Sequence[Outcome], criterion: str) -> list[np.ndarray]:
    """Return the rows that larger candidates collapsed onto, if none of those could be compared."""
    sound = [outcome for outcome in outcomes if outcome.model is not None]
    best = min(sound, key=lambda outcome: outcome.row[criterion]).size if sound else (0, 0)
    if any(outcome.size > best for outcome in sound):
        return []
    return [o.collapsed_onto for o in outcomes if o.collapsed_onto is not None and o.size > best]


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
