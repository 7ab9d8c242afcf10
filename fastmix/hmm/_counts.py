"""HMMs that emit rows of counts."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.conjugate import dirichlet_mode, normalised
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import CountEmission
from fastmix._core.estimator import public
from fastmix._core.statistics import NO_DATA, Statistics
from fastmix._core.validation import Array, as_distributions, as_table, broadcast
from fastmix.base import BaseHMM
from fastmix.base._parameters import Fitting, Sampler
from fastmix.hmm._labelled import labelled_statistics


@public("fastmix.hmm")
class MultinomialHMM(BaseHMM):
    """A hidden Markov model that emits counts of each symbol in a number of trials.

    Parameters and attributes that are not listed here are those of `fastmix.base.BaseHMM`. The
    emissions' letter is "e".

    Parameters
    ----------
    n_trials : int or array-like of shape (n_samples,), optional
        What each training row sums to. By default, anything.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (n_components, n_features)
    n_trials_ : int or None
        What every training row summed to, if they agreed. `sample` falls back on it.
    """

    n_trials: Any
    emissionprob_: Array

    def __init__(
        self,
        n_components: int = 1,
        n_trials: ArrayLike | None = None,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        n_init: int = 1,
    ) -> None:
        self._store(locals())

    def _inspect(self, data: Data) -> None:
        super()._inspect(data)
        data.check_cells()
        ranges = np.array(data.map(_range_of_totals))
        least, most = ranges[:, 0].min(), ranges[:, 1].max()
        self.n_trials_ = int(least) if least == most else None
        if np.size(self.n_trials) > 1:
            wrong = not np.array_equal(data.X.sum(axis=1, dtype=float), self.n_trials)
        else:
            wrong = self.n_trials is not None and np.ravel(self.n_trials)[0] != self.n_trials_
        if wrong:
            raise ValueError("Total count for each sample should add up to the number of trials")

    def _init_emission(self, fitting: Fitting) -> None:
        if self._needs_init("e", "emissionprob_"):
            draws = fitting.random_state.random_sample((self.n_components, self.n_features))
            self.emissionprob_ = normalised(draws)
            if fitting.data.labels is not None:
                found = labelled_statistics(fitting, self._emission(False))
                self.emissionprob_ = normalised(self.emissionprob_ + found.totals)

    def _probabilities(self) -> Array:
        table = np.atleast_2d(self._fitted("emissionprob_"))
        table = as_table("emissionprob_", table, (self.n_components,))
        return as_distributions("emissionprob_", table, table.shape)

    def _check_emission(self) -> dict[str, Any]:
        return {"emissionprob_": self._probabilities()}

    def _emission(self, missing: bool) -> CountEmission:
        return CountEmission(self._probabilities(), multinomial=True)

    def _update_emission(self, statistics: Statistics) -> None:
        if "e" in self.params:
            self.emissionprob_ = dirichlet_mode(statistics.totals, 1.0, self._probabilities())

    def _emission_sampler(self) -> Sampler:
        trials = getattr(self, "n_trials_", None) if self.n_trials is None else self.n_trials
        if trials is None or len(np.unique(trials)) != 1:
            raise ValueError("For sampling, a single n_trials must be given")
        n_trials, shares = np.ravel(trials)[0], normalised(self._probabilities())
        return lambda state, random_state: random_state.multinomial(n_trials, shares[state])

    def _count_emission_parameters(self) -> dict[str, int]:
        return {"e": self.n_components * (self._probabilities().shape[1] - 1)}


def _range_of_totals(data: Dataset) -> tuple[float, float]:
    least, most = np.inf, -np.inf
    for start in range(0, data.n_rows, 65_536):
        totals = np.einsum("ij->i", data.X[start : start + 65_536], dtype=float)
        least, most = min(least, totals.min()), max(most, totals.max())
    return least, most


@public("fastmix.hmm")
class PoissonHMM(BaseHMM):
    """A hidden Markov model that emits independent Poisson counts.

    Parameters and attributes that are not listed here are those of `fastmix.base.BaseHMM`. The
    emissions' letter is "l".

    Parameters
    ----------
    lambdas_prior, lambdas_weight : float or array-like, default=0.0
        A gamma prior: the total count seen in a number of imagined rows, and that number.
    missing : {"error", "marginalize"}, default="error"
        Whether NaN is an error, or a count that was not taken.

    Attributes
    ----------
    lambdas_ : ndarray of shape (n_components, n_features)
    """

    lambdas_prior: Any
    lambdas_weight: Any
    lambdas_: Array

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        lambdas_prior: ArrayLike = 0.0,
        lambdas_weight: ArrayLike = 0.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
        *,
        n_init: int = 1,
        missing: str = "error",
    ) -> None:
        self._store(locals())

    def _init_emission(self, fitting: Fitting) -> None:
        self._check_not_negative("lambdas_prior", "lambdas_weight")
        if self._needs_init("l", "lambdas_"):
            # A gamma draw with each column's mean and variance, and no rate of zero, which
            # would rule out a count for ever.
            means = np.maximum(fitting.data.means, 1e-100)
            shape = np.maximum(means * means / np.maximum(fitting.data.variances, 1e-6), 1)
            size = (self.n_components, len(means))
            self.lambdas_ = fitting.random_state.gamma(shape, means / shape, size)
            if fitting.data.labels is not None:
                found = labelled_statistics(fitting, self._emission(False))
                self.lambdas_ = (self.lambdas_ + found.totals) / (1 + found.counts)

    def _rates(self) -> Array:
        rates = as_table("lambdas_", np.atleast_2d(self._fitted("lambdas_")), (self.n_components,))
        if rates.min() < 0:
            raise ValueError(f"lambdas_ must not be negative, but holds {rates.min():g}.")
        return rates

    def _check_emission(self) -> dict[str, Any]:
        return {"lambdas_": self._rates()}

    def _emission(self, missing: bool) -> CountEmission:
        return CountEmission(self._rates(), multinomial=False)

    def _update_emission(self, statistics: Statistics) -> None:
        if "l" in self.params:
            shape = statistics.totals.shape
            totals = statistics.totals + broadcast("lambdas_prior", self.lambdas_prior, shape)
            rows = statistics.counts + broadcast("lambdas_weight", self.lambdas_weight, shape)
            seen = statistics.counts > NO_DATA
            self.lambdas_ = np.where(seen, totals / np.where(seen, rows, 1), self._rates())

    def _emission_sampler(self) -> Sampler:
        rates = self._rates()
        return lambda state, random_state: random_state.poisson(rates[state])

    def _count_emission_parameters(self) -> dict[str, int]:
        return {"l": self._rates().size}

    def impute(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Array:
        """Replace each NaN by its mean given the rest of its sequence.

        Parameters
        ----------
        X, lengths
            As in `score`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A float64 copy.
        """
        return self._impute(X, lengths)
