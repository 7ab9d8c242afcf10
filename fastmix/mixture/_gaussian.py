"""The Gaussian mixture, fitted by maximum likelihood."""

from numpy.typing import ArrayLike

from fastmix._core.covariance import form_of
from fastmix._core.model import Model
from fastmix._core.parameters import Parameters
from fastmix._core.validation import Array, Seed, as_floats
from fastmix._estimator import rows as _rows
from fastmix._estimator.binding import require
from fastmix._estimator.protocol import store_arguments
from fastmix._public import public
from fastmix.families import Gaussian
from fastmix.mixture._attributes import MixtureBinding
from fastmix.mixture._base import BaseMixture
from fastmix.mixture._fitter import ridge_of
from fastmix.structures import Independent
from fastmix.structures._weights import PaddedWeights

_WEIGHTS_TOLERANCE = 1e-6


@public("fastmix.mixture")
class GaussianMixture(BaseMixture):
    """A Gaussian mixture model (GMM), fitted by expectation-maximisation (EM).

    It gives scikit-learn's components for the same arguments and `random_state`, unless its search
    finds a clearly better fit.

    Parameters
    ----------
    n_components : int, default=1
        The number of components, or clusters.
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
        Of shape (K, D, D) if full, (D, D) if tied, (K, D) if diagonal and (K,) if spherical, for K
        components and D features.
    precisions_, precisions_cholesky_ : ndarray
        Their inverses, and the Cholesky factors of those, in the same shape.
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
    >>> from fastmix.mixture import GaussianMixture
    >>> X = np.random.default_rng(0).normal([0] * 300 + [10] * 100)[:, None]
    >>> model = GaussianMixture(2, random_state=0).fit(X)
    >>> np.sort(model.weights_).round(2)
    array([0.25, 0.75])
    >>> model.means_[model.predict([[9.0]])].round()
    array([[10.]])
    """

    weights_init: ArrayLike | None
    means_init: ArrayLike | None
    precisions_init: ArrayLike | None

    def __init__(
        self,
        n_components: int = 1,
        *,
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
        family = Gaussian(covariance=form_of(self.covariance_type).name, regulariser=ridge_of(self))
        return PointBinding(self, Model(self.n_components, Independent(PaddedWeights()), family))

    def _n_parameters(self) -> int:
        """Count the free parameters. A subclass may override this, as in scikit-learn."""
        require(self, "means_")
        binding = self.__fastmix__()
        return sum(binding.model.n_free(binding).values())

    def n_parameters(self) -> int:
        """Return the number of free parameters, as `aic` and `bic` count them.

        Returns
        -------
        int
        """
        return self._n_parameters()

    aic = _rows.aic
    bic = _rows.bic


class PointBinding(MixtureBinding):
    """The binding of a mixture that takes ``weights_init`` and its like."""

    def given(self, n_columns: int) -> Parameters:
        estimator, given = self.estimator, {}
        form, shape = form_of(estimator.covariance_type), (estimator.n_components,)
        if estimator.weights_init is not None:
            given["weights"] = _checked_weights(estimator.weights_init, shape)
        if estimator.means_init is not None:
            given["means"] = as_floats("means", estimator.means_init, (*shape, n_columns)).copy()
        if estimator.precisions_init is not None:
            name = f"{form.name} precision"
            precisions = as_floats(name, estimator.precisions_init, form.shape(shape, n_columns))
            given["covariances"] = form.precisions(form.checked_factors(name, precisions))
            given["factors"] = form.factors_of_precisions(precisions)
        return given


def _checked_weights(value: ArrayLike, shape: tuple[int]) -> Array:
    weights = as_floats("weights", value, shape).copy()
    if weights.min() < 0 or weights.max() > 1:
        raise ValueError(
            "The parameter 'weights' should be in the range [0, 1], but got "
            f"min value {weights.min():.5f}, max value {weights.max():.5f}"
        )
    if abs(weights.sum() - 1) > _WEIGHTS_TOLERANCE:
        raise ValueError(
            "The parameter 'weights' should be normalized, but got "
            f"sum(weights) = {weights.sum():.5f}"
        )
    return weights
