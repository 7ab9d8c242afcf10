"""From paths to recordings."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from fastmix._tables.cells import time_unit as stated_time_unit
from fastmix.sensors._reading import idle, mending
from fastmix.sensors._reading.exports import Export, find_exports
from fastmix.sensors._reading.labels import labels_from_paths, names_differ
from fastmix.sensors._reading.members import Member, list_members
from fastmix.sensors._reading.options import Options
from fastmix.sensors._reading.samples import Samples
from fastmix.sensors._reading.tables.columns import named_column
from fastmix.sensors._reading.tables.rows import read_rows
from fastmix.sensors._reading.tables.sensor_logger import read_metadata
from fastmix.sensors._reading.tables.signal_table import SignalTable
from fastmix.sensors._reading.tables.times import time_column as column_of_times
from fastmix.sensors._recording import Floats, Recording
from fastmix.sensors._results import StrPath

_XLS_ROWS = 65_535


def read_recordings(
    path: StrPath | Sequence[StrPath],
    *,
    time_column: str | None = None,
    time_unit: str | None = None,
    timezone: str | None = None,
    rate: float | None = None,
    axes: Sequence[str] | None = None,
    unit: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    has_gravity: bool | None = None,
    label_column: str | None = None,
    labels: str = "auto",
    progress: bool = False,
) -> list[Recording]:
    """Read accelerometer recordings from phones' apps, wearables or any table.

    One export is one recording: its other sensors are passed over, and the signal with gravity
    is preferred. Whatever is left out or assumed is listed in ``recording.source.notes``.

    Parameters
    ----------
    path : path or sequence of paths
        CSV files, workbooks, zips, .gt3x, .cwa or .bin files, or folders that hold them.
    time_column : str, optional
        The column of times, where its name is not a usual one.
    time_unit : {"s", "ms", "us", "ns", "min", "h", "days"}, optional
        By default, the unit in the heading, or that of a Unix time of that size, or seconds.
    timezone : str, optional
        A zone such as "Europe/Paris". Clock times that state no zone are read in it, and all
        are shown in it.
    rate : float, optional
        Samples per second, for the tables that have no times.
    axes : sequence of three str, optional
        The x, y and z columns. Columns with no header are named "1", "2" and so on.
    unit : {"m/s^2", "g", "mg", "cm/s^2", "ft/s^2"}, optional
        By default, the unit in the heading, or the one that makes gravity the right size.
        Like `time_unit`, it is for the files whose headings state none, or else for all.
    scale, offset : float, optional
        For tables in counts: m/s² = (count - offset) * scale. They apply where `unit` would.
    has_gravity : bool, optional
        Whether the signal includes gravity. By default, the names and the signal tell.
    label_column : str, optional
        The column of activities, if it is not named Activity, Label or Class.
    labels : {"auto", "file", "folder", "none"}, default="auto"
        Where labels come from. "auto" takes a column, or else the file or folder names if they
        are known words for activities.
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
    options = Options(
        time_column=time_column,
        time_unit=time_unit,
        timezone=timezone,
        rate=rate,
        axes=axes,
        unit=unit,
        scale=scale,
        offset=offset,
        has_gravity=has_gravity,
        label_column=label_column,
        labels=labels,
        progress=progress,
    )
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(p) for p in path]
    exports = find_exports(_members(paths), axes)
    if not exports:
        raise ValueError(f"{paths[0]}: it is an export's metadata, not an accelerometer's table.")
    # Python may give a file's name characters that no table or picture can hold.
    places = [PurePath(os.path.abspath(e.path).encode(errors="replace").decode()) for e in exports]
    names = _short_names(places)
    recordings = list(map(_read, exports, names, _options_for_each(exports, options)))
    if labels != "none" and all(recording.labels is None for recording in recordings):
        found = labels_from_paths(places, labels)
        if not any(found) and labels == "auto" and names_differ(places):
            recordings[0].source.notes.append(
                "The files' names were not taken as activities. If they are, give --labels file."
            )
        for recording, label in zip(recordings, found, strict=True):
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
            raise ValueError(f"{path}: it holds no CSV, Excel, zip, .gt3x, .cwa or GENEActiv file.")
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


def _options_for_each(exports: Sequence[Export], options: Options) -> list[Options]:
    """Keep a unit that is meant for files that state none from overruling the others."""
    states_unit, states_time_unit = [], []
    for export in exports:
        if isinstance(export.content, SignalTable):
            axes, when = export.content.axes, column_of_times(export.content, options)
            states_unit.append(bool(axes.unit or axes.gravity_columns))
            states_time_unit.append(not when or bool(stated_time_unit(when)))
        else:
            states_unit.append(True)
            states_time_unit.append(True)
    each = []
    for has_unit, has_time_unit in zip(states_unit, states_time_unit, strict=True):
        own = options
        if has_unit and not all(states_unit):
            own = replace(own, unit=None, scale=None, offset=None)
        if has_time_unit and not all(states_time_unit):
            own = replace(own, time_unit=None)
        each.append(own)
    return each


def _read(export: Export, name: str, options: Options) -> Recording:
    samples = _read_samples(export, options)
    idle.note_idle(samples)
    source = replace(samples.source, files=export.files, notes=export.notes + samples.source.notes)
    if export.member.path.parent.suffix.lower() == ".xls" and source.n_rows == _XLS_ROWS:
        source.notes.append("The sheet is as long as .xls allows, so its end may be missing.")
    return Recording(
        name,
        samples.time,
        samples.values,
        labels=samples.labels,
        has_gravity=samples.has_gravity,
        pauses=_pauses(export.clock),
        source=source,
        epoch=samples.epoch,
        timezone=samples.zone,
        idle=tuple(sorted(samples.idle)),
    )


def _read_samples(export: Export, options: Options) -> Samples:
    if isinstance(export.content, SignalTable):
        return read_rows(export.content, read_metadata(export.metadata), options)
    samples = export.content.read(export.member, options)
    mending.put_in_order(samples)
    idle.drop_zeros(samples)
    return samples


def _pauses(clock: Member | None) -> Floats:
    if clock is None:
        return np.empty(0)
    table = clock.table()
    event, when = (named_column(table, name) for name in ("event", "experiment time"))
    rows = table.read(text=[event], numbers=[when])
    return rows[when][rows[event].str.upper() == "PAUSE"].dropna().to_numpy()
