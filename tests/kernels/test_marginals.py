"""Missing cells beside nearly dependent columns, against exact fractions."""

import itertools
import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from model_cases import STRICT, assigned
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from fastmix import Mixture
from fastmix.mixture import GaussianMixture, StudentMixture

pytestmark = STRICT
as_fractions = np.vectorize(Fraction, otypes=[object])
# Each column as a sum of three sources. What is left is a millionth of their size.
DEPENDENCIES = {
    "pair first": [[1, 0, 0], [1, 0, 0], [0.5, 1, 0], [0.2, -0.4, 1]],
    "pair apart": [[1, 0, 0], [0.5, 1, 0], [0.2, -0.4, 1], [1, 0, 0]],
    "triple": [[0.3, 1, 0], [1, 0, 0], [1, 0, 0], [-2, 0, 0], [0.2, -0.4, 1]],
    "sum": [[1, 0, 0], [0.5, 1, 0], [1.5, 1, 0], [0.2, -0.4, 1], [0.2, -0.4, 1]],
}


def solve(matrix, right):
    """Return inv(matrix) @ right and the determinant, for a positive definite matrix."""
    table, determinant = np.hstack([matrix, right]), Fraction(1)
    for i in range(len(matrix)):
        determinant *= table[i, i]
        table[i] /= table[i, i]
        for j in set(range(len(matrix))) - {i}:
            table[j] -= table[j, i] * table[i]
    return table[:, len(matrix) :], determinant


def exact_marginal(row, mean, covariance, dof):
    """Return the log-density of a row's observed cells, and the row's conditional mean."""
    seen = ~np.isnan(row)
    if not seen.any():
        return 0.0, mean
    centred = as_fractions(row[seen]) - as_fractions(mean[seen])
    solved, determinant = solve(covariance[seen][:, seen], centred[:, None])
    distance, n = float(centred @ solved[:, 0]), seen.sum()
    if dof is None:
        density = -(distance + n * math.log(math.tau)) / 2
    else:
        density = math.lgamma((dof + n) / 2) - math.lgamma(dof / 2)
        density -= (n * math.log(dof * math.pi) + (dof + n) * math.log1p(distance / dof)) / 2
    filled = as_fractions(mean) + covariance[:, seen] @ solved[:, 0]
    return density - math.log(determinant) / 2, filled.astype(float)


@pytest.mark.parametrize("dependency", DEPENDENCIES)
@pytest.mark.parametrize("dof", [None, 4.0])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_every_pattern(dependency, dof, offset):
    rng, sources = np.random.default_rng(0), np.array(DEPENDENCIES[dependency], float)
    d = len(sources)
    units = 10.0 ** rng.integers(-5, 6, d)
    colouring = units[:, None] * np.hstack([sources, 1e-6 * np.eye(d)])
    factor = np.triu(np.linalg.inv(np.linalg.qr(colouring.T, mode="r")))
    factor *= np.sign(factor.diagonal())
    exact = as_fractions(factor)
    covariance = solve(exact @ exact.T, as_fractions(np.eye(d)))[0]

    mean, patterns = offset * units, np.array(list(itertools.product([False, True], repeat=d)))
    X = mean + rng.normal(size=(len(patterns), d + 3)) @ colouring.T
    X[patterns] = np.nan
    if dof is None:
        model = GaussianMixture(1, missing="marginalize")
    else:
        model = assigned(StudentMixture(1, missing="marginalize"), dof_=[dof])
    assigned(model, weights_=[1.0], means_=mean[None], precisions_cholesky_=factor[None])
    scores, filled = zip(*(exact_marginal(row, mean, covariance, dof) for row in X), strict=True)

    # Rows that show a dependency are as sensitive to rounding as its factor is large.
    shown = np.array(
        [np.linalg.matrix_rank(sources[~gone]) < (~gone).sum() for gone in patterns[:-1]]
    )
    errors = np.abs(model.score_samples(X) - scores)
    assert (errors < np.where([*shown, False], 1e-8, 1e-12)).all()
    assert_allclose(model.impute(X) / units, filled / units, 1e-15, 1e-8)


@pytest.mark.parametrize("covariance_type", ["diag", "spherical"])
def test_independent_columns_need_no_square_workspace(covariance_type):
    d = 10_000
    X = np.random.default_rng(0).normal(size=(10, d))
    X[0, 0] = np.nan
    model = GaussianMixture(1, covariance_type=covariance_type, missing="marginalize")
    tracemalloc.start()
    try:
        model.fit(X).impute(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * d * d  # bytes: a quarter of one matrix


@pytest.mark.parametrize("d", [1, 2, 3, 5, 8, 9, 19])
def test_a_step_with_scattered_gaps_at_each_width(d):
    """Up to eight columns, each pattern is solved once. Wider rows are grouped in each tile."""
    rng = np.random.default_rng(d)
    means, mixing = rng.normal(size=(3, d)), np.eye(d) + rng.normal(size=(3, d, d)) / d
    covariances = mixing @ mixing.swapaxes(1, 2)
    X = np.where(rng.random((301, d)) < 0.15, np.nan, rng.normal(size=(301, d)))
    densities, filled = np.ones((301, 3)), np.repeat(X[:, None], 3, axis=1)
    unknown = np.zeros((301, 3, d, d))
    for (i, row), k in itertools.product(enumerate(X), range(3)):
        gone, seen, C = np.isnan(row), ~np.isnan(row), covariances[k]
        slopes = np.linalg.solve(C[seen][:, seen], C[seen][:, gone]).T
        filled[i, k, gone] = means[k, gone] + slopes @ (row - means[k])[seen]
        unknown[i, k][np.ix_(gone, gone)] = C[gone][:, gone] - slopes @ C[seen][:, gone]
        if seen.any():
            densities[i, k] = multivariate_normal.pdf(row[seen], means[k, seen], C[seen][:, seen])
    shares = densities / densities.sum(axis=1, keepdims=True)
    shares /= shares.sum(axis=0)
    centred = filled - np.einsum("nk,nkd->kd", shares, filled)
    expected = np.einsum("nk,nkde->kde", shares, centred[..., None] * centred[:, :, None] + unknown)

    init = {"weights": np.full(3, 1 / 3), "means": means, "covariances": covariances}
    model = Mixture(3, init=init, max_iter=0, missing="marginalize").fit(X)
    assert_allclose(model.score_samples(X), np.log(densities.mean(axis=1)), atol=1e-12)
    assert_allclose(model.partial_fit(X).covariances_, expected, atol=1e-12)
