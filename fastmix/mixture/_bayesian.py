"""The Gaussian mixture with conjugate priors, fitted by variational inference."""

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.covariance import form_of
from fastmix._core.model import Model, Step
from fastmix._core.validation import Array, Seed, check_number, check_option
from fastmix._estimator.binding import require
from fastmix._estimator.input import read_data
from fastmix._estimator.protocol import store_arguments
from fastmix._public import public
from fastmix.mixture._attributes import MixtureBinding
from fastmix.mixture._base import BaseMixture
from fastmix.mixture._fitter import ridge_of
from fastmix.mixture._posterior import BayesianComponents
from fastmix.structures import Independent
from fastmix.structures._weights import DirichletWeights, StickBreakingWeights

_WEIGHTS = {"dirichlet_process": StickBreakingWeights, "dirichlet_distribution": DirichletWeights}


class BayesianBinding(MixtureBinding):
    """The binding of a Bayesian mixture, with the two parts of its posterior."""

    keeps_float32 = False

    def __init__(
        self, estimator: BaseMixture, weights: DirichletWeights, components: BayesianComponents
    ) -> None:
        structure = Independent(weights, with_entropy=True)
        super().__init__(estimator, Model(estimator.n_components, structure, components))
        self.weights, self.components = weights, components

    def lower_bound(self, step: Step) -> float:
        normalisers = (part.log_normaliser(step.after) for part in (self.weights, self.components))
        return step.statistics.entropy + sum(normalisers)


@public("fastmix.mixture")
class BayesianGaussianMixture(BaseMixture):
    """A Gaussian mixture fitted by variational inference, which empties unneeded components.

    It gives scikit-learn's components for the same arguments and `random_state`, unless its search
    finds a clearly better fit, which may weaken a default prior that outweighs a cluster.

    Parameters
    ----------
    n_components : int, default=1
        The most components. Give more than you expect, and the fit empties the spare ones.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one matrix for all, a diagonal for each, or one variance.
    tol : float, default=1e-3
        The fit stops when the lower bound changes by less than this.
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
    weight_concentration_prior_type : str, default="dirichlet_process"
        The prior on the weights: "dirichlet_process" or "dirichlet_distribution".
    weight_concentration_prior : float, optional
        Smaller values favour fewer components. By default 1 / n_components.
    mean_precision_prior : float, optional
        How many rows `mean_prior` is worth. By default 1.
    mean_prior : array-like of shape (n_features,), optional
        The prior's centre for the means. By default the mean of the data.
    degrees_of_freedom_prior : float, optional
        The Wishart prior's degrees of freedom. By default n_features.
    covariance_prior : float or array-like, optional
        Its inverse scale, shaped like one component's covariance. By default that of the data.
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
    weight_concentration_ : ndarray of shape (n_components,), or a pair of them
        The weights' posterior: a Dirichlet's concentrations, or the process's two Beta parameters.
    mean_precision_ : ndarray of shape (n_components,)
        How many rows each posterior mean is worth.
    degrees_of_freedom_ : ndarray of shape (n_components,), or a float if tied
        The Wishart posteriors' degrees of freedom.
    weight_concentration_prior_, mean_precision_prior_, degrees_of_freedom_prior_ : float
        The priors that were used.
    mean_prior_, covariance_prior_ : ndarray
        The same for the means and the covariances.
    converged_ : bool
        Whether the fit converged within `max_iter`.
    n_iter_ : int
        The number of iterations of the fit that was kept.
    lower_bound_ : float
        The variational bound after the last M-step, as a total and without its constants.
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
    >>> from sklearn.datasets import make_blobs
    >>> from fastmix.mixture import BayesianGaussianMixture
    >>> X, _ = make_blobs(1000, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
    >>> BayesianGaussianMixture(n_components=8, random_state=0).fit(X).n_active_components()
    3
    """

    weight_concentration_prior_type: str
    weight_concentration_prior: float | None
    mean_precision_prior: float | None
    mean_prior: ArrayLike | None
    degrees_of_freedom_prior: float | None
    covariance_prior: ArrayLike | None

    __fastmix_absent__ = (
        "_check_means_parameters",
        "_check_precision_parameters",
        "_check_weights_parameters",
        "_checkcovariance_prior_parameter",
        "_estimate_means",
        "_estimate_precisions",
        "_estimate_weights",
        "_estimate_wishart_diag",
        "_estimate_wishart_full",
        "_estimate_wishart_spherical",
        "_estimate_wishart_tied",
    )

    def __init__(
        self,
        *,
        n_components: int = 1,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | None = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: ArrayLike | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        missing: str = "error",
        search: bool | str = True,
    ) -> None:
        store_arguments(self, locals())

    def __fastmix__(self) -> BayesianBinding:
        kind = self.weight_concentration_prior_type
        check_option("weight_concentration_prior_type", kind, _WEIGHTS)
        weights = _WEIGHTS[kind](
            prior=self.weight_concentration_prior, prior_name="weight_concentration_prior"
        )
        components = BayesianComponents(
            covariance=form_of(self.covariance_type).name,
            regulariser=ridge_of(self),
            means_prior=self.mean_prior,
            mean_precision_prior=self.mean_precision_prior,
            dof_prior=self.degrees_of_freedom_prior,
            scale_prior=self.covariance_prior,
        )
        return BayesianBinding(self, weights, components)

    def score_predictive(self, X: ArrayLike) -> Array:
        """Return each row's log-density under the posterior predictive distribution.

        Unlike `score_samples`, it is a proper density, and widens where the fit saw few rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        require(self, "weights_")
        binding = self.__fastmix__()
        return binding.components.predictive_scores(binding, read_data(self, X, sequential=False))

    def credible_intervals(self, level: float = 0.95) -> dict[str, Array]:
        """Return central credible intervals for the weights and the means.

        Variational posteriors are too narrow where components overlap.

        Parameters
        ----------
        level : float, default=0.95
            The probability inside each interval.

        Returns
        -------
        dict
            ``"weights"`` has shape (n_components, 2), and ``"means"`` has shape
            (n_components, n_features, 2). The last axis holds the lower and the upper end.
        """
        check_number("level", level, positive=True)
        if level >= 1:
            raise ValueError(f"level must lie between 0 and 1, got {level!r}.")
        binding, levels = self.__fastmix__(), np.array([1 - level, 1 + level]) / 2
        return {
            "weights": binding.weights.quantiles(binding, levels),
            "means": binding.components.mean_quantiles(binding, levels),
        }

    def n_active_components(self, min_share: float = 0.01) -> int:
        """Return the number of components in use.

        Parameters
        ----------
        min_share : float, default=0.01
            The share of the training rows that a component must explain to count.

        Returns
        -------
        int
        """
        check_number("min_share", min_share)
        binding = self.__fastmix__()
        counts = binding["mean precisions"] - binding["mean precisions prior"]
        return int((counts > min_share * counts.sum()).sum())
