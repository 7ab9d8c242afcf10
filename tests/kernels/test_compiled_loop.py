"""The loop takes the same steps with compiled parts as it does through Python."""

import copy
import math
import warnings
from unittest import mock

import numpy as np
import oracles
import pytest
from families.family_cases import CASES, CHAIN, LINKED
from model_cases import STRICT, assigned, each_form, levels, objectives, unfitted, with_gaps
from numpy.testing import assert_allclose, assert_array_equal

from fastmix import HMM, Mixture, families
from fastmix._core import em
from fastmix._core.dataset import Dataset, as_bounds
from fastmix._core.em import Climb, Loop
from fastmix._estimator.input import read_data
from fastmix._kernels import kernels
from fastmix.hmm import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM, StudentHMM
from fastmix.mixture import GaussianMixture, StudentMixture

pytestmark = STRICT
REAL = (GaussianMixture, StudentMixture, GaussianHMM, StudentHMM, GMMHMM)


def both_loops(estimator, data):
    """Return the parameters of a fitted estimator, its compiled loop and the one in Python."""
    binding = estimator.__fastmix__()
    start = binding.with_priors(data)
    compiled = Loop(binding.model, data, start)
    assert compiled.compiled is not None
    with mock.patch.object(em, "is_one_task", lambda work: False):
        return start, compiled, Loop(binding.model, data, start)


def first_step(loop, start):
    climb = Climb(loop, start)
    climb.iterate(1, tol=0)
    return climb


def assert_same_climbs(estimator, data):
    """Compare three plain steps, and then two more with a leap."""
    start, *loops = both_loops(estimator, data)
    ours, theirs = (Climb(loop, start) for loop in loops)
    for n_iter in range(1, 5):
        for climb in (ours, theirs):
            climb.iterate(n_iter, tol=0) if n_iter < 4 else climb.accelerate(n_iter, tol=0)
        assert_same_step(ours.last, theirs.last, 1e-9 if n_iter < 4 else 1e-6)
        assert_allclose(ours.objective, theirs.objective, 1e-9)
    assert {ours.n_passes, theirs.n_passes} <= {5, 6}  # a leap that is refused takes no pass


def assert_same_step(ours, theirs, tolerance=1e-9):
    assert_allclose(ours.log_likelihood, theirs.log_likelihood, tolerance)
    for name, value in theirs.after.items():
        assert_allclose(ours.after[name], value, tolerance, tolerance * 1e-3, err_msg=name)


def fit_in_python(monkeypatch, estimator, *arguments, **keywords):
    with monkeypatch.context() as patch:
        patch.setattr(em, "is_one_task", lambda work: False)
        return copy.deepcopy(estimator).fit(*arguments, **keywords)


def assert_same_fit(ours, theirs, tolerance=1e-8):
    assert_allclose(objectives(ours), objectives(theirs), tolerance)
    for name, value in oracles.parameters(theirs).items():
        assert_allclose(oracles.parameters(ours)[name], value, tolerance, 1e-11, err_msg=name)


@each_form([*REAL, CategoricalHMM, PoissonHMM])
@pytest.mark.parametrize(("n", "lengths"), [(90, None), (700, [1, 599, 100]), (4500, [1500] * 3)])
def test_steps_and_leaps_are_those_of_python(cls, covariance_type, n, lengths):
    X, states = levels(cls, n, gap=1.5)
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(n) < 0.02, states, -1)
    data = Dataset(X, rng.uniform(0, 2, n), labels, as_bounds(lengths, n))
    assert_same_climbs(unfitted(cls, 3, covariance_type, n_iter=1).fit(X), data)


@each_form(REAL)
def test_with_missing_values(cls, covariance_type):
    X = with_gaps(levels(cls, 400, d=3, gap=1.5)[0], 0.2)
    estimator = unfitted(cls, 3, covariance_type, n_iter=1, missing="marginalize").fit(X)
    assert_same_climbs(estimator, Dataset(X, accept="missing"))


