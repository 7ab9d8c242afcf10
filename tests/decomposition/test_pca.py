import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastmix.decomposition import PCA
from fastmix.decomposition._lanczos import leading_eigenpairs


def correlated(n_samples=300, n_features=5, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_samples, n_features)) @ rng.normal(size=(n_features, n_features)) + 3


@parametrize_with_checks([PCA(), PCA(1, whiten=True)])
def test_estimator_protocol(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shape", [(300, 5), (20_000, 17), (12, 40)])
@pytest.mark.parametrize("n_components", [1, 4, 0.9])
@pytest.mark.parametrize("whiten", [False, True])
def test_matches_scikit_learn(shape, n_components, whiten):
    X = correlated(*shape)
    ours = PCA(n_components, whiten=whiten).fit(X)
    theirs = decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    for name in vars(theirs):
        if name.endswith("_"):
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    scores = theirs.transform(X)
    assert_allclose(ours.transform(X), scores, atol=1e-9)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


@pytest.mark.parametrize("shape", [(300, 5), (4, 9)])
@pytest.mark.parametrize("ddof", [0, 1])
def test_variance_along_includes_dropped_components(shape, ddof):
    X = correlated(*shape)
    directions = np.random.default_rng(1).normal(size=(7, shape[1]))
    units = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    pca = PCA(1, ddof=ddof).fit(X)
    assert_allclose(pca.variance_along(directions), (X @ units.T).var(axis=0, ddof=ddof))
    assert pca.variance_along(-directions[0]) == pytest.approx((X @ units[0]).var(ddof=ddof))
    assert pca.total_variance_ == pytest.approx(X.var(axis=0, ddof=ddof).sum())


def test_rotation_keeps_the_distance_from_the_origin():
    X = correlated()
    rotated = PCA(whiten=True).fit(X).rotate(X)
    assert_allclose(np.linalg.norm(rotated, axis=1), np.linalg.norm(X, axis=1))


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1e9), (np.float32, 1e4)])
def test_a_large_offset_costs_no_accuracy(dtype, offset):
    X = (correlated(5000) + offset).astype(dtype)
    expected = np.linalg.eigvalsh(np.cov((X.astype(float) - offset).T))[::-1]
    assert_allclose(PCA().fit(X).explained_variance_, expected, rtol=1e-6)


def test_whitening_with_mixed_units():
    X = correlated(n_features=3) * [1e-5, 1, 1e5]
    assert_allclose(np.cov(PCA(whiten=True).fit_transform(X).T), np.eye(3), atol=1e-4)


@pytest.mark.parametrize("n_samples", [300, 70_000])
def test_whitening_does_not_amplify_rounding_in_redundant_columns(n_samples):
    X = correlated(n_samples, 2)
    X = np.c_[X, X[:, 0] - X[:, 1], np.full(len(X), 1e6 + 0.1)]
    scores = PCA(whiten=True).fit_transform(X)
    assert_allclose(np.square(scores).sum(axis=0) / (len(X) - 1), [1, 1, 0, 0], atol=1e-9)


def test_constant_data_explain_nothing():
    assert not PCA().fit(np.ones((5, 2))).explained_variance_ratio_.any()


@pytest.mark.parametrize(
    "params",
    [{"n_components": bad} for bad in (0, 6, 1.0, "mle")] + [{"ddof": -1}, {"whiten": "no"}],
)
def test_a_bad_parameter_is_named_and_leaves_the_fitted_model(params):
    frame = pd.DataFrame(correlated(n_features=3), columns=list("abc"))
    pca = PCA().fit(frame)
    before = pca.transform(frame)
    with pytest.raises(ValueError, match=next(iter(params))):
        pca.set_params(**params).fit(correlated())
    assert_allclose(pca.set_params(whiten=False).transform(frame), before)


@pytest.mark.parametrize(("direction", "message"), [([0, 0], "zeros"), ([1, 2, 3], "2 entries")])
def test_bad_directions(direction, message):
    with pytest.raises(ValueError, match=message):
        PCA().fit(correlated(n_features=2)).variance_along(direction)


def test_masked_cells_are_not_read_as_numbers():
    with pytest.raises(ValueError, match="NaN"):
        PCA().fit(np.ma.masked_greater(correlated(), 5))


@pytest.mark.parametrize("offset", [100, 1e9])
def test_the_rounding_of_a_wide_tables_mean_is_no_component(offset):
    X = correlated(5, 20) + offset
    pca = PCA(whiten=True).fit(X)
    assert np.count_nonzero(pca.explained_variance_) == 4
    assert np.abs(pca.transform(X + 1)).max() < 10


def test_scikit_learns_solver_arguments_change_nothing():
    X = correlated()
    scores = PCA(2, svd_solver="randomized", random_state=42, copy=False).fit_transform(X)
    assert_allclose(scores, PCA(2).fit_transform(correlated()), rtol=0)
    assert_allclose(X, correlated(), rtol=0)


