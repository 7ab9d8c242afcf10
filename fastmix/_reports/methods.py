"""The reports whose arguments differ between mixtures and HMMs, with a signature for each."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastmix._core.validation import Array
from fastmix._reports import probabilities
from fastmix._reports.comparison import scores_of
from fastmix._reports.residuals import residuals
from fastmix._reports.states import score_components
from fastmix._reports.summary import summary


def summary_of_rows(
    self: BaseEstimator,
    X: ArrayLike,
    *,
    level: float = 0.95,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Any:
    """Return each parameter with its standard error, from the observed information.

    This needs the ``reports`` extra.

    Parameters
    ----------
    X, sample_weight, labels
        What `fit` was given.
    level : float, default=0.95
        Of the confidence intervals.

    Returns
    -------
    pandas.DataFrame
        The columns "estimate", "std_error", "lower" and "upper". The last three are NaN for a
        value that is frozen, on a boundary, or not determined by the data.
    """
    return summary(self, X, level, sample_weight=sample_weight, labels=labels)


def summary_of_sequences(
    self: BaseEstimator,
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    level: float = 0.95,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Any:
    """Return each parameter with its standard error, from the observed information.

    This needs the ``reports`` extra.

    Parameters
    ----------
    X, lengths, sample_weight, labels
        What `fit` was given.
    level : float, default=0.95
        Of the confidence intervals.

    Returns
    -------
    pandas.DataFrame
        The columns "estimate", "std_error", "lower" and "upper". The last three are NaN for a
        value that is frozen, on a boundary, or not determined by the data.
    """
    return summary(self, X, level, lengths=lengths, sample_weight=sample_weight, labels=labels)


def residuals_of_rows(self: BaseEstimator, X: ArrayLike) -> Any:
    """Return the normal quantile of each value under its column's distribution in the mixture.

    Discrete values take the middle of their step. This needs the ``reports`` extra.

    Parameters
    ----------
    X : frame or array-like of shape (n_samples, n_features)

    Returns
    -------
    frame
        A column for each modelled column, with NaN for missing values.
    """
    return residuals(self, X)


def residuals_of_sequences(
    self: BaseEstimator, X: ArrayLike, lengths: ArrayLike | None = None
) -> Any:
    """Return the normal quantile of each value under its distribution given the earlier rows.

    If the model is right, each continuous column is standard normal and has no autocorrelation.
    Discrete values take the middle of their step. This needs the ``reports`` extra.

    Parameters
    ----------
    X, lengths
        As in `score`.

    Returns
    -------
    frame
        A column for each modelled column, with NaN for missing values and for the rows that
        serve only as lags.
    """
    return residuals(self, X, lengths=lengths)


def score_components_of_rows(self: BaseEstimator, X: ArrayLike) -> Array:
    """Return each row's log-density in each component, without the components' weights.

    Parameters
    ----------
    X : frame or array-like of shape (n_samples, n_features)

    Returns
    -------
    ndarray of shape (n_samples, n_components)
    """
    return score_components(self, X)


def score_components_of_sequences(
    self: BaseEstimator, X: ArrayLike, lengths: ArrayLike | None = None
) -> Array:
    """Return each row's log-density in each state.

    Parameters
    ----------
    X, lengths
        As in `score`.

    Returns
    -------
    ndarray of shape (n_samples, n_components)
        Zero for a row that is wholly missing, or that serves only as a lag.
    """
    return score_components(self, X, lengths=lengths)


def relative_entropy_of_rows(
    self: BaseEstimator, X: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return how clearly the rows fall into components, from zero to one.

    It is 1 + Σ r log r / (n log K), for the probabilities r that `predict_proba` gives. With
    groups, each counts once, whatever its size.

    Parameters
    ----------
    X, sample_weight
        As in `score`.

    Returns
    -------
    float
        One if every row's component is certain, as it is where there is only one.
    """
    return scores_of(self, X, sample_weight=sample_weight).relative_entropy()


def relative_entropy_of_sequences(
    self: BaseEstimator,
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return how clearly the rows fall into states, from zero to one.

    It is 1 + Σ r log r / (n log K), for the probabilities r that `predict_proba` gives the
    modelled rows.

    Parameters
    ----------
    X, lengths, sample_weight
        As in `score`.

    Returns
    -------
    float
        One if every row's state is certain, as it is where there is only one.
    """
    return scores_of(self, X, lengths=lengths, sample_weight=sample_weight).relative_entropy()


def class_probabilities(
    self: BaseEstimator,
    X: ArrayLike,
    *,
    inputs: ArrayLike | None = None,
    level: float = 0.95,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Any:
    """Return the weights at given inputs, with confidence intervals.

    Parameters
    ----------
    X, level, sample_weight, labels
        As in `summary`.
    inputs : frame or array-like, optional
        A table like `X`, each of whose rows holds values of the `weight_inputs`.
        By default, their means in the training data.

    Returns
    -------
    pandas.DataFrame
        The columns of `summary`, by any "row" of `inputs` and then by "component".
    """
    reading = {"sample_weight": sample_weight, "labels": labels}
    return probabilities.report(self, "class", X, level, inputs, **reading)


def start_probabilities(
    self: BaseEstimator,
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    inputs: ArrayLike | None = None,
    level: float = 0.95,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Any:
    """Return the first state's probabilities at given inputs, with confidence intervals.

    Parameters
    ----------
    X, lengths, level, sample_weight, labels
        As in `summary`.
    inputs : frame or array-like, optional
        A table like `X`, each of whose rows holds values of the inputs of the first state.
        By default, their means in the training data.

    Returns
    -------
    pandas.DataFrame
        The columns of `summary`, by any "row" of `inputs` and then by "state".
    """
    reading = {"lengths": lengths, "sample_weight": sample_weight, "labels": labels}
    return probabilities.report(self, "start", X, level, inputs, **reading)


def stationary_probabilities(
    self: BaseEstimator,
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    inputs: ArrayLike | None = None,
    level: float = 0.95,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Any:
    """Return each state's long-run share, were the inputs to last, with confidence intervals.

    Parameters
    ----------
    X, lengths, level, sample_weight, labels
        As in `summary`.
    inputs : frame or array-like, optional
        A table like `X`, each of whose rows holds values of the `transition_inputs`.
        By default, their means in the training data.

    Returns
    -------
    pandas.DataFrame
        The columns of `summary`, by any "row" of `inputs` and then by "state".
    """
    reading = {"lengths": lengths, "sample_weight": sample_weight, "labels": labels}
    return probabilities.report(self, "stationary", X, level, inputs, **reading)


def transition_probabilities(
    self: BaseEstimator,
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    inputs: ArrayLike | None = None,
    elapsed: ArrayLike | None = None,
    level: float = 0.95,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Any:
    """Return the transition matrix at given inputs or time steps, with confidence intervals.

    Parameters
    ----------
    X, lengths, level, sample_weight, labels
        As in `summary`.
    inputs : frame or array-like, optional
        A table like `X`, each of whose rows holds values of the `transition_inputs`.
        By default, their means in the training data.
    elapsed : float, timedelta or list of those, optional
        For a model with `time`, which needs it: how much time passes.

    Returns
    -------
    pandas.DataFrame
        The columns of `summary`, by any "row" of `inputs` or "elapsed" time, "from" and "to".
    """
    reading = {"lengths": lengths, "sample_weight": sample_weight, "labels": labels}
    return probabilities.report(self, "transition", X, level, inputs, elapsed, **reading)
