"""Covariances that share a volume, a shape or an orientation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp

import fastmix
from fastmix import HMM, Mixture, hmm, mixture, vhmm
from fastmix.families import Gaussian, Student
from fastmix.families._gaussian.eigen import CONSTRAINTS

# mclust's counts for three components in four columns, without means and weights.
N_FREE = {
    **{"EII": 1, "VII": 3, "EEI": 4, "VEI": 6, "EVI": 10, "VVI": 12, "EEE": 10},
    **{"VEE": 12, "EVE": 16, "VVE": 18, "EEV": 22, "VEV": 24, "EVV": 28, "VVV": 30},
}
K, D = 3, 3


def clusters(seed=0, n=240, d=D, apart=4.0):
    random = np.random.RandomState(seed)
    states = np.arange(n) // 20 % K
    mixing = np.eye(d) + random.normal(size=(K, d, d)) * [[[0.2]], [[0.5]], [[1.0]]]
    noise = np.einsum("ni,nij->nj", random.normal(size=(n, d)), mixing[states])
    return apart * random.normal(size=(K, d))[states] + noise, states


def matrices(model):
    n, d = model.n_components, len(model.emission.columns or range(model.n_features_in_))
    return model.emission.form.matrices(model.covariances_, (n,), d)


def loss(covariances, scatter, counts):
    """Minus twice the log-likelihood, less a constant."""
    distances = np.trace(np.linalg.solve(covariances, scatter), axis1=1, axis2=2)
    return counts @ np.linalg.slogdet(covariances)[1] + distances.sum()


def assert_obeys(code, covariances, tolerance=1e-8):
    d = covariances.shape[-1]
    values = np.linalg.eigvalsh(covariances)
    if code[2] == "I":
        values = covariances.diagonal(0, 1, 2)
        assert np.array_equal(covariances, values[:, None] * np.eye(d))
    volumes = np.exp(np.log(values).mean(axis=1))
    shapes, scaled = values / volumes[:, None], covariances / volumes[:, None, None]
    if code[0] == "E":
        assert_allclose(volumes, volumes[0], rtol=tolerance)
    if code[1] != "V":
        assert_allclose(shapes / (1 if code[1] == "I" else shapes[0]), 1, rtol=tolerance)
    if code[2] == "E":
        assert_allclose(scaled @ scaled[0], scaled[0] @ scaled, atol=tolerance * shapes.max() ** 2)
    if code[1:] == "EE":
        assert_allclose(scaled - scaled[0], 0, atol=tolerance * shapes.max())


def least_loss(code, scatter, counts, floor):
    """Minimise over volumes, shapes and angles by a general method, from several starts."""
    copies = [{"I": 0, "E": 1, "V": K}[letter] for letter in code]
    edges = np.cumsum([copies[0], copies[1] * (D - 1), copies[2] * 3])
    contrasts = linalg.null_space(np.ones((1, D))).T

    def log_variances(x):
        volumes, shapes = np.split(x, edges)[:2]
        shapes = shapes.reshape(-1, D - 1) @ contrasts if copies[1] else 0
        return volumes[:, None] + shapes + np.zeros((K, D))

    def objective(x):
        spreads = scatter
        if copies[2]:
            axes = Rotation.from_rotvec(x[edges[1] :].reshape(-1, 3)).as_matrix()
            spreads = axes @ scatter @ axes.swapaxes(1, 2)
        logs = log_variances(x)
        return (counts[:, None] * logs + spreads.diagonal(0, 1, 2) / np.exp(logs)).sum() / 100

    above = {"type": "ineq", "fun": lambda x: log_variances(x).ravel() - np.log(floor)}
    starts = np.random.RandomState(0).normal(size=(3, edges[-1]))
    with np.errstate(all="ignore"):
        runs = [
            optimize.minimize(objective, x, constraints=above, tol=1e-13, options={"maxiter": 500})
            for x in starts
        ]
    return 100 * min(run.fun for run in runs if run.success)


def moments(X, states):
    counts = np.bincount(states).astype(float)
    return np.array([np.cov(X[states == k].T, bias=True) * counts[k] for k in range(K)]), counts


@pytest.mark.parametrize("code", N_FREE)
def test_fit_to_labelled_rows_is_the_constrained_maximum(code):
    X, states = clusters(n=220)
    model = Mixture(K, Gaussian(covariance=code), random_state=0).fit(X, labels=states)
    scatter, counts = moments(X, states)
    assert_obeys(code, matrices(model))
    best = least_loss(code, scatter, counts, floor=1e-9)
    assert loss(matrices(model), scatter, counts) == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("code", CONSTRAINTS)
def test_m_step_is_the_maximum_under_a_floor_that_binds(code):
    X, states = clusters(n=220)
    X[states == 0, 0] = 1.0
    scatter, counts = moments(X, states)
    shared, floor = CONSTRAINTS[code], {"EII": 4.0, "EEI": 2.6}.get(code, 1.3)
    form = shared.form
    compact = form.from_matrices(scatter)
    fitted = form.from_matrices(np.tile(scatter.sum(axis=0) / 100 + floor * np.eye(D), (K, 1, 1)))
    fitted = shared.estimate(compact, form.pool_counts(counts), fitted, np.full(D, floor))[0]
    again = shared.estimate(compact, form.pool_counts(counts), fitted, np.full(D, floor))[0]
    assert np.array_equal(again, fitted)
    fitted = form.matrices(fitted, (K,), D)
    assert_obeys(code, fitted)
    assert np.linalg.eigvalsh(fitted).min() == pytest.approx(floor)
    best = least_loss(code, scatter, counts, floor)
    assert loss(fitted, scatter, counts) == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("code", ["VEE", "EVE", "VVE", "VEV"])
def test_m_steps_that_stop_early_on_wide_rows_never_lose(code):
    d = 70
    scatter, counts = moments(*clusters(n=600, d=d))
    fitted, losses = np.tile(scatter.sum(axis=0) / counts.sum(), (K, 1, 1)), []
    for _ in range(6):
        losses.append(loss(fitted, scatter, counts))
        fitted = CONSTRAINTS[code].estimate(
            scatter, counts[:, None, None], fitted, np.full(d, 1e-9)
        )[0]
    assert losses[1] < losses[0]
    assert np.diff(losses).max() < 1e-6
    assert_obeys(code, fitted)


@pytest.mark.parametrize("code", N_FREE)
def test_count_and_density(code):
    X, _ = clusters(d=4)
    model = Mixture(K, Gaussian(covariance=code), search=False, random_state=0).fit(X)
    assert model.n_parameters() == N_FREE[code] + K * 4 + K - 1
    normals = map(stats.multivariate_normal, model.means_, matrices(model))
    scores = np.log(model.weights_) + np.transpose([normal.logpdf(X) for normal in normals])
    assert_allclose(model.score_samples(X), logsumexp(scores, axis=1), rtol=1e-11)


def hard_rows(kind):
    X, states = clusters()
    if kind == "gaps":
        X[np.random.RandomState(0).random_sample(X.shape) < 0.2] = np.nan
    elif kind == "units":
        X *= [1e-6, 1, 1e6]
    elif kind == "repeats":
        X[states == 0] = X[0]
    elif kind == "constant":
        X[:, 1] = 7.0
    else:
        X = np.c_[X[:, :2] * [1e-4, 1e3], X[:, 1] * 2e3]
    return X


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["gaps", "units", "repeats", "constant", "collinear"])
@pytest.mark.parametrize("code", CONSTRAINTS)
def test_no_iteration_loses_likelihood(code, kind):
    X, family = hard_rows(kind), Gaussian(covariance=code)
    model = Mixture(K, family, missing="marginalize", search=False, tol=0, random_state=0)
    scores = [model.set_params(max_iter=n).fit(X).log_likelihood_ for n in range(7)]
    assert scores[-1] > scores[0]
    assert np.diff(scores).min() > (-1e-2 if kind == "collinear" else -1e-6)
    if kind in ("gaps", "repeats", "constant"):
        assert_obeys(code, matrices(model), tolerance=1e-6)


@pytest.mark.parametrize("code", CONSTRAINTS)
def test_start_that_breaks_the_constraint_and_a_component_without_rows(code):
    X, states = clusters()
    scatter, counts = moments(X, states)
    family = Gaussian(covariance=code)
    init = {
        "weights": np.ones(K) / K,
        "means": np.array([X[0], X[20], X[0] + 1e4]),
        "covariances": family.form.from_matrices(scatter / counts[:, None, None]),
    }
    model = Mixture(K, family, init=init).fit(X)
    assert model.weights_[2] == 0
    assert_allclose(model.means_[2], init["means"][2])
    assert_obeys(code, matrices(model))


@pytest.mark.parametrize("code", ["EII", "EVI", "VEE", "EVE", "VEV"])
def test_chain_learns_online_streams_and_is_saved(code, tmp_path):
    X, states = clusters(apart=100.0)
    model = HMM(K, Gaussian(covariance=code), random_state=0).fit(X)
    assert len(set(zip(model.predict(X), states, strict=True))) == K
    fastmix.save(model, tmp_path / "model.npz")
    loaded = fastmix.load(tmp_path / "model.npz")
    for each in (model, loaded):
        each.partial_fit(X[:100])
    assert np.array_equal(loaded.covariances_, model.covariances_)
    assert_obeys(code, matrices(model))
    assert_allclose(model.stream().update(X)[-1], model.predict_proba(X)[-1], atol=1e-12)


def test_weights_count_rows_and_dask_changes_nothing():
    da = pytest.importorskip("dask.array")
    X, _ = clusters(apart=100.0)
    repeats = np.arange(len(X)) % 3 + 1
    model = Mixture(K, Gaussian(covariance="EVE"), tol=1e-9, random_state=0)
    expected = model.fit(X, sample_weight=repeats).covariances_
    chunked = da.from_array(X.repeat(repeats, axis=0), chunks=(200, D))
    assert_allclose(model.fit(chunked).covariances_, expected, atol=1e-5)


@pytest.mark.parametrize(
    "family",
    [Student([0, 1, 2], covariance="VEV"), Gaussian([0, 1, 2], covariance="VEV", inputs=[3])],
)
def test_tails_and_regressions_keep_the_constraint(family):
    model = Mixture(K, family, random_state=0).fit(clusters(d=4)[0])
    assert_obeys("VEV", matrices(model))


@pytest.mark.parametrize("name", ["VVV", "EEV", "factor"])
@pytest.mark.parametrize(
    "estimator",
    [
        mixture.GaussianMixture,
        mixture.BayesianGaussianMixture,
        mixture.StudentMixture,
        hmm.GaussianHMM,
        hmm.GMMHMM,
        hmm.StudentHMM,
        vhmm.VariationalGaussianHMM,
    ],
)
def test_drop_in_classes_take_only_their_four_types(estimator, name):
    with pytest.raises(ValueError, match="covariance_type"):
        estimator(n_components=2, covariance_type=name).fit(clusters()[0])


def test_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"covariance must be one of .*'EVV', 'factor', got 'EIE'"):
        Mixture(2, Gaussian(covariance="EIE")).fit(clusters()[0])


@pytest.mark.parametrize("code", CONSTRAINTS)
def test_standard_errors_have_the_constraints_freedom(code):
    """With one component each code is a form, whose errors are textbook ones."""
    X = clusters()[0] * [1, 1, 1 if code == "EII" else 1e4]
    model = Mixture(1, Gaussian(covariance=code)).fit(X)
    errors = model.summary(X).filter(like="covariances", axis=0)["std_error"]
    fitted = model.covariances_[0]
    if code[2] == "I":
        expected = fitted * np.sqrt(2 / (X.size if code == "EII" else len(X)))
    else:
        variances = (fitted**2 + np.outer(fitted.diagonal(), fitted.diagonal())) / len(X)
        expected = np.sqrt(variances[np.triu_indices(D)])
    assert_allclose(errors, expected, rtol=1e-2)


@pytest.mark.parametrize("code", CONSTRAINTS)
def test_coordinates_for_errors_span_the_constraint(code):
    X, states = clusters()
    model = Mixture(K, Gaussian(covariance=code), search=False).fit(X, labels=states)
    chart, n_free = CONSTRAINTS[code].chart(model.covariances_), CONSTRAINTS[code].n_free(K, D)
    assert_allclose(chart.value, model.covariances_, atol=1e-7)
    assert np.linalg.matrix_rank(chart.directions.toarray(), tol=1e-6) == n_free
    model.covariances_ = chart.at(np.random.RandomState(0).normal(size=n_free) / 10)
    assert_obeys(code, matrices(model))


@pytest.mark.parametrize("search", [True, False])
def test_noise_of_a_close_regression_is_not_floored(search):
    random = np.random.RandomState(0)
    x = random.normal(size=(200, 1))
    X = np.c_[x * [1e3, 2e3] + 1e-3 * random.normal(size=(200, 2)), x]
    model = Mixture(1, Gaussian(covariance="EVV", inputs=[2]), search=search).fit(X)
    assert_allclose(model.covariances_[0].diagonal(), 1e-6, rtol=0.3)


@pytest.mark.parametrize(
    ("code", "n_flat", "least"),
    [("VVE", 1, 913.214), ("VEV", 1, 813.678), ("EVE", 3, 555.095), ("EEV", 3, 561.376)],
)
def test_m_step_is_the_maximum_under_unequal_floors(code, n_flat, least):
    """The least losses are those of SciPy's SLSQP, over volumes, shapes and angles."""
    X, states = clusters(n=220)
    X[states < n_flat, 0] = 1.0
    (scatter, counts), floors = moments(X, states), np.array([0.16, 1e-6, 1e-6])
    first = np.tile(scatter.sum(axis=0) / 100 + 2 * np.eye(D), (K, 1, 1))
    fitted = CONSTRAINTS[code].estimate(scatter, counts[:, None, None], first, floors)[0]
    assert_obeys(code, fitted)
    assert np.linalg.eigvalsh(fitted - np.diag(floors)).min() > -1e-12
    assert loss(fitted, scatter, counts) == pytest.approx(least, abs=0.01)
