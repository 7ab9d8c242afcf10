"""Cutting recordings into windows of evenly spaced samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.signal import resample_poly
from sklearn.base import BaseEstimator, TransformerMixin

from fastmix._extras import require
from fastmix.sensors._recording import Floats, Integers, Recording

RATE = 50.0
_SHORTEST_WINDOW, _LONGEST_WINDOW = 0.5, 600.0
_FEWEST_SAMPLES, _SLOWEST_RATE = 5, 0.9
_BLOCK = 1 << 16
_FILTER_REACH = 10  # resample_poly looks this many output samples to each side.


@dataclass(frozen=True, eq=False)
class Windows:
    """Windows that overlap by half, over a signal resampled to 50 Hz.

    Attributes
    ----------
    index : pandas.MultiIndex
        Each window's ``recording``, ``stretch``, ``start``, ``end`` and ``label``. A stretch is
        a part of one recording with no gap or pause. Times are the recording's own. The label
        is the one on most of the window's rows, or "".
    has_gravity : bool
        Whether the signal includes gravity.
    signal : ndarray of shape (3, n_samples)
        The stretches, end to end.
    offsets : ndarray of int
        Where each window starts in `signal`.
    width : int
        Samples in a window.
    """

    index: Any
    has_gravity: bool
    signal: Floats
    offsets: Integers
    width: int

    def __len__(self) -> int:
        return len(self.offsets)

    def samples(self, which: slice = slice(None)) -> Floats:
        """Return a copy of some windows, with shape (3, n_windows, width)."""
        return sliding_window_view(self.signal, self.width, axis=1)[:, self.offsets[which]]


class Windower(TransformerMixin, BaseEstimator):
    """Merge recordings into one set of windows, none of which spans a gap, a pause or two files.

    Parameters
    ----------
    window : float, default=2.56
        A window's length in seconds, rounded to 0.04. A new one starts every half window.
    max_gap : float, default=0.5
        The longest step in time, in seconds, that is interpolated and not treated as a gap.
        It is raised to three steps for a recording slower than that.
    """

    def __init__(self, window: float = 2.56, *, max_gap: float = 0.5) -> None:
        self.window = window
        self.max_gap = max_gap

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Sequence[Recording], y: None = None) -> Self:
        """Return the windower, which learns nothing."""
        return self

    def transform(self, X: Sequence[Recording]) -> Windows:
        """Return the `Windows` of a list of recordings."""
        half = self._half_width()
        _check_alike(X)
        pieces, offsets, starts, labels, owners = [], [], [], [], []
        filled = 0
        for recording in X:
            for rows in self._usable_stretches(recording, 2 * half):
                time = recording.time[rows]
                piece = _resample(time, recording.acceleration[rows])
                first = np.arange(0, piece.shape[1] - 2 * half + 1, half)
                pieces.append(piece)
                offsets.append(filled + first)
                starts.append(time[0] + first / RATE)
                labels.append(_majority(recording, rows, starts[-1], 2 * half / RATE))
                owners.append(recording.name)
                filled += piece.shape[1]
        stretch = np.repeat(np.arange(len(starts)), [len(part) for part in starts])
        start = np.concatenate(starts)
        levels = {
            "recording": np.array(owners, object)[stretch],
            "stretch": stretch,
            "start": start,
            "end": start + 2 * half / RATE,
            "label": np.concatenate(labels),
        }
        pandas = require("pandas", "sensors")
        index = pandas.MultiIndex.from_arrays(list(levels.values()), names=list(levels))
        signal = np.concatenate(pieces, axis=1)
        return Windows(index, X[0].has_gravity, signal, np.concatenate(offsets), 2 * half)

    def stretches(self, recording: Recording) -> list[slice]:
        """Return the rows of each part of a recording that has no gap or pause."""
        time = recording.time
        longest = max(self.max_gap, 3 / (recording.rate or 1))
        gaps = np.flatnonzero(np.diff(time) > longest) + 1
        pauses = np.searchsorted(time, recording.pauses, side="right")
        edges = np.unique(np.r_[0, gaps, pauses, len(time)])
        return [slice(*pair) for pair in pairwise(edges)]

    def _half_width(self) -> int:
        if not (
            isinstance(self.window, Real) and _SHORTEST_WINDOW <= self.window <= _LONGEST_WINDOW
        ):
            raise ValueError(
                f"The window must last {_SHORTEST_WINDOW:g} to {_LONGEST_WINDOW:g} seconds, "
                f"not {self.window}."
            )
        return round(self.window * RATE / 2)

    def _usable_stretches(self, recording: Recording, width: int) -> list[slice]:
        if recording.rate < max(_FEWEST_SAMPLES / self.window, _SLOWEST_RATE):
            raise ValueError(
                f"{recording.name}: {recording.rate:.2g} samples a second are too few for a "
                f"window of {self.window:g} s. If its times are not seconds, give --time-unit."
            )
        stretches = self.stretches(recording)
        usable = [rows for rows in stretches if _n_samples(recording.time[rows]) >= width]
        if not usable:
            longest = max(np.ptp(recording.time[rows]) for rows in stretches)
            raise ValueError(
                f"{recording.name}: it is too short for a window of {self.window:g} s: "
                f"its longest unbroken stretch lasts {longest:.2f} s."
                + " If its times are not seconds, give --time-unit."
                * int(recording.rate > 5000)
            )
        return usable


def stretch_lengths(index: Any) -> Integers:
    """Return the number of windows in each run of one stretch."""
    stretch = index.get_level_values("stretch").to_numpy()
    return np.diff(np.r_[0, np.flatnonzero(np.diff(stretch)) + 1, len(stretch)])


def _check_alike(recordings: Sequence[Recording]) -> None:
    if not isinstance(recordings, Sequence) or not all(
        isinstance(r, Recording) for r in recordings
    ):
        raise ValueError("Expected a list of recordings, as read_recordings returns.")
    if not recordings:
        raise ValueError("There are no recordings.")
    name, count = Counter(recording.name for recording in recordings).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} recordings are named {name!r}. Give each its own name.")
    kinds = {recording.has_gravity: recording.name for recording in reversed(recordings)}
    if len(kinds) > 1:
        raise ValueError(
            f"{kinds[True]} includes gravity and {kinds[False]} does not. Analyse them separately."
        )


def _n_samples(time: Floats) -> int:
    """Count the whole steps, so that a window ends no later than the last row."""
    return int((time[-1] - time[0]) * RATE + 1e-3)


def _resample(time: Floats, values: Floats) -> Floats:
    """Return a (3, n) signal at RATE. A faster one is filtered first, against aliasing."""
    n_samples = _n_samples(time)
    resampled = np.empty((3, n_samples))
    for first in range(0, n_samples, _BLOCK):
        last = min(first + _BLOCK, n_samples)
        span = np.array([first - _FILTER_REACH, last + _FILTER_REACH])
        low, high = np.searchsorted(time, time[0] + span / RATE)
        rows = slice(max(low - 1, 0), high + 1)
        known, signal = _average_repeats(time[rows] - time[0], values[rows])
        # The rate may change along the way, so go by the busiest second.
        busiest = np.bincount((known - known[0]).astype(np.intp)).max()
        factor = int(np.clip(np.ceil(busiest / RATE - 0.1), 1, 40))
        grid = np.arange(span[0] * factor, span[1] * factor) / (RATE * factor)
        for axis in range(3):
            even = np.interp(grid, known, signal[:, axis])
            kept = resample_poly(even, 1, factor)[_FILTER_REACH:-_FILTER_REACH]
            resampled[axis, first:last] = kept
    return resampled


def _average_repeats(time: Floats, values: Floats) -> tuple[Floats, Floats]:
    firsts = np.flatnonzero(np.diff(time, prepend=-np.inf))
    if len(firsts) == len(time):
        return time, values
    counts = np.diff(firsts, append=len(time))
    return time[firsts], np.add.reduceat(values, firsts) / counts[:, None]


def _majority(
    recording: Recording, rows: slice, starts: Floats, length: float
) -> NDArray[np.object_]:
    """Return the label that covers most rows of each window."""
    if recording.labels is None:
        return np.full(len(starts), "", object)
    codes, names = require("pandas", "sensors").factorize(
        recording.labels[rows], use_na_sentinel=False
    )
    names = np.array([name if isinstance(name, str) else "" for name in names], object)
    low, high = np.searchsorted(recording.time[rows], [starts, starts + length])
    return names[
        [np.bincount(codes[a : max(b, a + 1)]).argmax() for a, b in zip(low, high, strict=True)]
    ]
