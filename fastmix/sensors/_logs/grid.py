"""Putting a log's rows on a regular grid, in unbroken stretches."""

from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from pathlib import Path

import numpy as np

from fastmix._io.long_arrays import ArrayBuilder, pieces, release, rows_after
from fastmix.sensors._clock import duration_text
from fastmix.sensors._logs.columns import Choice
from fastmix.sensors._reading.samples import Samples
from fastmix.sensors._recording import Floats, Integers, Source

GAP_STEPS = 10  # A longer wait between rows, in usual steps, ends a stretch.
MOST_STRETCHES, MOST_YEARS = 100_000, 200

_NEAR = 0.75  # In steps. A point of the grid with no reading so near is a lost reading.
_GRID_ROWS = 1 << 17
_YEAR = 365.25 * 86400


@dataclass(eq=False)
class Log:
    """Evenly spaced rows, in stretches that start at `starts` and have `lengths` rows.

    `Recording` describes the attributes that it shares. If not `is_timed`, a step is one row.
    """

    name: str
    values: Floats
    columns: Choice
    source: Source
    step: float
    starts: Floats
    lengths: Integers
    epoch: float | None = None
    timezone: tzinfo | None = None
    is_timed: bool = True

    @cached_property
    def firsts(self) -> Integers:
        """The first row of each stretch."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def ends(self) -> Floats:
        """When each stretch's last row ends."""
        return self.starts + self.step * self.lengths

    def stretch_of(self, rows: Integers) -> Integers:
        """Return the stretch that each row lies in."""
        return np.searchsorted(self.firsts, rows, side="right") - 1

    def times_of(self, rows: Integers) -> Floats:
        """Return the rows' times."""
        stretch = self.stretch_of(rows)
        return self.starts[stretch] + self.step * (rows - self.firsts[stretch])

    def rows_at(self, times: Floats) -> Integers:
        """Return the first row from each time on."""
        stretch = (np.searchsorted(self.starts, times, side="right") - 1).clip(0)
        within = np.ceil((times - self.starts[stretch]) / self.step - 1e-3)
        return self.firsts[stretch] + within.clip(0, self.lengths[stretch]).astype(np.intp)

    def length_text(self, seconds: float) -> str:
        """Return a length of time as people say it, or as rows."""
        if not self.is_timed:
            return f"{seconds:,.0f} row{'s' * (round(seconds) != 1)}"
        return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else duration_text(seconds)


def usual_step(samples: Samples) -> float:
    """Return the seconds from row to row, allowing for jitter, bursts and a few lost rows."""
    time = samples.time
    parts = list(pieces(time, overlap=1))
    steps = []
    for rows in parts[:: 1 + len(parts) // 8]:
        steps.append(np.diff(time[rows]))
        release(time)
    moving = np.concatenate(steps)
    moving = moving[moving > 0]
    if not len(moving):
        raise ValueError(f"{samples.name}: all its rows have the same time.")
    median = float(np.quantile(moving, 0.5, method="lower"))
    if np.mean(np.abs(moving / median - 1) < 0.5) < 0.6:
        return float(moving[moving <= 2 * np.quantile(moving, 0.99)].mean())
    seconds = count = 0.0
    for rows in pieces(time, overlap=1):
        own = np.diff(time[rows])
        own = own[own <= GAP_STEPS * median]
        seconds, count = seconds + own.sum(), count + np.round(own / median).sum()
    # A round number will do if it keeps the grid within half a step of the rows.
    tidy = float(f"{seconds / count:.3g}")
    return tidy if abs(seconds / tidy - count) < 0.5 else seconds / count


def on_grid(samples: Samples, columns: Choice, step: float) -> Log:
    """Give each point of a grid the nearest reading. Interpolating would smooth unevenly."""
    time = samples.time
    if (years := (time[-1] - time[0]) / _YEAR) > MOST_YEARS:
        raise ValueError(
            f"{samples.name}: its times span {years:,.0f} years, and the most is {MOST_YEARS}. "
            "Mend any stray time or, if they are not seconds, give --time-unit."
        )
    breaks = rows_after(time, lambda steps: steps > GAP_STEPS * step)
    if len(breaks) >= MOST_STRETCHES:
        raise ValueError(
            f"{samples.name}: it has {len(breaks):,} gaps of over {GAP_STEPS} usual steps, and "
            f"the most is {MOST_STRETCHES - 1:,}. Resample it to even times first."
        )
    starts, lasts = _taken(time, np.r_[0, breaks]), _taken(time, np.r_[breaks, len(time)] - 1)
    lengths = np.round((lasts - starts) / step).astype(np.intp) + 1
    log = Log(
        Path(samples.name).name, samples.values, columns, samples.source, step, starts, lengths
    )
    log.epoch, log.timezone = samples.epoch, samples.zone

    values, n_rows, n_lost = ArrayBuilder(samples.values.shape[1]), int(lengths.sum()), 0
    size = max(min(_GRID_ROWS, _GRID_ROWS * n_rows // len(time)), 1)
    for first in range(0, n_rows, size):
        grid = log.times_of(np.arange(first, min(first + size, n_rows)))
        low, high = np.searchsorted(time, [grid[0] - step, grid[-1] + step])
        around = slice(max(low - 1, 0), high + 1)
        near = time[around]
        nearest = np.searchsorted((near[1:] + near[:-1]) / 2, grid)
        block = samples.values[around][nearest]
        is_lost = np.abs(near[nearest] - grid) > _NEAR * step
        block[is_lost] = np.nan
        n_lost += int(is_lost.sum())
        values.append(block)
        release(time, samples.values)
    log.values = values.finish()

    if len(breaks):
        gaps = log.length_text((starts[1:] - log.ends[:-1]).sum())
        samples.note(f"Gaps, which no segment spans: {len(breaks):,} ({gaps} in all).")
    if n_lost:
        samples.note(f"Steps without a row, taken as lost readings: {n_lost:,}.")
    if (n_spare := len(time) - n_rows + n_lost) > 0:
        samples.note(f"Rows left out for sharing a step with another: {n_spare:,}.")
    return log


def _taken(array: Floats, rows: Integers) -> Floats:
    """Return some rows of a long array, without keeping the pages around all of them in memory."""
    parts = []
    for some in np.array_split(rows, 1 + len(rows) // 256):
        parts.append(array[some])
        release(array)
    return np.concatenate(parts)
