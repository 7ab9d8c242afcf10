"""Chains with inputs or durations in lockstep, against enumeration and against the sweep."""

import numpy as np
import pandas as pd
import pytest
from chain_oracles import (
    by_segments,
    driven_matrices,
    driven_prior,
    enumerated,
    given_model,
    log_densities,
    semi_markov_prior,
)
from scipy import stats
from scipy.special import logsumexp

import fastmix
from fastmix._core.dataset import Dataset
from fastmix._core.expectation import ImpossibleDataError
from fastmix.families import Gaussian
from fastmix.structures import _durations
from fastmix.structures._passes import overlaps, sweep

INITIAL = np.array([0.5, 0.2, 0.3])
MOVES = np.array([[0, 0.7, 0.3], [0.4, 0, 0.6], [1.0, 0, 0]])
FORWARD_ONLY = np.triu(np.ones((3, 3), bool))


def coefficients(intercept=-3.0, slope=1.0, allowed=True, n_states=3):
    values = np.random.RandomState(1).normal(size=(n_states, n_states, 2)) * [0.5, slope]
    is_free = allowed & ~np.eye(n_states, dtype=bool)
    return np.where(is_free[..., None], values + np.array([intercept, 0]), 0)


def driven(values, initial=INITIAL, **settings):
    init = {"transition_coefficients": values}
    if "start" not in settings:
        init["initial"] = initial
    return given_model(len(values), init, transition_inputs=["u"], **settings)


def staying(kind, **own):
    init = {f"duration_{name}": np.array(value, float) for name, value in own.items()}
    longest = {"max_duration": len(own["probabilities"][0])} if kind == "table" else {}
    return given_model(
        3, {"initial": INITIAL, "transitions": MOVES} | init, durations=kind, **longest
    )


def timed():
    means = {"means": 2.0 * np.arange(3)[:, None], "covariances": np.ones((3, 1, 1))}
    init = means | {"initial": INITIAL, "intensities": MOVES / 10}
    model = fastmix.HMM(3, Gaussian("x"), time="t", init=init, max_iter=0)
    return model.fit(pd.DataFrame({"x": [0.0, 1, 2], "t": [0.0, 1, 2]}))


def with_start_inputs():
    init = {"transitions": 0.9 * np.eye(3) + 0.1 * MOVES}
    init["start_coefficients"] = [[0, 0], [0.5, 1], [-1, 2]]
    return given_model(3, init, start_inputs=["u"])


MODELS = {
    "time": timed,
    "start inputs": with_start_inputs,
    "inputs": lambda: driven(coefficients()),
    "stationary inputs": lambda: driven(coefficients(), start="stationary"),
    "inputs, two states": lambda: driven(coefficients(n_states=2), [0.3, 0.7]),
    "inputs, five states": lambda: driven(coefficients(n_states=5), np.full(5, 0.2)),
    "inputs with zeros": lambda: driven(
        coefficients(allowed=(MOVES + np.eye(3) > 0)), allowed=MOVES + np.eye(3) > 0
    ),
    "poisson": lambda: staying("poisson", rates=[5, 12, 20]),
    "negative binomial": lambda: staying(
        "negative_binomial", rates=[5, 12, 20], dispersions=[0.3, 1, 8]
    ),
    "table": lambda: staying(
        "table", probabilities=np.random.RandomState(0).dirichlet(np.ones(27), 3)
    ),
}
every_model = pytest.mark.parametrize("name", MODELS)


def rows(n_rows, spread=2.0, seed=0):
    random = np.random.RandomState(seed)
    states = np.repeat(np.arange(n_rows) % 3, 1 + random.poisson(9, n_rows))[:n_rows]
    return np.c_[random.normal(spread * states), random.normal(size=n_rows)], states


def dataset(model, X, lengths=None, **keywords):
    table = pd.DataFrame(
        np.c_[X, X[:, 1], np.cumsum(0.01 + X[:, 1] ** 4)], columns=["x", "u", "v", "t"]
    )
    others = {"sample_weight": None, "labels": None, "accept": "finite"} | keywords
    data = model.__fastmix_read__(table, sequential=True, reset=False, lengths=lengths, **others)
    assert isinstance(data, Dataset)
    return data


def results(model, data):
    """Return all that an E-step, scoring and smoothing give."""
    chain, emission, _ = model.__fastmix__().pack(data.accept == "missing")
    sums = chain.collect(emission, data)
    if "stay decays" in sums.transitions:  # as the M-step weighs them; the least are mere rounding
        sums.transitions["stay decays"] *= _durations._NODES
    return sums.transitions | {
        "score": sums.log_likelihood,
        "starts": sums.starts,
        "emission": sums.emission,
        "scores": chain.scores(emission, data),
        "posteriors": chain.posteriors(emission, data)[1],
    }