@pytest.mark.parametrize("kind", [Mixture, HMM])
@pytest.mark.parametrize("missing", ["error", "marginalize"])
@pytest.mark.parametrize("covariance", ["full", "EVE"])
def test_a_product_of_families(kind, missing, covariance):
    rng = np.random.default_rng(0)
    reals, states = levels(n=400, gap=1.0)
    symbols = (states + rng.integers(3, size=400)) % 4
    X = np.c_[
        reals, rng.poisson(2 + states), rng.random((400, 2)) < 0.2 + states[:, None] / 4, symbols
    ]
    X = X if missing == "error" else with_gaps(X, 0.1)
    parts = [
        families.Gaussian([0, 1], covariance=covariance),
        families.Poisson(2),
        families.Bernoulli(3),
        families.Binomial(4, n_trials=2),
        families.Categorical(5),
    ]
    estimator = kind(3, parts, max_iter=1, missing=missing, random_state=0).fit(X)
    assert_same_climbs(estimator, read_data(estimator, X, sequential=kind is HMM))


@pytest.mark.parametrize("family", [families.Gaussian, families.Student])
@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical", "VEV"])
@pytest.mark.parametrize("missing", ["error", "marginalize"])
def test_regressions(family, covariance, missing):
    responses, states = levels(n=300, gap=1.0)
    inputs = np.random.default_rng(0).normal(size=(300, 2))
    responses = responses + inputs * states[:, None]
    X = np.c_[responses if missing == "error" else with_gaps(responses, 0.1), inputs]
    emission = family([0, 1], covariance=covariance, inputs=[2, 3])
    estimator = Mixture(3, emission, max_iter=1, missing=missing, random_state=0).fit(X)
    assert_same_climbs(estimator, read_data(estimator, X, sequential=False))


@pytest.mark.parametrize(
    "frozen", [(), ["intercepts"], ["coefficients"], ["covariances"], ["transitions"]]
)
def test_an_autoregression_with_a_stationary_start(frozen):
    X, lengths = levels(n=300, gap=1.5)[0], [100, 20, 180]
    estimator = HMM(3, families.Gaussian(lags=2), start="stationary", stickiness=2, max_iter=1)
    first = estimator.set_params(random_state=0).fit(X, lengths).parameters_
    estimator.set_params(init=first, frozen=frozen).fit(X, lengths)
    assert_same_climbs(estimator, read_data(estimator, X, sequential=True, lengths=lengths))


@pytest.mark.parametrize("name", LINKED)
@pytest.mark.parametrize("shift", [0, -3], ids=["near", "so far that passes are repeated"])
def test_linked_regressions(name, shift):
    case = CASES[name]
    table, init = case.table(gaps=True)[0], case.truth | CHAIN
    if "intercepts" in init:
        init["intercepts"] = np.add(init["intercepts"], shift)
    estimator = case.hmm(init=init, max_iter=0).fit(table)
    assert_same_climbs(estimator, read_data(estimator, table, sequential=True))


def test_a_state_of_further_zeros_alone_keeps_its_dispersion():
    case = CASES["shared gamma regression with zeros"]
    init = case.truth | CHAIN | {"intercepts": np.add(case.truth["intercepts"], -4)}
    with warnings.catch_warnings(action="ignore"):
        found = case.hmm(init=init, max_iter=3).fit(case.table(gaps=True)[0]).parameters_
    assert found["zero_probabilities"][0] == pytest.approx(1, abs=1e-12)
    assert found["shapes"][0] == case.truth["shapes"][0]


