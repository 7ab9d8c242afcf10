"""Every family's hooks agree with its density, and its reports are calibrated."""

import numpy as np
import pandas as pd
import pytest
from families.family_cases import CASES, CHAIN
from model_cases import STRICT
from numpy.testing import assert_allclose
from report_cases import assert_scores_agree
from scipy import integrate, stats
from scipy.special import expit

from fastmix import HMM, Mixture
from fastmix.families import Bernoulli, Gamma, Gaussian, NegativeBinomial, VonMises

pytestmark = STRICT
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
COUNTED = [name for name, case in CASES.items() if case.family.support.whole]
COUNTED.remove("multinomial")


@each_case
def test_scores_agree_with_differences_of_the_likelihood(case):
    table = case.table(600, gaps=True)[0]
    model = case.hmm(init=case.truth | CHAIN, search=False, tol=1e-5).fit(table)
    found = assert_scores_agree(model, table)
    assert found.drop(["initial[0]", "initial[1]"]).notna().all(axis=None)


@pytest.mark.parametrize("name", COUNTED)
def test_residuals_of_counts_lie_in_the_middle_of_their_step(name):
    case = CASES[name]
    table = case.table(20)[0]
    model = case.mixture(init=case.truth | {"weights": [0.3, 0.7]}, max_iter=0).fit(table)
    for row, found in model.residuals(table)["x"].items():
        values = np.arange(table["x"][row] + 1)
        lower = table.loc[[row] * len(values)].assign(x=values, y=np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = case.log_densities(case.truth, lower)
        steps = np.exp(scores) @ [0.3, 0.7]
        if name.startswith("categorical"):
            steps *= np.isin(values, case.family.categories)
        assert stats.norm.cdf(found) == pytest.approx(steps.sum() - steps[-1] / 2, abs=1e-9)


@pytest.mark.parametrize(
    "name", ["gamma", "von mises", "regression", "diagonal regression", "student regression"]
)
def test_residuals_of_the_true_model_are_independent_and_standard_normal(name):
    case = CASES[name]
    table = case.table(4000, gaps=True)[0]
    residuals = case.hmm(init=case.truth | CHAIN, max_iter=0).fit(table).residuals(table)
    assert residuals.isna().equals(table[["x", "y"]].isna())
    for _, column in residuals.items():
        assert stats.kstest(column.dropna(), "norm").pvalue > 1e-3
        assert abs(column.autocorr()) < 0.06


def test_a_zero_mass_counts_wholly_below_positive_values_and_half_below_zero():
    X = np.c_[[0, 1e-9, 2.0]]
    init = {"means": [[3.0]], "shapes": [[2.0]], "zero_probabilities": [[0.2]]}
    model = HMM(1, Gamma(zero_mass=True), init=init, max_iter=0).fit(X)
    below = [0.1, 0.2, 0.2 + 0.8 * stats.gamma.cdf(2, 2, scale=1.5)]
    assert_allclose(model.residuals(X)[0], stats.norm.ppf(below))


@pytest.mark.parametrize("concentration", [0, 0.3, 5, 60, 1e4])
@pytest.mark.parametrize("mean", [-3.14, 0.4, 3])
def test_angles_are_measured_from_minus_pi_with_digits_in_both_tails(mean, concentration):
    offsets = np.array([-9, -2, -0.1, 0.7, 8]) / np.sqrt(concentration + 9)
    angles = (mean + offsets + np.pi) % (2 * np.pi) - np.pi
    X = np.c_[angles + 2 * np.pi * np.array([0, 1, -1, 0, 0])]
    init = {"means": [[mean]], "concentrations": [[concentration]]}
    found = Mixture(1, VonMises(), init=init, max_iter=0).fit(X).residuals(X)[0]

    def mass(start, stop):
        near = mean + np.add.outer([-2 * np.pi, 0, 2 * np.pi], offsets).ravel()
        return integrate.quad(
            lambda x: np.exp(concentration * (np.cos(x - mean) - 1)),
            *(start, stop),
            points=near[(start < near) & (near < stop)],
            epsabs=0,
            epsrel=1e-11,
        )[0]

    for angle, residual in zip(angles, found, strict=True):
        below, above = mass(-np.pi, angle), mass(angle, np.pi)
        smaller = min(below, above) / (below + above)
        assert residual == pytest.approx(stats.norm.ppf(smaller) * np.sign(above - below), abs=1e-8)


def test_one_state_has_the_errors_of_least_squares_even_for_inputs_far_from_zero():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"time": 1.7e9 + 1e3 * np.arange(300), "y": rng.normal(size=300).cumsum()})
    table = HMM(1, Gaussian("y", inputs="time", lags=1)).fit(X).summary(X)
    inverse = np.linalg.pinv(np.c_[np.ones(299), X["time"][1:] / 1e9, X["y"][:-1]])
    errors = np.sqrt((inverse**2).sum(axis=1) * table["estimate"]["covariances[0, y, y]"])
    names = ["intercepts[0, y]", "coefficients[0, y, time]", "coefficients[0, y, y lag 1]"]
    assert_allclose(table["std_error"][names], errors * [1, 1e-9, 1], rtol=1e-3)


def test_logistic_errors_match_their_closed_form_beside_collinear_inputs():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"u": 2000 + rng.normal(size=500), "v": rng.normal(size=500)})
    X = X.assign(x=rng.binomial(1, expit(X["u"] - 2000 - X["v"])), twin=3 * X["v"])
    model = Mixture(1, Bernoulli("x", inputs=["u", "v"]), tol=1e-9).fit(X)
    table, design = model.summary(X)[1:], np.c_[np.ones(500), X[["u", "v"]]]
    chances = expit(design @ table["estimate"])
    expected = np.sqrt(np.linalg.inv(design.T * (chances * (1 - chances)) @ design).diagonal())
    assert_allclose(table["std_error"], expected, rtol=2e-3)
    found = model.set_params(emission__inputs=["u", "v", "twin"]).fit(X).summary(X)[1:]
    assert_allclose(found["std_error"], [*expected[:2], np.nan, np.nan], rtol=2e-3)


@pytest.mark.parametrize("family", [Bernoulli, Gaussian])
@pytest.mark.parametrize("seed", range(8))
def test_rounding_gives_collinear_inputs_no_error(family, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"u": rng.normal(size=300), "v": rng.normal(size=300)})
    X = X.assign(x=rng.binomial(1, expit(X["u"] - X["v"])), twin=3 * X["v"])
    model = Mixture(1, family("x", inputs=["u", "v", "twin"]), tol=1e-9).fit(X)
    errors = model.summary(X)["std_error"].filter(like="coefficients")
    assert errors.isna().tolist() == [False, True, True]


def test_separated_classes_and_counts_without_excess_variance_get_no_false_precision():
    u = np.linspace(-1, 1, 200)
    X = pd.DataFrame({"u": u, "x": u > 0, "count": np.resize([4, 5, 6], 200)})
    table = Mixture(1, [Bernoulli("x", inputs="u"), NegativeBinomial("count")]).fit(X).summary(X)
    slope = table.loc["x.coefficients[0, u]"]
    assert not slope["std_error"] < slope["estimate"]
    assert np.isnan(table["std_error"]["count.dispersions[0, count]"])
    assert table["std_error"]["count.means[0, count]"] == pytest.approx(0.025**0.5, rel=0.01)
