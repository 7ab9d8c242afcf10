"""Chains of few states, whose blocks run as segments in lockstep, against the oracles."""

import numpy as np
import oracles
import pytest
from model_cases import STRICT, assigned, check_everything, check_step, random_case, with_gaps
from numpy.testing import assert_allclose, assert_array_equal

import fastmix
from fastmix._kernels import kernels
from fastmix.hmm import CategoricalHMM, GaussianHMM
from fastmix.structures._passes import blocks

pytestmark = STRICT


def lingering_case(k, n, leaving, **params):
    """Return a model that takes about 1 / leaving rows to forget, and rows."""
    model, X = random_case(GaussianHMM, n=n, k=k, d=1, **params)
    model.transmat_ = oracles.normalised(np.eye(k) + leaving * model.transmat_)
    assigned(model, means_=model.means_ * min(leaving * 30, 1), covars_=np.ones((k, 1)))
    assert kernels.suits_segments(kernels.PackedChain(np.zeros(k), np.log(model.transmat_)))
    return model, X


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_block_rows", lambda *_: 640)


@pytest.mark.parametrize("k", [2, 3, 4, 5, 6])
@pytest.mark.parametrize("leaving", [3, 0.1, 1e-3, 1e-45])
def test_chains_that_forget_at_any_speed(k, leaving, short_blocks):
    check_everything(*lingering_case(k, 1850, leaving))


@pytest.mark.parametrize("n", [191, 192, 255, 256, 511, 512, 513, 575, 576, 577, 639])
def test_any_padding(n):
    check_everything(*lingering_case(3, n, 0.3))


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize(
    "lengths",
    [[1] * 590 + [10], [8] * 75, [3, 700, 1, 1, 1290, 5], [*range(1, 50)], [639, 641, 640, 1281]],
    ids=len,
)
def test_sequences_that_begin_anywhere(k, lengths, short_blocks):
    """Segments are multiples of eight rows long, so some begin exactly where a segment does."""
    model, X = lingering_case(k, sum(lengths), 0.3)
    model.startprob_ = oracles.normalised(np.arange(k) + (lengths[0] == 1))
    check_everything(model, X, lengths)


@pytest.mark.parametrize("k", [2, 3, 4])
@pytest.mark.parametrize("leaving", [0.3, 1e-4, 1e-45])
@pytest.mark.parametrize(
    "lengths", [[250], [1] * 240 + [10], [32, 100, 1, 67, 56], [700, 900]], ids=len
)
def test_segments_that_are_crossed_by_their_products(k, leaving, lengths):
    model, X = lingering_case(k, sum(lengths), leaving)
    model.startprob_ = oracles.normalised(np.arange(k) + (len(lengths) == 2))
    check_everything(model, X, lengths)


def test_weights_labels_and_gaps(short_blocks):
    (model, X), rng = lingering_case(3, 1500, 0.3, missing="marginalize"), np.random.default_rng(0)
    X, labels = with_gaps(X), np.where(rng.random(1500) < 0.1, rng.integers(3, size=1500), -1)
    check_step(model, X, [1400, 100], sample_weight=np.arange(1500) % 3 / 2, labels=labels)
    posteriors = oracles.infer(model, X).posteriors
    assert_allclose(model.impute(X), oracles.impute(model, X, posteriors), 0, 1e-10)
    assert_array_equal(model.decode(X, algorithm="map")[1], posteriors.argmax(axis=1))


@pytest.mark.parametrize("k", [2, 4])
def test_each_step_may_cost_the_least_transition(k):
    model, _ = lingering_case(k, 1, 1e-47)
    assigned(model, means_=100.0 * np.arange(k)[:, None], params="st")
    X = 100.0 * (np.arange(900) % k)[:, None]
    expected = oracles.infer(model, X)
    assert_allclose([model.score(X), model.decode(X)[0]], expected.scores[0], 1e-13)
    assert_allclose(model.fit(X).transmat_, oracles.normalised(expected.moves), 1e-9, 1e-300)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("at", [0, 333, 999])
def test_an_impossible_row_spoils_only_its_sequence(k, at):
    model, X = random_case(CategoricalHMM, n=1200, k=k, d=2)
    model.emissionprob_, X = np.tile([0.5, 0.5, 0], (k, 1)), X % 2
    X[100 + at] = 2
    scores = model.score_sequences(X, [100, 1000, 100])
    assert_allclose(scores, [100 * np.log(0.5), -np.inf, 100 * np.log(0.5)], 1e-13)
    with pytest.raises(ValueError, match="probability zero"):
        model.predict_proba(X)


def test_the_same_bits_for_any_number_of_threads():
    results = []
    for n_threads in (1, 3):
        model, X = lingering_case(3, 300_000, 0.05)
        with fastmix.threads(n_threads):
            results.append([*model.decode(X), *model.score_samples(X), model.fit(X).transmat_])
    for one, three in zip(*results, strict=True):
        assert_array_equal(one, three)
