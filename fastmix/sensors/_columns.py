"""Recognising a table's time, axes, unit and gravity."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fastmix._io.cells import time_unit
from fastmix._io.tables import Table, heading_key
from fastmix.sensors._recording import GRAVITY

UNITS = {"m/s^2": 1.0, "g": GRAVITY, "mg": GRAVITY / 1000, "cm/s^2": 0.01, "ft/s^2": 0.3048}

_OTHER_SENSORS = re.compile(
    r"gyr|magn|gravity(?!.*acc)|orientation|rotation|attitude|compass|location|barometer|pressure"
    r"|light$|proximity|microphone|pedometer|battery|brightness|annotation|metadata"
)
_ENDS_WITH_OTHER_SENSOR = re.compile(
    r"(gyro(scope)?|magnetometer|(?<!with)(?<!without)(?<!no)(?<!incl)gravity)(uncalibrated)?\d*$"
)
_ORIGIN_NAMES = (
    "sensor",
    "sensor_type",
    "subject",
    "subject_id",
    "user",
    "user_id",
    "participant",
    "person",
    "device",
    "device_id",
)
_TIME_NAMES = ("seconds_elapsed", "elapsed", "timestamp", "time", "t", "seconds", "datetime")
_LABEL_NAMES = ("activity", "label", "activity_label", "activity_name", "labels", "class")
_ACCELERATION = re.compile(r"a|gf|.*(acc|acel|beschleunigung|gforce).*")
_WITHOUT_GRAVITY = re.compile(r"lin(ear|eal|eaire|acc)|useracc|bodyacc|withoutg|nogravity")
_UNIT = re.compile(r"[(\[]\s*(.*?)\s*[)\]]|[ _,](m/s\S*|m?g|ms2|mps2)$")
# The axis is a word of its own, or is stuck to a short name, as in gFx, accx or xacc.
_AXIS = re.compile(r"(.*\b|a|g ?f|w|b|acc|accel|acceleration|linacc)([xyz])(\b.*|acc|accel|axis)")


class NotAccelerometerError(ValueError):
    """The table holds something else."""


@dataclass(frozen=True)
class Axes:
    """Three columns of acceleration, with what the names say of them (None if nothing)."""

    columns: list[str]
    unit: str | None
    has_gravity: bool | None


def find_axes(table: Table, file_key: str, named: Sequence[str] | None) -> Axes:
    """Return the acceleration columns, preferring those with gravity."""
    if named:
        try:
            columns = [named_column(table, name) for name in named]
        except ValueError as error:
            raise NotAccelerometerError(error) from None
        if len(set(columns)) != 3:
            raise ValueError(f"{table.name}: name three different columns for x, y and z.")
        return _describe(table, file_key, columns)
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for column in table.columns:
        stem, axis, unit = _parse(column)
        if axis and _is_acceleration(stem, unit, file_key):
            groups[stem][axis].append(column)
    complete = {stem: group for stem, group in groups.items() if len(group) == 3}
    if not complete and names_other_sensor(file_key):
        raise NotAccelerometerError(
            f"{table.name}: it is not an accelerometer's table: it is named after another sensor. "
            "To read it anyway, name its columns with --axes."
        )
    if not complete:
        shown = ", ".join(table.columns[:6]) + ", …" * (len(table.columns) > 6)
        raise NotAccelerometerError(
            f"{table.name}: it is not an accelerometer's table: no x, y and z acceleration among "
            f"its columns ({shown[:200]}). If they are there, name them with --axes."
        )
    if len(complete) > 1:
        complete.pop("", None)
    found = [
        _describe(table, file_key, [group[axis][0] for axis in "xyz"])
        for group in complete.values()
    ]
    best = [axes for axes in found if preference(axes) == max(map(preference, found))]
    if len(best) > 1 or any(len(group["x"]) > 1 for group in complete.values()):
        raise ValueError(
            f"{table.name}: it is ambiguous: it has several sets of axes. Choose with --axes."
        )
    return best[0]


def preference(axes: Axes) -> int:
    """Rank a signal: with gravity, then unknown, then without."""
    return {True: 2, None: 1, False: 0}[axes.has_gravity]


def named_column(table: Table, name: str) -> str:
    """Return the column that the user named."""
    if column := table.find(name):
        return column
    raise ValueError(f"{table.name}: it has no column {name!r}, only {', '.join(table.columns)}.")


def find_time(table: Table) -> str:
    """Return the column of times."""
    if column := table.find(*_TIME_NAMES):
        return column
    likely = [c for c in table.columns if "time" in c.lower() or time_unit(_parse(c)[2] or "?")]
    likely = [c for c in likely if "/" not in _parse(c)[2]] or [table.find("date") or ""]
    if len(likely) == 1 and likely[0]:
        return likely[0]
    problem = "several time columns" if len(likely) > 1 else "no time column"
    raise ValueError(f"{table.name}: it has {problem}. Name one with --time-column.")


def find_label(table: Table) -> str | None:
    """Return the column of activities, if there is one."""
    return table.find(*_LABEL_NAMES)


def find_origins(table: Table) -> list[str]:
    """Return the columns that say which sensor, device or person a row is from."""
    return [column for name in _ORIGIN_NAMES if (column := table.find(name))]


def names_other_sensor(file_key: str) -> bool:
    """Return whether a file's name says that it is not the accelerometer's."""
    other = _OTHER_SENSORS.match(file_key) or _ENDS_WITH_OTHER_SENSOR.search(file_key)
    return bool(other) and "acc" not in file_key


def is_sensor_logger(table: Table) -> bool:
    """Return whether the Sensor Logger app wrote the table."""
    return table.find("seconds_elapsed") is not None


def _parse(column: str) -> tuple[str, str, str]:
    """Split a heading into its sensor's name, axis and unit."""
    text = unicodedata.normalize("NFKC", column)
    words = re.sub(r"(?<=[a-z])(?=[XYZ](?![a-z]))|(?<=\b[XYZ])(?=[A-Z][a-z])", " ", text).lower()
    unit = _UNIT.search(words)
    spelled = (unit[1] or unit[2] or "") if unit else ""
    if spelled in ("x", "y", "z"):
        spelled = ""
    else:
        words = _UNIT.sub("", words)
    axis = _AXIS.fullmatch(re.sub(r"[\W_]+", " ", words).strip())
    if not axis:
        return "", "", spelled
    return heading_key(axis[1] + axis[3]).replace("axis", ""), axis[2], spelled


