"""The Student-t mixture, which withstands outliers."""

from numpy.typing import ArrayLike

from fastmix._core.covariance import form_of
from fastmix._core.model import Model
from fastmix._core.validation import Seed
from fastmix._public import public
from fastmix.families import Student
from fastmix.families._regularisers import Ridge
from fastmix.mixture._attributes import MixtureBinding
from fastmix.mixture._gaussian import GaussianMixture, PointBinding
from fastmix.model._protocol import store_arguments
from fastmix.structures import Independent
from fastmix.structures._weights import PaddedWeights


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
            regulariser=Ridge(self.reg_covar),
            dof=self.dof,
            fit_dof=self.fit_dof,
        )
        return PointBinding(self, Model(self.n_components, Independent(PaddedWeights()), family))
