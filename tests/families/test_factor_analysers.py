"""Factor analysers, against the whole matrices that they never form."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import logsumexp
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import FactorAnalysis
from sklearn.preprocessing import scale

import fastmix
from fastmix import HMM, Mixture
from fastmix._core import independent
from fastmix._core.dataset import Dataset
from fastmix.families import Gaussian, Poisson, Student
from fastmix.families._gaussian.factor_analyser import FactorEmission
from fastmix.selection import ModelSelector


def factors(rank, columns=None):
    return Gaussian(columns, covariance="factor", rank=rank)


def simulated(n=300, d=7, q=2, n_states=2, gaps=0.0, seed=0):
    random = np.random.RandomState(seed)
    means, loadings = 3 * random.normal(size=(n_states, d)), random.normal(size=(n_states, d, q))
    noise, states = random.uniform(0.3, 1, (n_states, d)), np.arange(n) // 25 % n_states
    X = means[states] + np.einsum("ndq,nq->nd", loadings[states], random.normal(size=(n, q)))
    X += np.sqrt(noise[states]) * random.normal(size=(n, d))
    X[random.random_sample(X.shape) < gaps] = np.nan
    return X, states, {"means": means, "loadings": loadings, "noise": noise}


def covariance(loadings, noise):
    return loadings @ loadings.T + np.diag(noise)


def conditioned(x, mean, loadings, noise):
    """Return a row's log-density, and the mean and second moments of (x - mean, z) given it."""
    seen = np.flatnonzero(~np.isnan(x))
    joint = np.block(
        [[covariance(loadings, noise), loadings], [loadings.T, np.eye(len(loadings.T))]]
    )
    if not len(seen):
        return 0.0, np.zeros(len(joint)), joint
    own = joint[np.ix_(seen, seen)]
    gain = np.linalg.solve(own, joint[seen]).T
    first = gain @ (x - mean)[seen]
    second = joint - gain @ joint[seen] + np.outer(first, first)
    return stats.multivariate_normal.logpdf(x[seen], mean[seen], own), first, second


@pytest.mark.parametrize("gaps", [0.0, 0.3])
@pytest.mark.parametrize(("d", "q"), [(2, 1), (7, 2), (9, 3), (6, 4), (19, 9)])
def test_densities_sums_and_imputation_match_whole_matrices(d, q, gaps):
    X, _, truth = simulated(n=141, d=d, q=q, gaps=gaps)
    X[130:] = np.nan_to_num(X[130:])
    X[128:130] = 1.0  # so that the last tile is complete
    weights = np.random.RandomState(1).random_sample((len(X), 2))
    rows = Dataset(X, accept="missing" if gaps else "finite")
    emission = FactorEmission(**truth, missing=bool(gaps))
    scores = independent.rows("log_densities", emission, rows)
    summary = independent.Assignment(rows, 2, responsibilities=weights).summary(emission)
    imputed = 0.0
    for k, state in enumerate(zip(*truth.values(), strict=True)):
        density, first, second = map(
            np.array, zip(*(conditioned(x, *state) for x in X), strict=True)
        )
        assert_allclose(scores[:, k], density, rtol=1e-11, atol=1e-12)
        second = np.tensordot(weights[:, k], second, 1)
        assert_allclose(summary["totals"][k], weights[:, k] @ (state[0] + first[:, :d]), rtol=1e-9)
        assert_allclose(summary["squares"][k], second.diagonal()[:d], rtol=1e-9)
        assert_allclose(summary["products"][k], second[:d, d:], rtol=1e-9)
        assert_allclose(summary["factors"].scatter[k], second[d:, d:], rtol=1e-9)
        imputed += np.exp(density - logsumexp(scores, axis=1))[:, None] * (state[0] + first[:, :d])
    if gaps:
        assert_allclose(independent.rows("imputed", emission, rows), imputed, atol=1e-9)


