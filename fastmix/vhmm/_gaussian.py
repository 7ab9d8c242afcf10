"""The variational HMM with Gaussian emissions."""

from numpy.typing import ArrayLike

from fastmix._core.covariance import form_of
from fastmix._core.validation import Array, Seed
from fastmix._estimator import sequences
from fastmix._public import public
from fastmix.base import VariationalBaseHMM
from fastmix.base._attributes import CompactCovars, CovarianceMatrices
from fastmix.base._hooks import store_hmm_arguments
from fastmix.families._gaussian.bayesian import BayesianGaussian


@public("fastmix.vhmm")
class VariationalGaussianHMM(VariationalBaseHMM):
    """A Gaussian HMM fitted by variational inference, which empties unneeded states.

    Each state has a Normal-Wishart posterior. Scoring and decoding use point estimates. The bound
    in ``monitor_`` leaves out the constant ``-n_samples * n_features * log(2 pi) / 2``.

    Parameters
    ----------
    n_components : int, default=1
        The most hidden states. The fit empties those that it does not need.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each state, one matrix for all, a diagonal for each, or one variance.
    startprob_prior : float or array-like of shape (n_components,), optional
        The Dirichlet prior's concentrations for the first state. By default 1 / n_components.
    transmat_prior : float or array-like of shape (n_components, n_components), optional
        The same for each row of the transition matrix.
    means_prior : array-like of shape (n_components, n_features), optional
        The prior's centre for the means. By default the mean of the data.
    beta_prior : float or array-like of shape (n_components,), optional
        How many rows `means_prior` is worth. By default 1.
    dof_prior : float or array-like of shape (n_components,), optional
        The Wishart prior's degrees of freedom. By default n_features.
    scale_prior : array-like, optional
        Its inverse scale, in the shape that `covariance_type` gives a mixture's covariances. By
        default 1e-3 on the diagonal, or less for columns in small units.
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
    params : str, default="stmc"
        What `fit` updates: "s" for the start probabilities, "t" for the transitions, "m" for the
        means and "c" for the covariances.
    init_params : str, default="stmc"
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
    startprob_prior_, startprob_posterior_ : ndarray of shape (n_components,)
        Dirichlet concentrations for the first state.
    transmat_prior_, transmat_posterior_ : ndarray of shape (n_components, n_components)
        The same for each row of the transition matrix.
    startprob_, transmat_ : ndarray
        The posterior means.
    means_prior_, means_posterior_ : ndarray of shape (n_components, n_features)
        The centres of the distributions of the means.
    beta_prior_, beta_posterior_ : ndarray of shape (n_components,)
        How many rows each centre is worth.
    dof_prior_, dof_posterior_ : ndarray of shape (n_components,), or a float if tied
        The Wishart distributions' degrees of freedom.
    scale_prior_, scale_posterior_ : ndarray
        Their inverse scales.
    covars_ : ndarray of shape (n_components, n_features, n_features)
        A point estimate of each state's covariance.
    monitor_ : ConvergenceMonitor
        The history of the fit, and whether it converged.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.vhmm import VariationalGaussianHMM
    >>> X = np.random.default_rng(0).normal(np.repeat([2, 8] * 5, 50))[:, None]
    >>> model = VariationalGaussianHMM(4, random_state=0).fit(X)
    >>> np.unique(model.means_[model.predict(X)].round())  # the states in use
    array([2., 8.])
    """

    covariance_type: str
    means_prior: ArrayLike | None
    beta_prior: ArrayLike | None
    dof_prior: ArrayLike | None
    scale_prior: ArrayLike | None
    means_posterior_: Array

    covars_ = CovarianceMatrices()
    _covars_ = CompactCovars()
    __fastmix_absent__ = (
        "_needs_sufficient_statistics_for_covars",
        "_needs_sufficient_statistics_for_mean",
    )

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        means_prior: ArrayLike | None = None,
        beta_prior: ArrayLike | None = None,
        dof_prior: ArrayLike | None = None,
        scale_prior: ArrayLike | None = None,
        algorithm: str = "viterbi",
        random_state: Seed = None,
        n_iter: int = 1000,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        n_init: int = 1,
        missing: str = "error",
        search: bool = True,
    ) -> None:
        store_hmm_arguments(self, locals())

    impute = sequences.impute

    @property
    def means_(self) -> Array:
        """The posterior means, shape (n_components, n_features)."""
        return self.means_posterior_

    def __fastmix_family__(self) -> BayesianGaussian:
        return BayesianGaussian(
            covariance=form_of(self.covariance_type).name,
            widest_first=True,
            means_prior=self.means_prior,
            mean_precision_prior=self.beta_prior,
            dof_prior=self.dof_prior,
            scale_prior=self.scale_prior,
            with_constant=False,
        )
