import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastmix
from fastmix.hmm import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture, StudentMixture
from fastmix.selection import ModelSelector
from fastmix.vhmm import VariationalGaussianHMM

CENTRES = np.array([[0, 0], [8, 0], [0, 8]])
STATES = np.tile(np.arange(3).repeat(20), 5)
X = CENTRES[STATES] + np.random.default_rng(0).normal(size=(300, 2))
SIZES = {"n_components": [1, 2, 3, 4]}


def select(cls, grid, data=X, lengths=None, *, criterion="bic", **params):
    return ModelSelector(cls(random_state=0, **params), grid, criterion).fit(data, lengths)


def column(selector, name):
    return [row[name] for row in selector.table_]


@pytest.mark.parametrize("criterion", ["bic", "icl", "heldout"])
@pytest.mark.parametrize("cls", [GaussianMixture, GaussianHMM])
def test_finds_the_number_of_components(cls, criterion):
    selector = select(cls, SIZES, criterion=criterion)
    assert selector.best_params_ == {"n_components": 3}
    assert selector.best_score_ == np.nanmin(column(selector, criterion))
    assert len(set(zip(selector.predict(X), STATES, strict=True))) == 3


@pytest.mark.parametrize("cls", [GaussianMixture, GaussianHMM, StudentMixture])
@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 1e9)])
def test_the_choice_does_not_depend_on_units(cls, scale, offset):
    assert select(cls, SIZES, X * scale + offset).best_params_ == {"n_components": 3}


def test_finds_the_rates_of_counts():
    counts = np.random.default_rng(0).poisson(np.array([2, 12, 30])[STATES])[:, None]
    best = select(PoissonHMM, SIZES, counts, [60] * 5).best_estimator_
    assert_allclose(np.sort(best.lambdas_.ravel()), [2, 12, 30], rtol=0.15)


def test_criteria_match_their_definitions():
    data = X + np.random.default_rng(1).normal(scale=2, size=X.shape)
    selector = select(GaussianMixture, {"n_components": [3]}, data)
    model, row = selector.best_estimator_, selector.table_[0]
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    joint = np.array([weight * multivariate_normal(*shape).pdf(data) for weight, *shape in parts])
    assert row["n_parameters"] == 17
    assert row["aic"] == pytest.approx(-2 * np.log(joint.sum(axis=0)).sum() + 2 * 17)
    assert row["bic"] == pytest.approx(-2 * np.log(joint.sum(axis=0)).sum() + 17 * np.log(300))
    assert row["icl"] == pytest.approx(-2 * np.log(joint.max(axis=0)).sum() + 17 * np.log(300))


@pytest.mark.parametrize("lengths", [None, [100, 200], [20, 40, 60, 10, 50, 60, 30, 30]])
def test_held_out_rows_are_scored_once_by_a_model_that_never_saw_them(lengths):
    seen = []

    class Recording(GaussianHMM):
        def fit(self, X, lengths=None):
            self.trained_on_ = set(X[:, 0])
            seen.extend(np.split(X[:, 0], np.cumsum(lengths)[:-1]))
            return super().fit(X, lengths)

        def score(self, X, lengths=None):
            if not self.trained_on_.issuperset(X[:, 0]):
                assert self.trained_on_.isdisjoint(X[:, 0])
                held_out.extend(X[:, 0])
            return super().score(X, lengths)

    held_out, numbered = [], np.arange(300.0)[:, None]
    ModelSelector(Recording(), {"n_init": [1]}, "heldout").fit(numbered, lengths)
    assert sorted(held_out) == list(range(300))
    # No training sequence jumps over held-out rows, or runs on into the next sequence.
    starts = set(np.cumsum(lengths or []))
    assert all((np.diff(rows) == 1).all() and starts.isdisjoint(rows[1:]) for rows in seen)


@pytest.mark.parametrize("cls", [BayesianGaussianMixture, VariationalGaussianHMM])
def test_variational_models_are_chosen_by_held_out_likelihood(cls):
    grid = {"n_components": [1, 3]}
    with pytest.raises(ValueError, match="heldout"):
        select(cls, grid)
    assert select(cls, grid, criterion="heldout").best_params_ == {"n_components": 3}


def with_far_rows(far):
    return np.r_[X[STATES == 0], 30 + far]


