"""Densities where the usual formulas cancel, against decimal arithmetic, and odd data."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.special import i0e

from fastmix import Mixture
from fastmix.families import Bernoulli, Gamma, NegativeBinomial, Poisson, VonMises
from fastmix.families._special import concentration, gamma_shape, mean_resultant

pytestmark = pytest.mark.filterwarnings("error")


def scores(family, values, **parameters):
    X = np.array(values, float).reshape(len(values), -1)
    return Mixture(1, family, init=parameters, max_iter=0).fit(X).score_samples(X)


def log_gamma(x):
    """Stirling's series, 50 steps up."""
    y = x + 50
    series = 1 / (12 * y) - 1 / (360 * y**3) + 1 / (1260 * y**5) - 1 / (1680 * y**7)
    stirling = (y - Decimal("0.5")) * y.ln() - y + Decimal(2 * math.pi).ln() / 2 + series
    return stirling - math.prod(x + i for i in range(50)).ln()


@pytest.mark.parametrize("mean", [0.01, 7, 1e6, 1e13])
@pytest.mark.parametrize("size", [1e-3, 0.9, 8, 1e4, 1e15])
def test_negative_binomial(mean, size):
    deviation = math.sqrt(mean + mean * mean / size)
    counts = [0, 1, 7, 8, 40, *(round(mean + z * deviation) for z in (0, 0.5, 3))]
    found = scores(NegativeBinomial(), counts, means=[[mean]], dispersions=[[1 / size]])
    with localcontext(prec=60):
        m, r, expected = Decimal(mean), Decimal(size), []
        for x in map(Decimal, counts):
            ways = log_gamma(x + r) - log_gamma(r) - log_gamma(x + 1)
            expected.append(float(ways + r * (r / (r + m)).ln() + x * (m / (r + m)).ln()))
    assert_allclose(found, expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("mean", [1e-100, 3, 1e100])
@pytest.mark.parametrize("shape", [1e-3, 1, 7.9, 1e10])
def test_gamma(mean, shape):
    values = mean * np.array([1e-30, 0.6, 1, 1 + 1e-5, 1.5, 1e4])
    found = scores(Gamma(), values, means=[[mean]], shapes=[[shape]])
    with localcontext(prec=60):
        m, a = Decimal(mean), Decimal(shape)
        expected = [
            float(a * (a / m).ln() + (a - 1) * x.ln() - a * x / m - log_gamma(a))
            for x in map(Decimal, values.tolist())
        ]
    assert_allclose(found, expected, rtol=1e-12)


def test_log_linear_regression_of_huge_counts():
    counts = [0, 1e12, 1e12 + 3e6]
    X = np.c_[counts, np.ones(3)]
    found = scores(Poisson(0, inputs=1), X, intercepts=[0], coefficients=[[math.log(1e12)]])
    with localcontext(prec=60):
        link = Decimal(math.log(1e12))
        expected = [float(x * link - link.exp() - log_gamma(x + 1)) for x in map(Decimal, counts)]
    assert_allclose(found, expected, rtol=1e-8)  # the rounding of the link shows


@pytest.mark.parametrize("kappa", [0, 1, 1e9])
def test_von_mises(kappa):
    angles = np.array([3.1, 3.1 + 1e-5, -3.1, 0, np.pi, -np.pi, 7, -12.5])
    found = scores(VonMises(), angles, means=[[3.1]], concentrations=[[kappa]])
    chords = np.abs(np.exp(1j * angles) - np.exp(3.1j))
    assert_allclose(found, -kappa * chords**2 / 2 - np.log(2 * np.pi * i0e(kappa)), rtol=1e-11)


def test_special_functions_are_inverted():
    x = np.geomspace(1e-3, 1e7, 200)
    with localcontext(prec=60):
        h = Decimal("1e-25")
        gaps = [v.ln() - (log_gamma(v + h) - log_gamma(v)) / h for v in map(Decimal, x.tolist())]
    assert_allclose(gamma_shape(np.array(gaps, float)), x, rtol=1e-9)
    assert_allclose(concentration(mean_resultant(x)), x, rtol=1e-7)
    assert concentration(np.array([0, -0.5])).tolist() == [0, 0]


def test_probabilities_of_zero_and_one_rule_rows_out():
    init = {"probabilities": [[0, 0.5], [1, 1]], "weights": [0.5, 0.5]}
    model = Mixture(2, Bernoulli(), init=init, max_iter=0).fit([[0, 0], [1, 1]])
    found = model.score_samples([[0, 0], [1, 1], [1, 0]])
    assert_allclose(found, [np.log(0.25), np.log(0.5), -np.inf])


@pytest.mark.parametrize("first", [0, 1])
def test_a_later_batch_can_hold_a_value_that_the_first_lacked(first):
    model = Mixture(1, Bernoulli()).partial_fit([[first]] * 10).partial_fit([[0], [1]] * 5)
    assert 0 < model.parameters_["probabilities"][0, 0] < 1


def test_counts_without_overdispersion_fit_as_a_poisson():
    X = np.random.RandomState(0).binomial(20, 0.5, (500, 1))
    found = Mixture(1, NegativeBinomial()).fit(X).log_likelihood_
    assert found == pytest.approx(stats.poisson.logpmf(X, X.mean()).sum(), abs=0.01)


@pytest.mark.parametrize(
    ("family", "value"),
    [
        (Bernoulli(), 1),
        (NegativeBinomial(), 0),
        (NegativeBinomial(), 5),
        (Gamma(), 2.5),
        (Gamma(zero_mass=True), 0),
        (VonMises(), 1),
    ],
    ids=repr,
)
def test_a_constant_column_gives_a_finite_fit(family, value):
    model = Mixture(2, family, random_state=0).fit(np.full((50, 1), value))
    assert np.isfinite(model.score([[value]]))


@pytest.mark.parametrize(
    ("family", "values", "message"),
    [
        (Bernoulli(), [0, 1, 2], "Column 0 has 2 at row 2, but Bernoulli needs 0 or 1"),
        (Gamma(), [1, 0, 2], "has 0 at row 1, but Gamma needs positive numbers, or zero_mass"),
        (Gamma(zero_mass=True), [0, -1], "has -1 at row 1, but Gamma needs numbers that are not"),
        (NegativeBinomial(), [1.5, 2], "has 1.5 at row 0, but NegativeBinomial needs whole"),
        (VonMises(), [0, 1e9], "at row 1, but VonMises needs radians"),
    ],
)
def test_values_outside_the_support_are_named(family, values, message):
    with pytest.raises(ValueError, match=message):
        Mixture(1, family).fit(np.array(values)[:, None])


@pytest.mark.parametrize(("family", "name"), [(Gamma(), "shapes"), (VonMises(), "concentrations")])
def test_no_state_shrinks_onto_a_repeated_value(family, name):
    random = np.random.RandomState(0)
    values = np.r_[random.normal(1, 0.1, 150), random.normal(2.5, 0.2, 150), np.full(12, 1.2)]
    model = Mixture(2, family, random_state=0).fit(values[:, None])
    assert model.parameters_[name].max() < 1000


def test_tabulated_counts_have_the_same_densities_and_sums_as_the_others():
    random = np.random.default_rng(0)
    counts = random.negative_binomial(0.5, 0.005, 20_000)  # some lie beyond any table
    given = {"means": [[90.0]], "dispersions": [[1.5]]}
    found = scores(NegativeBinomial(), counts, **given)
    assert_allclose(found, stats.nbinom.logpmf(counts, 1 / 1.5, 1 / 136), rtol=1e-12)
    assert np.array_equal(found[-40:], scores(NegativeBinomial(), counts[-40:], **given))
    fitted = Mixture(1, NegativeBinomial(), tol=1e-6).fit(counts[:, None]).parameters_
    size, mean = 1 / fitted["dispersions"].item(), counts.mean()
    slope = (special.digamma(counts + size) - special.digamma(size)).mean() - np.log1p(mean / size)
    assert slope == pytest.approx(0, abs=1e-7)
