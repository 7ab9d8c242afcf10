"""Cutting recordings into windows of evenly spaced samples."""

from collections import Counter
from collections.abc import Iterator, Sequence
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
from fastmix._io.long_arrays import ArrayBuilder, release, rows_after
from fastmix.sensors._recording import Floats, Integers, Recording
from fastmix.sensors._wear import unworn_periods

RATE = 50.0
_SHORTEST_WINDOW, _LONGEST_WINDOW = 0.5, 600.0
_FEWEST_SAMPLES, _SLOWEST_RATE = 5, 0.9
_SHORTEST_UNWORN = 60
_BLOCK = 1 << 16
_LABEL_BLOCK_SECONDS = 3600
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

    Examples
    --------
    >>> from fastmix.sensors import Windower, simulate_recording
    >>> windows = Windower(window=4).fit_transform([simulate_recording(61)])
    >>> windows.samples().shape  # axes, windows and samples
    (3, 29, 200)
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
        windows = sliding_window_view(self.signal, self.width, axis=1)[:, self.offsets[which]]
        release(self.signal)
        return np.ascontiguousarray(windows)


class Windower(TransformerMixin, BaseEstimator):
    """Merge recordings into one set of windows, none of which spans a gap, a pause or two files.

    Parameters
    ----------
    window : float, default=2.56
        A window's length in seconds, rounded to 0.04. A new one starts every half window.
    max_gap : float, default=0.5
        The longest step in time, in seconds, that is interpolated and not treated as a gap.
        It is raised to three steps for a recording slower than that.
    not_worn_after : float, optional
        The seconds without any movement that show a sensor to be lying unworn. Such time gets
        no windows. By default all time does.

    Examples
    --------
    >>> from fastmix.sensors import Windower, simulate_recording
    >>> windows = Windower(window=4).fit_transform([simulate_recording(61)])
    >>> len(windows.index), windows.width
    (29, 200)
    """

    not_worn_after: float | None = None  # A pickle may be older than this parameter.

    def __init__(
        self, window: float = 2.56, *, max_gap: float = 0.5, not_worn_after: float | None = None
    ) -> None:
        self.window = window
        self.max_gap = max_gap
        self.not_worn_after = not_worn_after

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Sequence[Recording], y: None = None) -> Self:
        """Return the windower, which learns nothing."""
        return self

    def transform(self, X: Sequence[Recording]) -> Windows:
        """Return the `Windows` of a list of recordings."""
        half = self._half_width()
        _check_alike(X)
        signal, offsets, starts, labels, owners = ArrayBuilder(3), [], [], [], []
        for recording in X:
            for rows in self._usable_stretches(recording, 2 * half):
                time = recording.time[rows]
                first = np.arange(0, _n_samples(time) - 2 * half + 1, half)
                offsets.append(len(signal) + first)
                starts.append(time[0] + first / RATE)
                labels.append(_majority(recording, rows, starts[-1], 2 * half / RATE))
                owners.append(recording.name)
                for block in _resampled(time, recording.acceleration[rows]):
                    signal.append(block)
        if not owners:
            raise ValueError(
                f"{X[0].name}: it never moves, so it seems not to have been worn. To analyse it "
                "anyway, give --not-worn-after 0."
            )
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
        return Windows(
            index, X[0].has_gravity, signal.finish().T, np.concatenate(offsets), 2 * half
        )

    def stretches(self, recording: Recording) -> list[slice]:
        """Return the rows of each part of a recording that has no gap or pause."""
        if not (isinstance(self.max_gap, Real) and self.max_gap >= 0):
            raise ValueError(f"max_gap must be 0 seconds or more, not {self.max_gap}.")
        time = recording.time
        longest = max(self.max_gap, 3 / (recording.rate or 1))
        gaps = rows_after(time, lambda steps: steps > longest)
        pauses = np.searchsorted(time, recording.pauses, side="right")
        edges = np.unique(np.r_[0, gaps, pauses, len(time)])
        return [slice(*pair) for pair in pairwise(edges)]

    def short_stretches(self, recording: Recording) -> list[slice]:
        """Return the rows of each stretch that is too short for a window."""
        stretches, width = self.stretches(recording), 2 * self._half_width()
        short = [rows for rows in stretches if _n_samples(recording.time[rows]) < width]
        release(recording.time)
        return short

    def unworn_periods(self, recording: Recording) -> Floats:
        """Return the start and end of each time that the sensor was not worn, as rows."""
        if not self.not_worn_after:
            return np.empty((0, 2))
        check_not_worn_after(self.not_worn_after)
        return unworn_periods(recording, self.not_worn_after)

    def _half_width(self) -> int:
        check_window(self.window)
        return round(self.window * RATE / 2)

    def _usable_stretches(self, recording: Recording, width: int) -> list[slice]:
        if recording.rate < max(_FEWEST_SAMPLES / self.window, _SLOWEST_RATE):
            raise ValueError(
                f"{recording.name}: {recording.rate:.2g} samples a second are too few for a "
                f"window of {self.window:g} s. {_remedy_for_rate(recording)}"
            )
        stretches, unworn = self.stretches(recording), self.unworn_periods(recording)
        worn = _outside(stretches, np.searchsorted(recording.time, unworn.ravel()))
        usable = [rows for rows in worn if _n_samples(recording.time[rows]) >= width]
        release(recording.time)
        if not usable and not len(unworn):
            longest = max(np.ptp(recording.time[rows]) for rows in stretches)
            raise ValueError(
                f"{recording.name}: it is too short for a window of {self.window:g} s: "
                f"its longest unbroken stretch lasts {longest:.2f} s."
                + " If its times are not seconds, give --time-unit."
                * int(recording.rate > 5000)
            )
        return usable


