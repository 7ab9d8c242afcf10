"""Deciding which tables make up each recording."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from fastmix._io.tables import NoTableError, Table
from fastmix.sensors._columns import (
    Axes,
    NotAccelerometerError,
    find_axes,
    is_sensor_logger,
    names_other_sensor,
    preference,
)
from fastmix.sensors._members import Member

# The names that apps give to an accelerometer's table, and so mark a folder as one export.
_ACCELEROMETER_FILES = re.compile(
    r"rawdata|totalacceleration|(linear)?accelerometer(uncalibrated)?|linearacceleration"
    r"|accelerationwith(out)?g"
)


@dataclass(eq=False)
class Export:
    """The table to read as one recording, and what came with it."""

    path: PurePath
    member: Member
    table: Table
    axes: Axes
    clock: Member | None = None
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_exports(members: Sequence[Member], axes: Sequence[str] | None) -> list[Export]:
    """Group `members` into exports, with a note on each one that is passed over."""
    folders: dict[PurePath, list[Member]] = defaultdict(list)
    clocks, others = {}, []
    for member in members:
        folder = member.path.parent
        if folder.name == "meta" and member.key in ("time", "device"):
            if member.key == "time":
                clocks[folder.parent] = member
        elif member.is_sheet and member.key in ("metadatatime", "metadatadevice"):
            if member.key == "metadatatime":
                clocks[folder] = member
        elif member.opener:
            folders[folder].append(member)
        else:
            others.append(member)
    exports = [
        export
        for folder, tables in folders.items()
        for export in _in_folder(folder, tables, clocks.get(folder), axes)
    ]
    if exports and others:
        exports[0].notes.append(
            f"Files nearby that are not CSV, Excel or zip were passed over: {_listed(others)}."
        )
    return exports


def _in_folder(
    folder: PurePath, members: list[Member], clock: Member | None, axes: Sequence[str] | None
) -> list[Export]:
    """Return an app's export, if the folder is one, and each other accelerometer's table."""
    clock = clock or _clock_on_disk(members[0])
    found, errors = [], {}
    for member in members:
        try:
            table = member.table()
            found.append(Export(member.path, member, table, find_axes(table, member.key, axes)))
        except ValueError as error:
            errors[member] = error
    rivals = _one_export(found, is_marked=bool(clock or members[0].is_sheet))
    best = max(rivals, key=lambda export: preference(export.axes), default=None)
    beside = best or (found[0] if found and members[0].is_sheet else None)
    for member, problem in errors.items():
        if not (beside and _can_pass_over(member, problem, beside)):
            named = [e for m, e in errors.items() if _ACCELEROMETER_FILES.fullmatch(m.key)]
            raise named[0] if named else problem
    if best and is_sensor_logger(best.table):  # Watches and headphones have tables too.
        rivals += [e for e in found if e not in rivals and is_sensor_logger(e.table)]
    if best:  # Named axes match those of any sensor.
        rivals += [e for e in found if e not in rivals and names_other_sensor(e.member.key)]
    exports = [export for export in found if export is best or export not in rivals]
    if best:
        alone = len(members) == 1 and members[0].file == members[0].path
        best.path, best.clock = best.path if alone else folder, clock
    unused = [*errors, *(export.member for export in rivals if export is not best)]
    if beside and unused:
        beside.notes.append(f"Read {beside.member.path.name}; passed over {_listed(unused)}.")
    files = list({member.file for member in (*members, clock) if member})
    for export in exports:
        export.files = files
    return exports


def _one_export(found: list[Export], is_marked: bool) -> list[Export]:
    """Return the tables that are forms of one recording's signal."""
    by_app = [export for export in found if _ACCELEROMETER_FILES.fullmatch(export.member.key)]
    kinds_differ = len({export.axes.has_gravity for export in found}) == len(found)
    return by_app or (found.copy() if is_marked and kinds_differ else [])


def _can_pass_over(member: Member, error: ValueError, chosen: Export) -> bool:
    """Whether a table that could not be used holds nothing better than the chosen one."""
    if _ACCELEROMETER_FILES.fullmatch(member.key):
        # Sensor Logger leaves empty files for the sensors that a phone lacks.
        lacking = isinstance(error, NoTableError) and is_sensor_logger(chosen.table)
        return lacking or chosen.axes.has_gravity is True
    other_sensor = isinstance(error, NotAccelerometerError) or names_other_sensor(member.key)
    return other_sensor or isinstance(error, NoTableError)


def _clock_on_disk(member: Member) -> Member | None:
    """Return the record of pauses beside a file that was named alone."""
    file = member.file.parent / "meta" / "time.csv"
    if member.path != member.file or not file.is_file():
        return None
    return Member(file, file, lambda: file.open("rb"))


def _listed(members: Sequence[Member]) -> str:
    more = f" and {len(members) - 12} more" if len(members) > 12 else ""
    return ", ".join(member.path.name for member in members[:12]) + more
