"""Standard errors match closed forms, and differences of a likelihood written out here."""

import copy

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from model_cases import (
    HMMS,
    MODELS,
    STRICT,
    VARIATIONAL,
    assigned,
    each,
    each_form,
    levels,
    unfitted,
    with_gaps,
)
from numpy.testing import assert_allclose
from report_cases import BareWaits, assert_scores_agree, errors_by_differences, gaussian_chain
from scipy import stats
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from fastmix import HMM, Mixture
from fastmix.families import Categorical, Gaussian, Poisson, Student
from fastmix.hmm import GaussianHMM, MultinomialHMM, StudentHMM
from fastmix.mixture import GaussianMixture, StudentMixture

pytestmark = STRICT
POINT_ESTIMATES = [cls for cls in MODELS if cls not in VARIATIONAL]


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-40, 0), (1e40, 0), (1, 1e8)])
@pytest.mark.parametrize("correlation", [0.5, 0.99999])
def test_one_gaussian_has_the_closed_forms_in_any_units(unit, offset, correlation):
    n, true = 500, [[1, correlation], [correlation, 1]]
    X = np.random.default_rng(0).multivariate_normal([0, 0], true, n)
    X = pd.DataFrame((X - X.mean(axis=0)) * [unit, 1] + offset, columns=["a", "b"])
    (aa, ab), (_, bb) = np.cov(X.T, bias=True)
    variances = {
        "means[0, a]": aa,
        "means[0, b]": bb,
        "covariances[0, a, a]": 2 * aa**2,
        "covariances[0, a, b]": aa * bb + ab**2,
        "covariances[0, b, b]": 2 * bb**2,
    }
    table = Mixture().fit(X).summary(X)
    assert list(table.index) == ["weights[0]", *variances]
    assert_allclose(table["std_error"][1:], np.sqrt(np.array([*variances.values()]) / n), 3e-3)


def test_a_family_in_numpy_beside_a_built_in_one_matches_the_likelihood_written_out():
    rng = np.random.default_rng(1)
    states = np.cumsum(rng.random(150) < 0.15) % 2
    X = pd.DataFrame({"count": rng.poisson(3 + 4 * states), "wait": rng.exponential(1 + states)})
    emission, init = [Poisson("count"), BareWaits("wait")], {"initial": [0.5, 0.5]}
    model = HMM(2, emission, init=init, frozen="initial", tol=1e-8, random_state=0).fit(X)

    def log_likelihood(free):
        densities = stats.poisson.pmf(X[["count"]], free[2:4]) * stats.expon.pdf(
            X[["wait"]], scale=free[4:]
        )
        moves, shares = np.array([[1 - free[0], free[0]], [free[1], 1 - free[1]]]), np.full(2, 0.5)
        for row in densities:
            shares = (shares * row) @ moves
        return np.log(shares.sum())

    table = model.summary(X)
    assert table.loc[["initial[0]", "initial[1]"], "std_error"].isna().all()
    free = table.drop(["initial[0]", "initial[1]", "transitions[0, 0]", "transitions[1, 1]"])
    expected = errors_by_differences(log_likelihood, free["estimate"].to_numpy())
    assert_allclose(free["std_error"], expected, rtol=2e-3)
    assert table["std_error"]["transitions[0, 0]"] == table["std_error"]["transitions[0, 1]"]


@each_form(POINT_ESTIMATES)
def test_scores_agree_with_differences_of_the_likelihood(cls, covariance_type):
    X = levels(cls, n=400, gap=3.0)[0]
    settings = {"fit_dof": True} if cls in (StudentHMM, StudentMixture) else {}
    if settings:
        X = X + np.random.default_rng(0).standard_t(2, X.shape)
    if cls is not MultinomialHMM:
        X, settings = with_gaps(X, 0.1), settings | {"missing": "marginalize"}
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    model = unfitted(cls, 2, covariance_type, n_iter=150, **settings).fit(X, sample_weight=weights)
    assert assert_scores_agree(model, X, sample_weight=weights)["std_error"].notna().sum() >= 6


