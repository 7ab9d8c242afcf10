"""The Gaussian mixture with conjugate priors, fitted by variational inference."""

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.covariance import form_of
from fastmix._core.model import Model, Step
from fastmix._core.validation import Array, Seed, check_number, check_option
from fastmix._public import public
from fastmix.families._regularisers import Ridge
from fastmix.mixture._attributes import MixtureBinding
from fastmix.mixture._base import BaseMixture
from fastmix.mixture._posterior import BayesianComponents
from fastmix.model._binding import require
from fastmix.model._input import read_data
from fastmix.model._protocol import store_arguments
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
    """A Gaussian mixture with a posterior over its parameters, which empties unneeded components.

    It gives scikit-learn's components for the same arguments and `random_state`, unless its
    search finds a clearly better fit, which may weaken a default prior that outweighs a cluster.
    Parameters and attributes that are not listed here are those of `GaussianMixture`.

    Parameters
    ----------
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior : float, optional
        Smaller values favour fewer components. By default 1 / n_components.
    mean_precision_prior : float, optional
        How many rows `mean_prior` is worth. By default 1.
    mean_prior : array-like of shape (n_features,), optional
        By default the mean of the data.
    degrees_of_freedom_prior : float, optional
        Of the Wishart prior. By default n_features.
    covariance_prior : float or array-like, optional
        Shaped like one component's covariance. By default that of the data.

    Attributes
    ----------
    weight_concentration_ : ndarray of shape (n_components,), or a pair of them for the process
    mean_precision_ : ndarray of shape (n_components,)
    degrees_of_freedom_ : ndarray of shape (n_components,), or a float if tied
    lower_bound_ : float
        The variational bound after the last M-step, as a total and without its constants.
    weight_concentration_prior_, mean_precision_prior_, degrees_of_freedom_prior_ : float
    mean_prior_, covariance_prior_ : ndarray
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
        reg_covar: float | None = None,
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
            regulariser=Ridge(self.reg_covar),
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
