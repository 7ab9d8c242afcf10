"""A default fit finds the right answer on kinds of data that mislead one run of EM."""

import numpy as np
import pytest
from hard_data import CASES, from_the_truth, log_likelihood, unfitted
from model_cases import STRICT, agreement, each, levels
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from fastmix.hmm import GMMHMM, GaussianHMM, StudentHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture, StudentMixture
from fastmix.vhmm import VariationalGaussianHMM

pytestmark = STRICT
# No Gaussian mixture suits these, so the caution forgoes some likelihood.
MISSPECIFIED = ("Heavy-tailed clusters", "Breast cancer")
STATES = levels(n=1200)[1]


@pytest.mark.parametrize("name", [name for name in CASES if name not in MISSPECIFIED])
@pytest.mark.parametrize("seed", range(2))
def test_the_optimum_that_em_finds_from_the_truth_is_reached(name, seed):
    case = CASES[name](np.random.default_rng(seed))
    model = unfitted(case, "fastmix", random_state=seed).fit(case.X)
    assert log_likelihood(model, case) > log_likelihood(from_the_truth(case), case) - 1.5


@each([StudentMixture, StudentHMM])
def test_degrees_of_freedom_converge(cls):
    x = stats.t.rvs(12, size=4000, random_state=0)
    model = cls(1, fit_dof=True, **({"search": "likelihood"} if cls is StudentMixture else {}))
    assert model.fit(x[:, None]).dof_[0] == pytest.approx(stats.t.fit(x)[0], 0.05)


@each([GaussianMixture, GaussianHMM])
def test_many_missing_values_do_not_stop_em_early(cls):
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 2000)
    seen = X[:, 0] < -0.4
    expected = np.polyval(np.polyfit(*X[seen].T, 1), X[:, 0].mean())
    X[~seen, 1] = np.nan
    model = cls(1, covariance_type="full", missing="marginalize").fit(X)
    assert model.means_[0, 1] == pytest.approx(expected, abs=0.01)


@each(
    [GaussianMixture, StudentMixture, BayesianGaussianMixture, GaussianHMM, VariationalGaussianHMM]
)
def test_defaults_do_not_swamp_tight_clusters_far_apart(cls):
    centres = np.array([[10, 0], [10.001, 0], [-30, 40]])
    X = centres[STATES] + 5e-5 * np.random.default_rng(0).normal(size=(1200, 2))
    model = cls(n_components=3, covariance_type="diag", random_state=0).fit(X)
    assert agreement(model.predict(X), STATES) == 1
    variances = model.covariances_ if hasattr(model, "covariances_") else model._covars_
    assert_allclose(np.sqrt(variances), 5e-5, 0.25)


@each([GaussianHMM, GMMHMM, VariationalGaussianHMM, GaussianMixture])
@pytest.mark.parametrize("far", [1e7, 9.97e36])
def test_one_far_value_leaves_the_other_states_alone(cls, far):
    X = np.random.default_rng(0).normal(8.0 * STATES)[:, None]
    X[500] = far
    means = cls(4, random_state=0).fit(X).means_
    assert_allclose(np.sort(means.ravel())[:3], [0, 8, 16], atol=0.2)


@each([GaussianMixture, GaussianHMM, StudentHMM, VariationalGaussianHMM])
@pytest.mark.parametrize("share", [0.001, 0.03, 0.4])
def test_a_flag_does_not_take_over_the_states(cls, share):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(6.0 * STATES), rng.random(1200) < share]
    assert agreement(cls(3, random_state=0).fit(X).predict(X), STATES) > 0.98


@each([GaussianMixture, GaussianHMM, StudentHMM])
def test_a_group_of_exact_zeros_gets_its_state(cls):
    rng = np.random.default_rng(0)
    X = rng.normal(np.array([0, 9, 2000])[STATES], np.array([0, 0.7, 80])[STATES])[:, None]
    assert agreement(cls(3, random_state=0).fit(X).predict(X), STATES) == 1


@each([GaussianMixture, GaussianHMM])
def test_scattered_dropouts_do_not(cls):
    rng = np.random.default_rng(0)
    X = (rng.normal(5 + 7.0 * STATES, 1.3) * (rng.random(1200) > 0.03))[:, None]
    assert np.sort(cls(3, random_state=0).fit(X).means_.ravel())[0] > 3


def test_a_bayesian_prior_does_not_merge_separated_groups():
    rng = np.random.default_rng(0)
    states = rng.integers(9, size=400)
    X = rng.normal(25.0 * states)[:, None]
    model = BayesianGaussianMixture(n_components=12, random_state=0).fit(X)
    assert adjusted_rand_score(states, model.predict(X)) == 1
    given = BayesianGaussianMixture(n_components=12, covariance_prior=[[999.0]], random_state=0)
    assert given.fit(X).covariance_prior_ == 999


def test_interleaved_components_are_grouped_by_when_they_occur():
    rng = np.random.default_rng(0)
    X = rng.normal(5.0 * STATES + 15 * rng.integers(2, size=1200), 0.7)[:, None]
    assert agreement(GMMHMM(3, n_mix=2, random_state=0).fit(X).predict(X), STATES) > 0.99


def test_a_rare_burst_in_a_long_recording_gets_its_state():
    rng, states = np.random.default_rng(0), np.arange(150_000) // 300 % 2
    states[70_000:70_080] = 2
    X = rng.normal(np.array([0, 3, 1])[states], np.array([1, 1, 20])[states])[:, None]
    found = GaussianHMM(3, random_state=0).fit(X).predict(X)
    assert agreement(found, states) > 0.999
    assert np.bincount(found).min() == pytest.approx(80, abs=3)
