"""Mending a table's rows into one signal, with a note of each change."""

from typing import Any

import numpy as np

from fastmix.sensors._recording import Floats, Source

# Times rounded more finely lose little by averaging, and those rounded more coarsely hide gaps.
_FINEST_ROUNDING, _COARSEST_ROUNDING = 0.09, 1.01


def complete(rows: Any, columns: list[str], name: str, source: Source) -> Any:
    """Return the rows that have a value in each of `columns`."""
    incomplete = np.logical_or.reduce([rows[column].isna() for column in columns])
    if len(rows) - incomplete.sum() < 2:
        raise ValueError(f"{name}: it has fewer than two rows with a time and all three axes.")
    if not incomplete.any():
        return rows
    source.notes.append(f"Rows left out for an empty time or axis: {incomplete.sum():,}.")
    return rows[~incomplete]


def in_order(rows: Any, when: str, name: str, source: Source) -> Any:
    """Return the rows in order of time."""
    time = rows[when].to_numpy()
    backwards = np.flatnonzero(time[1:] < time[:-1])
    if not len(backwards):
        return rows
    order = np.argsort(time, kind="stable")
    # Sorting mends rows that came late, but would shuffle two recordings that share a clock.
    if np.count_nonzero(np.abs(np.diff(order)) > 50) > 20 + len(backwards) * 3:
        worst = backwards[np.argmax(time[backwards] - time[backwards + 1])] + 1
        raise ValueError(
            f"{name}: it is ambiguous: time starts again at line {rows.index[worst]}. "
            "Save each recording as its own file."
        )
    source.notes.append(f"Sorted by time; steps that went backwards: {len(backwards):,}.")
    return rows.iloc[order]


def refuse_if_interleaved(origins: Any, name: str) -> None:
    """Refuse rows that alternate between the sensors or people in a categorical column."""
    codes = origins.cat.codes[origins != ""].to_numpy()
    if np.count_nonzero(np.diff(codes)) > 20 + len(origins.cat.categories):
        raise ValueError(
            f"{name}: it is ambiguous: its rows alternate between values of {origins.name!r}. "
            "Save each one's rows as a file of its own."
        )


def unrounded(time: Floats, name: str, source: Source) -> Floats:
    """Spread rows evenly within their time, if times were rounded so that most are shared."""
    if np.count_nonzero(time[1:] != time[:-1]) >= len(time) / 2:
        return time
    firsts = np.flatnonzero(np.diff(time, prepend=-np.inf))
    counts, steps = np.diff(firsts, append=len(time)), np.diff(time[firsts])
    step = np.median(steps) if len(steps) else np.inf
    if step < _FINEST_ROUNDING:
        return time
    if step > _COARSEST_ROUNDING:
        raise ValueError(
            f"{name}: {counts.max():,} rows share one time, as when a spreadsheet rounds it. Save "
            "the times with all their digits or, if they are not seconds, give --time-unit."
        )
    # The first and last time of a stretch are only partly filled.
    opens, closes = np.r_[True, steps > 1.5 * step], np.r_[steps > 1.5 * step, True]
    slots = np.where(opens | closes, np.maximum(counts, np.median(counts)), counts)
    spacing = np.minimum(np.r_[steps, step], step) / slots
    place = np.arange(len(time)) - np.repeat(firsts - opens * (slots - counts), counts)
    source.notes.append(f"Times are rounded to {step:.2g} s; rows were spread evenly within each.")
    return time + place * np.repeat(spacing, counts)
