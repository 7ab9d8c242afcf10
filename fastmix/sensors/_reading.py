"""Reading phones' exports as recordings."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmix.sensors import _columns
from fastmix.sensors._exports import Export, find_exports
from fastmix.sensors._labels import labels_from_paths, one_spelling
from fastmix.sensors._members import Member, list_members
from fastmix.sensors._recording import GRAVITY, Recording, Source

LABEL_SOURCES = ("auto", "file", "folder", "none")
TIME_UNITS = ("s", "ms", "us", "ns")

_XLS_ROWS = 65_535
_LARGEST_ACCELERATION = 1000 * GRAVITY

StrPath = str | os.PathLike[str]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class _Options:
    time_column: str | None
    time_unit: str | None
    label_column: str | None
    labels: str
    unit: str | None
    has_gravity: bool | None
    progress: bool


def read_recordings(
    path: StrPath | Sequence[StrPath],
    *,
    time_column: str | None = None,
    time_unit: str | None = None,
    axes: Sequence[str] | None = None,
    unit: str | None = None,
    has_gravity: bool | None = None,
    label_column: str | None = None,
    labels: str = "auto",
    progress: bool = False,
) -> list[Recording]:
    """Read accelerometer recordings from phyphox, Sensor Logger, Physics Toolbox or any table.

    One export is one recording: its other sensors are passed over, and the signal with gravity
    is preferred. Whatever is left out or assumed is listed in ``recording.source.notes``.

    Parameters
    ----------
    path : path or sequence of paths
        CSV files, workbooks, zips, or folders that hold them at any depth.
    time_column : str, optional
        The column of times, where its name is not a usual one.
    time_unit : {"s", "ms", "us", "ns"}, optional
        By default, the unit in the heading, or that of a Unix time of that size, or seconds.
    axes : sequence of three str, optional
        The x, y and z columns. Columns with no header are named "1", "2" and so on.
    unit : {"m/s^2", "g", "mg"}, optional
        By default, the unit in the heading, or the one that makes gravity the right size.
    has_gravity : bool, optional
        Whether the signal includes gravity. By default, the names and the signal tell.
    label_column : str, optional
        The column of activities, if it is not named Activity, Label or Class.
    labels : {"auto", "file", "folder", "none"}, default="auto"
        Where labels come from. "auto" takes a column, or else the file or folder names if they
        differ by more than a number or date.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    list of Recording
        In the order of the paths, and by name within a folder.

    Raises
    ------
    ValueError
        If a file is empty, cut short, ambiguous or from another sensor.
    """
    for name, value, allowed in [
        ("unit", unit, (None, *_columns.UNITS)),
        ("time_unit", time_unit, (None, *TIME_UNITS)),
        ("labels", labels, LABEL_SOURCES),
    ]:
        if value not in allowed:
            raise ValueError(f"{name} must be one of {allowed}, not {value!r}.")
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(p) for p in path]
    exports = find_exports(_members(paths), axes)
    if not exports:
        raise ValueError(f"{paths[0]}: it is an export's metadata, not an accelerometer's table.")
    options = _Options(time_column, time_unit, label_column, labels, unit, has_gravity, progress)
    places = [PurePath(os.path.abspath(export.path)) for export in exports]
    names = _short_names(places)
    recordings = [_read(export, name, options) for export, name in zip(exports, names, strict=True)]
    if labels != "none" and all(recording.labels is None for recording in recordings):
        for recording, label in zip(
            recordings, labels_from_paths(places, labels) or (), strict=False
        ):
            recording.labels = np.broadcast_to(np.array(label, object), recording.time.shape)
    return recordings


def _members(paths: Sequence[Path]) -> list[Member]:
    """List every path's members, once each however often they are named."""
    if not paths:
        raise ValueError("Name at least one file or folder.")
    members: dict[str, Member] = {}
    for path in paths:
        listed = list(list_members(path))
        if not any(member.opener for member in listed):
            raise ValueError(f"{path}: there is no CSV, Excel or zip file in it.")
        for member in listed:
            members.setdefault(os.path.abspath(member.path), member)
    return list(members.values())


def _short_names(paths: Sequence[PurePath]) -> list[str]:
    """Name each path by as few of its last parts as tell it from the others."""
    names = [path.name for path in paths]
    for depth in range(2, max(len(path.parts) for path in paths) + 1):
        counts = Counter(names)
        names = [
            name if counts[name] == 1 else "/".join(path.parts[-depth:])
            for name, path in zip(names, paths, strict=True)
        ]
    return [name.encode(errors="replace").decode() for name in names]


