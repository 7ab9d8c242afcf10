"""The multivariate Student-t family, which withstands outliers."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import digamma

from fastmix._core import charts, starts
from fastmix._core.dataset import Data, Dataset
from fastmix._core.gaussian_emission import GaussianEmission
from fastmix._core.independent import Assignment
from fastmix._core.kmeans import Clustering
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import STATES, Layout, Parameters, Positive, Role
from fastmix._core.parts import Frozen, Sampler, Start
from fastmix._core.statistics import NO_DATA, Summary
from fastmix._core.validation import Array, as_positive, broadcast
from fastmix._kernels import kernels
from fastmix._public import public
from fastmix.families._gaussian.family import Gaussian
from fastmix.families._special import gamma_shape

DOF_RANGE = (0.5, 1000.0)
_LEAST_GAP = 1e-6  # of log(x) - digamma(x); its root lies far above the range


class Dof(Positive):
    """Degrees of freedom, for which the ends of `DOF_RANGE` are bounds."""

    def chart(self, array: Array) -> charts.Chart:
        return charts.entrywise(array, room=array * ~np.isin(array, DOF_RANGE))


@public("fastmix.families")
@dataclasses.dataclass(kw_only=True)
class Student(Gaussian):
    """The multivariate Student-t distribution, for real values with heavy tails or outliers.

    Its parameters are "means", the scale matrices "covariances" and the degrees of freedom "dof".

    Parameters
    ----------
    columns : str, int or list of those, optional
        The columns to model, by name or position. By default, all that nothing else uses.
    covariance : str, default="full"
        "full", "tied", "diag" or "spherical", or one of mclust's 14 codes from "EII" to "VVV".
    rank : None
        Must be None, because only `Gaussian` has factors.
    inputs : str, int or list of those, optional
        Columns on which each state's means depend linearly. With inputs or lags, "intercepts" and
        "coefficients" take the place of "means".
    offset : str or int, optional
        A column that is added to each state's means, with no coefficient.
    shared : str, int or list of those, optional
        Those of the inputs whose coefficients are the same in all the states.
    lags : int, default=0
        In an HMM, the order of an autoregression on earlier rows of the family's own columns.
    dof : float or array-like of shape (n_components,), default=4.0
        The degrees of freedom. Fewer give heavier tails.
    fit_dof : bool, default=False
        Whether `dof` is only a start, from which each state learns its own.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import Mixture
    >>> from fastmix.families import Student
    >>> centres = np.repeat([[5], [20]], 300, axis=0)
    >>> X = centres + np.random.default_rng(0).standard_t(3, size=centres.shape)
    >>> model = Mixture(2, Student(dof=3), random_state=0).fit(X)
    >>> model.parameters_["means"].ravel().round()
    array([ 5., 20.])
    """

    dof: ArrayLike = 4.0
    fit_dof: bool = False

    @property
    def is_heavy_tailed(self) -> bool:
        return True

    def layout(self) -> Layout:
        role = Role.LEARNED if self.fit_dof else Role.FIXED
        return super().layout() | {"dof": Dof((STATES,), role)}

    def numbers_states(self) -> bool:
        return len(np.unique(self.dof)) > 1

    def defaults(self, data: Data, n_states: int) -> Parameters:
        return {**super().defaults(data, n_states), "dof": self.first_dof(n_states)}

    def first_dof(self, n_states: int) -> Array:
        """Return the checked setting `dof`, for each state."""
        return as_positive("dof", broadcast("dof", self.dof, (n_states,)), (n_states,))

    def _dof(self, parameters: Parameters) -> Array:
        if "dof" in parameters:
            return parameters["dof"]
        return self.first_dof(len(parameters["means"]))

    def column_variances(self, data: Data) -> Array:
        return starts.robust_variances(data)

    def cluster(
        self, rows: Dataset, n_clusters: int, random_state: np.random.RandomState, restart: int
    ) -> Clustering:
        return starts.trimmed_kmeans(rows, n_clusters, random_state, n_init=1 if restart else 3)

    def first_covariances(
        self, parameters: Parameters, clusters: Clustering | None, start: Start
    ) -> Parameters:
        # Outliers would swamp the overall spread.
        return super().first_covariances(parameters, clusters or self.clusters(start), start)

    def pack(self, parameters: Parameters, *, missing: bool) -> GaussianEmission:
        means, factors = parameters["means"], self.factors(parameters)
        dof = self._dof(parameters)
        return GaussianEmission(self.form, means, factors, dof=dof, missing=missing)

    def compiled(
        self, parameters: Parameters, frozen: Frozen, *, missing: bool
    ) -> kernels.CompiledGaussian | None:
        if type(self) is not Student or self.fit_dof:
            return None
        dof = np.ascontiguousarray(self._dof(parameters))
        return self.compiled_components(parameters, frozen, missing=missing, dof=dof)

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Summary:
        if assignment.states is not None and assignment.rows.accept != "missing":
            is_typical = starts.typical_rows(assignment.rows.X, assignment.states)
            assignment = assignment._replace(states=np.where(is_typical, assignment.states, -1))
        return super().summarise(parameters, assignment)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        updated = super().update(parameters, summary, frozen)
        # A start's clusters say nothing of tails.
        if not self.fit_dof or "dof" in frozen or "tails" not in summary:
            return updated
        return {**updated, "dof": _best_dof(summary["counts"], summary["tails"], parameters["dof"])}

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        gradient = super().gradient(parameters, summary)
        half = self._dof(parameters) / 2
        slopes = summary["counts"] * (np.log(half) + 1 - digamma(half)) + summary["tails"]
        return {**gradient, "dof": slopes / 2}

    def located(self, parameters: Parameters, centres: Array, scales: Array) -> Marginal:
        return stats.t(self._dof(parameters), centres, scales)

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        half = self._dof(parameters) / 2
        tails = counts * (digamma(half) - np.log(half) - 1)
        return super().implied_summary(parameters, counts) | {"tails": tails}

    def sampler(self, parameters: Parameters) -> Sampler:
        means, colour, dof = parameters["means"], self.colouring(parameters), self._dof(parameters)

        def draw(states: int | Array, random_state: np.random.RandomState) -> Array:
            centres = means[states]
            noise = colour(states, random_state.standard_normal(centres.shape))
            stretch = np.sqrt(dof[states] / random_state.chisquare(dof[states]))
            return centres + noise * stretch[..., None]

        return draw


def _best_dof(counts: Array, tails: Array, previous: Array) -> Array:
    """Return the degrees of freedom that maximise the expected log-likelihood.

    `tails` are the sums of E[log u - u] over the rows' Student weights u.
    """
    seen = counts > NO_DATA
    gap = np.maximum(-1 - tails / np.where(seen, counts, np.inf), _LEAST_GAP)
    return np.where(seen, np.clip(2 * gamma_shape(gap), *DOF_RANGE), previous)
