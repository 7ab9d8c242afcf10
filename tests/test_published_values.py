"""Values that others have published. The two real data sets are not part of the project."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs

from fastmix.decomposition import PCA
from fastmix.hmm import PoissonHMM
from fastmix.mixture import GaussianMixture
from fastmix.selection import ModelSelector

CLASSIC = Path(__file__).resolve().parents[2] / "shared" / "data" / "classic"
BLOBS, _ = make_blobs(
    n_samples=180, centers=[[2, 2], [7, 4], [5, 9]], cluster_std=[0.8, 1.2, 1.8], random_state=42
)
POINTS = np.array([[0, 3], [2, 6], [5, 13], [5, 11], [8, 22]])


def assert_rounds_to(actual, published, decimals):
    assert_allclose(actual, published, rtol=0, atol=0.5 * 10.0**-decimals)


def classic(name):
    if not (CLASSIC / name).exists():
        pytest.skip(f"../shared/data/classic/{name} is absent")
    return np.loadtxt(CLASSIC / name, delimiter=",", skiprows=1)


def test_blobs_of_a_scikit_learn_tutorial():
    model = GaussianMixture(3, covariance_type="full", n_init=5, random_state=42).fit(BLOBS)
    assert_rounds_to(model.weights_, [0.344, 0.333, 0.323], 3)
    assert_rounds_to(model.means_, [[7.003, 4.246], [1.899, 1.973], [5.140, 8.907]], 3)
    variances = np.diagonal(model.covariances_, axis1=1, axis2=2)
    assert_rounds_to(variances, [[1.258, 1.520], [0.478, 0.605], [2.875, 1.781]], 3)
    points = [[2, 2], [6, 6.5], [9, 9]]
    assert_rounds_to(model.predict_proba(points), [[0, 1, 0], [0.6, 0, 0.4], [0.003, 0, 0.997]], 3)
    assert_rounds_to(model.score_samples(points), [-2.325, -4.817, -6.407], 3)
    confidence = model.predict_proba(BLOBS).max(axis=1)
    assert ((confidence < 0.8).sum(), (confidence > 0.95).sum()) == (2, 170)


def test_criteria_of_the_blobs():
    models = [
        GaussianMixture(k, n_init=5, random_state=42, search=False).fit(BLOBS) for k in range(1, 7)
    ]
    bic, aic = [model.bic(BLOBS) for model in models], [model.aic(BLOBS) for model in models]
    assert_rounds_to(bic, [1746.3, 1570.3, 1552.9, 1568.4, 1592.3, 1614.2], 1)
    assert_rounds_to(aic, [1730.3, 1535.2, 1498.6, 1495.0, 1499.7, 1502.5], 1)


@pytest.mark.parametrize(("criterion", "chosen"), [("bic", 3), ("aic", 4)])
def test_selection_on_the_blobs_with_the_tutorials_settings(criterion, chosen):
    grid = {"n_components": range(1, 7)}
    model = GaussianMixture(n_init=5, random_state=42, search=False)
    selector = ModelSelector(model, grid, criterion)
    assert selector.fit(BLOBS).best_params_["n_components"] == chosen


def test_principal_components_as_a_rotation():
    pca = PCA(ddof=0).fit(POINTS)
    assert_allclose(pca.covariance_factor_.T @ pca.covariance_factor_, [[7.6, 17.6], [17.6, 42.8]])
    assert_rounds_to(pca.explained_variance_, [50.0902, 0.3098], 4)
    assert_rounds_to(100 * pca.explained_variance_ratio_[0], 99.39, 2)
    signs = np.array([1, -1])  # the example points its second axis the other way
    assert_rounds_to(signs[:, None] * pca.components_, [[0.3827, 0.9239], [-0.9239, 0.3827]], 4)
    assert_rounds_to(signs * pca.rotate(POINTS[:2]), [[2.772, 1.148], [6.309, 0.448]], 3)
    angles = np.radians([30, 45])
    kept = pca.variance_along(np.c_[np.cos(angles), np.sin(angles)])
    assert_rounds_to(kept, [31.642, 42.8], 3)
    assert_rounds_to(100 * kept / pca.total_variance_, [62.78, 84.92], 2)


def test_old_faithful_as_in_mclust():
    grid = {"n_components": range(1, 7), "covariance_type": ["full", "tied", "diag", "spherical"]}
    selector = ModelSelector(GaussianMixture(random_state=0), grid).fit(classic("faithful.csv"))
    assert selector.best_params_ == {"covariance_type": "tied", "n_components": 3}
    assert_rounds_to(selector.best_score_, 2314.3, 1)
    rows = {tuple(row["params"].values()): row for row in selector.table_}
    published = {
        ("full", 1): 2607.62,
        ("full", 2): 2322.19,
        ("diag", 2): 2346.07,
        ("spherical", 2): 3458.30,
        ("tied", 2): 2325.22,
    }
    # mclust stops a little short of the optimum, which can change the last digit.
    assert_allclose([rows[key]["bic"] for key in published], list(published.values()), atol=0.01)
    assert_rounds_to(rows["full", 2]["log_likelihood"], -1130.264, 3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("n_states", "loss", "aic", "bic"),
    [(2, 341.8787, 693.757, 707.122), (3, 328.5275, 679.055, 708.456)],
)
def test_earthquakes_as_in_zucchini_macdonald_and_langrock(n_states, loss, aic, bic, seed):
    counts = classic("earthquakes.csv")[:, 1:].astype(int)
    model = PoissonHMM(n_states, tol=1e-9, random_state=seed).fit(counts)
    model.startprob_ = model.startprob_.round()  # the book's allow for no other sequence
    assert_rounds_to(-model.score(counts), loss, 4)
    assert_rounds_to([model.aic(counts), model.bic(counts)], [aic, bic], 3)
    if n_states == 3:
        assert_rounds_to(np.sort(model.lambdas_.ravel()), [13.134, 19.713, 29.710], 3)


@pytest.mark.parametrize(
    ("criterion", "chosen", "value"), [("bic", 2, 707.122), ("aic", 3, 679.055)]
)
def test_selection_on_the_earthquakes(criterion, chosen, value):
    selector = ModelSelector(PoissonHMM(random_state=0), {"n_components": range(1, 5)}, criterion)
    selector.fit(classic("earthquakes.csv")[:, 1:].astype(int))
    assert selector.best_params_ == {"n_components": chosen}
    assert_rounds_to(selector.best_score_, value, 2)