@pytest.mark.parametrize("cls", [GaussianMixture, GaussianHMM])
@pytest.mark.parametrize(
    ("far", "kind"),
    [
        *((np.zeros((25, 2)), kind) for kind in ("full", "diag", "spherical")),
        (np.c_[np.zeros(25), np.linspace(0, 3, 25)], "diag"),
        (np.c_[np.linspace(0, 1, 25), np.linspace(0, 3, 25)], "full"),
    ],
)
def test_a_flat_group_keeps_its_component(cls, far, kind):
    selector = select(cls, {"n_components": [1, 2]}, with_far_rows(far), covariance_type=kind)
    assert selector.best_params_ == {"n_components": 2}


@pytest.mark.parametrize("cls", [GaussianMixture, GaussianHMM])
def test_without_the_floor_of_a_search_repeated_values_are_a_collapse(cls):
    selector = select(cls, {"n_components": [1, 2]}, with_far_rows(np.zeros((25, 2))), search=False)
    assert column(selector, "status") == ["ok", "collapsed"]
    assert "rows" in selector.table_[1]["reason"]
    assert selector.best_params_ == {"n_components": 1}


def test_a_spike_on_a_few_rows_is_a_collapse():
    far = np.random.default_rng(0).normal(scale=0.01, size=(5, 2))
    selector = select(GaussianMixture, {"n_components": [1, 2]}, with_far_rows(far))
    assert "spike on 5 rows" in selector.table_[1]["reason"]


def test_a_collapse_inside_a_state_is_found():
    selector = select(GMMHMM, {"n_mix": [1, 2]}, with_far_rows(np.zeros((25, 2))), search=False)
    assert column(selector, "status") == ["ok", "collapsed"]


@pytest.mark.parametrize("far", [(6, 1.0), (40, 1e-4)])
def test_a_small_or_tight_cluster_is_no_collapse(far):
    rows = np.random.default_rng(0).normal(scale=far[1], size=(far[0], 2))
    selector = select(GaussianMixture, {"n_components": [1, 2]}, with_far_rows(rows))
    assert selector.best_params_ == {"n_components": 2}


@pytest.mark.parametrize("cls", [GaussianMixture, GaussianHMM])
def test_stuck_and_duplicated_columns_are_no_collapse(cls):
    data = np.c_[X, X[:, 0], np.full(len(X), 0.1)]
    selector = select(cls, {"n_components": [3]}, data, covariance_type="full")
    assert column(selector, "status") == ["ok"]


def test_a_duplicated_float32_column_is_no_failure():
    data = (100 * np.c_[X, X[:, 0]]).astype(np.float32)
    assert column(select(GaussianMixture, SIZES, data), "status")[:3] == ["ok"] * 3


def test_a_choice_among_few_survivors_warns():
    with pytest.warns(FitFailedWarning, match="Only 1 of 4"):
        select(GaussianMixture, {"n_components": [1, 400, 500, 600]})


@pytest.mark.parametrize("cls", [GaussianMixture, GaussianHMM])
@pytest.mark.parametrize(
    "rows",
    [np.c_[X, STATES == 1], np.c_[X, np.arange(300) == 5], X.round(), X * (STATES[:, None] > 0)],
    ids=["a flag", "a flag set once", "whole numbers", "exact zeros"],
)
def test_repeated_values_do_not_decide_the_choice(cls, rows):
    assert select(cls, SIZES, rows).best_params_ == {"n_components": 3}


def test_a_held_out_stretch_may_begin_in_any_state():
    states = np.arange(600) // 70 % 2
    rows = np.random.default_rng(0).normal(1500.0 * states, 1 + 20 * states)[:, None]
    held_out = column(
        select(GaussianHMM, {"n_components": [2]}, rows, criterion="heldout"), "heldout"
    )
    assert held_out[0] < -2 * GaussianHMM(2, random_state=0).fit(rows).score(rows) + 25


@pytest.mark.filterwarnings("ignore")
def test_check_estimator():
    check_estimator(ModelSelector(GaussianMixture(), {"n_components": [1]}))


def test_lengths_by_name_through_a_pipeline():
    selector = ModelSelector(GaussianHMM(random_state=0), {"n_components": [3]})
    make_pipeline(StandardScaler(), selector).fit(X, modelselector__lengths=[20] * 15)
    assert_allclose(selector.best_estimator_.startprob_, 1 / 3)


