"""Posteriors over a Bayesian mixture's weights."""

from typing import Any

import numpy as np
from scipy.special import betaincinv

from fastmix._core import conjugate
from fastmix._core.validation import Array

_N_DRAWS = 40_000


class DirichletWeights:
    """A Dirichlet distribution, with one concentration for each component."""

    lead: tuple[int, ...] = ()

    def update(self, counts: Array, prior: float) -> Any:
        """Return the posterior's concentration."""
        return prior + counts

    def expected_log(self, concentration: Any) -> Array:
        """Return E[log weight]."""
        return conjugate.expected_log(concentration)

    def log_normaliser(self, concentration: Any) -> float:
        """Return the logarithm of the density's normalising integral."""
        return conjugate.log_beta(concentration)

    def mean(self, concentration: Any) -> Array:
        """Return the expected weights."""
        return conjugate.normalised(concentration)

    def quantiles(self, concentration: Any, levels: Array) -> Array:
        """Return each weight's quantiles, shape (K, len(levels))."""
        own = concentration[:, None]
        if len(own) == 1:
            return np.ones((1, len(levels)))
        return betaincinv(own, own.sum() - own, levels)


class StickBreakingWeights(DirichletWeights):
    """A truncated Dirichlet process: each component takes a Beta share of what is left."""

    lead = (2,)

    def update(self, counts: Array, prior: float) -> Any:
        later = np.zeros_like(counts)
        later[:-1] = np.cumsum(counts[:0:-1])[::-1]
        return 1 + counts, prior + later

    def expected_log(self, concentration: Any) -> Array:
        taken, left = conjugate.expected_log(np.transpose(concentration)).T
        taken[1:] += np.cumsum(left[:-1])
        return taken

    def log_normaliser(self, concentration: Any) -> float:
        return conjugate.log_beta(np.transpose(concentration))

    def mean(self, concentration: Any) -> Array:
        return _broken(*conjugate.normalised(np.transpose(concentration)).T)

    def quantiles(self, concentration: Any, levels: Array) -> Array:
        # A product of Beta variables has no closed form. A fixed seed makes the answer repeat.
        taken, left = concentration
        shares = np.random.default_rng(0).beta(taken, left, (_N_DRAWS, len(taken)))
        return np.quantile(_broken(shares, 1 - shares), levels, axis=0).T


def _broken(taken: Array, left: Array) -> Array:
    weights = taken.copy()
    weights[..., 1:] *= np.cumprod(left[..., :-1], axis=-1)
    return conjugate.normalised(weights)


WEIGHT_PRIORS = {
    "dirichlet_process": StickBreakingWeights(),
    "dirichlet_distribution": DirichletWeights(),
}
