"""Mixtures of HMMs, which a block-diagonal `allowed` makes."""

import numpy as np
import pytest
from scipy.linalg import block_diag
from sklearn.metrics import adjusted_rand_score

from fastmix import HMM
from fastmix._search.starts import Starts
from fastmix.families import Categorical, Gaussian

N_SEQUENCES, LENGTH = 60, 50
LENGTHS = [LENGTH] * N_SEQUENCES


def sticky(n, staying):
    return np.where(np.eye(n), staying, (1 - staying) / (n - 1))


def cycle(step):
    return 0.1 / 3 + 0.9 * (0.3 * np.eye(3) + 0.7 * np.roll(np.eye(3), step, axis=1))


CASES = {
    "the same levels in other orders": ([cycle(1), cycle(2), sticky(3, 0.9)], [0, 3, 6] * 3),
    "blocks of different sizes": (
        [sticky(2, 0.9), sticky(4, 0.8), sticky(3, 0.9)],
        [0, 9, 0, 3, 6, 9, 3, 6, 12],
    ),
}


def simulate(matrices, levels, seed):
    random, matrix = np.random.RandomState(seed), block_diag(*matrices)
    states = np.empty((N_SEQUENCES, LENGTH), int)
    states[:, 0] = random.randint(len(matrix), size=N_SEQUENCES)
    for t in range(1, LENGTH):
        bounds = matrix[states[:, t - 1]].cumsum(axis=1)[:, :-1]
        states[:, t] = (random.rand(N_SEQUENCES, 1) > bounds).sum(axis=1)
    return matrix > 0, random.normal(np.take(levels, states.reshape(-1, 1)), 0.6), states[:, 0]


def n_found(name, family=Gaussian, read=np.asarray):
    """Return in how many of six data sets a default fit clusters the sequences rightly."""
    found = 0
    for seed in range(6):
        allowed, X, firsts = simulate(*CASES[name], seed)
        model = HMM(len(allowed), family(), allowed=allowed, random_state=seed)
        path = model.fit(read(X), LENGTHS).predict(read(X), LENGTHS)
        blocks = np.repeat(range(len(CASES[name][0])), [len(own) for own in CASES[name][0]])
        found += adjusted_rand_score(blocks[firsts], blocks[path[::LENGTH]]) > 0.9
    return found


@pytest.mark.parametrize("name", CASES)
def test_the_blocks_are_found(name):
    assert n_found(name) == 6


def test_the_blocks_of_symbols_are_found():
    assert n_found("the same levels in other orders", Categorical, lambda X: np.rint(X / 3)) >= 5


def test_other_starts_miss_them(monkeypatch):
    monkeypatch.setattr(Starts, "_in_blocks", lambda self: iter(()))
    assert n_found("blocks of different sizes") < 6


@pytest.mark.parametrize("settings", [{"transition_inputs": [1]}, {"durations": "poisson"}])
def test_blocks_of_other_chains(settings):
    allowed, X, firsts = simulate([sticky(2, 0.9)] * 2, [0, 6, 3, 9], seed=0)
    X = np.c_[X, np.random.RandomState(1).normal(size=len(X))]
    model = HMM(4, Gaussian(0), allowed=allowed, random_state=0, **settings).fit(X, LENGTHS)
    assert adjusted_rand_score(firsts // 2, model.predict(X, LENGTHS)[::LENGTH] // 2) == 1
