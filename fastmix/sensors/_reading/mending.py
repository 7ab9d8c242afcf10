"""Mending rows into one signal, with a note of each change."""

import numpy as np
from numpy.typing import NDArray

from fastmix._io.long_arrays import ArrayBuilder, pieces, release, rows_after
from fastmix.sensors._reading.samples import Samples
from fastmix.sensors._recording import Floats, Integers

# Times rounded more finely lose little by averaging, and those rounded more coarsely hide gaps.
_FINEST_ROUNDING, _COARSEST_ROUNDING = 0.09, 1.01
_FAR_ROWS = 50  # A row that sorting moves further than this did not merely come late.
_STRAY_CHANGES = 20


def put_in_order(samples: Samples) -> None:
    """Drop the rows that lack a time or an axis, and sort the rest by time."""
    sort_by_time(samples, _drop_incomplete(samples))


def sort_by_time(samples: Samples, complete: NDArray[np.bool_]) -> None:
    """Sort the rows by time. They are those of the file where `complete` is true."""
    time = samples.time
    backwards = rows_after(time, lambda steps: steps < 0)
    if not len(backwards):
        return
    order = np.argsort(time, kind="stable")
    # Sorting mends rows that came late, but would shuffle two recordings that share a clock.
    jumps = sum(
        np.count_nonzero(np.abs(np.diff(order[rows])) > _FAR_ROWS)
        for rows in pieces(order, overlap=1)
    )
    if jumps > _STRAY_CHANGES + 3 * len(backwards):
        worst = backwards[np.argmax(time[backwards - 1] - time[backwards])]
        row = np.flatnonzero(complete)[worst]
        place = f"line {np.concatenate(samples.lines)[row]}" if samples.lines else f"sample {row}"
        raise ValueError(
            f"{samples.name}: it is ambiguous: time starts again at {place}. "
            "Save each recording as its own file or, if summer time ended there, give --timezone."
        )
    samples.note(f"Sorted by time; steps that went backwards: {len(backwards):,}.")
    samples.time, samples.values = _reordered(time, order), _reordered(samples.values, order)
    samples.text = {heading: cells[order] for heading, cells in samples.text.items()}


def refuse_if_interleaved(samples: Samples, heading: str) -> None:
    """Refuse rows that alternate between the sensors or people in a column of text."""
    origins = samples.text[heading]
    codes = origins.codes[origins != ""]
    if np.count_nonzero(np.diff(codes)) > _STRAY_CHANGES + len(origins.categories):
        raise ValueError(
            f"{samples.name}: it is ambiguous: its rows alternate between values of {heading!r}. "
            "Save each one's rows as a file of its own."
        )


def spread_rounded_times(samples: Samples) -> None:
    """Spread rows evenly within their time, if times were rounded so that most are shared."""
    time = samples.time
    changes = sum(np.count_nonzero(np.diff(time[rows])) for rows in pieces(time, overlap=1))
    if changes >= len(time) / 2:
        return
    firsts = np.r_[0, rows_after(time, lambda steps: steps > 0)]
    counts, steps = np.diff(firsts, append=len(time)), np.diff(time[firsts])
    step = np.median(steps) if len(steps) else np.inf
    if step < _FINEST_ROUNDING:
        return
    if step > _COARSEST_ROUNDING:
        raise ValueError(
            f"{samples.name}: {counts.max():,} rows share one time, as when a spreadsheet rounds "
            "it. Save the times with all their digits or, if they are not seconds, give "
            "--time-unit."
        )
    # The first and last time of a stretch are only partly filled.
    opens, closes = np.r_[True, steps > 1.5 * step], np.r_[steps > 1.5 * step, True]
    slots = np.where(opens | closes, np.maximum(counts, np.median(counts)), counts)
    spacing = np.minimum(np.r_[steps, step], step) / slots
    origins = firsts - opens * (slots - counts)
    for rows in pieces(time):
        numbers = np.arange(rows.start, rows.stop)
        group = np.searchsorted(firsts, numbers, side="right") - 1
        time[rows] += (numbers - origins[group]) * spacing[group]
    samples.note(f"Times are rounded to {step:.2g} s; rows were spread evenly within each.")


def _drop_incomplete(samples: Samples) -> NDArray[np.bool_]:
    """Return which rows were kept."""
    complete = np.empty(len(samples.time), bool)
    for rows in pieces(samples.time, samples.values):
        x, y, z = samples.values[rows].T
        complete[rows] = ~np.isnan(samples.time[rows] + x + y + z)
    n_complete = np.count_nonzero(complete)
    if n_complete < 2:
        empty = [
            name for name, _, n_missing in samples.source.columns if n_missing == len(complete)
        ]
        cause = f"column {empty[0]!r} is empty" if empty else "it has fewer than two complete rows"
        raise ValueError(f"{samples.name}: {cause}.")
    if n_complete < len(complete):
        samples.note(f"Rows left out for an empty time or axis: {len(complete) - n_complete:,}.")
        samples.keep(complete)
    return complete


def _reordered(array: Floats, order: Integers) -> Floats:
    reordered = ArrayBuilder(*array.shape[1:])
    for rows in pieces(order):
        reordered.append(array[order[rows]])
        release(array)
    return reordered.finish()
