"""GENEActiv's .bin files: text, with a header and then dated pages of hexadecimal samples."""

import re
from collections.abc import Iterator
from datetime import UTC
from typing import IO

import numpy as np

from fastmix._io.long_arrays import ArrayBuilder
from fastmix._progress import progress_bar
from fastmix._tables.zones import stated_offset
from fastmix.sensors._reading.devices import decoder
from fastmix.sensors._reading.members import Member
from fastmix.sensors._reading.options import Options
from fastmix.sensors._reading.samples import Samples
from fastmix.sensors._recording import Source

_PAGE_START = b"Recorded Data"
_PAGE_SAMPLES = 300
_PAGE = re.compile(_PAGE_START + rb"\r?\n(?:[ -~]*\r?\n){8}[0-9A-Fa-f]{3600}(?:\r?\n|\Z)")
_LONGEST_PAGE = 1 << 13


def read(member: Member, options: Options) -> Samples:
    """Return the calibrated samples."""
    name = str(member.path)
    times, values, n_pages, n_damaged = ArrayBuilder(), ArrayBuilder(3), 0, 0
    with member.open() as stream:
        header = stream.read(_LONGEST_PAGE).partition(_PAGE_START)[0]
        stream.seek(len(header))
        total = 1 + member.size() // decoder.PIECE_BYTES
        content = b""
        for content in progress_bar(
            _whole_pages(stream), member.task, show=options.progress, total=total
        ):
            pages = _PAGE.findall(content)
            n_pages += len(pages)
            n_damaged += content.count(_PAGE_START) - len(pages)
            if pages:
                n_samples = _PAGE_SAMPLES * len(pages)
                time, signal = decoder.decode(header + b"".join(pages), n_samples, name)
                times.append(time)
                values.append(signal)
    promised = re.search(rb"Number of Pages:\s*(\d{1,9})", header)
    if not promised or not _PAGE.match(content, max(content.rfind(_PAGE_START), 0)):
        raise ValueError(f"{name}: it is cut short: its header or its last page is incomplete.")
    if n_pages + n_damaged < int(promised[1]):
        raise ValueError(
            f"{name}: it is cut short: it has {n_pages + n_damaged:,} of its "
            f"{int(promised[1]):,} pages."
        )
    if n_damaged > n_pages:
        raise ValueError(f"{name}: it is damaged: most of its pages cannot be read.")
    samples = Samples(name, times.finish(), values.finish(), Source(n_rows=len(times)))
    if n_damaged:
        samples.note(f"Damaged pages left out: {n_damaged:,}.")
    samples.place_local_clock(_offset(header), options.zone)
    return samples


def _whole_pages(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the rest of the file in pieces that end where a page starts."""
    rest = b""
    while content := stream.read(decoder.PIECE_BYTES):
        content = rest + content
        cut = content.rfind(_PAGE_START, max(len(content) - _LONGEST_PAGE, 0))
        content, rest = (content[:cut], content[cut:]) if cut >= 0 else (content, b"")
        yield content
    yield rest


def _offset(header: bytes) -> float | None:
    stated = re.search(rb"Time Zone:(GMT(?: ?[+-][\d:]+)?)", header)
    offset = stated_offset(stated[1].decode(), UTC) if stated else np.nan
    return None if np.isnan(offset) else offset
