"""Forward, backward and Viterbi recursions, whole, in blocks and streamed, against the oracles."""

import copy

import numpy as np
import oracles
import pytest
from model_cases import (
    STRICT,
    assert_parameters,
    assigned,
    check_everything,
    check_inference,
    check_step,
    random_case,
    with_gaps,
)
from numpy.testing import assert_allclose, assert_array_equal

from fastmix._kernels import kernels
from fastmix.hmm import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM, StudentHMM
from fastmix.structures._passes import blocks

pytestmark = STRICT
SHAPES = ("dense", "sticky", "tiny", "sparse", "cycle", "left to right")


@pytest.fixture(autouse=True)
def ordinary_blocks(monkeypatch):
    """Let a few thousand rows make several blocks, also where segments would take longer ones."""
    monkeypatch.setattr(blocks, "_SEGMENTED_BLOCK_CELLS", 0)


def chain_case(shape, k, n, cls=GaussianHMM, **params):
    """Return a model whose chain forgets its past quickly, slowly or never, and rows."""
    model, X = random_case(cls, n=n, k=k, d=2, **params)
    stay, onward = np.eye(k), np.roll(np.eye(k), 1, axis=1)
    masks = {
        "dense": 1,
        "sticky": stay + 1e-30,
        "tiny": stay + onward + 1e-200,
        "sparse": stay + onward + onward.T,
        "cycle": onward,
        "left to right": np.triu(stay + 1e-3 * onward),
    }
    model.transmat_ = oracles.normalised(model.transmat_ * masks[shape])
    if shape != "dense" and cls is GaussianHMM:  # weak evidence, so that the past matters
        assigned(model, means_=model.means_ / 20, covars_=np.ones((k, 2)))
    return model, X


def two_states(transitions, means=(0.0, 2.0), start=(0.5, 0.5)):
    return assigned(
        GaussianHMM(2, init_params="", n_iter=1, covars_prior=0),
        startprob_=start,
        transmat_=transitions,
        means_=np.c_[list(means)],
        covars_=np.ones((2, 1)),
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_against_every_path(shape):
    model, X = chain_case(shape, 3, 7)
    parts = oracles.log(model.startprob_), oracles.log(model.transmat_)
    parts += (oracles.log_densities(model, X),)
    score, posteriors, best = oracles.enumerate_paths(*parts)
    assert_allclose([model.score(X), model.decode(X)[0]], [score, best], 1e-12)
    assert_allclose(model.predict_proba(X), posteriors, 1e-10)
    assert_allclose(oracles.infer(model, X).posteriors, posteriors, 1e-10)
    score, path = model.decode(X, algorithm="map")
    assert_array_equal(path, posteriors.argmax(axis=1))
    assert_allclose(score, oracles.path_score(*parts, path), 1e-12)


@pytest.mark.parametrize("shape", ["dense", "sparse"])
@pytest.mark.parametrize("k", [1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 33, 70, 260])
def test_any_number_of_states(shape, k):
    check_everything(*chain_case(shape, k, 30), [1, 20, 2, 7])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("k", "n"), [(3, 6500), (33, 3100)])  # the second makes several tasks
def test_a_sequence_of_several_blocks(shape, k, n):
    check_everything(*chain_case(shape, k, n))


@pytest.mark.parametrize("shape", ["dense", "sticky", "left to right"])
def test_long_and_short_sequences_together(shape):
    lengths = [1, 1023, 1024, 1025, 1, 1, 2100, *range(1, 30)]
    check_everything(*chain_case(shape, 9, sum(lengths)), lengths)


@pytest.mark.parametrize("shape", SHAPES)
def test_what_a_fit_learns_about_guessing_changes_no_result(shape):
    model, X = chain_case(shape, 12, 30_000)
    model.params = "sm"
    at_once = copy.deepcopy(model).set_params(n_iter=4).fit(X)
    for _ in range(4):
        model.fit(X)
    assert_parameters(at_once, model)


@pytest.mark.parametrize("cls", [StudentHMM, GMMHMM, PoissonHMM])
def test_blocks_that_are_redone_count_once(cls):
    model, X = chain_case("sticky", 9, 2200, cls, missing="marginalize")
    X, weights = with_gaps(X), np.arange(2200) % 3 / 500
    weights[-1] = 1  # or they would be taken for shares, and scaled up
    X[900:1300] = np.nan  # no warm-up sees across this gap
    assert_allclose(model.impute(X), oracles.impute(model, X, model.predict_proba(X)), 0, 1e-9)
    check_step(model, X, sample_weight=weights)


