"""Opening a table and reading its columns."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

import numpy as np

from fastmix._extras import require
from fastmix._io.long_arrays import ArrayBuilder
from fastmix._progress import progress_bar
from fastmix._tables.cells import MISSING, CellError, Floats, TimeColumn, to_numbers
from fastmix._tables.layout import Layout, Rows, find_layout, is_cut_short, one_column

_TOP_CHARACTERS = 1 << 16
_TOP_ROWS = 200
_BLOCK_ROWS = 1 << 18


class NoTableError(ValueError):
    """The file is empty, has no rows, or holds text that is not a table."""


def heading_key(heading: str) -> str:
    """Return a heading in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading).casefold())


@dataclass(frozen=True)
class Columns:
    """A table's columns as arrays, which may be longer than memory allows.

    Attributes
    ----------
    numbers : ndarray of shape (n_rows, n_columns)
    times : dict of ndarray
        Each column of times, in seconds.
    clocks : dict of TimeColumn
        What each column of times turned out to hold.
    text : dict of pandas.Categorical
    lines : list of pandas.Index
        The rows' line numbers, in blocks.
    """

    numbers: Floats
    times: dict[str, Floats]
    clocks: dict[str, TimeColumn]
    text: dict[str, Any]
    lines: list[Any]


@dataclass(frozen=True)
class Table:
    """A table whose layout is known and whose rows are still to be read.

    Attributes
    ----------
    name : str
        What messages call it.
    """

    name: str
    _opener: Callable[[], IO[bytes]]
    _layout: Layout
    _left_out: Sequence[int] = ()

    @property
    def columns(self) -> list[str]:
        """The headings, with any row of units joined as in ``time (s)``, or else "1", "2"..."""
        return self._layout.columns

    @property
    def preamble(self) -> str:
        """The text above the first row, headings included."""
        return self._layout.preamble

    def without_lines(self, lines: Sequence[int]) -> "Table":
        """Return this table less the rows with these line numbers."""
        return replace(self, _left_out=lines)

    @property
    def has_header(self) -> bool:
        """Whether the file names its columns."""
        return self.columns[0] != "1"

    @property
    def first_rows(self) -> Rows:
        """The cells of the first rows that are not empty, as text."""
        return self._layout.first_rows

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
        found = self.read_arrays(
            numbers=numbers,
            times=times,
            text=text,
            timezone=timezone,
            time_unit=time_unit,
            progress=progress,
        )
        columns = dict(zip(numbers, found.numbers.T, strict=True)) | found.text | found.times
        return require("pandas", "sensors").DataFrame(columns, index=np.concatenate(found.lines))

    def read_arrays(
        self,
        *,
        numbers: Sequence[str] = (),
        times: Sequence[str] = (),
        text: Sequence[str] = (),
        timezone: str | None = None,
        time_unit: str | None = None,
        date_order: str | None = None,
        progress: bool = False,
    ) -> Columns:
        """Read the named columns as `read` does, with only a block of rows in memory at a time.

        `date_order` is "dmy", "mdy" or "ymd", where the file states how it writes dates.
        """
        pandas, decimal = require("pandas", "sensors"), self._layout.decimal
        clocks = {
            column: TimeColumn(time_unit or column, decimal, timezone, order=date_order)
            for column in times
        }
        values = ArrayBuilder(len(numbers))
        words: dict[str, list[Any]] = {column: [] for column in text}
        lines, label = [], f"Reading {os.path.basename(self.name)}"
        with _naming(self.name):
            n_blocks = self._count_blocks(numbers)
            blocks = self._blocks([*times, *numbers], text)
            for block in progress_bar(blocks, label, show=progress, total=n_blocks):
                lines.append(block.index)
                for column, clock in clocks.items():
                    with _in_column(column):
                        clock.add(block[column])
                matrix = np.empty((len(block), len(numbers)))
                for place, column in enumerate(numbers):
                    with _in_column(column):
                        matrix[:, place] = to_numbers(block[column], decimal)
                values.append(matrix)
                for column, parts in words.items():
                    parts.append(_categorical(block[column]))
            if not lines:
                raise NoTableError("it has a header but no rows.")
            seconds = {}
            for column, clock in clocks.items():
                with _in_column(column):
                    seconds[column] = clock.seconds()
        join = pandas.api.types.union_categoricals
        categories = {column: join(parts) for column, parts in words.items()}
        return Columns(values.finish(), seconds, clocks, categories, lines)

    def _count_blocks(self, numbers: Sequence[str]) -> int:
        """Return about how many blocks there are, or refuse a file that is cut short."""
        size, tail = self._tail()
        if is_cut_short(tail, self._layout.separator, [self.columns.index(c) for c in numbers]):
            raise ValueError("it is cut short: its last line is incomplete.")
        return 1 + size * len(tail) // (min(size, _TOP_CHARACTERS) * _BLOCK_ROWS)

    def _blocks(self, values: Sequence[str], text: Sequence[str]) -> Iterator[Any]:
        pandas = require("pandas", "sensors")
        places = {column: self.columns.index(column) for column in (*values, *text)}
        as_text = [*text, *filter(self._has_clock, values)]
        with io.TextIOWrapper(self._opener(), encoding="utf-8-sig") as lines:
            for _ in range(self._layout.skipped_rows):
                lines.readline()
            # The parser takes the table's width from its first line, so give it a full one.
            width = len(self.columns) + 1
            header = self._layout.separator.join(map(str, range(width))) + "\n"
            reader = pandas.read_csv(
                _Rows(header, lines, self._layout.row_end),
                sep=self._layout.separator,
                decimal=self._layout.decimal,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values={str(i): [""] for i in range(width)}
                | {str(places[column]): list(MISSING) for column in values},
                dtype={str(places[column]): object for column in as_text},
                chunksize=_BLOCK_ROWS,
                low_memory=False,
            )
            for block in reader:
                if not isinstance(block.index, pandas.RangeIndex):
                    raise ValueError("its rows have more cells than its header.")
                block.index += self._layout.skipped_rows + 1
                if self._left_out:
                    block = block.drop(self._left_out, errors="ignore")
                surplus = block.iloc[:, -1]
                if surplus.notna().any():
                    raise CellError(surplus, surplus.notna(), "is beyond the header's last column.")
                if len(block) and heading_key(str(block.iat[-1, 0])) in ("total", "totals"):
                    block = block.iloc[:-1]  # A spreadsheet's row of sums.
                block = block.iloc[:, list(places.values())].set_axis(list(places), axis=1)
                block = _without_decoration(block)
                if len(block):
                    yield block

    def _has_clock(self, column: str) -> bool:
        """Return whether a column starts with hours and minutes, so is not worth converting."""
        place = self.columns.index(column)
        return any(":" in row[place] for row in self.first_rows[:1] if place < len(row))

    def _tail(self) -> tuple[int, list[str]]:
        """Return the size in bytes, and the last lines."""
        with self._opener() as stream:
            size = stream.seek(0, os.SEEK_END)
            stream.seek(max(0, size - _TOP_CHARACTERS))
            return size, [line.decode() for line in stream.read().splitlines(keepends=True)[1:]]


