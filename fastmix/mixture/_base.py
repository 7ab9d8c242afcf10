"""Batch and online EM, for every mixture."""

import warnings
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning

from fastmix import _search, _unedited
from fastmix._core import online
from fastmix._core.covariance import form_of
from fastmix._core.dataset import Data
from fastmix._core.em import Run, best_of, run_em
from fastmix._core.parameters import COLUMNS, Parameters
from fastmix._core.stepper import stepper_for
from fastmix._core.validation import (
    Array,
    as_random_state,
    check_flag,
    check_integer,
    check_number,
    check_option,
)
from fastmix._estimator.input import read_data
from fastmix._estimator.memory import read_memory, write_memory
from fastmix._estimator.protocol import State, all_or_nothing
from fastmix._estimator.rows import MixtureModel
from fastmix.mixture._attributes import MixtureBinding, round_to_float32, write_precisions
from fastmix.mixture._monitor import BoundMonitor
from fastmix.mixture._search import BY_LIKELIHOOD, searched
from fastmix.mixture._start import INIT_PARAMS, first_parameters


class BaseMixture(MixtureModel):
    """A mixture that is fitted as scikit-learn's are."""

    covariance_type: str
    tol: float
    reg_covar: float | None
    max_iter: int
    n_init: int
    init_params: str
    warm_start: bool
    verbose: int
    verbose_interval: int
    search: bool | str = True

    means_: Array
    converged_: bool
    lower_bound_: float

    __fastmix_absent__: tuple[str, ...] = (
        "_check_parameters",
        "_compute_lower_bound",
        "_get_parameters",
        "_initialize",
        "_initialize_parameters",
        "_m_step",
        "_print_verbose_msg_init_beg",
        "_print_verbose_msg_init_end",
        "_print_verbose_msg_iter_end",
        "_set_parameters",
        # These exist, because other packages call them.
        "_e_step",
        "_estimate_log_prob",
        "_estimate_log_prob_resp",
        "_estimate_log_weights",
        "_estimate_weighted_log_prob",
    )

    def __setstate__(self, state: State) -> None:
        super().__setstate__(_from_scikit_learn(state))

    def __fastmix__(self) -> MixtureBinding:
        raise NotImplementedError

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        progress: bool = False,
    ) -> Self:
        """Estimate the parameters by EM. A fit that fails leaves the model as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array, a data frame, a memory map or a Dask array.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            An integer weight has the effect of repeating the row.
        labels : array-like of shape (n_samples,), optional
            Each row's known component, or -1 where it is unknown.
        progress : bool, default=False
            Whether to show a progress bar. It needs the ``progress`` extra.

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            _check_settings(self)
            warm = bool(self.warm_start) and hasattr(self, "converged_")
            data = read_data(
                self,
                X,
                sequential=False,
                sample_weight=sample_weight,
                labels=labels,
                reset=not warm,
            )
            _fit(self, data, warm=warm, progress=progress)
        if not self.converged_ and self.max_iter:
            warnings.warn(
                "Best performing initialization did not converge. Try different init parameters, "
                "or increase max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(
        self,
        X: ArrayLike,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Learn from one more batch of rows, by stepwise EM or a stochastic variational update.

        An unfitted model is fitted to the batch, so the first should hold every component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Batches should come in random order.
        y : ignored
        sample_weight, labels : array-like of shape (n_samples,), optional
            As in `fit`.

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            _check_settings(self)
            is_first = not hasattr(self, "means_")
            data = read_data(
                self,
                X,
                sequential=False,
                sample_weight=sample_weight,
                labels=labels,
                reset=is_first,
            )
            if is_first:  # later batches cannot undo a poor start
                _fit(self, data, is_first_batch=True)
                return self
            binding = self.__fastmix__()
            parameters = _fitted_parameters(binding, data)
            memory = read_memory(binding, parameters)
            step, memory = online.learn(binding.model, parameters, memory, data)
            _publish(binding, step.after, memory, data)
            self.lower_bound_ = binding.lower_bound(step)
        return self

    # scikit-learn passes these its array namespace, as `xp`.

    def _estimate_log_prob(self, X: ArrayLike, xp: object = None) -> Array:
        """Return each row's log-density in each component, shape (n_samples, n_components)."""
        return self.score_components(X)

    def _estimate_log_weights(self, xp: object = None) -> Array:
        """Return the log-weights, or in a Bayesian mixture their expectations."""
        binding = self.__fastmix__()
        return binding.model.structure.pack(binding)

    def _estimate_weighted_log_prob(self, X: ArrayLike, xp: object = None) -> Array:
        """Return the log-densities plus the log-weights, shape (n_samples, n_components)."""
        return self._estimate_log_prob(X) + self._estimate_log_weights()

    def _estimate_log_prob_resp(self, X: ArrayLike, xp: object = None) -> tuple[Array, Array]:
        """Return each row's log-density, and the logarithms of its responsibilities."""
        joint = self._estimate_weighted_log_prob(X)
        with np.errstate(under="ignore"):
            totals = logsumexp(joint, axis=1)
        return totals, joint - totals[:, None]

    def _e_step(self, X: ArrayLike, xp: object = None) -> tuple[float, Array]:
        """Return the mean log-density, and the logarithms of the responsibilities."""
        totals, log_responsibilities = self._estimate_log_prob_resp(X)
        return totals.mean(), log_responsibilities


