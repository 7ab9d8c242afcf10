"""Factor analysers, packed for the kernels."""

import numpy as np

from fastmix._core.emissions import EXP_WORK, Emission, Unpacked
from fastmix._core.gaussian_emission import LOG_2PI
from fastmix._core.statistics import NO_DATA, Moments
from fastmix._core.validation import Array
from fastmix._kernels import kernels

# The noise is a difference of sums of squares. Below this share of them it would be rounding.
_LEAST_NOISE = 1e-10
# A column that the factors explain (a Heywood case) has not collapsed, so its noise may fall to
# this share of the floor under its variance.
_SHARE_OF_FLOOR = 1e-3
# With this many rows the noise looks half as far ahead, or small batches would bias it.
_FEW_ROWS = 20


class FactorEmission(Emission):
    """Gaussians with `means` (K, d), `loadings` (K, d, q) and the variances `noise` (K, d).

    With r for a row less the mean and z for its factors, the summary has the expected sums of 1
    ("counts"), of rows ("totals"), of r^2 ("squares"), of r z.T ("products") and of z z.T
    ("factors").

    Attributes
    ----------
    floors : array of shape (d,), optional
        Those of the columns' variances. With them, the summary also has "factors ahead".
    """

    def __init__(self, means: Array, loadings: Array, noise: Array, *, missing: bool) -> None:
        n, d, q = loadings.shape
        super().__init__(n, d)
        self.means, self.loadings, self.noise = map(np.ascontiguousarray, (means, loadings, noise))
        self.missing, self.sums_size = missing, n * d * (q + 2)
        self.work_per_row = 3 * self.sums_size + n * EXP_WORK
        self.floors: Array | None = None
        basis, root = _posterior_roots(loadings, noise)
        self.projections = root @ (basis / np.sqrt(noise)[..., None]).swapaxes(1, 2)
        self.uncertainties = root @ root.swapaxes(1, 2)
        self.leverages = np.square(basis).sum(axis=2)
        log_roots = np.log(np.abs(root.diagonal(0, 1, 2))).sum(axis=1)
        self.offsets = log_roots - (np.log(noise).sum(axis=1) + d * LOG_2PI) / 2

    def kernel(self) -> kernels.Emission:
        return kernels.FactorAnalyser(
            means=self.means,
            loadings=self.loadings,
            noise=self.noise,
            projections=self.projections,
            uncertainties=self.uncertainties,
            offsets=self.offsets,
            missing=self.missing,
        )

    def unpack(self, sums: tuple[Array, ...]) -> Unpacked:
        counts, shifts, squares, products, factors = sums
        summary = {
            "counts": counts,
            "totals": counts[:, None] * self.means + shifts,
            "squares": squares,
            "products": products,
            "factors": about_zero(counts, factors),
        }
        if self.floors is not None:
            residuals = residual_squares(self.loadings, squares, products, factors)
            change = self._uncertainties_ahead(counts, squares, residuals, self.floors)
            change = counts[:, None, None] * (change - self.uncertainties)
            summary["factors ahead"] = about_zero(counts, factors + change)
        return Unpacked(summary)

    def _uncertainties_ahead(
        self, counts: Array, squares: Array, residuals: Array, floors: Array
    ) -> Array:
        """Return the factors' covariance under a noise that is a step further than EM's.

        EM moves a noise by its square, so one whose best value is zero falls only as 1 / t. With
        the factors' means held, a tangent to log det(covariance) bounds the likelihood, and the
        bound does not fall for a step up to 1 / (1 - leverage) times EM's. An M-step with this
        covariance starts from that bound, so it loses nothing, and that noise falls geometrically.
        """
        noise, rows = self.noise, np.maximum(counts, NO_DATA)[:, None]
        squares, step = squares / rows, residuals / rows - noise
        shortness = np.maximum(1 - self.leverages, 0) + _LEAST_NOISE * squares / noise
        lowest = np.minimum(least_noise(floors, self.loadings, squares), noise)
        ahead = noise + rows / (rows + _FEW_ROWS) * step / np.maximum(shortness, _LEAST_NOISE)
        ahead = np.where(squares > floors, np.maximum(ahead, lowest), noise)
        root = _posterior_roots(self.loadings, ahead)[1]
        return root @ root.swapaxes(1, 2)


def _posterior_roots(loadings: Array, noise: Array) -> tuple[Array, Array]:
    """Return whitened loadings @ U, and a triangle U such that U @ U.T is the factors' covariance.

    They come from a QR decomposition, since the precision would square the condition number.
    """
    n, d, q = loadings.shape
    prior = np.broadcast_to(np.eye(q), (n, q, q))
    Q, R = np.linalg.qr(np.concatenate((loadings / np.sqrt(noise)[..., None], prior), axis=1))
    return Q[:, :d], np.linalg.inv(R)


def about_zero(counts: Array, products: Array) -> Moments:
    """Return sums of products as moments, whose cross terms the search lets change their sign."""
    return Moments(counts, np.zeros(products.shape[:2]), products)


def least_noise(floors: Array, loadings: Array, squares: Array) -> Array:
    """Return the least noise, given the `floors` under the columns' whole variances."""
    unexplained = np.maximum(floors - np.square(loadings).sum(axis=2), _SHARE_OF_FLOOR * floors)
    return np.maximum(unexplained, _LEAST_NOISE * squares)


def residual_squares(loadings: Array, squares: Array, products: Array, factors: Array) -> Array:
    """Return the sums of (r - loadings @ z)^2, from those of r^2, r z.T and z z.T."""
    return squares - (loadings * (2 * products - loadings @ factors)).sum(axis=2)
