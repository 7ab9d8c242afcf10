"""Regressions, packed for the kernels. Rows hold the responses and then the inputs.

A line is an intercept followed by a coefficient for each input.
"""

import copy

import numpy as np

from fastmix._core.emissions import EXP_WORK, Emission, Unpacked
from fastmix._core.gaussian_emission import GaussianEmission
from fastmix._core.parts import Frozen
from fastmix._core.statistics import Moments
from fastmix._core.validation import Array
from fastmix._kernels import kernels

# If no row's link moves by more than this, a whole step of Newton's method raises the likelihood.
_SAFE_REACH = 1.0
_N_TRIALS = 6  # lengths that are tried for a longer step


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


class LinkedEmission(Emission):
    """A logistic or log-linear regression on `lines` of shape (K, 1 + p).

    Its summary is a weighted least-squares problem, in inputs less their `centre`, whose solution
    is a step of Newton's method. A long step may overshoot, so the pass is then repeated to try
    shorter ones. `ranges` holds each input's least and greatest value. In online EM, the `earlier`
    batches' information holds the step back too, or each small batch would seem to overshoot.
    """

    def __init__(self, lines: Array, centre: Array, ranges: Array, *, logistic: bool) -> None:
        super().__init__(*lines.shape)
        self.sums_size = lines.size * self.n_columns
        self.work_per_row = self.sums_size + 4 * EXP_WORK * self.n_states
        self.lines, self.centre, self.ranges, self.logistic = lines, centre, ranges, logistic
        self.earlier = np.zeros((*lines.shape, self.n_columns))
        self.trials: Array | None = None
        self.costs = np.zeros((self.n_states, 1))  # of the trials, to the earlier batches
        self.lengths = np.ones((self.n_states, 1))  # of the trials, as shares of a whole step

    def kernel(self) -> kernels.Emission:
        return kernels.LinkedRegression(
            logistic=self.logistic, lines=self.lines, centre=self.centre, trials=self.trials
        )

    def unpack(self, sums: tuple[Array, Array, Array]) -> Unpacked:
        gradients, information, values = sums
        retry = None
        if self.trials is None:
            whole = kernels.solve_normal_equations(information + self.earlier, gradients[..., None])
            steps = recentred_lines(whole[..., 0], -self.centre)
            lengths = safe_lengths(steps, self.ranges)
            if lengths.min() < 1:
                retry = copy.copy(self)
                retry.lengths = lengths[:, None] ** np.linspace(0, 1, _N_TRIALS)
                retry.trials = self.lines[:, None] + retry.lengths[..., None] * steps[:, None]
                retry.costs = (self.earlier @ whole * whole).sum(axis=1) * retry.lengths**2 / 2
        else:
            lengths = self.lengths[range(self.n_states), (values - self.costs).argmax(axis=1)]
        held = (information @ recentred_lines(self.lines, self.centre)[..., None])[..., 0]
        summary = {"information": information, "targets": held + lengths[:, None] * gradients}
        return Unpacked(summary, recentred=retry)


def recentred_lines(lines: Array, centre: Array) -> Array:
    """Return lines (K, 1 + p) as functions of the inputs less `centre`."""
    return np.column_stack((lines[:, 0] + lines[:, 1:] @ centre, lines[:, 1:]))


def safe_lengths(steps: Array, ranges: Array) -> Array:
    """Return a share of each of Newton's `steps` that cannot lower the likelihood.

    If a link moves by r, the curvature of either likelihood grows by at most exp(r). The bound that
    follows is highest at the share log(1 + r) / r.
    """
    middles, radii = ranges.mean(axis=0), (ranges[1] - ranges[0]) / 2
    reach = np.abs(steps[:, 0] + steps[:, 1:] @ middles) + np.abs(steps[:, 1:]) @ radii
    return np.where(reach > _SAFE_REACH, np.log1p(reach) / np.maximum(reach, _SAFE_REACH), 1.0)
