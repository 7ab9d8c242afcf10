"""The HMM that emits one symbol at each step."""

from numpy.typing import ArrayLike

from fastmix._core.parameters import STATES
from fastmix._core.validation import Array, Seed
from fastmix._public import public
from fastmix.base import BaseHMM, _symbols
from fastmix.base._hooks import store_hmm_arguments
from fastmix.families import Categorical
from fastmix.families._categorical import SYMBOLS, SymbolTable


@public("fastmix.hmm")
class CategoricalHMM(BaseHMM):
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

    emissionprob_prior: ArrayLike
    emissionprob_: Array

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        *,
        emissionprob_prior: ArrayLike = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Seed = None,
        n_iter: int = 1000,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        n_init: int = 1,
        missing: str = "error",
        search: bool = True,
    ) -> None:
        store_hmm_arguments(self, locals())

    n_features = _symbols.n_features
    get_params = _symbols.get_params

    def __fastmix_family__(self) -> Categorical:
        shape, prior = (STATES, SYMBOLS), self.emissionprob_prior
        table = SymbolTable("probabilities", shape, prior, "emissionprob_prior")
        return Categorical(table=table, n_symbols=_symbols.declared(self))
