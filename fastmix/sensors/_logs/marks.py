"""What marks each state of a log: its channels' levels, spreads and rhythms."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from fastmix.sensors._logs.grid import Log
from fastmix.sensors._recording import Floats, Integers

_RHYTHM_ROWS, _RHYTHM_STAYS, _FEWEST_CYCLES, _RHYTHM_SHARE = 4096, 8, 4, 0.3
_MARKED_LEVEL, _MARKED_SPREAD, _MOST_MARKS = 0.5, 1.5, 3


class Moments:
    """Sums up each state's readings in each channel, about a `pivot` that keeps their digits."""

    def __init__(self, n_states: int, pivot: Floats) -> None:
        self._pivot, self._sums = pivot, np.zeros((3, n_states, len(pivot)))

    def add(self, rows: Floats, states: Integers) -> None:
        """Take some rows, with their states."""
        for channel, values in enumerate((rows - self._pivot).T):
            known = ~np.isnan(values)
            own, values = states[known], values[known]
            for power, terms in enumerate((None, values, values * values)):
                self._sums[power, :, channel] += np.bincount(own, terms, self._sums.shape[1])

    def finish(self) -> tuple[Floats, Floats, Floats]:
        """Return the counts, means and deviations, by state and channel. NaN is for none."""
        counts, sums, squares = self._sums
        n = np.where(counts > 0, counts, np.nan)
        return counts, self._pivot + sums / n, np.sqrt((squares / n - (sums / n) ** 2).clip(0))


class Marks(NamedTuple):
    """Arrays by state and channel."""

    counts: Floats
    means: Floats
    deviations: Floats
    periods: Floats  # in rows; NaN without a clear rhythm

    def contrasts(self) -> tuple[Floats, Floats]:
        """Return each state's level against the others', in deviations, and its spread's ratio."""
        counts, means = self.counts, np.nan_to_num(self.means)
        variances = np.nan_to_num(self.deviations) ** 2
        others = (counts.sum(axis=0) - counts).clip(1)
        other_means = ((counts * means).sum(axis=0) - counts * means) / others
        other_variances = ((counts * variances).sum(axis=0) - counts * variances).clip(0) / others
        floor = 1e-4 * (means - other_means) ** 2 + 1e-300
        levels = (means - other_means) / np.sqrt((variances + other_variances) / 2 + floor)
        spreads = np.sqrt((variances + floor) / (other_variances + floor))
        is_known = (counts > 0) & (counts < counts.sum(axis=0))
        return np.where(is_known, levels, 0), np.where(is_known, spreads, 1)

    def telling_channels(self) -> list[int]:
        """Return the channels, from the one in which the states differ most."""
        levels, spreads = self.contrasts()
        rhythms = np.log(np.nan_to_num(self.periods, nan=1.0)).std(axis=0).clip(max=1)
        strength = (
            np.abs(levels).max(axis=0) + np.abs(np.log(spreads)).max(axis=0).clip(max=1) + rhythms
        )
        return np.argsort(-strength, kind="stable").tolist()


def periods_of(log: Log, firsts: Integers, lengths: Integers) -> Floats:
    """Return each channel's period in some stays, in rows, or NaN if no one rhythm stands out."""
    longest = np.argsort(-lengths, kind="stable")[:_RHYTHM_STAYS]
    size = min(int(np.median(lengths[longest])), _RHYTHM_ROWS) if len(longest) else 0
    if size < 16 * _FEWEST_CYCLES:
        return np.full(log.values.shape[1], np.nan)
    longest = longest[lengths[longest] >= size]
    starts = firsts[longest] + (lengths[longest] - size) // 2
    pieces = np.array([log.values[start : start + size].T for start in starts])
    counts = np.isfinite(pieces).sum(axis=2, keepdims=True).clip(1)
    pieces = np.nan_to_num(pieces - np.nansum(pieces, axis=2, keepdims=True) / counts)
    power = np.square(np.abs(fft.rfft(pieces * np.hanning(size)))).sum(axis=0)
    periods = np.full(len(power), np.nan)
    for channel, own in enumerate(power):
        peak = int(own.argmax())
        near = np.arange(len(own))[max(peak - 2 - peak // 20, 0) : peak + 3 + peak // 20]
        if peak >= _FEWEST_CYCLES and own[near].sum() > _RHYTHM_SHARE * own.sum():
            periods[channel] = size / np.average(near, weights=own[near])
    return periods


def descriptions(log: Log, marks: Marks) -> list[str]:
    """Return a sentence for each state, on the few things that set it apart most."""
    levels, spreads = marks.contrasts()
    sentences = []
    for state, counts in enumerate(marks.counts):
        found = []
        for channel, name in enumerate(log.columns.channels):
            level, spread = levels[state, channel], np.log(spreads[state, channel])
            if abs(level) > _MARKED_LEVEL:
                rank = np.sum(marks.means[:, channel] < marks.means[state, channel])
                word = (
                    "low"
                    if not rank
                    else "high"
                    if rank == np.sum(marks.counts[:, channel] > 0) - 1
                    else "middling"
                )
                found.append(
                    (abs(level), f"{name} is {word} ({number_text(marks.means[state, channel])})")
                )
            elif abs(spread) > np.log(_MARKED_SPREAD):
                size = number_text(marks.deviations[state, channel])
                found.append(
                    (
                        min(abs(spread), 0.5),
                        f"{name} varies {'much' if spread > 0 else 'little'} (±{size})",
                    )
                )
            if np.isfinite(period := marks.periods[state, channel]):
                found.append((1.0, f"{name} repeats every {log.length_text(period * log.step)}"))
        strongest = [text for _, text in sorted(found, key=lambda mark: -mark[0])[:_MOST_MARKS]]
        if not counts.any():
            sentences.append("It does not occur in this log.")
        elif strongest:
            sentences.append("; ".join(strongest) + ".")
        elif np.count_nonzero(marks.counts.any(axis=1)) == 1:
            sentences.append("The log is steady: it has no other state.")
        else:
            sentences.append("Its level and spread are like the others', so see its close-up.")
    return sentences


def number_text(value: float) -> str:
    """Return a number to four digits, without an exponent unless it is extreme."""
    return (
        "none"
        if np.isnan(value)
        else f"{value:,.0f}"
        if 1e3 <= abs(value) < 1e15
        else f"{value:.4g}"
    )
