"""Deciding which files make up each recording."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from fastmix._tables import NoTableError
from fastmix.sensors._reading.devices import Device, find_device
from fastmix.sensors._reading.errors import NotAccelerometerError, OtherDataError
from fastmix.sensors._reading.formats import refuse_known_format
from fastmix.sensors._reading.members import Member, on_disk
from fastmix.sensors._reading.tables.columns import (
    find_axes,
    is_sensor_logger,
    names_other_sensor,
    preference,
)
from fastmix.sensors._reading.tables.signal_table import SignalTable
from fastmix.sensors._reading.tables.times import stated_rate
from fastmix.sensors._reading.tables.wearables import find_wearable

# The names that apps give to an accelerometer's table, and so mark a folder as one export.
_ACCELEROMETER_FILES = re.compile(
    r"rawdata|totalacceleration|(linear)?accelerometer(uncalibrated)?|linearacceleration"
    r"|accelerationwith(out)?g"
)
_WORN_FILES = re.compile(
    r"wristmotion|headphone|watch(totalacceleration|accelerometer(uncalibrated)?)"
)
_TOP_BYTES = 2048
_MOST_LISTED = 12


@dataclass(eq=False)
class Export:
    """The file to read as one recording, and what came with it."""

    path: PurePath
    member: Member
    content: SignalTable | Device
    clock: Member | None = None
    metadata: Member | None = None
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_exports(members: Sequence[Member], axes: Sequence[str] | None) -> list[Export]:
    """Group `members` into exports, with a note on each one that is passed over."""
    folders: dict[PurePath, list[Member]] = defaultdict(list)
    clocks, unread = {}, []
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
            unread.append(member)
    exports: list[Export] = []
    others: dict[Member, ValueError] = {}
    for folder, files in folders.items():
        found, passed_over = _in_folder(folder, files, clocks.get(folder), axes)
        exports += found
        others |= passed_over
    if others and not exports:
        raise others[min(others, key=lambda member: member.may_be_prose)]
    if others:
        exports[0].notes.append(
            f"Files that hold no raw acceleration were passed over: {_listed(list(others))}."
        )
        exports[0].files = [*exports[0].files, *(member.file for member in others)]
    if exports and unread:
        exports[0].notes.append(
            f"Files nearby in formats that are not read were passed over: {_listed(unread)}."
        )
    return exports


def _recognise(member: Member, axes: Sequence[str] | None) -> SignalTable | Device:
    top = member.top(_TOP_BYTES)
    if known := find_device(member, top) or find_wearable(member, top, axes):
        return known
    refuse_known_format(member, top)
    try:
        table = member.table()
    except ValueError as error:
        raise (OtherDataError(error) if member.may_be_prose else error) from None
    if member.may_be_prose and not (table.has_header or axes or "acc" in member.key):
        raise OtherDataError(
            f"{member.path}: nothing shows that its numbers are acceleration. To read it anyway, "
            "name the file itself."
        )
    return SignalTable(table, find_axes(table, member.stem, axes), rate=stated_rate(table))


def _in_folder(
    folder: PurePath, members: list[Member], clock: Member | None, axes: Sequence[str] | None
) -> tuple[list[Export], dict[Member, ValueError]]:
    """Return a folder's exports, and why each file that belongs to none holds something else."""
    clock = clock or on_disk(members[0], "meta/time.csv")
    metadata = next((member for member in members if member.key == "metadata"), None)
    metadata = metadata or on_disk(members[0], "Metadata.csv")
    found, errors = [], {}
    for member in members:
        try:
            found.append(Export(member.path, member, _recognise(member, axes), metadata=metadata))
        except ValueError as error:
            errors[member] = error
    tables = {e: e.content for e in found if isinstance(e.content, SignalTable)}
    rivals = _one_export(tables, is_marked=bool(clock or members[0].is_sheet))
    best = max(rivals, key=lambda export: preference(tables[export].axes), default=None)
    beside = best or (found[0] if tables and members[0].is_sheet else None)
    for member, problem in errors.items():
        if not _can_pass_over(member, problem, tables[beside] if beside else None):
            named = [e for m, e in errors.items() if _ACCELEROMETER_FILES.fullmatch(m.key)]
            raise named[0] if named else problem
    if best and is_sensor_logger(tables[best].table):  # Watches and headphones have tables too.
        rivals += [e for e in tables if e not in rivals and is_sensor_logger(tables[e].table)]
    # Named axes match those of any sensor.
    other_sensors = [e for e in tables if axes and names_other_sensor(e.member.stem)]
    if len(other_sensors) < len(found):
        rivals += [export for export in other_sensors if export not in rivals]
    exports = [export for export in found if export is best or export not in rivals]
    if best:
        alone = len(members) == 1 and members[0].file == members[0].path
        best.path, best.clock = best.path if alone else folder, clock
    files = list({member.file for member in (*members, clock, metadata) if member})
    for export in exports:
        export.files = files
    unused = [*errors, *(export.member for export in rivals if export is not best)]
    if beside and unused:
        beside.notes.append(f"Read {beside.member.path.name}; passed over {_listed(unused)}.")
    elif exports and unused:
        exports[0].notes.append(f"Passed over, as not an accelerometer's: {_listed(unused)}.")
    return exports, {} if exports else errors


def _one_export(tables: dict[Export, SignalTable], is_marked: bool) -> list[Export]:
    """Return the tables that are forms of one recording's signal."""
    by_app = [export for export in tables if _ACCELEROMETER_FILES.fullmatch(export.member.key)]
    worn = [export for export in tables if _WORN_FILES.fullmatch(export.member.key)]
    empatica = [e for e in tables if e.member.key == "acc" and tables[e].unix_start]
    kinds_differ = len({signal.axes.has_gravity for signal in tables.values()}) == len(tables)
    return by_app or worn or empatica or (list(tables) if is_marked and kinds_differ else [])


def _can_pass_over(member: Member, error: ValueError, chosen: SignalTable | None) -> bool:
    """Whether a file that could not be used holds nothing better than the chosen table."""
    if _ACCELEROMETER_FILES.fullmatch(member.key):
        if chosen is None:
            return isinstance(error, OtherDataError)
        # Sensor Logger leaves empty files for the sensors that a phone lacks.
        lacking = isinstance(error, NoTableError) and is_sensor_logger(chosen.table)
        return lacking or chosen.axes.has_gravity is True
    if isinstance(error, OtherDataError) or names_other_sensor(member.stem):
        return True
    if member.may_be_prose and isinstance(error, NotAccelerometerError):
        return True
    return chosen is not None and isinstance(error, NotAccelerometerError | NoTableError)


def _listed(members: Sequence[Member]) -> str:
    more = f" and {len(members) - _MOST_LISTED} more" if len(members) > _MOST_LISTED else ""
    return ", ".join(member.path.name for member in members[:_MOST_LISTED]) + more
