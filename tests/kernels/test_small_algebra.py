"""The linear algebra of the M-steps: normal equations, and the long run of a chain."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

from fastmix._kernels import kernels


@pytest.mark.parametrize(("p", "rank"), [(1, 1), (3, 3), (3, 1), (12, 12), (12, 7), (40, 39)])
def test_normal_equations_have_the_shortest_answer_in_standard_units(p, rank):
    rng = np.random.default_rng(p)
    inputs = rng.normal(size=(100, rank)) @ rng.normal(size=(rank, p))
    inputs /= np.linalg.norm(inputs, axis=0)
    responses, units = rng.normal(size=(100, 2)), 10.0 ** rng.integers(-30, 30, p)
    expected = np.linalg.lstsq(inputs, responses, rcond=1e-9)[0]
    inputs = np.c_[inputs * units, np.zeros(100)]
    found = kernels.solve_normal_equations((inputs.T @ inputs)[None], (inputs.T @ responses)[None])
    assert_allclose(found[0, :p] * units[:, None], expected, 1e-7, 1e-9)
    assert not found[0, p].any()


@pytest.mark.parametrize("k", [1, 2, 3, 6])
def test_the_long_run_is_reached_from_a_uniform_start_whatever_the_zeros(k):
    rng = np.random.default_rng(k)
    weights = rng.uniform(0.2, 1, (200, k, k)) * (rng.random((200, k, k)) < 0.3) + np.eye(k)
    power = transitions = oracles.normalised(weights)
    for _ in range(30):
        power = oracles.normalised(power @ power)
    found = np.exp(kernels.log_stationary(oracles.log(transitions)))
    assert_allclose(found, power.mean(axis=1), 1e-12, 1e-300)


def test_a_passage_takes_one_step_more_than_it_does_from_the_next_state():
    transitions = oracles.normalised(np.random.default_rng(0).random((3, 5, 5)) ** 4)
    times = kernels.passage_times(transitions, np.exp(kernels.log_stationary(np.log(transitions))))
    assert_allclose(times, (1 + transitions @ times) * (1 - np.eye(5)), 1e-10)
