"""The Student-t mixture, which withstands outliers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core import kmeans, starts
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import GaussianEmission, starting_dof, updated_dof
from fastmix._core.estimator import public
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array, as_positive
from fastmix.mixture._gaussian import GaussianMixture


@public("fastmix.mixture")
class StudentMixture(GaussianMixture):
    """A mixture of multivariate Student-t distributions, fitted by EM.

    Far rows get small weights, so they barely move the means. The k-means start leaves the
    farthest rows out. It takes the parameters of `GaussianMixture`, and has its attributes and
    methods; `covariances_` are the scale matrices, which for dof > 2 are (dof - 2) / dof times
    the covariances.

    Parameters
    ----------
    dof : float or array-like of shape (n_components,), default=4.0
        The degrees of freedom. Fewer give heavier tails.
    fit_dof : bool, default=False
        Whether to learn each component's degrees of freedom, between 0.5 and 1000, from `dof`.

    Attributes
    ----------
    dof_ : ndarray of shape (n_components,)
    """

    dof: ArrayLike
    fit_dof: bool

    _expects_outliers = True

    def __init__(
        self,
        n_components: int = 1,
        *,
        dof: ArrayLike = 4.0,
        fit_dof: bool = False,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | None = None,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        missing: str = "error",
    ) -> None:
        self._store(locals())

    def _initialize(self, data: Data, random_state: np.random.RandomState, thorough: bool) -> None:
        self.dof_ = starting_dof(self.dof, self.n_components)
        super()._initialize(data, random_state, thorough)

    def _cluster(
        self, rows: Dataset, random_state: np.random.RandomState, thorough: bool
    ) -> kmeans.Clustering:
        return starts.trimmed_kmeans(rows, self.n_components, random_state)

    def _update(self, statistics: Statistics) -> float:
        if self.fit_dof:
            self.dof_ = updated_dof(statistics, self._checked_parameters()["dof_"])
        return super()._update(statistics)

    def _checked_parameters(self) -> dict[str, Array]:
        checked = super()._checked_parameters()
        n_components = len(checked["weights_"])
        dof = self.dof_ if hasattr(self, "dof_") else starting_dof(self.dof, n_components)
        return checked | {"dof_": as_positive("dof_", dof, (n_components,))}

    def _emission(self, missing: bool, cushion: Any = 0.0) -> GaussianEmission:
        return self._components(dof=self.dof_, missing=missing, cushion=cushion)

    def _stretch(self, components: Array, random_state: np.random.RandomState) -> Any:
        dof = self._checked_parameters()["dof_"][components]
        return np.sqrt(dof / random_state.chisquare(dof))[:, None]

    def n_parameters(self) -> int:
        """Return the number of free parameters, as `aic` and `bic` count them.

        Returns
        -------
        int
        """
        return super().n_parameters() + len(self.means_) * bool(self.fit_dof)
