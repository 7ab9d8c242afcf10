"""What the Sensor Logger app's Metadata.csv says about the tables beside it."""

import csv
import io
from dataclasses import dataclass

from fastmix._tables import heading_key
from fastmix.sensors._reading.members import Member

_LONGEST_METADATA = 1 << 16


@dataclass(frozen=True)
class Metadata:
    """Whether the axes follow Apple's convention (None if that is unknown), and the time zone."""

    is_apple: bool | None = None
    timezone: str | None = None


def read_metadata(member: Member | None) -> Metadata:
    """Return what an export's Metadata.csv says, if it has one."""
    if member is None:
        return Metadata()
    text = member.top(_LONGEST_METADATA).decode("utf-8-sig", "replace")
    row = next(csv.DictReader(io.StringIO(text, newline=None), restval=""), {})
    fields = {heading_key(name): value.strip() for name, value in row.items() if name}
    if "platform" not in fields:
        return Metadata()
    standardised = fields.get("standardisation", "").lower() == "true"
    is_apple = fields["platform"].lower() == "ios" and not standardised
    return Metadata(is_apple, fields.get("recordingtimezone") or None)
