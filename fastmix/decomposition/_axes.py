"""Finding the principal axes of a table, by the quickest method that is accurate for it.

Every method works on a factor F, for which ``F.T @ F`` is the scatter of the centred rows.
Eigenvalues of F's Gram matrix are quick to find, but are accurate only relative to the largest.
So they stand only if those that the result needs are large. Otherwise F itself is decomposed.
"""

import hashlib
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg
from scipy.linalg import blas
from sklearn.utils import assert_all_finite

from fastmix._core.validation import Array
from fastmix.decomposition import _lanczos
from fastmix.decomposition._blocks import centred_blocks

_EPSILON = np.finfo(np.float64).eps
_ORDINARY_RATIO = 1e4  # of columns' spreads, up to which a plain SVD keeps them all accurate
_RESOLVED = 1e-6  # an eigenvalue that is this share of the largest keeps ten digits
_PIVOT_ROWS, _SEEDING_ROWS = 31, 16
_MOST_CANCELLED = 16  # a sum of squares that shrinks more when it is centred is taken again
_TALL = 10  # rows for each column, from which the factor is always square
_FEW_VECTORS = 0.2  # the share of a matrix's eigenvectors below which the rest are not computed


class Axes(NamedTuple):
    """The kept axes as rows, and the sums of squares along them and along all the others."""

    directions: Array
    squares: Array
    dropped: float


def principal_axes(rows: Array, wanted: int | float) -> tuple[Array, Array, Axes]:
    """Return the mean, the factor, and a count of axes or enough to exceed a share of the total."""
    n_rows, n_columns = rows.shape
    is_iterated = isinstance(wanted, int) and _lanczos.is_worth_trying(wanted, min(rows.shape))
    # The scatter of wide rows is larger than they are, and forming it costs more than iterating.
    if n_rows <= n_columns or (is_iterated and n_rows < _TALL * n_columns):
        scatter, rank = None, min(n_rows - 1, n_columns)
        mean, centred = _centred(rows)
        factor = _blended(centred)
    else:
        mean, scatter = _moments(rows)
        factor, rank = _cholesky_factor(scatter)
    if axes := _by_eigenvalues(factor, scatter, rank, wanted, is_iterated):
        return mean, factor, axes
    if scatter is not None:
        factor = _eigen_factor(scatter)
    values, directions = _singular_axes(factor)
    squares = values**2
    kept = _count(wanted, squares)
    return mean, factor, Axes(directions[:kept], squares[:kept], squares[kept:].sum())


def _count(wanted: int | float, squares: Array) -> int:
    if isinstance(wanted, int):
        return wanted
    shares = squares / (squares.sum() or 1.0)
    return min(int(np.searchsorted(shares.cumsum(), wanted, side="right")) + 1, len(squares))


def _by_eigenvalues(
    factor: Array, scatter: Array | None, rank: int, wanted: int | float, is_iterated: bool
) -> Axes | None:
    """Return the axes by the smaller Gram matrix, if that is accurate. `rank` is an upper bound."""
    total = np.einsum("ij,ij->", factor, factor)
    if not np.finfo(np.float64).tiny / _EPSILON**2 < total < np.inf:
        return None
    is_wide = scatter is None and len(factor) <= factor.shape[1]
    A = factor if is_wide else factor.T
    found = _lanczos.leading_eigenpairs(A, int(wanted)) if is_iterated else None
    squares, vectors = found or _eigenpairs(A @ A.T if scatter is None else scatter, wanted)
    squares[rank:] = 0
    kept = _count(wanted, squares)
    squares, directions = squares[:kept], vectors[:kept]
    n_varying = min(kept, rank)
    dropped = total - squares.sum() if kept < rank else 0.0
    if squares[n_varying - 1] < _RESOLVED * squares[0]:
        return None
    if kept < rank and dropped < _RESOLVED * total:
        return None
    if is_wide:
        directions = directions @ factor
        if n_varying < kept:  # n centred rows span only n - 1 axes
            directions[:-1] /= np.sqrt(squares[:-1, None])
            directions[-1] = _perpendicular(directions[:-1])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return Axes(directions, squares, dropped)


def _eigenpairs(gram: Array, wanted: int | float) -> tuple[Array, Array]:
    """Return at least the wanted eigenvalues, falling, and their vectors as rows."""
    size = len(gram)
    if isinstance(wanted, int) and wanted < _FEW_VECTORS * size:
        values, vectors = scipy.linalg.eigh(gram, subset_by_index=(size - wanted, size - 1))
        if len(values) == wanted:  # LAPACK can return fewer, if many are equal
            return values[::-1], vectors.T[::-1].copy()
    values, vectors = np.linalg.eigh(gram)
    return values[::-1], vectors.T[::-1].copy()


def _perpendicular(axes: Array) -> Array:
    """Return a vector at right angles to orthonormal rows."""
    vector = np.zeros(axes.shape[1])
    vector[np.einsum("ij,ij->j", axes, axes).argmin()] = 1  # the column that they cover least
    for _ in range(2):
        vector -= (axes @ vector) @ axes
    return vector


