"""HMMs that emit rows of counts."""

from numpy.typing import ArrayLike

from fastmix._core.validation import Array, Seed
from fastmix._public import public
from fastmix.base import BaseHMM
from fastmix.base._hooks import store_hmm_arguments
from fastmix.families import Multinomial, Poisson
from fastmix.model import _sequences


@public("fastmix.hmm")
class MultinomialHMM(BaseHMM):
    """A hidden Markov model that emits counts of each symbol in a number of trials.

    Parameters and attributes that are not listed here are those of `fastmix.base.BaseHMM`. The
    emissions' letter is "e".

    Parameters
    ----------
    n_trials : int or array-like of shape (n_samples,), optional
        What each training row sums to. By default, anything.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (n_components, n_features)
    n_trials_ : int or None
        What every training row summed to, if they agreed. `sample` falls back on it.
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

    def __fastmix_family__(self) -> Multinomial:
        return Multinomial(n_trials=self.n_trials)


@public("fastmix.hmm")
class PoissonHMM(BaseHMM):
    """A hidden Markov model that emits independent Poisson counts.

    Parameters and attributes that are not listed here are those of `fastmix.base.BaseHMM`. The
    emissions' letter is "l".

    Parameters
    ----------
    lambdas_prior, lambdas_weight : float or array-like, default=0.0
        A gamma prior: the total count seen in a number of imagined rows, and that number.
    missing : {"error", "marginalize"}, default="error"
        Whether NaN is an error, or a count that was not taken.

    Attributes
    ----------
    lambdas_ : ndarray of shape (n_components, n_features)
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

    impute = _sequences.impute

    def __fastmix_family__(self) -> Poisson:
        return Poisson(prior_total=self.lambdas_prior, prior_rows=self.lambdas_weight)
