"""The HMM whose states emit mixtures of Gaussians."""

from numpy.typing import ArrayLike

from fastmix._core.covariance import form_of
from fastmix._core.validation import Array, Seed
from fastmix._estimator import sequences
from fastmix._public import public
from fastmix.base import BaseHMM
from fastmix.base._attributes import CompactCovars
from fastmix.base._hooks import store_hmm_arguments
from fastmix.families._gaussian.groups import GaussianGroups
from fastmix.hmm._priors import GroupsPrior, prior_of


@public("fastmix.hmm")
class GMMHMM(BaseHMM):
    """A hidden Markov model whose states emit mixtures of Gaussians.

    Parameters
    ----------
    n_components : int, default=1
        The number of hidden states.
    n_mix : int, default=1
        The number of components in each state.
    min_covar : float, optional
        A floor on the variances, or the eigenvalues, unless it is 1e-3 or exceeds a tenth of some
        column's variance. By default a search sets one for each column.
    startprob_prior : float or array-like of shape (n_components,), default=1.0
        The Dirichlet prior's concentrations for the first state. One is flat.
    transmat_prior : float or array-like of shape (n_components, n_components), default=1.0
        The same for each row of the transition matrix.
    weights_prior : float or array-like of shape (n_components, n_mix), default=1.0
        The same for each state's mixing weights.
    means_prior : float or array-like of shape (n_components, n_mix, n_features), default=0.0
        The centre of a normal prior on the means.
    means_weight : float or array-like of shape (n_components, n_mix), default=0.0
        How many rows `means_prior` is worth.
    covars_prior : float or array-like, optional
        An inverse Wishart prior's scale for full and tied covariances, and otherwise an inverse
        gamma's shape. By default the prior is flat.
    covars_weight : float or array-like, optional
        The inverse Wishart's degrees of freedom, or the inverse gamma's scale.
    algorithm : {"viterbi", "map"}, default="viterbi"
        Whether `predict` and `decode` find the likeliest path, or each row's likeliest state.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="diag"
        A matrix for each component, one for each state, a diagonal for each, or one variance.
    random_state : int or RandomState, optional
        The seed for initialisation and sampling. An integer makes results repeatable.
    n_iter : int, default=1000
        The most iterations in one run.
    tol : float, default=0.01
        EM stops when the total log-likelihood gains less than this.
    verbose : bool, default=False
        Whether to print each iteration on standard error.
    params : str, default="stmcw"
        What `fit` updates: "s" for the start probabilities, "t" for the transitions, "m" for the
        means, "c" for the covariances and "w" for the mixing weights.
    init_params : str, default="stmcw"
        What `fit` initialises, in the same letters. Leave one out to start from your own value.
    implementation : {"log", "scaling"}, default="log"
        The form of the lattices that a subclass's hooks receive. Results are exact either way.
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
    weights_ : ndarray of shape (n_components, n_mix)
        Each component's share of its state.
    means_ : ndarray of shape (n_components, n_mix, n_features)
        Each component's mean.
    covars_ : ndarray
        Of shape (K, M, D, D) if full, (K, D, D) if tied, (K, M, D) if diagonal and (K, M) if
        spherical, for K states, M components and D features.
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
    One state emits values near 10 or 20, and the other near 40 or 50.

    >>> import numpy as np
    >>> from fastmix.hmm import GMMHMM
    >>> random = np.random.default_rng(0)
    >>> X = random.normal(np.repeat([10, 40] * 5, 50) + random.choice([0, 10], 500))[:, None]
    >>> model = GMMHMM(2, n_mix=2, random_state=0).fit(X)
    >>> sorted(np.sort(model.means_[:, :, 0]).round().tolist())
    [[10.0, 20.0], [40.0, 50.0]]
    """

    n_mix: int
    covariance_type: str
    weights_prior: ArrayLike
    weights_: Array
    means_: Array
    covars_: Array

    _covars_ = CompactCovars()
    __fastmix_absent__ = (
        "_compute_log_weighted_gaussian_densities",
        "_fix_priors_shape",
        "_init_covar_priors",
    )

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float | None = None,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        weights_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0.0,
        means_weight: ArrayLike = 0.0,
        covars_prior: ArrayLike | None = None,
        covars_weight: ArrayLike | None = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: Seed = None,
        n_iter: int = 1000,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
        *,
        n_init: int = 1,
        missing: str = "error",
        search: bool = True,
    ) -> None:
        store_hmm_arguments(self, locals())

    impute = sequences.impute

    def __fastmix_family__(self) -> GaussianGroups:
        return GaussianGroups(
            covariance=form_of(self.covariance_type).name,
            regulariser=prior_of(self, GroupsPrior),
            widest_first=True,
            n_mix=self.n_mix,
            weights_prior=self.weights_prior,
        )
