"""Fitting one estimator to many small data sets."""

import copy
import functools
import gc
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning
from sklearn.utils.parallel import Parallel, delayed

from fastmix._core.threads import parallel_map
from fastmix._core.validation import as_random_state
from fastmix._estimator.frames import library_of
from fastmix._fit import advance
from fastmix.base._copies import Copies, can_share

Estimator = TypeVar("Estimator", bound=BaseEstimator)
Result = TypeVar("Result")
Key = TypeVar("Key", bound=Hashable)

# Batches depend only on the number of data sets, so results do not depend on the threads.
_FEWEST_BATCHES, _MOST_IN_A_BATCH = 32, 48
_FAILURES_SHOWN = 3
_TOGETHER = 6  # fits, whose workspaces should all stay in the cache


class Arguments(NamedTuple):
    """Those of one call of `fit`."""

    positional: tuple[Any, ...]
    keywords: dict[str, Any]


class _Batch(NamedTuple):
    calls: list[Arguments]
    seed: int | None  # for an estimator that has none


@overload
def fit_many(
    estimator: Estimator, datasets: Mapping[Key, Any], *, n_jobs: int | None = None
) -> dict[Key, Estimator | Exception]: ...


@overload
def fit_many(
    estimator: Estimator, datasets: Iterable[Any], *, n_jobs: int | None = None
) -> list[Estimator | Exception]: ...


def fit_many(
    estimator: Estimator, datasets: Iterable[Any], *, n_jobs: int | None = None
) -> list[Estimator | Exception] | dict[Any, Estimator | Exception]:
    """Fit a copy of an estimator to each of many data sets, in parallel.

    Each result equals ``copy.deepcopy(estimator).fit(X)``, so starting values that were assigned
    to the estimator are used for every data set. The estimator itself is not changed.

    Parameters
    ----------
    estimator : estimator
        Any mixture or HMM.
    datasets : iterable, dict, or the groups of a pandas or polars frame
        Groups, rolling windows or bootstrap samples, for example. Each is a table ``X``, a tuple
        ``(X, lengths)``, or a dict of the arguments of ``fit``.
    n_jobs : int, optional
        A number of processes to use in place of threads, or -1 for one on each core. They take a
        second or two to start, and then suit fits that search, which threads share out poorly.

    Returns
    -------
    list or dict
        A fitted copy for each data set, in order or under the same key. Where a fit failed, the
        exception that it raised takes its place.

    Warns
    -----
    FitFailedWarning
        If any fit failed. The message names the first few, with their causes.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import GaussianMixture, fit_many
    >>> rng = np.random.default_rng(0)
    >>> groups = {"low": rng.normal(0, 1, (500, 1)), "high": rng.normal(9, 1, (500, 1))}
    >>> models = fit_many(GaussianMixture(1), groups)
    >>> {name: round(model.means_[0, 0]) for name, model in models.items()}
    {'low': 0, 'high': 9}
    """
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        raise TypeError(f"estimator must be a model, such as GaussianHMM(2), got {estimator!r}.")
    if type(datasets).__name__.endswith("GroupBy"):
        datasets = _groups(datasets)
    is_array = getattr(datasets, "ndim", 3) < 3 and getattr(datasets, "dtype", None) != np.dtype(
        "O"
    )
    if is_array or library_of(datasets):
        raise ValueError("datasets is one table, but must be a list or a dict of tables.")
    items = dict(datasets if isinstance(datasets, Mapping) else enumerate(datasets))
    batches = _batches(estimator, [_arguments(item) for item in items.values()])
    fit = functools.partial(_fit_batch, estimator)
    if n_jobs is None:
        with _without_collections() if can_share(estimator) else nullcontext():
            fitted = parallel_map(fit, batches)
    else:
        fitted = Parallel(n_jobs)(map(delayed(fit), batches))
    results = dict(zip(items, (result for batch in fitted for result in batch), strict=True))
    _warn_of_failures(results)
    return results if isinstance(datasets, Mapping) else list(results.values())


@contextmanager
def _without_collections() -> Iterator[None]:
    """Pause the cycle collector, which would only scan the results again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _groups(grouped: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Return each group's table under its key, which polars makes a tuple even for one column."""
    return {
        key[0] if library_of(table) == "polars" and len(key) == 1 else key: table
        for key, table in grouped
    }


def _arguments(item: Any) -> Arguments:
    if isinstance(item, Mapping):
        return Arguments((), dict(item))
    if isinstance(item, tuple) and len(item) == 2 and attempt(np.ndim, item[0]) == 2:
        return Arguments(item, {})
    return Arguments((item,), {})


def _batches(estimator: BaseEstimator, calls: list[Arguments]) -> list[_Batch]:
    size = min(max(len(calls) // _FEWEST_BATCHES, 1), _MOST_IN_A_BATCH)
    firsts = range(0, len(calls), size)
    seeds = [None] * len(firsts)
    if getattr(estimator, "random_state", 0) is None:  # threads must not race for NumPy's own
        seeds = as_random_state(None).randint(2**31 - 1, size=len(firsts)).tolist()
    return [_Batch(calls[at : at + size], seed) for at, seed in zip(firsts, seeds, strict=True)]


def _fit_batch(estimator: BaseEstimator, batch: _Batch) -> list[Any]:
    if can_share(estimator):
        copies, calls = Copies(estimator), batch.calls
        groups = (calls[at : at + _TOGETHER] for at in range(0, len(calls), _TOGETHER))
        with np.errstate(under="ignore"):
            return [result for group in groups for result in _fit_together(copies, group)]
    generator = None if batch.seed is None else as_random_state(batch.seed)

    def fit_copy(call: Arguments) -> BaseEstimator:
        made = copy.deepcopy(estimator)
        if generator is not None:
            made.random_state = generator
        made.fit(*call.positional, **call.keywords)
        if generator is not None:
            made.random_state = None
        return made

    return [attempt(fit_copy, call) for call in batch.calls]


def _fit_together(copies: Copies, calls: list[Arguments]) -> list[Any]:
    begun = [
        attempt(lambda call: copies.begin(*call.positional, **call.keywords), c) for c in calls
    ]
    advance([one.run for one in begun if not isinstance(one, Exception)])
    return [one if isinstance(one, Exception) else attempt(copies.finish, one) for one in begun]


def attempt(function: Callable[[Any], Result], item: object) -> Result | Exception:
    """Return what a function returns, or else the error that it raises."""
    try:
        return function(item)
    except Exception as error:
        return error


def _warn_of_failures(results: Mapping[Any, object]) -> None:
    failures = [
        f"Data set {key!r}: {type(result).__name__}: {result}"
        for key, result in results.items()
        if isinstance(result, Exception)
    ]
    if failures:
        summary = (
            f"{len(failures)} of {len(results)} fits failed, and each one's error is its result."
        )
        warnings.warn(
            "\n".join([summary, *failures[:_FAILURES_SHOWN]]), FitFailedWarning, stacklevel=3
        )
