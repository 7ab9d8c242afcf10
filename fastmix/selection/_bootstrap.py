"""The likelihood-ratio test by parametric bootstrap (McLachlan, 1987)."""

import copy
import dataclasses
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from fastmix._core.validation import Seed, as_random_state, check_integer
from fastmix._estimator.frames import rows_of
from fastmix._many import fit_many
from fastmix._public import public
from fastmix._reports.comparison import scores_of
from fastmix._reports.replicates import Replicates
from fastmix.selection._candidates import with_choices
from fastmix.selection._data import CommonRows, Data, checked_data

MOST_REPLICATES = 10**6
MOST_COUNTED_ROWS = 10**7  # that sample weights may stand for
_BATCH_CELLS, _MOST_IN_A_BATCH = 2**23, 1000  # of the replicates that are in memory at once


@public("fastmix.selection")
@dataclasses.dataclass(eq=False)
class LikelihoodRatio:
    """The result of `likelihood_ratio_test`.

    Parameters
    ----------
    statistic : float
        Twice the log-likelihood that the larger model gains.
    p_value : float
        The share of the replicates that reach it, with the data counted as one of them.
    replicates : ndarray of shape (n_replicates,)
        The statistic of each simulated table, or NaN if a fit to it failed.
    smaller, larger : estimator
        The two fits to the data.

    Examples
    --------
    >>> from fastmix import Mixture
    >>> from fastmix.families import Poisson
    >>> from fastmix.selection import likelihood_ratio_test
    >>> models = Mixture(1, Poisson()), Mixture(2, Poisson())
    >>> result = likelihood_ratio_test(*models, [[1], [9]] * 20, n_replicates=9, random_state=0)
    >>> result.replicates.shape, result.larger.weights_.round(1)
    ((9,), array([0.5, 0.5]))
    """

    statistic: float
    p_value: float
    replicates: np.ndarray
    smaller: Any
    larger: Any


