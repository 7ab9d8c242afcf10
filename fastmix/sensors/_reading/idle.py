"""Finding the filler that is exported for the time when a device sleeps.

A resting ActiGraph stops sampling, and its exports repeat the last value or write zeros. A sensor
that is sampling flickers, even on a table, unless its steps are very coarse.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastmix._io.long_arrays import pieces
from fastmix.sensors._reading.samples import Samples
from fastmix.sensors._recording import Floats

_SHORTEST_REPEAT = 10.0  # seconds
_SHORTEST_ZEROS = 0.5  # Seconds. With gravity, not even a fall gives exact zeros.
_FEWEST_ROWS = 10
# Sensors with 64 steps to a g hold one value for minutes on a sleeping person.
_COARSE_STEP = 1 / 80

# Takes the values that runs repeat, and the runs' seconds.
IsFiller = Callable[[Floats, Floats], NDArray[np.bool_]]


def drop_repeats(samples: Samples) -> None:
    """Drop long runs of one value. The unit need not be known, since filler would hide it."""
    step = _smallest_step(samples.values)
    if step == np.inf:
        samples.note("Every row has the same value, so the sensor may not have been working.")
        return

    def is_filler(values: Floats, seconds: Floats) -> NDArray[np.bool_]:
        size = np.linalg.norm(values, axis=1)
        return (seconds >= _SHORTEST_REPEAT) & ((size == 0) | (step < _COARSE_STEP * size))

    _drop_runs(samples, is_filler)


def drop_zeros(samples: Samples) -> None:
    """Drop short runs of zeros too, from a signal that is known to include gravity."""
    _drop_runs(samples, lambda values, seconds: (seconds >= _SHORTEST_ZEROS) & ~values.any(axis=1))


def note_idle(samples: Samples) -> None:
    """Say how long the device was idle, if it ever was."""
    if samples.idle:
        minutes = sum(end - start for start, end in samples.idle) / 60
        samples.note(
            "Periods left out as idle, when the device slept or repeated one value: "
            f"{len(samples.idle):,} ({minutes:,.1f} min in all)."
        )


def _smallest_step(values: Floats) -> float:
    for rows in pieces(values, overlap=1):
        steps = np.abs(np.diff(values[rows], axis=0))
        if steps.any():
            return float(steps[steps > 0].min())
    return np.inf


def _drop_runs(samples: Samples, is_filler: IsFiller) -> None:
    time, values = samples.time, samples.values
    runs: list[tuple[int, int]] = []
    unfinished = 0
    for rows in pieces(time, values, overlap=1):
        x, y, z = (values[rows][1:] != values[rows][:-1]).T
        edges = np.r_[unfinished, rows.start + 1 + np.flatnonzero(x | y | z)]
        if rows.stop == len(time):
            edges = np.r_[edges, len(time)]
        long = np.flatnonzero(np.diff(edges) >= _FEWEST_ROWS)
        firsts, stops = edges[long], edges[long + 1]
        filler = is_filler(values[firsts], time[stops - 1] - time[firsts])
        runs += zip(firsts[filler], stops[filler], strict=True)
        unfinished = edges[-1]
    if not runs:
        return
    keep = np.ones(len(time), bool)
    for first, stop in runs:
        keep[first:stop] = False
        samples.idle.append((float(time[first]), float(time[stop - 1])))
    if np.count_nonzero(keep) < 2:
        raise ValueError(f"{samples.name}: it holds only repeated values, as an idle device gives.")
    samples.keep(keep)
