"""Naming the formats that users have and that are not read."""

import re

from fastmix._tables.other_formats import describe_other_format
from fastmix.sensors._reading.errors import OtherDataError
from fastmix.sensors._reading.members import Member

_AS_CSV = "Export its raw acceleration as CSV."
_AS_TRACK = "To read its positions, use fastmix routes."
# A pattern of the first bytes, or else of the name; what the file is; and what to do.
_BY_CONTENT = (
    (rb"(?s).{8}\.FIT", "a FIT file from a sports watch or bike computer", _AS_TRACK),
    (rb"(?s).{0,500}<(\w+:)?(gpx|kml|TrainingCenterDatabase)\b", "a GPS track", _AS_TRACK),
    (rb"\s*\$G[A-Z]{4},", "a GPS receiver's NMEA log", _AS_TRACK),
    (rb"Device Type,\s*GENEActiv", "GENEActiv's CSV export", "Give the device's .bin file."),
)
_BY_SUFFIX = (
    (r"\.agd", "an ActiGraph file of activity counts by epoch", "Give the raw .gt3x file."),
    (r"\.awd", "an Actiwatch file of activity counts by epoch", "Raw acceleration is needed."),
    (r"\.datx|\.pal", "an activPAL file", _AS_CSV),
    (r"\.edf|\.bdf", "an EDF file", _AS_CSV),
    (r"\.json", "a JSON file", _AS_CSV),
)


def refuse_known_format(member: Member, top: bytes) -> None:
    """Say what a file is, if its first bytes or its suffix show that it is not read."""
    known = [about for pattern, *about in _BY_CONTENT if re.match(pattern, top)]
    known += [about for pattern, *about in _BY_SUFFIX if re.fullmatch(pattern, member.suffix)]
    if known:
        what, remedy = known[0]
        raise OtherDataError(f"{member.path}: it is {what}, which is not read here. {remedy}")
    if other := describe_other_format(top):
        raise OtherDataError(f"{member.path}: {other}")
