"""The variational HMM that emits one symbol at each step."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core import conjugate
from fastmix._core.emissions import CategoricalEmission
from fastmix._core.estimator import public
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array
from fastmix.base import VariationalBaseHMM
from fastmix.base._parameters import Fitting
from fastmix.hmm._symbols import SymbolHMM


@public("fastmix.vhmm")
class VariationalCategoricalHMM(SymbolHMM, VariationalBaseHMM):
    """A categorical HMM with a posterior over its probabilities, which empties unneeded states.

    Parameters and attributes that are not listed here are those of `fastmix.hmm.CategoricalHMM`.
    Scoring and decoding use the posterior means.

    Parameters
    ----------
    startprob_prior, transmat_prior, emissionprob_prior : float or array-like, optional
        Dirichlet concentrations. By default, one over the number of outcomes.

    Attributes
    ----------
    startprob_prior_, startprob_posterior_ : ndarray of shape (n_components,)
    transmat_prior_, transmat_posterior_ : ndarray of shape (n_components, n_components)
    emissionprob_prior_, emissionprob_posterior_ : ndarray of shape (n_components, n_features)
    """

    emissionprob_posterior_: Array

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        emissionprob_prior: ArrayLike | None = None,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 100,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        n_init: int = 1,
        missing: str = "error",
    ) -> None:
        self._store(locals())

    def _init_emission(self, fitting: Fitting) -> None:
        n_symbols: Any = self.n_symbols_ if "e" in self.init_params else self.n_features

        def counts(prior: Array) -> Array:
            # Gamma draws are a Dirichlet's once normalised. Tiny priors make them underflow.
            draws = np.maximum(fitting.random_state.standard_gamma(prior), 1e-300)
            shares = self._starting_shares(draws, fitting)
            return shares * fitting.data.total_weight / self.n_components

        self._init_dirichlet("e", "emissionprob", (self.n_components, n_symbols), counts)

    def _emission_table(self) -> tuple[Array, Array]:
        return self._dirichlet("emissionprob", (self.n_components, self.n_features or 0))

    def _expected_emission(self, missing: bool) -> CategoricalEmission:
        return CategoricalEmission(conjugate.expected_log(self._emission_table()[0]))

    def _update_emission(self, statistics: Statistics) -> None:
        if "e" in self.params:
            self._update_dirichlet("emissionprob", statistics.totals)

    def _divergence(self) -> float:
        return super()._divergence() + conjugate.dirichlet_divergence(*self._emission_table())