@pytest.fixture
def outcomes(monkeypatch):
    """Whether each pass so far has stood in lockstep."""
    stood, run = [], overlaps.Overlaps.run

    def noted(self, uses):
        found = run(self, uses)
        stood.append(found is not None)
        return found

    monkeypatch.setattr(overlaps.Overlaps, "run", noted)
    return stood


def assert_as_swept(model, data):
    found = results(model, data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sweep, "_LEAST_LOCKSTEP_ROWS", np.inf)
        expected = results(model, data)
    np.testing.assert_allclose(found["scores"], expected["scores"], rtol=1e-12, atol=1e-13)
    np.testing.assert_allclose(found["posteriors"], expected["posteriors"], rtol=0, atol=1e-11)
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, rtol=1e-9, atol=1e-9, err_msg=key)
    return found


@pytest.mark.parametrize("name", ["inputs", "poisson", "negative binomial", "table"])
def test_short_sequences_match_enumeration(name, outcomes):
    model, X, lengths = MODELS[name](), rows(15, spread=0.5)[0] * 2, [1, 5, 2, 4, 3]
    found = results(model, dataset(model, np.tile(X, (30, 1)), lengths * 30))
    expected = []
    for part in np.split(X, np.cumsum(lengths)[:-1]):
        prior = (
            driven_prior(np.log(INITIAL), driven_matrices(coefficients(), part[:, 1]))
            if name == "inputs"
            else semi_markov_prior(model.parameters_, len(part))
        )
        expected.append(enumerated(prior, log_densities(model, part[:, 0])))
    np.testing.assert_allclose(found["scores"], [one.score for one in expected] * 30, rtol=1e-12)
    posteriors = np.concatenate([one.posteriors for one in expected] * 30)
    np.testing.assert_allclose(found["posteriors"], posteriors, rtol=1e-10)
    assert all(outcomes)


def test_stays_match_a_sum_over_every_stay(outcomes):
    model, X = MODELS["poisson"](), rows(300)[0]
    found = results(model, dataset(model, np.tile(X, (8, 1)), [300] * 8))
    score, posteriors = by_segments(model.parameters_, log_densities(model, X[:, 0]))
    np.testing.assert_allclose(found["scores"], score, rtol=1e-12)
    np.testing.assert_allclose(found["posteriors"][-300:], posteriors, rtol=1e-9, atol=1e-17)
    assert all(outcomes)


@every_model
@pytest.mark.parametrize("lengths", [[40_003], [3, 17_001, 8, 1, 900, 9_000, 13_090]], ids=len)
def test_long_sequences_are_cut(name, lengths, outcomes):
    model = MODELS[name]()
    assert_as_swept(model, dataset(model, rows(40_003)[0], lengths))
    assert all(outcomes)


@every_model
def test_panels_with_weights_labels_and_gaps(name, outcomes):
    random = np.random.RandomState(0)
    lengths = random.randint(1, 21, 300)
    (X, states), model = rows(lengths.sum()), MODELS[name]().set_params(missing="marginalize")
    X[random.rand(len(X)) < 0.1, 0] = np.nan
    labels = np.where(random.rand(len(X)) < 0.05, states % 2, -1)
    weights = random.choice([0, 0.5, 1, 3], len(X))
    data = dataset(model, X, lengths, sample_weight=weights, labels=labels, accept="missing")
    posteriors = assert_as_swept(model, data)["posteriors"]
    assert ((posteriors[labels >= 0] > 0).sum(axis=1) == 1).all()
    assert all(outcomes)


@every_model
def test_states_that_lie_thousands_of_nats_apart(name, outcomes):
    model, (X, states) = MODELS[name](), rows(40_000, spread=0)
    model.parameters_ = model.parameters_ | {"means": 100 * model.means_}
    n_states = len(model.means_)
    X[:, 0] += 200 * (states % n_states)
    posteriors = assert_as_swept(model, dataset(model, X))["posteriors"]
    assert np.array_equal(posteriors, np.eye(n_states)[states % n_states])
    assert all(outcomes)


@pytest.mark.parametrize("name", ["inputs with zeros", "poisson", "table"])
def test_a_path_that_underflows_and_later_wins_is_swept(name, outcomes):
    # State 2 cannot move to 1, so one of the two rows must be explained at a cost of 20,000 nats.
    model, (X, states) = MODELS[name](), rows(6000, spread=0)
    model.parameters_ = model.parameters_ | {"means": 100 * model.means_}
    X[:, 0] += 200 * states
    X[np.flatnonzero(np.diff(states) == -2)[50] + 1, 0] = 200
    assert np.isfinite(assert_as_swept(model, dataset(model, X, [100] * 60))["score"])
    assert not any(outcomes)


@pytest.mark.parametrize("spread", [2, 200])
def test_transitions_that_underflow_at_some_rows(spread, outcomes):
    model, (X, states) = driven(coefficients()), rows(20_000, spread=0)
    model.parameters_ = model.parameters_ | {"means": spread / 2 * model.means_}
    X[:, 0] += spread * states
    X[::997, 1] = 3000
    assert_as_swept(model, dataset(model, X))
    # Only clear evidence can force a move that has underflowed.
    assert outcomes == [spread == 2] * 3


