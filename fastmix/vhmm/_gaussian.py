"""The variational HMM with Gaussian emissions."""

from numpy.typing import ArrayLike

from fastmix._core.covariance import form_of
from fastmix._core.validation import Array, Seed
from fastmix._public import public
from fastmix.base import VariationalBaseHMM
from fastmix.base._attributes import CompactCovars, CovarianceMatrices
from fastmix.base._hooks import store_hmm_arguments
from fastmix.families._bayesian_gaussian import BayesianGaussian
from fastmix.model import _sequences


@public("fastmix.vhmm")
class VariationalGaussianHMM(VariationalBaseHMM):
    """A Gaussian HMM with a Normal-Wishart posterior for each state, which empties unneeded ones.

    Parameters and attributes that are not listed here are those of `fastmix.hmm.GaussianHMM`.
    Scoring and decoding use point estimates. The bound in ``monitor_`` leaves out the constant
    -n_samples * n_features * log(2 pi) / 2.

    Parameters
    ----------
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    startprob_prior, transmat_prior : float or array-like, optional
        Dirichlet concentrations. By default 1 / n_components.
    means_prior : array-like of shape (n_components, n_features), optional
        By default the mean of the data.
    beta_prior : float or array-like of shape (n_components,), optional
        How many rows `means_prior` is worth. By default 1.
    dof_prior : float or array-like of shape (n_components,), optional
        The Wishart's degrees of freedom. By default n_features.
    scale_prior : array-like, optional
        Its inverse scale, in compact form. By default 1e-3 on the diagonal, or less for columns
        in small units.

    Attributes
    ----------
    means_prior_, means_posterior_ : ndarray of shape (n_components, n_features)
    beta_prior_, beta_posterior_ : ndarray of shape (n_components,)
    dof_prior_, dof_posterior_ : ndarray of shape (n_components,), or a float if tied
    scale_prior_, scale_posterior_ : ndarray
    startprob_prior_, startprob_posterior_, transmat_prior_, transmat_posterior_ : ndarray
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

    impute = _sequences.impute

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
