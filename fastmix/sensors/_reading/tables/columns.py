"""Recognising a table's time, axes, unit and gravity."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fastmix._tables import Table, heading_key
from fastmix._tables.cells import time_unit
from fastmix._tables.sources import naming_beings, naming_things, separates_sources
from fastmix.sensors._reading.errors import NotAccelerometerError, OtherDataError
from fastmix.sensors._reading.options import UNITS
from fastmix.sensors._recording import Floats

# Words for another sensor, anywhere in a name. The others could be part of an activity's name.
_OTHER_SENSOR = re.compile(r"\b(gyr|mag|magn|quat|euler)\b|gyro|magnet|quaternion")
_STARTS_AS_OTHER_SENSOR = re.compile(
    r"gravity|orientation|rotation|attitude|compass|location|barometer|pressure"
    r"|light$|proximity|microphone|pedometer|battery|brightness|annotation|metadata"
)
_ENDS_WITH_GRAVITY = re.compile(
    r"(?<!with)(?<!without)(?<!no)(?<!incl)(?<!including)gravity(\d*|\d+hz\d*)$"
)
_TIME_NAMES = ("seconds_elapsed", "elapsed", "timestamp", "time", "t", "seconds", "datetime")
_LABEL_NAMES = ("activity", "label", "activity_label", "activity_name", "labels", "class")
_ACCELERATION = re.compile(r"a|gf|.*(acc|acel|beschleunigung|gforce).*")
_WITHOUT_GRAVITY = re.compile(r"lin(ear|eal|eaire|acc)|useracc|bodyacc|withoutg|nogravity")
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_UNIT = re.compile(r"[(\[]\s*(.*?)\s*[)\]]|[ _,](m/s\S*|m?g|ms2|mps2)$", re.IGNORECASE)
# The axis is a word of its own, or is stuck to a short name, as in gFx, accx or xacc.
_AXIS = re.compile(
    r"(.*\b|a|g ?f|w|b|acc|accel|(?:user)?acceleration|linacc|gravity)([xyz])(\b.*|acc|accel|axis)"
)
_MOSTLY = 0.95

Group = dict[str, list[str]]  # A sensor's columns, by axis.


@dataclass(frozen=True)
class Axes:
    """Three columns of acceleration, with what the names say of them (None if nothing).

    `gravity_columns` hold the gravity that Apple's device motion keeps apart, to be added back.
    """

    columns: list[str]
    unit: str | None
    has_gravity: bool | None
    gravity_columns: list[str] = field(default_factory=list)


def find_axes(table: Table, file_name: str, named: Sequence[str] | None) -> Axes:
    """Return the acceleration columns, preferring those with gravity."""
    file_key = heading_key(file_name)
    if named:
        try:
            columns = [named_column(table, name) for name in named]
        except ValueError as error:
            raise NotAccelerometerError(error) from None
        if len(set(columns)) != 3:
            raise ValueError(f"{table.name}: name three different columns for x, y and z.")
        return _describe(table, file_key, columns)
    # phyphox heads a gravity sensor's columns as it does an accelerometer's.
    is_gravity = names_other_sensor(file_name) and _ENDS_WITH_GRAVITY.search(file_key)
    groups = _groups(table)
    complete = {
        stem: group
        for stem, group in groups.items()
        if all(_is_acceleration(stem, _parse(group[axis][0])[2], file_name) for axis in "xyz")
    }
    if "w" in map(heading_key, table.columns):  # With it, x, y and z are a quaternion.
        complete.pop("", None)
    if is_gravity or (not complete and names_other_sensor(file_name)):
        raise OtherDataError(
            f"{table.name}: it is not an accelerometer's table: it is named after another sensor. "
            "To read it anyway, name its columns with --axes."
        )
    if not table.has_header and (len(table.columns) == 3 or _starts_with_time(table)):
        return Axes(table.columns[-3:], None, None)
    if not complete:
        shown = ", ".join(table.columns[:6]) + ", …" * (len(table.columns) > 6)
        raise (OtherDataError if table.has_header else NotAccelerometerError)(
            f"{table.name}: it is not an accelerometer's table: no x, y and z acceleration among "
            f"its columns ({shown[:200]}). If they are there, name them with --axes."
        )
    if len(complete) > 1:
        complete.pop("", None)
    found = [
        _with_gravity(_describe(table, file_key, _first_columns(group)), table, groups)
        for group in complete.values()
    ]
    best = [axes for axes in found if preference(axes) == max(map(preference, found))]
    if len(best) > 1 or any(len(group["x"]) > 1 for group in complete.values()):
        choices = "; ".join(", ".join(axes.columns) for axes in best)
        raise ValueError(
            f"{table.name}: it is ambiguous: it has several sets of axes ({choices[:300]}). "
            "Choose with --axes."
        )
    return best[0]


def preference(axes: Axes) -> int:
    """Rank a signal: with gravity, then with gravity added back, then unknown, then without."""
    return 2 if axes.gravity_columns else {True: 3, None: 1, False: 0}[axes.has_gravity]


def named_column(table: Table, name: str) -> str:
    """Return the column that the user named."""
    if column := table.find(name):
        return column
    raise ValueError(f"{table.name}: it has no column {name!r}, only {', '.join(table.columns)}.")


def find_time(table: Table, axes: Axes) -> str | None:
    """Return the column of times, if there is one."""
    if not table.has_header:
        return "1" if "1" not in axes.columns and _starts_with_time(table) else None
    if column := table.find(*_TIME_NAMES):
        return column
    likely = [c for c in table.columns if "time" in c.lower() or time_unit(_parse(c)[2] or "?")]
    likely = [c for c in likely if "/" not in _parse(c)[2]] or [table.find("date") or ""]
    if len(likely) > 1:
        raise ValueError(
            f"{table.name}: it has several time columns ({', '.join(likely)[:200]}). Name one with "
            "--time-column."
        )
    return likely[0] or None


def first_numbers(table: Table, column: str) -> Floats:
    """Return the numbers among a column's first cells."""
    place = table.columns.index(column)
    cells = [row[place].replace(",", ".") for row in table.first_rows if place < len(row)]
    return np.array([float(cell) for cell in cells if _NUMBER.fullmatch(cell)])