@pytest.mark.parametrize("missing", [False, True])
def test_tiny_noise_and_a_large_mean_cost_no_digits(missing):
    mean, loadings, noise = 1e8, np.array([1.0, 2.0, -1.0]), np.array([1e-12, 1e-12, 1.0])
    x = mean + 3 * loadings + [1e-6, 0, 0.5]
    X = np.array([x, [np.nan if missing else 0.0, 0, 0]])
    emission = FactorEmission(
        np.full((1, 3), mean), loadings[None, :, None], noise[None], missing=missing
    )
    found = independent.rows("log_densities", emission, Dataset(X, accept="missing"))[0, 0]
    # Woodbury's identity is exact in fractions.
    r, w, v = (np.array([*map(Fraction, values)]) for values in (x - mean, loadings, noise))
    precision = 1 + (w * w / v).sum()
    distance = (r * r / v).sum() - (r * w / v).sum() ** 2 / precision
    expected = -(float(distance) + np.log(float(precision * v.prod()) * (2 * np.pi) ** 3)) / 2
    assert found == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("frozen", [(), ("means",), ("loadings",), ("noise",)])
def test_fit_is_the_maximum(frozen):
    X, _, truth = simulated(d=6, n_states=1)
    init = {name: truth[name] for name in frozen}
    model = Mixture(1, factors(2), init=init, frozen=frozen, tol=1e-8).fit(X)

    def loss(x):
        free = {"means": x[None, :6], "noise": np.exp(x[None, 6:12]), "loadings": x[12:]}
        p = free | init
        spread = covariance(p["loadings"].reshape(6, 2), p["noise"][0])
        return -stats.multivariate_normal.logpdf(X, p["means"][0], spread).sum()

    start = np.r_[truth["means"][0], np.log(truth["noise"][0]), truth["loadings"].ravel()]
    assert model.log_likelihood_ == pytest.approx(-optimize.minimize(loss, start).fun, abs=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["plain", "gaps", "units", "repeats", "collinear", "few rows"])
def test_no_iteration_loses_likelihood(kind):
    X, states, _ = simulated(n=5 if kind == "few rows" else 300, gaps=0.2 * (kind == "gaps"))
    if kind == "units":
        X = X * np.logspace(-9, 9, 7) + np.logspace(-3, 15, 7)
    elif kind == "repeats":
        X[states == 0], X[:, 0] = X[0], 1.0
    elif kind == "collinear":
        X[:, 0] = 2 * X[:, 1]
    model = Mixture(2, factors(2), missing="marginalize", search=False, tol=0, random_state=0)
    scores = [model.set_params(max_iter=n).fit(X).log_likelihood_ for n in (*range(8), 50, 51)]
    assert np.isfinite(scores).all()
    assert np.diff(scores).min() > -1e-6


def test_wide_rows_are_clustered_without_a_whole_matrix():
    d = 3000
    X, states, _ = simulated(n=100, d=d)
    tracemalloc.start()
    model = Mixture(2, factors(2), random_state=0).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * d * d
    assert len(set(zip(model.predict(X), states, strict=True))) == 2
    assert model.n_parameters() == 1 + 2 * (d + d + 2 * d - 1)


def test_selector_finds_the_rank():
    selector = ModelSelector(Mixture(2, factors(1), random_state=0), {"emission__rank": [1, 2, 3]})
    assert selector.fit(simulated()[0]).best_params_ == {"emission__rank": 2}


def test_more_factors_than_a_matrix_needs_count_as_a_matrix():
    X = simulated(d=3)[0]
    assert Mixture(1, factors(2)).fit(X).n_parameters() == Mixture(1).fit(X).n_parameters()


def test_chain_with_gaps_beside_another_family(tmp_path):
    X, states, _ = simulated(gaps=0.1)
    X = np.c_[X, np.random.RandomState(0).poisson(2 + 3 * states)]
    model = HMM(2, [factors(2), Poisson(7)], missing="marginalize", random_state=0).fit(X)
    assert len(set(zip(model.predict(X), states, strict=True))) == 2
    assert np.isfinite(model.impute(X)).all()
    assert_allclose(model.stream().update(X)[-1], model.predict_proba(X)[-1], atol=1e-12)
    fastmix.save(model, tmp_path / "model.npz")
    loaded = fastmix.load(tmp_path / "model.npz")
    assert loaded.partial_fit(X[:90]).score(X) == model.partial_fit(X[:90]).score(X)


def test_weights_labels_and_dask():
    da = pytest.importorskip("dask.array")
    X, states, _ = simulated()
    repeats = np.arange(len(X)) % 3 + 1
    model = Mixture(2, factors(2), random_state=0)
    labels = np.where(np.arange(len(X)) % 10, -1, 1 - states)
    expected = model.fit(X, sample_weight=repeats, labels=labels).log_likelihood_
    assert np.mean(model.predict(X) == 1 - states) > 0.99
    chunked = da.from_array(X.repeat(repeats, axis=0), chunks=(300, 7))
    assert model.fit(chunked).log_likelihood_ == pytest.approx(expected, abs=0.05)


