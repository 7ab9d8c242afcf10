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
from fastmix._io.cells import MISSING, CellError, TimeColumn, to_numbers
from fastmix._io.tables.layout import Layout, find_layout, is_cut_short
from fastmix._progress import progress_bar

_TOP_CHARACTERS = 1 << 16
_TOP_ROWS = 200
_BLOCK_ROWS = 1 << 18


class NoTableError(ValueError):
    """The file is empty, has no rows, or holds text that is not a table."""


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
    """

    name: str
    _opener: Callable[[], IO[bytes]]
    _layout: Layout
    _left_out: Sequence[int] = ()

    @property
    def columns(self) -> list[str]:
        """The headings, with any row of units joined as in ``time (s)``, or else "1", "2"..."""
        return self._layout.columns

    def without_lines(self, lines: Sequence[int]) -> "Table":
        """Return this table less the rows with these line numbers."""
        return replace(self, _left_out=lines)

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
            column: TimeColumn(time_unit or column, self._layout.decimal, timezone)
            for column in times
        }
        parts: dict[str, list[Any]] = {column: [] for column in (*numbers, *text)}
        lines, label = [], f"Reading {os.path.basename(self.name)}"
        with _naming(self.name):
            size, tail = self._tail()
            if is_cut_short(tail, self._layout.separator, [self.columns.index(c) for c in numbers]):
                raise ValueError("it is cut short: its last line is incomplete.")
            n_blocks = 1 + size * len(tail) // (min(size, _TOP_CHARACTERS) * _BLOCK_ROWS)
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
                            parts[column].append(to_numbers(block[column], self._layout.decimal))
            if not lines:
                raise NoTableError("it has a header but no rows.")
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
            for _ in range(self._layout.skipped_rows):
                lines.readline()
            width = len(self.columns) + 1
            reader = pandas.read_csv(
                _Prefixed(self._layout.separator.join(map(str, range(width))) + "\n", lines),
                sep=self._layout.separator,
                decimal=self._layout.decimal,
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
                for column in text:
                    codes, names = pandas.factorize(block[column].fillna(""))
                    block[column] = np.array([name.strip() for name in names], object)[codes]
                if len(block):
                    yield block

    def _tail(self) -> tuple[int, list[str]]:
        """Return the size in bytes, and the last lines."""
        with self._opener() as stream:
            size = stream.seek(0, os.SEEK_END)
            stream.seek(max(0, size - _TOP_CHARACTERS))
            return size, [line.decode() for line in stream.read().splitlines(keepends=True)[1:]]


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
        lines = top.split("\n")[: -1 if len(top) == _TOP_CHARACTERS else None][:_TOP_ROWS]
        if layout := find_layout(lines):
            return Table(name, opener, layout)
    if not top.strip():
        raise NoTableError(f"{name}: the file is empty.")
    raise NoTableError(f"{name}: it is not a table: no header matches the rows below it.")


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
    filled = block.notna().sum(axis=1)
    lone = block[filled == 1].astype("string").fillna("")
    if len(lone):
        marks = lone.apply(lambda cells: cells.str.match(r"\s+$|# |```")).any(axis=1)
        filled[marks.index[marks]] = 0
    return block[filled > 0].copy()
