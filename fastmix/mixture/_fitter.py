"""A mixture's fit, in scikit-learn's terms."""

import functools
import math
import time
from collections.abc import Callable
from numbers import Integral

import numpy as np

from fastmix import _unedited
from fastmix._core.covariance import form_of
from fastmix._core.dataset import Data
from fastmix._core.em import Fit
from fastmix._core.model import Step
from fastmix._core.parameters import COLUMNS, Parameters
from fastmix._core.validation import (
    as_random_state,
    check_flag,
    check_integer,
    check_number,
    check_option,
)
from fastmix._estimator.fitting import Fitter
from fastmix._estimator.memory import write_memory
from fastmix._fit import row_weight
from fastmix._search import LIKELIHOOD, REPAIR, Effort, Task, Watcher
from fastmix.families._regularisers import DEFAULT_RIDGE, Ridge
from fastmix.mixture._attributes import MixtureBinding, round_to_float32, write_precisions
from fastmix.mixture._start import INIT_PARAMS, first_parameters

BY_LIKELIHOOD = "likelihood"  # the value of `search` that leaves out scikit-learn's run

_DEFAULT_TOL = 1e-3
# That tolerance stops on plateaus. In its place, a search for the highest likelihood converges to
# the larger of an amount for each component and one for each row, in nats.
_TOL_PER_COMPONENT, _TOL_PER_ROW = 0.002, 1e-6


def effort_of(estimator: object) -> Effort | None:
    """Return the search that a mixture's settings ask for."""
    search = getattr(estimator, "search", True)
    if isinstance(search, str) and search == BY_LIKELIHOOD:
        return LIKELIHOOD if _unedited.allows_search else None
    check_flag(f"search, unless it is {BY_LIKELIHOOD!r},", search)
    return REPAIR if search and _unedited.allows_search else None


def ridge_of(estimator: object) -> Ridge:
    """Return a mixture's regulariser. Programs pass scikit-learn's default on without a thought."""
    size = getattr(estimator, "reg_covar", None)
    return Ridge(
        size, is_default=size is None or (isinstance(size, float) and size == DEFAULT_RIDGE)
    )


class MixtureFitter(Fitter):
    """Fits the mixtures that have scikit-learn's interface."""

    def check_settings(self) -> None:
        estimator = self.estimator
        for name, lowest in (("n_components", 1), ("max_iter", 0), ("n_init", 1)):
            check_integer(name, getattr(estimator, name), lowest)
        check_integer("verbose_interval", estimator.verbose_interval, 1)
        check_number("tol", estimator.tol)
        check_number("reg_covar", estimator.reg_covar, optional=True)
        check_option("init_params", estimator.init_params, INIT_PARAMS)
        for name in ("verbose", "warm_start"):
            if not isinstance(getattr(estimator, name), (int, Integral, np.bool_)):
                raise ValueError(f"{name} must be True, False or an integer.")

    def is_warm(self) -> bool:
        return bool(self.estimator.warm_start) and hasattr(self.estimator, "converged_")

    def has_parameters(self) -> bool:
        return hasattr(self.estimator, "means_")

    def task(self, binding: MixtureBinding, data: Data, *, is_first_batch: bool) -> Task:
        estimator, model, scale = self.estimator, binding.model, _scale(binding, data)
        self._check_size(data)
        defaults, given = model.defaults(data), binding.given(data.n_features)
        task = Task(
            model,
            data,
            defaults,
            given,
            as_random_state(estimator.random_state),
            n_iter=estimator.max_iter,
            tol=estimator.tol * scale,
            usual_tol=_DEFAULT_TOL * scale,
            measure=binding.lower_bound if model.family.is_variational else None,
            row_weight=1.0 if model.family.is_variational else row_weight(data),
        )
        settings = {**defaults, **given}
        if self.is_warm():
            for name, value in _fitted_parameters(binding, data).items():
                if name not in binding.priors() or name == "dof":
                    settings[name] = value
            task.start, task.previous = settings.copy, estimator.lower_bound_ * scale
        else:
            task.n_init, task.effort = estimator.n_init, effort_of(estimator)
            task.start = functools.partial(
                first_parameters,
                model,
                settings,
                data,
                task.random_state,
                init_params=estimator.init_params,
                thorough=is_first_batch,  # later batches cannot undo a poor start
            )
        if task.effort is LIKELIHOOD and estimator.tol == _DEFAULT_TOL:
            for_components = _TOL_PER_COMPONENT * model.n_states * task.row_weight
            task.tol = max(for_components, _TOL_PER_ROW * data.total_weight)
        if estimator.verbose:
            task.watcher = _Printer(
                estimator.verbose, estimator.verbose_interval, scale, task.previous
            )
        return task

    def _check_size(self, data: Data) -> None:
        if data.n_rows < 2:
            raise ValueError(
                f"Found array with 1 sample(s) while a minimum of 2 is required by "
                f"{type(self.estimator).__name__}."
            )
        if data.n_rows < self.estimator.n_components:
            raise ValueError(
                "Expected n_samples >= n_components but got "
                f"n_components = {self.estimator.n_components}, n_samples = {data.n_rows}"
            )

    def publish(self, binding: MixtureBinding, fit: Fit, data: Data) -> None:
        estimator, scale = self.estimator, _scale(binding, data)
        if fit.history or not self.is_warm():
            estimator.lower_bound_ = fit.history[-1] / scale if fit.history else -math.inf
        estimator.lower_bounds_ = [total / scale for total in fit.history]
        estimator.converged_, estimator.n_iter_ = fit.converged, len(fit.history)
        self._write(binding, fit.parameters, data)
        write_memory(binding, fit.memory(binding.model))

    def _write(self, binding: MixtureBinding, parameters: Parameters, data: Data) -> None:
        form = form_of(self.estimator.covariance_type)
        binding.replace(parameters)
        write_precisions(self.estimator, form, parameters)
        if binding.keeps_float32 and data.X.dtype == np.float32:
            round_to_float32(self.estimator, form)

    def complaint(self) -> str | None:
        if self.estimator.converged_ or not self.estimator.max_iter:
            return None
        return (
            "Best performing initialization did not converge. Try different init parameters, "
            "or increase max_iter, tol, or check for degenerate data."
        )

    def resumed(self, data: Data) -> tuple[MixtureBinding, Parameters]:
        binding = self.estimator.__fastmix__()
        return binding, _fitted_parameters(binding, data)

    def publish_batch(self, binding: MixtureBinding, step: Step, data: Data) -> None:
        self._write(binding, step.after, data)
        self.estimator.lower_bound_ = binding.lower_bound(step)