def test_a_regression_whose_states_lie_far_apart_stays_in_the_loop(monkeypatch):
    rng, states = np.random.default_rng(0), np.arange(200) % 2
    x = rng.normal(size=200) + 1e4 * states
    X = np.c_[x * (2 * states - 1) + rng.normal(size=200), x]
    estimator = Mixture(2, families.Gaussian(0, inputs=1), random_state=0).fit(X, labels=states)
    start, loop, plain = both_loops(estimator, read_data(estimator, X, sequential=False))
    expected = first_step(plain, start).last
    assert_same_step(first_step(loop, start).last, expected)
    monkeypatch.setattr(Loop, "complete", None)
    assert_same_step(first_step(loop, start).last, expected, 1e-7)


@pytest.mark.parametrize("k", [1, 2, 5, 7, 11])
@pytest.mark.parametrize("d", [1, 9])
def test_a_step_maximises_as_the_oracle_does(k, d):
    X = np.random.default_rng(k).normal(size=(600, d))
    model = unfitted(GaussianHMM, k, "full", n_iter=1, covars_prior=0).fit(X)
    start, compiled, _ = both_loops(model, Dataset(X))
    log_start, log_moves = oracles.log(model.startprob_), oracles.log(model.transmat_)
    score, _, shares, moves = oracles.forward_backward(
        log_start, log_moves, oracles.log_densities(model, X)
    )
    step = first_step(compiled, start).last
    assert_allclose(step.log_likelihood, score, 1e-12)
    assert_allclose(step.after["transitions"], oracles.normalised(moves), 1e-9)
    for state in range(k):
        covariance = np.cov(X.T, aweights=shares[:, state], bias=True).reshape(d, d)
        assert_allclose(step.after["covariances"][state], covariance, 1e-8, 1e-12)


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        (GaussianHMM, {"means_prior": 2.0, "means_weight": 3.0, "covars_weight": 6}),
        (GaussianHMM, {"startprob_prior": 2, "transmat_prior": [1, 2, 3], "covars_prior": [1, 2]}),
        (GaussianHMM, {"covariance_type": "spherical", "covars_prior": [1, 2]}),
        (GaussianHMM, {"covariance_type": "tied", "params": "tc"}),
        (GaussianHMM, {"covariance_type": "full", "params": "sm"}),
        (GaussianHMM, {"covariance_type": "full", "min_covar": 1.0}),  # a floor that binds
        (GaussianHMM, {"covariance_type": "diag", "min_covar": 1.0}),
        (GaussianMixture, {"reg_covar": 0.5}),
        (CategoricalHMM, {"emissionprob_prior": 1.5, "params": "te"}),
        (PoissonHMM, {"lambdas_prior": 2.0, "lambdas_weight": 1.0}),
        (PoissonHMM, {"params": "st"}),
    ],
)
def test_priors_floors_and_frozen_parameters(monkeypatch, cls, settings):
    X, _ = levels(cls, gap=2.0)
    model = unfitted(cls, n_iter=12, **settings)
    expected = fit_in_python(monkeypatch, model, X)
    assert_same_fit(model.fit(X), expected)
    start, compiled, plain = both_loops(model, Dataset(X))
    assert_allclose(first_step(compiled, start).objective, first_step(plain, start).objective)


@each_form([GaussianMixture, GaussianHMM])
@pytest.mark.parametrize("trouble", ["constant column", "dependent columns", "far start", "empty"])
def test_steps_that_need_a_repair(monkeypatch, cls, covariance_type, trouble):
    X, _ = levels(cls)
    means = np.array([[0.0, 0], [10, 10], [20, 20]])
    if trouble == "constant column":
        X[:, 1] = 7
    elif trouble == "dependent columns":
        X[:, 1] = X[:, 0]
    elif trouble == "far start":
        means += 1e4 * np.array([1, -1])
    else:
        means[2] = 1e6
    if cls is GaussianMixture:
        model = unfitted(cls, 3, covariance_type, n_iter=6, means_init=means)
    else:
        model = unfitted(cls, 3, covariance_type, n_iter=6, init_params="stc", covars_prior=0)
        model.means_ = means
    expected = fit_in_python(monkeypatch, model, X)
    assert_same_fit(model.fit(X), expected, 1e-5)


