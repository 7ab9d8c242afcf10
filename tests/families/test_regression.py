"""Lags, and the data on which regressions fail: close fits, collinear inputs, separated classes."""

import itertools
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from family_cases import CASES
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import expit, log_expit, logsumexp
from sklearn.base import clone

from fastmix import HMM, Mixture
from fastmix.families import Bernoulli, Gaussian, Poisson, Student

pytestmark = pytest.mark.filterwarnings("error")
AUTOREGRESSION = {
    "initial": [0.3, 0.7],
    "transitions": [[0.9, 0.1], [0, 1]],
    "intercepts": [[0], [1]],
    "coefficients": [[[0.5, 0.8, -0.3]], [[-1, 0.1, 0.4]]],  # the input, lag 1, lag 2
    "covariances": [[[0.5]], [[2]]],
}
LENGTHS = [7, 3, 6]


def autoregression(**settings):
    family = Gaussian(0, inputs=1, lags=2)
    return HMM(2, family, **{"init": AUTOREGRESSION, "max_iter": 0} | settings)


def short_sequences():
    X = np.random.RandomState(0).normal(size=(sum(LENGTHS), 2))
    X[4, 0] = 30
    return X


def test_an_autoregression_matches_the_enumeration_of_its_paths():
    X, p = short_sequences(), {name: np.array(value) for name, value in AUTOREGRESSION.items()}
    model = autoregression().fit(X, LENGTHS)
    total, posteriors, best = 0.0, [], []
    for y, z in (part.T for part in np.split(X, np.cumsum(LENGTHS)[:-1])):
        means = p["intercepts"].T + np.c_[z[2:], y[1:-1], y[:-2]] @ p["coefficients"][:, 0].T
        scores = stats.norm.logpdf(y[2:, None], means, np.sqrt(p["covariances"].ravel()))
        paths = np.array(list(itertools.product((0, 1), repeat=len(scores))))
        with np.errstate(divide="ignore"):
            moves = np.log(p["transitions"][paths[:, :-1], paths[:, 1:]]).sum(axis=1)
        joint = np.log(p["initial"][paths[:, 0]]) + moves + scores[range(len(scores)), paths].sum(1)
        total += logsumexp(joint)
        paths = paths[:, [0, 0, *range(len(scores))]]  # the lags stand for the first state
        posteriors += list(np.exp(joint - logsumexp(joint)) @ paths)
        best += list(paths[joint.argmax()])
    assert model.log_likelihood_ == pytest.approx(total, rel=1e-12)
    assert_allclose(model.predict_proba(X, LENGTHS)[:, 1], posteriors, atol=1e-12)
    assert_array_equal(model.predict(X, LENGTHS), best)
    assert model.bic(X, LENGTHS) == pytest.approx(13 * np.log(10) - 2 * total)
    lazy = da.from_array(X, chunks=(7, 1))
    assert_allclose(model.predict_proba(lazy, LENGTHS)[:, 1], posteriors, atol=1e-12)
    assert_allclose(model.filter(lazy, LENGTHS), model.filter(X, LENGTHS))


