"""The Student-t mixture, which withstands outliers."""

from numpy.typing import ArrayLike

from fastmix._core.covariance import form_of
from fastmix._core.model import Model
from fastmix._core.validation import Seed
from fastmix._estimator.protocol import store_arguments
from fastmix._public import public
from fastmix.families import Student
from fastmix.mixture._attributes import MixtureBinding
from fastmix.mixture._fitter import ridge_of
from fastmix.mixture._gaussian import GaussianMixture, PointBinding
from fastmix.structures import Independent
from fastmix.structures._weights import PaddedWeights


@public("fastmix.mixture")
class StudentMixture(GaussianMixture):
    """A mixture of multivariate Student-t distributions, which is robust to outliers.

    It is fitted by EM. Far rows get small weights, so they barely move the means, and the k-means
    initialisation leaves the farthest rows out.

    Parameters
    ----------
    n_components : int, default=1
        The number of components, or clusters.
    dof : float or array-like of shape (n_components,), default=4.0
        The degrees of freedom. Fewer give heavier tails.
    fit_dof : bool, default=False
        Whether to learn the degrees of freedom, between 0.5 and 1000, starting from `dof`.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one matrix for all, a diagonal for each, or one variance.
    tol : float, default=1e-3
        EM stops when the mean log-likelihood changes by less than this. A fit that the search has
        repaired converges further.
    reg_covar : float or None, default=1e-6
        Added to each variance. The default is reduced where it would swamp the data. None is the
        default, scaled down for every column whose variance is below 0.01.
    max_iter : int, default=100
        The most iterations in one run. Below 10 there is no search.
    n_init : int, default=1
        The number of initialisations, of which the best is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How to initialise: from k-means clusters, from its seeds alone, from random responsibilities
        or from random rows.
    weights_init : array-like of shape (n_components,), optional
        Initial weights, which sum to one.
    means_init : array-like of shape (n_components, n_features), optional
        Initial means.
    precisions_init : array-like, optional
        Initial inverse covariances, shaped like ``covariances_``.
    random_state : int or RandomState, optional
        The seed for initialisation and sampling. An integer makes results repeatable.
    warm_start : bool, default=False
        Whether `fit` continues from the fitted parameters.
    verbose : int, default=0
        1 prints each initialisation and iteration, and 2 adds the time and the change in the bound.
    verbose_interval : int, default=10
        The number of iterations between messages.
    missing : {"error", "marginalize"}, default="error"
        Whether NaN is an error, or a missing value to integrate over.
    search : bool or "likelihood", default=True
        Whether to repair the fit where there is evidence of a gross fault. "likelihood"
        looks for the highest likelihood, even where that makes worse clusters.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        Each component's share of the rows.
    means_ : ndarray of shape (n_components, n_features)
        Each component's mean.
    covariances_ : ndarray
        The scale matrices, which for dof > 2 are (dof - 2) / dof times the covariances. Of shape
        (K, D, D) if full, (D, D) if tied, (K, D) if diagonal and (K,) if spherical, for K
        components and D features.
    precisions_, precisions_cholesky_ : ndarray
        Their inverses, and the Cholesky factors of those, in the same shape.
    dof_ : ndarray of shape (n_components,)
        Each component's degrees of freedom.
    converged_ : bool
        Whether the fit converged within `max_iter`.
    n_iter_ : int
        The number of iterations of the fit that was kept.
    lower_bound_ : float
        The mean log-likelihood before the last M-step.
    lower_bounds_ : list of float
        The same for each iteration.
    reg_covar_ : ndarray of shape (n_features,)
        What was added to each column's variances, at the most.
    variance_floor_ : ndarray of shape (n_features,)
        Only with ``search="likelihood"``: the least variance of each column.
    statistics_ : dict
        The sufficient statistics from which `partial_fit` continues.
    n_features_in_ : int
        The number of columns in the training data.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, after fitting a data frame.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.mixture import StudentMixture
    >>> X = np.random.default_rng(0).normal([5] * 200 + [15] * 200)[:, None]
    >>> X[:3] = [[900], [-700], [400]]  # outliers
    >>> np.sort(StudentMixture(2, random_state=0).fit(X).means_[:, 0]).round()
    array([ 5., 15.])
    """

    dof: ArrayLike
    fit_dof: bool

    def __init__(
        self,
        n_components: int = 1,
        *,
        dof: ArrayLike = 4.0,
        fit_dof: bool = False,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | None = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        missing: str = "error",
        search: bool | str = True,
    ) -> None:
        store_arguments(self, locals())

    def __fastmix__(self) -> MixtureBinding:
        family = Student(
            covariance=form_of(self.covariance_type).name,
            regulariser=ridge_of(self),
            dof=self.dof,
            fit_dof=self.fit_dof,
        )
        return PointBinding(self, Model(self.n_components, Independent(PaddedWeights()), family))
