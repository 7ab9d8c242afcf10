"""Batch and online EM, for every HMM."""

import functools
import warnings
from collections.abc import Collection
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastmix._core import em
from fastmix._core.dataset import Data
from fastmix._core.expectation import expect
from fastmix._core.statistics import Statistics
from fastmix._core.validation import as_random_state, check_integer, check_option
from fastmix.base import _zeros
from fastmix.base._hooks import EM_HOOKS
from fastmix.base._inference import Inference
from fastmix.base._parameters import Fitting


class AbstractHMM(Inference):
    """An HMM that can be fitted, by maximum likelihood or by variational inference."""

    def fit(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        progress: bool = False,
    ) -> Self:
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
        with self._transaction():
            self._check_settings()
            self._fit(self._data(X, lengths, sample_weight, labels, reset=True), progress)
        if self.n_iter and not self.monitor_.converged:
            warnings.warn(
                f"{type(self).__name__} did not converge in {self.n_iter} iterations. "
                "Increase n_iter or tol.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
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
        if self._hooked():
            raise ValueError("partial_fit cannot merge the statistics of a subclass's own hooks.")
        with self._transaction():
            self._check_settings()
            learning = hasattr(self, "statistics_")
            data = self._data(X, lengths, sample_weight, labels, reset=not learning)
            if not learning and not self.__sklearn_is_fitted__():
                self._fit(data, False)
                return self
            if not learning:  # parameters were set by hand: fill in only what is missing
                init_params, self.init_params = self.init_params, ""
                self._inspect(data)
                self._start(Fitting(data, as_random_state(self.random_state)))
                self.init_params = init_params
            self._check()
            if learning and not self._variational:
                _zeros.reopen(self)
            before = _zeros.tables(self)
            statistics = em.blend(getattr(self, "statistics_", None), self._expect(data))
            self._maximize(statistics, data, self._sparse_priors())
            self.learned_zeros_ = _zeros.learned_zeros(self, before)
        return self

    def _check_settings(self) -> None:
        for name, least in (("n_components", 1), ("n_iter", 0), ("n_init", 1)):
            check_integer(name, getattr(self, name), least)
        if not isinstance(self.tol, Real) or np.isnan(float(self.tol)):
            raise ValueError(f"tol must be a number, got {self.tol!r}.")
        for name in ("params", "init_params"):
            if not isinstance(getattr(self, name), Collection):
                raise ValueError(f"{name} must be a string of letters, or empty for none.")
        check_option("implementation", self.implementation, ("log", "scaling"))
        check_option("algorithm", self.algorithm, ("viterbi", "map"))

    def _hooked(self) -> bool:
        return self._overrides(*EM_HOOKS)

    def _fit(self, data: Data, progress: bool) -> None:
        self._inspect(data)
        self.__dict__.pop("statistics_", None)
        random_state, hooked = as_random_state(self.random_state), self._hooked()
        sparse_priors = self._sparse_priors()

        def step() -> float:
            if hooked:
                return self._hooked_step(data)
            statistics = self._expect(data)
            objective = statistics.log_likelihood - self._divergence()
            self._maximize(statistics, data, sparse_priors)
            return objective

        def run(restart: int) -> float:
            fitting = Fitting(data, random_state, restart)
            self._start(fitting)
            self.monitor_._reset()
            before = _zeros.tables(self)
            with self._during(fitting):
                em.iterate(step, self.monitor_, self.n_iter, progress)
            self.learned_zeros_ = {} if hooked else _zeros.learned_zeros(self, before)
            return self.monitor_.history[-1] if self.n_iter and self.n_init > 1 else 0.0

        em.keep_best(self, self.n_init, run)

    def _start(self, fitting: Fitting) -> None:
        with self._during(fitting):
            self._init(fitting.data.X, np.diff(fitting.data.bounds))
            self._check()

    def _expect(self, data: Data) -> Statistics:
        emission: Any = self._expected_emission(data.accept == "missing")
        if emission is None:
            self._compute_log_likelihood(data.X)  # raises, naming the hooks to define
        self._check_columns(data, emission.n_columns)
        return expect(self._expected_chain().collect, emission, data)

    def _maximize(self, statistics: Statistics, data: Data, sparse_priors: list[str]) -> None:
        """Do the M-step, without priors below one if their zeros would rule out the data."""
        if not sparse_priors:
            self._update(statistics)
            return
        before = self._snapshot()
        self._update(statistics)
        emission: Any = self._emission(data.accept == "missing")
        scores = data.map(functools.partial(self._chain().scores, emission))
        if np.concatenate(scores).min() == -np.inf:
            self._restore(before)
            priors = {name: getattr(self, name) for name in sparse_priors}
            self.__dict__.update({name: np.maximum(prior, 1) for name, prior in priors.items()})
            self._update(statistics)
            self.__dict__.update(priors)

    def _update(self, statistics: Statistics) -> None:
        self._update_chain(statistics)
        self._update_emission(statistics)
        self.statistics_ = statistics.to_dict()
