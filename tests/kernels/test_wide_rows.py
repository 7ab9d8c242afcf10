"""Wide tables: float32 lanes, blocked Cholesky factors, and parameters that are read in place."""

import copy

import numpy as np
import pytest
import sklearn.mixture
from model_cases import STRICT, unfitted
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import fastmix
from fastmix._core.covariance import FORMS
from fastmix._kernels import kernels
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture

pytestmark = [STRICT, pytest.mark.filterwarnings("ignore:Best performing")]
SINGLE_FORMS = ["diag", "spherical", "full"]
ROUNDING = 2.0**-24


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """Keep these fits out of the loop for small ones, which is all in float64."""
    monkeypatch.setattr(fastmix.families.Gaussian, "compiled", lambda *_, **__: None)


def wide_case(form, n=301, d=77, k=3, gap=1.0, offset=0.0, unit=1.0):
    """Return float32 rows, and the settings of one iteration from a start in float64."""
    rng = np.random.default_rng(0)
    means = offset + gap * rng.normal(size=(k, d)) / np.sqrt(d)
    X = unit * (means[rng.integers(k, size=n)] + rng.normal(size=(n, d)))
    precisions = rng.uniform(0.9, 1.1, FORMS[form].shape((k,), d))
    if FORMS[form].cross:
        roots = np.eye(d) + rng.normal(size=precisions.shape) / d
        precisions = roots @ roots.swapaxes(-1, -2)
    settings = {
        "n_components": k,
        "covariance_type": form,
        "weights_init": np.full(k, 1 / k),
        "means_init": unit * means,
        "precisions_init": precisions / unit**2,
        "reg_covar": 1e-3 * unit**2,
        "max_iter": 1,
    }
    return X.astype(np.float32), settings


def whitened(X, settings, transform=lambda values: values):
    """Return each component's factor times each centred row, and the factors' log-volumes."""
    form, (k, d) = FORMS[settings["covariance_type"]], settings["means_init"].shape
    lower = np.linalg.cholesky(form.matrices(settings["precisions_init"], (k,), d)[:, ::-1, ::-1])
    factors = lower[:, ::-1, ::-1]
    rows = transform(X.astype(float) - settings["means_init"][:, None]) @ transform(factors)
    return rows, np.log(factors.diagonal(0, 1, 2)).sum(axis=1)


def log_likelihood(X, settings):
    rows, volumes = whitened(X, settings)
    peaks = volumes + np.log(settings["weights_init"]) - X.shape[1] * np.log(2 * np.pi) / 2
    return logsumexp(peaks[:, None] - np.square(rows).sum(axis=2) / 2, axis=0).mean()


def assert_same_fit(model, expected, tolerance):
    for name in ("weights_", "means_", "covariances_"):
        values = getattr(expected, name)
        assert_allclose(getattr(model, name), values, 2e-7, tolerance * np.abs(values).max())


@pytest.mark.parametrize("form", SINGLE_FORMS)
@pytest.mark.parametrize(
    ("n", "d", "k", "gap"),
    [(301, 77, 3, 1), (129, 64, 1, 1), (700, 66, 13, 1), (600, 65, 6, 30), (500, 80, 2, 500)],
)
def test_float32_lanes_agree_with_float64(form, n, d, k, gap):
    """The gaps give dense sums about one pivot, sparse ones, and a pivot for each component."""
    X, settings = wide_case(form, n, d, k, gap)
    weights = np.arange(n) % 3 / 2
    for options in ({}, {"sample_weight": weights, "labels": np.where(weights, -1, 0)}):
        model = GaussianMixture(**settings).fit(X, **options)
        expected = GaussianMixture(**settings).fit(X.astype(float), **options)
        assert_same_fit(model, expected, 2e-5)
        assert 0 < abs(model.lower_bound_ - expected.lower_bound_) < 1e-5


