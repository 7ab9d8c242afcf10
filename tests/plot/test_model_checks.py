"""Plots of densities, residuals, transitions, durations and forecasts draw the right numbers."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from model_cases import HMMS, MODELS, STRICT, each, levels, unfitted
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

from fastmix import HMM, Mixture, plot
from fastmix.families import Categorical, Gamma, Gaussian, Poisson, VonMises
from fastmix.selection import ModelSelector

pytestmark = STRICT

RNG = np.random.default_rng(0)
STATES = np.tile([0] * 12 + [1] * 4, 25)
TABLE = pd.DataFrame(
    {
        "$x_{$": RNG.normal(20 * STATES),
        "count": RNG.poisson(2 + 5 * STATES),
        "word": np.where(RNG.random(400) < 0.2 + 0.6 * STATES, "$a_{$", "b"),
        "step": RNG.gamma(3, size=400) * (RNG.random(400) < 0.8),
        "angle": RNG.vonmises(3, 4, 400) % (2 * np.pi),
        "$z_{$": RNG.normal(size=400),
        "w": RNG.normal(1, size=400),
    }
)
X, Z, NAMES = "$x_{$", "$z_{$", ["_$a_{$", "$b_{$"]
FAMILIES = [Poisson("count"), Categorical("word"), Gamma("step", zero_mass=True), VonMises("angle")]


@pytest.fixture
def ax():
    return Figure().add_subplot()


def fitted(emission, **settings):
    return HMM(2, emission, search=False, random_state=0, **settings).fit(TABLE, labels=STATES)


@pytest.fixture(scope="module")
def model():
    return fitted([Gaussian(X), *FAMILIES])


def assert_renders(ax, *texts):
    """Text that was taken for a formula would not parse."""
    ax.figure.savefig(io.BytesIO(), format="svg")
    shown = " ".join(text.get_text() for text in ax.get_legend().get_texts()).replace("\\$", "$")
    assert all(text in shown for text in texts)


def test_densities_are_weighted_by_the_states_shares(ax, model):
    *lines, total = plot.densities(model, TABLE, names=NAMES, ax=ax).lines
    for state, (line, share) in enumerate(zip(lines, (0.75, 0.25), strict=True)):
        own = TABLE[X][state == STATES]
        expected = share * stats.norm.pdf(line.get_xdata(), own.mean(), own.std(ddof=0))
        assert_allclose(line.get_ydata(), expected, atol=1e-6)
    assert_allclose(total.get_ydata(), lines[0].get_ydata() + lines[1].get_ydata())
    assert_renders(ax, *NAMES)


@pytest.mark.parametrize("column", ["count", "word", "step", "angle"])
def test_the_total_follows_the_histogram(ax, model, column):
    grid, total = plot.densities(model, TABLE, column, ax=ax).lines[-1].get_data()
    heights, edges, _ = ax.patches[0].get_data()
    area = total.sum() * (grid[1] - grid[0])
    assert area == pytest.approx((TABLE["step"] > 0).mean() if column == "step" else 1, abs=0.02)
    assert heights @ np.diff(edges) == pytest.approx(area, abs=0.02)
    if column == "angle":
        assert -np.pi <= edges[0] < edges[-1] <= np.pi
    assert_renders(ax)


def test_a_regressions_density_is_averaged_over_its_inputs(ax):
    table = pd.DataFrame({"u": np.resize([-5.0, 5.0], 400)})
    table["y"] = table["u"] + np.random.default_rng(0).normal(size=400)
    init = {"intercepts": [[0]], "coefficients": [[[1]]], "covariances": [[[1]]]}
    model = Mixture(1, Gaussian("y", inputs="u"), init=init, max_iter=0).fit(table)
    table = pd.concat([table] * 2)  # so that every other row would show only one input
    grid, density = plot.densities(model, table, ax=ax).lines[0].get_data()
    assert_allclose(density, stats.norm.pdf(grid[:, None], [-5, 5]).mean(axis=1), atol=0.03)


def test_quantiles_are_the_sorted_residuals_and_infinite_ones_are_counted(ax, model):
    expected, found = plot.residual_quantiles(model, TABLE, "count", ax=ax).lines[1].get_data()
    assert_array_equal(found, np.sort(model.residuals(TABLE)["count"]))
    assert_allclose(stats.norm.cdf(expected), (np.arange(400) + 0.5) / 400)
    far_out = TABLE.assign(step=np.r_[1e9, TABLE["step"][1:]])
    assert plot.residual_quantiles(model, far_out, "step", ax=ax).texts[0].get_text()[0] == "1"


def test_autocorrelations_cross_neither_gaps_nor_sequences(ax):
    x = np.array([1, 2, np.nan, -1, 3, -2, -3])
    model = HMM(missing="marginalize").fit(x[:, None])
    bars = plot.residual_autocorrelation(model, x[:, None], lengths=[4, 3], ax=ax).collections[0]
    tops = [segment[1] for segment in bars.get_segments()]
    assert_allclose(tops, [[1, (2 - 6 + 6) / 28], [2, (-2 - 9) / 28], [3, -1 / 28]])


def test_transition_curves_hold_other_inputs_at_their_means(ax):
    model = fitted(Gaussian(X), transition_inputs=["w", Z])
    lines = plot.transition_curves(model, TABLE, Z, names=NAMES, ax=ax).lines
    slopes = model.parameters_["transition_coefficients"]
    for line, (a, b, c) in zip(lines, (slopes[0, 1], slopes[1, 0]), strict=True):
        grid, chances = line.get_data()
        assert (grid[0], grid[-1]) == (TABLE[Z].min(), TABLE[Z].max())
        assert_allclose(chances, expit(a + b * TABLE["w"].mean() + c * grid))
    assert_renders(ax, " → ".join(NAMES))


def test_durations_are_geometric_without_a_distribution_of_their_own(ax, model):
    steps, chances = plot.durations(model, ax=ax).lines[0].get_data()
    assert_allclose(chances, stats.geom.pmf(steps, model.transmat_[0, 1]))
    assert chances.sum() > 0.99 > chances[:-1].sum()


@pytest.mark.parametrize(
    "settings", [{"durations": "poisson"}, {"durations": "table", "max_duration": 15}]
)
def test_durations_beside_the_decoded_stays(ax, settings):
    model = fitted(Gaussian(X), **settings)
    plot.durations(model, TABLE[:398], names=NAMES, ax=ax)  # the last stay is cut short
    for line, bars, mean, length in zip(
        ax.lines, ax.patches, model.expected_durations(), (12, 4), strict=True
    ):
        assert np.dot(*line.get_data()) == pytest.approx(mean, rel=0.03)
        assert bars.get_data().values[length - 1] == 1
    assert_renders(ax, *NAMES)


@pytest.mark.parametrize("n_steps", [1, 5])
def test_the_fan_continues_the_last_sequence(ax, model, n_steps):
    plot.forecast(model, TABLE, n_steps=n_steps, levels=0.8, lengths=[390, 10], ax=ax)
    expected = model.forecast_observations(TABLE[390:], n_steps=n_steps, quantiles=[0.1, 0.5, 0.9])
    median, past = ax.lines
    assert_allclose(median.get_ydata()[:n_steps], expected[X][0.5])
    assert_array_equal(past.get_xydata(), np.c_[-9:1, TABLE[X][390:]])
    outline = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(outline), np.unique(expected[X][[0.1, 0.9]]))
    assert_renders(ax, "80%")


@each(MODELS)
def test_drop_in_classes_are_drawn_too(ax, cls):
    rows = levels(cls)[0]
    model = unfitted(cls).fit(rows)
    assert len(plot.densities(model, rows, ax=ax).lines) == 4
    functions = [plot.residual_quantiles, plot.residual_autocorrelation]
    for function in functions + [plot.durations, plot.forecast] * (cls in HMMS):
        assert function(model, rows, ax=ax) is ax


def test_refusals_name_their_cause(ax, model):
    rows = levels()[0]
    selector = ModelSelector(Mixture(search=False), {"n_components": [2, 3]}).fit(rows)
    for call, message in [
        (lambda: plot.densities(model, TABLE, "w", ax=ax), "no modelled column 'w'"),
        (lambda: plot.densities(rows, rows, ax=ax), "must be a fitted mixture or HMM"),
        (lambda: plot.densities(HMM(), rows, ax=ax), "not fitted"),
        (lambda: plot.densities(selector, rows, lengths=[600], ax=ax), "Mixture is not an HMM"),
        (lambda: plot.durations(selector, ax=ax), "Mixture is not an HMM"),
        (lambda: plot.forecast(selector, rows, ax=ax), "Mixture is not an HMM"),
        (lambda: plot.forecast(model, TABLE, "word", ax=ax), "no quantiles"),
        (lambda: plot.forecast(model, TABLE, levels=[95], ax=ax), "levels must"),
        (lambda: plot.transition_curves(model, TABLE, ax=ax), "no transition_inputs"),
        (lambda: plot.residual_autocorrelation(model, TABLE[:1], ax=ax), "residuals that vary"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert not ax.has_data()
