"""The HMM with Student-t emissions, which withstands outliers."""

from numpy.typing import ArrayLike

from fastmix._core.covariance import form_of
from fastmix._core.validation import Array, Seed
from fastmix._public import public
from fastmix.base import BaseHMM
from fastmix.base._attributes import CompactCovars, CovarianceMatrices
from fastmix.base._hooks import store_hmm_arguments
from fastmix.families import Student
from fastmix.hmm._priors import GaussianPrior, prior_of
from fastmix.model import _sequences


@public("fastmix.hmm")
class StudentHMM(BaseHMM):
    """A hidden Markov model with multivariate Student-t emissions.

    Far rows get small weights, so they barely move the means or force a change of state. The
    k-means start leaves the farthest rows out. It takes the parameters of `GaussianHMM`, and has
    its attributes and methods; ``covars_`` are the scale matrices.

    Parameters
    ----------
    dof : float or array-like of shape (n_components,), default=4.0
        The degrees of freedom. Fewer give heavier tails.
    fit_dof : bool, default=False
        Whether to learn each state's degrees of freedom, between 0.5 and 1000, from `dof`.

    Attributes
    ----------
    dof_ : ndarray of shape (n_components,)
        Learned values start afresh when the covariances do.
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

    impute = _sequences.impute

    def __fastmix_family__(self) -> Student:
        return Student(
            covariance=form_of(self.covariance_type).name,
            regulariser=prior_of(self, GaussianPrior),
            widest_first=True,
            dof=self.dof,
            fit_dof=self.fit_dof,
        )