def test_lags_are_shifted_columns_with_the_same_weights_and_labels():
    random = np.random.RandomState(0)
    table = pd.DataFrame(random.normal(size=(200, 2)).cumsum(axis=0), columns=["x", "y"])
    table = table.assign(id=np.arange(200) // 50, w=random.uniform(size=200), known=-1)
    table.loc[::3, "known"] = random.randint(2, size=67)
    shifted = table.join(table.groupby("id")[["x", "y"]].shift().add_suffix("1")).dropna()
    fitted = []
    for rows, regressors in [(table, {"lags": 1}), (shifted, {"inputs": ["x1", "y1"]})]:
        model = HMM(2, Student(["x", "y"], **regressors), sequence="id", random_state=0)
        model.fit(rows, sample_weight=rows["w"], labels=rows["known"])
        fitted.append(model.parameters_["coefficients"])
    assert_array_equal(*fitted)


@pytest.mark.parametrize("lag", [0, 3])
def test_a_stream_remembers_its_lags(lag):
    X = short_sequences()
    model = autoregression().fit(X)
    stream, answers = model.stream(lag), []
    for chunk in np.split(X, [1, 1, 3, 4, 9]):
        with pytest.raises(ValueError, match="Column 0 has inf at row 1"):
            stream.update([[0, 0], [np.inf, 0]])
        answers.append(stream.update(chunk))
    answers = np.vstack([*answers, stream.flush()])
    expected = [model.predict_proba(X[: t + 1 + lag])[t] for t in range(2, len(X))]
    assert_allclose(answers, [[0.3, 0.7]] * 2 + expected, atol=1e-12)
    if not lag:
        assert_allclose(answers, model.filter(X), atol=1e-12)


def test_a_memory_map_with_lags_is_not_copied(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (1_500_000, 2))
    X[:] = np.random.RandomState(0).normal(size=X.shape)
    tracemalloc.start()
    model = autoregression(max_iter=3, tol=1e99).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    parts = model.score(X[:700_000]), model.score(X[700_000:])  # small enough to be copied
    assert model.score(X, [700_000, 800_000]) == pytest.approx(sum(parts), rel=1e-13)


def test_samples_of_an_autoregression_give_it_back():
    inputs = np.random.RandomState(1).normal(size=(6000, 2))
    init = AUTOREGRESSION | {"transitions": [[0.9, 0.1], [0.1, 0.9]]}
    X, states = autoregression(init=init).fit(inputs).sample(6000, 0, inputs=inputs)
    found = autoregression(init=None, max_iter=100).fit(X, labels=states).parameters_
    assert_allclose(found["coefficients"], init["coefficients"], atol=0.08)
    with pytest.raises(ValueError, match=r"inputs=, a table like X with the columns \[1\]"):
        autoregression().fit(inputs).sample(5)


def test_an_input_can_be_another_familys_column():
    x = np.random.RandomState(0).normal(size=500)
    X = np.c_[3 * x + 0.1 * np.sin(np.arange(500)), x]
    drawn, _ = Mixture(1, [Gaussian(0, inputs=1), Gaussian(1)], random_state=0).fit(X).sample(500)
    assert np.corrcoef(drawn.T)[0, 1] > 0.99
    with pytest.raises(ValueError, match="takes what it models as an input"):
        Mixture(1, [Gaussian(0, inputs=1), Gaussian(1, inputs=0)]).fit(X)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("n_inputs", [2, 11])
def test_each_state_gets_least_squares(covariance, n_inputs):
    random = np.random.RandomState(0)
    X, states = random.normal(size=(300, 2 + n_inputs)), np.arange(300) % 2
    X[:, 2] += 1e7 * states  # far from the centre of all the rows
    family = Gaussian([0, 1], inputs=range(2, 2 + n_inputs), covariance=covariance)
    fitted, scatters = Mixture(2, family).fit(X, labels=states).parameters_, []
    for state in (0, 1):
        centred = X[states == state] - X[states == state].mean(axis=0)
        slopes = np.linalg.lstsq(centred[:, 2:], centred[:, :2], rcond=None)[0]
        assert_allclose(fitted["coefficients"][state], slopes.T, atol=1e-8)
        scatters.append(np.cov((centred[:, :2] - centred[:, 2:] @ slopes).T, bias=True))
    variances = np.diagonal(scatters, 0, 1, 2)
    forms = {"full": scatters, "tied": np.mean(scatters, axis=0), "diag": variances}
    assert_allclose(fitted["covariances"], forms.get(covariance, variances.mean(axis=1)), atol=1e-9)


@pytest.mark.parametrize("search", [False, True])
def test_noise_far_below_the_signal_is_measured(search):
    z, noise = np.random.RandomState(0).normal(size=(2, 1000))
    model = Mixture(1, Gaussian(0, inputs=1), search=search).fit(np.c_[1e9 * z + noise, z])
    expected = np.var(noise - np.polyval(np.polyfit(z, noise, 1), z))
    assert model.covariances_.item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", ["regression", "student regression", "logistic", "log-linear"])
def test_collinear_constant_and_rescaled_inputs_change_no_likelihood(name):
    case = CASES[name]
    table, states = case.table()
    expected = case.mixture(tol=1e-6).fit(table, labels=states).log_likelihood_
    table = table.assign(both=2 * table["u"] - table["v"], same=0.1, own=states)
    table = table.assign(u=1e-8 * table["u"], v=1e9 + 1e4 * table["v"])
    family = clone(case.family).set_params(inputs=["u", "v", "both", "same", "own"])
    found = Mixture(2, family, tol=1e-6, random_state=0).fit(table, labels=states)
    assert found.log_likelihood_ == pytest.approx(expected, abs=1e-3)


def test_an_exact_line_gives_a_finite_fit():
    z = np.arange(40.0)
    assert np.isfinite(Mixture(1, Gaussian(0, inputs=1)).fit(np.c_[1e6 + 2 * z, z]).log_likelihood_)


@pytest.mark.parametrize("n_components", [1, 2])
def test_separated_classes_give_a_finite_fit(n_components):
    z = np.random.RandomState(0).normal(size=2000)
    model = Mixture(n_components, Bernoulli(0, inputs=1), random_state=0).fit(np.c_[z > 0, z])
    assert -0.05 < model.log_likelihood_ <= 1e-9
    assert np.isfinite(model.parameters_["coefficients"]).all()


def test_an_outlying_input_does_not_stall_a_logistic_regression():
    random = np.random.RandomState(0)
    z = np.append(random.normal(size=300), 1e4)
    y = random.binomial(1, expit(2 * z))
    best = optimize.minimize(
        lambda line: -log_expit((2 * y - 1) * (line[0] + line[1] * z)).sum(), [0, 2]
    )
    model = Mixture(1, Bernoulli(0, inputs=1)).fit(np.c_[y, z])
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=0.01)