@pytest.mark.parametrize("form", SINGLE_FORMS)
@pytest.mark.parametrize("offset", [0, 30, 1e4])
def test_float32_errors_are_within_the_bound_at_any_offset(form, offset):
    X, settings = wide_case(form, n=24, d=72, k=1, offset=offset)
    rounded = {
        name: value.astype(np.float32) if isinstance(value, np.ndarray) else value
        for name, value in settings.items()
    }
    ours, theirs = [], []
    for row in X[:, None]:
        twice = row.repeat(2, axis=0)
        exact = log_likelihood(row, settings)
        ours.append(abs(GaussianMixture(**settings).fit(twice).lower_bound_ - exact))
        terms = np.square(whitened(row, settings, np.abs)[0]).sum()
        assert ours[-1] <= (X.shape[1] + 10) * ROUNDING * terms
        if offset < 1e4:  # where scikit-learn's variances are still positive
            peer = sklearn.mixture.GaussianMixture(**rounded | {"reg_covar": 1.0}).fit(twice)
            theirs.append(abs(peer.lower_bound_ - exact))
    assert np.mean(ours) < (np.mean(theirs) if theirs else 1e-5)


@pytest.mark.parametrize("form", SINGLE_FORMS)
@pytest.mark.parametrize("hard", ["tiny units", "huge units", "a far row"])
def test_what_float32_cannot_hold_is_done_in_float64(form, hard):
    X, settings = wide_case(form, unit={"tiny units": 1e-30, "huge units": 1e30}.get(hard, 1))
    if hard == "a far row":
        X[200, 5] = 1e25
    bound = GaussianMixture(**settings).fit(X).lower_bound_
    assert bound == pytest.approx(log_likelihood(X, settings), rel=1e-12)


def test_nearly_dependent_float32_columns_keep_their_digits():
    X, settings = wide_case("full", k=1)
    X[:, 1] = X[:, 0]
    settings["means_init"][0, 1] = settings["means_init"][0, 0]
    settings["precisions_init"][0, :2, :2] += 1e9 * np.array([[1, -1], [-1, 1]])
    expected = GaussianMixture(**settings).fit(X.astype(float)).lower_bound_
    assert GaussianMixture(**settings).fit(X).lower_bound_ == expected


def test_a_variance_that_collapses_is_summed_again_about_its_own_mean():
    X, settings = wide_case("diag", n=400, k=2)
    labels = np.arange(400) % 2
    X[labels == 0, 0] = settings["means_init"][0, 0] = 3.25
    labels = np.where(labels, 1, -1)
    model = GaussianMixture(**settings | {"reg_covar": 1e-20}).fit(X, labels=labels)
    assert model.covariances_[0, 0] == pytest.approx(1e-20, rel=1e-6, abs=0)


@pytest.mark.parametrize("form", SINGLE_FORMS)
def test_float32_fits_depend_on_neither_threads_nor_layout(form):
    X, settings = wide_case(form, n=3000, d=70, k=3 if form == "full" else 24)
    with fastmix.threads(1):
        expected = GaussianMixture(**settings).fit(X)
    with fastmix.threads(3):
        for rows in (X, np.asfortranarray(X), X[::-1].copy()[::-1], X.repeat(2, axis=1)[:, ::2]):
            model = GaussianMixture(**settings).fit(rows)
            assert_array_equal(model.covariances_, expected.covariances_)
            assert model.lower_bound_ == expected.lower_bound_


@pytest.mark.parametrize("d", [15, 16, 17, 32, 47, 48, 128, 131])
def test_precision_factors_of_any_size(d):
    roots = np.random.default_rng(d).normal(size=(3, d, 2 * d))
    covariances = roots @ roots.swapaxes(1, 2)
    covariances[1, d - 2, d - 2] = -1  # its leftovers must not reach the next matrix
    factors = np.empty_like(covariances)
    assert kernels.precision_factors(covariances, factors) == np.inf
    assert np.isnan(factors[1]).all()
    expected = np.linalg.inv(np.linalg.cholesky(covariances[::2])).swapaxes(1, 2)
    assert_allclose(factors[::2], expected, 0, 1e-13)
    assert not np.tril(factors[::2], -1).any()