@pytest.mark.parametrize("shape", [(300, 6), (300, 40), (5, 9)])
@pytest.mark.parametrize("seed", range(3))
def test_columns_in_very_different_units_keep_their_variances(shape, seed):
    """With each unit far below the last, a variance is that of a regression's residuals."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=shape) @ (np.eye(shape[1]) + 0.3)
    units = 1e120 * 1e-6 ** np.arange(shape[1])
    residuals = np.linalg.qr(rows - rows.mean(axis=0), mode="r").diagonal()
    rank = min(shape[0] - 1, shape[1])
    expected = np.square(residuals[:rank] * units[:rank]) / (shape[0] - 1)
    found = PCA().fit(rng.permutation(rows * units, axis=1)).explained_variance_
    assert_allclose(found[:rank], expected, 1e-8)
    assert not found[rank:].any()


@pytest.mark.parametrize("seed", range(20))
def test_tied_loadings_have_one_sign_in_any_order_of_rows(seed):
    rows = np.random.default_rng(seed).normal(size=(200, 2)) @ [[1, 0.6], [0, 0.8]]
    rows /= rows.std(axis=0)
    assert_allclose(PCA().fit(rows).components_, np.sqrt(0.5) * np.array([[1, 1], [1, -1]]))


def test_dask_arrays_of_unknown_size_and_with_masks():
    array = pytest.importorskip("dask.array")
    rows = np.random.default_rng(0).normal(size=(200, 3))
    lazy = array.from_array(rows, chunks=(50, 3))
    expected = PCA(2).fit_transform(rows[rows[:, 0] > 0])
    assert_allclose(PCA(2).fit_transform(lazy[lazy[:, 0] > 0]), expected)
    with pytest.raises(ValueError, match="NaN"):
        PCA(2).fit(array.ma.masked_greater(lazy, 2))


def with_singular_values(values, shape, seed=0):
    """Return rows whose centred form has exactly these singular values, and their axes."""
    rng = np.random.default_rng(seed)
    left = rng.normal(size=(shape[0], len(values)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    axes = np.linalg.qr(rng.normal(size=(shape[1], len(values))))[0].T
    return left * values @ axes + 0.01, axes


def check_exact(values, kept, shape, tolerance):
    X, axes = with_singular_values(values, shape)
    pca = PCA(kept).fit(X)
    assert_allclose(pca.singular_values_, values[:kept], tolerance)
    assert_allclose(np.linalg.norm(pca.components_ @ axes[:kept].T, axis=1), 1, tolerance)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(kept), atol=1e-12)
    assert_allclose(pca.variance_along(X[:3]), (X @ X[:3].T).var(0, ddof=1) / (X[:3] ** 2).sum(1))
    dropped = np.square(values[kept:]).sum() / (shape[0] - 1) / (min(shape) - kept)
    assert_allclose(pca.noise_variance_, dropped, tolerance)


@pytest.mark.parametrize("shape", [(1000, 1100), (1100, 1000), (301, 500), (3500, 300)])
@pytest.mark.parametrize(
    ("values", "kept"),
    [
        pytest.param(1 / np.arange(1, 301), 3, id="falling"),
        pytest.param(np.linspace(1, 0.99, 300), 3, id="flat"),
        pytest.param(np.r_[np.ones(14), np.full(286, 0.01)], 14, id="repeated"),
    ],
)
def test_a_few_components_of_a_large_table_are_exact(values, kept, shape):
    check_exact(values, kept, shape, 1e-10)


@pytest.mark.parametrize(
    ("values", "kept"), [([1, 1e-6, 1e-7], 2), ([2, 1, 1e-7], 2)], ids=["kept", "dropped"]
)
def test_tiny_variances_of_wide_rows_do_not_come_from_a_gram_matrix(values, kept):
    check_exact(np.array(values), kept, (len(values) + 1, 50), 1e-7)


def test_iteration_converges_on_a_falling_spectrum_and_gives_up_on_too_many_copies():
    values = 1 / np.arange(1, 301)
    A, axes = with_singular_values(values, (400, 600))
    found, vectors = leading_eigenpairs((A - 0.01).T, 5)
    assert_allclose(found, values[:5] ** 2, 1e-12)
    assert_allclose(np.abs(vectors @ axes[:5].T), np.eye(5), atol=1e-11)
    copies = np.diag(np.r_[np.full(13, 9.0), 5, 3, np.linspace(0, 0.01, 585)])
    assert leading_eigenpairs(copies, 14) is None


@pytest.mark.parametrize("shape", [(7, 7), (20, 300), (300, 20)])
def test_all_components_are_orthonormal_and_restore_the_rows(shape):
    X = np.random.default_rng(0).normal(size=shape)
    pca = PCA().fit(X)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(min(shape)), atol=1e-10)
    assert_allclose(pca.inverse_transform(pca.transform(X)), X, atol=1e-10)


def test_rows_that_are_unlike_the_rest_cost_no_digits_wherever_they_lie():
    X = np.random.default_rng(0).normal(size=(310_000, 2))
    X[::10_000] += 30  # these are the rows that the first pass is centred on
    exact = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    assert_allclose(PCA().fit(X).explained_variance_, exact, 2e-14)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(40_001, 3), (1100, 70)])
def test_float32_rows_with_an_offset_are_transformed_to_their_own_precision(shape, order):
    X = np.asarray(correlated(*shape) + 1e5, np.float32, order)
    pca = PCA(2).fit(X)
    scores = pca.transform(X)
    assert scores.dtype == np.float32
    assert_allclose(scores, (X - X.mean(axis=0, dtype=float)) @ pca.components_.T, atol=1e-4)


@pytest.mark.parametrize("shape", [(50, 3), (3, 50)])
@pytest.mark.parametrize(("bad", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_bad_cell_is_refused_even_in_a_column_that_no_component_uses(shape, bad, message):
    X = correlated(*shape)
    X[:, 1] = 7
    pca = PCA(2).fit(X)
    X[-1, 1] = bad
    for method in (pca.transform, pca.rotate, pca.fit):
        with pytest.raises(ValueError, match=message):
            method(X)


@pytest.mark.parametrize("shape", [(60, 200), (1200, 900)])
def test_a_fitted_model_does_not_hold_the_rows(shape):
    X = np.random.default_rng(0).normal(size=shape)
    factor = PCA(2).fit(X).covariance_factor_
    assert_allclose(factor.T @ factor, np.cov(X.T), 0, 1e-12)
    assert np.abs(np.corrcoef(factor, X)[: len(factor), len(factor) :]).max() < 0.7
