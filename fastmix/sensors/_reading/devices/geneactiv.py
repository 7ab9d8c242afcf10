"""GENEActiv's .bin files: text, with a header and then dated pages of hexadecimal samples.

The header's fields are found by name, since notes of several lines move them down.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import IO

import numpy as np

from fastmix._io.long_arrays import ArrayBuilder, pieces
from fastmix._progress import progress_bar
from fastmix._tables.zones import stated_offset
from fastmix.sensors._reading.members import Member
from fastmix.sensors._reading.options import Options
from fastmix.sensors._reading.samples import Samples
from fastmix.sensors._recording import GRAVITY, Floats, Source

_PIECE_BYTES = 1 << 22
_LONGEST_HEADER, _LONGEST_PAGE = 1 << 16, 1 << 13
_PAGE_SAMPLES = 300
_PAGE_START = b"Recorded Data"
# Numbers have the decimal mark of the computer that wrote the file.
_PAGE = re.compile(
    _PAGE_START + rb"\s*?\n(?:.*\n){2}Page Time:(?P<time>\d{4}(?:\D\d{1,3}){6})\s*?\n(?:.*\n){4}"
    rb"Measurement Frequency:(?P<rate>[1-9]\d{0,2}(?:[.,]\d+)?)\s*?\n"
    rb"(?P<samples>[0-9A-Fa-f]{3600}) *(?:\r?\n|\Z)"
)


def read(member: Member, options: Options) -> Samples:
    """Return the calibrated samples."""
    name = str(member.path)
    values, stamps, rates, n_found = ArrayBuilder(3), [], [], 0
    with member.open() as stream:
        header = re.split(rb"(?m)^" + _PAGE_START + rb" *\r?$", stream.read(_LONGEST_HEADER))[0]
        n_promised = _field(header, "Number of Pages", name)
        gains, offsets = _calibration(header, name)
        stream.seek(len(header))
        total = 1 + member.size() // _PIECE_BYTES
        content = b""
        for content in progress_bar(
            _whole_pages(stream), member.task, show=options.progress, total=total
        ):
            n_found += content.count(_PAGE_START)
            digits = []
            for page in _PAGE.finditer(content):
                if (stamp := _seconds(page["time"])) is not None:
                    stamps.append(stamp)
                    rates.append(float(page["rate"].replace(b",", b".")))
                    digits.append(page["samples"])
            values.append((100 * _counts(b"".join(digits)) - offsets) * (GRAVITY / gains))
    if not _PAGE.match(content, max(content.rfind(_PAGE_START), 0)):
        raise ValueError(f"{name}: it is cut short: its last page is missing or incomplete.")
    if n_found < n_promised:
        raise ValueError(
            f"{name}: it is cut short: it has {n_found:,} of its {n_promised:,} pages."
        )
    n_damaged = n_found - len(stamps)
    if n_damaged > len(stamps):
        raise ValueError(f"{name}: it is damaged: most of its pages cannot be read.")
    signal = values.finish()
    time = _sample_times(signal, np.array(stamps), np.array(rates))
    samples = Samples(name, time, signal, Source(n_rows=len(time)))
    if n_damaged:
        samples.note(f"Damaged pages left out: {n_damaged:,}.")
    samples.place_local_clock(_utc_offset(header), options.zone)
    return samples


def _field(header: bytes, field: str, name: str) -> int:
    """Return a whole number from the sections that follow the notes."""
    found = re.findall(rb"(?m)^%b: *(-?\d{1,9})\s*$" % field.encode(), header)
    if not found:
        raise ValueError(f"{name}: it is cut short or damaged: its header gives no {field}.")
    return int(found[-1])


def _calibration(header: bytes, name: str) -> tuple[Floats, Floats]:
    """Return each axis's gain and offset, in hundredths of a count."""
    gains, offsets = (
        np.array([_field(header, f"{axis} {part}", name) for axis in "xyz"], np.float64)
        for part in ("gain", "offset")
    )
    if not gains.all():
        raise ValueError(f"{name}: it is damaged: its calibration has a gain of zero.")
    return gains, offsets


def _whole_pages(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the rest of the file in pieces that end where a page starts."""
    rest = b""
    while content := stream.read(_PIECE_BYTES):
        content = rest + content
        cut = content.rfind(_PAGE_START, max(len(content) - _LONGEST_PAGE, 0))
        content, rest = (content[:cut], content[cut:]) if cut >= 0 else (content, b"")
        yield content
    yield rest


def _seconds(stamp: bytes) -> float | None:
    """Return a page's local time in seconds from 1970, or None if there is no such date."""
    year, month, day, hour, minute, second, milliseconds = map(int, re.split(rb"\D", stamp))
    try:
        moment = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    except ValueError:
        return None
    return moment.timestamp() + milliseconds / 1000


def _counts(digits: bytes) -> Floats:
    """Return x, y and z: the first three 12-bit values of each sample's six bytes."""
    words = np.frombuffer(bytes.fromhex(digits.decode()), ">u2").reshape(-1, 3)
    first, second, third = words.T
    at_top = np.column_stack([first, first << 12 | second >> 4, second << 8 | third >> 8])
    return (at_top.astype(np.int16) >> 4).astype(np.float64)  # Shifting extends the sign.


def _sample_times(signal: Floats, stamps: Floats, rates: Floats) -> Floats:
    """Return the time of each row of `signal`, from its page's time stamp and rate.

    A page lasts 4.5 s at "66.7 Hz" and 3.5 s at "85.7 Hz", and model 1.2 drops the half second
    from its stamps. The page before or after then shows when a page really began.
    """
    durations = np.round(_PAGE_SAMPLES / rates, 1)
    after_last = np.r_[-np.inf, (stamps + durations)[:-1]]
    before_next = np.r_[stamps[1:], -np.inf] - durations
    implied = np.array([stamps, after_last, before_next])
    starts = np.where(implied < stamps + 1, implied, -np.inf).max(axis=0)
    # A page runs up to the next, so a clock that slips leaves no gap and mixes no samples.
    spans = np.diff(starts, append=np.inf)
    steps = np.where(np.abs(spans - durations) <= 1, spans, durations) / _PAGE_SAMPLES
    times = ArrayBuilder()
    for rows in pieces(signal):
        page, place = np.divmod(np.arange(rows.start, rows.stop), _PAGE_SAMPLES)
        times.append(starts[page] + place * steps[page])
    return times.finish()


def _utc_offset(header: bytes) -> float | None:
    stated = re.search(rb"Time Zone:(GMT(?: ?[+-][\d:]+)?)", header)
    offset = stated_offset(stated[1].decode(), UTC) if stated else np.nan
    return None if np.isnan(offset) else offset