def find_label(table: Table) -> str | None:
    """Return the column of activities, if there is one."""
    return table.find(*_LABEL_NAMES)


def find_origins(table: Table, axes: Axes, when: str | None) -> list[str]:
    """Return the columns that say which sensor, device or person a row is from.

    They are known by their headings or, in the first rows, by the signals that they tell apart.
    """
    spare = [column for column in table.columns if column not in (when, *axes.columns)]
    places = [table.columns.index(column) for column in axes.columns]
    rows = [row for row in table.first_rows if len(row) >= len(table.columns)]
    rows = [row for row in rows if all(_NUMBER.fullmatch(row[i].replace(",", ".")) for i in places)]
    points = np.array([[float(row[i].replace(",", ".")) for i in places] for row in rows])
    named = naming_beings(spare) + naming_things(spare)
    return [
        column
        for i, column in enumerate(table.columns)
        if column in named
        or (column in spare and separates_sources([row[i] for row in rows], points))
    ]


def names_other_sensor(name: str) -> bool:
    """Return whether the name of a file or of three columns is not the accelerometer's."""
    key = heading_key(name)
    words = " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    other = (
        _OTHER_SENSOR.search(words)
        or _STARTS_AS_OTHER_SENSOR.match(key)
        or _ENDS_WITH_GRAVITY.search(key)
    )
    return bool(other) and "acc" not in key


def is_sensor_logger(table: Table) -> bool:
    """Return whether the Sensor Logger app wrote the table."""
    return table.find("seconds_elapsed") is not None


def _starts_with_time(table: Table) -> bool:
    """Return whether a table without a header has four columns, of which the first is a clock."""
    if len(table.columns) != 4:
        return False
    steps = np.diff(first_numbers(table, "1"))
    if not len(steps):
        return ":" in table.first_rows[0][0]
    return bool(steps.any() and max(np.mean(steps >= 0), np.mean(steps <= 0)) >= _MOSTLY)


def _groups(table: Table) -> dict[str, Group]:
    """Return the columns of each sensor that has an x, a y and a z."""
    groups: dict[str, Group] = defaultdict(lambda: defaultdict(list))
    for column in table.columns:
        stem, axis, _ = _parse(column)
        if axis:
            groups[stem][axis].append(column)
    return {stem: group for stem, group in groups.items() if len(group) == 3}


def _first_columns(group: Group) -> list[str]:
    return [group[axis][0] for axis in "xyz"]


def _with_gravity(axes: Axes, table: Table, groups: dict[str, Group]) -> Axes:
    """Join Apple's device motion to the gravity that its table holds in other columns."""
    motion = "acceleration" if is_sensor_logger(table) else "useracceleration"
    stem = _parse(axes.columns[0])[0]
    gravity = groups.get(stem.removesuffix(motion) + "gravity")
    if not (gravity and stem.endswith(motion)):
        return axes
    return replace(axes, has_gravity=True, gravity_columns=_first_columns(gravity))


def _parse(column: str) -> tuple[str, str, str]:
    """Split a heading into its sensor's name, axis and unit."""
    text = unicodedata.normalize("NFKC", column)
    words = re.sub(r"(?<=[a-z])(?=[XYZ](?![a-z]))|(?<=\b[XYZ])(?=[A-Z][a-z])", " ", text)
    unit = _UNIT.search(words)
    spelled = (unit[1] or unit[2] or "") if unit else ""
    if spelled.lower() in ("x", "y", "z"):
        spelled = ""
    else:
        words = _UNIT.sub("", words)
    words = re.sub(r"[\W_]+", " ", words).strip().lower()
    axis = _AXIS.fullmatch(re.sub(r"(?<=\w) a ?([xyz])$", r" acc \1", words))  # as in IMU_AX
    if not axis:
        return "", "", spelled
    return heading_key(axis[1] + axis[3]).replace("axis", ""), axis[2], spelled


def _known_unit(spelled: str) -> str | None:
    key = heading_key(spelled)
    if key in ("mss", "mps2", "msec2"):
        return "m/s^2"
    return next((unit for unit in UNITS if heading_key(unit) == key), None)


def _is_acceleration(stem: str, unit: str, file_name: str) -> bool:
    if _ACCELERATION.fullmatch(stem):
        return not re.search("gyr|magn|ang|accura", stem)
    # A capital G is gauss, unless a name says that this is an accelerometer.
    is_gauss = unit in ("G", "mG") and (stem or "acc" not in heading_key(file_name))
    if is_gauss or (unit and not _known_unit(unit)):
        return False
    if stem:
        return bool(unit) and not names_other_sensor(stem)
    return not names_other_sensor(file_name)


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
        sensor = (stem or file_key).removeprefix("watch")
        if sensor == "accelerometer":
            return Axes(columns, "m/s^2", False)
        if sensor == "totalacceleration":
            return Axes(columns, "m/s^2", True)
    elif unit and (stem == "acceleration" or file_key == "accelerometer"):  # phyphox
        return Axes(columns, unit, True)
    return Axes(columns, unit, None)
