"""The compiled loop takes the steps that Python does, and hands over those that need a repair."""

import copy
import math

import numpy as np
import oracles
import pytest
from model_cases import STRICT, assigned, each_form, levels, objectives, unfitted
from numpy.testing import assert_allclose, assert_array_equal

from fastmix._core import stepper
from fastmix._core.dataset import Dataset, as_bounds
from fastmix._core.stepper import CompiledStepper, Shortcut, Stepper, stepper_for
from fastmix._kernels import kernels
from fastmix.hmm import CategoricalHMM, GaussianHMM, PoissonHMM
from fastmix.mixture import GaussianMixture

pytestmark = STRICT
COMPILED = (GaussianMixture, GaussianHMM, CategoricalHMM, PoissonHMM)


def both_steppers(estimator, data):
    """Return the parameters of a fitted estimator, its compiled stepper and its plain one."""
    binding = estimator.__fastmix__()
    start = binding.with_priors(data)
    compiled = stepper_for(binding.model, start, data)
    assert isinstance(compiled, CompiledStepper)
    return start, compiled, Stepper(binding.model, data)


def assert_same_step(ours, theirs, tolerance=1e-9):
    assert_allclose(ours.log_likelihood, theirs.log_likelihood, tolerance)
    for name, value in theirs.after.items():
        assert_allclose(ours.after[name], value, tolerance, tolerance * 1e-3, err_msg=name)


def fit_in_python(monkeypatch, estimator, *arguments, **keywords):
    with monkeypatch.context() as patch:
        patch.setattr(stepper, "is_one_task", lambda work: False)
        return copy.deepcopy(estimator).fit(*arguments, **keywords)


def assert_same_fit(ours, theirs, tolerance=1e-8):
    assert_allclose(objectives(ours), objectives(theirs), tolerance)
    for name, value in oracles.parameters(theirs).items():
        assert_allclose(oracles.parameters(ours)[name], value, tolerance, 1e-11, err_msg=name)


@each_form(COMPILED)
@pytest.mark.parametrize(("n", "lengths"), [(90, None), (700, [1, 599, 100]), (4500, [1500] * 3)])
def test_steps_and_leaps_are_those_of_python(cls, covariance_type, n, lengths):
    X, states = levels(cls, n, gap=1.5)
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(n) < 0.02, states, -1)
    data = Dataset(X, rng.uniform(0, 2, n), labels, as_bounds(lengths, n))
    start, compiled, plain = both_steppers(unfitted(cls, 3, covariance_type, n_iter=1).fit(X), data)
    ours, theirs = (list(one.steps(start, 3, None)) for one in (compiled, plain))
    for pair in zip(ours, theirs, strict=True):
        assert_same_step(*pair)
        assert_allclose(compiled.objective(pair[0]), plain.objective(pair[1]), 1e-10)
    assert_same_step(compiled.leap(ours, 2.5), plain.leap(theirs, 2.5), 1e-7)


@pytest.mark.parametrize("k", [1, 2, 5, 7, 11])
@pytest.mark.parametrize("d", [1, 9])
def test_a_step_maximises_as_the_oracle_does(k, d):
    X = np.random.default_rng(k).normal(size=(600, d))
    model = unfitted(GaussianHMM, k, "full", n_iter=1, covars_prior=0).fit(X)
    start, compiled, _ = both_steppers(model, Dataset(X))
    log_start, log_moves = oracles.log(model.startprob_), oracles.log(model.transmat_)
    score, _, shares, moves = oracles.forward_backward(
        log_start, log_moves, oracles.log_densities(model, X)
    )
    step = compiled.step(start)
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
    start, compiled, plain = both_steppers(model, Dataset(X))
    assert_allclose(compiled.objective(compiled.step(start)), plain.objective(plain.step(start)))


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
    start, compiled, plain = both_steppers(model, Dataset(X))
    for shift in (1, 1, 11, 1):
        moves = (np.eye(k) + np.roll(np.eye(k), shift, axis=1)) / 2
        parameters = {**start, "transitions": moves}
        assert_same_step(compiled.step(parameters), plain.step(parameters))


@pytest.mark.parametrize("cls", [GaussianMixture, GaussianHMM])
@pytest.mark.parametrize("tol", [1e-7, 1e-3, 1.0, math.inf])
def test_a_fit_stops_at_the_same_iteration(monkeypatch, cls, tol):
    X, _ = levels(cls, gap=1.5)
    model = unfitted(cls, search=False, tol=min(tol, 1e300))
    expected = fit_in_python(monkeypatch, model, X)
    assert_same_fit(model.fit(X), expected)


def test_more_iterations_than_one_call_takes_are_all_recorded():
    model = unfitted(GaussianHMM, 2, n_iter=5000).fit(levels(n=40)[0])
    assert model.monitor_.iter == len(model.monitor_.history) == 5000


def test_a_shortcut_spares_only_steps_that_gain_enough():
    X, _ = levels(gap=1.5)
    start, compiled, plain = both_steppers(unfitted(GaussianHMM, n_iter=1).fit(X), Dataset(X))
    history = np.array([step.log_likelihood for step in plain.steps(start, 30, None)])
    spared = []
    seen = [step.log_likelihood for step in compiled.steps(start, 30, Shortcut(0.5, spared.extend))]
    gains_enough = np.diff(history, prepend=-np.inf) >= 0.5
    assert 1 < gains_enough.sum() < 29
    assert_allclose(spared, history[gains_enough])
    assert_allclose(seen, history[~gains_enough])


def test_impossible_data_and_bad_symbols_are_named():
    model = unfitted(CategoricalHMM, 2, n_iter=5, init_params="st")
    assigned(model, emissionprob_=np.array([[0.5, 0, 0.5]] * 2))
    with pytest.raises(ValueError, match="probability zero"):
        model.fit([[0], [1], [2]])
    with pytest.raises(ValueError, match=r"symbol 0\.5"):
        model.fit([[0], [0.5], [2]])


def test_a_loop_refuses_what_does_not_fit_it():
    X, _ = levels()
    model = unfitted(GaussianHMM, n_iter=1).fit(X)
    (start, first, _), (_, second, _) = (both_steppers(model, Dataset(X)) for _ in range(2))
    with pytest.raises(ValueError, match="only its own"):
        second.loop.advance(first.source(start), 1, 0.0)
    with pytest.raises(ValueError, match="Expected an array of 6 values"):
        first.source({**start, "means": np.zeros((3, 3))})


def test_the_mode_of_a_table_falls_back_on_its_counts_and_then_on_its_values():
    counts = np.array([[3, 1, 0], [0.2, 0.3, 0], [0, 0, 0], [2, 2, 2]])
    previous = np.array([[0.2, 0.3, 0.5]] * 3 + [[0.5, 0, 0.5]])
    expected = [[5 / 6, 1 / 6, 0], [0.4, 0.6, 0], [0.2, 0.3, 0.5], [0.5, 0, 0.5]]
    assert_allclose(kernels.TableUpdate((4, 3), 0.5).apply(counts, previous), expected)


def test_a_leap_of_the_right_length_reaches_the_limit_of_a_geometric_series():
    limits, rate = np.array([5.0, -1.0]), 0.75
    values = [limits + 8 * rate**step for step in range(3)]
    assert_array_equal(kernels.extrapolated(*values, 1 / (1 - rate), True), limits)
    assert_allclose(kernels.extrapolated(*values, 1 / (1 - rate), False), [5, values[2][1] / 10])