@pytest.mark.parametrize(
    ("cls", "criterion"),
    [(GaussianMixture, "bic"), (GaussianHMM, "bic"), (GaussianMixture, "heldout")],
)
@pytest.mark.parametrize("far", [[[500, 500]], [[1e5, 0], [-300, 900]], [[-999, -999]] * 4])
def test_gross_outliers_do_not_decide_the_choice(cls, criterion, far):
    data = np.insert(X, 100, far, axis=0)
    with pytest.warns(FitFailedWarning, match=f"{len(far)} of {len(data)} rows were left out"):
        selector = select(cls, SIZES, data, criterion=criterion)
    assert selector.best_params_ == {"n_components": 3}
    assert_array_equal(selector.outliers_, 100 + np.arange(len(far)))
    assert_allclose(np.sort(selector.best_estimator_.means_.sum(axis=1)), [0, 8, 8], atol=0.4)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_a_lone_row_is_never_a_component(kind):
    data = with_far_rows(np.zeros((1, 2)))
    with pytest.warns(FitFailedWarning, match="outliers"):
        selector = select(GaussianMixture, {"n_components": [1, 2]}, data, covariance_type=kind)
    assert (selector.best_params_, list(selector.outliers_)) == ({"n_components": 1}, [100])


@pytest.mark.filterwarnings("ignore:Only")
def test_too_many_components_make_no_outliers():
    selector = select(GaussianMixture, {"n_components": [1, 12]}, X[:20])
    assert column(selector, "status") == ["ok", "collapsed"]
    assert not len(selector.outliers_)


def test_nullable_columns():
    frame = pd.DataFrame(X).astype("Float64")
    assert select(GaussianMixture, SIZES, frame).best_params_ == {"n_components": 3}


def test_a_fold_may_lack_a_symbol():
    symbols, grid = np.r_[STATES, 3][:, None], {"n_components": [1, 3]}
    selector = select(CategoricalHMM, grid, symbols, criterion="heldout", emissionprob_prior=1.1)
    assert selector.best_params_ == {"n_components": 3}


@pytest.mark.parametrize("masked", [False, True])
def test_missing_values(masked):
    gaps = np.random.default_rng(0).random(X.shape) < 0.05
    data = np.ma.array(np.where(gaps, -999, X), mask=gaps) if masked else np.where(gaps, np.nan, X)
    selector = select(GaussianMixture, SIZES, data, missing="marginalize")
    assert selector.best_params_ == {"n_components": 3}


def test_a_failed_candidate_is_reported_and_not_chosen():
    selector = select(GaussianMixture, {"n_components": [500, 3]})
    assert column(selector, "status") == ["failed", "ok"]
    assert "n_components" in selector.table_[0]["reason"]
    assert selector.best_index_ == 1


def test_when_every_candidate_fails_the_earlier_choice_stays():
    selector = select(GaussianMixture, {"n_components": [3]})
    with pytest.raises(ValueError, match=r"(?s)Every candidate.*NaN"):
        selector.fit(np.r_[X, [[np.nan, 0]]])
    assert selector.score(X) == pytest.approx(selector.table_[0]["log_likelihood"] / len(X))


def test_the_users_settings_are_kept():
    with pytest.warns(ConvergenceWarning, match="chosen model"):
        selector = select(GaussianMixture, {"tol": [1e-3]}, n_components=3, max_iter=1, n_init=2)
    best = selector.best_estimator_
    assert (best.tol, best.max_iter, best.n_init) == (1e-3, 1, 2)
    assert not hasattr(selector.estimator, "means_")


def test_the_table_does_not_depend_on_threads():
    tables = []
    for count in (1, 3):
        with fastmix.threads(count):
            tables.append(column(select(GaussianHMM, SIZES), "bic"))
    assert_array_equal(*tables)


def test_data_frames_pipelines_and_progress(capsys):
    frame = pd.DataFrame(X, columns=["east", "north"])
    selector = ModelSelector(GaussianMixture(random_state=0), SIZES, progress=True)
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), selector).fit(frame)
    assert pipeline.predict_proba(frame).shape == (300, 3)
    assert list(selector.best_estimator_.feature_names_in_) == ["east", "north"]
    assert "Candidates" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "lengths", "message"),
    [
        ({"criterion": "best"}, None, "criterion"),
        ({"cv": 1}, None, "cv"),
        ({"param_grid": []}, None, "no candidate"),
        ({"param_grid": {"n_states": [1]}}, None, "n_states"),
        ({"estimator": StandardScaler()}, None, "mixture or HMM"),
        ({}, [100, 100], "lengths"),
        ({}, [301, -1], "lengths"),
    ],
)
def test_bad_input_is_named(change, lengths, message):
    with pytest.raises(ValueError, match=message):
        ModelSelector(GaussianHMM(), SIZES).set_params(**change).fit(X, lengths)