def _from_scikit_learn(state: State) -> State:
    """Return a pickle's attributes as fastmix keeps them, if scikit-learn wrote them."""
    state = {name: value for name, value in state.items() if name != "_sklearn_version"}
    # A tied Bayesian mixture has each bound in an array of one value.
    if isinstance(state.get("lower_bound_"), np.ndarray):
        state["lower_bound_"] = state["lower_bound_"].item()
        if "lower_bounds_" in state:
            state["lower_bounds_"] = np.ravel(state["lower_bounds_"]).tolist()
    return state


def _check_settings(estimator: BaseMixture) -> None:
    for name, lowest in (("n_components", 1), ("max_iter", 0), ("n_init", 1)):
        check_integer(name, getattr(estimator, name), lowest)
    check_integer("verbose_interval", estimator.verbose_interval, 1)
    check_number("tol", estimator.tol)
    check_number("reg_covar", estimator.reg_covar, optional=True)
    if not (isinstance(estimator.search, str) and estimator.search == BY_LIKELIHOOD):
        check_flag(f"search, unless it is {BY_LIKELIHOOD!r},", estimator.search)
    check_option("init_params", estimator.init_params, INIT_PARAMS)
    for name in ("verbose", "warm_start"):
        if not isinstance(getattr(estimator, name), Integral | np.bool_):
            raise ValueError(f"{name} must be True, False or an integer.")


def _check_size(estimator: BaseMixture, data: Data) -> None:
    if data.n_rows < 2:
        raise ValueError(
            f"Found array with 1 sample(s) while a minimum of 2 is required by "
            f"{type(estimator).__name__}."
        )
    if data.n_rows < estimator.n_components:
        raise ValueError(
            "Expected n_samples >= n_components but got "
            f"n_components = {estimator.n_components}, n_samples = {data.n_rows}"
        )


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


def _fit(
    estimator: BaseMixture,
    data: Data,
    *,
    warm: bool = False,
    is_first_batch: bool = False,
    progress: bool = False,
) -> None:
    _check_size(estimator, data)
    binding, random_state = estimator.__fastmix__(), as_random_state(estimator.random_state)
    model = binding.model
    defaults, chosen = model.defaults(data), binding.given(data.n_features)
    given = {**defaults, **chosen}
    if warm:
        for name, value in _fitted_parameters(binding, data).items():
            if name not in binding.priors() or name == "dof":
                given[name] = value

    def run(restart: int) -> tuple[Run, BoundMonitor]:
        if estimator.verbose:
            print(f"Initialization {restart}")
        monitor = BoundMonitor(
            binding.lower_bound,
            bound=estimator.lower_bound_ if warm else -np.inf,
            tol=estimator.tol,
            verbose=estimator.verbose,
            interval=estimator.verbose_interval,
        )
        start: Parameters = given
        if not warm:
            start = first_parameters(
                model,
                given,
                data,
                random_state,
                init_params=estimator.init_params,
                thorough=is_first_batch,
            )
        result = run_em(
            stepper_for(model, start, data),
            start,
            n_iter=estimator.max_iter,
            has_converged=monitor.has_converged,
            shortcut=monitor.shortcut(data.total_weight),
            progress=progress,
        )
        monitor.finish(result.converged)
        return result, monitor

    is_searched = (
        estimator.search
        and _unedited.allows_search
        and not warm
        and _search.is_worthwhile(model, chosen, estimator.max_iter)
    )
    found = None
    if not is_searched or estimator.search != BY_LIKELIHOOD:
        best, monitor = best_of(1 if warm else estimator.n_init, run, lambda pair: pair[1].bound)
        found = _search.Found(best, monitor.history)
    if is_searched:
        holder = found
        found = searched(
            binding, defaults, chosen, data, random_state, holder=holder, progress=progress
        )
        # One batch may be too few rows to support a component, and later ones cannot revive it.
        if is_first_batch and holder is not None and _n_in_use(found.run) < _n_in_use(holder.run):
            found = holder
    assert found is not None
    _publish(binding, found.run.parameters, found.run.memory(model), data)
    estimator.converged_, estimator.n_iter_ = found.run.converged, len(found.history)
    estimator.lower_bounds_ = found.history
    if found.history or not warm:
        estimator.lower_bound_ = found.history[-1] if found.history else -np.inf


def _n_in_use(run: Run) -> int:
    assert run.last is not None
    return int(np.count_nonzero(run.last.statistics.structure["counts"] >= 1))


def _publish(
    binding: MixtureBinding, parameters: Parameters, memory: online.Memory | None, data: Data
) -> None:
    estimator = binding.estimator
    form = form_of(estimator.covariance_type)
    binding.replace(parameters)
    write_memory(binding, memory)
    write_precisions(estimator, form, parameters)
    if binding.keeps_float32 and data.X.dtype == np.float32:
        round_to_float32(estimator, form)
