"""Parquet files, as tables that are read a batch of rows at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastmix._extras import require
from fastmix._tables.cells import time_unit
from fastmix._tables.layout import Layout
from fastmix._tables.reading import Table

SIGNATURE = b"PAR1"

_TOP_ROWS, _BATCH_ROWS, _BUFFER_BYTES = 200, 1 << 17, 1 << 20


@dataclass(frozen=True)
class ParquetTable(Table):
    """A table whose cells have types. Where messages name a line, they count its rows from 1.

    Attributes
    ----------
    timezone : str or None
        The zone that its first column of timestamps with a zone states.
    """

    timezone: str | None = None

    def _count_blocks(self, numbers: Sequence[str]) -> int:
        with _opened(self._opener) as file:
            return 1 + file.metadata.num_rows // _BATCH_ROWS

    def _blocks(self, values: Sequence[str], text: Sequence[str]) -> Iterator[Any]:
        pandas, names, n_rows = require("pandas", "sensors"), [*{*values, *text}], 0
        with _opened(self._opener) as file:
            for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
                cells = {name: _as_values(batch[name], name) for name in values}
                cells |= {name: batch[name].cast("string").to_pandas() for name in text}
                lines = pandas.RangeIndex(n_rows + 1, n_rows + 1 + len(batch))
                n_rows += len(batch)
                yield pandas.DataFrame(cells).set_axis(lines)


def open_parquet(path: str | os.PathLike[str]) -> ParquetTable:
    """Read a Parquet file's columns and first rows."""
    opener: Any = partial(open, path, "rb")
    try:
        with _opened(opener) as file:
            schema = file.schema_arrow
            top = next(file.iter_batches(_TOP_ROWS, use_threads=False), None)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if top is None:
        raise ValueError(f"{path}: it has a header but no rows.")
    columns = (_as_values(*column) for column in zip(top.columns, schema.names, strict=True))
    texts = [cells.astype(object).where(cells.notna(), "").map(str) for cells in columns]
    layout = Layout(schema.names, ",", ".", 0, list(zip(*texts, strict=True)))
    zone = next((field.type.tz for field in schema if getattr(field.type, "tz", None)), None)
    return ParquetTable(str(path), opener, layout, timezone=zone)


@contextmanager
def _opened(opener: Any) -> Iterator[Any]:
    arrow, parquet = require("pyarrow", "sensors"), require("pyarrow.parquet", "sensors")
    with opener() as stream:
        try:
            # Without a buffer, a whole group of rows would be read at once, however long.
            yield parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        except (arrow.ArrowException, OSError) as error:
            cause = " ".join(str(error).split())[:120]
            raise ValueError(f"it is cut short, damaged or not Parquet ({cause}).") from None


def _as_values(column: Any, heading: str) -> Any:
    """Return a column as a series of numbers, timestamps or text."""
    types = require("pyarrow", "sensors").types
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if types.is_boolean(column.type) or types.is_decimal(column.type):
        column = column.cast("float64")
    elif types.is_duration(column.type):
        return column.to_pandas().dt.total_seconds() / (time_unit(heading) or 1)
    elif types.is_date(column.type) or types.is_time(column.type):
        column = column.cast("string")
    return column.to_pandas()
