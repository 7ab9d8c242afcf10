"""Settling a signal's unit, sign and gravity, from its names and its size."""

from pathlib import PurePath

import numpy as np

from fastmix._io.long_arrays import PIECE_ROWS, ArrayBuilder, pieces
from fastmix._tables import heading_key
from fastmix.sensors._reading.errors import OtherDataError
from fastmix.sensors._reading.options import UNITS, Options
from fastmix.sensors._reading.samples import Samples
from fastmix.sensors._reading.tables.columns import is_sensor_logger
from fastmix.sensors._reading.tables.sensor_logger import Metadata
from fastmix.sensors._reading.tables.signal_table import SignalTable
from fastmix.sensors._recording import GRAVITY, Floats

_LARGEST_ACCELERATION = 1000 * GRAVITY
_MOST_STEADY = 7.5  # In g. A sprinter's swinging arm holds over 4, and m/s² taken for g gives 9.8.
_USUAL_UNITS = ("m/s^2", "g", "mg")
# In m/s². A gravity sensor turns while its size stays far steadier than any real one's noise.
_CONSTANT_SIZE, _TURNING = 0.001, 0.05
_WIDEST_CONSTANT = 1.25  # The ratio of the quartiles of the rows' lengths. Noise gives 1.8.
_REVERSED = "Apple's axes were reversed, to match those of Android and other devices."


def apply_counts(samples: Samples, signal: SignalTable, options: Options) -> None:
    """Turn counts into m/s² by the user's offset and scale, or into the file's unit by its own."""
    factor = options.scale or 1 / signal.counts_per_unit
    if options.offset or factor != 1:
        for rows in pieces(samples.values):
            samples.values[rows] = (samples.values[rows] - (options.offset or 0)) * factor


def add_gravity(
    samples: Samples, signal: SignalTable, metadata: Metadata, options: Options
) -> None:
    """Replace Apple's three columns of motion and three of gravity by their sum in m/s²."""
    both = samples.values
    sizes = np.linalg.norm(both[:PIECE_ROWS, 3:], axis=1)
    gravity_unit = _unit_of_gravity(float(np.median(sizes[sizes > 0]))) if sizes.any() else None
    if not gravity_unit:
        raise ValueError(
            f"{samples.name}: its gravity columns do not hold gravity. To read the motion alone, "
            "name its columns with --axes."
        )
    unit = options.unit or signal.axes.unit or _unit_of_motion(signal, gravity_unit, metadata)
    # Sensor Logger keeps g and Apple's signs together, unless it is set to standardise both.
    is_apple = "g" in (gravity_unit, unit) if metadata.is_apple is None else metadata.is_apple
    samples.has_gravity = options.has_gravity is not False
    sign = -1 if is_apple else 1
    total = ArrayBuilder(3)
    for rows in pieces(both):
        gravity = both[rows, 3:] * UNITS[gravity_unit] if samples.has_gravity else 0
        total.append(sign * (both[rows, :3] * UNITS[unit] + gravity))
    samples.values = total.finish()
    if samples.has_gravity:
        samples.note(f"Gravity was added to the motion, which was read as {unit}.")
    if is_apple:
        samples.note(_REVERSED)


def _unit_of_motion(signal: SignalTable, gravity_unit: str, metadata: Metadata) -> str:
    """Return the unit of the motion beside some columns of gravity, which is usually theirs."""
    if metadata.is_apple is not None:
        return "g" if metadata.is_apple else gravity_unit
    is_watch = "wristmotion" in heading_key(
        PurePath(signal.table.name).name + signal.axes.columns[0]
    )
    if gravity_unit != "g" and is_sensor_logger(signal.table) and not is_watch:
        raise ValueError(
            f"{signal.table.name}: it is ambiguous: headphones give gravity in m/s² whether their "
            "motion is in g or in m/s². Keep Metadata.csv beside it, or give --unit."
        )
    return gravity_unit


def convert_unit(
    samples: Samples, signal: SignalTable, metadata: Metadata, options: Options
) -> None:
    """Convert the values to m/s² with Android's signs, and settle whether they include gravity.

    The options are the user's word, which comes before the file's.
    """
    axes, values = signal.axes, samples.values
    named_gravity = axes.has_gravity if options.has_gravity is None else options.has_gravity
    steady = max(_slow_magnitude(samples.time, values), _constant_length(values))
    given = "m/s^2" if options.scale else options.unit
    if options.unit and axes.unit not in (None, options.unit):
        samples.note(f"The header says {axes.unit}; read as {options.unit}.")
    unit = given or axes.unit or _infer_unit(samples, signal, steady, named_gravity)
    is_apple = unit == "g" if metadata.is_apple is None else metadata.is_apple
    factor = UNITS[unit]
    if is_apple and is_sensor_logger(signal.table):
        factor = -factor
        samples.note(_REVERSED)
    for rows in pieces(values):
        if np.abs(values[rows]).max() > _LARGEST_ACCELERATION / UNITS[unit]:
            raise ValueError(
                f"{samples.name}: it has values beyond 1000 g. Check its unit and decimal mark."
            )
        values[rows] *= factor
    if not options.axes:
        _refuse_gravity_sensor(samples)
    if options.has_gravity is not None or named_gravity is False:
        samples.has_gravity = bool(named_gravity)
    else:
        samples.has_gravity = _shows_gravity(
            samples, steady, unit, is_given=bool(given), is_named=bool(named_gravity)
        )


