"""The HMM with Gaussian emissions."""

from numpy.typing import ArrayLike

from fastmix._core.covariance import form_of
from fastmix._core.validation import Array, Seed
from fastmix._public import public
from fastmix.base import BaseHMM
from fastmix.base._attributes import CompactCovars, CovarianceMatrices
from fastmix.base._hooks import store_hmm_arguments
from fastmix.families import Gaussian
from fastmix.hmm._priors import GaussianPrior, prior_of
from fastmix.model import _sequences


@public("fastmix.hmm")
class GaussianHMM(BaseHMM):
    """A hidden Markov model with Gaussian emissions.

    Parameters and attributes that are not listed here are those of `fastmix.base.BaseHMM`. The
    emissions' letters are "m" for the means and "c" for the covariances.

    Parameters
    ----------
    covariance_type : {"diag", "full", "tied", "spherical"}, default="diag"
    min_covar : float, optional
        A floor on the variances, or the eigenvalues. By default a search sets one for each column.
    means_prior : float or array-like of shape (n_components, n_features), default=0
    means_weight : float, default=0
        How many rows `means_prior` is worth.
    covars_prior : float or array-like, optional
        Added to every entry of the scatter. By default 1e-2, or less for columns in small units.
        In a search, the default adds nothing to a state of ten rows or more.
    covars_weight : float, default=1
        The prior's degrees of freedom.
    missing : {"error", "marginalize"}, default="error"
        Whether NaN is an error, or a missing value to integrate over.

    Attributes
    ----------
    means_ : ndarray of shape (n_components, n_features)
    covars_ : ndarray of shape (n_components, n_features, n_features)
    data_variances_ : ndarray of shape (n_features,)
        Those of the training data, which set the scale of the defaults.
    variance_floor_ : ndarray of shape (n_features,)
        Only after a search without `min_covar`: the least variance of each column.
    """

    covariance_type: str
    means_: Array

    covars_ = CovarianceMatrices()
    _covars_ = CompactCovars()
    __fastmix_absent__ = (
        "_needs_sufficient_statistics_for_covars",
        "_needs_sufficient_statistics_for_mean",
    )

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
        n_init: int = 1,
        missing: str = "error",
        search: bool = True,
    ) -> None:
        store_hmm_arguments(self, locals())

    impute = _sequences.impute

    def __fastmix_family__(self) -> Gaussian:
        return Gaussian(
            covariance=form_of(self.covariance_type).name,
            regulariser=prior_of(self, GaussianPrior),
            widest_first=True,
        )
