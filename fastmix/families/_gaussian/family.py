"""The Gaussian family."""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from fastmix._core import starts
from fastmix._core.covariance import Form
from fastmix._core.dataset import Data, Dataset
from fastmix._core.gaussian_emission import NARROW, GaussianEmission, MomentsAbout, normalisers
from fastmix._core.independent import Assignment, overall_moments
from fastmix._core.kmeans import Clustering
from fastmix._core.marginals import Marginal, Normal
from fastmix._core.parameters import (
    COLUMNS,
    STATES,
    Layout,
    Parameters,
    PrecisionFactor,
    Real,
    Shape,
)
from fastmix._core.parts import Batch, Family, Frozen, Regressors, Sampler, Start
from fastmix._core.sampling import Transform
from fastmix._core.statistics import Moments, Summary, add_spread
from fastmix._core.validation import Array, check_integer
from fastmix._kernels import kernels
from fastmix._public import public
from fastmix.families._coefficients import Regressible
from fastmix.families._floors import constant_columns, revised_floors, with_first_values
from fastmix.families._gaussian.covariance_models import FACTOR, CovarianceModel, covariance_model
from fastmix.families._gaussian.factor_analyser import FactorAnalyser
from fastmix.families._gaussian.guard import GaussianGuard
from fastmix.families._regression import LinearRegression
from fastmix.families._regularisers import DEFAULT_RIDGE, FLOOR, TRUSTED_ROWS, Prior, Regulariser


