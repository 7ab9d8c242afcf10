"""Dirichlet and Normal-Wishart distributions: updates, expectations and divergences."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from fastmix._core.covariance import Form
from fastmix._core.validation import Array
from fastmix._kernels import kernels


def normalised(weights: Array) -> Array:
    """Scale the last axis to sum to one."""
    return weights / np.add.reduce(weights, axis=-1, keepdims=True)


def cumulative_shares(probabilities: Array) -> Array:
    """Return running sums along the last axis that end at exactly one."""
    running = np.cumsum(probabilities, axis=-1, dtype=float)
    return running / running[..., -1:]


def drawn_states(shares: Array, uniforms: Array) -> Array:
    """Turn uniform numbers into states, by one row of `shares` or by one for each last index."""
    thresholds = cumulative_shares(shares)
    if len(thresholds) == 1:
        return thresholds[0].searchsorted(uniforms, side="right")
    return np.count_nonzero(uniforms[..., None] >= thresholds, axis=-1)


def likeliest_shares(counts: Array, previous: Array) -> Array:
    """Return each row of counts as probabilities.

    Zeros in `previous` stay zero, and a row with no counts keeps its values.
    """
    return kernels.TableUpdate(counts.shape, 1.0).apply(counts, previous)


def log_slopes(counts: Array, values: Array) -> Array:
    """Return the derivative of ``counts * log(values)``, or zero where a value is zero."""
    return counts / np.where(values > 0, values, np.inf)


def expected_log(concentration: Array) -> Array:
    """Return E[log p] under Dirichlet distributions along the last axis."""
    return digamma(concentration) - digamma(concentration.sum(axis=-1, keepdims=True))


def log_beta(concentration: Array) -> float:
    """Return the summed log-normalisers of Dirichlet distributions along the last axis."""
    return float(gammaln(concentration).sum() - gammaln(concentration.sum(axis=-1)).sum())


def dirichlet_divergence(posterior: Array, prior: Array) -> float:
    """Return KL(posterior || prior), summed over rows."""
    cross = float(((posterior - prior) * expected_log(posterior)).sum())
    return cross + log_beta(prior) - log_beta(posterior)


class MeanPrior(NamedTuple):
    """A Gaussian prior on means (K, d), worth `weights` (K,) rows."""

    means: Array | float
    weights: Array | float

    def rule(self, shape: tuple[int, ...], *, frozen: bool) -> kernels.MeanUpdate:
        """Return the M-step of means of that shape."""
        return kernels.MeanUpdate(shape, self.means, self.weights, frozen)


def _halves(dof: Array, d: int) -> Array:
    return (np.asarray(dof)[..., None] - np.arange(d)) / 2


def expected_density_gap(dof: Array, mean_precision: Array, d: int) -> Array:
    """Return E[log N(x)] under a Normal-Wishart, less log N(x) at its mean (Bishop 10.64-65)."""
    return (digamma(_halves(dof, d)).sum(axis=-1) + d * np.log(2 / dof) - d / mean_precision) / 2


def wishart_log_normaliser(dof: Array, log_volumes: Array, d: int) -> Array:
    """Return -log B(W, dof) without its constant, given log det(W) / 2 (Bishop B.79)."""
    return dof * (log_volumes + d * math.log(2) / 2) + gammaln(_halves(dof, d)).sum(axis=-1)


class NormalWishart(NamedTuple):
    """Means (K, d) with precisions (K,), and Wishart `dof` with compact inverse scales."""

    means: Array
    mean_precisions: Array
    dof: Array
    scales: Array

    def divergence(self, prior: "NormalWishart", form: Form, *, n_copies: int = 1) -> float:
        """Return KL(self || prior), counting each Wishart `n_copies` times."""
        shape, d = self.means.shape[:1], self.means.shape[1]
        factors = form.factors(self.scales)
        volumes = form.log_volumes(factors, d)
        prior_volumes = form.log_volumes(form.factors(prior.scales), d)
        shifts = self.means - prior.means
        if form.cross:
            distances = np.square(shifts[:, None] @ factors).sum(axis=(1, 2))
            traces = (prior.scales @ factors * factors).sum(axis=(-2, -1))
        else:
            distances = np.square(shifts * form.variances(factors, shape, d)).sum(axis=1)
            traces = form.variances(prior.scales / self.scales, shape, d).sum(axis=1)
        ratios = prior.mean_precisions / self.mean_precisions
        normal = d * (ratios - 1 - np.log(ratios)) + prior.mean_precisions * self.dof * distances
        expected_log_det = digamma(_halves(self.dof, d)).sum(-1) + d * math.log(2) + 2 * volumes
        wishart = (
            ((self.dof - prior.dof) * expected_log_det + self.dof * (traces - d)) / 2
            + wishart_log_normaliser(prior.dof, prior_volumes, d)
            - wishart_log_normaliser(self.dof, volumes, d)
        )
        return float(normal.sum() / 2 + n_copies * wishart.sum())
