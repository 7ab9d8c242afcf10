"""Choosing a log's time and channels, from its headings and first rows."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastmix._tables import Table, heading_key
from fastmix._tables.cells import MISSING, looks_like_date
from fastmix._tables.sources import naming_beings, naming_things
from fastmix.sensors._reading.tables.columns import first_numbers, named_column

_STARTS_AS_NUMBER = re.compile(r"[-+−(]?[.,]?\d")
_CLOCK = re.compile(r"\d{1,2}:\d\d")
_IS_TIME = re.compile(r"t|ts|time|timestamp|datetime|date|epoch|unixtime|elapsed|secondselapsed")
_ABOUT_TIME = re.compile(r"time|date|epoch|unix|elapsed|zeit|^(sec|milli|ms$|min|hour|day)")
_COUNTS_ROWS = re.compile(r"(unnamed\d*|indexlevel\d*|index|idx|id|row|no|nr|n|sample)?")
_MOSTLY = 0.95


class Choice(NamedTuple):
    """The columns to read."""

    time: list[str]  # none, one, or a date and a time of day
    channels: list[str]
    left_out: dict[str, str]  # with the reason for each


def choose_columns(table: Table, time: str | None, channels: Sequence[str] | None) -> Choice:
    """Return the columns that were named and, for the rest, those that look the part."""
    named = [_named(table, name) for name in channels or ()]
    spare = [column for column in table.columns if column not in named]
    times = [_named(table, time)] if time else _find_time(table, spare)
    if len({*times, *named}) < len(times) + len(named):
        raise ValueError(f"{table.name}: a column is named twice.")
    reasons = {c: _why_not(table, c, times) for c in table.columns if c not in times and not named}
    chosen = named or [column for column, reason in reasons.items() if not reason]
    if not chosen:
        others = ", ".join(f"{column!r} ({reason})" for column, reason in reasons.items())
        raise ValueError(
            f"{table.name}: it has no column of readings, only {others[:300] or 'times'}."
        )
    if repeated := [column for column in (*times, *chosen) if table.columns.count(column) > 1]:
        raise ValueError(f"{table.name}: several columns are named {repeated[0]!r}.")
    return Choice(times, chosen, {c: reason for c, reason in reasons.items() if reason and c})


def _named(table: Table, name: str) -> str:
    return name if name in table.columns else named_column(table, name)


def _cells(table: Table, column: str) -> list[str]:
    """Return the first cells that hold something, less any comments among them."""
    place = table.columns.index(column)
    rows = (row for row in table.first_rows if place < len(row) and not row[0].startswith("#"))
    return [row[place] for row in rows if row[place] not in MISSING]


def _share(cells: list[str], test: Callable[[str], object]) -> float:
    return sum(bool(test(cell)) for cell in cells) / max(len(cells), 1)


def _find_time(table: Table, columns: list[str]) -> list[str]:
    """Prefer dates, then times of day, then numbers by heading, then a steady first column."""
    cells = {column: _cells(table, column) for column in columns}
    dates = [c for c in columns if _share(cells[c], looks_like_date) > 0.5]
    clocks = [c for c in columns if _share(cells[c], _CLOCK.match) > 0.5]
    if with_clock := [c for c in dates if _share(cells[c], _CLOCK.search) > 0.5]:
        if not clocks or _changes(cells[with_clock[0]]):
            return [max(with_clock, key=lambda column: len(set(cells[column])))]
    elif dates and clocks:
        return [dates[0], clocks[0]]
    if clocks:
        return clocks[:1]
    keys = {column: heading_key(re.sub(r"[(\[].*", "", column)) for column in columns}
    numbers = [c for c in columns if _IS_TIME.fullmatch(keys[c]) and c not in dates]
    numbers += [c for c in columns if _ABOUT_TIME.search(keys[c]) and _runs_on(table, c)]
    if not numbers and dates:
        return dates[:1]
    first = table.columns[0]
    if not numbers and first in columns and len(columns) > 1 and _is_steady(table, first):
        return [] if _counts_rows(table, first) else [first]
    return [max(numbers, key=lambda column: _runs_on(table, column))] if numbers else []


def _changes(cells: list[str]) -> bool:
    return len(set(cells)) > len(cells) / 2


def _runs_on(table: Table, column: str) -> bool:
    """Return whether a column's first numbers move, and nearly always one way."""
    steps = np.diff(first_numbers(table, column))
    return bool(steps.any() and max(np.mean(steps >= 0), np.mean(steps <= 0)) >= _MOSTLY)


def _is_steady(table: Table, column: str) -> bool:
    """Return whether a column's first numbers move in nearly equal steps."""
    steps = np.diff(first_numbers(table, column))
    if len(steps) < 10 or not (usual := np.median(steps)):
        return False
    return bool(np.mean(np.abs(steps / usual - 1) < 0.2) >= _MOSTLY)


def _counts_rows(table: Table, column: str) -> bool:
    numbers = first_numbers(table, column)
    if _COUNTS_ROWS.fullmatch(heading_key(column)) and _runs_on(table, column):
        return not (numbers % 1).any()
    return len(numbers) > 10 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def _why_not(table: Table, column: str, times: list[str]) -> str:
    """Return why a column is no channel, or "" if it is one."""
    cells = _cells(table, column)
    if not column and not cells:
        return "empty"
    if max(_share(cells, looks_like_date), _share(cells, _CLOCK.match)) > 0.5:
        return "times"
    # A column of numbers with units or stray words is read, so that the error names the cell.
    if cells and _share(cells, _STARTS_AS_NUMBER.match) <= 0.5:
        return "text"
    if naming_beings([column]) or (
        naming_things([column])
        and len(set(cells)) < len(cells) / 3
        and not _share(cells, re.compile(r"[.,]").search)
    ):
        return "names a source"
    if _counts_rows(table, column):
        return "counts the rows"
    if times and _ABOUT_TIME.search(heading_key(column)) and _is_steady(table, column):
        return "times"
    return ""
