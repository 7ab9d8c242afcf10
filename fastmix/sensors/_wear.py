"""Finding when a sensor was not worn.

The limits are those of van Hees et al. (2013), "Separating movement and gravity components in
an acceleration signal", PLoS ONE 8(4). They are applied to short epochs, which gives sharp ends.
"""

import numpy as np

from fastmix._io.long_arrays import pieces
from fastmix.sensors._recording import GRAVITY, Floats, Recording

_EPOCH = 10.0  # seconds
_MOST_DEVIATION = 0.013 * GRAVITY
_MOST_SHIFT = 0.05 * GRAVITY
_FEWEST_STILL_AXES = 2


def unworn_periods(recording: Recording, shortest: float) -> Floats:
    """Return the start and end of each time, `shortest` seconds or more, without any movement.

    A device's idle sleep counts as no movement. A gap in the data ends a period.
    """
    idle = np.reshape(recording.idle, (-1, 2))
    first = np.r_[recording.time[0], idle[:, 0]].min()
    last = np.r_[recording.time[-1], idle[:, 1]].max()
    if last - first < shortest:
        return np.empty((0, 2))
    starts = recording.time[0] + _EPOCH * _still_epochs(recording)
    periods = _joined(np.vstack([np.column_stack([starts, starts + _EPOCH]), idle]))
    periods = periods.clip(first, last)
    return periods[periods[:, 1] - periods[:, 0] >= shortest]


def _still_epochs(recording: Recording) -> Floats:
    """Return the numbers of the epochs in which the sensor neither shook nor turned."""
    time, values = recording.time, recording.acceleration
    numbers, sums = [], []
    for rows in pieces(time, values):
        epoch = np.floor((time[rows] - time[0]) / _EPOCH)
        firsts = np.flatnonzero(np.diff(epoch, prepend=-1))
        counts = np.diff(firsts, append=len(epoch))
        powers = [np.add.reduceat(values[rows] ** power, firsts) for power in (1, 2)]
        numbers.append(epoch[firsts])
        sums.append(np.column_stack([counts, *powers]))
    # An epoch may lie in two pieces.
    epochs, firsts = np.unique(np.concatenate(numbers), return_index=True)
    totals = np.add.reduceat(np.concatenate(sums), firsts)
    means, mean_squares = np.hsplit(totals[:, 1:] / totals[:, :1], 2)
    is_quiet = mean_squares - means**2 < _MOST_DEVIATION**2
    is_steady = np.abs(np.diff(means, axis=0, prepend=means[:1])) < _MOST_SHIFT
    return epochs[np.sum(is_quiet & is_steady, axis=1) >= _FEWEST_STILL_AXES]


def _joined(periods: Floats) -> Floats:
    """Join the periods that overlap, or have less than half an epoch between them."""
    if not len(periods):
        return periods
    starts, ends = periods[np.argsort(periods[:, 0])].T
    firsts = np.flatnonzero(np.r_[True, starts[1:] > np.maximum.accumulate(ends)[:-1] + _EPOCH / 2])
    return np.column_stack([starts[firsts], np.maximum.reduceat(ends, firsts)])
