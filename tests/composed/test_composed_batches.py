"""`partial_fit` keeps what earlier batches taught, and nothing that only the first one had."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from fastmix import HMM, GaussianHMM, GaussianMixture, Mixture
from fastmix.families import STATES, Bernoulli, Family, Gaussian, Poisson, Positive, Student


class Sluggish(Family):
    """An exponential family whose M-step goes only part of the way, as a Newton step may."""

    n_rows_scored = 0

    def layout(self):
        return {"scales": Positive((STATES,))}

    def log_density(self, parameters, X):
        Sluggish.n_rows_scored += len(X)
        return -X / parameters["scales"] - np.log(parameters["scales"])

    def statistics(self, parameters, X, weights):
        return {"counts": weights.sum(axis=0), "totals": X[:, 0] @ weights}

    def update(self, parameters, summary, frozen):
        best = summary["totals"] / summary["counts"]
        return {"scales": (best + parameters.get("scales", best)) / 2}


def learn(model, table, size):
    for first in range(0, len(table), size):
        model.partial_fit(table[first : first + size])
    return model


def row_weights(n_batches, size):
    """Return the weights that the manual promises for equal batches."""
    weights = np.ones(1)
    for t in range(2, n_batches + 1):
        weights = np.r_[weights * (1 - t**-0.6), t**-0.6]
    return np.repeat(weights, size)


def two_groups(n=4000):
    random, state = np.random.default_rng(0), np.arange(n) % 2
    z = random.normal(size=n)
    return pd.DataFrame({
        "z": z,
        "level": random.normal(20 * state),
        "y": random.normal(z + 3 * state),
        "count": random.poisson(np.exp(1 + z / 2)),
        "flag": random.binomial(1, expit(z)),
        "wait": random.exponential(1 + state),
    })  # fmt: skip


@pytest.mark.parametrize("seed", range(4))
def test_a_regression_is_least_squares_on_all_its_batches(seed):
    random = np.random.default_rng(seed)
    x = random.uniform(50, 900, 1000)
    table = pd.DataFrame({"x": x, "y": random.normal(3 * x, 0.05)})
    found = learn(Mixture(1, Gaussian("y", inputs="x")), table, 50).parameters_
    slope = np.polyfit(x, table.y, 1, w=np.sqrt(row_weights(20, 50)))[0]
    assert_allclose(found["coefficients"].item(), slope, rtol=1e-11)


@pytest.mark.parametrize(
    "family",
    [
        Gaussian("y", inputs="z"),
        Gaussian("y", inputs="z", covariance="diag"),
        Student("y", inputs="z", fit_dof=True),
        Poisson("count", inputs="z"),
        Bernoulli("flag", inputs="z"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("edited", ["weights", "level.means", "coefficients"])
def test_a_few_rows_after_an_edit_change_little(family, edited):
    table = two_groups()
    model = Mixture(2, [Gaussian("level"), family], search=False, tol=1, random_state=0)
    model.fit(table, labels=(table.level > 10).astype(int))
    name = f"{family.columns}.coefficients" if edited == "coefficients" else edited
    model.parameters_[name] += [0.05, -0.05] if edited == "weights" else 0.3
    before = {name: value.copy() for name, value in model.parameters_.items()}
    after = model.partial_fit(table[:6]).parameters_
    for name in before.keys() - {"y.dof"}:
        assert_allclose(after[name], before[name], atol=0.1, err_msg=name)


@pytest.mark.parametrize("edited", [None, "weights", "level.means"])
def test_a_users_family_keeps_its_history_and_scores_a_batch_once(edited):
    table = two_groups()
    model = Mixture(2, [Gaussian("level"), Sluggish("wait")], search=False, random_state=0)
    model.fit(table).partial_fit(table)
    if edited:
        model.parameters_[edited][:] = model.parameters_[edited].round(1)
    Sluggish.n_rows_scored = 0
    model.partial_fit(table[:4].assign(wait=9.0))
    assert Sluggish.n_rows_scored == 4
    assert_allclose(model.parameters_["wait.scales"], [1, 2], atol=0.2)


def test_statistics_of_a_users_family_are_checked():
    table = two_groups(100)
    model = Mixture(2, Sluggish("wait"), search=False, random_state=0).fit(table)
    model.statistics_["family"]["totals"] = np.ones(1)
    with pytest.raises(ValueError, match="delete statistics_"):
        model.partial_fit(table)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_log_linear_input_may_be_constant_in_the_first_batch(unit):
    random = np.random.default_rng(0)
    z = np.r_[np.zeros(100), random.integers(2, size=900)]
    table = pd.DataFrame({"z": unit * (z + 7), "y": random.poisson(np.exp(6 * z))})
    found = learn(Mixture(1, Poisson("y", inputs="z")), table, 100).parameters_
    assert found["coefficients"].item() * unit == pytest.approx(6, abs=0.3)
    assert_allclose(found["input means"], table.z.mean())


def test_single_rows_do_not_bias_a_log_linear_regression():
    random = np.random.default_rng(0)
    z = random.normal(size=600)
    table = pd.DataFrame({"z": z, "count": random.poisson(np.exp(z / 2 - 2))})
    model = Mixture(1, Poisson("count", inputs="z")).fit(table[:200])
    assert learn(model, table[200:], 1).parameters_["intercepts"] == pytest.approx(-2, abs=0.7)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("first_spread", [0, 1e-2])
def test_a_transition_input_may_hardly_vary_in_the_first_batch(unit, first_spread):
    random = np.random.default_rng(0)
    z = random.normal(size=12_000) * np.repeat([first_spread, 1], [2000, 10_000])
    state = np.cumsum(random.random(len(z)) < expit(1.5 * z - 2)) % 2
    table = pd.DataFrame({"z": unit * (z + 3), "y": random.normal(5 * state)})
    model = HMM(2, Gaussian("y"), transition_inputs=["z"], search=False, random_state=0)
    found = learn(model.fit(table[:2000]), table[2000:], 250).parameters_
    assert_allclose(found["transition_coefficients"][[0, 1], [1, 0], 1] * unit, 1.5, atol=0.25)


def variance_and_floor(model):
    if isinstance(model, Mixture):
        return model.covariances_.item(), model.parameters_["variance floor"].item()
    variances = model.covars_ if isinstance(model, GaussianHMM) else model.covariances_
    return variances.item(), model.variance_floor_.item()


@pytest.mark.parametrize("kind", [Mixture, GaussianHMM])
@pytest.mark.parametrize("first", [np.arange(40) % 2 * 1e-2, np.zeros(40)], ids=["coarse", "flat"])
def test_a_floor_gives_way_to_finer_batches(kind, first):
    later = np.random.default_rng(0).normal(0, 1e-4, (8000, 1))
    model = learn(kind(1).partial_fit(first[:, None]), later, 40)
    assert variance_and_floor(model)[0] == pytest.approx(1e-8, rel=0.2)


@pytest.mark.parametrize("kind", [Mixture, GaussianHMM, GaussianMixture])
def test_small_batches_on_the_same_grid_leave_the_floor(kind):
    X = np.random.default_rng(0).normal(0, 1, (1030, 1)).round(1)
    model = kind(1).fit(X[:1000])
    model.variance_floor_ = np.array([0.01 / (2 * np.pi)])
    assert_allclose(variance_and_floor(learn(model, X[1000:], 3))[1], 0.01 / (2 * np.pi))


def test_a_flag_that_the_first_batch_never_raised_gets_its_floor():
    model = Mixture(1).partial_fit(np.zeros((50, 1))).partial_fit(np.arange(50)[:, None] % 2)
    assert_allclose(variance_and_floor(model)[1], 1 / (2 * np.pi))


@pytest.mark.parametrize(("reg_covar", "expected"), [(None, 1e-10), (1e-6, 1e-10), (2e-6, 2e-6)])
def test_a_default_ridge_takes_its_unit_from_the_first_batch_that_varies(reg_covar, expected):
    model = GaussianMixture(1, reg_covar=reg_covar).partial_fit(np.full((40, 1), 0.3))
    learn(model, np.random.default_rng(0).normal(0.3, 1e-5, (4000, 1)), 200)
    assert model.covariances_.item() == pytest.approx(expected, rel=0.2)
