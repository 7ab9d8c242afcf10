"""HMMs that emit rows of counts."""

from numpy.typing import ArrayLike

from fastmix._core.validation import Array, Seed
from fastmix._estimator import sequences
from fastmix._estimator.protocol import State
from fastmix._public import public
from fastmix.base import BaseHMM
from fastmix.base._hooks import store_hmm_arguments
from fastmix.families import Multinomial, Poisson
from fastmix.hmm._categorical import CategoricalHMM


@public("fastmix.hmm")
class MultinomialHMM(BaseHMM):
    """A hidden Markov model that emits multinomial counts: those of each symbol in some trials.

    Parameters
    ----------
    n_components : int, default=1
        The number of hidden states.
    n_trials : int or array-like of shape (n_samples,), optional
        What each training row sums to. By default, anything.
    startprob_prior : float or array-like of shape (n_components,), default=1.0
        The Dirichlet prior's concentrations for the first state. One is flat.
    transmat_prior : float or array-like of shape (n_components, n_components), default=1.0
        The same for each row of the transition matrix.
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
    n_trials_ : int or None
        What every training row summed to, if they agreed. `sample` falls back on it.
    n_features : int
        The number of columns.
    monitor_ : ConvergenceMonitor
        The history of the fit, and whether it converged.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.hmm import MultinomialHMM
    >>> chances = np.repeat([[0.8, 0.1, 0.1], [0.2, 0.3, 0.5]] * 5, 40, axis=0)
    >>> X = np.random.default_rng(0).multinomial(20, chances)
    >>> sorted(MultinomialHMM(2, random_state=0).fit(X).emissionprob_.round(1).tolist())
    [[0.2, 0.3, 0.5], [0.8, 0.1, 0.1]]
    """

    n_trials: ArrayLike | None
    n_trials_: int | None = None
    emissionprob_: Array

    def __init__(
        self,
        n_components: int = 1,
        n_trials: ArrayLike | None = None,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        algorithm: str = "viterbi",
        random_state: Seed = None,
        n_iter: int = 1000,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        n_init: int = 1,
        search: bool = True,
    ) -> None:
        store_hmm_arguments(self, locals())

    def __setstate__(self, state: State) -> None:
        # Before hmmlearn 0.2.8, this name belonged to the model that is now CategoricalHMM.
        if type(self) is MultinomialHMM and "n_trials" not in state:
            self.__class__ = CategoricalHMM  # type: ignore[assignment]
            self.__setstate__(state)
        else:
            super().__setstate__(state)

    def __fastmix_family__(self) -> Multinomial:
        return Multinomial(n_trials=self.n_trials)


@public("fastmix.hmm")
class PoissonHMM(BaseHMM):
    """A hidden Markov model that emits independent Poisson counts.

    Parameters
    ----------
    n_components : int, default=1
        The number of hidden states.
    startprob_prior : float or array-like of shape (n_components,), default=1.0
        The Dirichlet prior's concentrations for the first state. One is flat.
    transmat_prior : float or array-like of shape (n_components, n_components), default=1.0
        The same for each row of the transition matrix.
    lambdas_prior : float or array-like, default=0.0
        A gamma prior on the rates: the total count seen in `lambdas_weight` imagined rows.
    lambdas_weight : float or array-like, default=0.0
        The number of those rows.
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
    params : str, default="stl"
        What `fit` updates: "s" for the start probabilities, "t" for the transitions, and "l" for
        the rates.
    init_params : str, default="stl"
        What `fit` initialises, in the same letters. Leave one out to start from your own value.
    implementation : {"log", "scaling"}, default="log"
        The form of the lattices that a subclass's hooks receive. Results are exact either way.
    n_init : int, default=1
        The number of initialisations, of which the best is kept.
    missing : {"error", "marginalize"}, default="error"
        Whether NaN is an error, or a count that was not taken.
    search : bool, default=True
        Whether to look for the best optimum with further starts and moves. There is no search if
        you give every initial value, below 10 iterations, or where a subclass overrides hooks.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
        The probability of each first state.
    transmat_ : ndarray of shape (n_components, n_components)
        The probability of a transition from the row's state to the column's.
    lambdas_ : ndarray of shape (n_components, n_features)
        The rate, or mean count, of each column in each state.
    n_features : int
        The number of columns.
    monitor_ : ConvergenceMonitor
        The history of the fit, and whether it converged.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.hmm import PoissonHMM
    >>> X = np.random.default_rng(0).poisson(np.repeat([2, 9] * 10, 50))[:, None]
    >>> np.sort(PoissonHMM(2, random_state=0).fit(X).lambdas_[:, 0]).round()
    array([2., 9.])
    """

    lambdas_prior: ArrayLike
    lambdas_weight: ArrayLike
    lambdas_: Array

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        lambdas_prior: ArrayLike = 0.0,
        lambdas_weight: ArrayLike = 0.0,
        algorithm: str = "viterbi",
        random_state: Seed = None,
        n_iter: int = 1000,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
        *,
        n_init: int = 1,
        missing: str = "error",
        search: bool = True,
    ) -> None:
        store_hmm_arguments(self, locals())

    impute = sequences.impute

    def __fastmix_family__(self) -> Poisson:
        return Poisson(prior_total=self.lambdas_prior, prior_rows=self.lambdas_weight)
