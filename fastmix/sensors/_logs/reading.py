"""Reading a log from a CSV file, a workbook or a Parquet file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from fastmix._core.validation import check_option
from fastmix._extras import require
from fastmix._io.long_arrays import pieces
from fastmix._tables import Columns, NoTableError, Table, heading_key, open_table, parquet
from fastmix._tables.cells import CellError, TimeColumn, time_unit
from fastmix._tables.other_formats import describe_other_format
from fastmix._tables.zones import find_zone
from fastmix.sensors._logs.columns import Choice, choose_columns
from fastmix.sensors._logs.grid import Log, on_grid, usual_step
from fastmix.sensors._reading import mending
from fastmix.sensors._reading.members import Member, list_members
from fastmix.sensors._reading.options import TIME_UNITS
from fastmix.sensors._reading.samples import Samples
from fastmix.sensors._reading.tables.columns import Axes, find_origins, first_numbers
from fastmix.sensors._reading.tables.times import SPREADSHEET_DAYS, place_column
from fastmix.sensors._recording import Floats, Source
from fastmix.sensors._states.detector import MOST_CHANNELS


@dataclass(frozen=True)
class LogOptions:
    """What the user says about a log. `step` is the seconds between the rows of a saved model."""

    columns: Sequence[str] | None = None
    time_column: str | None = None
    time_unit: str | None = None
    timezone: str | None = None
    rate: float | None = None
    sheet: str | None = None
    progress: bool = False
    step: float | None = None

    def __post_init__(self) -> None:
        if self.rate is not None and not (isfinite(self.rate) and self.rate > 0):
            raise ValueError(f"The rate must be a positive number of Hz, not {self.rate}.")
        if self.time_unit is not None:
            check_option("time_unit", self.time_unit, TIME_UNITS)
        find_zone(self.timezone)


def read_log(path: Path, options: LogOptions) -> Log:
    """Return a file's channels, evenly spaced. Long ones are held in a temporary file."""
    table = _open(path, options.sheet)
    choice = choose_columns(table, options.time_column, options.columns)
    if len(choice.channels) > MOST_CHANNELS:
        raise ValueError(
            f"{table.name}: it has {len(choice.channels):,} channels, and the most is "
            f"{MOST_CHANNELS}. Name some with --columns."
        )
    origins = find_origins(table, Axes(choice.channels, None, None), None)
    origins = [column for column in origins if column not in choice.time]
    is_split = len(choice.time) == 2
    if len(choice.time) == 1 and not options.time_unit:
        options = replace(options, time_unit=_unit_of_serials(table, choice.time[0]))
    found = table.read_arrays(
        numbers=choice.channels,
        times=[] if is_split else choice.time,
        text=[*origins, *choice.time] if is_split else origins,
        timezone=options.timezone,
        time_unit=options.time_unit,
        progress=options.progress,
    )
    source = _describe(table, choice, found, path)
    text = {column: found.text[column] for column in origins}
    samples = Samples(table.name, np.empty(0), found.numbers, source, text=text, lines=found.lines)
    if not choice.time:
        _refuse_several_sources(samples)
        return _untimed(samples, choice, options)

    heading = choice.time[0]
    clock = _joined(table, choice.time, found, options) if is_split else found.clocks[heading]
    samples.time = clock.seconds() if is_split else found.times[heading]
    mending.sort_by_time(samples, _drop_untimed(samples))
    _refuse_several_sources(samples)
    mending.spread_rounded_times(samples)
    zone = options.timezone or _stated_zone(table)
    place_column(samples, options.time_unit or heading, clock, find_zone(zone) if zone else None)
    if (
        samples.epoch is None
        and clock.kind == "number"
        and not time_unit(options.time_unit or heading)
    ):
        samples.note(f"The numbers in {heading!r} are taken as seconds. If not, give --time-unit.")
    if options.rate:
        samples.note(
            f"Its times come from the column {heading!r}, not from the rate that was given."
        )
    log = on_grid(samples, choice, max(usual_step(samples), options.step or 0))
    if log.epoch:  # A spreadsheet counts from 1899, to the millisecond.
        log.starts, log.epoch = (log.starts + log.epoch).round(3), 0.0
    return log