def test_small_batches_approach_the_whole_fit():
    X = np.random.RandomState(0).permutation(simulated(n=3000)[0])
    model = Mixture(2, factors(2), random_state=0).fit(X[:100])
    first = model.score(X)
    for batch in np.split(X[100:], 145):
        model.partial_fit(batch)
    best = Mixture(2, factors(2), random_state=0).fit(X).score(X)
    assert best - model.score(X) < (best - first) / 4


def test_samples_have_the_covariance():
    model = Mixture(2, factors(2), random_state=0).fit(simulated()[0])
    X, states = model.sample(40_000)
    for k in range(2):
        expected = covariance(model.parameters_["loadings"][k], model.parameters_["noise"][k])
        assert_allclose(np.cov(X[states == k].T), expected, atol=0.05 * expected.max())


@pytest.mark.parametrize(
    ("family", "reason"),
    [
        (factors(None), "rank must be an integer of at least 1, got None"),
        (factors(0), "rank must be an integer of at least 1, got 0"),
        (factors(7), "rank must be below the 7 columns"),
        (Gaussian(rank=2), "rank is only for covariance='factor'"),
        (Gaussian(covariance="factor", rank=1, inputs=[0]), "cannot have inputs or lags"),
        (Student(covariance="factor", rank=1), "for Gaussian only"),
    ],
)
def test_refusals(family, reason):
    with pytest.raises(ValueError, match=reason):
        Mixture(2, family).fit(simulated()[0])


@pytest.mark.parametrize(
    ("name", "value"), [("noise", np.zeros((1, 7))), ("loadings", np.ones((1, 6, 2)))]
)
def test_damaged_parameters_are_named(name, value):
    X = simulated()[0]
    model = Mixture(1, factors(2)).fit(X)
    model.parameters_[name] = value
    with pytest.raises(ValueError, match=name):
        model.score(X)


def test_noise_whose_best_value_is_zero_gets_there():
    """The maximum is then a regression of the other columns on the first."""
    correlations = [[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]]
    X = np.random.RandomState(0).multivariate_normal(np.zeros(3), correlations, 500)
    variances = X.var(axis=0) * np.r_[1, 1 - np.corrcoef(X.T)[0, 1:] ** 2]
    best = -len(X) * np.log(2 * np.pi * np.e * variances).sum() / 2
    assert Mixture(1, factors(1)).fit(X).log_likelihood_ == pytest.approx(best, abs=0.01)


def test_standard_errors_and_residuals():
    X = simulated(n=5000, d=6, n_states=1)[0]
    model = Mixture(1, factors(2), tol=1e-6).fit(X)
    errors, fitted = model.summary(X)["std_error"], model.parameters_
    spread = covariance(fitted["loadings"][0], fitted["noise"][0])
    deviations = np.sqrt(spread.diagonal())
    assert_allclose(errors.filter(like="means"), deviations / np.sqrt(len(X)), rtol=1e-2)
    assert errors.filter(like="loadings").isna().sum() == 1  # which holds the rotation
    assert_allclose(model.residuals(X), (X - fitted["means"]) / deviations, atol=1e-8)

    def score(x):
        matrix = covariance(x[6:].reshape(6, 2), x[:6])
        precision = np.linalg.inv(matrix)
        slopes = len(X) * precision @ (np.cov(X.T, bias=True) - matrix) @ precision
        return np.r_[slopes.diagonal() / 2, (slopes @ x[6:].reshape(6, 2)).ravel()]

    curvature = optimize.approx_fprime(np.r_[fitted["noise"][0], fitted["loadings"].ravel()], score)
    expected = np.sqrt(np.linalg.pinv(-curvature, rcond=1e-4).diagonal()[:6])
    assert_allclose(errors.filter(like="noise"), expected, rtol=1e-2)


@pytest.mark.parametrize("rank", [2, 4, 6])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_one_state_is_as_likely_as_scikit_learns_factor_analysis(rank):
    X = scale(load_breast_cancer().data)
    peer = FactorAnalysis(rank, svd_method="lapack", max_iter=30).fit(X).score(X) * len(X)
    model = Mixture(1, Gaussian(covariance="factor", rank=rank), random_state=0).fit(X)
    assert model.log_likelihood_ > peer - 1
