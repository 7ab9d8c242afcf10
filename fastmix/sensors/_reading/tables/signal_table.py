"""A table that holds acceleration, and what is known of it before its rows are read."""

from dataclasses import dataclass

from fastmix._tables import Table
from fastmix.sensors._reading.tables.columns import Axes


@dataclass(frozen=True)
class SignalTable:
    """A table, its axes, and whatever its preamble states.

    Attributes
    ----------
    rate : float or None
        Samples per second.
    unix_start, local_start : float or None
        The first row's time in seconds from 1970, in UTC or on the device's clock.
    date_order : {"dmy", "mdy", "ymd"} or None
        The order of the parts of a date.
    counts_per_unit : float
        What the values are divided by to give the axes' unit.
    """

    table: Table
    axes: Axes
    rate: float | None = None
    unix_start: float | None = None
    local_start: float | None = None
    date_order: str | None = None
    counts_per_unit: float = 1.0
