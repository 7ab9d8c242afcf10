"""Finding a table's times, and placing them on the calendar."""

import re
from contextlib import suppress
from datetime import UTC, tzinfo

import numpy as np

from fastmix._io.long_arrays import ArrayBuilder, pieces
from fastmix._tables import Table
from fastmix._tables.cells import TimeColumn, time_unit
from fastmix._tables.zones import find_zone
from fastmix.sensors._reading.options import Options
from fastmix.sensors._reading.samples import Samples, fixed_zone, offset_at
from fastmix.sensors._reading.tables import columns
from fastmix.sensors._reading.tables.signal_table import SignalTable
from fastmix.sensors._recording import Floats, Integers, is_unix_time

_DAY = 86400.0
_SPREADSHEET_EPOCH = -25569 * _DAY  # Day 0 of a spreadsheet is 30 December 1899.
SPREADSHEET_DAYS = (36526, 73051)  # The years 2000 to 2099.
_MOST_BLANK_LINES = 10
_STATED_RATE = re.compile(
    r"(?:rate|sampl\w* freq\w*)\W*?(?:(?P<unit>Hz)\W*)?(\d+(?:[.,]\d+)?)(?(unit)|\W*Hz)",
    re.IGNORECASE,
)


def stated_rate(table: Table) -> float | None:
    """Return the rate in Hz that the lines above the header give, if they give just one."""
    rates = {float(number.replace(",", ".")) for _, number in _STATED_RATE.findall(table.preamble)}
    return (rates.pop() or None) if len(rates) == 1 else None


def time_column(signal: SignalTable, options: Options) -> str | None:
    """Return the column of times, or None if the rows are to be timed by a rate."""
    table = signal.table
    if options.time_column:
        # Among several files, some may have the column and others need the rate.
        if (signal.rate or options.rate) and not table.find(options.time_column):
            return None
        return columns.named_column(table, options.time_column)
    column = columns.find_time(table, signal.axes)
    if column and options.rate and _counts_rows(table, column) and not options.time_unit:
        return None
    if column or signal.rate or options.rate:
        return column
    raise ValueError(
        f"{table.name}: it has no time column. Name one with --time-column or, if the rows are "
        "evenly spaced, give their number per second with --rate."
    )


def even_times(lines: list[Integers], rate: float) -> Floats:
    """Return the seconds from the first row, given the rows' line numbers in blocks.

    A few blank lines are layout, but a long run of them stands for samples that were lost.
    """
    times, last_line, last_number = ArrayBuilder(), lines[0][0] - 1, -1
    for block in lines:
        steps = np.diff(block, prepend=last_line)
        numbers = last_number + np.cumsum(np.where(steps > _MOST_BLANK_LINES, steps, 1))
        times.append(numbers / rate)
        last_line, last_number = block[-1], numbers[-1]
    return times.finish()


def scale_ticks(samples: Samples, rate: float) -> None:
    """Turn times that count a clock's ticks into seconds, by the rate that the file states."""
    steps = np.diff(samples.time[next(pieces(samples.time))])
    usual = steps[steps <= 2 * np.median(steps)].mean() * rate
    if usual and not 0.5 < usual < 2:
        for rows in pieces(samples.time):
            samples.time[rows] /= usual
        samples.note(f"Its times state no unit, and were scaled to its rate of {rate:g} Hz.")


def place_even_times(samples: Samples, signal: SignalTable, options: Options) -> None:
    """Count times from the start that the file states, if it states one."""
    if signal.local_start is not None:
        samples.shift(signal.local_start)
        samples.place_local_clock(None, options.zone)
    elif signal.unix_start is not None:
        samples.shift(signal.unix_start)
        samples.epoch, samples.zone = 0.0, options.zone or UTC


def place_column(samples: Samples, heading: str, clock: TimeColumn, zone: tzinfo | None) -> None:
    """Set the epoch and the zone, if a column's times are dates in any form.

    `heading` is the column's, or the unit that was given in its place.
    """
    first = samples.time[0]
    in_days = time_unit(heading) == _DAY
    if clock.kind == "date":
        stated = None if clock.utc_offset is None else fixed_zone(clock.utc_offset)
        samples.epoch, samples.zone = 0.0, zone or stated
    elif in_days and SPREADSHEET_DAYS[0] <= first / _DAY < SPREADSHEET_DAYS[1]:
        offset = offset_at(first + _SPREADSHEET_EPOCH, zone)
        samples.epoch, samples.zone = _SPREADSHEET_EPOCH - offset, zone
    elif is_unix_time(first):
        samples.epoch, samples.zone = 0.0, zone or UTC


def place_elapsed_times(samples: Samples, table: Table, heading: str, timezone: str | None) -> None:
    """Date elapsed seconds by a second column of Unix times, if there is a zone to show it in."""
    unix = table.find("time", "epoch", "timestamp")
    if not (timezone and unix and table.first_rows):
        return
    # Without a date, the elapsed seconds still serve.
    with suppress(ValueError, IndexError):
        cells = (table.first_rows[0][table.columns.index(column)] for column in (unix, heading))
        stamp, elapsed = map(float, cells)
        for unit in (1.0, 1e-3, 1e-6, 1e-9):
            if is_unix_time(stamp * unit):
                samples.zone = find_zone(timezone)
                samples.epoch = stamp * unit - elapsed * (time_unit(heading) or 1.0)


def _counts_rows(table: Table, column: str) -> bool:
    """Return whether a column that states no unit only numbers the rows."""
    steps = np.diff(columns.first_numbers(table, column))
    return not time_unit(column) and len(steps) > 0 and bool((steps == 1).all())
