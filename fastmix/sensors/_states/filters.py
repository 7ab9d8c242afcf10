"""Features of a waveform: how often random filters of it exceed their thresholds.

The idea is that of Dempster, Schmidt and Webb's MiniRocket (2021), here in sliding windows.
"""

from typing import Any

import numpy as np

from fastmix._kernels import kernels
from fastmix.sensors._recording import Floats

TAPS, DILATIONS = 9, (1, 2, 4, 8)
FILTER_GROUP = 16  # The kernel takes filters in multiples of its widest vector.

_FILTERS = 128  # for each dilation, shared among the channels
_HALF_SPAN = TAPS // 2 * DILATIONS[-1]
_LEAST_COVER = 0.2  # A window with less of its weight on readings is lost.
_ABOVE_ROUNDING = 1e-5  # A flat signal, whose responses are rounding errors, exceeds nothing.


def window_reach(hop: int) -> int:
    """Return how many rows beyond its own a frame's window and filters read, on each side."""
    return 2 * hop + _HALF_SPAN


def draw_filters(rows: Floats, random: np.random.RandomState) -> Any:
    """Return weights that sum to zero, then a threshold, by channel, dilation, tap and filter.

    A filter's threshold is its response at a random place in `rows`.
    """
    n_rows, n_channels = rows.shape
    count = max(_FILTERS // n_channels // FILTER_GROUP, 1) * FILTER_GROUP
    weights = random.normal(size=(n_channels, len(DILATIONS), TAPS, count))
    weights -= weights.mean(axis=2, keepdims=True)
    places = random.randint(n_rows, size=(n_channels, len(DILATIONS), 1, count))
    places = places.clip(max=n_rows - 2 * _HALF_SPAN) + np.outer(DILATIONS, range(TAPS))[..., None]
    taps = rows[places % n_rows, np.arange(n_channels)[:, None, None, None]]
    thresholds = (weights * taps).sum(axis=2, keepdims=True) + _ABOVE_ROUNDING
    return np.concatenate([weights, thresholds], axis=2).astype(np.float32)


def window_features(rows: Floats, filters: Any, hop: int) -> Any:
    """Return each filter's rate of exceedance, then the mean, by channel, frame and feature.

    `rows` has `window_reach` rows on each side of its frames. A window is a triangle four hops
    wide, centred on its frame. A channel's features are NaN where most of the window is lost.
    """
    n_channels, n_dilations, _, count = filters.shape
    n_hops = (len(rows) - 2 * window_reach(hop)) // hop + 3
    first = _HALF_SPAN + hop // 2
    sums = np.zeros((n_channels, n_hops + 1, n_dilations * count + 1), np.float32)
    totals = np.zeros((n_channels, n_dilations + 1, n_hops + 1), np.float32)
    rising = np.arange(hop, dtype=np.float32) + 0.5
    for channel, values in enumerate(np.ascontiguousarray(rows.T, np.float32)):
        for i, dilation in enumerate(DILATIONS):
            kernels.count_exceedances(
                values[first - TAPS // 2 * dilation :],
                filters[channel, i],
                dilation,
                hop,
                sums[channel, :, i * count : (i + 1) * count],
                totals[channel, i],
            )
        hops = values[first : first + n_hops * hop].reshape(n_hops, hop)
        known = ~np.isnan(hops)
        for out, terms in (
            (sums[channel, :, -1], np.where(known, hops, 0)),
            (totals[channel, -1], known),
        ):
            out[:-1] += terms @ rising[::-1]
            out[1:] += terms @ rising
    features, weights = _widened(sums), _widened(totals.transpose(0, 2, 1))
    weights[weights.min(axis=2) < _LEAST_COVER * 4 * hop**2] = np.nan
    for i in range(n_dilations + 1):
        features[..., i * count : (i + 1) * count] /= weights[..., i, None]
    return features


def _widened(sums: Any) -> Any:
    """Turn sums over triangles two hops wide, less the two halves at the ends, into four hops."""
    pairs = sums[:, 2:-1] + sums[:, 1:-2]
    return pairs[:, 1:] + pairs[:, :-1]