def _read(export: Export, name: str, options: _Options) -> Recording:
    table, axes = export.table, export.axes.columns
    when = (
        _columns.named_column(table, options.time_column)
        if options.time_column
        else _columns.find_time(table)
    )
    label = _columns.find_label(table) if options.labels == "auto" else None
    if options.label_column:
        label = _columns.named_column(table, options.label_column)
    text = [label] if label else []
    if len({when, *axes, *text}) < 4 + len(text):
        raise ValueError(f"{table.name}: one column is named for two purposes.")
    rows = table.read(
        times=[when],
        numbers=axes,
        text=text,
        time_unit=options.time_unit,
        progress=options.progress,
    )
    source = Source(export.files, n_rows=len(rows), notes=export.notes)
    source.columns = [(column, "number", int(rows[column].isna().sum())) for column in axes]
    source.columns.insert(0, (when, "time", int(rows[when].isna().sum())))
    source.columns += [(column, "text", int((rows[column] == "").sum())) for column in text]
    if export.member.path.parent.suffix.lower() == ".xls" and len(rows) == _XLS_ROWS:
        source.notes.append("The sheet is as long as .xls allows, so its end may be missing.")

    rows = _in_order(_complete(rows, [when, *axes], table.name, source), when, table.name, source)
    time = rows[when].to_numpy(copy=True)
    values = np.column_stack([rows[column] for column in axes])
    labels = _label_array(rows[label]) if label else None
    del rows
    has_gravity = _convert_unit(export, time, values, options)
    return Recording(name, time, values, labels, has_gravity, _pauses(export.clock), source)


def _complete(rows: Any, columns: list[str], name: str, source: Source) -> Any:
    incomplete = np.logical_or.reduce([rows[column].isna() for column in columns])
    if len(rows) - incomplete.sum() < 2:
        raise ValueError(f"{name}: it has fewer than two rows with a time and all three axes.")
    if not incomplete.any():
        return rows
    source.notes.append(f"Rows left out for an empty time or axis: {incomplete.sum():,}.")
    return rows[~incomplete]


def _in_order(rows: Any, when: str, name: str, source: Source) -> Any:
    time = rows[when].to_numpy()
    backwards = np.flatnonzero(time[1:] < time[:-1])
    if not len(backwards):
        return rows
    order = np.argsort(time, kind="stable")
    # Sorting mends rows that came late, but would shuffle two recordings that share a clock.
    if np.count_nonzero(np.abs(np.diff(order)) > 50) > 20 + len(backwards) * 3:
        worst = backwards[np.argmax(time[backwards] - time[backwards + 1])] + 1
        raise ValueError(
            f"{name}: it is ambiguous: time starts again at line {rows.index[worst]}. "
            "Save each recording as its own file."
        )
    source.notes.append(f"Sorted by time; steps that went backwards: {len(backwards):,}.")
    return rows.iloc[order]


def _label_array(cells: Any) -> NDArray[np.object_] | None:
    names = np.array(one_spelling(cells.cat.categories), object)
    return names[cells.cat.codes.to_numpy()] if any(names) else None


def _convert_unit(export: Export, time: Floats, values: Floats, options: _Options) -> bool:
    """Convert `values` to m/s² in place, and return whether they include gravity."""
    name, stated = export.table.name, export.axes.has_gravity
    has_gravity = stated if options.has_gravity is None else options.has_gravity
    steady = _columns.slow_magnitude(time, values)
    unit = options.unit or export.axes.unit
    if not unit:
        sizes = {unit: steady * size / GRAVITY for unit, size in _columns.UNITS.items()}
        fitting = [u for u, size in sizes.items() if 0.8 < size < 1.25 and has_gravity is not False]
        unit = fitting[0] if fitting else _columns.usual_unit(export.table, export.axes)
        if not unit:
            raise ValueError(
                f"{name}: it is ambiguous: neither the header nor gravity shows the unit. "
                "If it is an accelerometer's, give --unit."
            )
        export.notes.append(f"The header states no unit; read as {unit}.")
    if max(values.max(), -values.min()) > _LARGEST_ACCELERATION / _columns.UNITS[unit]:
        raise ValueError(f"{name}: it has values beyond 1000 g. Check its unit and decimal mark.")
    values *= _columns.UNITS[unit]
    share = steady * _columns.UNITS[unit] / GRAVITY
    if has_gravity is None:
        if 0.4 < share < 0.7 or share > 1.5:
            raise ValueError(
                f"{name}: it is ambiguous whether it includes gravity: its steady part is "
                f"{share:.2g} g. Check --unit, or give --gravity."
            )
        return share >= 0.7
    if has_gravity and options.has_gravity is None and share < 0.4 and np.ptp(time) > 5:
        if 0.8 < share * GRAVITY < 1.25 and not options.unit:
            raise ValueError(
                f"{name}: the header says {unit}, but the values look like g. Give --unit."
            )
        export.notes.append("The signal shows no gravity, whatever its name suggests.")
        return False
    return has_gravity


def _pauses(clock: Member | None) -> Floats:
    if clock is None:
        return np.empty(0)
    table = clock.table()
    event, when = (_columns.named_column(table, name) for name in ("event", "experiment time"))
    rows = table.read(text=[event], numbers=[when])
    return rows[when][rows[event].str.upper() == "PAUSE"].dropna().to_numpy()
