"""Reading phones' exports as recordings."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmix._io.cells import time_unit as stated_time_unit
from fastmix.sensors import _columns, _rows
from fastmix.sensors._exports import Export, find_exports
from fastmix.sensors._labels import labels_from_paths, one_spelling
from fastmix.sensors._members import Member, list_members
from fastmix.sensors._recording import Floats, Recording, Source
from fastmix.sensors._results import StrPath
from fastmix.sensors._units import convert_unit

LABEL_SOURCES = ("auto", "file", "folder", "none")
TIME_UNITS = ("s", "ms", "us", "ns", "min", "h", "days")

_XLS_ROWS = 65_535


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
    time_unit : {"s", "ms", "us", "ns", "min", "h", "days"}, optional
        By default, the unit in the heading, or that of a Unix time of that size, or seconds.
    axes : sequence of three str, optional
        The x, y and z columns. Columns with no header are named "1", "2" and so on.
    unit : {"m/s^2", "g", "mg", "cm/s^2", "ft/s^2"}, optional
        By default, the unit in the heading, or the one that makes gravity the right size.
        Like `time_unit`, it is for the files whose headings state none, or else for all.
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
    # Python may give a file's name characters that no table or picture can hold.
    places = [PurePath(os.path.abspath(e.path).encode(errors="replace").decode()) for e in exports]
    names = _short_names(places)
    recordings = list(map(_read, exports, names, _options_for_each(exports, options)))
    if labels != "none" and all(recording.labels is None for recording in recordings):
        for recording, label in zip(recordings, labels_from_paths(places, labels), strict=True):
            if label:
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
    return names


def _options_for_each(exports: Sequence[Export], options: _Options) -> list[_Options]:
    """Keep a unit that is meant for files that state none from overruling the others."""
    each = [options] * len(exports)
    stated: dict[str, list[Any]] = {
        "unit": [export.axes.unit for export in exports],
        "time_unit": [stated_time_unit(_time_column(export, options)) for export in exports],
    }
    for option, units in stated.items():
        if not all(units):
            unset: dict[str, Any] = {option: None}
            each = [replace(o, **unset) if u else o for o, u in zip(each, units, strict=True)]
    return each


def _time_column(export: Export, options: _Options) -> str:
    if options.time_column:
        return _columns.named_column(export.table, options.time_column)
    return _columns.find_time(export.table)


def _read(export: Export, name: str, options: _Options) -> Recording:
    table, axes = export.table, export.axes.columns
    when = _time_column(export, options)
    label = _columns.find_label(table) if options.labels == "auto" else None
    if options.label_column:
        label = _columns.named_column(table, options.label_column)
    text = [label] if label else []
    if len({when, *axes, *text}) < 4 + len(text):
        raise ValueError(f"{table.name}: one column is named for two purposes.")
    origins = [c for c in _columns.find_origins(table) if c not in (when, *axes)]
    rows = table.read(
        times=[when],
        numbers=axes,
        text=list({*text, *origins}),
        time_unit=options.time_unit,
        progress=options.progress,
    )
    source = Source(export.files, n_rows=len(rows), notes=export.notes)
    source.columns = [(column, "number", int(rows[column].isna().sum())) for column in axes]
    source.columns.insert(0, (when, "time", int(rows[when].isna().sum())))
    source.columns += [(column, "text", int((rows[column] == "").sum())) for column in text]
    if export.member.path.parent.suffix.lower() == ".xls" and len(rows) == _XLS_ROWS:
        source.notes.append("The sheet is as long as .xls allows, so its end may be missing.")

    rows = _rows.complete(rows, [when, *axes], table.name, source)
    rows = _rows.in_order(rows, when, table.name, source)
    for column in origins:
        _rows.refuse_if_interleaved(rows[column], table.name)
    time = _rows.unrounded(rows[when].to_numpy(copy=True), table.name, source)
    values = np.column_stack([rows[column] for column in axes])
    labels = _label_array(rows[label]) if label else None
    del rows
    has_gravity = convert_unit(export, time, values, options.unit, options.has_gravity)
    return Recording(name, time, values, labels, has_gravity, _pauses(export.clock), source)


def _label_array(cells: Any) -> NDArray[np.object_] | None:
    names = np.array(one_spelling(cells.cat.categories), object)
    return names[cells.cat.codes.to_numpy()] if any(names) else None


def _pauses(clock: Member | None) -> Floats:
    if clock is None:
        return np.empty(0)
    table = clock.table()
    event, when = (_columns.named_column(table, name) for name in ("event", "experiment time"))
    rows = table.read(text=[event], numbers=[when])
    return rows[when][rows[event].str.upper() == "PAUSE"].dropna().to_numpy()
