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

    It has the hooks of `BaseHMM`, and three more: ``_estep_begin``,
    ``_compute_subnorm_log_likelihood`` for the expected log-densities of the E-step, and
    ``_compute_lower_bound``, which subtracts the emissions' divergence from their prior.

    Parameters
    ----------
    n_components : int, default=1
        The most hidden states. The fit empties those that it does not need.
    startprob_prior : float or array-like of shape (n_components,), optional
        The Dirichlet prior's concentrations for the first state. By default 1 / n_components.
    transmat_prior : float or array-like of shape (n_components, n_components), optional
        The same for each row of the transition matrix.
    algorithm : {"viterbi", "map"}, default="viterbi"
        Whether `predict` and `decode` find the likeliest path, or each row's likeliest state.
    random_state : int or RandomState, optional
        The seed for initialisation and sampling. An integer makes results repeatable.
    n_iter : int, default=1000
        The most iterations in one run.
    tol : float, default=1e-6
        The fit stops when the lower bound gains less than this.
    verbose : bool, default=False
        Whether to print each iteration on standard error.
    params : str, default="ste"
        What `fit` updates: "s" for the start probabilities, "t" for the transitions, and any
        letters that the subclass gives to its emissions.
    init_params : str, default="ste"
        What `fit` initialises, in the same letters. Leave one out to start from your own value.
    implementation : {"log", "scaling"}, default="log"
        The form of the lattices that a subclass's hooks receive. Results are exact either way.
    n_init : int, default=1
        The number of initialisations, of which the best is kept.
    search : bool, default=True
        Whether to look for the best optimum with further starts and moves. There is no search if
        you give every initial value, below 10 iterations, or where a subclass overrides hooks.

    Attributes
    ----------
    startprob_prior_, startprob_posterior_ : ndarray of shape (n_components,)
        Dirichlet concentrations for the first state.
    transmat_prior_, transmat_posterior_ : ndarray of shape (n_components, n_components)
        The same for each row of the transition matrix.
    startprob_, transmat_ : ndarray
        The posterior means.
    monitor_ : ConvergenceMonitor
        The history of the fit, and whether it converged.

    Examples
    --------
    The emissions of this subclass are known, so it learns only the chain.

    >>> import numpy as np
    >>> from fastmix.base import VariationalBaseHMM
    >>> class TwoLevels(VariationalBaseHMM):
    ...     def _compute_log_likelihood(self, X):
    ...         return -0.5 * (X - [0, 10]) ** 2
    ...     _compute_subnorm_log_likelihood = _compute_log_likelihood
    >>> X = np.repeat([0.0, 10.0] * 5, 20)[:, None]
    >>> TwoLevels(2, random_state=0).fit(X).transmat_posterior_.round(1)
    array([[95.5,  5.5],
           [ 4.5, 95.5]])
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
