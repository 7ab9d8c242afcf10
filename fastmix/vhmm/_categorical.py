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
    """A discrete HMM fitted by variational inference, which empties unneeded states.

    `X` has one column of symbols, numbered from 0. Scoring and decoding use the posterior means.

    Parameters
    ----------
    n_components : int, default=1
        The most hidden states. The fit empties those that it does not need.
    startprob_prior : float or array-like of shape (n_components,), optional
        The Dirichlet prior's concentrations for the first state. By default 1 / n_components.
    transmat_prior : float or array-like of shape (n_components, n_components), optional
        The same for each row of the transition matrix.
    emissionprob_prior : float or array-like of shape (n_components, n_features), optional
        The same for each state's emission probabilities. By default 1 / n_features.
    n_features : int, optional
        The number of symbols. By default, one more than the largest in the training data.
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
        What `fit` updates: "s" for the start probabilities, "t" for the transitions, and "e" for
        the emission probabilities.
    init_params : str, default="ste"
        What `fit` initialises, in the same letters. Leave one out to start from your own value.
    implementation : {"log", "scaling"}, default="log"
        The form of the lattices that a subclass's hooks receive. Results are exact either way.
    n_init : int, default=1
        The number of initialisations, of which the best is kept.
    missing : {"error", "marginalize"}, default="error"
        Whether NaN is an error, or a step whose symbol was not seen.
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
    emissionprob_prior_, emissionprob_posterior_ : ndarray of shape (n_components, n_features)
        Dirichlet concentrations for each state's symbols.
    emissionprob_ : ndarray of shape (n_components, n_features)
        Their posterior means.
    monitor_ : ConvergenceMonitor
        The history of the fit, and whether it converged.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.vhmm import VariationalCategoricalHMM
    >>> symbols = np.repeat([0, 2] * 5, 50) + np.random.default_rng(0).integers(2, size=500)
    >>> model = VariationalCategoricalHMM(2, random_state=0).fit(symbols[:, None])
    >>> np.flatnonzero(np.diff(model.predict(symbols[:200, None]))) + 1  # changes of state
    array([ 50, 100, 150])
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

    __fastmix_symbols__ = True
    n_features = _symbols.n_features
    get_params = _symbols.get_params

    def __fastmix_family__(self) -> Categorical:
        shape, prior = (STATES, SYMBOLS), self.emissionprob_prior
        table = PosteriorTable("probabilities", shape, prior, "emissionprob_prior")
        return Categorical(table=table, n_symbols=_symbols.declared(self))