@pytest.mark.parametrize("implementation", ["log", "scaling"])
@pytest.mark.parametrize("depth", [400, 2500])
def test_a_buried_state_can_still_win(implementation, depth):
    """State 0 loses two nats a row, far past the range of float64, and then wins them back."""
    model = two_states([[0.99, 0.01], [0, 1]]).set_params(implementation=implementation)
    X = np.c_[[2.0] * depth + [0.0] * (depth + 100)]
    assert check_inference(model, X).posteriors[depth, 0] > 0.99


def test_evidence_reaches_across_many_blocks():
    model, X = two_states([[1, 1e-20], [1e-20, 1]]), np.ones((9000, 1))  # 1 favours neither state
    X[0], X[-1] = 2.0, 1.5
    assert_allclose(model.predict_proba(X)[:, 1], 1 / (1 + np.exp(-3)), 1e-10)
    assert_allclose(model.filter(X)[:-1, 1], 1 / (1 + np.exp(-2)), 1e-10)
    assert model.predict(X).all()
    X[-1] = -1.0
    assert not model.predict(X).any()


def test_an_outlier_that_only_an_unreachable_state_explains():
    model = two_states([[1, 0], [0.5, 0.5]], means=(0, 100), start=(1, 0))
    check_inference(model, np.c_[[0.1, 100, -0.3]])


def test_a_starved_state_gets_its_mean_and_zeros_stay_zero():
    model = two_states([[0.5, 0.5], [0, 1]], means=(0, 25), start=(1, 0)).set_params(params="stm")
    X = np.random.default_rng(0).normal(size=(50, 1))
    shares = oracles.infer(model, X).posteriors[:, 1]
    assert 0 < shares.sum() < 1e-100
    model.fit(X)
    assert_allclose(model.means_[1], shares @ X / shares.sum(), 1e-9)
    assert model.startprob_[1] == model.transmat_[1, 0] == 0 < model.transmat_[0, 1]


def test_viterbi_ties_go_to_the_lowest_last_state_and_the_highest_predecessor():
    model = two_states(np.full((2, 2), 0.5), means=(0, 0))
    for n in (4, 5000):
        assert model.predict(np.zeros((n, 1))).tolist() == [1] * (n - 1) + [0]


@pytest.mark.parametrize("at", [0, 2047, 2048, 4999])
@pytest.mark.parametrize("shape", ["dense", "sparse"])
def test_one_impossible_row(shape, at):
    model, X = chain_case(shape, 4, 5000, CategoricalHMM)
    model.emissionprob_ = np.tile([0.5, 0.5, 0], (4, 1))
    X = X % 2
    X[at] = 2
    assert model.score(X) == model.decode(X)[0] == -np.inf
    scores = model.score_sequences(np.vstack([X, X[:9] % 2]), [5000, 9])
    assert_allclose(scores, [-np.inf, 9 * np.log(0.5)])
    for method in (model.predict_proba, model.filter, model.fit, model.stream().update):
        with pytest.raises(ValueError, match="probability zero"):
            method(X)


@pytest.mark.parametrize("shape", ["dense", "left to right"])
@pytest.mark.parametrize("lag", [0, 1, 7, 100])
def test_a_stream_sees_exactly_its_lag(shape, lag):
    model, X = chain_case(shape, 9, 40)
    stream = model.stream(lag)
    found = np.vstack([*(stream.update(row) for row in X), stream.flush()])
    expected = [oracles.infer(model, X[: t + 1 + lag]).posteriors[t] for t in range(0, 40, 3)]
    assert_allclose(found[::3], expected, 1e-9)


@pytest.mark.parametrize("shape", ["dense", "sparse"])
@pytest.mark.parametrize("lag", [0, 5])
def test_any_chunking_gives_the_same_stream(shape, lag):
    model, X = chain_case(shape, 5 + lag, 1300)
    stream = model.stream(lag)
    chunks = [stream.update(chunk) for chunk in np.split(X, [0, 1, 3, 3, 130, 700, 1299])]
    assert_allclose(np.vstack(chunks), model.stream(lag).update(X), 1e-12)
    assert_allclose(stream.flush(), model.predict_proba(X)[1300 - lag :], 1e-10)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("k", [3, 9])
