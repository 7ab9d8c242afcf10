"""The counts of random filters' exceedances, against a sum over every position."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from fastmix._kernels import kernels


def count(signal, filters, dilation, hop, n_hops):
    counts, totals = np.zeros((n_hops + 1, filters.shape[1]), "f4"), np.zeros(n_hops + 1, "f4")
    kernels.count_exceedances(signal, filters, dilation, hop, counts, totals)
    return counts, totals


@pytest.mark.parametrize(("dilation", "hop"), [(1, 1), (2, 7), (8, 64)])
def test_counts_are_weighted_by_triangles_and_skip_lost_readings(dilation, hop):
    random = np.random.default_rng(0)
    # Whole numbers, whose sums do not depend on the order of addition.
    signal = random.integers(-9, 10, 20 * hop + 8 * dilation).astype("f4")
    filters = random.integers(-9, 10, (10, 48)).astype("f4")
    signal[5] = np.nan
    responses = sliding_window_view(signal, 8 * dilation + 1)[:, ::dilation] @ filters[:9]
    weights = (hop - np.abs(np.arange(20 * hop) + 0.5 - hop * np.arange(21)[:, None])).clip(0)

    counts, totals = count(signal, filters, dilation, hop, 20)
    np.testing.assert_array_equal(counts, weights @ (responses > filters[9]))
    np.testing.assert_array_equal(totals, weights @ ~np.isnan(responses[:, 0]))


@pytest.mark.parametrize(("n_rows", "shape"), [(87, (10, 16)), (88, (9, 16)), (88, (10, 18))])
def test_arrays_of_the_wrong_size_are_refused(n_rows, shape):
    with pytest.raises(ValueError, match=r"too short|do not match"):
        count(np.zeros(n_rows, "f4"), np.zeros(shape, "f4"), 1, 4, 20)
