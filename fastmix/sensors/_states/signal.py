"""A log's rows as the models read them: standardised, in bounded pieces, with NaN for the lost."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from fastmix._io.long_arrays import release
from fastmix.sensors._recording import Floats, Integers

LONGEST_BRIDGE = 8  # Rows. So few lost readings in a row are interpolated.

_SCALED_ROWS, _SCALED_STRETCH = 1 << 18, 256
_LEAST_COMPLETE_SHARE = 0.25
_FARTHEST = 1e6  # Deviations. Squares of this still fit in float32.

Span = tuple[int, int]


@dataclass(frozen=True)
class Scaling:
    """The columns that are used, with the centre and the unit of each."""

    channels: Integers
    centres: Floats
    scales: Floats


@dataclass(frozen=True)
class Signal:
    """Rows that may lie on disk, in sequences that lie between `bounds`."""

    X: Any
    bounds: Integers
    scaling: Scaling

    @property
    def sequences(self) -> list[Span]:
        """The first row of each sequence, and the row after its last."""
        return list(pairwise(self.bounds.tolist()))

    def read(self, sequence: Span, first: int, stop: int) -> Floats:
        """Return some rows, counted from a sequence's start. It is mirrored at its ends."""
        n_rows = sequence[1] - sequence[0]
        before, after = max(-first, 0), max(stop - n_rows, 0)
        # A mirror image may need more rows than were asked for, and so may a bridge.
        low = max(min(first, n_rows - after - 1) - LONGEST_BRIDGE, 0)
        high = min(max(stop, before + 1) + LONGEST_BRIDGE, n_rows)
        rows = self.X[sequence[0] + low : sequence[0] + high].take(self.scaling.channels, axis=1)
        release(self.X)
        if np.isinf(rows).any():
            raise ValueError("X holds an infinite value. Mark a lost reading with NaN.")
        rows = np.subtract(rows, self.scaling.centres, dtype=np.float64)
        rows /= self.scaling.scales
        _bridge(rows)
        if before or after:
            rows = np.pad(rows, ((before, after), (0, 0)), "reflect")
        return rows[first + before - low : stop + before - low]

    def standardised(self, sequence: Span, first: int, stop: int) -> Floats:
        """Return what `read` does, with absurd values cut short."""
        rows = self.read(sequence, first, stop)
        return rows.clip(-_FARTHEST, _FARTHEST, out=rows)

    def sample(self, most_rows: int, stretch_rows: int) -> list[tuple[Span, int, int]]:
        """Return the arguments of `read` for all the rows, or for stretches from all over them."""
        sequences = self.sequences
        if self.bounds[-1] <= most_rows:
            return [(sequence, 0, sequence[1] - sequence[0]) for sequence in sequences]
        starts, stops = np.transpose(sequences)
        counts = -(-(stops - starts) // stretch_rows)
        firsts, total = np.cumsum(counts) - counts, counts.sum()
        wanted = max(int(total * most_rows / self.bounds[-1]), 1)
        # One from each equal part, at a random place, since even steps could match a daily cycle.
        places = (np.arange(wanted) + np.random.default_rng(0).random(wanted)) * total / wanted
        chosen = np.unique(places.astype(np.intp))
        owners = np.searchsorted(firsts, chosen, side="right") - 1
        offsets = (chosen - firsts[owners]) * stretch_rows
        ends = np.minimum(offsets + stretch_rows, (stops - starts)[owners])
        return list(
            zip([sequences[i] for i in owners], offsets.tolist(), ends.tolist(), strict=True)
        )


def scaled_signal(X: Any, bounds: Integers) -> Signal:
    """Return a signal whose channels have a mean of zero and a deviation of one, spikes aside."""
    width = X.shape[1]
    raw = Signal(X, bounds, Scaling(np.arange(width), np.zeros(width), np.ones(width)))
    rows = np.vstack([raw.read(*part) for part in raw.sample(_SCALED_ROWS, _SCALED_STRETCH)])
    channels = _usable_channels(np.isnan(rows))
    centres, scales = np.transpose([_centre_and_scale(rows[:, channel]) for channel in channels])
    return replace(raw, scaling=Scaling(channels, centres, scales))


def complete(rows: Floats) -> Floats:
    """Return the rows that have every value."""
    lost = np.isnan(rows).any(axis=1)
    return rows[~lost] if lost.any() else rows


def block_means(rows: Floats, size: int) -> Floats:
    """Return the means of blocks of rows, which are NaN if half of a block is lost."""
    if size == 1:
        return rows
    blocks = rows[: len(rows) // size * size].reshape(-1, size, rows.shape[1])
    means = np.full(size, 1 / size, rows.dtype) @ blocks
    damaged = np.isnan(means).any(axis=1)
    counts = np.isfinite(blocks[damaged]).sum(axis=1)
    means[damaged] = np.nansum(blocks[damaged], axis=1) / np.where(
        2 * counts > size, counts, np.nan
    )
    return means


def range_without_spikes(values: Floats) -> tuple[float, float]:
    """Return bounds a little beyond the extremes that a channel holds for three rows."""
    a, b, c = values[:-2], values[1:-1], values[2:]
    if len(a):
        ends = np.maximum(np.maximum(a, b), c).min(), np.minimum(np.minimum(a, b), c).max()
        if margin := abs(ends[1] - ends[0]) / 4:
            return min(ends) - margin, max(ends) + margin
    return -np.inf, np.inf


def _bridge(rows: Floats) -> None:
    """Fill each short run of NaN with a straight line between the readings around it."""
    lost = np.isnan(rows)
    for channel in np.flatnonzero(lost.any(axis=0)):
        known, gaps = np.flatnonzero(~lost[:, channel]), np.flatnonzero(lost[:, channel])
        run_lengths = np.r_[np.inf, np.diff(known) - 1, np.inf][: len(known) + 1]
        gaps = gaps[run_lengths[np.searchsorted(known, gaps)] <= LONGEST_BRIDGE]
        if len(gaps):
            rows[gaps, channel] = np.interp(gaps, known, rows[known, channel])


def _usable_channels(lost: Any) -> Integers:
    """Leave out the channels that are most often lost, until enough rows have all the others."""
    lost = lost[~lost.all(axis=1)]
    if not len(lost):
        raise ValueError("X has no readings: its values are NaN.")
    order = np.argsort(lost.sum(axis=0), kind="stable")
    complete_shares = 1 - np.logical_or.accumulate(lost[:, order], axis=1).mean(axis=0)
    return np.sort(order[: max(np.sum(complete_shares >= _LEAST_COMPLETE_SHARE), 1)])


def _centre_and_scale(values: Floats) -> tuple[float, float]:
    values = values[~np.isnan(values)]
    values = values.clip(*range_without_spikes(values))
    low, width = values.min(), np.ptp(values)
    if not width:
        return low, abs(low) or 1.0
    shares = (values - low) / width  # whose squares neither overflow nor underflow
    return low + width * shares.mean(), width * shares.std()