@pytest.mark.parametrize("name", ["diagonal regression", "logistic", "log-linear"])
def test_imputation_follows_the_inputs(name):
    case = CASES[name]
    table, _ = case.table(gaps=True)
    model = case.hmm(init=case.truth, search=False).fit(table)
    p, gaps = model.parameters_, table["x"].isna()
    links = table[["u", "v"]].to_numpy() @ p["coefficients"].reshape(2, -1, 2)[:, 0].T
    links += p["intercepts"].reshape(2, -1)[:, 0]
    means = {"logistic": expit, "log-linear": np.exp}.get(name, np.asarray)(links)
    expected = (model.predict_proba(table) * means).sum(axis=1)
    assert_allclose(model.impute(table)["x"][gaps], expected[gaps])


@pytest.mark.parametrize(
    ("model", "row", "column", "message"),
    [
        (HMM(1, Poisson(0, inputs=1)), 5, 1, "Column 1 has a missing .* row 5, .* as an input"),
        (HMM(1, Gaussian(0, lags=9)), 0, 1, "has 9 rows, but with 9 lags it needs at least 10"),
        (HMM(1, Gaussian(0, lags=-1)), 0, 1, "lags must be an integer of at least 0"),
        (Mixture(1, Gaussian(0, lags=1)), 0, 1, "its families cannot have lags"),
    ],
)
def test_what_a_regression_cannot_use_is_named(model, row, column, message):
    X = np.arange(18.0).reshape(9, 2)
    X[row, column] = np.nan
    with pytest.raises(ValueError, match=message):
        model.set_params(missing="marginalize").fit(X)


@pytest.mark.parametrize("seed", [1, 7, 8])
def test_the_search_finds_lines_that_cross(seed):
    random = np.random.RandomState(seed)
    z, states = random.normal(size=1500), random.randint(2, size=1500)
    X = np.c_[random.poisson(np.exp(2 + (states - 0.5) * z)), z]
    model = Mixture(2, Poisson(0, inputs=1), random_state=seed).fit(X)
    assert_allclose(np.sort(model.parameters_["coefficients"].ravel()), [-0.5, 0.5], atol=0.05)
