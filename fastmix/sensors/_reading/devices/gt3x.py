"""ActiGraph's .gt3x files: a zip of ``info.txt`` and a log with a record for each second."""

import errno
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmix._io.long_arrays import ArrayBuilder
from fastmix._progress import progress_bar
from fastmix._tables.zones import stated_offset
from fastmix.sensors._reading.members import ZIP_DAMAGE, Member
from fastmix.sensors._reading.options import Options
from fastmix.sensors._reading.samples import Samples
from fastmix.sensors._recording import GRAVITY, Source

MAX_BYTES = 4 * 10**9  # The memory of the largest device.

_PIECE_BYTES = 1 << 21
_LONGEST_TEXT = 1 << 16
_RECORD_HEAD = struct.Struct("<BBIH")  # separator, type, local seconds, size of the payload
_SEPARATOR = 0x1E
_EVENT, _PARAMETERS = 0x03, 0x15
_PACKED_YXZ, _PLAIN_XYZ, _PACKED_XYZ = 0x00, 0x1A, 0x1B  # The records that hold samples.
_PARAMETER = struct.Struct("<HH3sb")  # address space, identifier, significand, exponent
_ACCEL_SCALE = (0, 55)
_SLEEP_STARTS, _SLEEP_ENDS = b"\x08", b"\x09"
_SAMPLE_BITS = {_PACKED_YXZ: 36, _PLAIN_XYZ: 48, _PACKED_XYZ: 36}
_PADDING = re.compile(rb"\0*")
# Early firmware states no scale. The serial number's first letters then give the counts in a g.
_SCALES = {"NEO": 341.0, "CLE": 341.0, "MOS": 256.0}


class _Record(NamedTuple):
    kind: int
    second: int
    payload: bytes


@dataclass(frozen=True)
class _Info:
    rate: float
    counts_per_g: float | None
    utc_offset: float | None
    is_turned: bool  # Firmware 1.6.0 of the wGT3X-BT stores its axes turned by 90° about z.


def read(member: Member, options: Options) -> Samples:
    """Return the samples, and the periods of idle sleep."""
    try:
        with member.open() as stream, zipfile.ZipFile(stream) as archive:
            _check_contents(archive)
            info = _read_info(_text(archive, "info.txt"))
            total = 1 + archive.getinfo("log.bin").file_size // _PIECE_BYTES
            with archive.open("log.bin") as log:
                batches = progress_bar(
                    _batches(log), member.task, show=options.progress, total=total
                )
                samples = _collect(str(member.path), iter(batches), info)
    except (*ZIP_DAMAGE, OSError) as error:
        # A damaged directory makes zipfile seek before the start of the file.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise ValueError(f"{member.path}: it is cut short or damaged.") from None
    except ValueError as error:
        raise ValueError(f"{member.path}: {error}") from None
    samples.place_local_clock(info.utc_offset, options.zone)
    return samples


def _check_contents(archive: zipfile.ZipFile) -> None:
    names, remedy = archive.namelist(), "Export it from ActiLife as raw CSV."
    if "activity.bin" in names:
        raise ValueError(f"it has ActiGraph's older format (activity.bin), not read. {remedy}")
    if not {"info.txt", "log.bin"} <= set(names):
        raise ValueError("it is not an ActiGraph .gt3x file: it lacks info.txt or log.bin.")
    if "calibration.json" in names and re.search(
        r'"isCalibrated"\s*:\s*false', _text(archive, "calibration.json")
    ):
        raise ValueError(f"ActiGraph's calibration is still to be applied to it. {remedy}")
    size = archive.getinfo("log.bin").file_size
    if size > MAX_BYTES:
        raise ValueError(
            f"it unpacks to {size / 1e9:.3g} GB, past the limit of {MAX_BYTES / 1e9:g} GB."
        )


def _text(archive: zipfile.ZipFile, name: str) -> str:
    with archive.open(name) as entry:
        return entry.read(_LONGEST_TEXT).decode("utf-8-sig", "replace")


def _read_info(text: str) -> _Info:
    fields = dict(re.findall(r"(?m)^([^:\n]+): *(.*?)\s*$", text))

    def number(name: str) -> float | None:
        stated = fields.get(name, "").replace(",", ".")
        return float(stated) if re.fullmatch(r"[1-9]\d{0,4}(\.\d*)?", stated) else None

    if not (rate := number("Sample Rate")):
        raise ValueError("it is damaged: its info.txt gives no Sample Rate.")
    model = fields.get("Serial Number", "")[:3]
    zone = re.fullmatch(r"([+-]?)(\d\d?:\d\d):\d\d", fields.get("TimeZone", ""))
    offset = stated_offset((zone[1] or "+") + zone[2], UTC) if zone else np.nan
    return _Info(
        rate=rate,
        counts_per_g=number("Acceleration Scale") or _SCALES.get(model),
        utc_offset=None if np.isnan(offset) else offset,
        is_turned=model == "MOS" and fields.get("Firmware") == "1.6.0",
    )


