"""Densities and their sums, for every family, against the oracles."""

import numpy as np
import oracles
import pytest
from model_cases import (
    COVARIANCE_TYPES,
    MIXTURES,
    MODELS,
    STRICT,
    VARIATIONAL,
    assigned,
    check_everything,
    check_inference,
    check_step,
    each_covariance_type,
    each_form,
    random_case,
    with_gaps,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastmix.hmm import GMMHMM, CategoricalHMM, GaussianHMM, MultinomialHMM, PoissonHMM, StudentHMM
from fastmix.mixture import GaussianMixture, StudentMixture

pytestmark = STRICT
FAMILIES = [cls for cls in MODELS if cls not in VARIATIONAL]
LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "backwards": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "padded": lambda X: np.pad(X, 1, constant_values=99)[1:-1, 1:-1],
    "swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "unaligned": lambda X: np.frombuffer(b"0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
}


def lengths_for(cls, *lengths):
    return None if cls in MIXTURES else lengths


def test_the_oracle_has_scipys_densities():
    model, X = random_case(StudentMixture, k=1)
    mean, covariance = model.means_[0], model.covariances_[0]
    gaussian, student = (oracles.condition(X, mean, covariance, dof) for dof in (None, 3.0))
    assert_allclose(gaussian.density, stats.multivariate_normal(mean, covariance).logpdf(X))
    assert_allclose(student.density, stats.multivariate_t(mean, covariance, 3.0).logpdf(X))


@each_form(FAMILIES)
def test_inference_and_one_step(cls, covariance_type):
    check_everything(*random_case(cls, covariance_type, n=150), lengths_for(cls, 1, 130, 19))


@each_form(FAMILIES)
def test_weights_and_labels(cls, covariance_type):
    (model, X), rng = random_case(cls, covariance_type, n=150), np.random.default_rng(1)
    weights = rng.uniform(0, 3, 150) * (rng.random(150) > 0.2)
    labels = np.where(rng.random(150) < 0.3, rng.integers(3, size=150), -1)
    lengths = lengths_for(cls, 50, 100)
    check_step(model, X, lengths, sample_weight=weights)
    check_step(model, X, lengths, labels=labels)
    check_step(model, X, lengths, sample_weight=weights, labels=labels)


@each_form([cls for cls in FAMILIES if cls is not MultinomialHMM])
def test_missing_values(cls, covariance_type):
    model, X = random_case(cls, covariance_type, n=300, missing="marginalize")
    X = np.vstack([X[:128], with_gaps(X[128:], 0.4)])  # a whole tile has no gap
    assert np.isnan(X).all(axis=1).any()
    inferred = check_inference(model, X)
    check_step(model, X, inferred=inferred)
    check_step(model, X, sample_weight=np.arange(300) % 3 / 2, labels=np.arange(300) % 4 - 1)
    if cls is not CategoricalHMM:
        assert_allclose(model.impute(X), oracles.impute(model, X, inferred.posteriors), 0, 1e-10)
        assert_array_equal(model.impute(X)[~np.isnan(X)], X[~np.isnan(X)])


@each_form([StudentMixture, StudentHMM])
@pytest.mark.parametrize("gaps", [0, 0.3])
def test_degrees_of_freedom(cls, covariance_type, gaps):
    model, X = random_case(cls, covariance_type, fit_dof=True, missing="marginalize")
    check_step(model, with_gaps(X, gaps))


