"""GeoLife's ``.plt`` files, and the ``labels.txt`` that gives their modes."""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastmix._extras import require
from fastmix._tables import open_table
from fastmix.routes._geo import Floats
from fastmix.routes._tracks.contents import UNREADABLE, Contents, Track
from fastmix.routes._tracks.formats.columns import MODES, required_column

LABELS_FILE = "labels.txt"
_HEADER_LINES = 6
_COLUMNS = ["lat", "lon", "zero", "feet", "days", "date", "clock"]


class Labels(NamedTuple):
    """Stretches of time, each with a transport mode."""

    starts: Floats
    ends: Floats
    modes: np.ndarray

    def at(self, time: Floats) -> np.ndarray:
        """Return the mode at each time, or "" outside every stretch."""
        modes = np.full(len(time), "", object)
        for i in np.flatnonzero((self.starts <= time.max()) & (self.ends >= time.min())):
            modes[(self.starts[i] <= time) & (time <= self.ends[i])] = self.modes[i]
        return modes


def read_plt(file: Path, labels_in: Callable[[Path], Labels]) -> Contents:
    """Read one track, with modes from the labels beside the file or one folder up."""
    pandas = require("pandas", "routes")
    # A damaged byte spoils only its own line, which is then one bad fix.
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        n_header = 0 if re.match(r'\s*"?-?\d+\.\d+"?,', text.readline()) else _HEADER_LINES
        text.seek(0)
        rows = [line.replace('"', "").split(",") for line in islice(text, n_header, None)]
    filled = {
        number: [cell.strip() for cell in (row + [""] * len(_COLUMNS))[: len(_COLUMNS)]]
        for number, row in enumerate(rows, n_header + 1)
        if "".join(row).strip()
    }
    cells = pandas.DataFrame(filled.values(), list(filled), _COLUMNS)
    contents = Contents("line", prefix=f"{file.stem}:")
    if not len(cells):
        return contents
    is_whole = cells["clock"].str.fullmatch(r"\d\d?:\d\d:\d\d")
    spelled = (cells["date"] + " " + cells["clock"]).where(is_whole)
    moments = pandas.to_datetime(spelled, format="%Y-%m-%d %H:%M:%S", errors="coerce")
    time = (moments - np.datetime64(0, "s")).dt.total_seconds().fillna(UNREADABLE).to_numpy()
    lat, lon = (
        pandas.to_numeric(cells[name], errors="coerce").fillna(UNREADABLE).to_numpy(float)
        for name in ("lat", "lon")
    )
    beside = [folder / LABELS_FILE for folder in list(file.absolute().parents)[:2]]
    modes = next((labels_in(path).at(time) for path in beside if path.is_file()), None)
    contents.tracks.append(Track(time, lat, lon, cells.index.to_numpy(), modes))
    return contents


def read_labels(file: Path) -> Labels:
    """Read a ``labels.txt``."""
    table = open_table(file)
    start = required_column(table, "start", ("Start Time",))
    end = required_column(table, "end", ("End Time",))
    mode = required_column(table, "mode", MODES)
    rows = table.read(times=[start, end], text=[mode])
    return Labels(*(rows[column].to_numpy() for column in (start, end, mode)))
