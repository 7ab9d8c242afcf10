import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import fastmix
from fastmix import plot
from fastmix.decomposition import PCA
from fastmix.families import Categorical, Gaussian
from fastmix.hmm import GMMHMM, GaussianHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture, StudentMixture
from fastmix.selection import ModelSelector
from fastmix.vhmm import VariationalGaussianHMM

LABELS = np.arange(2).repeat(150)
MIXING = np.array([[1, 0.8, 0], [0, 0.5, 0.3], [0.2, 0, 1]])
X = np.random.default_rng(0).normal(size=(300, 3)) @ MIXING + 12 * LABELS[:, None]

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def ax():
    return Figure().add_subplot()


def outline(ellipse):
    angles = np.linspace(0, 2 * np.pi, 12)
    return ellipse.get_patch_transform().transform(np.c_[np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize(
    ("n_features", "whiten"), [(2, None), (3, None), (3, False), (3, True), (2, True)]
)
def test_ellipses_are_contours_of_the_points_drawn(ax, n_features, whiten):
    data = X[:, :n_features]
    model = GaussianMixture(2, random_state=0).fit(data)
    pca = None if whiten is None else PCA(whiten=whiten).fit(data)
    plot.ellipses(model, data, n_std=1.5, pca=pca, ax=ax)
    points = np.asarray(ax.collections[0].get_offsets())
    if pca or n_features > 2:
        assert_allclose(points, (pca or PCA().fit(data)).transform(data)[:, :2], atol=1e-9)
    assert len(ax.patches) == 2
    for state, ellipse in enumerate(ax.patches):
        members = points[model.predict(data) == state]
        offsets = outline(ellipse) - members.mean(axis=0)
        precision = np.linalg.inv(np.cov(members.T, ddof=0))
        assert_allclose(np.sum(offsets @ precision * offsets, axis=1), 1.5**2, rtol=1e-3)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(
    "cls",
    [BayesianGaussianMixture, StudentMixture, GaussianHMM, GMMHMM, VariationalGaussianHMM],
)
def test_every_gaussian_model_can_be_drawn(ax, cls, kind):
    params = {"n_mix": 3} if cls is GMMHMM else {}
    model = cls(n_components=2, covariance_type=kind, random_state=0, **params).fit(X[:, :2])
    plot.ellipses(model, X[:, :2], ax=ax)
    assert_allclose([ellipse.center for ellipse in ax.patches], model.means_.reshape(-1, 2))


def test_one_column_shows_densities_that_sum_to_one(ax):
    plot.ellipses(GaussianMixture(2, random_state=0).fit(X[:, :1]), X[:, :1], ax=ax)
    areas = [line.get_ydata().mean() * np.ptp(line.get_xdata()) for line in ax.lines]
    assert_allclose(areas, 0.5, atol=0.02)


def bars(ax):
    corners = [path.vertices for path in ax.collections[0].get_paths()]
    return [(round(xy[:4, 1].mean()), xy[:, 0].min(), xy[:, 0].max()) for xy in corners]


def test_states_are_runs_in_lanes(ax):
    plot.states([0, 0, 2, 2, 0], ax=ax)
    assert bars(ax) == [(0, 0, 2), (2, 2, 4), (0, 4, 5)]
    assert_allclose(ax.collections[0].get_facecolor()[:, :3], plot.state_colors(9)[[0, 2, 0]])


def test_brief_states_of_a_long_sequence_are_drawn_as_their_share(ax):
    plot.states(np.tile([0] * 90 + [1] * 10, 6000), ax=ax)
    boxes = np.array([path.vertices[:4] for path in ax.collections[0].get_paths()])
    lanes, areas = boxes[:, :, 1].mean(axis=1).round(), np.ptp(boxes, axis=1).prod(axis=1)
    assert_allclose(np.bincount(lanes.astype(int), areas) / (0.8 * 600_000), [0.9, 0.1])


def test_a_short_signal_is_a_line_on_its_states(ax):
    plot.signal([3, 4, np.nan, 9], [0, 0, 1, 1], [10, 11, 12, 13], names=["off", "on"], ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), [[10, 3], [11, 4], [12, np.nan], [13, 9]])
    assert [np.ptp(path.vertices[:, 0]) for path in ax.collections[0].get_paths()] == [2, 2]
    assert [text.get_text() for text in ax.get_legend().texts] == ["off", "on"]


def test_a_long_signal_keeps_its_extremes_its_middle_and_its_gaps(ax):
    values = np.random.default_rng(0).uniform(size=1_200_000)
    values[777_777], values[:120_000] = 50, np.nan
    times = pd.date_range("1970-01-01", periods=len(values), freq="s")
    plot.signal(values, np.zeros(len(values), int), times, ax=ax)
    whole, middle = (band.get_paths()[0].vertices for band in ax.collections[1:])
    assert_allclose(whole[whole[:, 1].argmax()], [777_777 / 86400, 50], atol=2000 / 86400)
    assert_allclose(whole[:, 0].min(), 120_000 / 86400, atol=2001 / 86400)
    assert_allclose(np.quantile(middle[:, 1], [0.25, 0.75]), [0.25, 0.75], atol=0.06)


def test_a_pause_stays_blank(ax):
    plot.states([1, 1, 1], [0, 1, 10], ends=[1, 2, 11], ax=ax)
    assert bars(ax) == [(1, 0, 2), (1, 10, 11)]


def test_states_against_dates(ax):
    plot.states([0, 1, 1], pd.date_range("1970-01-02", periods=3), ax=ax)
    assert bars(ax) == [(0, 1, 2), (1, 2, 4)]


def test_transitions_tell_rare_from_impossible(ax):
    plot.transition_matrix([[0.999, 0.001], [0, 1]], ax=ax)
    cells = {text.get_position(): text.get_text() for text in ax.texts}
    assert cells == {(0, 0): "1.00", (1, 0): "<.01", (0, 1): "0", (1, 1): "1.00"}


def test_criterion_has_a_line_for_each_other_setting(ax):
    grid = {"n_components": [2, 1, 999], "covariance_type": ["diag", "tied"]}
    selector = ModelSelector(GaussianMixture(random_state=0), grid).fit(X)
    *lines, ring = plot.criterion(selector, ax=ax).lines
    values = np.reshape([row["bic"] for row in selector.table_], (2, 3))
    assert_allclose([line.get_ydata() for line in lines], values[:, [1, 0, 2]])
    assert_allclose(ring.get_xydata(), [[2, np.nanmin(values)]])
    assert len(plot.criterion(selector, parameter="covariance_type", ax=ax).lines) == 3 + 4


def test_principal_axes_are_scaled_eigenvectors(ax):
    plot.principal_axes(PCA().fit(X[:, :2]), X[:, :2], n_std=1, ax=ax)
    arrows = np.array([np.diff(line.get_xydata(), axis=0)[0] for line in ax.lines])
    assert_allclose(arrows.T @ arrows, np.cov(X[:, :2].T))
    assert arrows[0] @ arrows[1] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("picture", ["legend", "columns", "lanes", "matrix"])
def test_names_stay_text(ax, picture):
    names = [r"$\broken{$", "_costs $1 or $2"]
    frame = pd.DataFrame(X[:, :2], columns=names)
    {
        "legend": lambda: plot.ellipses(GaussianMixture(2).fit(X), X, names=names, ax=ax),
        "columns": lambda: plot.principal_axes(PCA().fit(frame), frame, ax=ax),
        "lanes": lambda: plot.states(LABELS, names=names, ax=ax),
        "matrix": lambda: plot.transition_matrix(np.eye(2), names=names, ax=ax),
    }[picture]()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    assert all(f">{name}<" in svg.getvalue() for name in names)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.ellipses(GaussianMixture(), X), "not fitted"),
        (lambda: plot.ellipses(GaussianMixture().fit(X), X[:, :2]), "2 columns"),
        (lambda: plot.ellipses(GaussianMixture().fit(X), X, labels=LABELS), "below 1"),
        (lambda: plot.states([0.5]), "whole numbers"),
        (lambda: plot.signal(np.ones((2, 2)), [0, 1]), "one channel"),
        (lambda: plot.states([0, 1], [2, 1]), "rising"),
        (lambda: plot.states([0, 1], names=["a"]), "2 states but 1 names"),
        (lambda: plot.transition_matrix(GaussianMixture().fit(X)), "no transitions"),
        (lambda: plot.principal_axes(PCA().fit(X), X, columns=(0, 3)), "below 3"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_names_may_be_a_dict():
    ax = plot.states([0, 1], names={1: "run", 0: "walk"}, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["walk", "run"]


def test_durations_are_drawn_in_seconds_and_text_is_refused():
    ax = plot.states([0, 1], pd.to_timedelta([0, 2], "min"), ax=Figure().subplots())
    assert ax.get_xlim() == (0, 240)
    with pytest.raises(ValueError, match="not text"):
        plot.states([0, 1], ["08:00", "08:02"])


def test_masked_cells_are_not_drawn_and_reordered_columns_are_refused():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["a", "b"])
    pca, masked = PCA().fit(frame), np.ma.masked_equal(np.r_[frame.values, [[-999, 0]]], -999)
    ax = plot.principal_axes(pca, masked, ax=Figure().subplots())
    assert_allclose(ax.collections[0].get_offsets(), frame)
    with pytest.raises(ValueError, match="columns"):
        plot.principal_axes(pca, frame[["b", "a"]])


def test_a_selector_stands_for_its_chosen_model():
    rows = np.random.default_rng(0).normal(size=(60, 2)) + np.repeat([0, 9], 30)[:, None]
    selector = ModelSelector(GaussianHMM(random_state=0), {"n_components": [1, 2]}).fit(rows)
    assert len(plot.ellipses(selector, rows, ax=Figure().subplots()).patches) == 2
    assert len(plot.transition_matrix(selector, ax=Figure().subplots()).texts) == 4


@pytest.mark.parametrize("covariance", ["VEV", "diag", "tied", "spherical", "factor"])
def test_ellipses_of_a_composed_model_show_its_gaussian_columns(covariance, ax):
    rows = np.random.default_rng(0).normal(size=(90, 2)) @ [[2, 1], [0, 1]]
    table = pd.DataFrame({"word": ["u", "v", "v"] * 30, "b": rows[:, 1], "a": rows[:, 0]})
    family = Gaussian(["a", "b"], covariance=covariance, rank=1 if covariance == "factor" else None)
    plot.ellipses(fastmix.Mixture(1, [Categorical("word"), family]).fit(table), table, ax=ax)
    variances = {"diag": rows.var(axis=0), "spherical": [rows.var(axis=0).mean()] * 2}
    expected = variances.get(covariance, np.linalg.eigvalsh(np.cov(rows.T, ddof=0)))
    (ellipse,) = ax.patches
    assert_allclose([ellipse.height, ellipse.width], 4 * np.sqrt(np.sort(expected)), rtol=0.01)
    assert_allclose(ellipse.center, rows.mean(axis=0))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")
