"""The leading eigenvectors of ``A @ A.T`` by block Lanczos, which never forms that matrix."""

import numpy as np

from fastmix._core.validation import Array

_WIDTH = 12  # vectors in a block: fewer wait for memory, and more need a larger basis
_LARGEST_SHARE = 1 / 3  # of the matrix's size: a larger basis costs more than a direct solver
_TOLERANCE = 2.0**-45  # of a residual, relative to the largest eigenvalue: about a direct solver's
_TIE = 1e-10  # eigenvalues this close, relative to the largest, may be copies of one


def is_worth_trying(n_wanted: int, size: int) -> bool:
    """Return whether so few of a matrix's eigenvectors are wanted that iterating can pay."""
    usual_basis = 12 * _WIDTH + 4 * n_wanted
    return 5 * usual_basis <= size


def leading_eigenpairs(A: Array, n_wanted: int) -> tuple[Array, Array] | None:
    """Return falling eigenvalues and their vectors as rows, or None if iterating fails."""
    most = int(_LARGEST_SHARE * len(A))
    basis, images = np.empty((2, most, len(A)))
    projected = np.zeros((most, most))
    block = np.random.default_rng(0).standard_normal((_WIDTH, len(A)))
    next_check = 2.0 * n_wanted
    for end in range(_WIDTH, most + 1, _WIDTH):
        start = end - _WIDTH
        for _ in range(2):  # the second time removes what rounding left of the earlier blocks
            block = np.linalg.qr((block - (block @ basis[:start].T) @ basis[:start]).T)[0].T
        basis[start:end] = block
        images[start:end] = block = (block @ A) @ A.T
        projected[start:end, :end] = block @ basis[:end].T
        if end < next_check and end + _WIDTH <= most:
            continue
        next_check = 1.2 * end  # so that all the checks together cost about twice the last
        values, weights = np.linalg.eigh(projected[:end, :end])
        values, weights = values[::-1][:n_wanted], weights.T[::-1][:n_wanted].copy()
        vectors = weights @ basis[:end]
        residuals = (weights @ images[:end] - values[:, None] * vectors) / values[0]
        if np.linalg.norm(residuals, axis=1).max() <= _TOLERANCE:
            return (values, vectors) if _is_complete(values, vectors) else None
    return None


def _is_complete(values: Array, vectors: Array) -> bool:
    """Return whether converged pairs are distinct, and no eigenvalue can have been missed."""
    # The iteration finds only as many copies of a repeated eigenvalue as a block has vectors.
    may_lack_copies = (values[: 1 - _WIDTH] - values[_WIDTH - 1 :] <= _TIE * values[0]).any()
    is_orthonormal = np.abs(vectors @ vectors.T - np.eye(len(values))).max() <= _TOLERANCE
    return is_orthonormal and not may_lack_copies
