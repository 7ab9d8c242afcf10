"""The Gaussian family with a Normal-Wishart posterior, for variational inference."""

import dataclasses
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.conjugate import MeanPrior, NormalWishart, expected_density_gap
from fastmix._core.covariance import FORMS, LEAST_SHARE, default_units
from fastmix._core.dataset import Data
from fastmix._core.gaussian_emission import LOG_2PI, GaussianEmission
from fastmix._core.independent import Assignment
from fastmix._core.parameters import (
    COLUMNS,
    STATES,
    Covariance,
    Layout,
    Parameters,
    Positive,
    Real,
    Role,
    Shape,
    Sizes,
)
from fastmix._core.parts import Frozen, Start
from fastmix._core.statistics import Summary, add_spread
from fastmix._core.validation import Array, broadcast, least
from fastmix.families._gaussian.family import Gaussian
from fastmix.families._gaussian.guard import GaussianGuard
from fastmix.families._regularisers import FLOOR

_DEFAULT_SCALE = 1e-3  # for columns in ordinary units
# A default prior that adds this many times a component's own scatter shrinks to the second share.
_SWAMPING, _PRIOR_SHARE = 3, 0.1


class WishartDof(Positive):
    """Degrees of freedom that make a Wishart distribution proper."""

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        bound = sizes.get(COLUMNS, 1) - 1
        if least(array) <= bound:
            raise ValueError(f"{name} must be greater than n_features - 1 = {bound}.")
        return array


@dataclasses.dataclass(kw_only=True)
class BayesianGaussian(Gaussian):
    """Real rows, with a posterior over each state's mean and precision.

    The posterior is "means", "mean precisions", "wishart dof" and the compact inverse "scales".
    Each has a twin "<name> prior". "covariances" are scales / dof, and scoring uses those.

    Parameters
    ----------
    means_prior : array-like, optional
        By default the mean of the data.
    mean_precision_prior : array-like, optional
        How many rows that is worth. By default 1.
    dof_prior : array-like, optional
        By default the number of columns.
    scale_prior : array-like, optional
    with_constant : bool
        Whether expected log-densities include -log(2 pi) / 2 for each column.
    """

    means_prior: ArrayLike | None = None
    mean_precision_prior: ArrayLike | None = None
    dof_prior: ArrayLike | None = None
    scale_prior: ArrayLike | None = None
    with_constant: bool = True

    prior_shape: ClassVar[Shape] = (STATES,)
    is_variational = True

    def layout(self) -> Layout:
        form, each, prior = self.form, self.component_shape, self.prior_shape
        tied = form.name == "tied"
        return super().layout() | {
            "covariances": Covariance(form, each, Role.DERIVED),
            "mean precisions": Positive(each),
            "scales": Covariance(form, each),
            "wishart dof": WishartDof(() if tied else each),
            "means prior": Real((*prior, COLUMNS), Role.FIXED),
            "mean precisions prior": Positive(prior, Role.FIXED),
            "scales prior": Covariance(form, prior, Role.FIXED),
            "wishart dof prior": WishartDof(() if tied else prior, Role.FIXED),
        }

    def defaults(self, data: Data, n_states: int) -> Parameters:
        form, d, each = self.form, data.n_features, (n_states,)
        defaults = super().defaults(data, n_states)
        scale = form.from_variances(_DEFAULT_SCALE * default_units(defaults["data variances"]))
        dof_shape = () if form.name == "tied" else each

        def prior(
            name: str, given: ArrayLike | None, default: ArrayLike, shape: tuple[int, ...]
        ) -> Array:
            return broadcast(name, default if given is None else given, shape)

        return {
            **defaults,
            "means prior": prior("means_prior", self.means_prior, data.means, (n_states, d)),
            "mean precisions prior": prior("beta_prior", self.mean_precision_prior, 1.0, each),
            "wishart dof prior": prior("dof_prior", self.dof_prior, d, dof_shape),
            "scales prior": prior("scale_prior", self.scale_prior, scale, form.shape(each, d)),
        }

    def start(self, given: Parameters, start: Start) -> Parameters:
        found, total = dict(given), start.data.total_weight
        counts = np.full(start.n_states, total / start.n_states)
        if "means" not in given:
            clusters = self.clusters(start)
            found["means"] = clusters.centres
            counts = np.bincount(clusters.clusters, clusters.data.weights, start.n_states)
            counts = counts * (total / counts.sum())
        if "means" not in given or "mean precisions" not in given:
            found["mean precisions"] = given["mean precisions prior"] + counts
        if "scales" not in given or "wishart dof" not in given:
            found["wishart dof"] = given["wishart dof prior"] + self.per_wishart(counts)
        divisor = self.divisor(found["wishart dof"])
        if "scales" not in given:
            # Broad states compete for the rows, which lets the spare ones empty.
            found["scales"] = self.first_covariances(found, None, start)["covariances"] * divisor
        found["covariances"] = found["scales"] / divisor
        found["factors"] = self.form.factors(found["covariances"])
        return {name: value for name, value in found.items() if value is not given.get(name)}

    def per_wishart(self, counts: Array) -> Array:
        """Return how many rows inform each Wishart distribution."""
        return counts.sum() if self.form.name == "tied" else counts

    def divisor(self, dof: Array) -> Array:
        """Shape degrees of freedom to divide compact matrices."""
        return self.form.pool_counts(np.atleast_1d(dof))

    def pack_expected(self, parameters: Parameters, *, missing: bool) -> GaussianEmission:
        form, emission = self.form, self.expected_densities(parameters, missing=missing)
        prior = parameters["scales prior"]
        variances = prior.diagonal(0, -2, -1) if form.cross else prior
        if form.name == "spherical":
            variances = np.repeat(variances, emission.n_columns)
        emission.added_scatter = variances + self.regulariser.least_scatter(parameters, form)
        return emission

    def expected_densities(self, parameters: Parameters, *, missing: bool) -> GaussianEmission:
        """Return the expected log-densities under the posterior."""
        means = parameters["means"]
        gaps = self.density_gaps(parameters, means.shape[1])
        return GaussianEmission(self.form, means, self.factors(parameters), gaps, missing=missing)

    def density_gaps(self, parameters: Parameters, d: int) -> Array:
        """Return the expected log-densities less the Gaussian ones."""
        gaps = expected_density_gap(parameters["wishart dof"], parameters["mean precisions"], d)
        return gaps if self.with_constant else gaps + d * LOG_2PI / 2

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        counts, (weights, means, scatter) = summary["counts"], summary["moments"]
        if (ridge := self.regulariser.ridge(parameters)) is not None:
            counts, weights, means, scatter = ridge.apply(counts, weights, means, scatter)
        mean_prior = MeanPrior(parameters["means prior"], parameters["mean precisions prior"])
        is_frozen = "means" in frozen
        means, scatter = mean_prior.rule(means.shape, frozen=is_frozen).apply(
            weights, means, scatter, parameters["means"] if is_frozen else None
        )
        updated = {"means": means}
        if not is_frozen:
            updated["mean precisions"] = mean_prior.weights + counts
        if "scales" in frozen:
            return updated
        dof = parameters["wishart dof prior"] + self.per_wishart(counts)
        scatter = self.form.pool(scatter)
        updated |= {"wishart dof": dof, **self.scales(parameters, scatter, dof, weights)}
        if FLOOR not in parameters:
            return updated
        raised, factors = self.form.above(
            updated["covariances"], updated["factors"], parameters[FLOOR]
        )
        scales = raised * self.divisor(dof)
        return {**updated, "covariances": raised, "factors": factors, "scales": scales}

    def scales(
        self, parameters: Parameters, scatter: Array, dof: Array, weights: Array
    ) -> Parameters:
        """Return the posterior's inverse scales, with their covariances and factors."""
        divisor = self.divisor(dof)
        scales, roots = self.form.conditioned(
            parameters["scales prior"] + scatter, 0.0, LEAST_SHARE
        )
        return {
            "scales": scales,
            "covariances": scales / divisor,
            "factors": roots * np.sqrt(divisor),
        }

    @property
    def guard(self) -> GaussianGuard:
        return BayesianGuard(self)

    def distribution(self, parameters: Parameters, suffix: str = "") -> NormalWishart:
        """Return the posterior or, with the suffix " prior", the prior."""
        names = ("means", "mean precisions", "wishart dof", "scales")
        return NormalWishart(*(parameters[name + suffix] for name in names))

    def log_prior(self, parameters: Parameters) -> float:
        prior = self.distribution(parameters, " prior")
        return -self.distribution(parameters).divergence(prior, self.form)


