"""HMMs whose parameters are point estimates."""

import math
import string

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.parameters import STATES
from fastmix._core.tables import Table
from fastmix._core.validation import Seed
from fastmix._estimator.binding import require
from fastmix._public import public
from fastmix.base import _fitting
from fastmix.base._hooks import AbstractHMM, store_hmm_arguments
from fastmix.structures import Markov


@public("fastmix.base")
class BaseHMM(AbstractHMM):
    """A hidden Markov model fitted by EM, and the base class for custom emissions.

    A subclass overrides hmmlearn's hooks: ``_init``, ``_check``, ``_generate_sample_from_state``,
    ``_compute_log_likelihood`` or ``_compute_likelihood``, ``_initialize_sufficient_statistics``,
    ``_accumulate_sufficient_statistics``, ``_do_mstep`` and, for `aic` and `bic`,
    ``_get_n_fit_scalars_per_param``.

    Parameters
    ----------
    n_components : int, default=1
        The number of hidden states.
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
    params : str
        What `fit` updates: "s" for the start probabilities, "t" for the transitions, and any
        letters that the subclass gives to its emissions. By default, every letter.
    init_params : str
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
    n_features : int
        The number of columns.
    monitor_ : ConvergenceMonitor
        The history of the fit, and whether it converged.
    statistics_ : dict
        The sufficient statistics from which `partial_fit` continues.
    learned_zeros_ : dict
        Masks of the probabilities that are zero only for lack of data. `partial_fit` can still
        raise these, unlike zeros that were set by hand.

    Examples
    --------
    A subclass that only scores and decodes needs one hook.

    >>> import numpy as np
    >>> from fastmix.base import BaseHMM
    >>> class ExponentialHMM(BaseHMM):
    ...     def _compute_log_likelihood(self, X):
    ...         return np.log(self.rates_) - X * self.rates_
    >>> model = ExponentialHMM(2)
    >>> model.startprob_, model.transmat_ = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
    >>> model.rates_ = np.array([1.0, 0.1])
    >>> model.predict([[0.5], [0.2], [0.9], [14.0], [8.0]])
    array([0, 0, 0, 1, 1])
    """

    startprob_prior: ArrayLike
    transmat_prior: ArrayLike

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        algorithm: str = "viterbi",
        random_state: Seed = None,
        n_iter: int = 1000,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = string.ascii_letters,
        init_params: str = string.ascii_letters,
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
            Table("initial", (STATES,), self.startprob_prior, "startprob_prior"),
            Table("transitions", (STATES, STATES), self.transmat_prior, "transmat_prior"),
        )

    def n_parameters(self) -> int:
        """Return the number of free parameters, frozen ones too, as `aic` and `bic` count them.

        Returns
        -------
        int
        """
        require(self, "startprob_")
        counts = self._get_n_fit_scalars_per_param()
        if counts is None:
            raise NotImplementedError(
                f"{type(self).__name__} must define _get_n_fit_scalars_per_param."
            )
        return int(sum(counts.values()))

    def aic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return Akaike's information criterion. Lower is better.

        Parameters
        ----------
        X, lengths
            As in `score`.

        Returns
        -------
        float
        """
        return -2 * self.score(X, lengths) + 2 * self.n_parameters()

    def bic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion. Lower is better.

        Parameters
        ----------
        X, lengths
            As in `score`.

        Returns
        -------
        float
        """
        return -2 * self.score(X, lengths) + self.n_parameters() * math.log(np.shape(X)[0])
