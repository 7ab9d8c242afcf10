"""What the user says about files that do not say it themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from math import isfinite

from fastmix._tables.zones import find_zone
from fastmix.sensors._recording import GRAVITY

UNITS = {"m/s^2": 1.0, "g": GRAVITY, "mg": GRAVITY / 1000, "cm/s^2": 0.01, "ft/s^2": 0.3048}
TIME_UNITS = ("s", "ms", "us", "ns", "min", "h", "days")
LABEL_SOURCES = ("auto", "file", "folder", "none")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `read_recordings`, which documents them."""

    time_column: str | None
    time_unit: str | None
    timezone: str | None
    rate: float | None
    axes: Sequence[str] | None
    unit: str | None
    scale: float | None
    offset: float | None
    has_gravity: bool | None
    label_column: str | None
    labels: str
    progress: bool

    def __post_init__(self) -> None:
        for name, value, allowed in [
            ("unit", self.unit, (None, *UNITS)),
            ("time_unit", self.time_unit, (None, *TIME_UNITS)),
            ("labels", self.labels, LABEL_SOURCES),
        ]:
            if value not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {value!r}.")
        if self.rate is not None and not (isfinite(self.rate) and self.rate > 0):
            raise ValueError(f"The rate must be a positive number of Hz, not {self.rate}.")
        if self.scale is not None and not (isfinite(self.scale) and self.scale != 0):
            raise ValueError(f"The scale must be the m/s² in one count, not {self.scale}.")
        if self.offset is not None and not isfinite(self.offset):
            raise ValueError(f"The offset must be the count at 0 m/s², not {self.offset}.")
        if self.scale is not None and self.unit:
            raise ValueError("Give a unit or a scale, not both: the scale is in m/s² per count.")
        find_zone(self.timezone)

    @property
    def zone(self) -> tzinfo | None:
        """The time zone that was named, if any."""
        return find_zone(self.timezone) if self.timezone else None