@pytest.mark.parametrize("seed", range(60))
def test_random_shapes_layouts_and_scales(seed):
    rng = np.random.default_rng(seed)
    cls = (GaussianMixture, StudentMixture, GaussianHMM, StudentHMM, GMMHMM)[seed % 5]
    d, k = rng.choice([1, 2, 4, 5, 7, 8, 9, 13, 17, 33]), rng.choice([1, 2, 4, 5, 8, 9, 17])
    n, scale, gaps = rng.integers(4 * d + 40, 300), 10.0 ** rng.integers(-30, 30), seed % 7 == 0
    model, X = random_case(cls, COVARIANCE_TYPES[seed % 4], n, min(k, 200 // d), d, seed, scale)
    if gaps and d < 10:
        model.missing, X = "marginalize", with_gaps(X, 0.05)
    X = LAYOUTS[rng.choice(list(LAYOUTS))](X)
    inferred = check_inference(model, X)
    if d < 10 or model.covariance_type != "full":  # or some components have too few rows
        check_step(model, X, inferred=inferred)


@each_covariance_type
def test_many_columns(covariance_type):
    model, X = random_case(GaussianMixture, covariance_type, n=400, k=2, d=70)
    check_inference(model, X)
    check_step(model, X, labels=np.arange(400) % 2)


@pytest.mark.parametrize("d", [9, 16, 45])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_many_diagonal_components_over_wide_rows(d, dtype):
    model, X = random_case(GaussianHMM, "diag", n=300, k=19, d=d)
    X = X.astype(dtype)
    check_step(model, X, inferred=check_inference(model, X))


def test_every_length_of_the_last_tile():
    model, X = random_case(GaussianMixture, n=260)
    expected = oracles.infer(model, X).scores
    for n in [*range(1, 35), *range(120, 137), 255, 256, 257]:
        assert_allclose(model.score_samples(X[:n]), expected[:n], 1e-12)
        assert_allclose(model.score(X[:n]), expected[:n].mean(), 1e-12)


@pytest.mark.parametrize("dtype", "f8 f4 f2 g i1 i2 i4 i8 u1 u2 u4 u8 ?".split())  # noqa: SIM905
def test_types_and_layouts_give_the_float64_result(dtype):
    model, X = random_case(GaussianHMM, "full", n=140, d=9, scale=20, shift=60)
    X = (X > 60 if dtype == "?" else X.clip(0, 127)).astype(dtype)
    expected = model.score_samples(X.astype(float))
    for layout in LAYOUTS.values():
        rows = layout(X)
        score, posteriors = model.score_samples(rows)
        assert score == expected[0]
        assert_array_equal(posteriors, expected[1])
        assert_array_equal(rows, X)


@pytest.mark.parametrize("cls", [PoissonHMM, MultinomialHMM])
def test_large_counts_and_zero_rates(cls):
    model, X = random_case(cls, n=40)
    check_inference(model, X * 700, tolerance=1e-7)
    if cls is PoissonHMM:
        model.lambdas_[0, 0] = 0
    else:
        model.emissionprob_[0] = 0, 0.2, 0.3, 0.5
    check_everything(model, X * (np.arange(40) % 2)[:, None])


def test_a_large_alphabet():
    check_inference(*random_case(CategoricalHMM, n=100, d=70_000))


@pytest.mark.parametrize("n_symbols", [2, 7, 15, 31, 40])  # on each side of the indicators' limit
def test_symbols_with_gaps_zeros_and_faults(n_symbols):
    model, X = random_case(CategoricalHMM, n=300, d=n_symbols - 1, missing="marginalize")
    model.emissionprob_[0] = oracles.normalised(np.arange(n_symbols, dtype=float))
    X = with_gaps(X.astype(float), 0.2)
    check_inference(model, X)
    assert not model.predict_proba(X)[X[:, 0] == 0, 0].any()
    for bad in (-1, 0.5, n_symbols):
        with pytest.raises(ValueError, match=r"(?i)symbol"):
            model.score(np.r_[X[:200], [[bad]], X[200:]])
    check_step(model, X)


def test_tiny_posteriors_are_not_flushed():
    model = assigned(
        GaussianMixture(2, covariance_type="spherical"),
        weights_=[0.5, 0.5],
        means_=[[-1.0], [1.0]],
        precisions_cholesky_=[1.0, 1.0],
    )
    x = np.linspace(-350, 350, 1401)  # the log-odds are 2x
    assert_allclose(model.predict_proba(x[:, None])[:, 1], 1 / (1 + np.exp(-2 * x)), 1e-10)
    assert_array_equal(model.predict_proba([[-1e3], [1e6]]), np.eye(2))


@each_form([GaussianMixture, GaussianHMM, GMMHMM])
@pytest.mark.parametrize("start", ["near", "far"])
def test_no_fixed_pivot_spoils_the_moments(cls, covariance_type, start):
    """Tight clusters lie far from zero, from each other and, perhaps, from the old means."""
    model, X = random_case(cls, covariance_type, k=2, **({"n_mix": 1} if cls is GMMHMM else {}))
    states, centres = np.arange(200) % 2, np.array([[1e9], [-3e9]])
    model.means_ += (centres + (start == "far") * 1e7).reshape(2, *[1] * (model.means_.ndim - 1))
    X = X + centres[states]
    if start == "near":
        check_inference(model, X)
    check_step(model, X, tolerance=1e-8)


@each_form([GaussianMixture, StudentMixture, GaussianHMM, GMMHMM])
def test_an_outlier_leaves_its_neighbours_exact(cls, covariance_type):
    model, X = random_case(cls, covariance_type, n=40)
    X[17] = 3e3
    check_inference(model, X, tolerance=1e-7)
