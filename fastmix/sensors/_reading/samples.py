"""A signal on its way from a file to a recording."""

from dataclasses import dataclass, field
from datetime import timedelta, timezone, tzinfo
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmix._io.long_arrays import kept_rows, pieces
from fastmix._tables.zones import local_offsets
from fastmix.sensors._recording import Floats, Source


@dataclass
class Samples:
    """Rows as they were read. `Recording` describes the attributes that it shares.

    Attributes
    ----------
    name : str
        What messages call the file.
    text : dict of pandas.Categorical
        Columns of text, such as labels, by heading.
    lines : list of pandas.Index
        A table's line numbers, in blocks, as it was read.
    """

    name: str
    time: Floats
    values: Floats
    source: Source
    epoch: float | None = None
    zone: tzinfo | None = None
    has_gravity: bool = True
    labels: NDArray[np.object_] | None = None
    idle: list[tuple[float, float]] = field(default_factory=list)
    text: dict[str, Any] = field(default_factory=dict)
    lines: list[Any] = field(default_factory=list)

    def note(self, text: str) -> None:
        """Record something that was left out, assumed or changed."""
        self.source.notes.append(text)

    def keep(self, rows: NDArray[np.bool_]) -> None:
        """Drop the rows where `rows` is false."""
        self.time, self.values = kept_rows(self.time, rows), kept_rows(self.values, rows)
        self.text = {heading: cells[rows] for heading, cells in self.text.items()}

    def shift(self, seconds: float) -> None:
        """Add `seconds` to every time."""
        for rows in pieces(self.time):
            self.time[rows] += seconds
        self.idle = [(start + seconds, end + seconds) for start, end in self.idle]

    def place_local_clock(self, stated_offset: float | None, zone: tzinfo | None) -> None:
        """Turn the readings of a device's clock, in seconds from 1970, into Unix times.

        Such a clock is set once and ignores summer time. It is `stated_offset` seconds ahead of
        UTC or, if the file does not say, as far as `zone` was at the start.
        """
        self.epoch, self.zone = 0.0, zone
        if stated_offset is not None:
            offset, self.zone = stated_offset, zone or fixed_zone(stated_offset)
        else:
            offset = offset_at(self.time[0], zone)
        self.shift(-offset)


def fixed_zone(offset: float) -> tzinfo:
    """Return the zone that is always `offset` seconds ahead of UTC."""
    return timezone(timedelta(seconds=offset))


def offset_at(local_time: float, zone: tzinfo | None) -> float:
    """Return the seconds by which a reading of a clock in `zone` is ahead of UTC."""
    return float(local_offsets(np.array([local_time]), zone)[0]) if zone else 0.0
