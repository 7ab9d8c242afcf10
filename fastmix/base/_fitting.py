"""The methods `fit` and `partial_fit` of every HMM with hmmlearn's interface."""

import copy
import warnings
from collections.abc import Callable, Collection
from numbers import Real
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastmix import _search
from fastmix._core import online
from fastmix._core.dataset import Data
from fastmix._core.em import Run, best_of, run_em
from fastmix._core.model import Model, Step
from fastmix._core.parameters import Parameters
from fastmix._core.stepper import stepper_for
from fastmix._core.validation import as_random_state, check_flag, check_integer, check_option
from fastmix.base._hooks import AbstractHMM
from fastmix.base._monitor import ConvergenceMonitor, shortcut_for
from fastmix.base._subclass_fit import fill_in_attributes, fit_customised, is_customised, is_hooked
from fastmix.model._input import lengths_by_name, read_data
from fastmix.model._memory import read_memory, write_memory
from fastmix.model._protocol import all_or_nothing
from fastmix.model._sequences import ALGORITHMS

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
        _check_settings(self)
        _fit(self, _read(self, X, lengths, sample_weight, labels, reset=True), progress=progress)
    if self.n_iter and not self.monitor_.converged:
        warnings.warn(
            f"{type(self).__name__} did not converge in {self.n_iter} iterations. "
            "Increase n_iter or tol.",
            ConvergenceWarning,
            stacklevel=3,
        )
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
        _check_settings(self)
        if is_hooked(self):
            raise ValueError("partial_fit cannot merge the statistics of a subclass's own hooks.")
        is_learning = hasattr(self, "statistics_")
        data = _read(self, X, lengths, sample_weight, labels, reset=not is_learning)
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


def _read(
    estimator: AbstractHMM,
    X: ArrayLike,
    lengths: ArrayLike | None,
    sample_weight: ArrayLike | None,
    labels: ArrayLike | None,
    *,
    reset: bool,
) -> Data:
    return read_data(
        estimator,
        X,
        sequential=True,
        lengths=lengths,
        sample_weight=sample_weight,
        labels=labels,
        reset=reset,
    )


def _check_settings(estimator: AbstractHMM) -> None:
    for name, least in (("n_components", 1), ("n_iter", 0), ("n_init", 1)):
        check_integer(name, getattr(estimator, name), least)
    if not isinstance(estimator.tol, Real) or np.isnan(float(estimator.tol)):
        raise ValueError(f"tol must be a number, got {estimator.tol!r}.")
    if not isinstance(estimator.init_params, Collection):
        raise ValueError("init_params must be a string of letters, or empty for none.")
    if not hasattr(getattr(estimator, "monitor_", None), "report"):
        raise ValueError("monitor_ must be a ConvergenceMonitor.")
    check_option("implementation", estimator.implementation, ("log", "scaling"))
    check_option("algorithm", estimator.algorithm, ALGORITHMS)


def _fit(estimator: AbstractHMM, data: Data, *, progress: bool) -> None:
    if is_customised(estimator):
        fit_customised(estimator, data, progress=progress)
        return
    binding, random_state = estimator.__fastmix__(), as_random_state(estimator.random_state)
    defaults, given = binding.starting_values(data)
    best, monitor = fit_chain(
        binding.model,
        defaults,
        given,
        data,
        random_state,
        monitor=estimator.monitor_,
        measure=lambda step: binding.monitored(step.log_likelihood, step.before),
        n_iter=estimator.n_iter,
        n_init=estimator.n_init,
        search=estimator.search,
        progress=progress,
    )
    binding.warn_if_scarce(binding.n_free_by_letter(best.parameters), data)
    binding.replace(best.parameters)
    binding.note_columns(data)
    write_memory(binding, best.memory(binding.model))
    vars(estimator.monitor_).update(vars(monitor))


def fit_chain(
    model: Model,
    defaults: Parameters,
    given: Parameters,
    data: Data,
    random_state: np.random.RandomState,
    *,
    monitor: ConvergenceMonitor,
    measure: Callable[[Step], float],
    n_iter: int,
    n_init: int,
    search: bool,
    progress: bool,
) -> tuple[Run, ConvergenceMonitor]:
    """Return the best run, and a copy of `monitor` that has seen the `measure` of its steps."""
    check_flag("search", search)

    def fresh_monitor() -> ConvergenceMonitor:
        fresh = copy.copy(monitor)
        fresh._reset()
        return fresh

    if search and _search.is_worthwhile(model, given, n_iter):
        watching = fresh_monitor()
        rules = _search.Rules(
            n_iter, monitor.tol, n_init, measure=measure, report=watching.report, progress=progress
        )
        return _search.search(model, defaults, given, data, random_state, rules).run, watching

    def run(restart: int) -> tuple[Run, ConvergenceMonitor]:
        watching = fresh_monitor()

        def has_converged(step: Step) -> bool:
            watching.report(measure(step))
            return watching.converged

        start = model.start({**defaults, **given}, data, random_state, restart)
        result = run_em(
            stepper_for(model, start, data),
            start,
            n_iter=n_iter,
            has_converged=has_converged,
            shortcut=shortcut_for(watching),
            progress=progress,
        )
        return result, watching

    return best_of(n_init, run, lambda pair: pair[0].objective(model))
