"""An HMM's fit, in hmmlearn's terms."""

import math
from collections.abc import Collection
from numbers import Real

from fastmix import _unedited
from fastmix._core.dataset import Data
from fastmix._core.em import Fit
from fastmix._core.parameters import Parameters
from fastmix._core.validation import as_random_state, check_flag, check_integer, check_option
from fastmix._estimator.fitting import Fitter
from fastmix._estimator.memory import write_memory
from fastmix._estimator.sequences import ALGORITHMS
from fastmix._search import LIKELIHOOD, Task
from fastmix.base._hooks import HookBinding
from fastmix.base._monitor import record, rules_of
from fastmix.base._subclass_fit import fill_in_attributes, fit_customised, is_customised, is_hooked


class ChainFitter(Fitter):
    """Fits the HMMs that have hmmlearn's interface."""

    def check_settings(self) -> None:
        estimator = self.estimator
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
        check_flag("search", estimator.search)

    def is_learning(self) -> bool:
        return hasattr(self.estimator, "statistics_")

    def has_parameters(self) -> bool:
        if is_hooked(self.estimator.__fastmix__()):
            raise ValueError("partial_fit cannot merge the statistics of a subclass's own hooks.")
        return self.is_learning() or self.estimator.__sklearn_is_fitted__()

    def learn(self, data: Data, *, progress: bool = False, is_first_batch: bool = False) -> None:
        if is_customised(self.estimator):
            fit_customised(self.estimator, data, progress=progress)
        else:
            super().learn(data, progress=progress)

    def task(self, binding: HookBinding, data: Data, *, is_first_batch: bool) -> Task:
        estimator, model = self.estimator, binding.model
        return Task(
            model,
            data,
            *binding.starting_values(data),
            as_random_state(estimator.random_state),
            n_iter=estimator.n_iter,
            n_init=estimator.n_init,
            measure=model.objective if binding.is_variational else None,
            effort=LIKELIHOOD if estimator.search and _unedited.allows_search else None,
            **rules_of(estimator.monitor_),
        )

    def publish(self, binding: HookBinding, fit: Fit, data: Data) -> None:
        parameters = fit.parameters
        if binding.may_be_scarce(parameters, data):
            binding.warn_if_scarce(binding.n_free_by_letter(parameters), data)
        binding.replace(parameters)
        binding.note_columns(data)
        write_memory(binding, fit.memory(binding.model))
        record(self.estimator.monitor_, fit.history)

    def complaint(self) -> str | None:
        estimator = self.estimator
        if not estimator.n_iter or estimator.monitor_.converged:
            return None
        return (
            f"{type(estimator).__name__} did not converge in {estimator.n_iter} iterations. "
            "Increase n_iter or tol."
        )

    def resumed(self, data: Data) -> tuple[HookBinding, Parameters]:
        if not self.is_learning():  # parameters were set by hand: fill in only what is missing
            fill_in_attributes(self.estimator, data)
        self.estimator._check()
        binding = self.estimator.__fastmix__()
        # This start draws nothing. It only derives what depends on attributes that were edited.
        return binding, binding.model.start(binding.with_priors(data), data, as_random_state(0))