def test_boundaries_are_nan_and_leave_the_others_their_binomial_errors():
    states = np.tile([0, 0, 0, 1, 1, 2, 2, 2, 2, 0, 1, 1, 1, 2], 20)
    X = pd.DataFrame(
        {
            "level": np.random.default_rng(0).normal(50 * states),
            "count": np.random.default_rng(1).poisson(3 * states),
            "word": np.where(states == 0, "off", np.resize(["on", "off", "on"], len(states))),
        }
    )
    emission = [Gaussian("level"), Poisson("count"), Categorical("word")]
    table = HMM(3, emission, random_state=0).fit(X).summary(X)
    on_bounds = [
        *(f"initial[{state}]" for state in range(3)),
        *("transitions[0, 2]", "transitions[1, 0]", "transitions[2, 1]"),
        *("count.rates[0, count]", "word.probabilities[0, off]", "word.probabilities[0, on]"),
    ]
    assert list(table.index[table["std_error"].isna()]) == on_bounds
    assert table.drop(on_bounds).notna().all(axis=None) and table["estimate"].notna().all()
    expected = {
        "transitions[0, 1]": np.sqrt(0.5 * 0.5 / 80),
        "transitions[1, 2]": np.sqrt(0.4 * 0.6 / 100),
        "count.rates[1, count]": np.sqrt(X["count"][states == 1].mean() / 100),
    }
    assert_allclose(table["std_error"][list(expected)], list(expected.values()), rtol=0.01)


def test_what_the_data_cannot_determine_is_nan_and_the_rest_is_right():
    rng = np.random.default_rng(0)
    words = rng.choice(2, 400)  # any mixture of one column of categories is just one table
    model = Mixture(2, Categorical(), max_iter=0, init={"weights": [0.5, 0.5]}).fit(words[:, None])
    share = words.mean()
    model.parameters_["probabilities"] = np.array([1 - share, share]) + 0.2 * np.eye(2) - 0.1
    assert model.summary(words[:, None])["std_error"].isna().all()
    X = rng.normal(size=(300, 1))
    unvisited = gaussian_chain([1, 0], [[1, 0], [0.5, 0.5]], [X.mean(), 3], [X.var(), 1])
    errors = unvisited.summary(X)["std_error"].dropna()
    assert list(errors.index) == ["means_[0, 0]", "covars_[0, 0]"]
    assert_allclose(errors, [X.std() / 300**0.5, X.var() / 150**0.5], rtol=1e-3)


def test_a_collapsed_variance_and_a_dof_at_its_limit_spoil_nothing():
    x = np.random.default_rng(0).uniform(size=(400, 1))
    X = np.c_[x, np.ones(400)]
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        errors = Mixture().fit(X).summary(X)["std_error"]
    assert np.isnan(errors["covariances[0, 1, 1]"])
    assert errors["covariances[0, 0, 0]"] == pytest.approx(x.var() / 200**0.5, rel=1e-3)
    errors = Mixture(1, Student(dof=1000, fit_dof=True)).fit(x).summary(x)["std_error"]
    assert np.isnan(errors["dof[0]"])
    assert errors["means[0, 0]"] == pytest.approx(x.std() / 20, rel=0.01)


def test_intervals_have_their_level_and_stay_within_bounds():
    X = np.r_[np.random.default_rng(0).normal(size=40), 50, 51, 53][:, None]
    model = GaussianMixture(2, random_state=0).fit(X)
    table = model.summary(X, level=0.9999)
    assert (table["lower"] < table["estimate"]).all() and (table["estimate"] < table["upper"]).all()
    assert (table.filter(regex="weights|cov", axis=0)["lower"] > 0).all()
    assert (table.filter(like="weights", axis=0)["upper"] < 1).all()
    means = model.summary(X, level=0.8).filter(like="means", axis=0)
    assert_allclose(means["upper"] - means["estimate"], 1.281552 * means["std_error"], rtol=1e-6)


