"""Taking the seconds out of times that are text, at the speed of array arithmetic."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmix._extras import require

Floats = NDArray[np.float64]

# Longer times are parsed one by one. The margin keeps ":mm:ss." after any colon inside the width.
_LONGEST_TIME, _SECONDS_REACH = 48, 8


def split_minutes(cells: Any) -> tuple[NDArray[np.intp], Any, Floats]:
    """Split times that hold ``hh:mm:ss`` into runs of one minute, and each row's seconds.

    A week at 100 Hz has 60 million times but only 10,080 minutes, which are all that need
    parsing. Returns each run's first row, its cell with the seconds zeroed, and the seconds.
    """
    seconds = np.zeros(len(cells))
    try:
        text = np.asarray(cells.array, object).astype(f"S{_LONGEST_TIME}")
    except UnicodeEncodeError:
        return np.arange(len(cells)), cells, seconds
    chars = text.view(np.uint8).reshape(len(text), -1)
    if chars[:, -_SECONDS_REACH].any():
        return np.arange(len(cells)), cells, seconds
    first_colon = (chars == ord(":")).argmax(axis=1)
    for place in np.flatnonzero(np.bincount(first_colon)).tolist():
        _take_seconds(chars, place + len(":mm:"), first_colon == place, seconds)
    starts = np.flatnonzero(np.r_[True, text[1:] != text[:-1]])
    pandas = require("pandas", "sensors")
    minutes = pandas.Series(text[starts].astype(str), index=cells.index[starts], dtype=object)
    return starts, minutes.mask(cells.iloc[starts].isna().to_numpy()), seconds


def _take_seconds(
    chars: NDArray[np.uint8], place: int, rows: NDArray[np.bool_], seconds: Floats
) -> None:
    """In `rows`, move the ``ss.fff`` at `place` into `seconds`, and write zeros over it."""
    zero = np.uint8(ord("0"))
    rows = rows & (chars[:, place - 1] == ord(":")) & (chars[:, place] - zero < 6)
    rows &= chars[:, place + 1] - zero < 10

    def take(column: NDArray[np.uint8], worth: float) -> None:
        digits = (column - zero) * rows
        np.add(seconds, digits * worth, out=seconds)
        column -= digits

    take(chars[:, place], 10.0)
    take(chars[:, place + 1], 1.0)
    rows &= (chars[:, place + 2] == ord(".")) | (chars[:, place + 2] == ord(","))
    for decimal, column in enumerate(chars.T[place + 3 :], 1):
        rows &= column - zero < 10
        if not rows.any():
            break
        take(column, 10.0**-decimal)