class BayesianGuard(GaussianGuard):
    """Also weakens a default prior that would double a component's deviation."""

    family: BayesianGaussian

    def may_be_swamped(self, parameters: Parameters) -> bool:
        return True

    def eased(self, parameters: Parameters, summary: Summary, rows: Assignment) -> Parameters:
        return {**super().eased(parameters, summary, rows), **self._weakened(parameters, summary)}

    def _weakened(self, parameters: Parameters, summary: Summary) -> Parameters:
        form, (counts, means, scatter) = self.family.form, summary["moments"]
        large = counts >= self.fewest_rows(parameters)
        if not large.any():
            return {}
        least_scatter = counts[:, None] * parameters.get(FLOOR, np.zeros(means.shape[1]))
        scatter = scatter + (form.from_variances(least_scatter) if form.cross else least_scatter)
        if form.name == "tied":
            scatter = np.broadcast_to(scatter.mean(axis=0), scatter.shape)
        elif form.name == "spherical":
            scatter = np.broadcast_to(scatter.mean(axis=1, keepdims=True), scatter.shape)
        scales, precisions = parameters["scales prior"], parameters["mean precisions prior"]
        pulls = add_spread(np.zeros(scatter.shape), precisions, means - parameters["means prior"])
        shares = {
            "scales prior": (
                self.family.scale_prior,
                scales[..., None] if form.name == "spherical" else scales,
            ),
            "mean precisions prior": (self.family.mean_precision_prior, pulls),
        }
        weakened = {}
        for name, (setting, added) in shares.items():
            ratio = _largest_ratio(np.broadcast_to(added, scatter.shape)[large], scatter[large])
            if setting is None and _SWAMPING < ratio < np.inf:
                weakened[name] = np.asarray(parameters[name] * _PRIOR_SHARE / ratio)
        return weakened


def _largest_ratio(added: Array, own: Array) -> float:
    """Return the largest ratio of `added` scatter to a component's `own`, in any direction."""
    if own.ndim == 2:
        return float((added / own).max())
    factors = FORMS["full"].conditioned(own, 0.0, LEAST_SHARE)[1]
    whitened = np.nan_to_num(factors.swapaxes(1, 2) @ added @ factors)
    return float(np.linalg.eigvalsh(whitened).max())
