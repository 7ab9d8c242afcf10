"""Settling a signal's unit and gravity, from its names and its size."""

import numpy as np

from fastmix._io.tables import Table, heading_key
from fastmix.sensors._columns import UNITS, Axes, is_sensor_logger
from fastmix.sensors._exports import Export
from fastmix.sensors._recording import GRAVITY, Floats

_LARGEST_ACCELERATION = 1000 * GRAVITY
_MOST_STEADY = 7.5  # In g. A sprinter's swinging arm holds over 4, and m/s² taken for g gives 9.8.
_USUAL_UNITS = ("m/s^2", "g", "mg")


def convert_unit(
    export: Export, time: Floats, values: Floats, unit: str | None, has_gravity: bool | None
) -> bool:
    """Convert `values` to m/s² in place, and return whether they include gravity.

    `unit` and `has_gravity` are the user's word, which comes before the file's.
    """
    name, axes = export.table.name, export.axes
    named_gravity = axes.has_gravity if has_gravity is None else has_gravity
    steady = _slow_magnitude(time, values)
    if unit and axes.unit not in (None, unit):
        export.notes.append(f"The header says {axes.unit}; read as {unit}.")
    chosen = unit or axes.unit or _infer_unit(export, steady, named_gravity)
    if max(values.max(), -values.min()) > _LARGEST_ACCELERATION / UNITS[chosen]:
        raise ValueError(f"{name}: it has values beyond 1000 g. Check its unit and decimal mark.")
    values *= UNITS[chosen]
    if has_gravity is not None:
        return has_gravity
    if named_gravity is False:
        return False

    share = steady * UNITS[chosen] / GRAVITY
    fitting = _unit_of_gravity(steady)
    # A few seconds may be a fall or a jump, which say nothing of gravity.
    if named_gravity and (0.4 <= share <= _MOST_STEADY or (share < 0.4 and np.ptp(time) <= 5)):
        return True
    if fitting and not unit and (share > _MOST_STEADY or (named_gravity and share < 0.4)):
        raise ValueError(
            f"{name}: the header says {chosen}, but the values look like {fitting}. Give --unit."
        )
    if 0.4 < share < 0.7 or share > 1.5:
        raise ValueError(
            f"{name}: it is ambiguous whether it includes gravity: its steady part is "
            f"{share:.2g} g. Check --unit, or give --gravity."
        )
    if named_gravity:
        export.notes.append("The signal shows no gravity, whatever its name suggests.")
    return share >= 0.7


def _infer_unit(export: Export, steady: float, has_gravity: bool | None) -> str:
    unit = None if has_gravity is False else _unit_of_gravity(steady)
    unit = unit or _usual_unit(export.table, export.axes)
    if not unit:
        raise ValueError(
            f"{export.table.name}: it is ambiguous: neither the header nor gravity shows the "
            "unit. If it is an accelerometer's, give --unit."
        )
    export.notes.append(f"The header states no known unit; read as {unit}.")
    return unit


def _unit_of_gravity(size: float) -> str | None:
    """Return the unit in which gravity has about this size."""
    return next((unit for unit in _USUAL_UNITS if 0.8 < size * UNITS[unit] / GRAVITY < 1.25), None)


def _slow_magnitude(time: Floats, values: Floats) -> float:
    """Return the usual size of the mean over two seconds: gravity, if the signal includes it."""
    firsts = np.flatnonzero(np.diff((time - time[0]) // 2, prepend=-1))
    counts = np.diff(firsts, append=len(time))
    sizes = np.linalg.norm(np.add.reduceat(values, firsts), axis=1) / counts
    return float(np.median(sizes[counts >= np.median(counts) / 2]))


def _usual_unit(table: Table, axes: Axes) -> str | None:
    """Return the unit that a known app uses for a signal without gravity."""
    physics_toolbox = [heading_key(column) for column in axes.columns] == ["ax", "ay", "az"]
    return "m/s^2" if physics_toolbox or is_sensor_logger(table) else None
