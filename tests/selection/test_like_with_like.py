"""Candidates are compared on the same cells, with the ids, weights and labels of a fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats
from sklearn.exceptions import FitFailedWarning

from fastmix import HMM, BayesianGaussianMixture, GaussianHMM, GaussianMixture, Mixture
from fastmix.families import STATES, Categorical, Family, Gamma, Gaussian, Positive, Real, VonMises
from fastmix.selection import ModelSelector

pytestmark = pytest.mark.filterwarnings("ignore:The chosen .* in the grid")

RANDOM = np.random.default_rng(0)
SERIES = signal.lfilter([1], [1, -0.5, -0.3], RANDOM.normal(size=400))[:, None]
LAGS = {"emission__lags": range(5)}


def column(selector, name):
    return [row[name] for row in selector.table_]


def least_squares(pieces, lags):
    """The log-likelihood of an autoregression, on the rows that have four lags."""
    rows = np.vstack([np.lib.stride_tricks.sliding_window_view(own[:, 0], 5) for own in pieces])
    rows = rows[~np.isnan(rows).any(axis=1)]
    regressors = np.c_[np.ones(len(rows)), rows[:, 4 - lags : 4]]
    left = rows[:, 4] - regressors @ np.linalg.lstsq(regressors, rows[:, 4])[0]
    return stats.norm.logpdf(left, scale=left.std()).sum()


@pytest.mark.parametrize("gaps", [[], [50, 51, 300]])
def test_lags_are_compared_on_the_rows_that_the_longest_leave(gaps):
    X = SERIES.copy()
    X[gaps] = np.nan
    model = HMM(1, Gaussian(), missing="marginalize", search=False)
    selector = ModelSelector(model, LAGS).fit(X, [3, 197, 200])
    expected = [least_squares([X[3:200], X[200:]], lags) for lags in range(5)]
    assert_allclose(column(selector, "log_likelihood"), expected, atol=1e-3)
    assert selector.best_params_ == {"emission__lags": 2}
    best = selector.best_estimator_
    assert best.log_likelihood_ == pytest.approx(best.score(X, [3, 197, 200]))


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
def test_units_shift_every_candidates_score_alike(criterion):
    selector = ModelSelector(HMM(1, Gaussian(), search=False), LAGS, criterion)
    small, large = (column(selector.fit(unit * SERIES), criterion) for unit in (1e-3, 1e3))
    assert np.ptp(np.subtract(large, small)) < 1e-4


def test_lags_longer_than_the_data_cost_the_others_no_rows():
    selector = ModelSelector(HMM(1, Gaussian()), {"emission__lags": [2, 4, 400]}).fit(SERIES)
    assert selector.table_[0]["log_likelihood"] == pytest.approx(least_squares([SERIES], 2))


def test_candidates_of_different_columns_are_refused():
    selector = ModelSelector(Mixture(1, Gaussian()), {"emission__inputs": [None, 1]})
    with pytest.raises(ValueError, match=r"columns \[0\] and others \[0, 1\]"):
        selector.fit(RANDOM.normal(size=(50, 2)))


def test_whole_sequences_are_held_out_by_their_ids():
    levels = RANDOM.normal(np.tile(np.repeat([0, 4], 6), 20))
    table = pd.DataFrame({"id": np.arange(240) // 12, "x": levels})

    def held_out(sequence, lengths, cv=5):
        model = HMM(2, Gaussian("x"), sequence=sequence, search=False, random_state=0)
        return (
            ModelSelector(model, {"tol": [0.1]}, "heldout", cv=cv).fit(table, lengths).best_score_
        )

    folds = [(np.delete(table.index, own), own) for own in np.split(np.arange(240), 5)]
    assert held_out("id", None) == held_out(None, [12] * 20) == held_out("id", None, folds)


def test_counts_of_patterns_select_as_the_rows_would():
    answers = 1 * (RANDOM.random((600, 4)) < 0.1 + 0.8 * RANDOM.integers(2, size=(600, 1)))
    patterns, counts = np.unique(answers, axis=0, return_counts=True)
    selector = ModelSelector(
        Mixture(emission=Categorical(), random_state=0), {"n_components": [1, 2]}
    )
    selector.set_params(criterion="heldout")
    expected = selector.fit(answers).table_
    found = selector.fit(np.r_[patterns, [[7] * 4]], sample_weight=np.r_[counts, 0]).table_
    for name, tolerance in {"bic": 0.1, "aic": 0.1, "icl": 2, "heldout": 25}.items():
        assert_allclose(*([row[name] for row in own] for own in (found, expected)), atol=tolerance)


@pytest.mark.parametrize(
    "model", [Mixture(2), HMM(2), GaussianMixture(2), GaussianHMM(2)], ids=repr
)
def test_labels_are_part_of_the_likelihood(model):
    labels = np.arange(200) // 10 % 2
    X = RANDOM.normal(labels)[:, None]
    row = ModelSelector(model, {"random_state": [0]}).fit(X, labels=labels).table_[0]
    own = [stats.norm(X[labels == k].mean(), X[labels == k].std()).logpdf(X[:, 0]) for k in (0, 1)]
    chain = 180 * np.log(0.9) + 10 * np.log(0.1) + 9 * np.log(1 / 11)
    states = chain if hasattr(model, "decode") else 200 * np.log(0.5)
    assert row["log_likelihood"] == pytest.approx(np.choose(labels, own).sum() + states, abs=1)
    assert row["icl"] == pytest.approx(row["bic"])


class Lognormal(Family):
    """It has no floor, and no marginal."""

    def layout(self):
        return {"centres": Real((STATES,)), "variances": Positive((STATES,))}

    def log_density(self, parameters, X):
        return stats.lognorm.logpdf(
            X, parameters["variances"] ** 0.5, 0, np.exp(parameters["centres"])
        )

    def statistics(self, parameters, X, weights):
        return {str(power): np.log(X[:, 0]) ** power @ weights for power in range(3)}

    def update(self, parameters, summary, frozen):
        centres = summary["1"] / summary["0"]
        return {"centres": centres, "variances": summary["2"] / summary["0"] - centres**2 + 1e-9}


@pytest.mark.parametrize("n_equal", [4, 60])
@pytest.mark.parametrize(
    ("family", "init"),
    [
        (Gamma(), {"means": [[2], [1]], "shapes": [[5], [1e8]]}),
        (VonMises(), {"means": [[2], [1]], "concentrations": [[1], [1e8]]}),
        (Lognormal(), {"centres": [0.7, 0], "variances": [0.2, 1e-8]}),
    ],
)
def test_a_spike_of_any_family_is_rejected(family, init, n_equal):
    X = np.r_[RANDOM.gamma(5, 0.4, 200).round(1).clip(1.1), np.ones(n_equal)][:, None]
    grid = [{"n_components": [1]}, {"init": [init | {"weights": [0.8, 0.2]}], "max_iter": [0]}]
    selector = ModelSelector(Mixture(2, family, random_state=0), grid).fit(X)
    assert column(selector, "status") == ["ok", "collapsed"]


def test_a_state_of_zeros_or_of_one_rounded_value_is_no_spike():
    steps = np.r_[np.zeros(100), RANDOM.gamma(9, 1000, 100)][:, None]
    days = np.r_[RANDOM.choice([1, 2], 100, p=[0.7, 0.3]), RANDOM.gamma(9, 30, 100).round()][
        :, None
    ]
    for family, X in (Gamma(zero_mass=True), steps), (Gamma(), days):
        selector = ModelSelector(HMM(emission=family, random_state=0), {"n_components": [1, 2]})
        assert selector.fit(X).best_params_ == {"n_components": 2}


def test_a_composed_model_leaves_out_gross_outliers_too():
    x = np.r_[RANDOM.normal(np.repeat([0, 8], 80)), [900.0] * 3]
    table = pd.DataFrame({"id": [f"n{i}" for i in range(163)], "x": x})
    selector = ModelSelector(
        Mixture(emission=Gaussian("x"), random_state=0), {"n_components": [1, 2, 3]}
    )
    with pytest.warns(FitFailedWarning, match="3 of 163 rows"):
        selector.fit(table)
    assert selector.best_params_ == {"n_components": 2}
    assert_array_equal(selector.outliers_, [160, 161, 162])


@pytest.mark.parametrize(
    ("sizes", "side"),
    [([1, 2, 3], "largest"), ([3, 4], "smallest"), ([2, 3, 4], None), ([3], None)],
)
def test_a_choice_at_the_edge_of_the_grid_is_pointed_out(sizes, side, recwarn):
    X = np.random.default_rng(0).normal(np.repeat([0, 9, 18], 70))[:, None]
    ModelSelector(GaussianMixture(random_state=0), {"n_components": sizes}).fit(X)
    found = [str(own.message).partition(" in the grid")[0] for own in recwarn]
    assert found == [f"The chosen n_components=3 is the {side}"] * bool(side)


def test_a_failure_is_not_blamed_on_outliers():
    model = HMM(2, allowed=np.ones((2, 2)), search=False, random_state=0)
    with pytest.warns(FitFailedWarning, match="Only 1 of 3.*allowed") as caught:
        ModelSelector(model, {"n_components": [2, 3, 4]}).fit(SERIES)
    assert not any("Outliers" in str(own.message) for own in caught)


def test_weights_that_sum_to_one_do_not_count_as_one_row():
    selector = ModelSelector(Mixture(random_state=0), {"n_components": [1, 2]})
    expected = column(selector.fit(SERIES), "bic")
    assert_allclose(
        column(selector.fit(SERIES, sample_weight=[1 / 400] * 400), "bic"), expected, atol=0.1
    )


def test_a_vast_grid_is_refused():
    with pytest.raises(ValueError, match="The limit is 100,000"):
        ModelSelector(Mixture(), {"n_components": range(1, 10**9), "tol": [1, 2]}).fit(SERIES)


def test_a_bayesian_mixture_is_held_out_by_its_predictive_density():
    model, split = BayesianGaussianMixture(random_state=0), (np.arange(10), np.arange(10, 400))
    selector = ModelSelector(model, {"n_components": [1]}, "heldout", cv=[split]).fit(SERIES)
    expected = model.fit(SERIES[:10]).score_predictive(SERIES[10:]).sum()
    assert selector.best_score_ == pytest.approx(-2 * expected)
