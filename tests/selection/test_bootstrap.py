"""The bootstrap likelihood-ratio test, its replicates, and the relative entropy."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import xlogy
from sklearn.exceptions import FitFailedWarning

from fastmix import HMM, BayesianGaussianMixture, GaussianMixture, Mixture
from fastmix._reports.replicates import Replicates
from fastmix.families import Bernoulli, Categorical, Gaussian, Multinomial, Poisson
from fastmix.hmm import CategoricalHMM
from fastmix.selection import ModelSelector, likelihood_ratio_test


def replicates(model, X, n_tables=1, **reading):
    source = Replicates(model, X, np.arange(len(X)), X, **reading)
    return source.draw(n_tables, np.random.RandomState(0))


def counts(*rates):
    return np.random.default_rng(0).poisson(np.repeat(rates, 60))[:, None]


def test_a_regular_statistic_is_the_textbooks_and_its_replicates_are_chi_squared():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=200), "y": random.normal(size=200)})
    models = [Mixture(1, Gaussian("y", inputs=inputs), search=False) for inputs in (None, "x")]
    result = likelihood_ratio_test(*models, table, n_replicates=150, random_state=0)
    assert result.statistic == pytest.approx(-200 * np.log1p(-(table.corr().x.y ** 2)), rel=1e-6)
    assert stats.kstest(result.replicates, stats.chi2(1).cdf).pvalue > 0.01
    assert result.p_value == (1 + (result.replicates >= result.statistic).sum()) / 151


def test_it_finds_a_second_component_repeats_and_leaves_its_arguments_alone():
    X, models = counts(2, 8), [Mixture(1, Poisson()).fit(counts(5)), Mixture(2, Poisson())]
    before = pickle.dumps((models, X))
    first, second = (
        likelihood_ratio_test(*models, X, n_replicates=9, random_state=0) for _ in range(2)
    )
    assert first.p_value == 0.1
    assert_array_equal(first.replicates, pickle.loads(pickle.dumps(second)).replicates)
    assert pickle.dumps((models, X)) == before


def test_whole_weights_are_repeated_rows():
    X, models = np.sort(counts(2, 4), axis=0), [Mixture(k, Poisson()) for k in (1, 2)]
    values, weights = np.unique(X, return_counts=True)
    options = {"n_replicates": 3, "random_state": 0}
    weighted = likelihood_ratio_test(*models, values[:, None], sample_weight=weights, **options)
    assert_allclose(weighted.replicates, likelihood_ratio_test(*models, X, **options).replicates)


@pytest.mark.parametrize("library", [pd, pl])
def test_replicates_keep_inputs_ids_trials_and_gaps(library):
    random, n = np.random.default_rng(0), 600
    x, trials = random.normal(size=n), random.integers(1, 9, n)
    columns = {"id": np.arange(n) // 20, "x": x, "a": random.binomial(trials, 0.3)}
    columns |= {"b": trials - columns["a"], "y": random.normal(3 * x), "flag": x > 0}
    columns["y"][::7] = np.nan
    columns["kind"] = [None if i % 5 == 0 else "pq"[i % 3 == 0] for i in range(n)]
    X = library.DataFrame(columns)
    families = [Gaussian("y", inputs="x"), Multinomial(["a", "b"]), Categorical("kind")]
    model = HMM(1, [*families, Bernoulli("flag")], sequence="id", missing="marginalize").fit(X)
    (new,) = replicates(model, X)
    assert type(new) is type(X)
    old, new = (table if library is pd else table.to_pandas() for table in (X, new))
    assert new[["id", "x"]].equals(old[["id", "x"]])
    assert new.isna().equals(old.isna())
    assert_array_equal(new.a + new.b, trials)
    assert new.a.sum() / trials.sum() == pytest.approx(0.3, abs=0.04)
    assert (new.kind.dropna() == "q").mean() == pytest.approx(1 / 3, abs=0.07)
    assert (new.y - 3 * x).std() == pytest.approx(1, abs=0.1)
    assert abs((new.y - 3 * x).corr(old.y - 3 * x)) < 0.15
    assert abs(new.flag.corr(new.x)) < 0.15


def test_replicates_keep_categorical_types():
    X = pd.DataFrame({"level": [3, 1, 1, 3], "flag": [True, False] * 2}).astype("category")
    (new,) = replicates(Mixture(1, [Categorical("level"), Bernoulli("flag")]).fit(X), X)
    assert new.level.dtype == X.level.dtype
    assert new.notna().all(axis=None)


def test_each_sequence_starts_afresh_and_follows_its_transition_inputs():
    X = pd.DataFrame({"y": [0.0, 9.0] * 6, "push": [0, 0, 1, 0, 1, 0, 0, 1, 0, 0, 0, 0]})
    init = {"means": [[0], [9]], "covariances": np.full((2, 1, 1), 1e-4), "initial": [1, 0]}
    init["transition_coefficients"] = [[[0, 0], [-50, 100]], [[-50, 100], [0, 0]]]
    model = HMM(2, Gaussian("y"), transition_inputs="push", init=init, max_iter=0).fit(X, [4, 8])
    (new,) = replicates(model, X, lengths=[4, 8])
    assert_allclose(new.y / 9, [0, 0, 1, 1, 0, 0, 0, 1, 1, 1, 1, 1], atol=0.01)


def test_lags_begin_at_each_sequences_observed_rows():
    X = np.array([8.0, 1, 1, 1, -16, 1, 1])[:, None]
    init = {"intercepts": [[0]], "coefficients": [[[0.5]]], "covariances": [[[1e-8]]]}
    model = HMM(1, Gaussian(lags=1), init=init, max_iter=0).fit(X, [4, 3])
    for new in replicates(model, X, 2, lengths=[4, 3]):
        assert_allclose(new.ravel(), [8, 4, 2, 1, -16, -8, -4], atol=1e-3)


def test_models_with_different_lags_are_compared_on_the_same_rows():
    y = np.random.default_rng(0).normal(0, 1000, 80)
    models = [HMM(1, Gaussian(lags=lags), search=False) for lags in (0, 1)]
    result = likelihood_ratio_test(*models, y[:, None], n_replicates=5, random_state=0)
    assert result.statistic == pytest.approx(
        -79 * np.log1p(-(np.corrcoef(y[1:], y[:-1]) ** 2)[0, 1])
    )
    assert (result.replicates >= 0).all()
    assert result.replicates.max() < 12


def test_drop_in_classes_are_tested_too():
    random, options = np.random.default_rng(0), {"n_replicates": 4, "random_state": 0}
    X = random.normal(np.repeat([0, 6], 50))[:, None]
    X[::9] = np.nan
    models = [GaussianMixture(k, missing="marginalize") for k in (1, 2)]
    result = likelihood_ratio_test(*models, X, **options)
    assert result.p_value == 0.2
    assert_array_equal(np.isnan(replicates(result.smaller, X)[0]), np.isnan(X))
    symbols = np.repeat([0, 1, 0, 2], 15)[:, None]
    chains = CategoricalHMM(1), CategoricalHMM(2)
    assert likelihood_ratio_test(*chains, symbols, [30, 30], **options).p_value == 0.2


def test_failed_replicates_are_reported_and_left_out():
    X = np.array([0] * 30 + [1])[:, None]  # many replicates lack the category that init needs
    init = {"probabilities": [[0.9, 0.1], [0.5, 0.5]]}
    models = Mixture(1, Categorical()), Mixture(2, Categorical(), init=init, search=False)
    with pytest.warns(FitFailedWarning, match="of 12 replicates.*shape"):
        result = likelihood_ratio_test(*models, X, n_replicates=12, random_state=0)
    found = result.replicates[~np.isnan(result.replicates)]
    assert 0 < len(found) < 12
    assert result.p_value == (1 + (found >= result.statistic).sum()) / (1 + len(found))


@pytest.mark.parametrize(
    ("smaller", "larger", "options", "message"),
    [
        (Mixture(2), Mixture(1), {}, "simpler model first"),
        (Mixture(1), HMM(2), {}, "both mixtures"),
        (Mixture, Mixture(2), {}, "smaller must be a mixture"),
        (Mixture(1), BayesianGaussianMixture(n_components=2), {}, "variational"),
        (Mixture(1, Gaussian(0)), Mixture(2), {}, "cannot be compared"),
        (HMM(1, Gaussian(0)), HMM(2, Gaussian(0), sequence=1), {}, "same sequence"),
        (Mixture(1), Mixture(2), {"lengths": [60]}, "lengths are for HMMs"),
        (Mixture(1), Mixture(2), {"sample_weight": 1.5}, "whole numbers"),
        (Mixture(1), Mixture(2), {"sample_weight": 1e9}, "limited to"),
        (Mixture(1), Mixture(2), {"n_replicates": 0}, "n_replicates"),
        (Mixture(1), Mixture(2), {"n_replicates": 10**9}, "at most"),
    ],
)
def test_what_cannot_be_tested_is_refused(smaller, larger, options, message):
    with pytest.raises(ValueError, match=message):
        likelihood_ratio_test(smaller, larger, counts(3, 9).reshape(60, 2), **options)


@pytest.mark.parametrize("model", [Mixture(3), HMM(3), GaussianMixture(3)], ids=repr)
def test_relative_entropy_is_its_formula(model):
    X = counts(2, 6, 12) + 0.0
    shares = model.set_params(random_state=0, search=False).fit(X).predict_proba(X)
    expected = 1 + xlogy(shares, shares).sum() / (180 * np.log(3))
    assert 0.1 < expected < 0.99
    assert model.relative_entropy(X) == pytest.approx(expected)


def test_relative_entropy_counts_weights_and_is_in_the_selectors_table():
    X = counts(2, 6)
    selector = ModelSelector(Mixture(1, Poisson(), random_state=0), {"n_components": [1, 2, 3]})
    model, table = selector.fit(X).best_estimator_, pd.DataFrame(selector.table_)
    assert_allclose(table.relative_entropy[:2], [1, model.relative_entropy(X)])
    values, weights = np.unique(X, return_counts=True)
    weighted = model.relative_entropy(values[:, None], sample_weight=weights)
    assert weighted == pytest.approx(model.relative_entropy(X))