def likelihood_ratio_test(
    smaller: BaseEstimator,
    larger: BaseEstimator,
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    n_replicates: int = 199,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> LikelihoodRatio:
    """Test whether a larger model fits better than it would by chance, were the smaller one true.

    Copies of both are fitted to `X`, and then to tables that are drawn from the smaller fit. Those
    keep the inputs, sequences, groups, numbers of trials and gaps of `X`. Unlike the chi-squared
    test, this holds for the number of states.

    Parameters
    ----------
    smaller, larger : estimator
        Two mixtures, or two HMMs, of the same columns. Neither is changed.
    X : frame or array-like of shape (n_samples, n_features)
    lengths : array-like of shape (n_sequences,), optional
        For HMMs, the lengths of the sequences in `X`.
    sample_weight : array-like of shape (n_samples,), optional
        For mixtures, how many times each row occurred.
    n_replicates : int, default=199
        The least possible p-value is one over one more than this.
    random_state : int or RandomState, optional
        The seed of the replicates, and of any model that has none.
    n_jobs : int, optional
        A number of processes, as in `fastmix.fit_many`.

    Returns
    -------
    LikelihoodRatio

    Warns
    -----
    FitFailedWarning
        If a fit to some replicates failed. The p-value comes from the others.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import Mixture
    >>> from fastmix.families import Poisson
    >>> from fastmix.selection import likelihood_ratio_test
    >>> X = np.random.default_rng(0).poisson([2] * 100 + [7] * 100)[:, None]
    >>> one, two = Mixture(1, Poisson()), Mixture(2, Poisson())
    >>> likelihood_ratio_test(one, two, X, n_replicates=19, random_state=0).p_value
    0.05
    """
    _check_models(smaller, larger, lengths)
    check_integer("n_replicates", n_replicates, 1)
    if n_replicates > MOST_REPLICATES:
        raise ValueError(f"n_replicates must be at most {MOST_REPLICATES:,}, got {n_replicates}.")
    generator = as_random_state(random_state)
    seed = int(generator.randint(2**31 - 1))
    data = _row_by_row(checked_data(smaller, X, lengths, sample_weight, None))
    models = [with_choices(copy.deepcopy(model), seed, data) for model in (smaller, larger)]
    common = CommonRows(models, data)
    parts = [common.of(index, data) for index in range(2)]
    null, rival = (
        copy.deepcopy(model).fit(part.X, **part.keywords)
        for model, part in zip(models, parts, strict=True)
    )
    if null.n_parameters() >= rival.n_parameters():
        raise ValueError(
            f"smaller has {null.n_parameters()} parameters and larger has {rival.n_parameters()}, "
            "but it must have more. Give the simpler model first."
        )
    statistic = 2 * (_log_likelihood(rival, parts[1]) - _log_likelihood(null, parts[0]))

    source = Replicates(null, data.X, parts[0].numbers, parts[0].X, **parts[0].keywords)
    size = int(np.clip(_BATCH_CELLS // np.prod(data.X.shape), 1, _MOST_IN_A_BATCH))
    replicates, errors = np.zeros(n_replicates), list[Exception]()
    for batch in np.split(replicates, range(size, n_replicates, size)):
        tables = [data._replace(X=table) for table in source.draw(len(batch), generator)]
        for index, factor in enumerate((-2, 2)):
            own = [common.of(index, table) for table in tables]
            batch += factor * _maxima(models[index], own, n_jobs, errors)
    found = _without_failures(replicates, errors)
    p_value = (1 + np.count_nonzero(found >= statistic)) / (1 + len(found))
    return LikelihoodRatio(statistic, float(p_value), replicates, null, rival)


def _check_models(smaller: Any, larger: Any, lengths: ArrayLike | None) -> None:
    for name, model in (("smaller", smaller), ("larger", larger)):
        if isinstance(model, type) or not hasattr(model, "relative_entropy"):
            raise ValueError(f"{name} must be a mixture or an HMM of fastmix, got {model!r}.")
        if not hasattr(model, "bic"):
            raise ValueError(
                f"{type(model).__name__} is fitted by variational inference, so it has no "
                "maximum likelihood to compare."
            )
    if hasattr(smaller, "decode") != hasattr(larger, "decode"):
        raise ValueError("smaller and larger must be both mixtures, or both HMMs.")
    if lengths is not None and not hasattr(smaller, "decode"):
        raise ValueError("lengths are for HMMs. A mixture's rows have no sequences.")
    ids = [getattr(model, "sequence", None) for model in (smaller, larger)]
    if ids[0] != ids[1]:
        raise ValueError(f"smaller and larger must have the same sequence, but have {ids}.")


def _row_by_row(data: Data) -> Data:
    """Return the data with each row as often as its weight says, since each is drawn anew."""
    if data.weights is None:
        return data
    if data.is_chain or (data.weights % 1).any():
        raise ValueError(
            "A bootstrap must know how many rows to draw, so sample_weight is only for a mixture, "
            "and must hold whole numbers."
        )
    if data.weights.sum() > MOST_COUNTED_ROWS:
        raise ValueError(
            f"sample_weight counts {data.weights.sum():,.0f} rows, but a bootstrap is limited to "
            f"{MOST_COUNTED_ROWS:,}."
        )
    index = np.arange(len(data.numbers)).repeat(data.weights.astype(np.intp))
    return Data(rows_of(data.X, index), np.arange(len(index)), None)


def _log_likelihood(model: BaseEstimator, data: Data) -> float:
    return scores_of(model, data.X, **data.keywords).log_likelihood


def _maxima(
    model: BaseEstimator, tables: list[Data], n_jobs: int | None, errors: list[Exception]
) -> np.ndarray:
    """Return the log-likelihood of a fit to each table, or NaN after adding to the `errors`."""
    with warnings.catch_warnings():
        # A state too many leaves the likelihood nearly flat, so slow convergence costs little.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", FitFailedWarning)
        fits = fit_many(model, [{"X": own.X, **own.keywords} for own in tables], n_jobs=n_jobs)
    errors += [fit for fit in fits if isinstance(fit, Exception)]
    return np.array(
        [
            np.nan if isinstance(fit, Exception) else _log_likelihood(fit, own)
            for fit, own in zip(fits, tables, strict=True)
        ]
    )


def _without_failures(replicates: np.ndarray, errors: list[Exception]) -> np.ndarray:
    found = replicates[~np.isnan(replicates)]
    if errors:
        message = (
            f"A fit failed in {len(replicates) - len(found)} of {len(replicates)} replicates. "
            f"The first error was {type(errors[0]).__name__}: {errors[0]}"
        )
        if not len(found):
            raise ValueError(message) from errors[0]
        warnings.warn(message, FitFailedWarning, stacklevel=3)
    return found
