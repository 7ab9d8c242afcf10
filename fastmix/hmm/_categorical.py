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
    """A discrete hidden Markov model, which emits one symbol at each step.

    `X` has one column, and the symbols are numbered from 0.

    Parameters
    ----------
    n_components : int, default=1
        The number of hidden states.
    startprob_prior : float or array-like of shape (n_components,), default=1.0
        The Dirichlet prior's concentrations for the first state. One is flat.
    transmat_prior : float or array-like of shape (n_components, n_components), default=1.0
        The same for each row of the transition matrix.
    emissionprob_prior : float or array-like of shape (n_components, n_features), default=1.0
        The same for each state's emission probabilities.
    n_features : int, optional
        The number of symbols. By default, one more than the largest in the training data.
    algorithm : {"viterbi", "map"}, default="viterbi"
        Whether `predict` and `decode` find the likeliest path, or each row's likeliest state.
    random_state : int or RandomState, optional
        The seed for initialisation and sampling. An integer makes results repeatable.
    n_iter : int, default=1000
        The most iterations in one run.
    tol : float, default=0.01
        EM stops when the total log-likelihood gains less than this.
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
    startprob_ : ndarray of shape (n_components,)
        The probability of each first state.
    transmat_ : ndarray of shape (n_components, n_components)
        The probability of a transition from the row's state to the column's.
    emissionprob_ : ndarray of shape (n_components, n_features)
        The probability of each symbol in each state.
    monitor_ : ConvergenceMonitor
        The history of the fit, and whether it converged.

    Examples
    --------
    Parameters can be assigned instead of fitted. A fair coin is sometimes swapped for one that
    nearly always shows a 1.

    >>> from fastmix.hmm import CategoricalHMM
    >>> model = CategoricalHMM(2)
    >>> model.startprob_ = [0.5, 0.5]
    >>> model.transmat_ = [[0.9, 0.1], [0.1, 0.9]]
    >>> model.emissionprob_ = [[0.5, 0.5], [0.05, 0.95]]
    >>> model.predict([[0], [1], [0], [0], [1], [1], [1], [1], [1], [1]])
    array([0, 0, 0, 0, 1, 1, 1, 1, 1, 1])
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

    __fastmix_symbols__ = True
    n_features = _symbols.n_features
    get_params = _symbols.get_params

    def __fastmix_family__(self) -> Categorical:
        shape, prior = (STATES, SYMBOLS), self.emissionprob_prior
        table = SymbolTable("probabilities", shape, prior, "emissionprob_prior")
        return Categorical(table=table, n_symbols=_symbols.declared(self))