def _singular_axes(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the singular values, with zero for those that are only rounding, and their axes."""
    spreads = np.linalg.norm(factor, axis=0)
    varying = spreads > 0
    if not varying.any() or spreads.max() <= _ORDINARY_RATIO * spreads[varying].min():
        _, values, axes = np.linalg.svd(factor, full_matrices=False)
        values[values < values[0] * max(factor.shape) * _EPSILON] = 0
        return values, axes
    # A plain SVD is accurate only relative to the widest column. After pivoted QR, it is for
    # each of them (Drmač, 2017). The rank is judged with all columns on one scale.
    triangle, order = scipy.linalg.qr(factor, mode="r", pivoting=True)
    _, values, axes = scipy.linalg.svd(triangle, full_matrices=False, lapack_driver="gesvd")
    values[np.linalg.matrix_rank(factor[:, varying] / spreads[varying]) :] = 0
    return values, axes[:, np.argsort(order)]


@np.errstate(invalid="ignore")
def _centred(rows: Array) -> tuple[Array, Array]:
    """Return the mean, and the rows minus it."""
    mean = rows.mean(axis=0, dtype=np.float64)
    _check_finite(mean, rows)
    centred = rows - mean
    rounding = centred.mean(axis=0)  # which would pass for a component, that whitening blows up
    centred -= rounding
    return mean + rounding, centred


def _blended(rows: Array) -> Array:
    """Rotate the rows into each other, so that a fitted model does not give them away.

    The rotation is seeded by their own bits. It is then repeatable, and unknown without them.
    """
    digest = hashlib.sha256(rows[:: len(rows) // _SEEDING_ROWS + 1].tobytes()).digest()
    generator = np.random.default_rng(int.from_bytes(digest))
    for _ in range(2):  # after one, the inverse transform would show each row up to its sign
        rows = rows[generator.permutation(len(rows))]
        rows *= generator.choice([-1.0, 1.0], (len(rows), 1))
        rows = scipy.fft.dct(rows, axis=0, norm="ortho", overwrite_x=True)
    return rows


@np.errstate(invalid="ignore")
def _moments(rows: Array) -> tuple[Array, Array]:
    """Return the mean and the scatter, as a rule from one pass about the median of some rows."""
    some = rows[:: max(len(rows) // _PIVOT_ROWS, 1)]
    mean = np.sort(some, axis=0)[len(some) // 2].astype(np.float64)
    for _ in range(2):
        sums, products = _sums_about(mean, rows)
        _check_finite(sums, rows)
        shift = sums / len(rows)
        mean, scatter = mean + shift, products - np.outer(shift, sums)
        if (np.diag(products) <= _MOST_CANCELLED * np.diag(scatter)).all():
            break
    return mean, scatter


def _sums_about(pivot: Array, rows: Array) -> tuple[Array, Array]:
    """Return the sums of the columns and of their products, after subtracting the pivot."""
    sums, upper = np.zeros(len(pivot)), np.zeros((len(pivot), len(pivot)), order="F")
    for _, block in centred_blocks(rows, pivot):
        # BLAS adds to its result in place, and reads a matrix by columns.
        matrix, is_by_columns = (block, 1) if block.flags.f_contiguous else (block.T, 0)
        sums += blas.dgemv(1.0, matrix, np.ones(len(block)), trans=is_by_columns)
        upper = blas.dsyrk(1.0, matrix, 1.0, upper, trans=is_by_columns, overwrite_c=True)
    return sums, upper + np.triu(upper, 1).T


def _check_finite(sums: Array, rows: Array) -> None:
    if not np.isfinite(sums).all():
        assert_all_finite(rows, input_name="X")


def _correlations(scatter: Array) -> tuple[Array, Array]:
    """Return these and the spreads. Factoring them keeps a column in small units accurate."""
    spreads = np.sqrt(np.diag(scatter))
    divisors = np.where(spreads > 0, spreads, 1.0)
    return scatter / np.outer(divisors, divisors), spreads


def _cholesky_factor(scatter: Array) -> tuple[Array, int]:
    """Return a square factor, and an upper bound on its rank."""
    correlations, spreads = _correlations(scatter)
    triangle, order, rank, _ = scipy.linalg.lapack.dpstrf(
        correlations.T, tol=len(scatter) * 16 * _EPSILON, lower=True, overwrite_a=True
    )
    triangle = np.triu(triangle.T)
    triangle[rank:] = 0
    return triangle.take(np.argsort(order), axis=1) * spreads, rank


def _eigen_factor(scatter: Array) -> Array:
    """Return a square factor, without any direction that is only rounding."""
    correlations, spreads = _correlations(scatter)
    values, vectors = np.linalg.eigh(correlations)
    values[values < values[-1] * len(values) * 16 * _EPSILON] = 0
    return np.sqrt(values)[:, None] * vectors.T * spreads
