"""The HMM with Student-t emissions, which withstands outliers."""

from numpy.typing import ArrayLike

from fastmix._core.covariance import form_of
from fastmix._core.validation import Array, Seed
from fastmix._estimator import sequences
from fastmix._public import public
from fastmix.base import BaseHMM
from fastmix.base._attributes import CompactCovars, CovarianceMatrices
from fastmix.base._hooks import store_hmm_arguments
from fastmix.families import Student
from fastmix.hmm._priors import GaussianPrior, prior_of


@public("fastmix.hmm")
class StudentHMM(BaseHMM):
    """A hidden Markov model with multivariate Student-t emissions, which is robust to outliers.

    Far rows get small weights, so they barely move the means or force a change of state. The
    k-means initialisation leaves the farthest rows out.

    Parameters
    ----------
    n_components : int, default=1
        The number of hidden states.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="diag"
        A matrix for each state, one matrix for all, a diagonal for each, or one variance.
    min_covar : float, optional
        A floor on the variances, or the eigenvalues, unless it is 1e-3 or exceeds a tenth of some
        column's variance. By default a search sets one for each column.
    startprob_prior : float or array-like of shape (n_components,), default=1.0
        The Dirichlet prior's concentrations for the first state. One is flat.
    transmat_prior : float or array-like of shape (n_components, n_components), default=1.0
        The same for each row of the transition matrix.
    means_prior : float or array-like of shape (n_components, n_features), default=0
        The centre of a normal prior on the means.
    means_weight : float or array-like, default=0
        How many rows `means_prior` is worth.
    covars_prior : float or array-like, optional
        Added to every entry of the scatter. By default 1e-2, or less for columns in small units. In
        a search, the default adds nothing to a state of ten rows or more.
    covars_weight : float, default=1
        The degrees of freedom of the prior on the covariances.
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
    params : str, default="stmc"
        What `fit` updates: "s" for the start probabilities, "t" for the transitions, "m" for the
        means and "c" for the covariances.
    init_params : str, default="stmc"
        What `fit` initialises, in the same letters. Leave one out to start from your own value.
    implementation : {"log", "scaling"}, default="log"
        The form of the lattices that a subclass's hooks receive. Results are exact either way.
    dof : float or array-like of shape (n_components,), default=4.0
        The degrees of freedom. Fewer give heavier tails.
    fit_dof : bool, default=False
        Whether to learn the degrees of freedom, between 0.5 and 1000, starting from `dof`.
    n_init : int, default=1
        The number of initialisations, of which the best is kept.
    missing : {"error", "marginalize"}, default="error"
        Whether NaN is an error, or a missing value to integrate over.
    search : bool, default=True
        Whether to look for the best optimum with further starts and moves. There is no search if
        you give every initial value, below 10 iterations, or where a subclass overrides hooks.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
        The probability of each first state.
    transmat_ : ndarray of shape (n_components, n_components)
        The probability of a transition from the row's state to the column's.
    means_ : ndarray of shape (n_components, n_features)
        Each state's mean.
    covars_ : ndarray of shape (n_components, n_features, n_features)
        The scale matrices, which for dof > 2 are (dof - 2) / dof times the covariances.
    dof_ : ndarray of shape (n_components,)
        The degrees of freedom. Learned values start afresh when the covariances do.
    data_variances_ : ndarray of shape (n_features,)
        The variances of the training data, which set the scale of the defaults.
    variance_floor_ : ndarray of shape (n_features,)
        Only after a search without `min_covar`: the least variance of each column.
    n_features : int
        The number of columns.
    monitor_ : ConvergenceMonitor
        The history of the fit, and whether it converged.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.hmm import StudentHMM
    >>> X = np.random.default_rng(0).normal(np.repeat([2, 8] * 5, 50))[:, None]
    >>> X[:3] = [[900], [-700], [400]]  # outliers
    >>> np.sort(StudentHMM(2, random_state=0).fit(X).means_[:, 0]).round()
    array([2., 8.])
    """

    covariance_type: str
    dof: ArrayLike
    fit_dof: bool
    means_: Array

    covars_ = CovarianceMatrices()
    _covars_ = CompactCovars()

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float | None = None,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0,
        means_weight: ArrayLike = 0,
        covars_prior: ArrayLike | None = None,
        covars_weight: float = 1,
        algorithm: str = "viterbi",
        random_state: Seed = None,
        n_iter: int = 1000,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        dof: ArrayLike = 4.0,
        fit_dof: bool = False,
        n_init: int = 1,
        missing: str = "error",
        search: bool = True,
    ) -> None:
        store_hmm_arguments(self, locals())

    impute = sequences.impute

    def __fastmix_family__(self) -> Student:
        return Student(
            covariance=form_of(self.covariance_type).name,
            regulariser=prior_of(self, GaussianPrior),
            widest_first=True,
            dof=self.dof,
            fit_dof=self.fit_dof,
        )
