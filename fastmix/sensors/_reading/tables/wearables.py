"""Wearables' CSV exports, which state their start and rate above the rows."""

import re
from collections.abc import Sequence
from datetime import datetime

from fastmix._tables import Table
from fastmix._tables.cells import date_seconds
from fastmix.sensors._reading.errors import OtherDataError
from fastmix.sensors._reading.members import Member
from fastmix.sensors._reading.tables.columns import Axes, find_axes
from fastmix.sensors._reading.tables.signal_table import SignalTable

MAX_ACTIGRAPH_BYTES = 16 * 10**9  # A month at 100 Hz, with times.
MAX_EMPATICA_BYTES = 10**9  # A month at 32 Hz.

_ACTIGRAPH_LINES = 10
_EMPATICA_START = re.compile(
    r"1\d{9}(\.\d*)?|1\.\d{9,}[eE]\+?0?9|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?"
)
_EMPATICA_OTHERS = ("bvp", "eda", "hr", "ibi", "temp", "tags")
_EMPATICA_COUNTS_PER_G = 64


def find_wearable(member: Member, top: bytes, axes: Sequence[str] | None) -> SignalTable | None:
    """Return the table of an ActiGraph or an Empatica E4, if the file's first bytes show one."""
    lines = top.decode("utf-8-sig", "replace").splitlines()
    for number, line in enumerate(lines):
        if "Data File Created By ActiGraph" in line:
            return _actigraph(member, lines[number:], number, axes)
    filled = [(number, cells) for number, line in enumerate(lines, 1) if (cells := _cells(line))]
    if len(filled) < 2 or not _EMPATICA_START.fullmatch(filled[0][1][0]):
        return None
    (_, starts), (n_lines, rates) = filled[:2]
    if starts == starts[:1] * 3 and rates == rates[:1] * 3:
        return _empatica(member, starts[0], rates[0], n_lines)
    if member.key in _EMPATICA_OTHERS and len(starts) < 3:
        raise OtherDataError(f"{member.path}: it is from another sensor. Give Empatica's ACC.csv.")
    return None


def _cells(line: str) -> list[str]:
    """Return a line's cells that are not empty. Among other separators a comma is a point."""
    cells = (
        re.split("[;\t]", line.replace(",", ".")) if re.search("[;\t]", line) else line.split(",")
    )
    return [cell.strip('" ') for cell in cells if cell.strip('" ')]


def _actigraph(
    member: Member, lines: list[str], lines_above: int, axes: Sequence[str] | None
) -> SignalTable | None:
    header = "\n".join(lines[:_ACTIGRAPH_LINES])
    member.check_size(MAX_ACTIGRAPH_BYTES)

    def stated(what: str, pattern: str) -> str:
        if found := re.search(pattern, header):
            return found[1]
        raise ValueError(f"{member.path}: it is cut short, or its header gives no {what}.")

    if stated("epoch period", r"Epoch Period \S+ ([\d:]+)").strip("0:"):
        raise OtherDataError(
            f"{member.path}: it holds ActiGraph's activity counts by epoch, not acceleration. "
            "Export the raw data from ActiLife, or give the .gt3x file."
        )
    if "date format" not in header:  # Early versions of ActiLife leave the start ambiguous.
        return None
    rate = float(stated("rate", r" at ([1-9]\d{0,3}) Hz"))
    pattern = stated("date format", r"date format (.+?) at ").lower()
    order = "".join(re.findall(r"([dmy])\1*", pattern))
    # The marks between the parts, and any name of a month, follow Windows's settings.
    date = "-".join(re.findall(r"[^\W_]+", stated("start date", r"Start Date (.+)")))
    clock = re.sub(r"\D", ":", stated("start time", r"Start Time (\d+\D\d+\D\d+)"))
    start = date_seconds(f"{date} {clock}", order)
    if start is None:
        raise ValueError(
            f"{member.path}: its start, {date[:30]!r}, does not match its date format. Months must "
            "be numbers or English names."
        )
    table = member.table(skipped_lines=lines_above + _ACTIGRAPH_LINES)
    return SignalTable(
        table,
        Axes(_actigraph_axes(table, axes), "g", has_gravity=True),
        rate=rate,
        local_start=start,
        date_order=order,
    )


def _actigraph_axes(table: Table, named: Sequence[str] | None) -> list[str]:
    numbered = [table.find(name) for name in ("Axis2", "Axis1", "Axis3")]  # The first is y.
    if all(numbered) and not named:
        return [column for column in numbered if column]
    return find_axes(table, "", named).columns


def _empatica(member: Member, start: str, rate: str, n_lines: int) -> SignalTable:
    member.check_size(MAX_EMPATICA_BYTES)
    if not re.fullmatch(r"[1-9]\d{0,3}(\.\d*)?([eE]\+?0?[0-3])?", rate):
        raise ValueError(
            f"{member.path}: line {n_lines} should give Empatica's rate, not {rate[:20]!r}."
        )
    try:
        seconds = datetime.fromisoformat(f"{start}Z").timestamp() if ":" in start else float(start)
    except ValueError:
        raise ValueError(f"{member.path}: its start, {start!r}, is not a date and time.") from None
    table = member.table(skipped_lines=n_lines)
    if len(table.columns) != 3:
        raise ValueError(f"{member.path}: its rows should hold Empatica's three axes.")
    return SignalTable(
        table,
        Axes(table.columns, "g", has_gravity=True),
        rate=float(rate),
        unix_start=seconds,
        counts_per_unit=_EMPATICA_COUNTS_PER_G,
    )