@pytest.mark.parametrize("d", [1, 3, 8, 16, 21, 50, 128])
def test_products_and_roots_of_any_size(d):
    form, general = FORMS["full"], np.random.default_rng(d).normal(size=(2, d, d))
    upper = np.triu(general, 1) / d + np.eye(d)
    for factors in (general, upper, upper.swapaxes(1, 2)):
        assert_allclose(form.precisions(factors), factors @ factors.swapaxes(1, 2), 0, 1e-12)
    assert_allclose(form.factors_of_precisions(upper @ upper.swapaxes(1, 2)), upper, 0, 1e-14)
    assert_array_equal(kernels.transposed(general), general.swapaxes(1, 2))
    with pytest.raises(ValueError, match="positive-definite"):
        form.factors_of_precisions(-np.eye(d))


def large_model(form, dtype=np.float64, cls=GaussianMixture):
    """Return a model whose parameters are too large to cache, and rows."""
    n, d, k = (400, 131, 2) if FORMS[form].cross else (60, 2051, 9)
    X = np.random.default_rng(0).normal(size=(n, d)).astype(dtype)
    model = unfitted(cls, k, form, n_iter=1).fit(X)
    largest = max(model.means_.nbytes, model.precisions_cholesky_.nbytes)
    assert largest > kernels.MOST_FINGERPRINT_BYTES
    return model, X[:40]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("cls", "dtype"),
    [(GaussianMixture, "f4"), (GaussianMixture, "f8"), (BayesianGaussianMixture, "f8")],
)
def test_a_few_rows_get_the_results_of_many_without_packing(form, cls, dtype, monkeypatch):
    model, X = large_model(form, dtype, cls)
    methods = (model.score_samples, model.predict_proba, model.predict)
    expected, tolerance = [method(X) for method in methods], 1e-6 if dtype == "f4" else 1e-11
    monkeypatch.delattr("fastmix._estimator.rows._packed")
    for rows in (slice(1), slice(5, 12, 2)):
        for method, values in zip(methods, expected, strict=True):
            assert method(X[rows]).dtype == values.dtype
            assert_allclose(method(X[rows]), values[rows], tolerance, tolerance)
    mean = np.average(expected[0][:3], weights=[1, 0, 2])
    assert model.score(X[:3], sample_weight=[1, 0, 2]) == pytest.approx(mean, tolerance)


@pytest.mark.parametrize("form", FORMS)
def test_edits_to_a_large_model_count_at_once(form):
    fitted, X = large_model(form)
    before = fitted.score_samples(X[:1])
    cells = {"means_": [(0, 0), (0, -1)], "precisions_cholesky_": [(0,), (-1,)]}
    if form == "diag":
        cells["precisions_cholesky_"] = [(0, 0), (0, -1)]
    elif form != "spherical":  # on, above and below the diagonal
        corners = [(0, 0), (3, 100), (5, 130), (100, 3), (9, 8), (130, 129), (130, 130)]
        cells["precisions_cholesky_"] = [(..., *corner) for corner in corners]
    for name, indices in cells.items():
        for index in indices:
            model = copy.deepcopy(fitted)
            getattr(model, name)[index] += 0.5
            assert_allclose(model.score_samples(X[:1]), model.score_samples(X)[:1], 1e-11)
            for bad in (np.nan, np.inf):
                getattr(model, name)[index] = bad
                with pytest.raises(ValueError, match=name):
                    model.predict(X[:1])
    fitted.means_ += 0.1
    assert fitted.score_samples(X[:1]) != pytest.approx(before)
    fitted.precisions_cholesky_[0] = 0
    with pytest.raises(ValueError, match="precisions_cholesky_"):
        fitted.predict(X[:1])


def test_bad_rows_for_a_large_model_are_named():
    model, X = large_model("full")
    X[1, 7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1, column 7"):
        model.predict(X[:2])
    model.set_params(missing="marginalize")
    assert_allclose(model.score_samples(X[:2]), model.score_samples(X)[:2], 1e-11)