@public("fastmix.families")
@dataclasses.dataclass(kw_only=True)
class Gaussian(Regressible):
    """The multivariate normal distribution, with the parameters "means" and "covariances".

    Parameters
    ----------
    columns : str, int or list of those, optional
        The columns to model, by name or position. By default, all that nothing else uses.
    covariance : str, default="full"
        "full", "tied", "diag" or "spherical"; one of mclust's 14 codes from "EII" to "VVV", whose
        letters say whether volume, shape and orientation are equal, variable or the identity; or
        "factor", for which "loadings" and "noise" take the place of "covariances".
    rank : int, optional
        The number of factors in each state, which ``covariance="factor"`` needs.
    inputs : str, int or list of those, optional
        Columns on which each state's means depend linearly. With inputs or lags, "intercepts" and
        "coefficients" take the place of "means".
    offset : str or int, optional
        A column that is added to each state's means, with no coefficient.
    shared : str, int or list of those, optional
        Those of the inputs whose coefficients are the same in all the states.
    lags : int, default=0
        In an HMM, the order of an autoregression on earlier rows of the family's own columns.
        The lags' coefficients follow those of the inputs, lag by lag.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import Mixture
    >>> from fastmix.families import Gaussian
    >>> X = np.random.default_rng(0).normal([[1, 2]] * 200 + [[7, 9]] * 200)
    >>> model = Mixture(2, Gaussian(covariance="diag"), random_state=0).fit(X)
    >>> model.parameters_["means"].round()
    array([[1., 2.],
           [7., 9.]])
    """

    covariance: str = "full"
    rank: int | None = None
    lags: int = 0
    regulariser: Regulariser = dataclasses.field(default_factory=Prior, repr=False)
    # Whether diagonal components draw their widest column first, as NumPy's multivariate_normal
    # does. It changes only which numbers a seed gives.
    widest_first: bool = dataclasses.field(default=False, repr=False)

    component_shape: ClassVar[Shape] = (STATES,)

    @property
    def covariance_model(self) -> CovarianceModel:
        """How the covariances are stored, counted and estimated."""
        return covariance_model(self.covariance)

    @property
    def form(self) -> Form:
        """The form of the covariances."""
        return covariance_model(self.covariance).form

    def reads_one_column(self) -> bool:
        return False

    def resolved(self, *, n_columns: int, regressors: Regressors, n_categories: int) -> Family:
        if self.covariance == FACTOR:
            return self._factor_analyser(n_columns)
        if self.rank is not None:
            raise ValueError(f"rank is only for covariance='factor', not {self.covariance!r}.")
        if regressors.is_empty and not self.lags:
            return self
        return LinearRegression(
            noise=self,
            cross=self.form.cross,
            n_columns=n_columns,
            n_inputs=regressors.n_inputs + regressors.has_offset,
            shared=regressors.shared,
            offset_at=(regressors.n_inputs,) * regressors.has_offset,
        )

    def _factor_analyser(self, n_columns: int) -> FactorAnalyser:
        if self.is_heavy_tailed:
            raise ValueError("covariance='factor' is for Gaussian only: its noise has no tails.")
        if self.is_regression() or self.lags:
            raise ValueError(
                "covariance='factor' cannot have inputs or lags, or an offset: a regression needs "
                "the products of all pairs of columns, which factors avoid."
            )
        check_integer("With covariance='factor', rank", self.rank, 1)
        assert self.rank is not None
        if self.rank >= n_columns:
            raise ValueError(f"rank must be below the {n_columns} columns, got {self.rank}.")
        diagonal = dataclasses.replace(self, covariance="diag", rank=None)
        return FactorAnalyser(diagonal=diagonal, rank=int(self.rank))

    def layout(self) -> Layout:
        return _layout(self.covariance_model, self.component_shape) | self.regulariser.layout()

    def defaults(self, data: Data, n_states: int) -> Parameters:
        defaults = self.regulariser.defaults(self.form, self.column_variances(data))
        return {**defaults, **self.covariance_model.floors_for(self.regulariser, data)}

    def column_variances(self, data: Data) -> Array:
        """Return the variances that scale the defaults."""
        return data.variances

    def start(self, given: Parameters, start: Start) -> Parameters:
        """Start from k-means centres, and the spread within their clusters."""
        found, clusters = {}, None
        if "means" not in given:
            clusters = self.clusters(start)
            found["means"] = self.first_means(given, clusters, start)
        if "covariances" not in given:
            found.update(self.first_covariances({**given, **found}, clusters, start))
        return found

    def clusters(self, start: Start) -> Clustering:
        """Cluster the rows into states."""
        return starts.clusters(
            start.data, start.n_states, start.random_state, start.restart, method=self.cluster
        )

    def cluster(
        self, rows: Dataset, n_clusters: int, random_state: np.random.RandomState, restart: int
    ) -> Clustering:
        """Cluster complete rows in memory."""
        return starts.varied_kmeans(rows, n_clusters, random_state, restart)

    def first_means(self, given: Parameters, clusters: Clustering, start: Start) -> Array:
        """Return the means of a start."""
        return clusters.centres

    def first_covariances(
        self, parameters: Parameters, clusters: Clustering | None, start: Start
    ) -> Parameters:
        """Return covariances that all equal the spread within `clusters`, or else overall."""
        if clusters is None:
            moments = overall_moments(start.data, self.form.cross)
        else:
            moments = clusters.moments(self.form.cross)
        scatter = self.form.pool(moments.scatter.sum(axis=0, keepdims=True))
        pooled = scatter / unbiased_count(moments.weights.sum())
        shape = parameters["means"].shape
        return self.regulariser.first_covariances(parameters, self.form, pooled, shape)

    def factors(self, parameters: Parameters) -> Array:
        """Return the upper Cholesky factors of the precisions."""
        if "factors" in parameters:
            return parameters["factors"]
        return self.form.factors(parameters["covariances"])

    def pack(self, parameters: Parameters, *, missing: bool) -> GaussianEmission:
        means = parameters["means"]
        return GaussianEmission(self.form, means, self.factors(parameters), missing=missing)

    def score_offsets(self, parameters: Parameters, n_columns: int) -> Array | float:
        """Return what `pack` adds to each component's Gaussian log-density."""
        return 0.0

    def pack_expected(self, parameters: Parameters, *, missing: bool) -> GaussianEmission:
        emission = self.pack(parameters, missing=missing)
        emission.added_scatter = self.regulariser.least_scatter(parameters, self.form)
        return emission

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Summary:
        means = parameters["means"]
        if assignment.rows.accept == "missing":
            return super().summarise(parameters, assignment)
        return assignment.summary(MomentsAbout(means, self.form.cross))

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        weights, means, scatter = summary["moments"]
        weights, means, scatter, counts = self.rule(parameters, means.shape, frozen).apply(
            summary["counts"], weights, means, scatter, parameters.get("means")
        )
        if "covariances" in frozen:
            return {"means": means}
        centred = {**parameters, "means": means}
        found = self.covariance_model.estimate(self.regulariser, centred, scatter, counts, weights)
        return {"means": means, **found}

    def rule(
        self, parameters: Parameters, shape: tuple[int, ...], frozen: Frozen
    ) -> kernels.GaussianUpdate:
        """Return the M-step for means of that shape, as far as the covariances' scatter."""
        form, regulariser = self.form, self.regulariser
        added, imagined = regulariser.pseudo_rows(parameters, form, shape)
        return kernels.GaussianUpdate(
            form=form.name,
            means=regulariser.mean_prior(shape).rule(shape, frozen="means" in frozen),
            ridge=regulariser.ridge(parameters),
            added=added,
            imagined=imagined,
            trusted_count=TRUSTED_ROWS if regulariser.is_fading(parameters) else 0,
        )

    def compiled(
        self, parameters: Parameters, frozen: Frozen, *, missing: bool
    ) -> kernels.CompiledGaussian | None:
        if type(self) is not Gaussian:
            return None
        return self.compiled_components(parameters, frozen, missing=missing)

    def compiled_components(
        self,
        parameters: Parameters,
        frozen: Frozen,
        *,
        missing: bool,
        dof: Array | None = None,
        mixing: kernels.CompiledTable | None = None,
    ) -> kernels.CompiledGaussian | None:
        """Do `compiled`, for components that may have `dof`, or be several to a state."""
        form, shape = self.form, parameters["means"].shape
        if form.name == "tied" and shape[-1] > NARROW:  # the loop takes no short cut for it
            return None
        if (in_loop := self.covariance_model.in_loop(self.regulariser, parameters)) is None:
            return None
        constraint, soundness = in_loop
        return kernels.CompiledGaussian(
            self.rule(parameters, shape, frozen),
            normalisers=normalisers(shape[-1], dof, missing),
            dof=dof,
            mixing=mixing,
            added_scatter=self.regulariser.least_scatter(parameters, form),
            frozen_covariances="covariances" in frozen,
            constraint=constraint,
            **soundness._asdict(),
        )

    def derived(self, parameters: Parameters) -> Parameters:
        return {"factors": self.factors(parameters)}

    def log_prior(self, parameters: Parameters) -> float:
        form, means = self.form, parameters["means"]
        added, imagined = self.regulariser.pseudo_rows(parameters, form, means.shape)
        if self.regulariser.is_fading(parameters):
            added = 0.0
        mean_prior = self.regulariser.mean_prior(means.shape)
        if np.count_nonzero(mean_prior.weights):
            spread = np.zeros((*means.shape, means.shape[-1]) if form.cross else means.shape)
            added = added + form.pool(
                add_spread(spread, mean_prior.weights, means - mean_prior.means)
            )
        if not np.count_nonzero(added) and not np.count_nonzero(imagined):
            return 0.0
        factors = self.factors(parameters)
        scatter = np.broadcast_to(added, factors.shape)
        return float(form.log_likelihoods(factors, scatter, imagined, means.shape[-1]).sum())

    @property
    def is_correlated(self) -> bool:
        return self.form.cross

    @property
    def guard(self) -> GaussianGuard:
        return GaussianGuard(self)

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch
    ) -> tuple[Parameters, Summary]:
        revised = {}
        if FLOOR in parameters:
            was_constant = parameters[FLOOR] == DEFAULT_RIDGE  # which stands in for a gap
            revised[FLOOR] = revised_floors(
                parameters[FLOOR],
                was_constant,
                batch.data,
                lambda rows: self.guard.floors(rows)[FLOOR],
            )
        if "ridge" in parameters and past:  # a constant column could not give the default its unit
            revised["ridge"] = with_first_values(
                parameters["ridge"],
                constant_columns(past["moments"]),
                batch.data,
                lambda rows: self.regulariser.defaults(self.form, rows.variances)["ridge"],
            )
        return revised, past

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        form, means, moments = self.form, parameters["means"], summary["moments"]
        precisions, shape = form.precisions(self.factors(parameters)), means.shape
        totals = moments.weights[..., None] * (moments.means - means)
        scatter, counts = form.pool(moments.about(means)), form.pool_counts(summary["counts"])
        return {
            "means": form.times(precisions, totals, shape[:-1]),
            "covariances": form.gradient(precisions, scatter, counts, shape[-1]),
        }

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        centres = parameters["means"][..., column]
        return self.located(parameters, centres, self.scales_of(parameters, column))

    def scales_of(self, parameters: Parameters, column: int) -> Array:
        """Return the square root of each component's variance, or scale, in a column."""
        *shape, d = parameters["means"].shape
        return np.sqrt(self.form.variances(parameters["covariances"], tuple(shape), d)[..., column])

    def located(self, parameters: Parameters, centres: Array, scales: Array) -> Marginal:
        """Return the distribution of one column, given its centre and scale in each state."""
        return Normal(centres, scales)

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        form, means = self.form, parameters["means"]
        covariances = parameters.get("covariances")
        if covariances is None:
            covariances = form.invert(form.precisions(parameters["factors"]))
        if form.cross:
            scatter = (
                form.matrices(covariances, counts.shape, means.shape[-1]) * counts[..., None, None]
            )
        else:
            scatter = form.variances(covariances, counts.shape, means.shape[-1]) * counts[..., None]
        return {"counts": counts, "moments": Moments(counts, means.copy(), scatter)}

    def sampler(self, parameters: Parameters) -> Sampler:
        means, colour = parameters["means"], self.colouring(parameters)
        centres = means.reshape(-1, means.shape[-1])
        return Transform(
            rows=lambda components, _, white: centres[components] + colour(components, white),
            n_normals=means.shape[-1],
        )

    def colouring(self, parameters: Parameters) -> Callable[[int | Array, Array], Array]:
        """Return a function that gives white noise the covariances of the rows' components.

        Components are numbered throughout, and the noise may be overwritten.
        """
        form, shape = self.form, parameters["means"].shape
        d = shape[-1]
        roots = form.roots(parameters["covariances"], shape[:-1], d)
        roots = roots.reshape(-1, d, d) if form.cross else roots.reshape(-1, d)
        turns = None
        if self.widest_first and not form.cross:
            turns = np.argsort(np.argsort(-roots, kind="stable"))

        def colour(components: int | Array, white: Array) -> Array:
            if not form.cross:
                if turns is not None:
                    white = np.take_along_axis(white, turns[components], axis=-1)
                return white * roots[components]
            if not isinstance(components, np.ndarray):
                return white @ roots[components]
            order = np.argsort(components, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(components[order])) + 1):
                white[rows] = white[rows] @ roots[components[rows[0]]]
            return white

        return colour


@functools.cache  # every call of an estimator asks for it
def _layout(covariance_model: CovarianceModel, component_shape: Shape) -> Layout:
    return {
        "means": Real((*component_shape, COLUMNS)),
        "covariances": covariance_model.constraint(component_shape),
        "factors": PrecisionFactor(covariance_model.form, component_shape),
    }


def unbiased_count(weight: float) -> float:
    """Return the divisor of a sample covariance. Weights that sum to about one are shares."""
    return weight - 1 if weight >= 2 else weight
