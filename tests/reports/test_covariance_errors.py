"""Standard errors keep the ties of mclust's models, and do not rotate factors."""

import numpy as np
import pytest
from model_cases import STRICT, with_gaps
from numpy.testing import assert_allclose
from report_cases import assert_scores_agree, errors_by_differences
from scipy import stats

from fastmix import Mixture
from fastmix.families import Gaussian

pytestmark = STRICT
CODES = ["VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV"]
STATES = np.arange(300) % 2
MIXING = np.array([[[2, 1], [0, 0.6]], [[1, -1.5], [0.3, 1]]])
X = (np.random.default_rng(0).normal(size=(300, 1, 2)) @ MIXING[STATES])[:, 0] + 40 * STATES[
    :, None
]


@pytest.mark.parametrize("code", CODES)
def test_errors_of_tied_volumes_shapes_and_axes_match_their_own_parameters(code):
    model = Mixture(2, Gaussian(covariance=code), tol=1e-9, random_state=0).fit(X)
    table, sizes = assert_scores_agree(model, X), ["IEV".index(letter) for letter in code]
    fitted = model.covariances_ if code[2] != "I" else model.covariances_[..., None] * np.eye(2)
    angles = np.arctan2(2 * fitted[:, 0, 1], fitted[:, 0, 0] - fitted[:, 1, 1]) / 2

    def turn(angle):
        return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    if code[2] != "V":
        angles[:] = angles[0] * sizes[2]
    logs = np.log(
        [(turn(a).T @ m @ turn(a)).diagonal() for a, m in zip(angles, fitted, strict=True)]
    )
    parts = logs.mean(axis=1), (logs[:, 0] - logs[:, 1]) / 2, angles
    estimates = np.concatenate([part[:size] for part, size in zip(parts, sizes, strict=True)])

    def matrices(free):
        own = (np.resize(part, 2) for part in np.split(free, np.cumsum(sizes[:2])))
        return np.array(
            [turn(a) * np.exp([v + s, v - s]) @ turn(a).T for v, s, a in zip(*own, strict=True)]
        )

    def log_likelihood(free):
        return sum(
            stats.multivariate_normal(model.means_[k], matrix).logpdf(X[k::2]).sum()
            for k, matrix in enumerate(matrices(free))
        )

    assert_allclose(matrices(estimates), fitted, atol=1e-8)
    entries = (slice(None), *((np.triu_indices(2)) if sizes[2] else np.diag_indices(2)))
    expected = errors_by_differences(
        log_likelihood, estimates, lambda free: matrices(free)[entries]
    )
    assert_allclose(table["std_error"].filter(like="covariances"), expected, rtol=3e-3)


@pytest.mark.parametrize("rank", [1, 2])
def test_errors_of_a_factor_analyser_match_those_with_a_triangle_of_zeros(rank):
    rng, d = np.random.default_rng(0), 3 * rank + 1
    true = 2 * np.cos(np.outer(np.arange(1, rank + 1), np.arange(d)))
    rows = rng.normal(size=(500, rank)) @ true + rng.normal(size=(500, d))
    family = Gaussian(covariance="factor", rank=rank)
    model = Mixture(1, family, tol=1e-7, max_iter=5000, missing="marginalize").fit(rows)
    table, found = model.summary(rows)[1:], model.parameters_
    assert table["std_error"].isna().sum() == rank - 1
    lower = np.tril_indices(d, m=rank)

    def log_likelihood(free):
        loadings = np.zeros((d, rank))
        loadings[lower] = free[d:]
        matrix = loadings @ loadings.T + np.diag(free[:d])
        return stats.multivariate_normal(found["means"][0], matrix).logpdf(rows).sum()

    estimates = np.r_[found["noise"][0], np.linalg.qr(found["loadings"][0].T)[1].T[lower]]
    expected = errors_by_differences(log_likelihood, estimates)
    assert_allclose(table["std_error"].filter(like="noise"), expected[:d], rtol=0.01)
    if rank == 1:
        assert_allclose(table["std_error"].filter(like="loadings"), expected[d:], rtol=0.01)
    deviations = np.sqrt(found["noise"] + (found["loadings"] ** 2).sum(axis=-1))
    assert_allclose(model.residuals(rows), (rows - found["means"]) / deviations, atol=1e-9)
    assert_scores_agree(model.fit(with_gaps(rows)), with_gaps(rows))


def test_a_wide_model_is_refused_before_its_chart_is_made():
    rows = np.random.default_rng(0).normal(size=(30, 3000))
    model = Mixture(1, Gaussian(covariance="factor", rank=3), max_iter=0).fit(rows)
    with pytest.raises(ValueError, match="limited to 2000"):
        model.summary(rows)
