"""The family whose states each mix several Gaussians."""

import dataclasses
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core import starts
from fastmix._core.dataset import Data, Dataset
from fastmix._core.gaussian_emission import GaussianEmission, MomentsAbout
from fastmix._core.independent import Assignment
from fastmix._core.kmeans import Clustering
from fastmix._core.marginals import Marginal, Mixed
from fastmix._core.parameters import STATES, Layout, Parameters, Shape, Sizes
from fastmix._core.parts import Family, Frozen, Sampler, Start
from fastmix._core.sampling import Transform
from fastmix._core.statistics import Moments, Summary
from fastmix._core.tables import Table
from fastmix._core.validation import Array, check_integer
from fastmix._kernels import kernels
from fastmix.families._categorical import category_chooser
from fastmix.families._gaussian.family import Gaussian

MIXED = "n_mix"
_JITTER = 0.1  # in deviations of the data, around a cluster with too few rows to split


@dataclasses.dataclass(kw_only=True)
class GaussianGroups(Gaussian):
    """Real rows from one of `n_mix` Gaussians in each state, whose weights are "mixing".

    A tied covariance is shared within a state. `weights_prior` holds Dirichlet concentrations.
    """

    n_mix: int = 1
    weights_prior: ArrayLike = 1.0

    component_shape: ClassVar[Shape] = (STATES, MIXED)

    @property
    def mixing(self) -> Table:
        """The weights of each state's components."""
        return Table("mixing", self.component_shape, self.weights_prior, "weights_prior")

    def layout(self) -> Layout:
        return self.mixing.layout() | super().layout()

    def fixed_sizes(self) -> Sizes:
        check_integer("n_mix", self.n_mix, 1)
        return {MIXED: self.n_mix}

    def defaults(self, data: Data, n_states: int) -> Parameters:
        self.mixing.defaults((n_states, self.n_mix))
        return super().defaults(data, n_states)

    def start(self, given: Parameters, start: Start) -> Parameters:
        uniform = np.full((start.n_states, self.n_mix), 1 / self.n_mix)
        return {"mixing": given.get("mixing", uniform), **super().start(given, start)}

    def cluster(
        self, rows: Dataset, n_clusters: int, random_state: np.random.RandomState, restart: int
    ) -> Clustering:
        # These fits have many close optima. Sorted rows reach the same in any order of sequences.
        in_order = rows.take(np.argsort(rows.X[:, 0], kind="stable"))
        return super().cluster(in_order, n_clusters, random_state, restart)

    def first_means(self, given: Parameters, clusters: Clustering, start: Start) -> Array:
        rows, means = clusters.data, []
        for state, centre in enumerate(clusters.centres):
            members = clusters.clusters == state
            if rows.weights is not None:
                members &= rows.weights > 0
            if members.sum() >= self.n_mix:
                own = rows.take(members).replace(labels=None)
                means.append(starts.thorough_kmeans(own, self.n_mix, start.random_state).centres)
            else:
                noise = start.random_state.standard_normal((self.n_mix, rows.n_features))
                means.append(centre + _JITTER * noise * np.sqrt(given["data variances"]))
        return np.array(means)

    def pack(self, parameters: Parameters, *, missing: bool) -> GaussianEmission:
        means, factors = parameters["means"], self.factors(parameters)
        log_weights = self.mixing.logs(parameters)
        return GaussianEmission(self.form, means, factors, log_weights, missing=missing)

    def compiled(
        self, parameters: Parameters, frozen: Frozen, *, missing: bool
    ) -> kernels.CompiledGaussian | None:
        mixing = self.mixing.compiled(parameters["mixing"].shape, "counts", frozen)
        if mixing is None:
            return None
        return self.compiled_components(parameters, frozen, missing=missing, mixing=mixing)

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Summary:
        if assignment.parts is None or assignment.rows.accept == "missing":
            # Within its state, a row is shared among the components by their densities.
            return Family.summarise(self, parameters, assignment)
        shape = parameters["means"].shape
        components = assignment._replace(
            states=assignment.likeliest() * self.n_mix + assignment.parts
        )
        found = components.summary(
            MomentsAbout(parameters["means"].reshape(-1, shape[-1]), self.form.cross)
        )
        moments = Moments(*(part.reshape(shape[:2] + part.shape[1:]) for part in found["moments"]))
        return {"counts": moments.weights, "moments": moments}

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        updated = super().update(parameters, summary, frozen)
        if "mixing" in frozen:
            return updated
        return {**updated, **self.mixing.update(parameters, summary["counts"])}

    def log_prior(self, parameters: Parameters) -> float:
        return super().log_prior(parameters) + self.mixing.log_prior(parameters)

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        mixing = self.mixing.gradient(parameters, summary["counts"])
        return {**mixing, **super().gradient(parameters, summary)}

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        return Mixed(super().marginal(parameters, column, X), parameters["mixing"])

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        return super().implied_summary(parameters, counts[:, None] * parameters["mixing"])

    def sampler(self, parameters: Parameters) -> Sampler:
        means, colour = parameters["means"], self.colouring(parameters)
        centres, choose = means.reshape(-1, means.shape[-1]), category_chooser(parameters["mixing"])

        def rows(states: int | Array, uniforms: Array, white: Array) -> Array:
            components = states * self.n_mix + choose(states, uniforms[..., 0])
            return centres[components] + colour(components, white)

        return Transform(rows=rows, n_uniforms=1, n_normals=means.shape[-1])
