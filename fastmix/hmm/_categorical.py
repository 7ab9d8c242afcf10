"""The HMM that emits one symbol at each step."""

from typing import Any

from numpy.typing import ArrayLike

from fastmix._core.conjugate import dirichlet_mode
from fastmix._core.estimator import public
from fastmix._core.statistics import Statistics
from fastmix._core.validation import broadcast
from fastmix.base import BaseHMM
from fastmix.base._parameters import Fitting
from fastmix.hmm._symbols import SymbolHMM


@public("fastmix.hmm")
class CategoricalHMM(SymbolHMM, BaseHMM):
    """A hidden Markov model that emits symbols, numbered from 0. `X` has one column.

    Parameters and attributes that are not listed here are those of `fastmix.base.BaseHMM`. The
    emissions' letter is "e".

    Parameters
    ----------
    emissionprob_prior : float or array-like of shape (n_components, n_features), default=1.0
        Dirichlet concentrations.
    n_features : int, optional
        The number of symbols. By default, one more than the largest in the training data.
    missing : {"error", "marginalize"}, default="error"
        Whether NaN is an error, or a step whose symbol was not seen.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (n_components, n_features)
    """

    emissionprob_prior: Any

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        *,
        emissionprob_prior: ArrayLike = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        n_init: int = 1,
        missing: str = "error",
    ) -> None:
        self._store(locals())

    def _init_emission(self, fitting: Fitting) -> None:
        if self._needs_init("e", "emissionprob_"):
            draws = fitting.random_state.random_sample((self.n_components, self.n_symbols_))
            self.emissionprob_ = self._starting_shares(draws, fitting)

    def _update_emission(self, statistics: Statistics) -> None:
        if "e" in self.params:
            counts = statistics.totals
            prior = broadcast("emissionprob_prior", self.emissionprob_prior, counts.shape)
            # A prior below one must not rule out, in every state, a symbol that was seen.
            prior[:, (counts + prior <= 1).all(axis=0)] = 1
            self.emissionprob_ = dirichlet_mode(
                counts, prior, self._probabilities(), keep_zeros=False
            )