def _shows_gravity(
    samples: Samples, steady: float, unit: str, *, is_given: bool, is_named: bool
) -> bool:
    """Return whether a steady part of this size is gravity, or refuse if that is unclear."""
    share = steady * UNITS[unit] / GRAVITY
    fitting = _unit_of_gravity(steady)
    # A few seconds may be a fall or a jump, which say nothing of gravity.
    is_brief = samples.time[-1] - samples.time[0] <= 5
    if is_named and (0.4 <= share <= _MOST_STEADY or (share < 0.4 and is_brief)):
        return True
    if fitting and not is_given and (share > _MOST_STEADY or (is_named and share < 0.4)):
        raise ValueError(
            f"{samples.name}: the header says {unit}, but the values look like {fitting}. "
            "Give --unit."
        )
    if 0.4 < share < 0.7 or share > 1.5:
        raise ValueError(
            f"{samples.name}: it is ambiguous whether it includes gravity: its steady part is "
            f"{share:.2g} g. Check --unit, or --scale and --offset, or give --gravity."
        )
    if is_named:
        samples.note("The signal shows no gravity, whatever its name suggests.")
    return share >= 0.7


def _refuse_gravity_sensor(samples: Samples) -> None:
    values = samples.values[:PIECE_ROWS]
    sizes = np.linalg.norm(values, axis=1)
    is_constant = sizes.std() < _CONSTANT_SIZE and _unit_of_gravity(sizes.mean()) == "m/s^2"
    if is_constant and values.std(axis=0).max() > _TURNING:
        raise OtherDataError(
            f"{samples.name}: it is from a gravity sensor, not an accelerometer: it turns, but "
            "its size never changes. To read it anyway, name its columns with --axes."
        )


def _infer_unit(
    samples: Samples, signal: SignalTable, steady: float, has_gravity: bool | None
) -> str:
    unit = None if has_gravity is False else _unit_of_gravity(steady)
    unit = unit or _usual_unit(signal)
    if not unit:
        raise ValueError(
            f"{samples.name}: it is ambiguous: neither the header nor gravity shows the unit. "
            "If it is an accelerometer's, give --unit or, for counts, --scale and --offset."
        )
    samples.note(f"The header states no known unit; read as {unit}.")
    return unit


def _unit_of_gravity(size: float) -> str | None:
    """Return the unit in which gravity has about this size."""
    return next((unit for unit in _USUAL_UNITS if 0.8 < size * UNITS[unit] / GRAVITY < 1.25), None)


def _slow_magnitude(time: Floats, values: Floats) -> float:
    """Return the usual size of the mean over two seconds: gravity, if the signal includes it."""
    sizes, counts = [], []
    for rows in pieces(time, values):
        firsts = np.flatnonzero(np.diff(np.floor((time[rows] - time[0]) / 2), prepend=-1))
        counts.append(np.diff(firsts, append=rows.stop - rows.start))
        sizes.append(np.linalg.norm(np.add.reduceat(values[rows], firsts), axis=1) / counts[-1])
    count = np.concatenate(counts)
    return float(np.median(np.concatenate(sizes)[count >= np.median(count) / 2]))


def _constant_length(values: Floats) -> float:
    """Return the rows' length if it hardly varies. A turning sensor has gravity, but no mean."""
    low, middle, high = np.quantile(np.linalg.norm(values[:PIECE_ROWS], axis=1), [0.25, 0.5, 0.75])
    return float(middle) if high < _WIDEST_CONSTANT * low else 0.0


def _usual_unit(signal: SignalTable) -> str | None:
    """Return the unit that a known app uses for a signal without gravity."""
    keys = [heading_key(column) for column in signal.axes.columns]
    if keys[0] == "useraccelerationx":  # Apple's device motion
        return "g"
    if is_sensor_logger(signal.table):
        # Its tables for an Apple Watch and for headphones are the ones that name acceleration.
        is_motion = keys[0].removeprefix("wristmotion").removeprefix("headphone") == "accelerationx"
        return None if is_motion else "m/s^2"
    return "m/s^2" if keys == ["ax", "ay", "az"] else None  # Physics Toolbox
