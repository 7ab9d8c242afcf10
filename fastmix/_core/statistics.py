"""What an E-step learns from rows, in forms that merge without losing precision."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from fastmix._core.validation import Array
from fastmix._kernels import kernels

# Below this weight, products with it underflow: the component counts as having no data.
NO_DATA = 1e-280


def outer(vectors: Array, cross: bool) -> Array:
    """Return each vector's outer product if `cross`, or else its squares."""
    return vectors[..., :, None] * vectors[..., None, :] if cross else vectors * vectors


def add_spread(scatter: Array, weights: Any, vectors: Array) -> Array:
    """Add to `scatter`, in place, that of `weights` at distances `vectors`, and return it."""
    all_weights = np.empty(vectors.shape[:-1])
    all_weights[...] = weights
    kernels.add_spread(scatter, all_weights, np.ascontiguousarray(vectors))
    return scatter


class Moments(NamedTuple):
    """Weights (K,), means (K, d), and scatter about those means, (K, d, d) or its diagonal."""

    weights: Array
    means: Array
    scatter: Array

    @property
    def cross(self) -> bool:
        """Whether the scatter has products of different columns."""
        return self.scatter.ndim > self.means.ndim

    def about(self, centres: Any) -> Array:
        """Return the scatter about other centres."""
        return add_spread(self.scatter.copy(), self.weights, self.means - centres)

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of rows (Chan, Golub and LeVeque)."""
        weights = self.weights + other.weights
        share = other.weights / np.maximum(weights, NO_DATA)
        step = other.means - self.means
        with np.errstate(over="ignore", invalid="ignore"):  # callers check the result
            scatter = add_spread(self.scatter + other.scatter, self.weights * share, step)
        return Moments(weights, self.means + share[..., None] * step, scatter)

    def scaled(self, factor: float) -> "Moments":
        """Return the moments of the same rows, each `factor` times as heavy."""
        return Moments(self.weights * factor, self.means, self.scatter * factor)


@dataclasses.dataclass
class Statistics:
    """Expected sufficient statistics. Fields that a model has no use for stay zero."""

    log_likelihood: float = 0.0
    weight: float = 0.0  # of all the rows
    entropy: float = 0.0  # of the hidden states and the missing cells
    starts: Any = 0.0  # (K,)
    transitions: Any = 0.0  # (K, K)
    counts: Any = 0.0  # (K,) responsibilities; for Poisson rates (K, d), without missing cells
    totals: Any = 0.0  # (K, d) weighted sums of counts, or (K, n_symbols) counts of symbols
    tails: Any = 0.0  # (K,) sums of E[log u - u] over the Student weights u
    moments: Any = None  # Moments, of Gaussian and Student components

    def scaled(self, factor: float) -> "Statistics":
        """Return the statistics of the same rows, each `factor` times as heavy."""
        fields: dict[str, Any] = {name: value * factor for name, value in self._sums().items()}
        return Statistics(**fields, moments=self.moments and self.moments.scaled(factor))

    def merge(self, other: "Statistics") -> "Statistics":
        """Return the statistics of both sets of rows."""
        fields = {name: value + getattr(other, name) for name, value in self._sums().items()}
        return Statistics(**fields, moments=self.moments and self.moments.merge(other.moments))

    def _sums(self) -> dict[str, Any]:
        sums = vars(self).copy()
        del sums["moments"]
        return sums

    def to_dict(self) -> dict[str, Any]:
        """Return plain numbers and arrays, which can be stored."""
        return self._sums() | {"moments": self.moments and self.moments._asdict()}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Statistics":
        """Invert `to_dict`."""
        moments: Any = fields["moments"] and Moments(**fields["moments"])
        return cls(**fields | {"moments": moments})