def _open(path: Path, sheet: str | None) -> Table:
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give one log.")
    with path.open("rb") as stream:
        top = stream.read(16)
    if top.startswith(parquet.SIGNATURE) or path.suffix.lower() == ".parquet":
        return parquet.open_parquet(path)
    members = [member for member in list_members(path) if member.opener]
    if sheet is not None:
        names = ", ".join(member.stem for member in members if member.is_sheet) or "none"
        if not (members := [m for m in members if m.is_sheet and m.stem == sheet]):
            raise ValueError(f"{path}: it has no sheet {sheet!r}. Its sheets: {names}.")
    if len(members) == 1:
        if cause := describe_other_format(members[0].top(16)):
            raise ValueError(f"{members[0].path}: {cause}")
        return _table(members[0])
    tables = {member.stem: table for member in members if (table := _table_if_any(member))}
    if len(tables) != 1:
        remedy = "Name one with --sheet." if members and members[0].is_sheet else "Unpack one."
        listed = f"{len(tables)} tables ({', '.join(tables)[:200]}). {remedy}"
        raise ValueError(f"{path}: it holds {listed if tables else 'no table of numbers.'}")
    return tables.popitem()[1]


def _table(member: Member) -> Table:
    assert member.opener
    return open_table(member.opener, str(member.path), may_be_one_column=True)


def _table_if_any(member: Member) -> Table | None:
    """Return a sheet's table, unless it is empty or holds only a few notes."""
    try:
        table = _table(member)
    except NoTableError:
        return None
    return table if len(table.first_rows) >= 30 else None


def _unit_of_serials(table: Table, heading: str) -> str | None:
    """Return "days" if a column of times holds a spreadsheet's numbers for dates."""
    numbers = first_numbers(table, heading)
    if (
        time_unit(heading)
        or not len(numbers)
        or not SPREADSHEET_DAYS[0] <= numbers[0] < SPREADSHEET_DAYS[1]
    ):
        return None
    if "date" in heading_key(heading):
        return "days"
    if (numbers % 1).any():
        raise ValueError(
            f"{table.name}: column {heading!r} is ambiguous: {numbers[0]:g} could be seconds or a "
            "spreadsheet's date. Give --time-unit s or --time-unit days."
        )
    return None


def _stated_zone(table: Table) -> str | None:
    """Return the name of a Parquet file's zone. A fixed offset comes with the times themselves."""
    zone = table.timezone if isinstance(table, parquet.ParquetTable) else None
    return zone if zone and zone[0].isalpha() else None


def _describe(table: Table, choice: Choice, found: Columns, path: Path) -> Source:
    n_rows = len(found.numbers)
    n_missing = sum(np.isnan(found.numbers[rows]).sum(axis=0) for rows in pieces(found.numbers))
    if np.all(n_missing == n_rows):
        raise ValueError(f"{table.name}: column {choice.channels[0]!r} is empty.")
    columns = [
        (c, "number", int(n)) for c, n in zip(choice.channels, np.array(n_missing), strict=True)
    ]
    source = Source([path], columns, n_rows)
    if choice.left_out:
        listed = ", ".join(f"{column} ({reason})" for column, reason in choice.left_out.items())
        source.notes.append(f"Columns left out: {listed}.")
    return source


def _joined(table: Table, headings: list[str], found: Columns, options: LogOptions) -> TimeColumn:
    """Read a column of dates and one of times of day as one."""
    pandas, clock, first = require("pandas", "sensors"), TimeColumn("", ".", options.timezone), 0
    try:
        for lines in found.lines:
            rows, first = slice(first, first + len(lines)), first + len(lines)
            date, time = (pandas.Series(found.text[c][rows], lines).astype(str) for c in headings)
            clock.add((date + " " + time).where((date != "") & (time != ""), ""))
        clock.check()
    except CellError as error:
        raise ValueError(
            f"{table.name}: columns {headings[0]!r} and {headings[1]!r}, {error}."
        ) from None
    return clock


def _drop_untimed(samples: Samples) -> Any:
    """Return which rows were kept."""
    is_timed = np.concatenate([~np.isnan(samples.time[rows]) for rows in pieces(samples.time)])
    n_timed = np.count_nonzero(is_timed)
    if n_timed < 2:
        raise ValueError(f"{samples.name}: it has fewer than two rows with a time.")
    if n_timed < len(is_timed):
        samples.note(f"Rows left out for an empty time: {len(is_timed) - n_timed:,}.")
        samples.keep(is_timed)
    return is_timed


def _refuse_several_sources(samples: Samples) -> None:
    for column in samples.text:
        mending.refuse_if_interleaved(samples, column)


def _untimed(samples: Samples, choice: Choice, options: LogOptions) -> Log:
    if not options.rate:
        samples.note("It has no time column, so times are in rows. For seconds, give --rate.")
    starts: Floats = np.zeros(1)
    step, lengths = 1 / (options.rate or 1), np.array([len(samples.values)])
    name = Path(samples.name).name
    return Log(
        name,
        samples.values,
        choice,
        samples.source,
        step,
        starts,
        lengths,
        is_timed=bool(options.rate),
    )
