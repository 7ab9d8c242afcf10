"""What an E-step learns from rows, in forms that merge without losing precision."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.validation import Array
from fastmix._kernels import kernels

# Below this weight, products with it underflow: the component counts as having no data.
NO_DATA = 1e-280


def outer(vectors: Array, cross: bool) -> Array:
    """Return each vector's outer product if `cross`, or else its squares."""
    return vectors[..., :, None] * vectors[..., None, :] if cross else vectors * vectors


def add_spread(scatter: Array, weights: ArrayLike, vectors: Array) -> Array:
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

    def about(self, centres: Array | float) -> Array:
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


# One part's sufficient statistics, by name: `Moments`, or arrays that merge by addition.
# The first axis of each is the state.
Summary = dict[str, Any]


def scaled(summary: Summary, factor: float) -> Summary:
    """Return the summary of the same rows, each `factor` times as heavy."""
    return {
        name: value.scaled(factor) if isinstance(value, Moments) else value * factor
        for name, value in summary.items()
    }


def merged(first: Summary, second: Summary) -> Summary:
    """Return the summary of both sets of rows."""
    return {
        name: first[name].merge(value) if isinstance(value, Moments) else first[name] + value
        for name, value in second.items()
    }


def of_states(summary: Summary, states: Array) -> Summary:
    """Return the summary of some states, in the given order."""
    return {
        name: Moments(*(part[states] for part in value))
        if isinstance(value, Moments)
        else value[states]
        for name, value in summary.items()
    }


@dataclasses.dataclass
class Statistics:
    """The result of an E-step: a summary for the structure, and one for the family."""

    structure: Summary
    family: Summary
    weight: float  # of all the rows
    log_likelihood: float = 0.0
    entropy: float = 0.0  # of the hidden states and the missing cells, if the pass finds it

    def scaled(self, factor: float) -> "Statistics":
        """Return the statistics of the same rows, each `factor` times as heavy."""
        return Statistics(
            structure=scaled(self.structure, factor),
            family=scaled(self.family, factor),
            weight=self.weight * factor,
            log_likelihood=self.log_likelihood * factor,
            entropy=self.entropy * factor,
        )

    def merge(self, other: "Statistics") -> "Statistics":
        """Return the statistics of both sets of rows."""
        return Statistics(
            structure=merged(self.structure, other.structure),
            family=merged(self.family, other.family),
            weight=self.weight + other.weight,
            log_likelihood=self.log_likelihood + other.log_likelihood,
            entropy=self.entropy + other.entropy,
        )
