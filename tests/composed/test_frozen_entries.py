"""Fits with single entries frozen reach the maximum that SciPy finds directly."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats
from scipy.special import expit, logsumexp, softmax

import fastmix
from fastmix import HMM, Mixture
from fastmix.families import (
    STATES,
    Categorical,
    Family,
    Gamma,
    Gaussian,
    Poisson,
    Positive,
    Student,
)

N = 240


def simulated():
    random = np.random.default_rng(0)
    state = np.cumsum(random.random(N) < 0.2) % 2
    x = random.normal(3, 1, N)
    z, y = x + random.normal(0, 0.5, N), random.normal(3 * state)
    columns = {"x": x, "z": z, "y": y, "w": y + random.normal(state, 0.7)}
    columns["line"] = random.normal(4 * state + x - 0.5 * z, 0.5)
    columns["count"] = random.poisson(np.exp(1.5 * state + 0.3 * x))
    columns["wait"] = random.gamma(6, 1 + 4 * state)
    columns["kind"] = np.array(list("abc"))[(state + random.poisson(0.5, N)) % 3]
    return pd.DataFrame(columns | {"time": random.choice([0.5, 1, 2], N).cumsum()})


T = simulated()
Y, PLANE, X, Z = T[["y"]].to_numpy(), T[["y", "w"]].to_numpy(), T[["x"]].values, T[["z"]].values


def mixed(logit, densities):
    return logsumexp(np.log(softmax([0, logit])) + densities, axis=1).sum()


def chained(start, matrices, means):
    densities, total = stats.norm.pdf(Y, means), 0
    for t, matrix in enumerate(np.broadcast_to(matrices, (N, len(means), len(means)))):
        start = (start @ matrix if t else start) * densities[t]
        total, start = total + np.log(start.sum()), start / start.sum()
    return total


def assert_maximum(model, log_likelihood, guess):
    """Compare with a maximum over the free values, whose number is that of the parameters."""
    best = optimize.minimize(lambda free: -log_likelihood(*free), guess, options={"gtol": 1e-3})
    model.set_params(random_state=0, tol=1e-3).fit(T)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=2e-3)
    assert model.converged_
    assert model.n_parameters() == len(guess)
    table = model.summary(T)
    entries = [name for name in model.frozen if name in table.index]
    assert entries
    assert table.loc[entries, "std_error"].isna().all()
    return table


def test_a_probability_in_a_row_and_a_weight():
    codes = T.kind.map("abc".index).to_numpy()

    def log_likelihood(first, second, third, *means):
        table = np.array([[*0.6 * softmax([0, first]), 0.4], softmax([0, second, third])])
        return mixed(np.log(3 / 7), np.log(table.T[codes]) + stats.norm.logpdf(Y, means))

    init = {"kind.probabilities": [[0.3, 0.3, 0.4]] * 2, "weights": [0.7, 0.3]}
    init |= {"y.covariances": np.ones((2, 1, 1)), "y.means": [[0], [3]]}
    frozen = ["kind.probabilities[0, c]", "weights[1]", "y.covariances"]
    model = Mixture(2, [Categorical("kind"), Gaussian("y")], init=init, frozen=frozen)
    table = assert_maximum(model, log_likelihood, [0, 0, 0, 0, 3])
    assert table.estimate[frozen[:2]].tolist() == [0.4, 0.3]
    errors = table.std_error
    assert errors["kind.probabilities[0, a]"] == pytest.approx(errors["kind.probabilities[0, b]"])


def bivariate(mean, first, second, correlation, density=stats.multivariate_normal):
    scales = np.exp([first, second])
    matrix = np.array([[1, np.tanh(correlation)], [np.tanh(correlation), 1]])
    return density(mean, matrix * np.outer(scales, scales)).logpdf(PLANE)


@pytest.mark.parametrize("is_student", [False, True])
def test_a_means_entry_under_a_full_covariance(is_student):
    def density(mean, matrix):
        return (
            stats.multivariate_t(mean, matrix, 5)
            if is_student
            else stats.multivariate_normal(mean, matrix)
        )

    def log_likelihood(logit, a, b, c, *rest):
        each = bivariate([0.5, a], *rest[:3], density), bivariate([b, c], *rest[3:], density)
        return mixed(logit, np.column_stack(each))

    family = Student(["y", "w"], dof=5) if is_student else Gaussian(["y", "w"])
    model = Mixture(2, family, init={"means": [[0.5, 0], [3, 4]]}, frozen=["means[0, y]"])
    assert_maximum(model, log_likelihood, [0, 0, 3, 4, 0, 0, 1, 0, 0, 1])
    assert model.means_[0, 0] == 0.5


def test_entries_of_covariances():
    def log_likelihood(logit, a, b, c, d, *rest):
        each = bivariate([a, b], *rest[:2], 0), bivariate([c, d], np.log(2) / 2, *rest[2:])
        return mixed(logit, np.column_stack(each))

    init = {"means": [[0, 0], [3, 4]], "covariances": [np.eye(2), 2 * np.eye(2)]}
    frozen = ["covariances[0, y, w]", "covariances[1, y, y]"]
    model = Mixture(2, Gaussian(["y", "w"]), init=init, frozen=frozen)
    assert_maximum(model, log_likelihood, [0, 0, 0, 3, 4, 0, 0, 0, 1])
    assert model.covariances_[0, 1, 0] == 0


def test_a_regressions_coefficient_and_its_standard_errors():
    init, frozen = {"coefficients": [[[0, 0.7]]]}, ["coefficients[0, line, z]"]
    for offset in (0, 1e4):
        table = T.assign(x=T.x + offset)
        model = Mixture(1, Gaussian("line", inputs=["x", "z"]), init=init, frozen=frozen).fit(table)
        line, found = stats.linregress(table.x, T.line - 0.7 * T.z), model.summary(table)
        assert_allclose(found.estimate.iloc[1:4], [line.intercept, line.slope, 0.7], rtol=1e-5)
        expected = line.stderr * np.sqrt((N - 2) / N)
        assert found.std_error["coefficients[0, line, x]"] == pytest.approx(expected, rel=1e-3)


def test_an_intercept_and_a_coefficient_in_a_mixture_of_regressions():
    def log_likelihood(logit, a, b, c, d, *scales):
        means = [0, a] + X * [b, c] + Z * [d, 0]
        return mixed(logit, stats.norm.logpdf(T[["line"]], means, np.exp(scales)))

    init = {"intercepts": [[0], [4]], "coefficients": np.zeros((2, 1, 2))}
    frozen = ["intercepts[0, line]", "coefficients[1, line, z]"]
    model = Mixture(2, Gaussian("line", inputs=["x", "z"]), init=init, frozen=frozen)
    assert_maximum(model, log_likelihood, [0, 4, 1, 0.5, -0.5, 0, 0])


def test_a_rate_and_a_gammas_mean():
    def log_likelihood(logit, *logs):
        rate, mean, *shapes = np.exp(logs)
        waits = stats.gamma.logpdf(T[["wait"]], shapes, scale=np.divide([8, mean], shapes))
        return mixed(logit, stats.poisson.logpmf(T[["count"]], [rate, 9]) + waits)

    init = {"count.rates": [[2], [9]], "wait.means": [[8], [20]]}
    frozen = ["count.rates[1, count]", "wait.means[0, wait]"]
    model = Mixture(2, [Poisson("count"), Gamma("wait")], init=init, frozen=frozen)
    assert_maximum(model, log_likelihood, [0, 1, 3, 1, 1])


LEVELS = {"means": [[0], [3]], "covariances": np.ones((2, 1, 1))}


@pytest.mark.parametrize("first", [0, -15], ids=["near", "so far that a step overshoots"])
def test_a_transition_coefficient(first):
    def log_likelihood(a, b, c, *means):
        leaving = expit([a, b] + X * [0.8, c])[..., None]
        return chained(np.full(2, 0.5), np.where(np.eye(2), 1 - leaving, leaving), means)

    coefficients = [[[0, 0], [first, 0.8]], [[0, 0], [0, 0]]]
    init = LEVELS | {"initial": [0.5, 0.5], "transition_coefficients": coefficients}
    frozen = ["transition_coefficients[0, 1, x]", "initial", "covariances"]
    model = HMM(2, Gaussian("y"), transition_inputs="x", init=init, frozen=frozen)
    assert_maximum(model, log_likelihood, [-4, -1, 0, 0, 3])


@pytest.mark.parametrize("start", ["free", "stationary"])
def test_a_transition(start):
    def log_likelihood(logit, *means):
        back = expit(logit)
        first = np.array([back, 0.4]) / (back + 0.4) if start == "stationary" else np.eye(2)[0]
        return chained(first, [[0.6, 0.4], [back, 1 - back]], means)

    init = {"means": [[0], [3]], "transitions": [[0.6, 0.4], [0.5, 0.5]]}
    init |= {"covariances": np.ones((2, 1, 1))}
    frozen = ["transitions[0, 1]", "covariances"]
    if start == "free":
        init, frozen = init | {"initial": [1, 0]}, [*frozen, "initial[1]"]
    model = HMM(2, Gaussian("y"), start=start, init=init, frozen=frozen)
    assert_maximum(model, log_likelihood, [0, 0, 3])


def test_a_coefficient_of_the_weights():
    def log_likelihood(a, b, *means):
        logs = np.log(softmax([0, 1] * (a + 0.5 * X + b * Z), axis=1))
        return logsumexp(logs + stats.norm.logpdf(Y, means), axis=1).sum()

    init = LEVELS | {"weight_coefficients": [[0, 0, 0], [0, 0.5, 0]]}
    frozen = ["weight_coefficients[1, x]", "covariances"]
    model = Mixture(2, Gaussian("y"), weight_inputs=["x", "z"], init=init, frozen=frozen)
    assert_maximum(model, log_likelihood, [0, 0, 0, 3])
    swapped = model.reorder([1, 0]).fit(T)
    assert swapped.parameters_["weight_coefficients"][1, 1] == -0.5


def test_an_entry_against_the_first_state_keeps_that_state_first():
    init, frozen = {"weight_coefficients": np.zeros((3, 2))}, ["weight_coefficients[1, x]"]
    model = Mixture(3, Gaussian("y"), weight_inputs="x", init=init, frozen=frozen, max_iter=0)
    assert model.fit(T).reorder([0, 2, 1]).frozen == ["weight_coefficients[2, x]"]
    with pytest.raises(ValueError, match="must stay first"):
        model.reorder([1, 0, 2])


def test_a_rate_of_jumps():
    def log_likelihood(back, *means):
        rates = np.array([[-0.1, 0.1], [np.exp(back), -np.exp(back)]])
        steps = np.diff(T.time, prepend=0)[:, None, None]
        return chained(np.full(2, 0.5), linalg.expm(rates * steps), means)

    init = LEVELS | {"initial": [0.5, 0.5], "intensities": [[-0.1, 0.1], [1, -1]]}
    frozen = ["intensities[0, 1]", "initial", "covariances"]
    model = HMM(2, Gaussian("y"), time="time", init=init, frozen=frozen)
    assert_maximum(model, log_likelihood, [-1, 0, 3])
    assert_allclose(model.parameters_["intensities"][0], [-0.1, 0.1])


def test_dask_gives_the_same_fit():
    array = pytest.importorskip("dask.array")
    model = Mixture(2, init={"means": [[0.5, 0], [3, 4]]}, frozen=["means[0, 0]"], search=False)
    expected = model.set_params(random_state=0).fit(PLANE).log_likelihood_
    model.fit(array.from_array(PLANE, chunks=(120, 2)))
    assert model.means_[0, 0] == 0.5
    assert model.log_likelihood_ == pytest.approx(expected, abs=0.01)


def test_a_search_keeps_the_entries_and_so_do_copies(tmp_path):
    init, frozen = {"transitions": [[0.6, 0.4], [0.5, 0.5]]}, ["transitions[0, 1]"]
    model = HMM(2, Gaussian("y"), init=init, frozen=frozen, random_state=0).fit(T)
    assert model.transmat_[0, 1] == 0.4
    swapped = model.reorder([1, 0])
    assert swapped.frozen == ["transitions[1, 0]"]
    fastmix.save(swapped, tmp_path / "model.npz")
    assert fastmix.load(tmp_path / "model.npz").bic(T) == pytest.approx(model.bic(T))


class Waits(Family):
    def layout(self):
        return {"scales": Positive((STATES,))}

    def log_density(self, parameters, X):
        return stats.expon.logpdf(X, scale=parameters["scales"])

    def statistics(self, parameters, X, weights):
        return {
            "counts": weights.sum(axis=0),
            "ratios": X[:, 0] @ weights / parameters.get("scales", 1),
        }

    def update(self, parameters, summary, frozen):
        return {"scales": parameters.get("scales", 1) * summary["ratios"] / summary["counts"]}


class LocalWaits(Waits):
    def gradient(self, parameters, summary):
        return {"scales": summary["ratios"] - summary["counts"]}


SLOPES = {"coefficients": np.zeros((2, 1, 2))}, "coefficients[0, y, x]"


@pytest.mark.parametrize(
    ("model", "init", "entry", "message"),
    [
        (Mixture(2, Gaussian("y")), {}, "means[0, y]", "'means' needs a value in init"),
        (Mixture(2, Gaussian("y")), LEVELS, "means[0,y]", r"as in 'means\[1, y\]'"),
        (Mixture(2, Gaussian("y")), LEVELS, "rates[0, y]", "no parameter"),
        (
            Mixture(2, Gaussian(["y", "w"], covariance="EEV")),
            {"covariances": [np.diag([1, 2])] * 2},
            "covariances[0, y, y]",
            "ties",
        ),
        (
            Mixture(1, Gaussian(list("xyzw"), covariance="factor", rank=2)),
            {"loadings": np.eye(4, 2)[None]},
            "loadings[0, x, 1]",
            "ties",
        ),
        (
            HMM(2, Gaussian("y"), stickiness=5),
            {"transitions": np.full((2, 2), 0.5)},
            "transitions[0, 0]",
            "stickiness",
        ),
        (Mixture(2, Waits("wait")), {"scales": [5, 20]}, "scales[0]", "needs its gradient"),
        (Mixture(2, LocalWaits("wait")), {"scales": [5, 20]}, "scales[0]", "holds only"),
        (Mixture(2, Gaussian("y", inputs=["x", "twice"])), *SLOPES, "redundant"),
        (Mixture(2, Gaussian("y", inputs=["x", "far"])), *SLOPES, "'far' lies over"),
    ],
)
def test_what_cannot_be_exact_is_refused(model, init, entry, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(init=init, frozen=[entry]).fit(T.assign(twice=2 * T.x, far=T.z + 1e6))


def test_batches_and_too_many_coupled_values_are_refused():
    with pytest.raises(ValueError, match="partial_fit cannot"):
        Mixture(2, Gaussian("y"), init=LEVELS, frozen=["means[0, y]"]).partial_fit(T)
    wide = np.random.default_rng(0).normal(size=(80, 32))
    with pytest.raises(ValueError, match="limit is 500"):
        Mixture(1, init={"covariances": [np.eye(32)]}, frozen=["covariances[0, 0, 1]"]).fit(wide)
