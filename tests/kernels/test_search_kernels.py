"""The search's row loops, against NumPy and against data whose best move is known."""

import numpy as np
import pytest
from model_cases import agreement
from numpy.testing import assert_allclose, assert_array_equal

from fastmix._core.dataset import Dataset
from fastmix._kernels import kernels


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1"])
@pytest.mark.parametrize(("n", "d"), [(1, 1), (129, 1), (5000, 3), (700, 11)])
def test_distinct_rows_and_their_weights(dtype, n, d):
    rng = np.random.default_rng(n)
    X, weights = rng.integers(4, size=(20, d))[rng.integers(20, size=n)], rng.integers(1, 4, n)
    rows = Dataset(X.astype(dtype), weights.astype(float)).rows
    found, totals = kernels.distinct_rows(rows, 20)
    expected, which = np.unique(X, axis=0, return_inverse=True)
    order = np.lexsort(found.T[::-1])
    assert_array_equal(found[order], expected)
    assert_array_equal(totals[order], np.bincount(which.ravel(), weights))


def test_too_many_distinct_rows_are_not_listed():
    assert kernels.distinct_rows(Dataset(np.arange(500.0)[:, None] % 51).rows, 50) is None


def test_a_description_passes_over_gaps():
    values = np.r_[np.arange(101) / 2, np.zeros(20), np.full(9, np.nan)]
    median, middle_range, gap, n_values, _ = kernels.describe_sorted(np.sort(values)[None])
    assert median == np.nanmedian(values)
    assert_allclose(middle_range, np.diff(np.nanquantile(values, [0.1, 0.9])), atol=0.5)
    assert (gap, n_values) == (0.5, 101)


def test_draws_follow_the_posteriors():
    posteriors, weights = np.tile([0.2, 0.0, 0.7, 0.1], (10_000, 1)), np.full(10_000, 2.0)
    states, doubt = kernels.draw_states(posteriors, weights)
    assert_allclose(np.bincount(states) / 10_000, posteriors[0], atol=0.005)
    assert doubt == pytest.approx(-20_000 * np.log(0.7))


def test_a_moving_mean_stays_within_its_sequence():
    values, bounds = np.random.default_rng(0).normal(size=(40, 2)), np.array([0, 3, 40])
    expected = [
        part[max(row - 5, 0) : row + 6].mean(axis=0)
        for part in np.split(values, [3])
        for row in range(len(part))
    ]
    assert_allclose(kernels.moving_mean(values, bounds), expected)


def best_moves(X, states, **options):
    settings = {"takes_hints": False, "cross": True, "sequential": False, "trims": False} | options
    posteriors = np.eye(states.max() + 1)[states]
    return kernels.rank_moves(
        X, None, states.astype(np.int32), posteriors, n_moves=3, fewest=10, **settings
    )


@pytest.mark.parametrize("cross", [True, False])
@pytest.mark.parametrize("d", [1, 2, 9])
def test_two_groups_in_one_state_are_split_and_two_halves_merged(d, cross):
    rng = np.random.default_rng(d)
    groups = rng.integers(3, size=1001)
    X = rng.normal(size=(1001, d)) + 10 * groups[:, None] * np.eye(d)[0]
    states = np.where(groups < 2, 0, 1 + (X[:, 0] > 20))
    gain, loss, _, is_evident, moved = best_moves(X, states, cross=cross)[0]
    assert is_evident
    assert gain > 500 > loss
    assert agreement(moved, groups) > 0.999


def test_a_tight_clump_in_a_wide_state_is_cut_out():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0.5, 0.03, 200), rng.normal(size=2000), rng.normal(50, 1, 400)][:, None]
    moved = best_moves(X, np.repeat([0, 1, 2], [2200, 200, 200]))[0][4]
    assert np.mean(moved[:200] == moved[0]) > 0.9 > 0.3 > np.mean(moved[200:2200] == moved[0])


def test_gaussian_states_show_no_evidence():
    rng = np.random.default_rng(0)
    states = rng.integers(3, size=3000)
    assert not best_moves(rng.normal(10.0 * states[:, None], 1, (3000, 4)), states)


def test_a_state_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="does not exist"):
        kernels.rank_moves(
            np.zeros((2, 1)), None, np.array([0, 2], np.int32), np.eye(2), n_moves=1, fewest=1,
            takes_hints=True, cross=False, sequential=False, trims=False,
        )  # fmt: skip
