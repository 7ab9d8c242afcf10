"""Wearables' own file formats. Each reader gives Unix times and m/s², and works in pieces."""

from collections.abc import Callable
from dataclasses import dataclass

from fastmix.sensors._reading.devices import axivity, geneactiv, gt3x
from fastmix.sensors._reading.members import GENEACTIV_SIGNATURE, Member
from fastmix.sensors._reading.options import Options
from fastmix.sensors._reading.samples import Samples


@dataclass(frozen=True)
class Device:
    """A format, and how to read it."""

    title: str
    suffix: str
    signature: bytes
    max_bytes: int
    read: Callable[[Member, Options], Samples]


# Each limit is at least what the largest such device can store.
DEVICES = (
    Device("an ActiGraph .gt3x file", ".gt3x", b"PK", gt3x.MAX_BYTES, gt3x.read),
    Device("an Axivity .cwa file", ".cwa", b"MD", 2 * 10**9, axivity.read),
    Device("a GENEActiv .bin file", ".bin", GENEACTIV_SIGNATURE, 2 * 10**9, geneactiv.read),
)


def find_device(member: Member, top: bytes) -> Device | None:
    """Return the format of a file that starts with `top`, if its suffix is a device's."""
    for device in DEVICES:
        if member.suffix == device.suffix:
            if top.startswith(device.signature):
                member.check_size(device.max_bytes)
                return device
            raise ValueError(f"{member.path}: it is empty, damaged or not {device.title}.")
    return None