def _scale(binding: MixtureBinding, data: Data) -> float:
    """Return a total over scikit-learn's bound, which is a mean unless it is variational."""
    return 1.0 if binding.model.family.is_variational else data.total_weight


def _fitted_parameters(binding: MixtureBinding, data: Data) -> Parameters:
    """Return the parameters from which to go on fitting."""
    binding.sizes[COLUMNS] = data.n_features
    n_fitted, n_components = len(binding["weights"]), binding.model.n_states
    if n_fitted != n_components:
        raise ValueError(
            f"n_components is {n_components}, but the fit to continue has {n_fitted} components."
        )
    binding.model.family.pack(binding, missing=False)  # names any attribute that is missing
    return binding.with_priors(data)


class _Printer(Watcher):
    """Prints scikit-learn's messages. Its bounds are the history's totals over `scale`."""

    def __init__(self, verbose: int, interval: int, scale: float, previous: float) -> None:
        self.is_detailed, self.interval, self.scale = verbose > 1, interval, scale
        self.first_bound = previous / scale

    def begin(self, restart: int) -> Callable[[float], None]:
        print(f"Initialization {restart}")
        self.bound, self.n_iter = self.first_bound, 0
        self.started = self.last_printed = time.perf_counter()
        return self._report

    def _report(self, total: float) -> None:
        change, self.bound = total / self.scale - self.bound, total / self.scale
        self.n_iter += 1
        if self.n_iter % self.interval == 0:
            now = time.perf_counter()
            detail = f"\t time lapse {now - self.last_printed:.5f}s\t ll change {change:.5f}"
            print(f"  Iteration {self.n_iter}{detail if self.is_detailed else ''}")
            self.last_printed = now

    def end(self, converged: bool) -> None:
        outcome = "converged" if converged else "did not converge"
        seconds = time.perf_counter() - self.started
        detail = f" time lapse {seconds:.5f}s\t lower bound {self.bound:.5f}."
        print(f"Initialization {outcome}.{detail if self.is_detailed else ''}")

    def searched(self, history: list[float]) -> None:
        print(f"The search found a fit with lower bound {history[-1] / self.scale:.5f}.")
