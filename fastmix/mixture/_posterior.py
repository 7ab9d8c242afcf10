"""A Bayesian mixture's components as scikit-learn defines them, and what their posterior says."""

import dataclasses
import functools
from typing import ClassVar

import numpy as np
from scipy.special import stdtrit

from fastmix._core import conjugate, independent
from fastmix._core.covariance import FORMS, LEAST_SHARE
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission
from fastmix._core.gaussian_emission import GaussianEmission
from fastmix._core.independent import overall_moments
from fastmix._core.parameters import COLUMNS, Layout, Parameters, Real, Role, Shape
from fastmix._core.validation import Array, as_floats, check_number, log
from fastmix.families._gaussian.bayesian import BayesianGaussian
from fastmix.families._gaussian.family import unbiased_count

_BLOCK_ROWS = 65_536


@dataclasses.dataclass(kw_only=True)
class BayesianComponents(BayesianGaussian):
    """Components that share one prior, take a ridge, and score by their expected densities.

    A tied posterior is that of an average component.
    """

    prior_shape: ClassVar[Shape] = ()

    def defaults(self, data: Data, n_states: int) -> Parameters:
        d, ridge = data.n_features, self.regulariser.defaults(self.form, data.variances)
        check_number(
            "mean_precision_prior", self.mean_precision_prior, positive=True, optional=True
        )
        check_number("degrees_of_freedom_prior", self.dof_prior, positive=True, optional=True)
        dof = np.array(self.dof_prior or d, float)
        if dof <= d - 1:
            raise ValueError(
                f"The parameter 'degrees_of_freedom_prior' should be greater than {d - 1}, "
                f"but got {dof:.3f}."
            )
        means = data.means if self.means_prior is None else self.means_prior
        return {
            **ridge,
            "means prior": as_floats("means", means, (d,)).copy(),
            "mean precisions prior": np.array(self.mean_precision_prior or 1.0, float),
            "wishart dof prior": dof,
            "scales prior": self._scale_prior(data, ridge["ridge"]),
        }

    def _scale_prior(self, data: Data, ridge: Array) -> Array:
        form, d = self.form, data.n_features
        if self.scale_prior is not None:
            return form.check(f"{form.name} covariance_prior", self.scale_prior, (), d).copy()
        scatter = form.pool(overall_moments(data, form.cross).scatter).reshape(form.shape((), d))
        # A constant column's prior would be zero, and an empty component's variance with it.
        padding = form.from_variances(ridge * (data.variances == 0))
        return np.asarray(scatter / unbiased_count(data.total_weight) + padding)

    def layout(self) -> Layout:
        # The data's own covariance may be singular. With the ridge, the posterior is not.
        prior = Real(self.form.shape((), COLUMNS), Role.FIXED)
        return super().layout() | {"scales prior": prior}

    def pack(self, parameters: Parameters, *, missing: bool) -> GaussianEmission:
        return self.expected_densities(parameters, missing=missing)

    def score_offsets(self, parameters: Parameters, n_columns: int) -> Array:
        return self.density_gaps(parameters, n_columns)

    def per_wishart(self, counts: Array) -> Array:
        return counts.mean() if self.form.name == "tied" else counts

    def scales(
        self, parameters: Parameters, scatter: Array, dof: Array, weights: Array
    ) -> Parameters:
        if self.form.name == "tied":
            scatter = scatter / len(weights)
        scales, divisor = parameters["scales prior"] + scatter, self.divisor(dof)
        sound = self.regulariser.covariances(parameters, self.form, scales, divisor, weights)
        return {**sound, "scales": sound["covariances"] * divisor}

    def log_prior(self, parameters: Parameters) -> float:
        n_copies = len(parameters["means"]) if self.form.name == "tied" else 1
        prior = self.distribution(parameters, " prior")
        prior = prior._replace(scales=self.form.conditioned(prior.scales, 0.0, LEAST_SHARE)[0])
        return -self.distribution(parameters).divergence(prior, self.form, n_copies=n_copies)

    def log_normaliser(self, parameters: Parameters) -> float:
        """Return the logarithm of the posterior's normalising integral, without its constants."""
        d, dof = parameters["means"].shape[1], parameters["wishart dof"]
        volumes = self.form.log_volumes(parameters["factors"], d) - d / 2 * np.log(dof)
        wisharts = conjugate.wishart_log_normaliser(dof, volumes, d)
        return float((wisharts - d / 2 * np.log(parameters["mean precisions"])).sum())

    def _students(self, parameters: Parameters) -> tuple[Array, Array]:
        """Integrate out the precisions. Return Student dof, and scales over covariances."""
        n_components, d = parameters["means"].shape
        dof = np.broadcast_to(parameters["wishart dof"], n_components)
        if self.form.cross:
            return dof - d + 1, dof / (dof - d + 1)
        # Each column has its own Gamma precision, or all columns inform one.
        return dof * (d if self.form.name == "spherical" else 1), np.ones(n_components)

    def mean_quantiles(self, parameters: Parameters, levels: Array) -> Array:
        """Return the quantiles of each mean, shape (K, d, len(levels))."""
        means, (dof, scales) = parameters["means"], self._students(parameters)
        variances = self.form.variances(parameters["covariances"], dof.shape, means.shape[1])
        deviations = np.sqrt(variances * (scales / parameters["mean precisions"])[:, None])
        return means[..., None] + deviations[..., None] * stdtrit(dof[:, None, None], levels)

    def predictive_scores(self, parameters: Parameters, data: Data) -> Array:
        """Return each row's log-density under the mixture's posterior predictive distribution."""
        form, means, (dof, scales) = self.form, parameters["means"], self._students(parameters)
        factors, log_weights = self.factors(parameters), log(parameters["weights"])
        if form.cross:
            form, factors = FORMS["full"], form.matrices(factors, dof.shape, means.shape[1])
        widening = scales * (1 + 1 / parameters["mean precisions"])
        factors = factors / np.sqrt(form.pool_counts(widening))
        student = functools.partial(
            GaussianEmission, form, dof=dof, missing=data.accept == "missing"
        )
        emission = student(means, factors, log_weights)
        if form.name != "diag":
            return independent.rows("log_likelihood", emission, data)
        emission.check_columns(data.n_features)
        columns = [student(means[:, [j]], factors[:, [j]]) for j in range(means.shape[1])]
        return data.map_rows(functools.partial(_score_by_column, columns, log_weights), float)[1]


def _score_by_column(
    columns: list[GaussianEmission], log_weights: Array, data: Dataset
) -> tuple[float, Array]:
    """Score a mixture whose components are products of one distribution for each column."""
    scores, given = np.empty(data.n_rows), Emission(len(log_weights), len(log_weights))
    for start in range(0, data.n_rows, _BLOCK_ROWS):
        rows, joint = slice(start, start + _BLOCK_ROWS), log_weights
        for j, column in enumerate(columns):
            cells = Dataset(data.X[rows, j : j + 1], accept=data.accept)
            joint = joint + independent.rows("log_densities", column, cells)
        scores[rows] = independent.rows("log_likelihood", given, Dataset(joint, accept="any"))
    return 0.0, scores
