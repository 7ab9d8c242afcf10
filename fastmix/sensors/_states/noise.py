"""Telling kinds of noise apart: white, wandering, oscillating, or the flicker of a last digit."""

import numpy as np
from scipy import fft

from fastmix.sensors._recording import Floats

_JUMPLESS_SHARE, _WANDERING = 0.7, 1.25  # A random walk goes 1.41 times as far in two steps.
_SPECTRUM_ROWS, _MOST_SPECTRA, _BAND_REACH, _PEAK_SHARE = 512, 64, 8, 0.05
_CORRELATED_ROWS, _LAGS, _REBOUND = 1 << 14, 256, 0.1
_FLICKERING_SHARE, _RESTING_SHARE = 0.25, 0.5


def wanders(points: Floats) -> bool:
    """Return whether, jumps aside, any channel moves farther in two steps than in one."""
    values = np.ascontiguousarray(points.T)
    kept = int(_JUMPLESS_SHARE * (len(points) - 2))
    one, two = (
        np.partition(np.abs(values[:, 2:] - before), kept)[:, :kept].sum(axis=1)
        for before in (values[:, 1:-1], values[:, :-2])
    )
    return bool((two > _WANDERING * one).any())


def oscillates(points: Floats) -> bool:
    """Return whether most channels do. Under noise and drift, power and correlation only fall."""
    if len(points) < 64:
        return False
    values = np.ascontiguousarray(points.T)
    return _peak_share(values) > _PEAK_SHARE or _rebound(values) > _REBOUND


def rests(points: Floats) -> bool:
    """Return whether most channels that vary stay at one exact value, as appliances' meters do."""
    at_rest = np.mean(points == np.median(points, axis=0), axis=0)
    varying = at_rest[at_rest < 1]
    return bool(2 * np.count_nonzero(varying > _RESTING_SHARE) > len(varying))


def flickering_step(values: Floats) -> float:
    """Return a channel's least step, if much of its movement is that step and straight back."""
    steps = np.diff(values)
    sizes = np.abs(steps[steps != 0])
    if not len(sizes):
        return 0.0
    are_undone = (steps[1:] == -steps[:-1]) & (np.abs(np.abs(steps[1:]) / sizes.min() - 1) < 0.1)
    return sizes.min() if are_undone.sum() > _FLICKERING_SHARE * len(sizes) else 0.0


def _peak_share(values: Floats) -> float:
    """Return the share of the power that rises above a lower frequency's, by more than chance.

    It shows a rhythm that comes and goes, as walking does.
    """
    n_rows = values.shape[1]
    size = min(_SPECTRUM_ROWS, n_rows // 4)
    starts = np.linspace(0, n_rows - size, min(2 * n_rows // size, _MOST_SPECTRA)).astype(np.intp)
    pieces = values[:, starts[:, None] + np.arange(size)]
    pieces -= pieces.mean(axis=2, keepdims=True)
    power = np.square(np.abs(fft.rfft(pieces * np.hanning(size)))).mean(axis=1)[:, 1:]
    # The floor is the least so far of the power in narrow bands, each at the top of its error bar.
    bins = np.arange(power.shape[1])
    reach = np.minimum(bins // 4, _BAND_REACH)
    first, stop = bins - reach, np.minimum(bins + reach + 1, len(bins))
    sums = np.pad(power.cumsum(axis=1), ((0, 0), (1, 0)))
    bands = (sums[:, stop] - sums[:, first]) / (stop - first)
    floor = np.minimum.accumulate(bands * (1 + 12 / np.sqrt(len(starts) * (stop - first))), axis=1)
    shares = (power - floor).clip(0).sum(axis=1) / (power.sum(axis=1) + 1e-12)
    return np.median(shares) - 4 / np.sqrt(n_rows)


def _rebound(values: Floats) -> float:
    """Return how far the autocorrelation rises from an earlier low, by more than chance.

    It shows a shape that repeats, even if its power is spread over many harmonics.
    """
    values = values[:, :_CORRELATED_ROWS]
    n_rows = values.shape[1]
    size = fft.next_fast_len(n_rows + _LAGS, real=True)
    power = np.square(np.abs(fft.rfft(values - values.mean(axis=1, keepdims=True), size)))
    covariance = fft.irfft(power, size)[:, : min(_LAGS, n_rows // 10)]
    rises = (covariance - np.minimum.accumulate(covariance, axis=1)).max(axis=1)
    return np.median(rises / (covariance[:, 0] + 1e-12)) - 5 / np.sqrt(n_rows)
