"""Reading tables as people save them, and writing tables that are safe in a spreadsheet.

Opening a table reads only its top, to find the separator, decimal mark and header::

    table = open_table("trips.csv")
    lat, when = table.find("lat", "latitude"), table.find("time", "timestamp")
    rows = table.read(numbers=[lat], times=[when], timezone="Europe/Paris")

Every error is a ValueError of one line that starts with the table's name.
"""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np

from fastmix._cells import MISSING, CellError, TimeColumn, to_numbers
from fastmix._extras import require
from fastmix._progress import progress_bar

_TOP_CHARACTERS = 1 << 16
_TOP_ROWS = 200
_BLOCK_ROWS = 1 << 18
_SEPARATORS = "\t;|, "  # A comma may be a decimal mark, so the others come before it.
_VALUE = re.compile(r"[-+−(]?[.,]?\d.*|nan", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"[-+−]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_POINT_NUMBER = re.compile(r"[-+−]?\d*\.\d+(e[-+]?\d+)?", re.IGNORECASE)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Rows = Sequence[Sequence[str]]


class NoTableError(ValueError):
    """The file is empty, or holds text that is not a table."""


def heading_key(heading: str) -> str:
    """Return a heading in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading).casefold())


@dataclass(frozen=True)
class Table:
    """A table whose layout is known and whose rows are still to be read.

    Attributes
    ----------
    name : str
        What messages call it.
    columns : list of str
        The headings. A row of units is joined to them, as in ``time (s)``. Without a
        header they are "1", "2" and so on.
    """

    name: str
    columns: list[str]
    _opener: Callable[[], IO[bytes]]
    _separator: str
    _decimal: str
    _skipped_rows: int

    def find(self, *names: str) -> str | None:
        """Return the column with the first of `names`, whatever its case, spacing or unit."""
        for name in names:
            for pattern in ("$^", r"[(\[（].*"):
                found = [
                    column
                    for column in self.columns
                    if heading_key(re.sub(pattern, "", column)) == heading_key(name)
                ]
                if len(found) > 1:
                    raise ValueError(f"{self.name}: {len(found)} columns are named {name!r}.")
                if found:
                    return found[0]
        return None

    def read(
        self,
        *,
        numbers: Sequence[str] = (),
        times: Sequence[str] = (),
        text: Sequence[str] = (),
        timezone: str | None = None,
        time_unit: str | None = None,
        progress: bool = False,
    ) -> Any:
        """Return the named columns as a data frame indexed by line number.

        Parameters
        ----------
        numbers : sequence of str
            Columns to read as finite floats, with NaN for empty cells.
        times : sequence of str
            Columns to read as seconds, with NaN for empty cells. Dates become Unix seconds.
            Numbers take their unit from the heading, or else from the size of a Unix time.
        text : sequence of str
            Columns to keep as written, less surrounding spaces. They are categorical, with ""
            for empty cells.
        timezone : str, optional
            The zone of dates that state none. By default, UTC.
        time_unit : str, optional
            The unit of times that are numbers, such as "ms", whatever the heading says.
        progress : bool
            Whether to show a progress bar.
        """
        pandas = require("pandas", "sensors")
        clocks = {
            column: TimeColumn(time_unit or column, self._decimal, timezone) for column in times
        }
        parts: dict[str, list[Any]] = {column: [] for column in (*numbers, *text)}
        lines, label = [], f"Reading {os.path.basename(self.name)}"
        with _naming(self.name):
            size, tail = self._tail()
            _refuse_if_cut_short(tail, self._separator)
            n_blocks = 1 + size * tail.count("\n") // (len(tail) * _BLOCK_ROWS)
            blocks = self._blocks([*times, *numbers], text)
            for block in progress_bar(blocks, label, show=progress, total=n_blocks):
                lines.append(block.index.to_numpy())
                for column in block:
                    with _in_column(column):
                        if column in clocks:
                            clocks[column].add(block[column])
                        elif column in text:
                            parts[column].append(pandas.Categorical(block[column]))
                        else:
                            parts[column].append(to_numbers(block[column], self._decimal))
            if not lines:
                raise ValueError("it has a header but no rows.")
            columns = {column: np.concatenate(parts.pop(column)) for column in numbers}
            for column in text:
                columns[column] = pandas.api.types.union_categoricals(parts[column])
            for column, clock in clocks.items():
                with _in_column(column):
                    columns[column] = clock.seconds()
        return pandas.DataFrame(columns, index=np.concatenate(lines), copy=False)

    def _blocks(self, values: Sequence[str], text: Sequence[str]) -> Iterator[Any]:
        pandas = require("pandas", "sensors")
        places = {column: self.columns.index(column) for column in (*values, *text)}
        with self._opener() as stream:
            # The parser takes the table's width from its first line, so give it a full one.
            lines = io.TextIOWrapper(stream, encoding="utf-8-sig")
            for _ in range(self._skipped_rows):
                lines.readline()
            width = len(self.columns) + 1
            reader = pandas.read_csv(
                _Prefixed(self._separator.join(map(str, range(width))) + "\n", lines),
                sep=self._separator,
                decimal=self._decimal,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values={str(i): [""] for i in range(width)}
                | {str(places[column]): list(MISSING) for column in values},
                dtype={str(places[column]): object for column in text},
                chunksize=_BLOCK_ROWS,
                low_memory=False,
            )
            for block in reader:
                if not isinstance(block.index, pandas.RangeIndex):
                    raise ValueError("its rows have more cells than its header.")
                block.index += self._skipped_rows + 1
                surplus = block.iloc[:, -1]
                if surplus.notna().any():
                    raise CellError(surplus, surplus.notna(), "is beyond the header's last column.")
                if len(block) and heading_key(str(block.iat[-1, 0])) in ("total", "totals"):
                    block = block.iloc[:-1]  # A spreadsheet's row of sums.
                block = block.iloc[:, list(places.values())].set_axis(list(places), axis=1)
                block = _without_decoration(block)
                for column in text:
                    codes, names = pandas.factorize(block[column].fillna(""))
                    block[column] = np.array([name.strip() for name in names], object)[codes]
                if len(block):
                    yield block

    def _tail(self) -> tuple[int, str]:
        """Return the size in bytes, and the last of the text."""
        with self._opener() as stream:
            size = stream.seek(0, os.SEEK_END)
            stream.seek(max(0, size - _TOP_CHARACTERS))
            return size, stream.read().decode("utf-8", "replace")


def open_table(
    source: str | os.PathLike[str] | Callable[[], IO[bytes]], name: str | None = None
) -> Table:
    """Find the layout of a delimited UTF-8 table.

    Parameters
    ----------
    source : path or callable
        A file, or a function that opens a new seekable binary stream on each call.
    name : str, optional
        What messages call the table. By default, its path.
    """
    name = name or str(source)
    opener: Any = source if callable(source) else partial(open, source, "rb")
    with _naming(name):
        with opener() as stream:
            top = io.TextIOWrapper(stream, encoding="utf-8-sig").read(_TOP_CHARACTERS)
        if "\0" in top:
            raise ValueError("it is not UTF-8 text. Save it as CSV UTF-8.")
        lines = top.split("\n")[: -1 if len(top) == _TOP_CHARACTERS else None][:_TOP_ROWS]
        for separator in _SEPARATORS:
            rows = _split(lines, separator)
            if header := _find_header(rows):
                columns, skipped = header
                decimal = _decimal_mark(rows[skipped:], separator)
                return Table(name, columns, opener, separator, decimal, skipped)
    if not top.strip():
        raise NoTableError(f"{name}: the file is empty.")
    raise NoTableError(f"{name}: it is not a table: no header matches the rows below it.")


def write_csv(frame: Any, target: str | os.PathLike[str] | IO[str], **options: Any) -> None:
    """Write a data frame as CSV, with an apostrophe before text that a spreadsheet would run."""
    safe = frame.rename(columns=_as_text)
    for column in safe:
        if safe[column].dtype.kind not in "biufmM":
            safe[column] = safe[column].astype(object).map(_as_text)
    safe.to_csv(target, index=False, lineterminator="\n", **options)


def _as_text(cell: Any) -> Any:
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if risky else cell


class _Prefixed(io.TextIOBase):
    def __init__(self, prefix: str, rest: IO[str]) -> None:
        self._prefix, self._rest = prefix, rest

    def read(self, size: int | None = -1, /) -> str:
        prefix, self._prefix = self._prefix, ""
        return prefix + self._rest.read(-1 if size is None else size)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise ValueError(f"{name}: it is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (ValueError, csv.Error) as error:
        cause = " ".join(str(error).split())
        if "Expected" in cause and "fields" in cause:
            cause = "a row has more cells than the header."
        elif "EOF inside string" in cause:
            cause = "it is cut short, or a quotation mark is never closed."
        raise ValueError(f"{name}: {cause}") from None


@contextmanager
def _in_column(column: str) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        raise ValueError(f"column {column!r}, {error}.") from None


def _refuse_if_cut_short(tail: str, separator: str) -> None:
    rows = _split(tail.splitlines()[1:][-20:], separator)
    if len(rows) < 2 or tail.endswith(("\n", "\r")) or not any(map(_VALUE.fullmatch, rows[-1])):
        return
    *before, last = rows
    # phyphox ends every number with an exponent, so a cut inside the last one shows too.
    whole = [bool(row and re.search(r"\dE[-+]?\d+$|NaN$", row[-1])) for row in rows]
    lost_exponent = len(before) > 9 and all(whole[:-1]) and last[-1] and not whole[-1]
    if len(last) < min(map(len, filter(any, before)), default=0) or lost_exponent:
        raise ValueError("it is cut short: its last line is incomplete.")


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


def _without_decoration(block: Any) -> Any:
    """Drop rows that are empty, or hold only a comment or a Markdown fence."""
    filled = block.notna().sum(axis=1)
    lone = block[filled == 1].astype(object).fillna("").astype(str)
    if len(lone):
        marks = lone.apply(lambda cells: cells.str.match(r"\s+$|# |```")).any(axis=1)
        filled[marks.index[marks]] = 0
    return block[filled > 0].copy()