def open_table(
    source: str | os.PathLike[str] | Callable[[], IO[bytes]],
    name: str | None = None,
    *,
    skipped_lines: int = 0,
    may_be_one_column: bool = False,
) -> Table:
    """Find the layout of a delimited UTF-8 table.

    Parameters
    ----------
    source : path or callable
        A file, or a function that opens a new seekable binary stream on each call.
    name : str, optional
        What messages call the table. By default, its path.
    skipped_lines : int, default=0
        The length of a preamble that is known not to be part of the table.
    may_be_one_column : bool, default=False
        Whether a bare column of numbers is a table.
    """
    name = name or str(source)
    opener: Any = source if callable(source) else partial(open, source, "rb")
    with _naming(name):
        with io.TextIOWrapper(opener(), encoding="utf-8-sig") as stream:
            top = stream.read(_TOP_CHARACTERS)
        lines = top.split("\n")[: -1 if len(top) == _TOP_CHARACTERS else None][:_TOP_ROWS]
        column = one_column(lines) if may_be_one_column else None
        if layout := column or find_layout(lines, skipped_lines):
            return Table(name, opener, layout)
    if not top.strip():
        raise NoTableError(f"{name}: the file is empty.")
    raise NoTableError(f"{name}: it is not a table: no header matches the rows below it.")


class _Rows(io.TextIOBase):
    """A header of our own, then a table's rows without any mark that ends each of them."""

    def __init__(self, header: str, rows: IO[str], row_end: str) -> None:
        self._header, self._rows, self._row_end = header, rows, row_end

    def read(self, size: int | None = -1, /) -> str:
        header, self._header = self._header, ""
        text = self._rows.read(-1 if size is None else size)
        if self._row_end:
            text += self._rows.readline()
            text = text.replace(self._row_end + "\n", "\n").removesuffix(self._row_end)
        return header + text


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
        kind = NoTableError if isinstance(error, NoTableError) else ValueError
        raise kind(f"{name}: {cause}") from None


@contextmanager
def _in_column(column: str) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        raise ValueError(f"column {column!r}, {error}.") from None


def _without_decoration(block: Any) -> Any:
    """Drop rows that are empty, or hold only a comment or a Markdown fence."""
    numeric = [cells for _, cells in block.items() if cells.dtype.kind in "iuf"]
    if any(cells.notna().all() for cells in numeric):
        return block
    filled = block.notna().sum(axis=1)
    lone = block[filled == 1].astype("string").fillna("")
    if len(lone):
        marks = lone.apply(lambda cells: cells.str.match(r"\s+$|# |```")).any(axis=1)
        filled[marks.index[marks]] = 0
    return block if filled.all() else block[filled > 0]


def _categorical(cells: Any) -> Any:
    """Return cells as categories, less surrounding spaces and with "" for the empty ones."""
    pandas = require("pandas", "sensors")
    codes, names = pandas.factorize(cells.to_numpy(object), use_na_sentinel=False)
    stripped = np.array([name.strip() if isinstance(name, str) else "" for name in names], object)
    distinct, places = np.unique(stripped, return_inverse=True)
    return pandas.Categorical.from_codes(places[codes], pandas.Index(distinct, object))