def check_window(seconds: Any) -> None:
    """Refuse a window that is too short or too long."""
    if not (isinstance(seconds, Real) and _SHORTEST_WINDOW <= float(seconds) <= _LONGEST_WINDOW):
        raise ValueError(
            f"The window must last {_SHORTEST_WINDOW:g} to {_LONGEST_WINDOW:g} seconds, "
            f"not {seconds}."
        )


def check_not_worn_after(seconds: Any) -> None:
    """Refuse a time without movement that is too short to show anything."""
    if seconds and not (isinstance(seconds, Real) and float(seconds) >= _SHORTEST_UNWORN):
        raise ValueError("The time after which a sensor is not worn must be a minute or more.")


def stretch_lengths(index: Any) -> Integers:
    """Return the number of windows in each run of one stretch."""
    stretch = index.get_level_values("stretch").to_numpy()
    return np.diff(np.r_[0, np.flatnonzero(np.diff(stretch)) + 1, len(stretch)])


def window_step(index: Any) -> float:
    """Return the seconds from one window to the next."""
    start, end = (index[:1].get_level_values(name)[0] for name in ("start", "end"))
    return round(float(end - start) / 2, 4)


def _outside(stretches: list[slice], bounds: Integers) -> list[slice]:
    """Return the parts of the stretches outside some ranges of rows, whose ends are `bounds`."""
    edges = np.unique(np.r_[0, [rows.stop for rows in stretches], bounds])
    is_inside = np.searchsorted(bounds, edges[:-1], side="right") % 2
    return [slice(*edges[part : part + 2]) for part in np.flatnonzero(is_inside == 0)]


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


def _remedy_for_rate(recording: Recording) -> str:
    if recording.rate >= _SLOWEST_RATE:
        return f"Give a longer window, with --window {np.ceil(_FEWEST_SAMPLES / recording.rate):g}."
    if recording.epoch is not None:
        return "Activities need a sample every second or faster."
    return "If its times are not seconds, give --time-unit or --rate."


def _n_samples(time: Floats) -> int:
    """Count the whole steps, so that a window ends no later than the last row."""
    return int((time[-1] - time[0]) * RATE + 1e-3)


def _resampled(time: Floats, values: Floats) -> Iterator[Floats]:
    """Yield the signal at RATE in blocks. A faster one is filtered first, against aliasing."""
    n_samples = _n_samples(time)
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
        even = [np.interp(grid, known, axis) for axis in signal.T]
        yield resample_poly(even, 1, factor, axis=1)[:, _FILTER_REACH:-_FILTER_REACH].T
        release(time, values)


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
    time, labels = recording.time[rows], recording.labels[rows]
    found = []
    for block in np.array_split(starts, 1 + int(np.ptp(starts) // _LABEL_BLOCK_SECONDS)):
        low, high = np.searchsorted(time, [block, block + length])
        high = np.maximum(high, low + 1)
        codes, names = require("pandas", "sensors").factorize(
            labels[low[0] : high[-1]], use_na_sentinel=False
        )
        names = np.array([name if isinstance(name, str) else "" for name in names], object)
        spans = zip(low - low[0], high - low[0], strict=True)
        found.append(names[[np.bincount(codes[a:b]).argmax() for a, b in spans]])
        release(time)
    return np.concatenate(found)
