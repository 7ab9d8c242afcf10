"""k-means++ and Lloyd's algorithm, seen through the start of a mixture."""

import numpy as np
import pytest
from model_cases import STRICT
from numpy.testing import assert_allclose, assert_array_equal

from fastmix import GaussianHMM, GaussianMixture
from fastmix._core import kmeans
from fastmix._core.dataset import Dataset
from fastmix._core.threads import parallel_map
from fastmix._kernels import kernels

pytestmark = STRICT
SIZES = pytest.mark.parametrize(
    ("n", "d", "k"), [(9, 1, 2), (128, 2, 3), (129, 3, 5), (700, 9, 17), (300, 33, 9)]
)


def start(X, k, init_params, **annotations):
    model = GaussianMixture(k, covariance_type="diag", init_params=init_params, max_iter=0)
    return model.set_params(random_state=0).fit(X, **annotations)


def distances(X, centres):
    return np.square(X[:, None] - centres).sum(axis=2)


def greedy_seeds(X, k, weights):
    """Arthur and Vassilvitskii's seeding, keeping the best of several draws at each step."""
    rng = np.random.RandomState(0)
    chosen = [rng.choice(len(X), p=weights / weights.sum())]
    for _ in range(k - 1):
        costs = weights * distances(X, X[chosen]).min(axis=1)
        draws = np.searchsorted(costs.cumsum(), rng.uniform(size=2 + int(np.log(k))) * costs.sum())
        left = np.minimum(costs[:, None], weights[:, None] * distances(X, X[draws])).sum(axis=0)
        chosen.append(draws[left.argmin()])
    return X[chosen]


@SIZES
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shift", [0, 1e8])
def test_seeding_and_lloyd(n, d, k, weighted, shift):
    rng = np.random.default_rng(n)
    X, weights = rng.normal(size=(n, d)), rng.uniform(0.1, 2, n) if weighted else np.ones(n)
    annotations = {"sample_weight": weights} if weighted else {}
    centres, movement = greedy_seeds(X, k, weights), np.inf
    assert_allclose(
        start(X + shift, k, "k-means++", **annotations).means_ - shift, centres, 0, 1e-6
    )
    while movement:
        members = np.eye(k)[distances(X, centres).argmin(axis=1)] * weights[:, None]
        centres, previous = members.T @ X / members.sum(axis=0)[:, None], centres
        movement = np.abs(centres - previous).max()
    assert_allclose(start(X + shift, k, "kmeans", **annotations).means_ - shift, centres, 0, 1e-6)


@pytest.mark.parametrize("d", [12, 13, 40])
def test_seeding_of_wide_clusters_whose_distances_are_cut_short(d):
    rng = np.random.default_rng(d)
    X = rng.normal(0, 3, (12, d)).repeat(70, axis=0) + rng.normal(size=(840, d))
    assert_allclose(start(X, 20, "k-means++").means_, greedy_seeds(X, 20, np.ones(840)), 0, 1e-6)


def test_fewer_distinct_rows_than_clusters():
    model = start(np.repeat([[1.0], [5.0]], 20, axis=0), 4, "kmeans")
    assert_allclose(np.sort(model.weights_), [0, 0, 0.5, 0.5], 0, 1e-12)
    assert_allclose(np.sort(model.means_[model.weights_ > 0.1, 0]), [1, 5])


@pytest.mark.parametrize("seed", range(10))
def test_the_default_hmm_start_finds_a_state_of_two_rows(seed):
    rng = np.random.default_rng(seed)
    states = np.repeat(np.arange(6), [86, 43, 43, 43, 43, 2])
    X = 4 * rng.normal(size=(6, 25))[states] + rng.normal(size=(260, 25))
    found = GaussianHMM(6, random_state=seed).fit(X).predict(X)
    assert len(set(zip(states, found, strict=True))) == len(set(found)) == 6


@pytest.mark.parametrize(("d", "k"), [(1, 2), (2, 7), (5, 1), (11, 40)])
@pytest.mark.parametrize("layout", ["plain", "float32 columns", "annotated", "far"])
def test_bounds_change_no_cluster(d, k, layout, monkeypatch):
    monkeypatch.setattr(kmeans, "_LEAST_BOUNDED_WORK", 0)
    monkeypatch.setattr(kmeans, "_LEAST_BOUNDED_ROW_WORK", 0)
    rng, n = np.random.default_rng(k), 3001
    X = rng.normal(size=(n, d)) + rng.normal(size=(k, d))[rng.integers(k, size=n)]
    X = {"float32 columns": np.asfortranarray(X, "f4"), "far": X + 1e6}.get(layout, X)
    weights, labels = np.ones(n), np.full(n, -1)
    if layout == "annotated":
        weights, labels[::50] = rng.uniform(0.1, 2, n), rng.integers(k, size=61)
    data = Dataset(X, weights, labels) if layout == "annotated" else Dataset(X)
    centres = X[:k].astype(float)
    found = kmeans.lloyd(data, centres)

    movement = np.inf
    while True:
        squares = distances(X, centres)
        clusters = np.where(labels < 0, squares.argmin(axis=1), labels)
        if movement <= kmeans.TOLERANCE * data.variances.mean():
            break
        members = np.eye(k)[clusters] * weights[:, None]
        centres, previous = members.T @ X / members.sum(axis=0)[:, None], centres
        movement = np.square(centres - previous).sum()
    assert_array_equal(found.clusters, clusters)
    assert_allclose(found.centres, centres, 0, 1e-8)
    assert_allclose(found.inertia, weights @ squares.min(axis=1), 1e-8)


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("spans", [[(0, 1001)], [(0, 512), (512, 1001)]])
def test_ties_go_to_the_first_centre(bounded, spans):
    X, centres = np.arange(1001.0)[:, None], np.array([[250.0], [750.0]])
    state = kernels.Lloyd(kernels.Rows(X), centres, np.zeros(1), spans, parallel_map)
    assert_array_equal(state.squared_distances(), distances(X, centres).min(axis=1))
    assert state.clusters.tolist() == [0] * 501 + [1] * 500
    state.refine(100, 0.0, bounded, refilled=None)
    assert_array_equal(centres, [[250], [750.5]])
