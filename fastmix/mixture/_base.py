"""Batch and online EM, for every mixture."""

import functools
import math
import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastmix._core import em, independent, kmeans, starts
from fastmix._core.covariance import default_units, structure_of
from fastmix._core.dataset import Data, Dataset, as_labels
from fastmix._core.emissions import GaussianEmission
from fastmix._core.expectation import expect
from fastmix._core.statistics import Moments, Statistics
from fastmix._core.validation import (
    Array,
    as_random_state,
    check_integer,
    check_number,
    check_option,
    least,
)
from fastmix.mixture import _start
from fastmix.mixture._inference import MixtureInference
from fastmix.mixture._monitor import BoundMonitor

# Added to each count, as scikit-learn does, so that an empty component has a mean.
COUNT_PADDING = 10 * np.finfo(float).eps


class BaseMixture(MixtureInference):
    """A mixture. Subclasses say how statistics become parameters."""

    tol: float
    reg_covar: float | None
    max_iter: int
    n_init: int
    init_params: str
    warm_start: bool
    verbose: int
    verbose_interval: int

    lower_bound_: float

    _bound_needs_entropy = False
    _absent_hooks = (
        "_compute_lower_bound",
        "_e_step",
        "_estimate_log_prob",
        "_estimate_log_prob_resp",
        "_estimate_log_weights",
        "_estimate_weighted_log_prob",
        "_initialize_parameters",
        "_m_step",
    )

    def _resolve_defaults(self, data: Data) -> None:
        """Check the parameters that depend on the data, and fill in those left as None."""
        default = 1e-6 * default_units(self._column_variances(data))
        self.reg_covar_ = (
            default if self.reg_covar is None else np.full_like(default, self.reg_covar)
        )

    def _update(self, statistics: Statistics) -> float:
        """Do the M-step, and return the iteration's lower bound."""
        raise NotImplementedError

    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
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
        with self._transaction():
            self._fit(self._training_data(X, sample_weight, labels, self.warm_start), progress)
        if not self.converged_ and self.max_iter:
            warnings.warn(
                "Best performing initialization did not converge. Try different init parameters, "
                "or increase max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def fit_predict(self, X: ArrayLike, y: Any = None, **fit_params: Any) -> Array:
        """Fit, and return each row's likeliest component under the fitted model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        **fit_params
            The keywords of `fit`. Rows with `labels` keep them.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        found = self.fit(X, y, **fit_params).predict(X)
        labels = as_labels(fit_params.get("labels"), len(found), self.n_components)
        return found if labels is None else np.where(labels < 0, found, labels)

    def partial_fit(
        self,
        X: ArrayLike,
        y: Any = None,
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
        with self._transaction():
            if not hasattr(self, "means_"):
                self._fit(self._training_data(X, sample_weight, labels, False), False, online=True)
                return self
            self._check_settings()
            self._check_attributes()
            data = self._data(X, None, sample_weight, labels)
            if not hasattr(self, "reg_covar_"):  # the parameters were set by hand
                self._resolve_defaults(data)
            batch = self._expect(self._checked_emission(data, learning=True), data)
            statistics = em.blend(getattr(self, "statistics_", None), batch)
            self.lower_bound_ = self._update(statistics)
            self.statistics_ = statistics.to_dict()
            self._publish(data)
        return self

    def _check_settings(self) -> None:
        for name, lowest in (("n_components", 1), ("max_iter", 0), ("n_init", 1)):
            check_integer(name, getattr(self, name), lowest)
        check_integer("verbose_interval", self.verbose_interval, 1)
        check_number("tol", self.tol)
        check_number("reg_covar", self.reg_covar, optional=True)
        check_option("init_params", self.init_params, _start.INIT_PARAMS)
        structure_of(self.covariance_type)
        for name in ("verbose", "warm_start"):
            if not isinstance(getattr(self, name), Integral | np.bool_):
                raise ValueError(f"{name} must be True, False or an integer.")

    def _training_data(self, X: Any, sample_weight: Any, labels: Any, warm: bool) -> Data:
        self._check_settings()
        reset = not (warm and hasattr(self, "converged_"))
        data = self._data(X, None, sample_weight, labels, reset=reset)
        if data.n_rows < 2:
            raise ValueError(
                f"Found array with 1 sample(s) while a minimum of 2 is required by "
                f"{type(self).__name__}."
            )
        if data.n_rows < self.n_components:
            raise ValueError(
                "Expected n_samples >= n_components but got "
                f"n_components = {self.n_components}, n_samples = {data.n_rows}"
            )
        self._resolve_defaults(data)
        return data

    def _fit(self, data: Data, progress: bool, online: bool = False) -> None:
        warm = self.warm_start and hasattr(self, "converged_")
        random_state = as_random_state(self.random_state)
        if warm:
            self._check_attributes()

        def step() -> float:
            emission = self._emission(data.accept == "missing", self._cushion())
            statistics = self._expect(emission, data)
            self.statistics_ = statistics.to_dict()
            return self._update(statistics)

        def run(restart: int) -> float:
            if self.verbose:
                print(f"Initialization {restart}")
            bound = self.lower_bound_ if warm else -np.inf
            monitor = BoundMonitor(bound, self.tol, self.verbose, self.verbose_interval)
            if not warm:
                self.__dict__.pop("statistics_", None)
                # Later batches cannot undo a poor start, so the first earns several tries.
                self._initialize(data, random_state, thorough=online)
            self.converged_ = em.iterate(step, monitor, self.max_iter, progress)
            monitor.finish()
            self.lower_bound_, self.lower_bounds_ = monitor.bound, monitor.history
            self.n_iter_ = len(monitor.history)
            return monitor.bound

        em.keep_best(self, 1 if warm else self.n_init, run)
        self._publish(data)

    def _initialize(self, data: Data, random_state: np.random.RandomState, thorough: bool) -> None:
        structure, n_components = self._structure, self.n_components
        rows = starts.starting_rows(data, n_components, random_state)
        scale = data.total_weight / rows.total_weight
        if self.init_params == "kmeans" or rows.labels is not None:
            statistics = self._cluster(rows, random_state, thorough).statistics(structure.cross)
        elif self.init_params == "random":
            statistics = _start.random_responsibilities(rows, n_components, structure, random_state)
        else:
            spread_out, scale = self.init_params == "k-means++", 1
            statistics = _start.single_rows(rows, n_components, structure, random_state, spread_out)
        self._start_from(statistics if scale == 1 else statistics.scaled(scale))

    def _cluster(
        self, rows: Dataset, random_state: np.random.RandomState, thorough: bool
    ) -> kmeans.Clustering:
        cluster = starts.thorough_kmeans if thorough else kmeans.kmeans
        return cluster(rows, self.n_components, random_state)

    def _start_from(self, statistics: Statistics) -> None:
        self._update(statistics)

    def _expect(self, emission: GaussianEmission, data: Data) -> Statistics:
        collect = functools.partial(independent.collect, with_entropy=self._bound_needs_entropy)
        return expect(collect, emission, data)

    def _padded(self, statistics: Statistics) -> tuple[Array, Moments]:
        """Return counts and moments with the count padding and `reg_covar` added."""
        padding = COUNT_PADDING * min(statistics.weight, 1)  # sample weights may be in any unit
        moments, counts = statistics.moments, statistics.counts + padding
        weights = moments.weights + padding
        means = moments.means * (moments.weights / weights)[:, None]
        scatter = moments.about(means)
        diagonal_step = means.shape[1] + 1 if moments.cross else 1
        scatter.reshape(len(means), -1)[:, ::diagonal_step] += counts[:, None] * self.reg_covar_
        return counts, Moments(weights, means, scatter)

    def _set_covariances(self, covariances: Array) -> None:
        # With reg_covar=0 the user asks for no help, and a singular covariance is an error.
        if self.reg_covar == 0:
            factors = self._structure.factors(covariances)
        else:
            covariances, factors = self._structure.conditioned(covariances, 0.0, 1e-13)
        if math.isnan(least(factors)):
            raise ValueError(
                "Fitting the mixture model failed because some components have ill-defined "
                "empirical covariance (for instance caused by singleton or collapsed samples). "
                "Try to decrease the number of components, increase reg_covar, or scale the "
                "input data."
            )
        self.covariances_, self.precisions_cholesky_ = covariances, factors

    def _publish(self, data: Data) -> None:
        """Set the attributes that iterations have no use for."""
        self.precisions_ = self._structure.precisions(self.precisions_cholesky_)

    def _check_attributes(self) -> None:
        self.__dict__.update(self._checked_parameters())
        if len(self.weights_) != self.n_components:
            raise ValueError(
                f"n_components is {self.n_components}, but the fit to continue has "
                f"{len(self.weights_)} components."
            )