def test_a_long_lag_in_any_chunks_and_after_a_refusal(shape, k):
    model, X = chain_case(shape, k, 1500)
    stream, lag, found = model.stream(150), 150, []
    for chunk in np.split(X, [*range(1, 200), 900, *range(901, 1000, 7), 1499]):
        if len(found) in (20, 180, 205):
            with pytest.raises(ValueError, match="infinity"):
                stream.update(np.vstack([X[:700], [np.inf, 0]]))
        found.append(stream.update(chunk))
    found = np.vstack([*found, stream.flush()])
    rows = [*range(0, 1500, 97), 1349, 1350, 1499]
    chain = oracles.log(model.startprob_), oracles.log(model.transmat_)
    evidence = oracles.log_densities(model, X)
    expected = [oracles.forward_backward(*chain, evidence[: t + 1 + lag])[2][t] for t in rows]
    assert_allclose(found[rows], expected, 1e-9, 1e-300)


def test_a_stream_goes_on_after_a_flush():
    model, X = chain_case("sparse", 4, 500)
    stream = model.stream(100)
    early = np.vstack([stream.update(X[:80]), stream.flush(), stream.flush()])
    assert_allclose(early, oracles.infer(model, X[:80]).posteriors, 1e-9)
    later = np.vstack([stream.update(X[80:]), stream.flush()])
    assert_allclose(later[0], oracles.infer(model, X[:181]).posteriors[80], 1e-9)
    assert_allclose(later[-101:], oracles.infer(model, X).posteriors[-101:], 1e-9)


def scattered_case(k, n):
    """Return a model in which each state has a few successors, and rows that follow them.

    State 0 is also a hub that half of the states lead to, and no state leads to state 1.
    """
    rng, (model, _) = np.random.default_rng(k), random_case(GaussianHMM, k=k, d=2)
    allowed = np.zeros((k, k))
    allowed[np.arange(k).repeat(3), rng.integers(2, k, 3 * k)] = 1
    allowed[::2, 0] = 1
    model.transmat_ = oracles.normalised(model.transmat_ * allowed)
    model.means_ = 3 * model.means_
    return model, model.sample(n, random_state=0)[0]


@pytest.mark.parametrize("k", [5, 9, 16, 41, 203])
def test_scattered_transitions(k):
    model, X = scattered_case(k, 1200 if k < 100 else 90)
    model.params = "stm"
    inferred = check_inference(model, X, [len(X) - 40, 1, 39])
    stream = model.stream(len(X))
    stream.update(X[-39:])
    assert_allclose(stream.flush(), inferred.posteriors[-39:], 1e-9, 1e-300)
    allowed, visited = model.transmat_ > 0, inferred.moves.sum(axis=1) > 1e-200
    model.fit(X, [len(X) - 40, 1, 39])
    assert_allclose(
        model.transmat_[visited], oracles.normalised(inferred.moves[visited]), 1e-9, 1e-100
    )
    assert not model.transmat_[~allowed].any()


@pytest.mark.parametrize("best", [False, True])
def test_the_work_of_a_step_follows_the_allowed_transitions(best):
    def work(k):
        model = scattered_case(k, 1)[0]
        logs = oracles.log(model.startprob_), oracles.log(model.transmat_)
        return kernels.PackedChain(*logs, best=best).work_per_step

    assert work(800) < 4.5 * work(200)


def test_a_buried_state_can_still_win_among_many():
    k, depth = 40, 600
    transitions = np.eye(k)
    transitions[7, [7, 31]] = 0.99, 0.01
    model = assigned(
        GaussianHMM(k),
        startprob_=np.eye(k)[7],
        transmat_=transitions,
        means_=np.c_[2.0 * (np.arange(k) == 31)],
        covars_=np.ones((k, 1)),
    )
    X = np.c_[[2.0] * depth + [0.0] * (depth + 100)]
    assert check_inference(model, X).posteriors[depth, 7] > 0.99


def test_sparse_viterbi_ties_go_to_the_highest_predecessor():
    k = 40
    transitions = (np.eye(k) + np.roll(np.eye(k), 13, axis=1)) / 2
    model = assigned(
        GaussianHMM(k),
        startprob_=np.full(k, 1 / k),
        transmat_=transitions,
        means_=np.zeros((k, 1)),
        covars_=np.ones((k, 1)),
    )
    assert model.predict(np.zeros((4, 1))).tolist() == [27, 27, 27, 0]