def _batches(log: IO[bytes]) -> Iterator[tuple[list[_Record], int]]:
    """Yield each piece's sound records, and the number that fail their checksum."""
    rest = b""
    while content := log.read(_PIECE_BYTES):
        content = rest + content
        # A record and its checksum XOR to 0xFF, and running totals give that for any span.
        totals = bytes(1) + np.bitwise_xor.accumulate(np.frombuffer(content, np.uint8)).tobytes()
        records, n_damaged, start = [], 0, 0
        while True:
            padding = _PADDING.match(content, start)
            start = padding.end() if padding else start
            if start + _RECORD_HEAD.size > len(content):
                break
            separator, kind, second, size = _RECORD_HEAD.unpack_from(content, start)
            if separator != _SEPARATOR:
                raise ValueError("it is damaged: its log holds bytes that are not a record.")
            stop = start + _RECORD_HEAD.size + size + 1
            if stop > len(content):
                break
            if totals[start] ^ totals[stop] == 0xFF:
                records.append(_Record(kind, second, content[stop - 1 - size : stop - 1]))
            else:
                n_damaged += 1
            start = stop
        rest = content[start:]
        yield records, n_damaged
    if rest:
        raise ValueError("it is cut short: its last record is incomplete.")


def _collect(name: str, batches: Iterator[tuple[list[_Record], int]], info: _Info) -> Samples:
    times, values = ArrayBuilder(), ArrayBuilder(3)
    idle: list[tuple[float, float]] = []
    asleep_since, last_second, n_sound, n_damaged = None, 0, 0, 0
    counts_per_g = info.counts_per_g
    for records, n_failed in batches:
        sampled = []
        for record in records:
            has_samples = record.kind in _SAMPLE_BITS and _n_samples(record) > 0
            event = record.payload if record.kind == _EVENT else b""
            if has_samples:
                sampled.append(record)
            elif record.kind == _PARAMETERS:
                counts_per_g = _stated_scale(record.payload) or counts_per_g
            if asleep_since is not None and (has_samples or event == _SLEEP_ENDS):
                idle.append((asleep_since, record.second))
                asleep_since = None
            elif asleep_since is None and event == _SLEEP_STARTS:
                asleep_since = record.second
            last_second = record.second
        n_sound, n_damaged = n_sound + len(records), n_damaged + n_failed
        if sampled:
            if not counts_per_g:
                raise ValueError("it is damaged: it gives no Acceleration Scale.")
            counts = np.array([_n_samples(record) for record in sampled])
            place = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
            seconds = np.repeat([float(record.second) for record in sampled], counts)
            times.append(seconds + place / info.rate)
            signal = np.concatenate([_counts(record) for record in sampled])
            if info.is_turned:
                signal = signal[:, [1, 0, 2]] * [1, -1, 1]
            values.append(signal * (GRAVITY / counts_per_g))
    if n_damaged > n_sound:
        raise ValueError("it is damaged: most of its records fail their checksum.")
    if not len(times):
        raise ValueError("it holds no raw acceleration.")
    if asleep_since is not None:
        idle.append((asleep_since, last_second))
    samples = Samples(name, times.finish(), values.finish(), Source(n_rows=len(times)))
    samples.idle = [(start, end) for start, end in idle if end > start]
    if n_damaged:
        samples.note(f"Damaged records left out: {n_damaged:,}.")
    return samples


def _stated_scale(parameters: bytes) -> float | None:
    """Return the counts in a g, if a record of the device's parameters gives them."""
    whole = parameters[: len(parameters) - len(parameters) % _PARAMETER.size]
    for space, identifier, significand, exponent in _PARAMETER.iter_unpack(whole):
        if (space, identifier) == _ACCEL_SCALE:
            scale = int.from_bytes(significand, "little", signed=True) * 2.0 ** (exponent - 23)
            return scale if scale >= 1 else None
    return None


def _n_samples(record: _Record) -> int:
    return 8 * len(record.payload) // _SAMPLE_BITS[record.kind]


def _counts(record: _Record) -> NDArray[np.int16]:
    """Return a record's x, y and z."""
    n_values = 3 * _n_samples(record)
    if record.kind == _PLAIN_XYZ:
        return np.frombuffer(record.payload, "<i2", n_values).reshape(-1, 3)
    # Each three bytes hold two big-endian values of 12 bits: the top of the 16 bits at the
    # first byte, and the bottom of those at the second. Shifting right extends the sign.
    n_pairs, padded = (n_values + 1) // 2, record.payload + bytes(2)
    pairs = np.ndarray((n_pairs, 2), ">i2", padded, strides=(3, 1)).astype(np.int16)
    pairs[:, 1] <<= 4
    counts = (pairs.ravel()[:n_values] >> 4).reshape(-1, 3)
    return counts[:, [1, 0, 2]] if record.kind == _PACKED_YXZ else counts