@pytest.mark.parametrize("k", [3, 12])
def test_transitions_that_die_out_change_the_arithmetic_on_the_way(monkeypatch, k):
    states = np.tile(np.arange(k), 4).repeat(15)
    X = 6 * states[:, None] + np.random.default_rng(0).normal(size=(len(states), 1))
    model = unfitted(GaussianHMM, k, n_iter=25, init_params="stc")
    model.means_ = 6.0 * np.arange(k)[:, None]
    expected = fit_in_python(monkeypatch, model, X)
    assert_same_fit(model.fit(X), expected)
    assert model.transmat_.min() < 1e-50


def test_a_sparse_chain_takes_a_transition_that_its_last_parameters_lacked():
    k = 20
    X = np.random.default_rng(0).normal(size=(200, 1))
    model = unfitted(GaussianHMM, k, n_iter=1).fit(X)
    start, compiled, plain = both_loops(model, Dataset(X))
    for shift in (1, 1, 11, 1):
        moves = (np.eye(k) + np.roll(np.eye(k), shift, axis=1)) / 2
        parameters = {**start, "transitions": moves}
        assert_same_step(*(first_step(loop, parameters).last for loop in (compiled, plain)))


@pytest.mark.parametrize("cls", [GaussianMixture, GaussianHMM])
@pytest.mark.parametrize("tol", [1e-7, 1e-3, 1.0, math.inf])
def test_a_fit_stops_at_the_same_iteration(monkeypatch, cls, tol):
    X, _ = levels(cls, gap=1.5)
    model = unfitted(cls, search=False, tol=min(tol, 1e300))
    expected = fit_in_python(monkeypatch, model, X)
    assert_same_fit(model.fit(X), expected)


def test_many_iterations_are_all_recorded():
    model = unfitted(GaussianHMM, 2, n_iter=5000).fit(levels(n=40)[0])
    assert model.monitor_.iter == len(model.monitor_.history) == 5000


def test_impossible_data_and_bad_symbols_are_named():
    model = unfitted(CategoricalHMM, 2, n_iter=5, init_params="st")
    assigned(model, emissionprob_=np.array([[0.5, 0, 0.5]] * 2))
    with pytest.raises(ValueError, match="probability zero"):
        model.fit([[0], [1], [2]])
    with pytest.raises(ValueError, match=r"symbol 0\.5"):
        model.fit([[0], [0.5], [2]])


def test_a_loop_refuses_what_does_not_fit_it():
    X, _ = levels()
    start, loop, _ = both_loops(unfitted(GaussianHMM, n_iter=1).fit(X), Dataset(X))
    with pytest.raises(ValueError, match="Expected an array of 6 values"):
        Climb(loop, {**start, "means": np.zeros((3, 3))})


def test_the_mode_of_a_table_falls_back_on_its_counts_and_then_on_its_values():
    counts = np.array([[3, 1, 0], [0.2, 0.3, 0], [0, 0, 0], [2, 2, 2]])
    previous = np.array([[0.2, 0.3, 0.5]] * 3 + [[0.5, 0, 0.5]])
    expected = [[5 / 6, 1 / 6, 0], [0.4, 0.6, 0], [0.2, 0.3, 0.5], [0.5, 0, 0.5]]
    assert_allclose(kernels.TableUpdate((4, 3), 0.5).apply(counts, previous), expected)


def test_a_leap_of_the_right_length_reaches_the_limit_of_a_geometric_series():
    limits, rate = np.array([5.0, -1.0]), 0.75
    values = [limits + 8 * rate**step for step in range(3)]
    signed, unsigned, length = np.ones(2, np.uint8), np.zeros(2, np.uint8), 1 / (1 - rate)
    assert_array_equal(kernels.extrapolated(*values, signed, length), limits)
    assert_allclose(kernels.extrapolated(*values, unsigned, length), [5, values[2][1] / 10])
