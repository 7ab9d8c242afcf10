"""One accelerometer recording."""

from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastmix._io.long_arrays import pieces, release

GRAVITY = 9.80665
_UNIX_TIMES = (1e9, 4e9)  # From 2001 to 2096. No recording's own clock runs for 30 years.
_PIECES_FOR_RATE = 8

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]


def is_unix_time(seconds: float) -> bool:
    """Return whether a time in seconds counts from 1970, and not from a recording's start."""
    return _UNIX_TIMES[0] <= seconds < _UNIX_TIMES[1]


@dataclass
class Source:
    """What reading a recording found, for the report on data quality.

    Attributes
    ----------
    files : list of Path
        The files that belong to the export.
    columns : list of (str, str, int)
        The heading, type and number of empty cells of each column that was used.
    n_rows : int
        Rows in the file, incomplete ones included.
    notes : list of str
        Everything that was left out, assumed or changed.

    Examples
    --------
    >>> from fastmix.sensors import read_recordings, simulate_recording, write_recording
    >>> write_recording(simulate_recording(10), "walk.csv")
    >>> read_recordings("walk.csv")[0].source.n_rows
    500
    """

    files: list[Path] = field(default_factory=list)
    columns: list[tuple[str, str, int]] = field(default_factory=list)
    n_rows: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Recording:
    """A three-axis accelerometer signal.

    The arrays of a long recording that was read from a file are held in a temporary file.

    Parameters
    ----------
    name : str
        What results and messages call it.
    time : ndarray of shape (n_rows,)
        Seconds, never decreasing. Steps may be uneven and times may repeat.
    acceleration : ndarray of shape (n_rows, 3)
        x, y and z in m/s².
    labels : ndarray of str of shape (n_rows,), optional
        The known activity in each row, with "" where it is not known.
    has_gravity : bool, default=True
        Whether the signal includes gravity.
    pauses : ndarray, optional
        The times at which recording was paused while its clock stood still.
    source : Source, optional
        What reading the file found.
    epoch : float, optional
        The Unix time at which `time` is zero. By default 0 for Unix times, and otherwise unknown.
    timezone : datetime.tzinfo, optional
        The zone in which to show clock times. None stands for a clock whose zone is unknown,
        and which was read as UTC.
    idle : tuple of (float, float), optional
        The start and end of each period in which the device slept and took no samples.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.sensors import Recording
    >>> at_rest = np.tile([0.0, 0.0, 9.81], (500, 1))
    >>> round(Recording("table", np.arange(500) / 50, at_rest).rate)
    50
    """

    name: str
    time: NDArray[np.float64] = field(repr=False)
    acceleration: NDArray[np.float64] = field(repr=False)
    labels: NDArray[np.object_] | None = field(default=None, repr=False)
    has_gravity: bool = True
    pauses: NDArray[np.float64] = field(default_factory=lambda: np.empty(0), repr=False)
    source: Source = field(default_factory=Source, repr=False)
    epoch: float | None = field(default=None, repr=False)
    timezone: tzinfo | None = field(default=None, repr=False)
    idle: tuple[tuple[float, float], ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        self.time = np.asarray(self.time, np.float64)
        self.acceleration = np.asarray(self.acceleration, np.float64)
        self.pauses = np.asarray(self.pauses, np.float64)
        if self.time.ndim != 1 or self.acceleration.shape != (len(self.time), 3):
            raise ValueError(
                f"{self.name}: time needs shape (n,) and acceleration (n, 3), "
                f"not {self.time.shape} and {self.acceleration.shape}."
            )
        if len(self.time) < 2:
            raise ValueError(f"{self.name}: it has fewer than two complete rows.")
        for rows in pieces(self.time, self.acceleration, overlap=1):
            time = self.time[rows]
            if not (np.isfinite(time).all() and np.isfinite(self.acceleration[rows]).all()):
                raise ValueError(f"{self.name}: time and acceleration must be finite.")
            if (time[1:] < time[:-1]).any():
                raise ValueError(f"{self.name}: time must not decrease.")
        if self.epoch is None and is_unix_time(self.time[0]):
            self.epoch, self.timezone = 0.0, self.timezone or UTC
        if self.labels is not None:
            self.labels = np.asarray(self.labels, object)
            if self.labels.shape != self.time.shape:
                raise ValueError(f"{self.name}: labels need one entry for each time.")

    @property
    def rate(self) -> float:
        """The usual number of distinct times per second."""
        parts = list(pieces(self.time, overlap=1))
        sample = parts[:: 1 + len(parts) // _PIECES_FOR_RATE]
        steps = np.concatenate([np.diff(self.time[rows]) for rows in sample])
        release(self.time)
        steps = steps[steps > 0]
        # Phones deliver samples in bursts, so average the steps, less any gaps.
        return 1 / steps[steps <= 2 * np.quantile(steps, 0.9)].mean() if len(steps) else 0.0
