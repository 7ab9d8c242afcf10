"""Wide tied mixtures sum the products of all components at once, unless digits would go."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmix.mixture import GaussianMixture


@pytest.mark.filterwarnings("ignore:Best performing")
@pytest.mark.parametrize("d", [9, 10, 33])
@pytest.mark.parametrize(("apart", "first_spread"), [(0.3, 1), (5, 1), (1e6, 1), (1e6, 1e6)])
def test_one_step_gives_the_two_pass_covariance(d, apart, first_spread):
    rng = np.random.default_rng(d)
    means = 1e3 + apart * rng.normal(size=(3, d))
    X = means[rng.integers(3, size=500)] + rng.normal(size=(500, d))
    spread = first_spread / 10 if first_spread > 1 else 1
    distances = np.square((X[:, None] - means) / spread).sum(axis=2)
    shares = np.exp((distances.min(axis=1, keepdims=True) - distances) / 2)
    shares /= shares.sum(axis=1, keepdims=True)
    centred = X[:, None] - shares.T @ X / shares.sum(axis=0)[:, None]
    expected = np.einsum("nk,nki,nkj->ij", shares, centred, centred) / len(X)

    model = GaussianMixture(
        3,
        covariance_type="tied",
        reg_covar=0,
        max_iter=1,
        weights_init=np.full(3, 1 / 3),
        means_init=means,
        precisions_init=np.eye(d) / spread**2,
    )
    assert_allclose(model.fit(X).covariances_, expected, atol=1e-10)
