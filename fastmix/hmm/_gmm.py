"""The HMM whose states emit mixtures of Gaussians."""

from numpy.typing import ArrayLike

from fastmix._core.covariance import form_of
from fastmix._core.validation import Array, Seed
from fastmix._public import public
from fastmix.base import BaseHMM
from fastmix.base._attributes import CompactCovars
from fastmix.base._hooks import store_hmm_arguments
from fastmix.families._gaussian_groups import GaussianGroups
from fastmix.hmm._priors import GroupsPrior, prior_of
from fastmix.model import _sequences


@public("fastmix.hmm")
class GMMHMM(BaseHMM):
    """A hidden Markov model whose states emit mixtures of Gaussians.

    Parameters and attributes that are not listed here are those of `GaussianHMM`. The letter of
    the mixing weights is "w".

    Parameters
    ----------
    n_mix : int, default=1
        The number of components in each state.
    weights_prior : float or array-like of shape (n_components, n_mix), default=1.0
        Dirichlet concentrations.
    means_prior : float or array-like of shape (n_components, n_mix, n_features), default=0.0
    means_weight : float or array-like of shape (n_components, n_mix), default=0.0
    covars_prior, covars_weight : float or array-like, optional
        For full and tied covariances, an inverse Wishart's scale and degrees of freedom. For
        diagonal and spherical ones, an inverse gamma's shape and scale. By default, flat.
    covariance_type : {"diag", "full", "tied", "spherical"}, default="diag"
        Tied covariances are shared within each state.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components, n_mix)
    means_ : ndarray of shape (n_components, n_mix, n_features)
    covars_ : ndarray
        Of shape (K, M, D, D) if full, (K, D, D) if tied, (K, M, D) if diagonal and (K, M) if
        spherical.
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

    impute = _sequences.impute

    def __fastmix_family__(self) -> GaussianGroups:
        return GaussianGroups(
            covariance=form_of(self.covariance_type).name,
            regulariser=prior_of(self, GroupsPrior),
            widest_first=True,
            n_mix=self.n_mix,
            weights_prior=self.weights_prior,
        )
