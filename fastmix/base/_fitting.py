"""The methods `fit` and `partial_fit` of every HMM with hmmlearn's interface."""

import math
import warnings
from collections.abc import Collection
from numbers import Real
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastmix import _unedited
from fastmix._core import online
from fastmix._core.dataset import Data
from fastmix._core.em import Run
from fastmix._core.parameters import Parameters
from fastmix._core.validation import as_random_state, check_integer, check_option
from fastmix._estimator.input import lengths_by_name, read_data
from fastmix._estimator.memory import read_memory, write_memory
from fastmix._estimator.protocol import all_or_nothing
from fastmix._estimator.sequences import ALGORITHMS
from fastmix.base._chain_fit import ChainFit
from fastmix.base._hooks import AbstractHMM, HookBinding
from fastmix.base._subclass_fit import fill_in_attributes, fit_customised, is_customised, is_hooked

Estimator = TypeVar("Estimator", bound=AbstractHMM)


@lengths_by_name
def fit(
    self: Estimator,
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    progress: bool = False,
) -> Estimator:
    """Estimate the parameters by EM. A fit that fails leaves the model as it was.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The sequences, one after another: an array, a data frame, a memory map or a Dask array.
    lengths : array-like of shape (n_sequences,), optional
        The number of rows in each. By default `X` is one sequence.
    sample_weight : array-like of shape (n_samples,), optional
        A row of weight w counts as w readings taken during one step of the chain: its
        density is raised to the power w. A step of weight zero passes unobserved.
    labels : array-like of shape (n_samples,), optional
        Each row's known state, or -1 where it is unknown.
    progress : bool, default=False
        Whether to show a progress bar. It needs the ``progress`` extra.

    Returns
    -------
    self
    """
    with all_or_nothing(self):
        check_settings(self)
        _fit(self, read(self, X, lengths, sample_weight, labels, reset=True), progress=progress)
    warn_unless_converged(self)
    return self


@lengths_by_name
def partial_fit(
    self: Estimator,
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Estimator:
    """Learn from one more batch of sequences, by stepwise EM.

    A model without parameters is fitted to the batch, so the first should visit every state.

    Parameters
    ----------
    X, lengths, sample_weight, labels
        As in `fit`. Each batch begins new sequences.

    Returns
    -------
    self
    """
    with all_or_nothing(self):
        check_settings(self)
        if is_hooked(self.__fastmix__()):
            raise ValueError("partial_fit cannot merge the statistics of a subclass's own hooks.")
        is_learning = hasattr(self, "statistics_")
        data = read(self, X, lengths, sample_weight, labels, reset=not is_learning)
        if not is_learning and not self.__sklearn_is_fitted__():
            _fit(self, data, progress=False)
            return self
        if not is_learning:  # parameters were set by hand: fill in only what is missing
            fill_in_attributes(self, data)
        self._check()
        binding = self.__fastmix__()
        # This start draws nothing. It only derives what depends on attributes that were edited.
        parameters = binding.model.start(binding.with_priors(data), data, as_random_state(0))
        step, memory = online.learn(
            binding.model, parameters, read_memory(binding, parameters), data
        )
        binding.write(step.after)
        write_memory(binding, memory)
    return self


def read(
    estimator: AbstractHMM,
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    *,
    reset: bool,
) -> Data:
    """Check the arguments of a fit. `reset` notes the columns."""
    return read_data(
        estimator,
        X,
        sequential=True,
        lengths=lengths,
        sample_weight=sample_weight,
        labels=labels,
        reset=reset,
    )


def check_settings(estimator: AbstractHMM) -> None:
    """Raise if a setting that every HMM has is not valid."""
    for name, least in (("n_components", 1), ("n_iter", 0), ("n_init", 1)):
        check_integer(name, getattr(estimator, name), least)
    if not isinstance(estimator.tol, (float, Real)) or math.isnan(estimator.tol):
        raise ValueError(f"tol must be a number, got {estimator.tol!r}.")
    if not isinstance(estimator.init_params, (str, Collection)):
        raise ValueError("init_params must be a string of letters, or empty for none.")
    if not hasattr(getattr(estimator, "monitor_", None), "report"):
        raise ValueError("monitor_ must be a ConvergenceMonitor.")
    check_option("implementation", estimator.implementation, ("log", "scaling"))
    check_option("algorithm", estimator.algorithm, ALGORITHMS)


def _fit(estimator: AbstractHMM, data: Data, *, progress: bool) -> None:
    binding = estimator.__fastmix__()
    if is_customised(binding):
        fit_customised(estimator, data, progress=progress)
        return
    defaults, given = binding.starting_values(data)
    random_state = as_random_state(estimator.random_state)
    run, monitor = chain_fit(binding, defaults, given, data, random_state, progress=progress).run()
    publish(binding, run, data)
    vars(estimator.monitor_).update(vars(monitor))


def chain_fit(
    binding: HookBinding,
    defaults: Parameters,
    given: Parameters,
    data: Data,
    random_state: np.random.RandomState,
    *,
    progress: bool = False,
) -> ChainFit:
    """Return the fit that an estimator's settings describe."""
    estimator = binding.estimator
    return ChainFit(
        binding.model,
        defaults,
        given,
        data,
        random_state,
        monitor=estimator.monitor_,
        measure=binding.measure,
        n_iter=estimator.n_iter,
        n_init=estimator.n_init,
        search=_unedited.allows_search and estimator.search,
        progress=progress,
    )


def publish(binding: HookBinding, run: Run, data: Data) -> None:
    """Write a fit to the estimator's attributes."""
    parameters = run.parameters
    if binding.may_be_scarce(parameters, data):
        binding.warn_if_scarce(binding.n_free_by_letter(parameters), data)
    binding.replace(parameters)
    binding.note_columns(data)
    write_memory(binding, run.memory(binding.model))


def warn_unless_converged(estimator: AbstractHMM) -> None:
    """Warn if a fit ran out of iterations."""
    if estimator.n_iter and not estimator.monitor_.converged:
        warnings.warn(
            f"{type(estimator).__name__} did not converge in {estimator.n_iter} iterations. "
            "Increase n_iter or tol.",
            ConvergenceWarning,
            stacklevel=4,
        )
