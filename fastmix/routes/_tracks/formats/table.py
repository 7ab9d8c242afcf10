"""Delimited tables with a fix in each row."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastmix._extras import require
from fastmix._tables import NoTableError, Table, heading_key, open_table
from fastmix._tables.cells import MISSING
from fastmix.routes._tracks.contents import Contents, NoTrackError, Track, counted
from fastmix.routes._tracks.formats.columns import Columns, find_columns
from fastmix.routes._tracks.formats.table_times import DatedRows, check_clock, read_dated_rows
from fastmix.routes._tracks.formats.travellers import check_one_traveller
from fastmix.routes._tracks.screening import MOST_BAD_SHARE
from fastmix.routes._trip import has_position, plain_text

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_NO_FIX = ("nofix", "fixnotavailable", "invalid", "void", "v")
_NO = ("0", "00", "false", "no", "none")  # These mean no fix only under a heading about the fix.
_MOST_QUALITIES = 10  # NMEA has nine. A "fix" column with more values numbers the fixes.
_NUMBER = r"[-+−]?\d*[.,]?\d+(?:[eE][-+]?\d+)?"
_NO_TIME = r"\D+|(?:\d+[-/.])?00?[-/.]00?\b.*"  # A word, or the date of a clock that is not set.


def read_table(file: Path, timezone: str, named: Mapping[str, str]) -> Contents:
    """Read a track for each trip id, or one for all. Times are in `timezone` unless they say."""
    require("pandas", "routes")
    try:
        table = open_table(file)
        columns = find_columns(table, named)
        read = partial(
            read_dated_rows,
            columns=columns,
            folder=file.parent,
            timezone=timezone,
            time_is_named="time" in named,
        )
        (rows, columns), garbled = _without_garbled_rows(read, table, columns)
    except NoTableError as error:
        raise NoTrackError(str(error)) from None
    contents = Contents("line")
    if garbled:
        count = counted(len(garbled), "row")
        contents.notes.append(f"skipped {count} that cannot be read, from line {garbled[0]}.")
    _apply_hemispheres(rows, columns)
    rows = rows[has_position(rows[columns.lat], rows[columns.lon])]
    if columns.quality and (no_fix := _has_no_fix(rows[columns.quality])).any():
        marked = f"column {columns.quality!r} marks as having no fix"
        if no_fix.all():
            raise NoTrackError(f"it has only rows that {marked}.")
        contents.notes.append(f"skipped {counted(no_fix.sum(), 'row')} that {marked}.")
        rows = rows[~no_fix]
    if not len(rows):
        return contents

    if columns.trip:
        ids = rows[columns.trip]
        if (ids == "").all() or ("trip" not in named and _is_heading(ids, rows[columns.time])):
            columns = columns._replace(trip=None)
    check_clock(rows, columns)
    if columns.trip and (is_empty := rows[columns.trip] == "").any():
        raise ValueError(f"line {is_empty.idxmax()}: the {columns.trip!r} cell is empty.")
    check_one_traveller(table, rows, columns)
    contents.tracks = _tracks(rows, columns)
    return contents


def _without_garbled_rows(
    read: Callable[[Table], DatedRows], table: Table, columns: Columns
) -> tuple[DatedRows, list[int]]:
    """Read the table, and return too the lines of any few rows of noise or repeated headings."""
    try:
        return read(table), []
    except ValueError:
        # Reading cells as text is slow, so only a table that fails is searched.
        is_garbled = _is_garbled(table, columns)
        if not 0 < is_garbled.mean() < MOST_BAD_SHARE:
            raise
    lines = is_garbled.index[is_garbled].tolist()
    return read(table.without_lines(lines)), lines


def _is_garbled(table: Table, columns: Columns) -> "Series":
    times = [column for column in (columns.time, columns.date) if column]
    cells = table.read(text=list({columns.lat, columns.lon, *times}))
    is_bad = {name: cells[name].str.fullmatch(_NO_TIME) for name in times}
    is_bad |= {name: ~cells[name].str.fullmatch(_NUMBER) for name in (columns.lat, columns.lon)}
    return (~cells.isin(MISSING) & require("pandas", "routes").DataFrame(is_bad)).any(axis=1)


def _apply_hemispheres(rows: "DataFrame", columns: Columns) -> None:
    sides = ((columns.lat, columns.north_south, "S"), (columns.lon, columns.east_west, "W"))
    for degrees, side, negative in sides:
        if side:
            is_negative = rows[side].str.upper() == negative
            rows[degrees] = rows[degrees].mask(is_negative, -rows[degrees].abs())


def _has_no_fix(qualities: "Series") -> "Series":
    """Tell the rows in which the receiver says that its position is stale or guessed."""
    values = qualities.cat.categories
    is_about_fix = re.search("fix|valid", heading_key(qualities.name))
    words = _NO_FIX + _NO if is_about_fix and len(values) <= _MOST_QUALITIES else _NO_FIX
    return qualities.isin([value for value in values if heading_key(value) in words])


def _is_heading(ids: "Series", seconds: "Series") -> bool:
    """Tell whether a column named "track" is, as receivers write it, the direction of travel."""
    if not re.fullmatch(r"track\s*([(\[].*)?", ids.name.casefold()):
        return False
    values = require("pandas", "routes").to_numeric(ids.astype(object), errors="coerce")
    degrees = values.to_numpy(float)[np.argsort(seconds.to_numpy(), kind="stable")]
    degrees = degrees[~np.isnan(degrees)]
    if not len(degrees) or degrees.min() < 0 or degrees.max() > 360:
        return False
    # An id is a whole number, and does not come back once another has followed it.
    return bool((degrees % 1).any() or np.count_nonzero(np.diff(degrees)) >= len(set(degrees)))


def _tracks(rows: "DataFrame", columns: Columns) -> list[Track]:
    whole = Track(
        time=rows[columns.time].to_numpy(),
        lat=rows[columns.lat].to_numpy(),
        lon=rows[columns.lon].to_numpy(),
        numbers=rows.index.to_numpy(),
        modes=rows[columns.mode].to_numpy() if columns.mode else None,
    )
    if not columns.trip:
        return [whole]
    ids = rows[columns.trip].map(plain_text)
    return [
        replace(whole.take(members), trip_id=name)
        for name, members in rows.groupby(ids, observed=True).indices.items()
    ]
