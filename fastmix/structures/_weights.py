"""Mixing weights as scikit-learn estimates them: from padded counts, or with a posterior."""

import dataclasses
from typing import ClassVar

import numpy as np
from scipy.special import betaincinv

from fastmix._core import conjugate
from fastmix._core.parameters import STATES, Layout, Parameters, Positive, Role, Shape, Simplex
from fastmix._core.tables import PosteriorTable, Table
from fastmix._core.validation import Array, check_number
from fastmix._kernels import kernels

_N_DRAWS = 40_000


@dataclasses.dataclass
class PaddedWeights(Table):
    """Weights in proportion to the counts, none of which is quite zero."""

    name: str = "weights"
    shape: Shape = (STATES,)

    def layout(self, evidence: str | None = None) -> Layout:
        return {self.name: Simplex(self.shape, scalable=True)}

    def defaults(self, shape: tuple[int, ...]) -> Parameters:
        return {}

    def update(self, parameters: Parameters, counts: Array) -> Parameters:
        return {self.name: self.rule(counts.shape).apply(counts, previous=counts)}

    def rule(self, shape: tuple[int, ...]) -> kernels.TableUpdate:
        return kernels.TableUpdate(shape, 1.0, keep_zeros=False, padded=True)


@dataclasses.dataclass
class DirichletWeights(PosteriorTable):
    """A Dirichlet posterior under a symmetric prior. Scoring uses the expected log-weights."""

    name: str = "weights"
    shape: Shape = (STATES,)

    posterior_shape: ClassVar[Shape] = (STATES,)

    def layout(self, evidence: str | None = None) -> Layout:
        return {
            self.name: Simplex(self.shape, Role.DERIVED, scalable=True),
            self.posterior_key: Positive(self.posterior_shape),
            self.prior_key: Positive((), Role.FIXED),
        }

    def defaults(self, shape: tuple[int, ...]) -> Parameters:
        check_number(self.prior_name, self.prior, positive=True, optional=True)
        return {self.prior_key: np.array(self.prior or 1 / shape[0], float)}

    def update(self, parameters: Parameters, counts: Array) -> Parameters:
        return super().update(parameters, counts + kernels.count_padding(counts))

    def logs(self, parameters: Parameters) -> Array:
        return self.expected_logs(parameters)

    def log_normaliser(self, parameters: Parameters) -> float:
        """Return the logarithm of the posterior's normalising integral."""
        return conjugate.log_beta(parameters[self.posterior_key])

    def quantiles(self, parameters: Parameters, levels: Array) -> Array:
        """Return each weight's quantiles, shape (K, len(levels))."""
        own = parameters[self.posterior_key][:, None]
        if len(own) == 1:
            return np.ones((1, len(levels)))
        return betaincinv(own, own.sum() - own, levels)


class StickBreakingWeights(DirichletWeights):
    """A truncated Dirichlet process: each component takes a Beta share of what is left.

    The posterior's two rows are the concentrations of what is taken and of what is left.
    """

    posterior_shape = (2, STATES)

    def update(self, parameters: Parameters, counts: Array) -> Parameters:
        counts = counts + kernels.count_padding(counts)
        later = np.zeros_like(counts)
        later[:-1] = np.cumsum(counts[:0:-1])[::-1]
        posterior = np.array([1 + counts, parameters[self.prior_key] + later])
        taken, left = posterior / posterior.sum(axis=0)
        return {self.posterior_key: posterior, self.name: _broken(taken, left)}

    def expected_logs(self, parameters: Parameters) -> Array:
        taken, left = conjugate.expected_log(parameters[self.posterior_key].T).T
        taken[1:] += np.cumsum(left[:-1])
        return taken

    def log_prior(self, parameters: Parameters) -> float:
        posterior = parameters[self.posterior_key].T
        prior = np.broadcast_to([1.0, parameters[self.prior_key]], posterior.shape)
        return -conjugate.dirichlet_divergence(posterior, prior)

    def log_normaliser(self, parameters: Parameters) -> float:
        return conjugate.log_beta(parameters[self.posterior_key].T)

    def quantiles(self, parameters: Parameters, levels: Array) -> Array:
        # A product of Beta variables has no closed form. A fixed seed makes the answer repeat.
        taken, left = parameters[self.posterior_key]
        shares = np.random.default_rng(0).beta(taken, left, (_N_DRAWS, len(taken)))
        return np.quantile(_broken(shares, 1 - shares), levels, axis=0).T


def _broken(taken: Array, left: Array) -> Array:
    weights = taken.copy()
    weights[..., 1:] *= np.cumprod(left[..., :-1], axis=-1)
    return conjugate.normalised(weights)
