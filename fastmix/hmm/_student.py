"""The HMM with Student-t emissions, which withstands outliers."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core import kmeans, starts
from fastmix._core.dataset import Dataset
from fastmix._core.emissions import GaussianEmission, starting_dof, updated_dof
from fastmix._core.estimator import public
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array, as_positive
from fastmix.base._parameters import Fitting, Sampler
from fastmix.hmm._gaussian import GaussianHMM


@public("fastmix.hmm")
class StudentHMM(GaussianHMM):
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

    dof: Any
    fit_dof: bool

    _expects_outliers = True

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
        random_state: Any = None,
        n_iter: int = 10,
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
    ) -> None:
        self._store(locals())

    def _dof(self) -> Array:
        if not hasattr(self, "dof_"):
            return starting_dof(self.dof, self.n_components)
        return as_positive("dof_", self.dof_, self._lead)

    def _init_emission(self, fitting: Fitting) -> None:
        if "c" in self.init_params or not hasattr(self, "dof_"):
            self.dof_ = starting_dof(self.dof, self.n_components)
        super()._init_emission(fitting)

    def _cluster(self, rows: Dataset, fitting: Fitting) -> kmeans.Clustering:
        n_init = 1 if fitting.restart else 3
        return starts.trimmed_kmeans(rows, self.n_components, fitting.random_state, n_init)

    def _emission(self, missing: bool) -> GaussianEmission:
        return self._components(missing, dof=self._dof())

    def _update_emission(self, statistics: Statistics) -> None:
        super()._update_emission(statistics)
        if self.fit_dof:
            self.dof_ = updated_dof(statistics, self._dof())

    def _emission_sampler(self) -> Sampler:
        gaussian, means, dof = super()._emission_sampler(), np.asarray(self.means_), self._dof()

        def draw(state: int, random_state: np.random.RandomState) -> Array:
            noise = gaussian(state, random_state) - means[state]
            return means[state] + noise * math.sqrt(dof[state] / random_state.chisquare(dof[state]))

        return draw

    def _count_emission_parameters(self) -> dict[str, int]:
        counts = super()._count_emission_parameters()
        return counts | {"c": counts["c"] + self.n_components * bool(self.fit_dof)}