def test_weights_count_as_repeats_and_dask_and_float32_change_nothing():
    X = levels(gap=4.0)[0]
    model = GaussianMixture(3, tol=1e-9, random_state=0).fit(X)
    expected = model.summary(X)["std_error"]
    assert_allclose(model.summary(X, sample_weight=4)["std_error"], expected / 2, rtol=1e-3)
    single = X.astype(np.float32)
    assert_allclose(copy.copy(model).fit(single).summary(single)["std_error"], expected, rtol=1e-2)
    one = GaussianMixture(covariance_type="spherical").fit(X)
    assert_allclose(one.summary(da.from_array(X, chunks=300)), one.summary(X), rtol=1e-6)


def test_labels_make_the_errors_those_of_known_states():
    X, states = levels(gap=0.5, d=1)
    model = Mixture(3).fit(X, labels=states)
    errors = model.summary(X, labels=states)["std_error"].filter(like="means")
    assert_allclose(errors, [X[states == k].std() / 200**0.5 for k in range(3)], rtol=1e-3)


@pytest.mark.parametrize(("shift", "scale"), [(0.5, 1), (0, 0.3)])
def test_other_data_than_the_fits_get_a_warning(shift, scale):
    X = np.random.default_rng(0).normal(size=(300, 1))
    with pytest.warns(ConvergenceWarning, match="could still rise"):
        Mixture().fit(X).summary(shift + scale * X)


@each(VARIATIONAL)
def test_a_posterior_has_no_standard_errors(cls):
    X = levels(cls)[0]
    with pytest.raises(ValueError, match="variational"):
        unfitted(cls).fit(X).summary(X)


def test_refusals_name_their_cause():
    X = levels(d=1)[0]
    for level in (0, 95, "high", np.nan):
        with pytest.raises(ValueError, match="level must"):
            Mixture().fit(X).summary(X, level=level)
    wide = np.random.default_rng(0).exponential(size=(300, 201))
    with pytest.raises(ValueError, match="at least 2555 free parameters, but"):
        GaussianMixture().fit(wide[:, :70]).summary(wide[:, :70])
    with pytest.raises(ValueError, match="201 free parameters without a gradient"):
        Mixture(1, BareWaits(), max_iter=0).fit(wide).summary(wide)


@each([*MODELS, HMM, Mixture])
def test_every_report_of_an_unfitted_model_says_so(cls):
    X, model = levels()[0], cls(n_components=3)
    calls = {"summary": [X], "residuals": [X], "score_components": [X], "reorder": [[0, 1, 2]]}
    if cls in (*HMMS, HMM):
        calls |= {"forecast_observations": [X], "sample_paths": [X], "expected_durations": []}
    for name, arguments in (calls | {"align_to": [model]}).items():
        with pytest.raises(NotFittedError):
            getattr(model, name)(*arguments)


def test_a_subclass_with_its_own_densities_gets_only_what_needs_no_more():
    class Laplace(GaussianHMM):
        def _compute_log_likelihood(self, X):
            return stats.laplace.logpdf(X, self.means_[:, 0])

    X, states = levels(d=1, gap=40.0)
    model = assigned(Laplace(3), startprob_=np.full(3, 1 / 3), transmat_=np.full((3, 3), 1 / 3))
    assigned(model, means_=np.c_[[0.0, 40, 80]], covars_=np.ones((3, 1)))
    assert_allclose(model.score_components(X), stats.laplace.logpdf(X, [0, 40, 80]))
    assert (model.sample_paths(X, 2) == states).all()
    for name in ("summary", "residuals", "forecast_observations"):
        with pytest.raises(ValueError, match=f"{name} cannot know"):
            getattr(model, name)(X)
