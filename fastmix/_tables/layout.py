"""What a table's first and last lines show: its separator, header, decimal mark and any cut."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

_VALUE = re.compile(r"[-+−(]?[.,]?\d.*|nan", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"[-+−]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_POINT_NUMBER = re.compile(r"[-+−]?\d*\.\d+(e[-+]?\d+)?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+−]?(\d*[.,])?\d+(e[-+]?\d+)?", re.IGNORECASE)
_SEPARATORS = "\t;|,"  # The first wins a tie, since a comma may be a decimal mark.

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Layout:
    """How to read a table's rows, which start below `skipped_rows` lines."""

    columns: list[str]
    separator: str
    decimal: str
    skipped_rows: int
    first_rows: Rows
    row_end: str = ""
    preamble: str = ""


def find_layout(lines: Sequence[str], skipped: int = 0) -> Layout | None:
    """Return the layout that reads these first lines best, or None if they are not a table.

    The first `skipped` lines are known to be a preamble.
    """
    row_end = _row_end(lines[skipped:])
    lines = [line.removesuffix(row_end) for line in lines[skipped:]]
    found = [layout for mark in _SEPARATORS if (layout := _layout(lines, mark))]
    best = max(found, key=lambda layout: _merit(layout, lines), default=_layout(lines, " "))
    if best is None:
        return None
    preamble = "\n".join(lines[: best.skipped_rows])
    return replace(
        best, skipped_rows=skipped + best.skipped_rows, row_end=row_end, preamble=preamble
    )


def one_column(lines: Sequence[str]) -> Layout | None:
    """Return the layout of lines that each hold one number, below any title and heading."""
    cells = [line.strip().strip('"') for line in lines]
    first = next((i for i, cell in enumerate(cells) if _NUMBER.fullmatch(cell)), len(cells))
    rows = [[cell] for cell in cells[first:] if cell]
    heading = next((cell for cell in reversed(cells[:first]) if cell), "1")
    if not rows or sum(bool(_NUMBER.fullmatch(cell)) for (cell,) in rows) < 0.8 * len(rows):
        return None
    # Without one heading to tell, a comma between whole numbers more likely separates two.
    if any("," in cell for (cell,) in rows) and (heading == "1" or "," in heading):
        return None
    return Layout([heading], ";", _decimal_mark(rows, ";"), first, rows)


def _row_end(lines: Sequence[str]) -> str:
    """Return ";" if that closes the rows, as in ``1,2,3;``, and does not separate their cells."""
    closed = sum(line.endswith(";") and line.count(";") == 1 for line in lines)
    return ";" if closed > 0.9 * sum(map(bool, lines)) - 1 > 0 else ""


def _layout(lines: Sequence[str], separator: str) -> Layout | None:
    rows = _split(lines, separator)
    if not (header := _find_header(rows)):
        return None
    columns, skipped = header
    data = [row for row in rows[skipped:] if any(row)]
    if _has_row_names(lines[skipped:], data, len(columns)):
        columns = ["", *columns]
    return Layout(columns, separator, _decimal_mark(data, separator), skipped, data)


def _has_row_names(lines: Sequence[str], rows: Rows, n_headings: int) -> bool:
    """Return whether each row starts with its name, which has no heading, as R writes them."""
    names = [row[0] for row in rows if len(row) == n_headings + 1 and row[0].isdecimal()]
    is_counted = len(names) > 1 and all(int(a) < int(b) for a, b in pairwise(names))
    is_quoted = all(line.startswith('"') for line in lines if line.strip())
    return is_counted and len(names) == len(rows) and is_quoted and any(row[-1] for row in rows)


def _merit(layout: Layout, lines: Sequence[str]) -> tuple[bool, int, int]:
    """Rank a layout. A mark that only occurs inside cells leaves numbers stuck to other text."""
    rows = _split(lines[layout.skipped_rows :], layout.separator)
    return (
        layout.columns[0] != "1",
        sum(bool(_NUMBER.fullmatch(cell)) for row in rows for cell in row),
        sum(len(row) == len(layout.columns) for row in rows),
    )


def is_cut_short(tail: Sequence[str], separator: str, numbers: Sequence[int]) -> bool:
    """Return whether the last lines end in mid-row. The columns at `numbers` hold numbers."""
    rows = _split(tail[-20:], separator)
    if len(rows) < 2 or tail[-1].endswith(("\n", "\r")) or not any(map(_VALUE.fullmatch, rows[-1])):
        return False
    *before, last = rows
    if len(last) < min(map(len, filter(any, before)), default=0):
        return True
    if len(before) < 10 or not all(row and row[-1] for row in before):
        return False
    if not last[-1]:
        return tail[-1].endswith(separator) and len(last) - 1 in numbers
    # phyphox ends every number with an exponent, so a cut inside the last one shows too.
    whole = [re.search(r"\dE[-+]?\d+$|NaN$", row[-1]) for row in rows]
    return all(whole[:-1]) and not whole[-1]


def _split(lines: Sequence[str], separator: str) -> Rows:
    """Split each line alone, so that rows keep their line numbers."""
    rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines)
    return [[cell.strip() for cell in row] for row in rows]


def _find_header(rows: Rows) -> tuple[list[str], int] | None:
    """Return the headings and the number of rows above the data, if the rows form a table."""
    values = [sum(bool(_VALUE.fullmatch(cell)) for cell in row) for row in rows]
    words = [sum(map(bool, row)) - count for row, count in zip(rows, values, strict=True)]
    widths = [len(row) for row, count in zip(rows, values, strict=True) if count]
    width = int(np.median(widths)) if widths else max(map(len, rows), default=0)
    candidates = [
        i
        for i, row in enumerate(rows)
        if words[i] > max(1, 2 * values[i]) and len(row) >= width - 1 and words[i] <= width + 2
    ]
    if width < 2:
        return None
    if not candidates:
        first = next((i for i, row in enumerate(rows) if any(row)), 0)
        headless = values[first] > words[first] and len(rows[first]) == width
        if not any(row[-1] for row in rows if len(row) == width):  # A separator ends each row.
            width -= 1
        return ([str(i + 1) for i in range(width)], first) if headless else None
    # A title or comment may have many words, but the header has as many cells as the rows.
    at = max(candidates, key=lambda i: (len(rows[i]) == width, words[i], -i))
    columns = [cell.lstrip("#").strip() for cell in rows[at]]
    below = at + 1
    if below < len(rows) and words[below] and not values[below] and any(values[below:]):
        for i, unit in enumerate(rows[below][: len(columns)]):
            if unit.strip("-") and f"({unit})" not in columns[i]:
                columns[i] += f" ({unit.strip('()[]')})"
        below += 1
    return columns, below


def _decimal_mark(rows: Rows, separator: str) -> str:
    cells = [cell for row in rows for cell in row]
    commas = [cell for cell in cells if _COMMA_NUMBER.fullmatch(cell)]
    points = sum(bool(_POINT_NUMBER.fullmatch(cell)) for cell in cells)
    thousands = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    return "," if len(commas) > points and (separator == ";" or not thousands) else "."
