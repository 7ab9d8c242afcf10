"""A Markov chain with Dirichlet posteriors over its probabilities."""

from numpy.typing import ArrayLike

from fastmix._core.parameters import STATES
from fastmix._core.tables import PosteriorTable
from fastmix._core.validation import Seed
from fastmix._public import public
from fastmix.base import _fitting
from fastmix.base._attributes import POSTERIORS
from fastmix.base._hooks import AbstractHMM, store_hmm_arguments
from fastmix.structures import Markov


@public("fastmix.base")
class VariationalBaseHMM(AbstractHMM):
    """A hidden Markov model fitted by variational inference, and the base for custom emissions.

    It has the parameters and hooks of `BaseHMM`, and three more hooks: ``_estep_begin``,
    ``_compute_subnorm_log_likelihood`` for the expected log-densities of the E-step, and
    ``_compute_lower_bound``, which subtracts the emissions' divergence from their prior.

    Parameters
    ----------
    startprob_prior, transmat_prior : float or array-like, optional
        Dirichlet concentrations. By default 1 / n_components.

    Attributes
    ----------
    startprob_prior_, startprob_posterior_ : ndarray of shape (n_components,)
    transmat_prior_, transmat_posterior_ : ndarray of shape (n_components, n_components)
    startprob_, transmat_ : ndarray
        The posterior means.
    """

    startprob_prior: ArrayLike | None
    transmat_prior: ArrayLike | None

    __fastmix_attributes__ = POSTERIORS
    __fastmix_absent__: tuple[str, ...] = ("_compute_subnorm_likelihood",)

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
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
        search: bool = True,
    ) -> None:
        store_hmm_arguments(self, locals())

    fit = _fitting.fit
    partial_fit = _fitting.partial_fit

    def __fastmix_chain__(self) -> Markov:
        return Markov(
            PosteriorTable("initial", (STATES,), self.startprob_prior, "startprob_prior"),
            PosteriorTable("transitions", (STATES, STATES), self.transmat_prior, "transmat_prior"),
        )
