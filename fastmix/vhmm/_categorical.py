"""The variational HMM that emits one symbol at each step."""

from numpy.typing import ArrayLike

from fastmix._core.parameters import STATES
from fastmix._core.tables import PosteriorTable
from fastmix._core.validation import Array, Seed
from fastmix._public import public
from fastmix.base import VariationalBaseHMM, _symbols
from fastmix.base._hooks import store_hmm_arguments
from fastmix.families import Categorical
from fastmix.families._categorical import SYMBOLS


@public("fastmix.vhmm")
class VariationalCategoricalHMM(VariationalBaseHMM):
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

    emissionprob_prior: ArrayLike | None
    emissionprob_posterior_: Array
    emissionprob_: Array

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        emissionprob_prior: ArrayLike | None = None,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Seed = None,
        n_iter: int = 1000,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        n_init: int = 1,
        missing: str = "error",
        search: bool = True,
    ) -> None:
        store_hmm_arguments(self, locals())

    n_features = _symbols.n_features
    get_params = _symbols.get_params

    def __fastmix_family__(self) -> Categorical:
        shape, prior = (STATES, SYMBOLS), self.emissionprob_prior
        table = PosteriorTable("probabilities", shape, prior, "emissionprob_prior")
        return Categorical(table=table, n_symbols=_symbols.declared(self))
