"""Student models withstand gross outliers from their default start. Gaussian ones do not."""

import numpy as np
import pytest
from model_cases import STRICT, assigned, each, each_form, levels, unfitted, with_gaps
from scipy import stats

from fastmix import HMM, Mixture
from fastmix.families import Poisson, Student
from fastmix.hmm import GaussianHMM, StudentHMM
from fastmix.mixture import GaussianMixture, StudentMixture

pytestmark = STRICT
STUDENTS = {StudentMixture: GaussianMixture, StudentHMM: GaussianHMM}
N, N_BAD = 6000, 120
OUTLIERS = {
    "scattered": lambda rng: rng.uniform(-100, 100, (N_BAD, 3)),
    "very far": lambda rng: rng.normal(0, 1e6, (N_BAD, 3)),
    "one-sided": lambda rng: rng.uniform(100, 1000, (N_BAD, 3)),
    "a clump": lambda rng: rng.normal(200, 1, (N_BAD, 3)),
    "a sentinel": lambda rng: np.full((N_BAD, 3), -9999.0),
    "a fill value": lambda rng: np.full((N_BAD, 3), 9.97e36),
    "of every size": lambda rng: 50 * rng.standard_cauchy((N_BAD, 3)),
    "one channel": lambda rng: rng.normal([0, 0, 500], [1, 1, 100], (N_BAD, 3)),
}


def spoilt(kind, seed, burst=False):
    X, rng = levels(n=N, d=3, gap=5.0, seed=seed)[0], np.random.default_rng(seed)
    X[np.arange(N_BAD) + 1000 if burst else rng.choice(N, N_BAD, replace=False)] = OUTLIERS[kind](
        rng
    )
    return X


def error(model, unit=1.0):
    """The largest error of a mean, in deviations."""
    return np.abs(np.sort(model.means_ / unit, axis=0) - [[0], [5], [10]]).max()


@each_form(STUDENTS)
@pytest.mark.parametrize("kind", OUTLIERS)
def test_two_percent_of_gross_outliers(cls, covariance_type, kind):
    for seed, fit_dof in enumerate([False, True]):
        X = spoilt(kind, seed, burst=covariance_type == "diag")
        assert error(unfitted(cls, 3, covariance_type, fit_dof=fit_dof).fit(X)) < 0.1
    assert error(unfitted(STUDENTS[cls], 3, covariance_type).fit(X)) > 0.1


@each(STUDENTS)
@pytest.mark.parametrize("kind", ["very far", "a sentinel", "a fill value"])
def test_outliers_with_small_units_or_gaps(cls, kind):
    X = spoilt(kind, 0)
    assert error(unfitted(cls).fit(X * 1e-5), 1e-5) < 0.1
    assert error(unfitted(cls, missing="marginalize").fit(with_gaps(X, 0.1))) < 0.1


@pytest.mark.parametrize("cls", [Mixture, HMM])
@pytest.mark.parametrize("kind", ["scattered", "a clump", "a sentinel"])
def test_outliers_beside_another_family(cls, kind):
    X = np.c_[spoilt(kind, 0), np.random.default_rng(0).poisson(3, N)]
    model = cls(3, [Student([0, 1, 2]), Poisson(3)], random_state=0).fit(X)
    assert np.abs(model.parameters_["0.means"] - [[0], [5], [10]]).max() < 0.1


def test_outliers_when_only_the_means_are_given():
    X, means = spoilt("very far", 0), np.tile([[1], [4], [11]], 3)
    assert error(StudentMixture(3, means_init=means, random_state=0).fit(X)) < 0.1
    assert error(assigned(unfitted(StudentHMM, init_params="stc"), means_=means).fit(X)) < 0.1


@each(STUDENTS)
def test_outliers_among_labelled_rows(cls):
    states = levels(n=N, d=3, gap=5.0)[1]
    labels = np.where(np.arange(N) % 5, -1, states)
    model = unfitted(cls).fit(spoilt("very far", 0), labels=labels)
    assert np.abs(model.means_ - [[0], [5], [10]]).max() < 0.1


@each(STUDENTS)
def test_a_small_far_state_is_not_taken_for_outliers(cls):
    X = np.random.default_rng(0).normal(size=(N, 2)) + 10 * (np.arange(N)[:, None] > N / 2)
    X[: N // 15] += 40
    means = np.sort(unfitted(cls).fit(X).means_[:, 0])
    assert means == pytest.approx([0, 10, 40], abs=0.4)


@each(STUDENTS)
def test_degrees_of_freedom_are_those_of_maximum_likelihood(cls):
    x = stats.t(2.5, loc=3, scale=2).rvs(2000, random_state=0)
    model = unfitted(cls, 1, n_iter=150, dof=20, fit_dof=True).fit(x[:, None])
    assert [model.dof_.item(), model.means_.item()] == pytest.approx(stats.t.fit(x)[:2], 1e-3)


@each(STUDENTS)
def test_many_degrees_of_freedom_are_gaussian(cls):
    X, states = levels(gap=3.0)
    student = unfitted(cls, dof=1e12).fit(X, labels=states)
    gaussian = unfitted(STUDENTS[cls]).fit(X, labels=states)
    assert student.score(X) == pytest.approx(gaussian.score(X), 1e-8)


@each(STUDENTS)
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("n_rare", "labelled"), [(60, False), (180, False), (4, True)])
def test_a_rare_distant_state_is_not_taken_for_outliers(cls, seed, n_rare, labelled):
    X, rng = spoilt("scattered", seed), np.random.default_rng(seed)
    X[:n_rare] = rng.normal(40, 1, (n_rare, 3))
    labels = np.where(np.arange(N) < n_rare * labelled, 3, -1)
    model = unfitted(cls, 4, "tied").fit(X, labels=labels)
    expected = [[0] * 3, [5] * 3, [10] * 3, X[:n_rare].mean(axis=0)]
    assert np.abs(np.sort(model.means_, axis=0) - expected).max() < 1