def _known_unit(spelled: str) -> str | None:
    key = heading_key(spelled)
    if key in ("mss", "mps2", "msec2"):
        return "m/s^2"
    return next((unit for unit in UNITS if heading_key(unit) == key), None)


def _is_acceleration(stem: str, unit: str, file_key: str) -> bool:
    if _ACCELERATION.fullmatch(stem):
        return not re.search("gyr|magn|ang|accura", stem)
    if unit and not _known_unit(unit):
        return False
    if stem:
        return bool(unit) and not _OTHER_SENSORS.search(stem)
    return not names_other_sensor(file_key)


def _describe(table: Table, file_key: str, columns: list[str]) -> Axes:
    stem, _, spelled = _parse(columns[0])
    if len({_known_unit(_parse(column)[2]) for column in columns}) > 1:
        raise ValueError(f"{table.name}: its three axes have different units.")
    unit = _known_unit(spelled)
    if not spelled and "absoluteaccelerationms2" in map(heading_key, table.columns):
        unit = "m/s^2"
    if stem == "gf":  # Physics Toolbox
        return Axes(columns, unit or "g", True)
    if stem == "a" and table.find("gFx"):
        return Axes(columns, unit or "m/s^2", False)
    if _WITHOUT_GRAVITY.search(stem) or (not stem and _WITHOUT_GRAVITY.search(file_key)):
        return Axes(columns, unit, False)
    if is_sensor_logger(table):
        if file_key == "accelerometer":
            return Axes(columns, "m/s^2", False)
        if file_key == "totalacceleration":
            return Axes(columns, "m/s^2", True)
    elif unit and (stem == "acceleration" or file_key == "accelerometer"):  # phyphox
        return Axes(columns, unit, True)
    return Axes(columns, unit, None)
