"""Linear regressions, packed for the kernels. Rows hold the responses and then the inputs.

A line is an intercept followed by a coefficient for each input.
"""

import copy

import numpy as np

from fastmix._core.emissions import Emission, Unpacked
from fastmix._core.gaussian_emission import GaussianEmission
from fastmix._core.parts import Frozen
from fastmix._core.statistics import Moments
from fastmix._core.validation import Array
from fastmix._kernels import kernels


def line_rule(
    shape: tuple[int, ...], centre: Array, cross: bool, frozen: Frozen = frozenset()
) -> kernels.LineUpdate:
    """Return the M-step of coefficients of that shape, and of their intercepts."""
    return kernels.LineUpdate(
        shape,
        centre,
        cross=cross,
        frozen_intercepts="intercepts" in frozen,
        frozen_coefficients="coefficients" in frozen,
    )


class RegressionEmission(Emission):
    """Gaussian or Student-t `noise` of mean zero, about `lines` of shape (K, d, 1 + p).

    The summary's "moments" are those of the responses and the inputs. The noise is a small
    difference of them where the fit is close, so "least scatter" gives it from the residuals.
    """

    def __init__(self, noise: GaussianEmission, lines: Array, centre: Array) -> None:
        n_states, d = noise.n_states, noise.n_columns
        super().__init__(n_states, d + len(centre))
        self.noise, self.lines, self.centre = noise.unpooled(), lines, centre
        self.pivots = np.zeros((n_states, self.n_columns))
        self.pivots[:, d:] = centre
        self.sums_size = self.noise.sums_size + self.pivots.size * self.n_columns
        self.work_per_row = self.noise.work_per_row + self.sums_size

    def kernel(self) -> kernels.Emission:
        noises = [self.noise.of_state(state).kernel() for state in range(self.n_states)]
        return kernels.Regression(noises, lines=self.lines, pivots=self.pivots)

    def unpack(self, sums: tuple[Array, Array]) -> Unpacked:
        d, coefficients = self.noise.n_columns, self.lines[..., 1:]
        summary, gap_entropy, recentred_noise = self.noise.unpack(sums[0])
        joint = kernels.centre_sums(sums[1], self.pivots, True, added_scatter=0.0)
        own = summary["moments"].scatter
        rule = line_rule(coefficients.shape, self.centre, self.noise.cross)
        means, scatter, summary["least scatter"] = rule.summary(
            joint.weights, joint.means, joint.scatter, own, self.lines[..., 0], coefficients
        )
        summary["moments"] = Moments(joint.weights, means, scatter)
        if recentred_noise is None and not joint.lost_precision:
            return Unpacked(summary, gap_entropy)
        recentred = copy.copy(self)
        recentred.noise, recentred.pivots = copy.copy(self.noise), joint.means
        recentred.noise.pivots = joint.means[:, :d].copy()
        return Unpacked(summary, gap_entropy, recentred)


def sheared(moments: Moments, intercepts: Array, coefficients: Array) -> Moments:
    """Return the moments of responses and inputs, from those of residuals and inputs."""
    weights, means, scatter = moments
    return Moments(weights, *kernels.sheared(means, scatter, intercepts, coefficients))
