"""The search over a grid, and the choice."""

import functools
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted

from fastmix._core.threads import parallel_map
from fastmix._core.validation import check_flag, check_integer, check_option
from fastmix._io.expected import check_holds
from fastmix._io.model_files import with_new_parameters
from fastmix._progress import progress_bar
from fastmix._public import public
from fastmix.selection._candidates import CRITERIA, Outcome, candidate, evaluate, sound_fit
from fastmix.selection._collapse import CollapseError, gross_outliers, real_columns
from fastmix.selection._data import CommonRows, Data, checked_data
from fastmix.selection._screening import Screening, can_be_screened

_MOST_REPEATS = 5  # One search finds no more outliers than its largest candidate has components.
MOST_CANDIDATES = 100_000
# The settings that size a model, with the least value of each.
_SIZES = {"n_components": 1, "n_mix": 1, "lags": 0, "rank": 1}


@public("fastmix.selection")
class ModelSelector(MetaEstimatorMixin, BaseEstimator):
    """Fit a mixture or HMM for each setting in a grid, in parallel, and keep the best.

    Each candidate searches for its likeliest fit. Unless `estimator` or the grid changes them, a
    scikit-learn mixture gets ``search="likelihood"`` and ``max_iter=1000``. A candidate that
    fails or collapses is reported and never chosen.

    All candidates are scored on the same rows, whatever their lags. A warning says if the chosen
    size is at an end of the grid.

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
    cv : int or list of (train, test), default=5
        The number of folds for "heldout". A mixture's rows, or its whole groups, are shuffled. An
        HMM holds out whole sequences or, if they are fewer than the folds, stretches of them. Or
        give each fold's two arrays of row numbers.
    screen : bool, default=True
        Whether to search only the candidates that can win, when a ``Mixture`` is chosen by BIC on
        at least 5,000 rows. The others get a short run of EM.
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
        ``n_parameters``, ``bic``, ``aic``, ``icl``, ``heldout`` and ``relative_entropy``, NaN
        where not computed; and ``screened``, for a candidate that had no search, and whose BIC is
        thus an upper bound.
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
        cv: int | Sequence[tuple[ArrayLike, ArrayLike]] = 5,
        screen: bool = True,
        progress: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.criterion = criterion
        self.cv = cv
        self.screen = screen
        self.progress = progress

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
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
        sample_weight, labels : array-like of shape (n_samples,), optional
            As in the estimator's ``fit``. The criteria count rows by their weights.

        Returns
        -------
        ModelSelector
            This selector.

        Raises
        ------
        ValueError
            If every candidate fails or collapses, or if they model different columns.
        """
        _check_parameters(self)
        lengths = y if lengths is None else lengths
        whole = checked_data(self.estimator, X, lengths, sample_weight, labels)
        grid = _candidates_of(self.param_grid)
        # Everything random is drawn here, so that the threads' order cannot matter.
        generator = check_random_state(clone(self.estimator).get_params().get("random_state"))
        seed = int(generator.randint(2**31 - 1))
        models = [candidate(self.estimator, params, seed, whole) for params in grid]
        common, data = CommonRows(models, whole), whole
        outcomes = _try_all(self, grid, models, common, data, seed)
        for _ in range(_MOST_REPEATS):
            found = _outliers(_obstacles(outcomes, self.criterion), whole)
            if not len(found):
                break
            data = data.subset(~np.isin(data.numbers, found))
            outcomes = _try_all(self, grid, models, common, data, seed)

        table = [outcome.row for outcome in outcomes]
        best = _choose(table, self.criterion)
        outliers = np.setdiff1d(whole.numbers, data.numbers, assume_unique=True)
        if len(outliers):
            message = (
                f"Candidates collapsed onto gross outliers, so {len(outliers)} of "
                f"{len(whole.numbers)} rows were left out; see outliers_. A Student model would "
                "withstand them."
            )
            warnings.warn(message, FitFailedWarning, stacklevel=2)
        model = outcomes[best].model
        if common.of(best, data) is not data:
            with suppress(CollapseError):  # the fit that was compared is sound, and then stays
                model, _ = sound_fit(models[best], data)
        self.table_, self.best_index_, self.best_estimator_ = table, best, model
        self.best_params_, self.best_score_ = grid[best], table[best][self.criterion]
        self.outliers_, self.n_features_in_ = outliers, whole.X.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(model, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(with_new_parameters(type(self), state))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags

    def _check_loaded(self) -> None:
        check_holds(self, estimator=BaseEstimator, best_estimator_=BaseEstimator)


def _candidates_of(param_grid: Any) -> list[dict[str, Any]]:
    grid = ParameterGrid(param_grid)
    size = grid.__len__()  # which len() could not return if it were huge
    if not size:
        raise ValueError("param_grid holds no candidate.")
    if size > MOST_CANDIDATES:
        raise ValueError(f"param_grid holds {size:,} candidates. The limit is {MOST_CANDIDATES:,}.")
    return list(grid)


def _try_all(
    selector: ModelSelector,
    grid: list[dict[str, Any]],
    models: list[BaseEstimator],
    common: CommonRows,
    data: Data,
    seed: int,
) -> list[Outcome]:
    folds, groups, criterion, cv = [], None, selector.criterion, selector.cv
    if criterion != "heldout":
        groups = common.groups(data, criterion)
    elif isinstance(cv, Sequence):
        folds = list(data.given_folds(cv))
    else:
        folds = list(data.folds(cv, seed, common.groups(data, criterion)))
    ticks, lock = iter(progress_bar(grid, "Candidates", show=selector.progress)), threading.Lock()
    next(ticks)

    def tick() -> None:
        with lock:
            next(ticks, None)

    def search(index: int) -> Outcome:
        comparable = functools.partial(common.of, index)
        return evaluate(grid[index], models[index], data, folds, comparable)

    def run(index: int) -> Outcome:
        outcome = search(index)
        tick()
        return outcome

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if (
            selector.screen
            and criterion == "bic"
            and groups is None
            and can_be_screened(models, data)
        ):
            return Screening(grid, models, data, search).run(tick)
        return parallel_map(run, range(len(grid)))


def _delegate(selector: ModelSelector, method: str, X: ArrayLike, lengths: ArrayLike | None) -> Any:
    check_is_fitted(selector)
    arguments = (X, lengths) if hasattr(selector.best_estimator_, "decode") else (X,)
    return getattr(selector.best_estimator_, method)(*arguments)


def _check_parameters(selector: ModelSelector) -> None:
    estimator, criterion = selector.estimator, selector.criterion
    if isinstance(estimator, type) or not hasattr(estimator, "score_samples"):
        raise ValueError(f"estimator must be a mixture or HMM, got {estimator!r}.")
    check_flag("screen", selector.screen)
    check_option("criterion", criterion, CRITERIA)
    if criterion != "heldout" and not hasattr(estimator, "bic"):
        name = type(estimator).__name__
        raise ValueError(f"{name} has no {criterion.upper()}. Use criterion='heldout'.")
    if not isinstance(selector.cv, list | tuple):
        check_integer("cv", selector.cv, 2)


def _obstacles(outcomes: Sequence[Outcome], criterion: str) -> list[CollapseError]:
    """Return the collapses of larger candidates, if none of those could be compared."""
    sound = [outcome for outcome in outcomes if outcome.model is not None]
    best = min(sound, key=lambda outcome: outcome.row[criterion]).size if sound else (0, 0)
    if any(outcome.size > best for outcome in sound):
        return []
    return [own.collapse for own in outcomes if own.collapse is not None and own.size > best]


def _outliers(collapses: list[CollapseError], whole: Data) -> np.ndarray:
    """Return the numbers of the gross outliers among the rows that candidates collapsed onto."""
    rows = real_columns(collapses[0].model, whole) if collapses else None
    if rows is None:
        return np.empty(0, np.intp)
    groups = [np.searchsorted(whole.numbers, collapse.members) for collapse in collapses]
    return whole.numbers[gross_outliers(rows, groups)]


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
            f"With {rejected['params']}, {rejected['reason'].rstrip('.')}."
        )
        if rejected["status"] == "collapsed":
            message += " Outliers and repeated values are the usual causes of collapse."
        warnings.warn(message, FitFailedWarning, stacklevel=3)
    best = min(sound, key=lambda index: table[index][criterion])
    if not table[best]["converged"]:
        message = f"The chosen model, {table[best]['params']}, did not converge."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    for name, side in _edges([row["params"] for row in table], best):
        message = (
            f"The chosen {name}={table[best]['params'][name]} is the {side} in the grid, so a "
            "better model may lie beyond it. Widen the grid."
        )
        if side == "largest":
            message += (
                " If the choice keeps growing, further states are making up for something that "
                "the model lacks, such as skewness or autocorrelation."
            )
        warnings.warn(message, UserWarning, stacklevel=3)
    return best


def _edges(grid: list[dict[str, Any]], best: int) -> Iterator[tuple[str, str]]:
    """Yield each size that was chosen at an end of its range, beyond which there are others."""
    for name, value in grid[best].items():
        least = _SIZES.get(name.rpartition("__")[2])
        tried = {
            own[name] for own in grid if least is not None and isinstance(own.get(name), Integral)
        }
        if len(tried) > 1 and value == max(tried):
            yield name, "largest"
        elif len(tried) > 1 and value == min(tried) != least:
            yield name, "smallest"