def test_a_stay_that_outlasts_its_table_of_plain_numbers(outcomes):
    model, (X, states) = MODELS["poisson"](), rows(8000, spread=0)
    model.parameters_ = model.parameters_ | {"means": 100 * model.means_}
    states[2100:2900] = states[2099]
    X[:, 0] += 200 * states
    assert_as_swept(model, dataset(model, X, [1000] * 8))
    assert not any(outcomes)


@pytest.mark.parametrize("n_sequences", [1, 16])
def test_chains_that_never_forget(n_sequences, outcomes):
    values = coefficients(-7, allowed=FORWARD_ONLY)
    one_way = driven(values, [1.0, 0, 0], allowed=FORWARD_ONLY)
    clockwork = staying("table", probabilities=np.eye(9)[[2, 8, 5]])
    for model in (one_way, clockwork):
        data = dataset(model, rows(32_000, spread=0.1)[0], [32_000 // n_sequences] * n_sequences)
        found = assert_as_swept(model, data)
    assert ((found["posteriors"][:3] > 0) == (found["posteriors"][0] > 0)).all()
    assert n_sequences == 1 or all(outcomes[:3])


@pytest.mark.parametrize("name", ["inputs", "poisson", "table"])
def test_a_stretch_without_evidence_is_guessed_again(name, monkeypatch, outcomes):
    model = driven(coefficients(-4.0)) if name == "inputs" else MODELS[name]()  # forgets slowly
    X = rows(80_000)[0]
    weights = np.ones(len(X))
    weights[39_000:41_000] = 0  # about an edge, and clear of the trials
    rounds, take = [], overlaps.Overlaps._take

    def noted(self, segments, *others):
        rounds.append((segments[:, 1] < segments[:, 2]).all())
        return take(self, segments, *others)

    monkeypatch.setattr(overlaps.Overlaps, "_take", noted)
    assert_as_swept(model, dataset(model, X, sample_weight=weights))
    assert sum(rounds) > len(outcomes)
    assert all(outcomes)


@pytest.mark.parametrize("turn", [0, 2000])
def test_groups_whose_evidence_turns(turn, outcomes):
    # Each group's first rows speak against its class by `turn` nats, and the rest for it by more.
    init = {"weights": [0.3, 0.7], "means": [[-1.0], [1.0]], "covariances": np.ones((2, 1, 1))}
    x = np.random.RandomState(0).normal(size=(40, 10)) + np.r_[-turn / 2, np.zeros(8), turn / 2]
    table = pd.DataFrame({"x": x.ravel(), "g": np.arange(40).repeat(10)})
    model = fastmix.Mixture(2, Gaussian("x"), group="g", init=init, max_iter=0).fit(table)
    logs = np.log(init["weights"]) + stats.norm.logpdf(x[..., None], [-1, 1]).sum(axis=1)
    assert model.log_likelihood_ == pytest.approx(logsumexp(logs, axis=1).sum(), rel=1e-13)
    assert outcomes == [not turn]


@pytest.mark.parametrize("name", ["inputs", "poisson"])
def test_impossible_rows_are_refused(name):
    model, X = MODELS[name](), rows(40_000)[0]
    X[20_000, 0] = 1e200
    data = dataset(model, X)
    chain, emission, _ = model.__fastmix__().pack(False)
    assert chain.scores(emission, data).tolist() == [-np.inf]
    with pytest.raises(ImpossibleDataError):
        chain.collect(emission, data)


@pytest.mark.parametrize("name", ["inputs", "poisson"])
def test_threads_share_one_sequence_and_change_nothing(name, monkeypatch, outcomes):
    model, n_tasks, share = MODELS[name](), [], overlaps.parallel_map
    X = rows(150_000)[0]
    alone = results(model, dataset(model, X))
    monkeypatch.setattr(
        overlaps,
        "parallel_map",
        lambda work, tasks: n_tasks.append(len(tasks)) or share(work, tasks),
    )
    with fastmix.threads(3):
        shared = results(model, dataset(model, X))
    assert max(n_tasks) > 1
    assert all(outcomes)
    for key, value in alone.items():
        assert np.array_equal(shared[key], value)


def test_later_passes_keep_the_warm_ups_for_a_while(monkeypatch):
    model, trials, tried = MODELS["inputs"](), [], overlaps.Overlaps._warm_ups
    monkeypatch.setattr(
        overlaps.Overlaps, "_warm_ups", lambda self: trials.append(1) or tried(self)
    )
    data = dataset(model, rows(20_000)[0])
    for _ in range(4):
        results(model, data)  # which takes three passes
    assert len(trials) == 3  # the first, the second and the tenth
